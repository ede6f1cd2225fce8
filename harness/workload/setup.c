/* Finds which exchanges a rank has, and how much room their streams need. */
#include <errno.h>
#include <string.h>

#include "harness/workload/state.h"

enum {
    STREAM_EXCHANGES = 0x6c696e6b,
    FEW_EXCHANGES = 32, /* It is cheaper to look at so many than to keep them in order. */
};

/* Where the next of each goes, in the allocation that begins with the exchanges. */
struct places {
    struct step *step;
    struct extras *extras; /* NULL if all streams share one. */
};

/* For any operation of up to that size and that many buffers. */
static uint32_t room_for_any(uint64_t size, uint32_t buffers)
{
    return 63 + (uint32_t)ferry_max64(size, sizeof(uint64_t)) + SLACK_MAX + (buffers - 1) * GAP_MAX;
}

/* From its first byte. */
static uint32_t extent_of(const struct ferry_operation *operation)
{
    const bool received = operation->op == FERRY_OP_SEND || operation->op == FERRY_OP_MESSAGE_SEND;

    return ferry_max32(operation->size, sizeof(uint64_t)) + (received ? SLACK_MAX : 0) +
           (operation->buffers - 1U) * GAP_MAX;
}

/* At both its ends, which must agree on where the slots are. */
static uint32_t room_for(const struct ferry_operation *operation)
{
    return ferry_max32(operation->source_offset, operation->target_offset) + extent_of(operation);
}

static void add_need(struct need *need, uint32_t room, uint32_t slots_max)
{
    need->reuses = need->slots == slots_max;
    need->slots += !need->reuses;
    need->room = ferry_max32(need->room, room);
}

static void survey_list(struct ferry_workload *workload, uint32_t slots_max)
{
    const struct ferry_scenario *scenario = workload->plan->scenario;
    const struct ferry_directory *directory = workload->directory;
    const uint32_t *starts = &directory->starts[workload->rank];

    for (uint32_t i = starts[0]; i < starts[1]; i++) {
        const uint32_t index = directory->operations[i];
        const struct ferry_scenario_operation *line = &scenario->operations[index];
        const enum end end = line->from == workload->rank ? END_SOURCE : END_TARGET;
        struct peer_needs *needs = &directory->needs[end == END_SOURCE ? line->to : line->from];

        add_need(&needs->streams[line->op == FERRY_OP_MESSAGE_SEND][end],
                 room_for_any(line->size, FERRY_BUFFERS_MAX), slots_max);
        directory->successors[index] = scenario->operation_count - needs->first_lines[end];
        needs->first_lines[end] = scenario->operation_count - index;
    }
}

/* A short stream gets just what it needs; a long one is not read to its end. */
static void survey_pattern(const struct ferry_plan *plan, uint32_t from, uint32_t to, enum end end,
                           uint32_t slots_max, struct peer_needs *needs)
{
    const struct ferry_scenario_workload *pattern = &plan->scenario->workload;
    bool open[2] = {pattern->ops != FERRY_WORKLOAD_MESSAGE || pattern->flushes,
                    pattern->ops & FERRY_WORKLOAD_MESSAGE};
    struct ferry_plan_cursor cursor;
    struct ferry_operation operation;

    ferry_plan_start(plan, from, to, &cursor);
    while ((open[0] || open[1]) && ferry_plan_next(plan, &cursor, &operation)) {
        const bool message = operation.op == FERRY_OP_MESSAGE_SEND;
        struct need *need = &needs->streams[message][end];

        open[message] = need->slots < slots_max;
        add_need(need,
                 open[message] ? room_for(&operation)
                               : room_for_any(pattern->size.most, pattern->scatter),
                 slots_max);
    }
}

static struct ferry_random pair_stream(const struct ferry_workload *workload, uint32_t peer)
{
    return ferry_random_stream(workload->plan->scenario->run.seed, STREAM_EXCHANGES,
                               (uint64_t)ferry_min32(workload->rank, peer) << 32 |
                                   ferry_max32(workload->rank, peer));
}

static bool is_crossed(const struct ferry_workload *workload, uint32_t peer)
{
    struct ferry_random random = pair_stream(workload, peer);

    return ferry_random_chance(&random, workload->plan->scenario->workload.crossed_connects);
}

static bool has_exchange(const struct ferry_workload *workload, uint32_t peer, enum way way)
{
    const struct need *streams = workload->directory->needs[peer].streams[way == WAY_MESSAGES];

    return (streams[END_SOURCE].slots || streams[END_TARGET].slots) &&
           (way != WAY_CROSSED || is_crossed(workload, peer));
}

/* With crossed connects, each rank posts only on the connection that it made. */
static struct need need_of(const struct ferry_workload *workload, const struct exchange *exchange,
                           bool crossed, enum end end)
{
    const bool messages = exchange->way == WAY_MESSAGES;
    const struct need need = workload->directory->needs[exchange->peer].streams[messages][end];
    const bool from_lower = (workload->rank < exchange->peer) == (end == END_SOURCE);
    const struct need none = {0, 0, false};

    return messages || !crossed || from_lower == (exchange->way == WAY_FIRST) ? need : none;
}

