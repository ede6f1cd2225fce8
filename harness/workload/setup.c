/* Finds which links a rank has, and lays out their memory. */
#include <errno.h>
#include <string.h>

#include "harness/workload/state.h"

enum {
    STREAM_LINKS = 0x6c696e6b,
    HEAD_SIZE = 2 * FERRY_GUARD_SIZE, /* Of a region, before its lanes. */
    TAIL_SIZE = FERRY_GUARD_SIZE,
};

/* What a lane needs. */
struct need {
    uint32_t slots;
    uint32_t size;
};

/* By whether they are messages, and by enum end. */
struct peer_needs {
    struct need lanes[2][2];
};

static struct peer_needs *needs_of(const struct ferry_workload *workload)
{
    return (struct peer_needs *)(workload + 1);
}

static void add_need(struct need *need, uint32_t size, uint32_t slots_max)
{
    need->slots = ferry_min32(need->slots + 1, slots_max);
    need->size = ferry_max32(need->size, size);
}

static void survey_list(struct ferry_workload *workload, uint32_t slots_max)
{
    const struct ferry_scenario *scenario = workload->plan->scenario;

    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        const struct ferry_scenario_operation *line = &scenario->operations[i];
        const bool message = line->op == FERRY_OP_MESSAGE_SEND;

        if (line->from == workload->rank)
            add_need(&needs_of(workload)[line->to].lanes[message][END_SOURCE], line->size,
                     slots_max);
        else if (line->to == workload->rank)
            add_need(&needs_of(workload)[line->from].lanes[message][END_TARGET], line->size,
                     slots_max);
    }
}

/* A short lane gets just what it needs; a long one is not read to its end. */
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
        struct need *need = &needs->lanes[message][end];

        open[message] = need->slots < slots_max;
        add_need(need, open[message] ? operation.size : (uint32_t)pattern->size.most, slots_max);
    }
}

static struct ferry_random pair_stream(const struct ferry_workload *workload, uint32_t peer)
{
    return ferry_random_stream(workload->plan->scenario->run.seed, STREAM_LINKS,
                               (uint64_t)ferry_min32(workload->rank, peer) << 32 |
                                   ferry_max32(workload->rank, peer));
}

static bool is_crossed(const struct ferry_workload *workload, uint32_t peer)
{
    struct ferry_random random = pair_stream(workload, peer);

    return ferry_random_chance(&random, workload->plan->scenario->workload.crossed_connects);
}

/* With crossed connects, each rank posts only on the connection that it made. */
static struct need need_of(const struct ferry_workload *workload, uint32_t peer, enum way way,
                           enum end end)
{
    const struct need need = needs_of(workload)[peer].lanes[way == WAY_MESSAGES][end];
    const bool from_lower = (workload->rank < peer) == (end == END_SOURCE);
    const struct need none = {0, 0};

    if (way == WAY_MESSAGES || !workload->link_numbers[peer * WAY_COUNT + WAY_CROSSED])
        return need;
    return from_lower == (way == WAY_FIRST) ? need : none;
}

/* Numbers the links, and returns how many steps their lanes have. */
static size_t number_links(struct ferry_workload *workload)
{
    size_t steps = 0;

    for (uint32_t peer = 0; peer < workload->plan->ranks; peer++) {
        const struct peer_needs *needs = &needs_of(workload)[peer];
        uint16_t *numbers = &workload->link_numbers[(size_t)peer * WAY_COUNT];

        if (needs->lanes[0][END_SOURCE].slots || needs->lanes[0][END_TARGET].slots) {
            numbers[WAY_FIRST] = (uint16_t)++workload->link_count;
            if (is_crossed(workload, peer))
                numbers[WAY_CROSSED] = (uint16_t)++workload->link_count;
        }
        if (needs->lanes[1][END_SOURCE].slots || needs->lanes[1][END_TARGET].slots)
            numbers[WAY_MESSAGES] = (uint16_t)++workload->link_count;
        for (size_t lane = 0; lane < 4; lane++) {
            const uint32_t slots = needs->lanes[lane / 2][lane % 2].slots;

            steps += slots ? ferry_power_of_two(slots) : 0;
        }
        workload->message_origins += needs->lanes[1][END_TARGET].slots > 0;
    }
    return steps;
}

