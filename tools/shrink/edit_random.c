/* Edits that search at random, for when nothing can simply be deleted: what is left of a scenario
 * depends on its exact offsets and times, but a smaller one with other numbers may fail too. */
#include <string.h>

#include "harness/order/script.h"
#include "harness/scenario_keys.h"
#include "os/memory.h"
#include "tools/shrink/distributions.h"
#include "tools/shrink/edits.h"

enum {
    VARIATIONS_PER_OPERATION = 400,
    VARIATIONS_MAX = 5000,
    LIGHTENINGS = 4000,
    /* A corner of a pool seldom needs a fault, and only without one can it be replayed for real. */
    LIGHTENINGS_FOR_OVERLAP = 40000,
    FEW_OPERATIONS = 4, /* Up to this many plain ones read better than fewer intricate ones. */
};

static struct ferry_scenario_operation *any_operation(struct ferry_scenario *scenario,
                                                      struct ferry_random *random)
{
    return &scenario->operations[ferry_random_below(random, scenario->operation_count)];
}

static struct ferry_config *any_config(struct ferry_scenario *scenario, struct ferry_random *random)
{
    const uint32_t which = ferry_random_below(random, scenario->override_count + 1);

    return which ? &scenario->overrides[which - 1].proxy : &scenario->proxy;
}

/* An operation of several segments takes the slices that several operations did. */
static void vary_size(struct ferry_scenario *scenario, struct ferry_random *random, uint32_t spare)
{
    struct ferry_scenario_operation *operation = any_operation(scenario, random);
    const uint32_t segment = any_config(scenario, random)->segment_size;
    const uint32_t part = ferry_roll(random, 1, segment);
    const uint32_t size = operation->size;

    if (ferry_edit_has_size(operation)) {
        operation->size = FERRY_ONE_OF(random, part, part, segment, size + spare, size + segment,
                                       size + part, size / 2, ferry_least(part, 64));
    }
}

static void vary_pool(struct ferry_config *config, struct ferry_random *random)
{
    const uint32_t pool =
        (uint32_t)ferry_random_between(random, FERRY_SLICE_ALIGNMENT, config->pool_size);

    config->pool_size = ferry_one_in(random, 2) ? pool : pool - pool % FERRY_SLICE_ALIGNMENT;
    config->segment_size = ferry_least(config->segment_size, (uint32_t)config->pool_size);
}

/* A smaller queue fills with fewer operations. */
static void vary_depth(struct ferry_config *config, struct ferry_random *random)
{
    uint32_t *const depths[] = {
        &config->ring_entries, &config->max_reads,     &config->credit_window,
        &config->queue_depth,  &config->send_depth,    &config->send_budget,
        &config->segment_size, &config->message_depth, &config->unexpected_limit,
        &config->inline_size,  &config->signal_every,
    };
    uint32_t *depth = depths[ferry_random_below(random, FERRY_COUNT_OF(depths))];

    *depth -= *depth / 2;
}

static void vary_once(struct ferry_scenario *scenario, struct ferry_random *random, uint32_t spare)
{
    struct ferry_scenario_operation *one = any_operation(scenario, random);
    struct ferry_scenario_operation *other = any_operation(scenario, random);
    const struct ferry_scenario_operation saved = *one;

    switch (ferry_random_below(random, 9)) {
    case 0:
        vary_pool(any_config(scenario, random), random);
        break;
    case 1:
        vary_depth(any_config(scenario, random), random);
        break;
    case 2:
        *one = *other;
        *other = saved;
        break;
    case 3:
        one->from = other->from;
        one->to = other->to;
        break;
    case 4:
        scenario->workload.window = ferry_roll(random, 1, scenario->operation_count);
        break;
    default:
        vary_size(scenario, random, spare);
        break;
    }
}

static void vary_schedule(struct ferry_scenario *scenario, struct ferry_random *random)
{
    scenario->run.seed = ferry_random_next(random) >> 16;
    scenario->schedule.policy = ferry_roll(random, FERRY_POLICY_UNIFORM, FERRY_POLICY_IN_ORDER);
    scenario->faults.delay = FERRY_ONE_OF(random, 0, 10, 30) * (FERRY_CERTAIN / 100);
    scenario->order_count = 0;
}

enum ferry_edit ferry_edit_vary(struct ferry_scenario *scenario, uint32_t number)
{
    const uint32_t count = scenario->operation_count;
    struct ferry_random random = ferry_random_stream(scenario->run.seed, count, number);
    uint32_t spare = 0;