/* One for each slot, and for the operation that waits for a slot. */
static uint32_t steps_for(const struct need *need)
{
    return need->slots ? ferry_power_of_two(need->slots + need->reuses) : 0;
}

static void open_stream(struct ferry_workload *workload, struct exchange *exchange, bool crossed,
                        enum end end, struct places *places)
{
    const struct need need = need_of(workload, exchange, crossed, end);
    struct stream *stream = end == END_SOURCE ? &exchange->out.stream : &exchange->in.stream;
    struct ferry_plan_cursor cursor;

    stream->messages = exchange->way == WAY_MESSAGES;
    stream->steps = places->step;
    stream->extras = places->extras ? places->extras++ : &workload->shared_extras;
    stream->extras->counter_floor = COUNTER_START;
    if (!need.slots)
        return;
    stream->slots = (uint16_t)need.slots;
    stream->step_mask = (uint16_t)(steps_for(&need) - 1);
    stream->room = (uint32_t)ferry_round_up(need.room, 64);
    places->step += steps_for(&need);
    if (end == END_SOURCE)
        ferry_plan_start(workload->plan, workload->rank, exchange->peer, &cursor);
    else
        ferry_plan_start(workload->plan, exchange->peer, workload->rank, &cursor);
    if (workload->directory->successors)
        cursor.index =
            workload->plan->count - workload->directory->needs[exchange->peer].first_lines[end];
    workload_stream_look_ahead(workload->directory, stream, &cursor);
    /* The only operation of a stream needs nothing but its own bytes and their guards. */
    if (need.slots == 1 && !need.reuses && !workload->meets_garbage) {
        const struct ferry_operation *only = stream_next(stream);

        stream->lead = end == END_SOURCE ? only->source_offset : only->target_offset;
        stream->room = stream->lead + extent_of(only);
    }
}

static void open_exchange(struct ferry_workload *workload, uint32_t peer, enum way way,
                          struct places *places)
{
    struct ferry_random random = {ferry_random_mix(pair_stream(workload, peer).state + way)};
    const bool crossed = has_exchange(workload, peer, WAY_CROSSED);
    struct exchange *exchange = &workload->exchanges[workload->open_exchanges];
    uint32_t *entry = workload_peer_entry(workload, peer);

    exchange->number = workload->open_exchanges++;
    exchange->peer = (uint16_t)peer;
    exchange->way = (uint8_t)way;
    exchange->bits = ferry_random_next(&random);
    exchange->active = (workload->rank < peer) == (crossed ? way == WAY_FIRST : exchange->bits & 1);
    if (exchange->active &&
        ferry_random_chance(&random, workload->plan->scenario->workload.rejected_connects))
        exchange->probe = exchange->bits & 2 ? FERRY_REJECTED : FERRY_UNREACHABLE;
    if (!*entry)
        *entry = exchange->number + 1;
    open_stream(workload, exchange, crossed, END_SOURCE, places);
    open_stream(workload, exchange, crossed, END_TARGET, places);
}

/* Counts the exchanges, and returns how many steps their streams have. */
static size_t count_exchanges(struct ferry_workload *workload, uint32_t peer_count)
{
    size_t steps = 0;

    for (uint32_t i = 0; i < peer_count; i++) {
        const uint32_t peer = workload->directory->peers[i];
        const struct peer_needs *needs = &workload->directory->needs[peer];

        for (enum way way = WAY_FIRST; way < WAY_COUNT; way++)
            workload->exchange_count += has_exchange(workload, peer, way);
        for (size_t stream = 0; stream < 4; stream++)
            steps += steps_for(&needs->streams[stream / 2][stream % 2]);
        workload->message_origins += needs->streams[1][END_TARGET].slots > 0;
    }
    return steps;
}

static bool uses_extras(const struct ferry_scenario *scenario)
{
    return scenario->listed || scenario->workload.ops & FERRY_WORKLOAD_ATOMIC ||
           scenario->workload.late_receives || scenario->faults.deregistrations ||
           scenario->faults.disconnects;
}

