/* A connection, which the client builds from two channels: its initiator, in the core that it sends
 * through, and its target, in the core that it receives through.
 *
 * The connecting rank opens the first channel and greets the peer with its own address. Accepting
 * it opens the second in return, which the first rank accepts unasked. When either channel ends,
 * the other is closed. */
#ifndef FERRY_CLIENT_CONNECTION_H
#define FERRY_CLIENT_CONNECTION_H

#include "client/state.h"

enum ferry_half_state {
    FERRY_HALF_ABSENT,
    FERRY_HALF_TO_OPEN, /* CONNECT or ACCEPT is due. */
    FERRY_HALF_TO_REJECT,
    FERRY_HALF_OPENING,
    FERRY_HALF_OPEN,
    FERRY_HALF_CLOSING,
    FERRY_HALF_CLOSED,
};

/* A posted operation or receive; its command follows it. */
struct ferry_posting {
    uint64_t id;
    uint32_t length;
    uint16_t command_length;
    uint8_t op;
    bool signalled;
};

/* posted >= sent >= completed >= told, and completed >= finished. */
struct ferry_half {
    struct ferry_errand errand;
    struct ferry_connection *connection;
    struct ferry_lane *lane;
    enum ferry_half_state state;
    uint32_t slot;
    uint8_t *postings;
    uint32_t stride;
    uint32_t depth;
    uint32_t mask;
    uint32_t posted;
    uint32_t sent;
    uint32_t completed;
    uint32_t told;
    uint32_t finished; /* Gone from the core's queue. */
    uint64_t value;    /* Of the last completed. */
    enum ferry_status status;
    uint32_t blamed;
    bool turned_away; /* A post found the queue full, and no room has come since. */
};

struct ferry_connection {
    struct ferry_client *client;
    uint32_t handle;
    uint64_t id;
    struct ferry_half out;
    struct ferry_half in;
    struct ferry_list node; /* Among the eventful, or the ended. */
    struct ferry_list half_made_node;
    uint64_t deadline_ns;

    bool passive;
    bool undecided; /* Passive, and neither accepted nor rejected. */
    bool connected;
    bool tells_connected;
    bool tells_early;
    struct ferry_event early; /* An immediate that has to follow FERRY_EVENT_CONNECTED. */
    bool ending;
    bool ended;
    enum ferry_status status;
    struct ferry_address peer;
    uint32_t service;
    uint32_t cookie; /* The connecting rank's handle. */
    uint32_t request;
    uint8_t private_length;
    uint8_t peer_private_length;
    uint8_t private_data[FERRY_PRIVATE_DATA_MAX];
    uint8_t peer_private_data[FERRY_PRIVATE_DATA_MAX];
};

/* As the reports in state.h. */
bool ferry_connections_take_report(struct ferry_lane *lane, const struct ferry_report *report,
                                   struct ferry_event *event, bool *told);
void ferry_connections_lose_lane(struct ferry_client *client, const struct ferry_lane *lane);
void ferry_connections_free_ended(struct ferry_client *client);
/* Ends the connections whose second channel has not come in time. */
void ferry_connections_expire(struct ferry_client *client);
uint64_t ferry_connections_deadline(const struct ferry_client *client);
/* Writes the next event of an eventful connection. Returns false if it has none left. */
bool ferry_connection_next_event(struct ferry_connection *connection, struct ferry_event *event);
void ferry_connection_free(struct ferry_connection *connection);

bool ferry_client_listens(const struct ferry_client *client, uint32_t service);
/* Rejects a request that has no connection, now or once the lane has room. */
void ferry_refuse(struct ferry_client *client, uint32_t request, enum ferry_status status);
void ferry_refusals_free(struct ferry_client *client);

/* Queues of postings. */
bool ferry_half_equip(struct ferry_half *half);
void ferry_half_free(struct ferry_half *half);
/* Returns false if the lane filled up. */
bool ferry_half_send_postings(struct ferry_half *half);
bool ferry_half_take_report(struct ferry_half *half, const struct ferry_report *report,
                            struct ferry_event *event, bool *told);
bool ferry_half_next_completion(struct ferry_half *half, struct ferry_event *event);

static inline void ferry_connection_stir(struct ferry_connection *connection)
{
    ferry_list_append(&connection->client->eventful, &connection->node);
}

#endif
