/* What becomes of each thing that a process asks of its devices: the departures from the nominal
 * course, which sim/sim.h describes, and the policies and chances that draw them. */
#ifndef FERRY_SIM_DEVICE_DECISION_H
#define FERRY_SIM_DEVICE_DECISION_H

#include <stdbool.h>
#include <stdint.h>

#include "os/random.h"

#define FERRY_SIM_DEPARTURES(X) \
    X(late)                     \
    X(late_report)              \
    X(overtaken)                \
    X(head_first)               \
    X(tail_first)               \
    X(refused)                  \
    X(failed)                   \
    X(lost)                     \
    X(doubled)                  \
    X(replayed)                 \
    X(garbled)

/* All zero is the nominal course. */
struct ferry_sim_decision {
#define X(name) uint32_t name;
    FERRY_SIM_DEPARTURES(X)
#undef X
};

/* Those from ALLOCATE on can only fail, or for RECEIVE be refused. */
#define FERRY_SIM_ACTIONS(X) \
    X(WORK, "work")          \
    X(DMA, "dma")            \
    X(COMMAND, "command")    \
    X(EVENT, "event")        \
    X(FENCE, "fence")        \
    X(DATAGRAM, "datagram")  \
    X(WAKE, "wake")          \
    X(DRAIN, "drain")        \
    X(ALLOCATE, "allocate")  \
    X(REGISTER, "register")  \
    X(WINDOW, "window")      \
    X(DOMAIN, "domain")      \
    X(QP, "qp")              \
    X(CONNECT, "connect")    \
    X(ROUTE, "route")        \
    X(START, "start")        \
    X(RECEIVE, "receive")

enum ferry_sim_action {
#define X(name, word) FERRY_SIM_DO_##name,
    FERRY_SIM_ACTIONS(X)
#undef X
    FERRY_SIM_ACTION_COUNT
};

enum ferry_sim_policy {
    FERRY_SIM_IN_ORDER,
    FERRY_SIM_UNIFORM, /* And a starved entity is far later still. */
    FERRY_SIM_BURSTS,
    FERRY_SIM_NEWEST_FIRST,
};

/* Chances are in millionths. Zeroed, it draws nothing. */
struct ferry_sim_odds {
    enum ferry_sim_policy policy;
    uint32_t longest_delay_ns;
    uint32_t delay;
    uint32_t refusal;
    uint32_t loss;
    uint32_t duplicate;
    uint32_t replay;
    uint32_t damage;  /* To any datagram; the number drawn is even. */
    uint32_t garbage; /* From a hostile entity; the number is odd. */
    uint32_t allocation_failure;
    uint32_t device_failure;
    bool only_qps_fail;
    uint32_t longest_shortage_ns; /* For which an adapter may stay out of queue pairs. */
};

/* Something with a random stream of its own: a queue pair, an endpoint, a process. */
struct ferry_sim_entity {
    struct ferry_random random;
    uint32_t phase_ns; /* Of its bursts. */
    bool starved;
    bool hostile;
    bool plain; /* Nothing but the uniform policy bears on it. */
};

enum {
    FERRY_SIM_JITTER_BITS = 12,
    /* Of 64 transfers, this many are cut, overtaken or reported late. */
    FERRY_SIM_ODD_TRANSFERS = 16,
};

bool ferry_sim_odds_plain(const struct ferry_sim_odds *odds);

/* The commonest draw, at the cost of one multiplication. Only its upper half is random enough. */
static inline uint64_t ferry_sim_entity_step(struct ferry_sim_entity *entity)
{
    return entity->random.state = entity->random.state * UINT64_C(0xd1342543de82ef95) + 1;
}

static inline uint32_t ferry_sim_jitter(uint64_t bits)
{
    return (uint32_t)(bits >> (64 - FERRY_SIM_JITTER_BITS));
}

static inline bool ferry_sim_is_odd(uint64_t bits)
{
    return ((bits >> 40) & 63) < FERRY_SIM_ODD_TRANSFERS;
}

/* Adds to a decision how a transfer is cut, overtaken or reported late. */
void ferry_sim_decision_twist(const struct ferry_sim_odds *odds, struct ferry_sim_entity *entity,
                              enum ferry_sim_action action, uint32_t length,
                              struct ferry_sim_decision *decision);

/* `due_ns` is when the nominal course would end, and `length` the bytes that it moves. */
void ferry_sim_decision_draw(const struct ferry_sim_odds *odds, struct ferry_sim_entity *entity,
                             enum ferry_sim_action action, uint64_t due_ns, uint32_t length,
                             struct ferry_sim_decision *decision);

#endif