static void open_lane(struct ferry_workload *workload, struct link *link, enum end end,
                      struct step **steps)
{
    const struct ferry_scenario *scenario = workload->plan->scenario;
    const struct need need = need_of(workload, link->peer, link->way, end);
    struct lane *lane = end == END_SOURCE ? &link->out.lane : &link->in.lane;
    const uint32_t buffers = scenario->listed ? FERRY_BUFFERS_MAX : scenario->workload.scatter;

    lane->messages = link->way == WAY_MESSAGES;
    lane->steps = *steps;
    if (!need.slots)
        return;
    lane->slots = need.slots;
    lane->step_mask = ferry_power_of_two(need.slots) - 1;
    *steps += lane->step_mask + 1;
    lane->room = (uint32_t)ferry_round_up(
        63 + ferry_max32(need.size, sizeof(uint64_t)) + SLACK_MAX + (buffers - 1) * GAP_MAX, 64);
    if (end == END_SOURCE)
        ferry_plan_start(workload->plan, workload->rank, link->peer, &lane->cursor);
    else
        ferry_plan_start(workload->plan, link->peer, workload->rank, &lane->cursor);
    workload_lane_look_ahead(workload->plan, lane);
    (end == END_SOURCE ? &workload->own : &workload->exposed)->size += lane_size(lane);
}

static void open_link(struct ferry_workload *workload, struct link *link, uint32_t peer,
                      enum way way, struct step **steps)
{
    struct ferry_random random = {ferry_random_mix(pair_stream(workload, peer).state + way)};
    const bool crossed = workload_link(workload, peer, WAY_CROSSED);

    link->number = (uint16_t)(link - workload->links);
    link->peer = (uint16_t)peer;
    link->way = (uint8_t)way;
    link->bits = ferry_random_next(&random);
    link->active = (workload->rank < peer) == (crossed ? way == WAY_FIRST : link->bits & 1);
    if (link->active &&
        ferry_random_chance(&random, workload->plan->scenario->workload.rejected_connects))
        link->probe = link->bits & 2 ? FERRY_REJECTED : FERRY_UNREACHABLE;
    link->out.counter_floor = COUNTER_START;
    open_lane(workload, link, END_SOURCE, steps);
    open_lane(workload, link, END_TARGET, steps);
}

static int open_links(struct ferry_workload *workload)
{
    /* Lanes with no operation point at a spare step. */
    const size_t step_count = number_links(workload) + 1;

    workload->links_size =
        workload->link_count * sizeof(struct link) + step_count * sizeof(struct step);
    workload->links = workload->allocator->allocate(workload->allocator, workload->links_size,
                                                    FERRY_ALLOCATE_STATE);
    if (!workload->links)
        return -ENOMEM;
    struct step *steps = (struct step *)(workload->links + workload->link_count);

    for (uint32_t peer = 0; peer < workload->plan->ranks; peer++) {
        for (enum way way = WAY_FIRST; way < WAY_COUNT; way++) {
            struct link *link = workload_link(workload, peer, way);

            if (link)
                open_link(workload, link, peer, way, &steps);
        }
    }
    workload->open_links = workload->link_count;
    return 0;
}

/* guard | exposed region | guard | own region | guard */
static int open_memory(struct ferry_workload *workload)
{
    const uint64_t counter = COUNTER_START;
    struct holding *exposed = &workload->exposed;
    struct holding *own = &workload->own;

    exposed->size += HEAD_SIZE + TAIL_SIZE;
    exposed->access = FERRY_ACCESS_ALL;
    own->size += HEAD_SIZE;
    own->access = FERRY_ACCESS_LOCAL_WRITE;
    workload->memory_size = exposed->size + own->size + (size_t)3 * FERRY_GUARD_SIZE;
    workload->memory = workload->allocator->allocate(workload->allocator, workload->memory_size,
                                                     FERRY_ALLOCATE_POOL);
    if (!workload->memory)
        return -ENOMEM;
    memset(workload->memory, FERRY_GUARD_BYTE, workload->memory_size);
    exposed->start = workload->memory + FERRY_GUARD_SIZE;
    own->start = exposed->start + exposed->size + FERRY_GUARD_SIZE;
    memcpy(exposed->start + COUNTER_OFFSET, &counter, sizeof(counter));

    uint8_t *targets = exposed->start + HEAD_SIZE;
    uint8_t *sources = own->start + HEAD_SIZE;

    for (uint32_t number = 0; number < workload->link_count; number++) {
        struct link *link = &workload->links[number];

        link->in.lane.area = targets;
        targets += lane_size(&link->in.lane);
        link->out.lane.area = sources;
        sources += lane_size(&link->out.lane);
    }
    return 0;
}

