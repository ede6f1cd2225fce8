#include "sim/device/decision.h"

#include <string.h>

#include "util/bytes.h"

enum {
    JITTER_NS = 1 << FERRY_SIM_JITTER_BITS,
    BURST_NS = 32768,
    REFUSALS_MAX = 8, /* So that even a certain refusal ends. */
    REPLAY_DISTANCE = 64,
};

/* Scales 16 random bits to below `bound`. */
static uint32_t scale(uint64_t bits, uint32_t bound)
{
    return (uint32_t)(((bits & 0xffff) * bound) >> 16);
}

/* Short delays are as likely as long ones, by order of magnitude. */
static uint32_t long_delay(const struct ferry_sim_odds *odds, struct ferry_sim_entity *entity)
{
    const uint64_t bits = ferry_random_next(&entity->random);

    return 1 + (scale(bits, odds->longest_delay_ns) >> ((bits >> 16) & 3));
}

static inline uint32_t policy_delay(const struct ferry_sim_odds *odds,
                                    struct ferry_sim_entity *entity, uint64_t due_ns, uint64_t bits)
{
    uint32_t late;

    switch (odds->policy) {
    case FERRY_SIM_UNIFORM:
        if (entity->starved)
            return long_delay(odds, entity);
        late = ferry_sim_jitter(bits);
        break;
    case FERRY_SIM_BURSTS:
        late = (uint32_t)(entity->phase_ns - due_ns) & (BURST_NS - 1);
        break;
    case FERRY_SIM_NEWEST_FIRST:
        /* Mirrored about the end of the period, the last to be due is the first to finish. */
        late = 2 * ((uint32_t)-due_ns & (BURST_NS / 2 - 1));
        break;
    default:
        return 0;
    }
    return ferry_min32(late, odds->longest_delay_ns);
}

static uint32_t refusals(const struct ferry_sim_odds *odds, struct ferry_sim_entity *entity)
{
    uint32_t count = 0;

    while (count < REFUSALS_MAX && ferry_random_chance(&entity->random, odds->refusal))
        count++;
    return count;
}

static uint32_t garbage(const struct ferry_sim_odds *odds, struct ferry_sim_entity *entity)
{
    if (!ferry_random_chance(&entity->random, odds->garbage))
        return 0;
    return (uint32_t)ferry_random_next(&entity->random) | 1;
}

bool ferry_sim_odds_plain(const struct ferry_sim_odds *odds)
{
    return odds->policy == FERRY_SIM_UNIFORM && odds->longest_delay_ns >= JITTER_NS &&
           !odds->delay && !odds->refusal;
}

void ferry_sim_decision_twist(const struct ferry_sim_odds *odds, struct ferry_sim_entity *entity,
                              enum ferry_sim_action action, uint32_t length,
                              struct ferry_sim_decision *decision)
{
    const uint64_t bits = ferry_random_next(&entity->random);
    const uint32_t jitter = ferry_min32(2 * JITTER_NS, odds->longest_delay_ns);

    switch (bits & 7) {
    case 0:
        decision->head_first = length ? 1 + scale(bits >> 32, length) : 0;
        break;
    case 1:
        decision->tail_first = scale(bits >> 32, length);
        break;
    case 2:
        decision->head_first = length;
        break;
    case 3:
    case 4:
        if (action == FERRY_SIM_DO_WORK)
            decision->overtaken = scale(bits >> 32, jitter);
        break;
    default:
        break;
    }
    if (action == FERRY_SIM_DO_WORK && ((bits & 7) > 4 || (bits & 24) == 0))
        decision->late_report = scale(bits >> 48, 4 * jitter);
}

static void draw_datagram(const struct ferry_sim_odds *odds, struct ferry_sim_entity *entity,
                          struct ferry_sim_decision *decision)
{
    struct ferry_random *random = &entity->random;

    if (odds->policy != FERRY_SIM_IN_ORDER && ferry_random_below(random, 8) == 0)
        decision->late_report = long_delay(odds, entity) / 8;
    decision->lost = ferry_random_chance(random, odds->loss);
    if (ferry_random_chance(random, odds->duplicate))
        decision->doubled = long_delay(odds, entity);
    if (ferry_random_chance(random, odds->replay))
        decision->replayed =
            1 + (ferry_random_below(random, REPLAY_DISTANCE) >> ferry_random_below(random, 4));
    if (ferry_random_chance(random, odds->damage))
        decision->garbled = 2 + 2 * ferry_random_below(random, UINT32_MAX / 4);
}

static __attribute__((noinline)) void draw_faults(const struct ferry_sim_odds *odds,
                                                  struct ferry_sim_entity *entity,
                                                  enum ferry_sim_action action,
                                                  struct ferry_sim_decision *decision)
{
    if (ferry_random_chance(&entity->random, odds->delay)) {
        const bool report = action == FERRY_SIM_DO_WORK && (entity->random.state & 0x300) == 0;

        *(report ? &decision->late_report : &decision->late) += long_delay(odds, entity);
    }
    switch (action) {
    case FERRY_SIM_DO_DATAGRAM:
    case FERRY_SIM_DO_WORK:
        decision->refused = refusals(odds, entity);
        if (action == FERRY_SIM_DO_DATAGRAM)
            draw_datagram(odds, entity, decision);
        if (entity->hostile && !decision->garbled)
            decision->garbled = garbage(odds, entity);
        break;
    case FERRY_SIM_DO_DMA:
    case FERRY_SIM_DO_FENCE:
        decision->refused = refusals(odds, entity);
        break;
    case FERRY_SIM_DO_COMMAND:
    case FERRY_SIM_DO_EVENT:
        if (entity->hostile)
            decision->garbled = garbage(odds, entity);
        break;
    default:
        break;
    }
}

static __attribute__((noinline)) void draw_call(const struct ferry_sim_odds *odds,
                                                struct ferry_sim_entity *entity,
                                                enum ferry_sim_action action,
                                                struct ferry_sim_decision *decision)
{
    if (action == FERRY_SIM_DO_RECEIVE)
        decision->refused = refusals(odds, entity);
    else if (action == FERRY_SIM_DO_ALLOCATE)
        decision->failed = ferry_random_chance(&entity->random, odds->allocation_failure);
    else if (action == FERRY_SIM_DO_QP || !odds->only_qps_fail)
        decision->failed = ferry_random_chance(&entity->random, odds->device_failure);
    if (action == FERRY_SIM_DO_QP && decision->failed && ferry_random_below(&entity->random, 2))
        decision->failed += odds->longest_shortage_ns >> ferry_random_below(&entity->random, 4);
}

void ferry_sim_decision_draw(const struct ferry_sim_odds *odds, struct ferry_sim_entity *entity,
                             enum ferry_sim_action action, uint64_t due_ns, uint32_t length,
                             struct ferry_sim_decision *decision)
{
    memset(decision, 0, sizeof(*decision));
    if (action >= FERRY_SIM_DO_ALLOCATE) {
        draw_call(odds, entity, action, decision);
        return;
    }
    if (odds->policy != FERRY_SIM_IN_ORDER) {
        const uint64_t bits = ferry_sim_entity_step(entity);

        decision->late = policy_delay(odds, entity, due_ns, bits);
        if (action <= FERRY_SIM_DO_DMA && ferry_sim_is_odd(bits))
            ferry_sim_decision_twist(odds, entity, action, length, decision);
    }
    if (odds->delay | odds->refusal | entity->hostile | (action == FERRY_SIM_DO_DATAGRAM))
        draw_faults(odds, entity, action, decision);
}
