#include "tools/run/aim.h"

#include <inttypes.h>
#include <stdio.h>

#include "harness/plan.h"
#include "os/memory.h"
#include "sim/sim.h"

enum {
    STOP_NS = 50000
};

/* Where to try: an early operation may be posted before its link exists, and other faults may keep
 * a late one from being posted at all. */
struct aim_target {
    uint32_t percent; /* Of the way through the operations. */
    uint32_t delay_ns;
};

static const struct aim_target targets[] = {{50, 500}, {90, 500},  {25, 4000}, {50, 8000},
                                            {0, 500},  {0, 16000}, {0, 32000}, {0, 64000}};

#define KINDS(X)   \
    X(link_breaks) \
    X(rank_stops)  \
    X(rank_hangs) X(rank_crashes) X(proxy_crashes) X(proxy_stops) X(card_losses) X(device_losses)

enum aim_kind {
#define X(key) KIND_##key,
    KINDS(X)
#undef X
    KIND_COUNT
};

/* A bit for each kind. Faults that left nothing to be posted came too early. */
static uint32_t find_missed(const struct ferry_faults *asked, const struct ferry_result *result)
{
    uint32_t missed = 0;

#define X(key) \
    missed |= (uint32_t)(asked->key && !(result->struck.key && result->ops.posted)) << KIND_##key;
    KINDS(X)
#undef X
    return missed;
}

static void stop_drawing(struct ferry_faults *faults, uint32_t kinds)
{
#define X(key) faults->key = kinds >> KIND_##key & 1 ? 0 : faults->key;
    KINDS(X)
#undef X
}

static bool crosses_fabric(const struct ferry_scenario *scenario, uint32_t from, uint32_t to)
{
    const uint32_t host = ferry_scenario_host_of(scenario, from);

    return host != ferry_scenario_host_of(scenario, to) ||
           !ferry_scenario_config(scenario, host)->same_host_shortcut ||
           ferry_scenario_role_of(scenario, from) == FERRY_ROLE_HOST ||
           ferry_scenario_role_of(scenario, to) == FERRY_ROLE_HOST;
}

/* Appends FAULT.WHO, as sim/sim.h has it. False if the operation offers that kind no target. */
static bool name_target(const struct ferry_scenario *scenario, enum aim_kind kind, uint32_t from,
                        uint32_t to, struct ferry_text *name)
{
    const uint32_t rank = ferry_scenario_role_of(scenario, from) == FERRY_ROLE_HOST ? to : from;
    const enum ferry_role role = ferry_scenario_role_of(scenario, rank);
    const uint32_t host = ferry_scenario_host_of(scenario, rank);

    switch (kind) {
    case KIND_link_breaks:
        ferry_text_printf(name, "link_break.r%u-r%u", from, to);
        return crosses_fabric(scenario, from, to);
    case KIND_proxy_crashes:
    case KIND_proxy_stops:
        ferry_text_printf(name, "%s.proxy%u", kind == KIND_proxy_stops ? "stop" : "crash", host);
        return role != FERRY_ROLE_HOST;
    case KIND_card_losses:
        ferry_text_printf(name, "lose_card.rank%u", rank);
        return role != FERRY_ROLE_HOST;
    case KIND_device_losses:
        if (role == FERRY_ROLE_FAR)
            ferry_text_printf(name, "lose_device.proxy%u", host);
        else
            ferry_text_printf(name, "lose_device.rank%u", rank);
        return true;
    default:
        ferry_text_printf(name, "%s.rank%u", kind == KIND_rank_crashes ? "crash" : "stop",
                          kind == KIND_rank_hangs ? to : from);
        return true;
    }
}

/* At the first operation from there on that suits. */
static bool add_entry(struct ferry_scenario *scenario, const struct ferry_plan *plan,
                      enum aim_kind kind, const struct aim_target *target)
{
    const uint64_t first = plan->count * target->percent / 100;
    struct ferry_departure *entry = NULL;
    struct ferry_operation operation;
    struct ferry_text name = {0};
    bool suits = false;

    for (uint64_t i = 0; i < plan->count && !suits; i++) {
        ferry_plan_operation(plan, (first + i) % plan->count, &operation);
        ferry_text_clear(&name);
        suits = name_target(scenario, kind, operation.from, operation.to, &name);
    }
    if (suits && !name.failed)
        entry = ferry_scenario_add_departure(scenario);
    if (entry) {
        (void)snprintf(entry->name, sizeof(entry->name), "%s.op%" PRIu64, name.bytes,
                       (uint64_t)operation.id);
        if (kind != KIND_rank_hangs)
            entry->number =
                kind == KIND_rank_stops || kind == KIND_proxy_stops ? STOP_NS : target->delay_ns;
    }
    ferry_text_free(&name);
    return entry != NULL;
}

bool ferry_aim_faults(struct ferry_scenario *scenario, const struct ferry_result *missed)
{
    const struct ferry_sim_options options = {.brief = true, .catch_signals = true};
    uint32_t kinds = find_missed(&scenario->faults, missed);
    struct ferry_result result = {.seed = 0};
    struct ferry_scenario aimed;
    struct ferry_plan plan;
    bool possible = kinds && scenario->schedule.policy != FERRY_POLICY_LISTED;
    bool found = false;

    ferry_plan_init(&plan, scenario);
    for (size_t i = 0; i < FERRY_COUNT_OF(targets) && possible && !found; i++) {
        if (ferry_scenario_copy(scenario, &aimed))
            break;
        stop_drawing(&aimed.faults, kinds);
        for (enum aim_kind kind = 0; kind < KIND_COUNT && possible; kind++)
            possible = !(kinds >> kind & 1) || add_entry(&aimed, &plan, kind, &targets[i]);
        possible = possible && ferry_sim_run(&aimed, &options, &result) == 0;
        const uint32_t still = find_missed(&scenario->faults, &result);

        found = possible && (!still || !ferry_result_passed(&result));
        kinds |= still;
        if (found) {
            ferry_scenario_free(scenario);
            *scenario = aimed;
        } else {
            ferry_scenario_free(&aimed);
        }
    }
    ferry_result_free(&result);
    return found;
}