void workload_memory_check(struct ferry_workload *workload)
{
    const uint8_t *counter = workload->exposed.start + COUNTER_OFFSET;
    const uint8_t *end = workload->exposed.start + workload->exposed.size;
    const uint8_t *last = workload->memory + workload->memory_size - FERRY_GUARD_SIZE;
    const char *const place = "the margins of its regions";

    for (uint32_t number = 0; number < workload->link_count; number++) {
        struct link *link = &workload->links[number];

        workload_sweep(workload, link, link->in.lane.area, lane_size(&link->in.lane),
                       "the peer's targets");
        workload_sweep(workload, link, link->out.lane.area, lane_size(&link->out.lane),
                       "its own buffers");
    }
    workload_sweep(workload, NULL, workload->memory, (size_t)(counter - workload->memory), place);
    workload_sweep(workload, NULL, counter + sizeof(uint64_t),
                   HEAD_SIZE - COUNTER_OFFSET - sizeof(uint64_t), place);
    if (!workload->end_undefined)
        workload_sweep(workload, NULL, end - TAIL_SIZE, TAIL_SIZE, place);
    workload_sweep(workload, NULL, end, FERRY_GUARD_SIZE + HEAD_SIZE, place);
    workload_sweep(workload, NULL, last, FERRY_GUARD_SIZE, place);
    workload_counter_check(workload);
}

int ferry_workload_open(const struct ferry_workload_setup *setup, struct ferry_workload **opened)
{
    const struct ferry_plan *plan = setup->plan;
    const struct ferry_scenario *scenario = plan->scenario;
    const uint32_t slots_max = scenario->workload.window * (setup->distant ? 2 : 1);
    const size_t size = sizeof(struct ferry_workload) +
                        plan->ranks * (sizeof(struct peer_needs) + WAY_COUNT * sizeof(uint16_t));
    struct ferry_workload *workload =
        setup->allocator->allocate(setup->allocator, size, FERRY_ALLOCATE_STATE);

    if (!workload)
        return -ENOMEM;
    workload->own_size = size;
    workload->plan = plan;
    workload->meets_garbage = ferry_scenario_has_garbage(scenario);
    workload->host = setup->host;
    workload->allocator = setup->allocator;
    workload->rank = setup->rank;
    workload->distant = setup->distant;
    workload->window = scenario->workload.window;
    workload->takes_turns =
        !scenario->listed && scenario->workload.pattern == FERRY_PATTERN_PINGPONG;
    workload->link_numbers = (uint16_t *)(needs_of(workload) + plan->ranks);
    ferry_list_init(&workload->due);
    ferry_list_init(&workload->watch);
    if (scenario->listed)
        survey_list(workload, slots_max);
    for (uint32_t peer = 0; peer < plan->ranks && !scenario->listed; peer++) {
        survey_pattern(plan, setup->rank, peer, END_SOURCE, slots_max, &needs_of(workload)[peer]);
        survey_pattern(plan, peer, setup->rank, END_TARGET, slots_max, &needs_of(workload)[peer]);
    }
    if (open_links(workload) || open_memory(workload)) {
        ferry_workload_close(workload);
        return -ENOMEM;
    }
    *opened = workload;
    return 0;
}

void ferry_workload_close(struct ferry_workload *workload)
{
    struct ferry_allocator *allocator = workload->allocator;

    if (workload->memory)
        allocator->release(allocator, workload->memory, workload->memory_size, FERRY_ALLOCATE_POOL);
    if (workload->links)
        allocator->release(allocator, workload->links, workload->links_size, FERRY_ALLOCATE_STATE);
    allocator->release(allocator, workload, workload->own_size, FERRY_ALLOCATE_STATE);
}