/* exchanges | steps | extras | alarms | first_exchanges */
static int open_exchanges(struct ferry_workload *workload, uint32_t peer_count)
{
    /* Streams with no operation point at a spare step. */
    const size_t step_count = count_exchanges(workload, peer_count) + 1;
    const size_t extras_count =
        uses_extras(workload->plan->scenario) ? 2 * (size_t)workload->exchange_count : 0;
    const size_t alarm_count = workload->exchange_count > FEW_EXCHANGES ? extras_count / 2 : 0;
    const uint32_t entry_count = ferry_power_of_two(2 * workload->exchange_count + 2);

    workload->exchanges_size = workload->exchange_count * sizeof(struct exchange) +
                               step_count * sizeof(struct step) +
                               extras_count * sizeof(struct extras) +
                               alarm_count * sizeof(struct alarm) + entry_count * sizeof(uint32_t);
    workload->exchanges = workload->allocator->allocate(
        workload->allocator, workload->exchanges_size, FERRY_ALLOCATE_STATE);
    if (!workload->exchanges)
        return -ENOMEM;
    struct step *steps = (struct step *)(workload->exchanges + workload->exchange_count);
    struct extras *extras = (struct extras *)(steps + step_count);
    struct alarm *alarms = (struct alarm *)(extras + extras_count);
    struct places places = {steps, extras_count ? extras : NULL};

    workload->alarms = alarm_count ? alarms : NULL;
    workload->first_exchanges = (uint32_t *)(alarms + alarm_count);
    workload->hash_shift = 1 + (uint32_t)__builtin_clz(entry_count);
    for (uint32_t i = 0; i < peer_count; i++) {
        for (enum way way = WAY_FIRST; way < WAY_COUNT; way++) {
            if (has_exchange(workload, workload->directory->peers[i], way))
                open_exchange(workload, workload->directory->peers[i], way, &places);
        }
    }
    return 0;
}

static int survey_and_open_exchanges(struct ferry_workload *workload)
{
    const struct ferry_plan *plan = workload->plan;
    struct ferry_directory *directory = workload->directory;
    const uint32_t slots_max = workload->window * (workload->distant ? 2 : 1);
    const uint32_t peer_count = workload_list_peers(directory, workload->rank);

    if (plan->scenario->listed)
        survey_list(workload, slots_max);
    for (uint32_t i = 0; i < peer_count && !plan->scenario->listed; i++) {
        const uint32_t peer = directory->peers[i];

        survey_pattern(plan, workload->rank, peer, END_SOURCE, slots_max, &directory->needs[peer]);
        survey_pattern(plan, peer, workload->rank, END_TARGET, slots_max, &directory->needs[peer]);
    }
    const int status = open_exchanges(workload, peer_count);

    for (uint32_t i = 0; i < peer_count; i++)
        memset(&directory->needs[directory->peers[i]], 0, sizeof(struct peer_needs));
    return status;
}

uint64_t ferry_workload_exchange_bytes(const struct ferry_scenario *scenario)
{
    return sizeof(struct exchange) + 4 * sizeof(uint32_t) +
           (uses_extras(scenario) ? 2 * sizeof(struct extras) + sizeof(struct alarm) : 0) +
           (ferry_scenario_has_garbage(scenario) ? 2 * FERRY_GUARD_SIZE : 0);
}

uint64_t ferry_workload_slot_bytes(const struct ferry_scenario *scenario, uint64_t size)
{
    const struct ferry_scenario_workload *pattern = &scenario->workload;
    const bool single = !scenario->listed && pattern->rounds == 1;
    const bool received = pattern->ops & (FERRY_WORKLOAD_SEND | FERRY_WORKLOAD_MESSAGE);
    const uint32_t room =
        room_for_any(size, scenario->listed ? FERRY_BUFFERS_MAX : pattern->scatter) -
        (single && !received ? SLACK_MAX : 0);

    return FERRY_GUARD_SIZE + ferry_round_up(room, 64) + (single ? 1 : 2) * sizeof(struct step);
}

int ferry_workload_open(const struct ferry_workload_setup *setup, struct ferry_workload **opened)
{
    const struct ferry_plan *plan = setup->directory->plan;
    const struct ferry_scenario *scenario = plan->scenario;
    struct ferry_workload *workload = FERRY_NEW(setup->allocator, struct ferry_workload);

    if (!workload)
        return -ENOMEM;
    workload->plan = plan;
    workload->directory = setup->directory;
    workload->meets_garbage = ferry_scenario_has_garbage(scenario);
    workload->host = setup->host;
    workload->allocator = setup->allocator;
    workload->rank = setup->rank;
    workload->distant = setup->distant;
    workload->window = scenario->workload.window;
    workload->takes_turns =
        !scenario->listed && scenario->workload.pattern == FERRY_PATTERN_PINGPONG;
    workload->retry_all_ns = FERRY_NEVER;
    ferry_list_init(&workload->due);
    ferry_list_init(&workload->watch);
    ferry_list_init(&workload->refused);
    if (scenario->workload.program == FERRY_PROGRAM_CALLS
            ? ferry_calls_open(plan, setup, &workload->status, &workload->calls)
            : survey_and_open_exchanges(workload) || workload_memory_open(workload)) {
        ferry_workload_close(workload);
        return -ENOMEM;
    }
    *opened = workload;
    return 0;
}

void ferry_workload_close(struct ferry_workload *workload)
{
    struct ferry_allocator *allocator = workload->allocator;

    if (workload->calls)
        ferry_calls_close(workload->calls);
    if (workload->memory)
        allocator->release(allocator, workload->memory, workload->memory_size, FERRY_ALLOCATE_POOL);
    if (workload->exchanges)
        allocator->release(allocator, workload->exchanges, workload->exchanges_size,
                           FERRY_ALLOCATE_STATE);
    FERRY_DELETE(allocator, workload);
}
