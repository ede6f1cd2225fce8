/* What the seed decides, and what the scenario leaves room for. */
#include "harness/calls/state.h"
#include "os/clock.h"
#include "os/text.h"

enum {
    SHORT_DELAY_NS = 30000, /* About the life of an operation. */
    SLACK_NS = 2000000,
    /* A long wait is made only if it costs no more keepalives than this. */
    KEEPALIVES_PER_WAIT_MAX = 400,
    RECEIVES_PER_LINK = 64, /* With so many to spare, no link goes short. */
};

#define REAL_WAIT_MAX_NS (3 * FERRY_SECOND)

static uint32_t count_listed(const struct ferry_scenario *scenario, const char *prefix)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < scenario->order_count; i++)
        count += ferry_string_starts_with(scenario->order[i].name, prefix);
    return count;
}

/* Whether by [faults] or by [order]. */
static void survey_faults(struct ferry_calls *calls)
{
    const struct ferry_scenario *scenario = calls->plan->scenario;
    const struct ferry_faults *faults = &scenario->faults;
    const bool listed = scenario->schedule.policy == FERRY_POLICY_LISTED;
    const struct ferry_faults none = {0};
    const struct ferry_faults *drawn = listed && !calls->distant ? &none : faults;
    const uint32_t breaks = drawn->link_breaks + count_listed(scenario, "link_break.");
    const uint32_t ranks = drawn->rank_crashes + count_listed(scenario, "crash.rank");
    const uint32_t proxies = drawn->proxy_crashes + count_listed(scenario, "crash.proxy");
    const bool others = breaks || drawn->rank_stops || drawn->rank_hangs || drawn->proxy_stops ||
                        drawn->card_losses || drawn->device_losses || drawn->allocation_fail ||
                        drawn->registration_fail || drawn->datagram_loss || drawn->packet_corrupt ||
                        ferry_scenario_has_garbage(scenario) || count_listed(scenario, "stop.") ||
                        count_listed(scenario, "los") || count_listed(scenario, "failed.") ||
                        count_listed(scenario, "garbled.");

    /* A broken link excuses pairs of ranks, and a rank's connection to itself is none. */
    calls->has_self = !breaks;
    /* Without credits, a link may also fail for want of receives. */
    calls->lone_crash = !others && ranks + proxies == 1 && !calls->distant && calls->has_credits;
    calls->lone_crash_is_proxys = proxies;
}

void calls_survey(struct ferry_calls *calls)
{
    const struct ferry_scenario *scenario = calls->plan->scenario;
    const uint32_t cores = calls->plan->ranks + scenario->cluster.hosts;
    uint64_t shortest_ns = FERRY_NEVER;
    uint64_t longest_ns = 0;
    uint64_t tick_ns = FERRY_NEVER;
    uint64_t latency_ns = 0;
    uint32_t receives = UINT32_MAX;
    uint32_t peers = UINT32_MAX;

    calls->has_credits = true;
    /* Only the simulator's own devices take addresses that nothing is mapped at. */
    calls->has_huge_regions = !calls->distant;
    for (uint32_t host = 0; host < scenario->cluster.hosts; host++) {
        const struct ferry_config *config = ferry_scenario_config(scenario, host);
        const struct ferry_device_model *device = ferry_scenario_device(scenario, host);

        shortest_ns = ferry_min64(shortest_ns, config->connect_timeout_ns);
        longest_ns = ferry_max64(longest_ns, 2 * config->connect_timeout_ns);
        longest_ns = ferry_max64(longest_ns, config->stall_timeout_ns);
        tick_ns = ferry_min64(tick_ns, config->keepalive_ns);
        tick_ns = ferry_min64(tick_ns, config->connect_timeout_ns / 8);
        receives = ferry_min32(receives, config->receive_depth);
        receives = ferry_min32(receives, device->max_receives);
        receives = ferry_min32(receives, device->max_completions / 4);
        latency_ns = ferry_max64(latency_ns, device->link_latency_ns + device->bus_latency_ns);
        calls->has_huge_regions &= !device->profile;
        calls->has_credits &= config->credit_window != 0;
        peers = ferry_min32(peers, config->connection_limit);
    }
    longest_ns += longest_ns / 4;
    calls->delay_max_ns = ferry_min64(scenario->workload.late_by_ns, shortest_ns / 16);
    if (longest_ns / tick_ns <= KEEPALIVES_PER_WAIT_MAX &&
        (!calls->distant || longest_ns <= REAL_WAIT_MAX_NS))
        calls->long_wait_ns = longest_ns;
    calls->slack_ns = SLACK_NS + 4 * calls->config->poll_interval_ns + 32 * latency_ns;
    calls->transfer_size =
        ferry_scenario_device(scenario, ferry_scenario_host_of(scenario, calls->rank))
            ->max_transfer;
    calls->has_messages = peers >= calls->plan->ranks;
    /* Garbage may change a message's tag, and so reach a receive that was meant for another. */
    calls->has_wildcards = !ferry_scenario_has_garbage(scenario);
    calls->has_strangers = receives / RECEIVES_PER_LINK >= cores * calls->plan->jobs;
    survey_faults(calls);
}

