#include "tools/shrink/edits.h"

#include <stddef.h>
#include <string.h>

#include "harness/scenario_keys.h"
#include "os/memory.h"
#include "tools/shrink/distributions.h"
#include "util/bytes.h"

enum {
    PATTERN_SEEDS = 8,
};

static enum ferry_edit made_if(bool changed)
{
    return changed ? FERRY_EDIT_MADE : FERRY_EDIT_SKIPPED;
}

static enum ferry_edit assign(uint32_t *place, uint32_t value)
{
    const bool changed = *place != value;

    *place = value;
    return made_if(changed);
}

static enum ferry_edit lower(uint32_t *place, uint32_t value)
{
    return assign(place, ferry_least(*place, value));
}

enum ferry_edit ferry_edit_pattern(struct ferry_scenario *scenario, uint32_t number)
{
    uint32_t *const counts[] = {&scenario->workload.rounds, &scenario->cluster.hosts,
                                &scenario->cluster.ranks_per_host};
    const uint32_t try = number / FERRY_COUNT_OF(counts);

    if (scenario->listed || try > PATTERN_SEEDS)
        return FERRY_EDIT_ENDED;

    uint32_t *count = counts[number % FERRY_COUNT_OF(counts)];
    const enum ferry_edit outcome =
        lower(count, try < PATTERN_SEEDS ? (*count + 1) / 2 : *count - *count / 8);

    scenario->run.seed += try % PATTERN_SEEDS;
    ferry_edit_trim_cluster(scenario);
    return outcome;
}

void ferry_edit_trim_cluster(struct ferry_scenario *scenario)
{
    struct ferry_cluster *cluster = &scenario->cluster;

    cluster->role_count = ferry_least(cluster->role_count, ferry_scenario_ranks(scenario));
    for (uint32_t i = scenario->override_count; i-- > 0;) {
        if (scenario->overrides[i].host >= cluster->hosts)
            scenario->overrides[i] = scenario->overrides[--scenario->override_count];
    }
}

enum ferry_edit ferry_edit_plain_pattern(struct ferry_scenario *scenario, uint32_t number)
{
    struct ferry_scenario_workload *workload = &scenario->workload;
    struct ferry_cluster *cluster = &scenario->cluster;
    const uint32_t kinds = (uint32_t)__builtin_ctz(FERRY_WORKLOAD_MESSAGE) + 1;
    const uint32_t size = (uint32_t)workload->size.most;
    const struct {
        uint32_t *place;
        uint32_t plain;
    } values[] = {
        {(uint32_t *)&scenario->schedule.policy, FERRY_POLICY_IN_ORDER},
        {(uint32_t *)&workload->program, FERRY_PROGRAM_STEADY},
        {&workload->ops, FERRY_WORKLOAD_WRITE},
        {(uint32_t *)&workload->pattern, FERRY_PATTERN_PAIR},
        {&workload->scatter, 1},
        {&cluster->role_count, 0},
        {(uint32_t *)&cluster->role, FERRY_CLUSTER_FAR},
        {&cluster->jobs, 1},
        {&cluster->cards_per_host, 1},
    };

    if (scenario->listed)
        return FERRY_EDIT_ENDED;
    if (number < FERRY_COUNT_OF(values))
        return assign(values[number].place, values[number].plain);
    number -= (uint32_t)FERRY_COUNT_OF(values);
    if (number < kinds)
        return assign(&workload->ops, workload->ops & ~(1U << number));
    if (number > kinds)
        return FERRY_EDIT_ENDED;
    workload->size.most = size / 2;
    workload->size.least /= 2;
    return made_if(size > FERRY_SLICE_ALIGNMENT);
}

enum ferry_edit ferry_edit_unlist(struct ferry_scenario *scenario, uint32_t number)
{
    static const uint8_t bits[] = {
        FERRY_WORKLOAD_WRITE,
        FERRY_WORKLOAD_WRITE_IMM,
        FERRY_WORKLOAD_SEND,
        FERRY_WORKLOAD_READ,
        FERRY_WORKLOAD_ATOMIC,
        FERRY_WORKLOAD_ATOMIC,
        [FERRY_OP_MESSAGE_SEND] = FERRY_WORKLOAD_MESSAGE,
    };
    struct ferry_scenario_workload *workload = &scenario->workload;