    if (count < 2 || number >= VARIATIONS_MAX || number / VARIATIONS_PER_OPERATION >= count)
        return FERRY_EDIT_ENDED;
    for (uint32_t cuts = ferry_one_in(&random, 2) ? 1 : ferry_roll(&random, 1, count - 1); cuts;
         cuts--) {
        struct ferry_scenario_operation *operation = any_operation(scenario, &random);
        const struct ferry_scenario_operation *end =
            scenario->operations + --scenario->operation_count;

        spare = operation->size;
        memmove(operation, operation + 1, (size_t)(end - operation) * sizeof(*operation));
    }
    for (uint32_t changes = FERRY_ONE_OF(&random, 0, 1, 1, 2, 3, 5, 8); changes; changes--)
        vary_once(scenario, &random, spare);
    if (ferry_one_in(&random, 2))
        vary_schedule(scenario, &random);
    return FERRY_EDIT_MADE;
}

static uint32_t count_differences(enum ferry_section section, const void *left, const void *right)
{
    const struct ferry_field_table keys = ferry_section_keys(section);
    uint32_t count = 0;

    for (size_t i = 0; i < keys.count; i++)
        count += !ferry_field_equal(&keys.fields[i], left, right);
    return count;
}

/* What real processes cannot be held to, or may not be. */
static uint32_t count_obstacles(const struct ferry_scenario *scenario,
                                const struct ferry_scenario *defaults)
{
    uint32_t count = scenario->override_count +
                     count_differences(FERRY_SECTION_DEVICE, &scenario->device, &defaults->device);

    for (uint32_t rank = 0; rank < ferry_scenario_ranks(scenario); rank++)
        count += ferry_scenario_role_of(scenario, rank) != FERRY_ROLE_FAR;
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        count += scenario->operations[i].op == FERRY_OP_MESSAGE_SEND;
        count += scenario->operations[i].fault != FERRY_OPERATION_SOUND;
    }
    for (uint32_t i = 0; i < scenario->order_count; i++)
        count += !ferry_departure_can_be_forced(scenario->order[i].name);
    return count;
}

/* How much a reader must take in. */
static uint64_t weigh(const struct ferry_scenario *scenario, const struct ferry_scenario *defaults)
{
    const uint64_t pool_size = scenario->proxy.pool_size;
    uint64_t weight = 4 * ((uint64_t)scenario->operation_count + scenario->order_count);
    bool busy[FERRY_RANKS_MAX];

    memset(busy, 0, ferry_scenario_ranks(scenario) * sizeof(*busy));
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        const struct ferry_scenario_operation *operation = &scenario->operations[i];
        const uint32_t host = ferry_scenario_host_of(scenario, operation->from);

        weight += operation->size / ferry_scenario_config(scenario, host)->segment_size;
        weight += operation->op != FERRY_OP_WRITE;
        weight += operation->buffers != FERRY_AUTO;
        busy[operation->from] = busy[operation->to] = true;
    }
    for (uint32_t rank = 0; rank < ferry_scenario_ranks(scenario); rank++)
        weight += busy[rank] ? 4 : 0;
    weight +=
        3 * (uint64_t)count_differences(FERRY_SECTION_PROXY, &scenario->proxy, &defaults->proxy);
    if (pool_size != defaults->proxy.pool_size) {
        weight += pool_size % FERRY_SLICE_ALIGNMENT ? 2 : 0;
        weight += (uint64_t)(63 - __builtin_clzll(pool_size)) / 3;
    }
    return weight + 32 * (uint64_t)count_obstacles(scenario, defaults);
}

/* Keeps what each size leaves over a multiple of 64. */
static uint32_t scale(uint64_t size, uint32_t divisor)
{
    const uint64_t line = FERRY_SLICE_ALIGNMENT;

    return (uint32_t)((size / line + divisor - 1) / divisor * line + size % line);
}

static void scale_down(struct ferry_scenario *scenario, uint32_t divisor)
{
    scenario->proxy.pool_size = scale(scenario->proxy.pool_size, divisor);
    scenario->proxy.segment_size = ferry_least(scale(scenario->proxy.segment_size, divisor),
                                               (uint32_t)scenario->proxy.pool_size);
    for (uint32_t i = 0; i < scenario->operation_count; i++)
        scenario->operations[i].size = scale(scenario->operations[i].size, divisor);
}