bool calls_chance(const struct ferry_operation *operation, enum calls_purpose purpose,
                  uint32_t chance)
{
    return (calls_bits(operation, purpose) >> 32) % FERRY_CERTAIN < chance;
}

uint64_t calls_number(const struct ferry_operation *operation, enum calls_purpose purpose)
{
    const uint64_t bits = calls_bits(operation, purpose);

    switch (bits % 8) {
    case 0:
        return 0;
    case 1:
        return UINT64_MAX;
    case 2:
        return (UINT64_C(1) << (bits >> 8) % 64) + (bits >> 16) % 3 - 1;
    default:
        return ferry_random_mix(bits);
    }
}

static uint8_t id_bit(uint64_t id)
{
    return id == 0 ? 1 : id == UINT64_MAX ? 2 : 0;
}

uint64_t calls_take_id(uint8_t *taken, const struct ferry_operation *operation,
                       enum calls_purpose purpose)
{
    const uint64_t id = calls_number(operation, purpose);

    if (!id_bit(id) || *taken & id_bit(id))
        return calls_bits(operation, purpose);
    *taken |= id_bit(id);
    return id;
}

void calls_give_id(uint8_t *taken, uint64_t id)
{
    *taken &= (uint8_t)~id_bit(id);
}

static bool suits(const struct ferry_calls *calls, const struct calls_pair *pair,
                  const struct ferry_operation *operation, enum calls_twist twist)
{
    const bool message = operation->op == FERRY_OP_MESSAGE_SEND;
    const bool received = message || operation->op == FERRY_OP_SEND;
    const bool keyed = !received && operation->op != FERRY_OP_FLUSH;

    switch (twist) {
    case TWIST_OWN_KEY:
        return keyed && pair->peer != calls->rank;
    case TWIST_MISALIGNED:
        return calls_is_atomic(operation);
    case TWIST_SHORT_RECEIVE:
        return received && operation->size;
    case TWIST_SOURCE_DEREGISTERS:
        /* A short message may arrive although it failed, and nobody would know to take it. */
        return !calls_is_atomic(operation) &&
               operation->size > (message ? calls->capabilities.eager_message_size : 0);
    case TWIST_TARGET_DEREGISTERS:
        return keyed || (received && operation->size);
    case TWIST_SOURCE_DISCONNECTS:
        return !message;
    case TWIST_TARGET_DISCONNECTS:
    case TWIST_SOURCE_CLOSES:
        return true;
    case TWIST_SOURCE_WAITS:
        return calls->long_wait_ns;
    case TWIST_TARGET_WAITS:
        return calls->long_wait_ns && received;
    default:
        return keyed;
    }
}

