/* The order in which the proxies of a run took in their inputs, turn by turn.
 *
 * A core is deterministic, so proxies that are shown the same inputs in the same turns do the same
 * things, on any fabric. The simulator writes a script, and a gate in each real proxy follows it.
 * Setting up and closing connections, tagged messages and embedded cores are left to themselves. */
#ifndef FERRY_HARNESS_ORDER_SCRIPT_H
#define FERRY_HARNESS_ORDER_SCRIPT_H

#include <stdbool.h>
#include <stdint.h>

#include "core/core.h"
#include "os/text.h"

enum {
    FERRY_SCRIPT_STEPS_MAX = 1 << 14
};

enum ferry_input_kind {
    FERRY_INPUT_POST,      /* A rank's command; `value` is its length in bytes. */
    FERRY_INPUT_FENCE,     /* `value` is the ticket that has passed. It has no peer. */
    FERRY_INPUT_WORK_DONE, /* It has no value. */
    FERRY_INPUT_IMMEDIATE,
};

/* Named by ranks, since handles and queue pair numbers differ from run to run. */
struct ferry_input {
    uint64_t value;
    enum ferry_input_kind kind;
    uint16_t rank;
    uint16_t peer;
    bool initiator; /* The channel carries the operations of `rank`, not those of `peer`. */
};

struct ferry_step {
    struct ferry_input input;
    uint32_t host;
    bool ends_turn; /* The last input of one run of that host's core. */
};

/* Plain data, which the proxies of a run share. */
struct ferry_script {
    uint32_t count;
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
bool ferry_input_from_event(const struct ferry_core *core, const struct ferry_fabric_event *event,
                            struct ferry_input *input);
bool ferry_input_from_message(const struct ferry_core *core,
                              const struct ferry_bus_endpoint *endpoint, const uint8_t *message,
                              uint32_t length, struct ferry_input *input);
/* False if the endpoint is no rank's. */
bool ferry_input_from_fence(const struct ferry_core *core,
                            const struct ferry_bus_endpoint *endpoint, uint64_t ticket,
                            struct ferry_input *input);

/* Appends a phrase: "the proxy of host 1 sees fence 2 of rank 1 pass". */
void ferry_step_describe(const struct ferry_step *step, struct ferry_text *text);

#endif