/* Takes away each peculiarity but the pools', with a chance of one in `odds`. */
static void strip(struct ferry_scenario *scenario, const struct ferry_scenario *defaults,
                  struct ferry_random *random, uint32_t odds)
{
    const struct ferry_field_table keys = ferry_section_keys(FERRY_SECTION_PROXY);
    uint32_t kept = 0;

    if (scenario->override_count && ferry_one_in(random, odds)) {
        scenario->proxy = *any_config(scenario, random);
        scenario->override_count = 0;
    }
    const struct ferry_config before = scenario->proxy;
    for (size_t i = 0; i < keys.count; i++) {
        if (ferry_one_in(random, odds))
            ferry_field_copy(&keys.fields[i], &defaults->proxy, &scenario->proxy);
    }
    scenario->proxy.pool_size = before.pool_size;
    scenario->proxy.segment_size = before.segment_size;
    if (ferry_one_in(random, odds))
        scenario->device = defaults->device;
    if (ferry_one_in(random, odds)) {
        scenario->cluster.role = FERRY_CLUSTER_FAR;
        scenario->cluster.role_count = 0;
    }
    for (uint32_t i = 0; i < scenario->order_count; i++) {
        if (!ferry_one_in(random, odds))
            scenario->order[kept++] = scenario->order[i];
    }
    scenario->order_count = kept;
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        struct ferry_scenario_operation *operation = &scenario->operations[i];

        if (!ferry_one_in(random, odds))
            continue;
        operation->op = FERRY_OP_WRITE;
        operation->fault = FERRY_OPERATION_SOUND;
        operation->buffers = FERRY_AUTO;
        operation->from = scenario->operations[0].from;
        operation->to = scenario->operations[0].to;
    }
}

static void add_operation(struct ferry_scenario *scenario, struct ferry_random *random)
{
    struct ferry_scenario_operation copy = *any_operation(scenario, random);

    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        if (scenario->operations[i].id >= copy.id)
            copy.id = scenario->operations[i].id + 1;
    }
    struct ferry_scenario_operation *added =
        copy.id ? ferry_scenario_add_operation(scenario) : NULL;
    if (added)
        *added = copy;
}

static void draw_geometry(struct ferry_scenario *scenario, struct ferry_random *random)
{
    const uint32_t pool = ferry_roll(random, 3, 8) * FERRY_SLICE_ALIGNMENT;
    const uint32_t segment = ferry_roll(random, FERRY_SLICE_ALIGNMENT, pool / 2);

    scenario->proxy.pool_size = pool;
    scenario->proxy.segment_size = segment;
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        if (ferry_edit_has_size(&scenario->operations[i]))
            scenario->operations[i].size =
                scenario->proxy.inline_size + ferry_roll(random, 1, 2 * segment);
    }
}

enum ferry_edit ferry_edit_lighten(struct ferry_scenario *scenario, uint32_t number)
{
    struct ferry_scenario defaults;

    ferry_scenario_init(&defaults);
    const bool of_pool = scenario->finding.kind == FERRY_FINDING_OVERLAP;
    const bool insists = of_pool && count_obstacles(scenario, &defaults);

    if (scenario->operation_count == 0 ||
        number >= (insists ? LIGHTENINGS_FOR_OVERLAP : LIGHTENINGS))
        return FERRY_EDIT_ENDED;

    const uint64_t weight = weigh(scenario, &defaults);
    struct ferry_random random = ferry_random_stream(scenario->run.seed, weight, number);

    strip(scenario, &defaults, &random, FERRY_ONE_OF(&random, 1, 1, 2, 4, 16));
    if (ferry_one_in(&random, 2))
        scale_down(scenario, FERRY_ONE_OF(&random, 2, 4, 8, 16));
    while (scenario->operation_count < FEW_OPERATIONS && !ferry_one_in(&random, 3))
        add_operation(scenario, &random);
    if (of_pool && ferry_one_in(&random, 2))
        draw_geometry(scenario, &random);
    for (uint32_t changes = FERRY_ONE_OF(&random, 0, 0, 1, 2, 4, 8); changes; changes--)
        vary_once(scenario, &random, FERRY_SLICE_ALIGNMENT);
    /* The order that it had depends on all that has gone. */
    if (insists && ferry_one_in(&random, 2)) {
        const struct ferry_faults none = {0};

        scenario->faults = none;
        vary_schedule(scenario, &random);
    }
    return weigh(scenario, &defaults) < weight ? FERRY_EDIT_MADE : FERRY_EDIT_SKIPPED;
}