    if (!scenario->operation_count || number >= 2 * PATTERN_SEEDS * FERRY_POLICY_LISTED)
        return FERRY_EDIT_ENDED;
    workload->ops = 0;
    workload->size = (struct ferry_size_range){FERRY_OPERATION_SIZE_MAX, 0};
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        const struct ferry_scenario_operation *operation = &scenario->operations[i];

        workload->ops |= bits[operation->op];
        workload->size.least = ferry_min64(workload->size.least, operation->size);
        workload->size.most = ferry_max64(workload->size.most, operation->size);
    }
    workload->pattern = number % 2 ? FERRY_PATTERN_ALLTOALL : FERRY_PATTERN_PAIR;
    workload->rounds = scenario->operation_count;
    if (number % 2)
        workload->rounds = 1 + workload->rounds / ferry_scenario_ranks(scenario);
    scenario->schedule.policy = number / 2 % FERRY_POLICY_LISTED;
    scenario->run.seed += number;
    scenario->listed = false;
    scenario->operation_count = scenario->order_count = 0;
    return FERRY_EDIT_MADE;
}

/* Run `number` among all of the list, its halves, its quarters and so on, each from the end. */
static bool cut_run(void *items, size_t item_size, uint32_t *count, uint32_t number)
{
    for (uint32_t length = *count; length; length = length > 1 ? (length + 1) / 2 : 0) {
        const uint32_t runs = (*count + length - 1) / length;

        if (number < runs) {
            const uint32_t end = *count - number * length;
            const uint32_t start = end - ferry_least(end, length);

            memmove((char *)items + start * item_size, (char *)items + end * item_size,
                    (*count - end) * item_size);
            *count -= end - start;
            return true;
        }
        number -= runs;
    }
    return false;
}

enum ferry_edit ferry_edit_cut_operations(struct ferry_scenario *scenario, uint32_t number)
{
    return cut_run(scenario->operations, sizeof(*scenario->operations), &scenario->operation_count,
                   number)
               ? FERRY_EDIT_MADE
               : FERRY_EDIT_ENDED;
}

enum ferry_edit ferry_edit_cut_order(struct ferry_scenario *scenario, uint32_t number)
{
    return cut_run(scenario->order, sizeof(*scenario->order), &scenario->order_count, number)
               ? FERRY_EDIT_MADE
               : FERRY_EDIT_ENDED;
}

static enum ferry_edit make_plainer(struct ferry_scenario_operation *operation, uint32_t way)
{
    uint32_t *const details[] = {&operation->buffers,       &operation->source_offset,
                                 &operation->target_offset, &operation->fence,
                                 &operation->unsignalled,   &operation->overlapping,
                                 &operation->late_receive};
    const struct ferry_scenario_operation before = *operation;

    if (way < FERRY_COUNT_OF(details))
        return assign(details[way], FERRY_AUTO);
    if (way == FERRY_COUNT_OF(details))
        operation->fault = FERRY_OPERATION_SOUND;
    else
        operation->op = FERRY_OP_WRITE;
    return made_if(operation->fault != before.fault || operation->op != before.op);
}

static enum ferry_edit make_smaller(struct ferry_scenario_operation *operation, uint32_t way)
{
    const uint32_t size = operation->size;
    const uint32_t line = FERRY_SLICE_ALIGNMENT;
    const uint32_t floor = size - size % line;
    const uint32_t sizes[] = {1, line, size / 2, size - ferry_least(size, line), floor, floor + 1};

    /* An empty operation is a special case, not a simple one. */
    if (!ferry_edit_has_size(operation) || sizes[way] == 0)
        return FERRY_EDIT_SKIPPED;
    return lower(&operation->size, sizes[way]);
}

