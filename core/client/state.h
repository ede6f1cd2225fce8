/* The client's own state, shared by its modules and by nobody else.
 *
 * The client talks to one core or two, each over a command queue. Calls record what they want in
 * their object and queue it as a task, which is run when the command queue has room; so no call
 * fails, or waits, because a core is slow. */
#ifndef FERRY_CORE_CLIENT_STATE_H
#define FERRY_CORE_CLIENT_STATE_H

#include "core/client/client.h"
#include "core/client/local_bus.h"
#include "core/protocol/command.h"
#include "core/protocol/text.h"
#include "util/list.h"
#include "util/table.h"

enum {
    FERRY_SERVICES_MAX = 16,
    FERRY_QUEUES = 2,
    FERRY_PROXY_QUEUE = 0,
    FERRY_OWN_QUEUE = 1,
};

struct ferry_command_queue;

/* `run` sends what is due, and returns false if the command queue filled up first. */
struct ferry_task {
    struct ferry_list node;
    bool (*run)(struct ferry_task *task, struct ferry_command_queue *queue);
};

struct ferry_command_queue {
    struct ferry_client *client;
    struct ferry_bus *bus;
    struct ferry_bus_endpoint
        *endpoint; /* NULL if the role has no such command queue, or it is lost. */
    bool readable;
    bool full;
    bool welcomed;
    struct ferry_list tasks;
    struct ferry_task hello;
    struct ferry_report welcome;
    uint32_t shared[2]; /* Records of the core's stores in use: for operations, and for receives. */
};

/* A request that is turned down unseen, while the command queue is too full to say so. */
struct ferry_refusal {
    struct ferry_list node;
    uint32_t request;
    enum ferry_status status;
    enum ferry_resource resource;
};

struct ferry_posted_op;
struct ferry_posted_op_block;

/* The posted operations of all connections. It grows by a block as each of the first connections is
 * made, and beyond that only if the rank has more pending than ever before; queue_depth bounds
 * that. */
struct ferry_posted_op_store {
    struct ferry_posted_op_block *blocks;
    struct ferry_posted_op *free_list;
    uint32_t block_count;
    uint32_t stride;
    uint32_t block_posted_ops;
    struct ferry_posted_op_block *fresh; /* Blocks with posted operations never yet used. */
};

struct ferry_posted_messages;

struct ferry_client {
    enum ferry_role role;
    uint64_t job_key;
    uint64_t label;
    uint64_t secret;
    uint32_t process;
    struct ferry_name job_name;
    struct ferry_config config;
    struct ferry_allocator *allocator;
    int state;
    bool tells_of_loss;
    bool keeps_ended;
    bool made_room;
    uint64_t now_ns;
    /* For the deadlines of connects. It skips most of any time that the rank spent elsewhere. */
    uint64_t attended_ns;
    uint64_t attended_at_ns;

    struct ferry_command_queue queues[FERRY_QUEUES];
    struct ferry_command_queue *out; /* Where its initiators are. */
    struct ferry_command_queue *in;  /* Where its targets, its keys and its messages are. */
    struct ferry_local_bus *local_bus;
    struct ferry_core *core;
    uint64_t core_deadline_ns;

    struct ferry_table regions;
    struct ferry_table connections;
    uint32_t live_connections;
    uint64_t unfinished; /* Operations that have neither taken effect nor failed. */
    struct ferry_posted_op_store posted_ops;
    struct ferry_list eventful;
    struct ferry_list half_made; /* Oldest first. */
    struct ferry_list ended;     /* Freed at the next poll. */
    struct ferry_list refusals;
    struct ferry_task refusing;
    uint32_t services[FERRY_SERVICES_MAX];
    uint32_t service_count;
    struct ferry_posted_messages *messages;
};

struct ferry_region_share {
    struct ferry_task task;
    struct ferry_region *region;
    uint64_t window;
    enum {
        FERRY_SHARE_NONE,
        FERRY_SHARE_TO_REGISTER,
        FERRY_SHARE_REGISTERING,
        FERRY_SHARE_REGISTERED,
        FERRY_SHARE_DEREGISTERING,
    } state;
};

struct ferry_region {
    struct ferry_client *client;
    uint8_t *start;
    size_t length;
    uint32_t handle;
    uint32_t access;
    uint32_t secret; /* Of its short key. */
    int16_t error;
    bool leaving;
    struct ferry_bus_window *window;
    struct ferry_region_share shares[FERRY_QUEUES];
    struct ferry_key key;
};

void ferry_command_queue_add(struct ferry_command_queue *queue, struct ferry_task *task);
/* Both return false if the command queue is full or lost. */
bool ferry_command_queue_send_bytes(struct ferry_command_queue *queue, const uint8_t *bytes,
                                    uint32_t length);
bool ferry_command_queue_send(struct ferry_command_queue *queue, struct ferry_command *command);
/* Updates `readable` and `full`. */
void ferry_command_queue_poll(struct ferry_command_queue *queue);
/* After a call into the embedded core, which returned `deadline_ns`. */
void ferry_client_hear_core(struct ferry_client *client, uint64_t deadline_ns);

/* Whether it leads to the embedded core, which has obeyed every command so far. */
static inline bool ferry_command_queue_is_clear(const struct ferry_command_queue *queue)
{
    const struct ferry_client *client = queue->client;

    return queue == &client->queues[FERRY_OWN_QUEUE] && !queue->full &&
           ferry_list_empty(&queue->tasks) && !client->local_bus->core.inbox.head;
}

/* Gives a POST straight to the embedded core, whose command queue is clear. */
void ferry_client_hand_over(struct ferry_client *client, const struct ferry_command *post);

/* Each *_report returns false if the core broke the protocol. */

bool ferry_regions_take_report(struct ferry_command_queue *queue,
                               const struct ferry_report *report);
void ferry_regions_lose_queue(struct ferry_client *client, uint32_t queue);
void ferry_regions_free(struct ferry_client *client);
/* Checks a scatter list, and puts it in `command` as spans, with their total. */
int ferry_buffers_to_spans(const struct ferry_client *client, const struct ferry_buffer *buffers,
                           uint32_t count, bool written, struct ferry_command *command);

/* Sets `*told` if it filled in `event`. */
bool ferry_messages_take_report(struct ferry_client *client, const struct ferry_report *report,
                                struct ferry_event *event, bool *told);
/* With the command queue lost: fills in `event` for one pending message, if there is one. */
bool ferry_messages_flush_one(struct ferry_client *client, struct ferry_event *event);
uint32_t ferry_messages_pending(const struct ferry_client *client);
void ferry_messages_free(struct ferry_client *client);

#endif
