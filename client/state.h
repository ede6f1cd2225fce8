/* The client's own state, shared by its modules and by nobody else.
 *
 * The client talks to one core or two, each over a lane. Calls record what they want in their
 * object and queue it as an errand, which is run when the lane has room; so no call fails, or
 * waits, because a core is slow. */
#ifndef FERRY_CLIENT_STATE_H
#define FERRY_CLIENT_STATE_H

#include "client/client.h"
#include "client/local_bus.h"
#include "core/command.h"
#include "core/list.h"
#include "core/table.h"

enum {
    FERRY_SERVICES_MAX = 16,
    FERRY_LANES = 2,
    FERRY_PROXY_LANE = 0,
    FERRY_OWN_LANE = 1,
};

struct ferry_lane;

/* `run` sends what is due, and returns false if the lane filled up first. */
struct ferry_errand {
    struct ferry_list node;
    bool (*run)(struct ferry_errand *errand, struct ferry_lane *lane);
};

struct ferry_lane {
    struct ferry_client *client;
    struct ferry_bus *bus;
    struct ferry_bus_endpoint *endpoint; /* NULL if the role has no such lane, or it is lost. */
    bool readable;
    bool full;
    bool welcomed;
    struct ferry_list errands;
    struct ferry_errand hello;
    struct ferry_report welcome;
};

/* A request that is turned down unseen, while the lane is too full to say so. */
struct ferry_refusal {
    struct ferry_list node;
    uint32_t request;
    enum ferry_status status;
};

struct ferry_letters;

struct ferry_client {
    enum ferry_role role;
    uint64_t job_key;
    uint64_t label;
    struct ferry_config config;
    struct ferry_allocator *allocator;
    int state;
    bool tells_of_loss;
    bool keeps_ended;
    bool made_room;
    uint64_t now_ns;

    struct ferry_lane lanes[FERRY_LANES];
    struct ferry_lane *out; /* Where its initiators are. */
    struct ferry_lane *in;  /* Where its targets, its keys and its messages are. */
    struct ferry_local_bus *local_bus;
    struct ferry_core *core;
    uint64_t core_deadline_ns;

    struct ferry_table regions;
    struct ferry_table connections;
    uint32_t live_connections;
    uint64_t unfinished; /* Operations that have neither taken effect nor failed. */
    struct ferry_list eventful;
    struct ferry_list half_made; /* Oldest first. */
    struct ferry_list ended;     /* Freed at the next poll. */
    struct ferry_list refusals;
    struct ferry_errand refusing;
    uint32_t services[FERRY_SERVICES_MAX];
    uint32_t service_count;
    struct ferry_letters *letters;
};

struct ferry_region_share {
    struct ferry_errand errand;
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
    int error;
    bool leaving;
    struct ferry_bus_window *window;
    struct ferry_region_share shares[FERRY_LANES];
    struct ferry_key key;
};

void ferry_lane_queue(struct ferry_lane *lane, struct ferry_errand *errand);
/* Both return false if the lane is full or lost. */
bool ferry_lane_send_bytes(struct ferry_lane *lane, const uint8_t *bytes, uint32_t length);
bool ferry_lane_send(struct ferry_lane *lane, struct ferry_command *command);

/* Whether it leads to the embedded core, which has obeyed every command so far. */
static inline bool ferry_lane_is_clear(const struct ferry_lane *lane)
{
    const struct ferry_client *client = lane->client;

    return lane == &client->lanes[FERRY_OWN_LANE] && !lane->full &&
           ferry_list_empty(&lane->errands) && !client->local_bus->core.inbox.head;
}

/* Gives a POST straight to the embedded core, whose lane is clear. */
void ferry_client_hand_over(struct ferry_client *client, const struct ferry_command *post);

/* Each *_report returns false if the core broke the protocol. */

bool ferry_regions_take_report(struct ferry_lane *lane, const struct ferry_report *report);
void ferry_regions_lose_lane(struct ferry_client *client, uint32_t lane);
void ferry_regions_free(struct ferry_client *client);
/* Checks a scatter list, and puts it in `command` as spans, with their total. */
int ferry_buffers_to_spans(const struct ferry_client *client, const struct ferry_buffer *buffers,
                           uint32_t count, bool written, struct ferry_command *command);

/* Sets `*told` if it filled in `event`. */
bool ferry_letters_take_report(struct ferry_client *client, const struct ferry_report *report,
                               struct ferry_event *event, bool *told);
/* With the lane lost: fills in `event` for one pending message, if there is one. */
bool ferry_letters_flush_one(struct ferry_client *client, struct ferry_event *event);
uint32_t ferry_letters_pending(const struct ferry_client *client);
void ferry_letters_free(struct ferry_client *client);

#endif
