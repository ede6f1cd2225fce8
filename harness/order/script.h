/* The order in which the proxies of a run took in their inputs, turn by turn.
 *
 * A core is deterministic, so proxies that are shown the same inputs in the same turns do the same
 * things, on any fabric. The simulator writes a script, and a gate in each real proxy follows it.
 * Datagrams, tagged messages and embedded cores are left to themselves. */
#ifndef FERRY_HARNESS_ORDER_SCRIPT_H
#define FERRY_HARNESS_ORDER_SCRIPT_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/view.h"
#include "os/text.h"

enum {
    FERRY_SCRIPT_STEPS_MAX = 1 << 14,
    FERRY_SCRIPT_RANKS_MAX = 1024,
};

enum ferry_input_kind {
    FERRY_INPUT_POST,    /* `value` is its length in bytes. */
    FERRY_INPUT_COMMAND, /* One that makes or ends a channel; `value` is its type. */
    FERRY_INPUT_FENCE,   /* `value` is the ticket that has passed. It has no peer. */
    /* The rest are of a link, whose ends go by the first rank that each serves. */
    FERRY_INPUT_LINK_OPENS,
    FERRY_INPUT_WORK_DONE,
    FERRY_INPUT_IMMEDIATE,
};

/* Named by ranks, since handles and queue pair numbers differ from run to run. */
struct ferry_input {
    uint64_t value;
    enum ferry_input_kind kind;
    uint16_t rank;
    uint16_t peer;
    bool initiator; /* The channel carries the operations of `rank`; or the link's end is active. */
    bool embedded;  /* The link leads to the peer's own core. */
};

struct ferry_step {
    struct ferry_input input;
    uint32_t host;
    bool ends_turn; /* The last input of one run of that host's core. */
};

/* Plain data, which the proxies of a run share. */
struct ferry_script {
    uint32_t count;
    uint32_t ranks_per_host;
    uint32_t jobs;
    volatile uint64_t
        names[FERRY_SCRIPT_RANKS_MAX]; /* Each rank's epoch and handle, in this run. */
    volatile uint32_t next;      /* Steps taken. Only the proxy whose turn it is moves it on. */
    volatile uint32_t abandoned; /* A step never came, and every gate has opened. */
    volatile uint32_t missed;    /* The step that was last looked for. */
    volatile uint64_t moved_ns;  /* When `next` last moved, or an input was first held. */
    struct ferry_step steps[FERRY_SCRIPT_STEPS_MAX];
};

/* Whether a script shows all that the entry of [order] with this name does. */
bool ferry_departure_can_be_forced(const char *name);

/* Whether they are of one queue, whose inputs cannot overtake each other. */
bool ferry_input_same_queue(const struct ferry_input *left, const struct ferry_input *right);

/* Both return false for what a script does not order. `core` may be NULL before its first run. */
bool ferry_input_from_event(const struct ferry_script *script, const struct ferry_core *core,
                            const struct ferry_fabric_event *event, struct ferry_input *input);
bool ferry_input_from_message(struct ferry_script *script, const struct ferry_core *core,
                              const struct ferry_bus_endpoint *endpoint, const uint8_t *message,
                              uint32_t length, struct ferry_input *input);
/* Names the link, and leaves `kind` and `value` alone. */
void ferry_input_from_link(const struct ferry_script *script, const struct ferry_link_view *link,
                           struct ferry_input *input);
/* False if the endpoint is no rank's. */
bool ferry_input_from_fence(const struct ferry_core *core,
                            const struct ferry_bus_endpoint *endpoint, uint64_t ticket,
                            struct ferry_input *input);

/* Appends a phrase: "the proxy of host 1 sees fence 2 of rank 1 pass". */
void ferry_step_describe(const struct ferry_step *step, struct ferry_text *text);

#endif