enum calls_twist calls_draw_twist(const struct ferry_calls *calls, const struct calls_pair *pair,
                                  const struct ferry_operation *operation)
{
    static const struct {
        enum calls_twist first;
        enum calls_twist last;
    } ranges[] = {
        [FERRY_OPERATION_SOUND] = {TWIST_FORGED_KEY, TWIST_COUNT - 1},
        [FERRY_OPERATION_BAD_KEY] = {TWIST_FORGED_KEY, TWIST_MISALIGNED},
        [FERRY_OPERATION_SHORT_RECEIVE] = {TWIST_SHORT_RECEIVE, TWIST_SHORT_RECEIVE},
        [FERRY_OPERATION_DEREGISTER] = {TWIST_SOURCE_DEREGISTERS, TWIST_TARGET_DEREGISTERS},
        [FERRY_OPERATION_DISCONNECT] = {TWIST_SOURCE_DISCONNECTS, TWIST_TARGET_DISCONNECTS},
    };
    struct ferry_random random = calls_random(operation, FOR_TWIST);

    if (!operation->fault && !calls_chance(operation, FOR_TWIST, calls->knobs->mistakes))
        return TWIST_NONE;
    for (uint32_t tries = 0; tries < TWIST_COUNT; tries++) {
        const enum calls_twist twist = (enum calls_twist)ferry_random_between(
            &random, ranges[operation->fault].first, ranges[operation->fault].last);

        /* The last three cost the rest of a rank's work, or much time. */
        if (suits(calls, pair, operation, twist) &&
            (twist < TWIST_SOURCE_CLOSES || ferry_random_below(&random, 4) == 0))
            return twist;
    }
    return TWIST_NONE;
}

enum calls_fate calls_draw_fate(const struct ferry_calls *calls,
                                const struct ferry_operation *operation)
{
    const uint32_t fates = calls->long_wait_ns ? FATE_COUNT : FATE_NOWHERE;
    const enum calls_fate fate =
        (enum calls_fate)(1 + (uint32_t)calls_bits(operation, FOR_FATE) % (fates - 1));

    if (!calls_chance(operation, FOR_FATE,
                      calls->knobs->mistakes + calls->knobs->rejected_connects))
        return FATE_ACCEPTED;
    /* On a real fabric a made-up address may be somebody's. */
    return fate == FATE_NOWHERE && calls->distant ? FATE_UNHEARD : fate;
}

uint64_t calls_delay(const struct ferry_calls *calls, const struct ferry_operation *operation)
{
    struct ferry_random random = calls_random(operation, FOR_DELAY);
    const uint64_t limits[] = {0, SHORT_DELAY_NS / 8, SHORT_DELAY_NS, FERRY_NEVER};
    const uint64_t limit = limits[ferry_random_below(&random, 4)];

    return ferry_random_between(&random, 0, ferry_min64(limit, calls->delay_max_ns));
}

bool calls_waited(struct ferry_calls *calls, uint64_t *due_ns, uint64_t delay_ns)
{
    if (!*due_ns) {
        *due_ns = calls->now_ns + delay_ns;
        if (delay_ns > calls->delay_max_ns)
            calls_expect_timeout(calls, delay_ns);
    }
    if (calls->now_ns < *due_ns) {
        calls->wake_ns = ferry_min64(calls->wake_ns, *due_ns);
        return false;
    }
    return true;
}

uint64_t calls_counter_before(const struct ferry_operation *operation)
{
    return calls_number(operation, FOR_COUNTER);
}

/* Half of them differ from the counter, in one bit. */
uint64_t calls_compare(const struct ferry_operation *operation)
{
    const uint64_t bits = calls_bits(operation, FOR_DETAIL);

    return calls_counter_before(operation) ^ (bits >> 20 & 1) << (bits >> 21) % 64;
}

uint64_t calls_counter_after(const struct ferry_operation *operation)
{
    const uint64_t before = calls_counter_before(operation);
    const uint64_t operand = calls_number(operation, FOR_OPERAND);

    if (operation->op == FERRY_OP_FETCH_ADD)
        return before + operand;
    return calls_compare(operation) == before ? operand : before;
}

uint32_t calls_capacity(const struct calls_operation *operation)
{
    struct ferry_random random = calls_random(&operation->plan, FOR_DETAIL);
    const uint32_t size = operation->plan.size;
    const bool near_miss = ferry_random_below(&random, 2);

    if (operation->twist == TWIST_SHORT_RECEIVE)
        return near_miss ? size - 1 : ferry_random_below(&random, size);
    return near_miss ? size : size + ferry_random_below(&random, 100);
}

bool calls_receive_is_due(struct ferry_calls *calls, struct calls_operation *operation)
{
    if (operation->twist == TWIST_TARGET_WAITS)
        return calls_waited(calls, &operation->due_ns, calls->long_wait_ns);
    return !operation->plan.late_receive ||
           calls_waited(calls, &operation->due_ns, calls_delay(calls, &operation->plan));
}
