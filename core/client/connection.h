/* A connection, which the client builds from two channels: its initiator, in the core that it sends
 * through, and its target, in the core that it receives through.
 *
 * The connecting rank opens the first channel and greets the peer with its own address. Accepting
 * it opens the second in return, which the first rank accepts unasked. When either channel ends,
 * the other is closed. */
#ifndef FERRY_CORE_CLIENT_CONNECTION_H
#define FERRY_CORE_CLIENT_CONNECTION_H

#include "core/client/state.h"

enum ferry_direction_state {
    FERRY_DIRECTION_ABSENT,
    FERRY_DIRECTION_TO_OPEN, /* CONNECT or ACCEPT is due. */
    FERRY_DIRECTION_TO_REJECT,
    FERRY_DIRECTION_OPENING,
    FERRY_DIRECTION_OPEN,
    FERRY_DIRECTION_CLOSING,
    FERRY_DIRECTION_CLOSED,
};

/* A posted operation or receive; its command follows it. */
struct ferry_posted_op {
    struct ferry_posted_op *next;
    uint64_t id;
    uint32_t length;
    uint16_t command_length;
    uint8_t op;
    bool signalled;
};

/* posted >= sent >= completed >= told, and completed >= finished. */
struct ferry_direction {
    struct ferry_task task;
    struct ferry_connection *connection;
    struct ferry_command_queue *queue;
    struct ferry_posted_op *first; /* Not yet told. */
    struct ferry_posted_op *last;
    struct ferry_posted_op *unsent;
    uint64_t value; /* Of the last completed. */
    uint32_t posted;
    uint32_t sent;
    uint32_t completed;
    uint32_t told;
    uint32_t finished; /* Gone from the core's queue. */
    uint32_t own_end;  /* The channel's own record is free once this many have finished. */
    uint32_t blamed;
    uint16_t shared; /* Records of the core's store that it holds. */
    uint8_t state;   /* An enum ferry_direction_state. */
    uint8_t status;
    bool own_taken;
    bool turned_away; /* A post found the queue full, and no room has come since. */
};

struct ferry_connection {
    struct ferry_client *client;
    uint64_t id;
    struct ferry_direction out;
    struct ferry_direction in;
    struct ferry_list node; /* Among the eventful, or the ended. */
    struct ferry_list half_made_node;
    uint64_t deadline_ns; /* In attended time. */
    struct ferry_address peer;
    uint32_t handle;
    uint32_t service;
    uint32_t cookie; /* The connecting rank's handle. */
    uint32_t request;
    uint32_t early_length; /* Of an immediate that has to follow FERRY_EVENT_CONNECTED. */
    uint32_t early_immediate;

    bool passive;
    bool undecided;    /* Passive, and neither accepted nor rejected. */
    bool awaits_cause; /* It is ending, and leaves its first channel for the peer to close. */
    bool connected;
    bool tells_connected;
    bool tells_early;
    bool ending;
    bool ended;
    uint8_t status;
    uint8_t resource;
    uint8_t private_length;
    uint8_t peer_private_length;
    uint8_t private_data[FERRY_PRIVATE_DATA_MAX];
    uint8_t peer_private_data[FERRY_PRIVATE_DATA_MAX];
};

/* As the reports in state.h. */
bool ferry_connections_take_report(struct ferry_command_queue *queue,
                                   const struct ferry_report *report, struct ferry_event *event,
                                   bool *told);
void ferry_connections_lose_queue(struct ferry_client *client,
                                  const struct ferry_command_queue *queue);
void ferry_connections_free_ended(struct ferry_client *client);
/* Ends the connects that have not been answered in time. */
void ferry_connections_expire(struct ferry_client *client);
uint64_t ferry_connections_deadline(const struct ferry_client *client);
/* Writes the next event of an eventful connection. Returns false if it has none left. */
bool ferry_connection_next_event(struct ferry_connection *connection, struct ferry_event *event);
void ferry_connection_free(struct ferry_connection *connection);

bool ferry_client_listens(const struct ferry_client *client, uint32_t service);
/* Rejects a request that has no connection, now or once the command queue has room. */
void ferry_refuse(struct ferry_client *client, uint32_t request, enum ferry_status status,
                  enum ferry_resource resource);
void ferry_refusals_free(struct ferry_client *client);

/* Queues of posted operations. */
/* For a new connection. Returns false if memory is short. */
bool ferry_posted_ops_provide(struct ferry_client *client);
void ferry_posted_ops_free(struct ferry_client *client);
/* The core has let go of all its posted operations. */
void ferry_direction_leave_store(struct ferry_direction *direction);
void ferry_direction_free(struct ferry_direction *direction);
/* Returns false if the command queue filled up. */
bool ferry_direction_send_posted_ops(struct ferry_direction *direction);
bool ferry_direction_take_report(struct ferry_direction *direction,
                                 const struct ferry_report *report, struct ferry_event *event,
                                 bool *told);
bool ferry_direction_next_completion(struct ferry_direction *direction, struct ferry_event *event);

void ferry_immediate_event(struct ferry_connection *connection, uint32_t length, uint32_t immediate,
                           struct ferry_event *event);

/* The rank's name for the channel, in its commands. */
static inline uint32_t ferry_direction_slot(const struct ferry_direction *direction)
{
    return 2 * ferry_handle_index(direction->connection->handle) +
           (direction == &direction->connection->in);
}

static inline void ferry_connection_schedule(struct ferry_connection *connection)
{
    ferry_list_append(&connection->client->eventful, &connection->node);
}

#endif