enum ferry_edit ferry_edit_operations(struct ferry_scenario *scenario, uint32_t number)
{
    const uint32_t plainer = 9;
    const uint32_t ways = plainer + 6;
    const uint32_t way = number % ways;

    if (number / ways >= scenario->operation_count)
        return FERRY_EDIT_ENDED;

    struct ferry_scenario_operation *operation = &scenario->operations[number / ways];
    return way < plainer ? make_plainer(operation, way) : make_smaller(operation, way - plainer);
}

static uint32_t significant_digits(uint64_t number)
{
    uint32_t digits = 0;

    while (number && number % 10 == 0)
        number /= 10;
    for (; number; number /= 10)
        digits++;
    return digits;
}

enum ferry_edit ferry_edit_order(struct ferry_scenario *scenario, uint32_t number)
{
    const uint32_t ways = 3;

    if (number / ways >= scenario->order_count)
        return FERRY_EDIT_ENDED;

    uint64_t *value = &scenario->order[number / ways].number;
    uint64_t unit = 1;

    while (unit <= *value / 10)
        unit *= 10;

    const uint64_t floor = *value - *value % unit;
    const uint64_t values[] = {unit / 10, floor, floor + unit};
    const uint64_t next = values[number % ways];
    const bool plainer = next && (significant_digits(*value) > 1 || next < *value);

    *value = next;
    return made_if(plainer);
}

static enum ferry_edit drop_override(struct ferry_scenario *scenario, uint32_t index, bool spread)
{
    struct ferry_host_override *override = &scenario->overrides[index];

    if (spread) {
        scenario->proxy = override->proxy;
        scenario->device = override->device;
    }
    memmove(override, override + 1, (--scenario->override_count - index) * sizeof(*override));
    return FERRY_EDIT_MADE;
}

/* On all hosts at once. */
static bool reset_on_hosts(struct ferry_scenario *scenario, enum ferry_section section,
                           const struct ferry_field *key, const void *plain)
{
    bool changed = false;

    for (uint32_t i = 0; i < scenario->override_count; i++) {
        struct ferry_host_override *override = &scenario->overrides[i];
        void *object =
            section == FERRY_SECTION_PROXY ? (void *)&override->proxy : &override->device;

        changed |= !ferry_field_equal(key, plain, object);
        ferry_field_copy(key, plain, object);
    }
    return changed;
}

static enum ferry_edit reset_key(struct ferry_scenario *scenario, enum ferry_section section,
                                 const struct ferry_field *key)
{
    void *object = ferry_section_object(scenario, section);
    struct ferry_scenario defaults;

    ferry_scenario_init(&defaults);
    void *plain = ferry_section_object(&defaults, section);
    if (key->type == FERRY_FIELD_CHANCE)
        ferry_field_put(key, plain, 0);
    else if (section == FERRY_SECTION_WORKLOAD && !scenario->listed)
        return FERRY_EDIT_SKIPPED; /* The default pattern may be a larger one. */

    bool changed = !ferry_field_equal(key, plain, object);
    ferry_field_copy(key, plain, object);
    if (section == FERRY_SECTION_PROXY || section == FERRY_SECTION_DEVICE)
        changed |= reset_on_hosts(scenario, section, key, plain);
    return made_if(changed);
}

enum ferry_edit ferry_edit_settings(struct ferry_scenario *scenario, uint32_t number)
{
    static const enum ferry_section sections[] = {FERRY_SECTION_FAULTS, FERRY_SECTION_WORKLOAD,
                                                  FERRY_SECTION_DEVICE, FERRY_SECTION_PROXY};

    if (number < 2 * scenario->override_count)
        return drop_override(scenario, number / 2, number % 2);
    number -= 2 * scenario->override_count;
    for (size_t i = 0; i < FERRY_COUNT_OF(sections); i++) {
        const struct ferry_field_table keys = ferry_section_keys(sections[i]);

        if (number < keys.count)
            return reset_key(scenario, sections[i], &keys.fields[number]);
        number -= (uint32_t)keys.count;
    }
    return FERRY_EDIT_ENDED;
}
