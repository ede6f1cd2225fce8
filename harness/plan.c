#include "harness/plan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/bytes.h"

enum {
    STREAM_OPERATIONS = 0x706c616e,
    STREAM_FAULTS,
    STREAM_JOB_KEYS,
    FAULT_TRIES = 64,
    CHANCE_BITS = 21,
};

const char *ferry_op_name(enum ferry_op op)
{
    static const char *const names[] = {
        "write",        "write_imm", "send",    "read",    "fetch_add",
        "compare_swap", "flush",     "receive", "message", "message receive",
    };

    return (size_t)op < sizeof(names) / sizeof(names[0]) ? names[op] : "unknown operation";
}

static uint32_t job_size(const struct ferry_plan *plan, uint32_t job)
{
    return (plan->ranks + plan->jobs - 1 - job) / plan->jobs;
}

static uint64_t operations_in_round(enum ferry_pattern pattern, uint64_t members)
{
    if (members < 2)
        return 0;
    switch (pattern) {
    case FERRY_PATTERN_ALLTOALL:
        return members * (members - 1);
    case FERRY_PATTERN_INCAST:
        return members - 1;
    case FERRY_PATTERN_PAIR:
        return 1;
    case FERRY_PATTERN_PINGPONG:
        return 2;
    default:
        return members;
    }
}

static uint32_t random_peer(const struct ferry_plan *plan, uint64_t id, uint32_t from,
                            uint32_t members)
{
    struct ferry_random random = {ferry_random_mix(~plan->salt ^ id)};
    const uint32_t other = ferry_random_below(&random, members - 1);

    return other + (other >= from);
}

/* Who posts operation `id` of the pattern to whom. Members of a job are counted from 0. */
static void find_ends(const struct ferry_plan *plan, uint64_t id, struct ferry_operation *operation)
{
    const uint64_t in_round = id % plan->round_count;
    uint32_t job = 0;

    while (in_round >= plan->job_start[job + 1])
        job++;
    const uint32_t members = job_size(plan, job);
    const uint32_t place = (uint32_t)(in_round - plan->job_start[job]);
    uint32_t from = place;
    uint32_t to = 0;

    switch (plan->scenario->workload.pattern) {
    case FERRY_PATTERN_ALLTOALL:
        from = place / (members - 1);
        to = place % (members - 1);
        to += to >= from;
        break;
    case FERRY_PATTERN_INCAST:
        from = place + 1;
        break;
    case FERRY_PATTERN_RING:
        to = (place + 1) % members;
        break;
    case FERRY_PATTERN_PAIR:
    case FERRY_PATTERN_PINGPONG:
        from = place ? members - 1 : 0;
        to = members - 1 - from;
        break;
    case FERRY_PATTERN_RANDOM:
        to = random_peer(plan, id, from, members);
        break;
    }
    operation->from = (uint16_t)(from * plan->jobs + job);
    operation->to = (uint16_t)(to * plan->jobs + job);
}

/* The inverse of find_ends: the place in its job's round, or -1 if the two never talk. */
static int64_t find_place(enum ferry_pattern pattern, uint32_t from, uint32_t to, uint32_t members)
{
    switch (pattern) {
    case FERRY_PATTERN_ALLTOALL:
        return (int64_t)from * (members - 1) + to - (to > from);
    case FERRY_PATTERN_INCAST:
        return to == 0 ? (int64_t)from - 1 : -1;
    case FERRY_PATTERN_RING:
        return to == (from + 1) % members ? (int64_t)from : -1;
    case FERRY_PATTERN_PINGPONG:
        if (from == members - 1 && to == 0)
            return 1;
        return from == 0 && to == members - 1 ? 0 : -1;
    case FERRY_PATTERN_PAIR:
        return from == 0 && to == members - 1 ? 0 : -1;
    default:
        return from;
    }
}

/* One random word decides three chances. */
static inline bool happens(uint64_t word, unsigned third, uint32_t millionths)
{
    const uint64_t draw = (word >> (third * CHANCE_BITS)) & ((1U << CHANCE_BITS) - 1);

    return draw * FERRY_CERTAIN < (uint64_t)millionths << CHANCE_BITS;
}

static inline uint32_t scaled(uint32_t draw, uint64_t bound)
{
    return (uint32_t)((draw * bound) >> 32);
}

static uint32_t edge_size(const struct ferry_plan *plan, uint32_t draw)
{
    const struct ferry_size_range *range = &plan->scenario->workload.size;
    const uint64_t above = (uint64_t)plan->edges[scaled(draw, plan->edge_count)] + draw % 5;

    return (uint32_t)ferry_min64(ferry_max64(above, range->least + 2) - 2, range->most);
}

/* Each detail has bits of its own, so changing one chance changes nothing else. */
static inline void draw_details(const struct ferry_plan *plan, uint64_t id,
                                struct ferry_operation *operation)
{
    const struct ferry_scenario_workload *workload = &plan->scenario->workload;
    struct ferry_random random = {ferry_random_mix(plan->salt ^ id)};
    const uint64_t bits = random.state;
    const uint64_t shape = ferry_random_next(&random);
    const uint64_t first = ferry_random_next(&random);

    operation->id = id;
    operation->bits = bits;
    operation->op = plan->ops[scaled((uint32_t)shape << 24, plan->op_count)];
    if (operation->op == FERRY_OP_FETCH_ADD && first >> 63)
        operation->op = FERRY_OP_COMPARE_SWAP;
    operation->size =
        (uint32_t)workload->size.least +
        scaled((uint32_t)(shape >> 32), workload->size.most - workload->size.least + 1);
    if (workload->edge_sizes && plan->edge_count && happens(first, 1, workload->edge_sizes))
        operation->size = edge_size(plan, (uint32_t)(shape >> 32));
    operation->source_offset = 0;
    operation->target_offset = 0;
    if (workload->unaligned && happens(first, 0, workload->unaligned)) {
        operation->source_offset = (uint8_t)(shape >> 8) & 63;
        operation->target_offset = (uint8_t)(shape >> 14) & 63;
    }
    operation->buffers = (uint8_t)(1 + scaled((uint32_t)shape & 0xff000000U, workload->scatter));
    operation->overlapping = workload->overlapping && happens(first, 2, workload->overlapping);
    operation->fault = FERRY_OPERATION_SOUND;
    operation->fence = FERRY_FENCE_NONE;
    operation->unsignalled = false;
    operation->late_receive = false;
    if (!(workload->flushes | workload->unsignalled | workload->late_receives | workload->fences))
        return;
    const uint64_t second = ferry_random_next(&random);

    if (happens(ferry_random_mix(second), 0, workload->flushes))
        operation->op = FERRY_OP_FLUSH;
    operation->unsignalled = happens(second, 0, workload->unsignalled);
    operation->late_receive = happens(second, 1, workload->late_receives);
    if (happens(second, 2, workload->fences))
        operation->fence = (uint8_t)(FERRY_FENCE_WEAK + ((shape >> 20) & 15) % 3);
}

static bool suits(enum ferry_operation_fault fault, const struct ferry_operation *operation)
{
    const enum ferry_op op = operation->op;

    switch (fault) {
    case FERRY_OPERATION_BAD_KEY:
        return operation->size && op != FERRY_OP_SEND && op != FERRY_OP_MESSAGE_SEND;
    case FERRY_OPERATION_SHORT_RECEIVE:
        return operation->size && (op == FERRY_OP_SEND || op == FERRY_OP_MESSAGE_SEND);
    case FERRY_OPERATION_DEREGISTER:
        return operation->size && op <= FERRY_OP_READ;
    case FERRY_OPERATION_DISCONNECT:
        return op != FERRY_OP_MESSAGE_SEND;
    default:
        return false;
    }
}

/* Takes away what the kind of operation has no use for. */
static inline void trim(struct ferry_operation *operation)
{
    if (operation->op != FERRY_OP_SEND && operation->op != FERRY_OP_MESSAGE_SEND)
        operation->late_receive = false;
    else
        operation->overlapping = false;
    if (operation->op <= FERRY_OP_READ)
        return;
    operation->unsignalled = false; /* An atomic's value comes only with its completion. */
    if (operation->op == FERRY_OP_MESSAGE_SEND) {
        operation->fence = FERRY_FENCE_NONE;
        return;
    }
    operation->size = operation->op == FERRY_OP_FLUSH ? 0 : sizeof(uint64_t);
    operation->buffers = 1;
    operation->source_offset = 0;
    operation->target_offset = 0;
}

static uint8_t given_or(uint32_t given, uint8_t drawn)
{
    return given == FERRY_AUTO ? drawn : (uint8_t)given;
}

static void take_listed(const struct ferry_plan *plan, const struct ferry_scenario_operation *line,
                        struct ferry_operation *operation)
{
    draw_details(plan, line->id, operation);
    operation->op = (uint8_t)line->op;
    operation->from = (uint16_t)line->from;
    operation->to = (uint16_t)line->to;
    operation->size = line->size;
    operation->buffers = given_or(line->buffers, operation->buffers);
    operation->source_offset = given_or(line->source_offset, operation->source_offset) & 63;
    operation->target_offset = given_or(line->target_offset, operation->target_offset) & 63;
    operation->fence = given_or(line->fence, operation->fence);
    operation->unsignalled = given_or(line->unsignalled, operation->unsignalled);
    operation->overlapping = given_or(line->overlapping, operation->overlapping);
    operation->late_receive = given_or(line->late_receive, operation->late_receive);
    trim(operation);
    if (suits(line->fault, operation))
        operation->fault = (uint8_t)line->fault;
}

/* The first place in `faults` whose index is not below `index`. */
static uint32_t fault_place(const struct ferry_plan *plan, uint64_t index)
{
    uint32_t low = 0;
    uint32_t high = plan->fault_count;

    while (low < high) {
        const uint32_t middle = (low + high) / 2;

        if (plan->faults[middle].index < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static inline void add_counted_fault(const struct ferry_plan *plan, uint64_t index,
                                     struct ferry_operation *operation)
{
    const uint32_t place = fault_place(plan, index);

    if (place < plan->fault_count && plan->faults[place].index == index)
        operation->fault = (uint8_t)plan->faults[place].fault;
}

void ferry_plan_operation(const struct ferry_plan *plan, uint64_t index,
                          struct ferry_operation *operation)
{
    if (plan->scenario->listed) {
        take_listed(plan, &plan->scenario->operations[index], operation);
    } else {
        draw_details(plan, index, operation);
        trim(operation);
        find_ends(plan, index, operation);
    }
    add_counted_fault(plan, index, operation);
}

static void place_fault(struct ferry_plan *plan, enum ferry_operation_fault fault, uint32_t number)
{
    struct ferry_random random = ferry_random_stream(plan->scenario->run.seed, STREAM_FAULTS,
                                                     (uint64_t)fault << 32 | number);
    const uint64_t first = ferry_random_between(&random, 0, plan->count - 1);

    for (uint64_t tried = 0; tried < ferry_min64(FAULT_TRIES, plan->count); tried++) {
        const uint64_t index = (first + tried) % plan->count;
        struct ferry_operation operation;

        ferry_plan_operation(plan, index, &operation);
        if (operation.fault != FERRY_OPERATION_SOUND || !suits(fault, &operation))
            continue;
        struct ferry_plan_fault *place = &plan->faults[fault_place(plan, index)];

        memmove(place + 1, place,
                (size_t)(plan->faults + plan->fault_count - place) * sizeof(*place));
        place->index = index;
        place->fault = fault;
        plan->fault_count++;
        return;
    }
}

static void place_faults(struct ferry_plan *plan, enum ferry_operation_fault fault, uint32_t count)
{
    for (uint32_t number = 0; number < count && plan->count; number++)
        place_fault(plan, fault, number);
}

static void list_ops(struct ferry_plan *plan)
{
    /* In the order of enum ferry_workload_op. */
    static const uint8_t ops[] = {FERRY_OP_WRITE, FERRY_OP_WRITE_IMM, FERRY_OP_SEND,
                                  FERRY_OP_READ,  FERRY_OP_FETCH_ADD, FERRY_OP_MESSAGE_SEND};

    plan->op_count = 0;
    plan->ops[0] = FERRY_OP_WRITE;
    for (size_t bit = 0; bit < sizeof(ops); bit++) {
        if (plan->scenario->workload.ops >> bit & 1)
            plan->ops[plan->op_count++] = ops[bit];
    }
}

static void list_edges(struct ferry_plan *plan)
{
    const struct ferry_config *proxy = &plan->scenario->proxy;
    const struct ferry_size_range *range = &plan->scenario->workload.size;
    const uint64_t edges[FERRY_PLAN_EDGES_MAX] = {0, FERRY_SLICE_ALIGNMENT, proxy->inline_size,
                                                  proxy->segment_size, proxy->pool_size};

    plan->edge_count = 0;
    for (size_t i = 0; i < FERRY_PLAN_EDGES_MAX; i++) {
        if (edges[i] + 2 >= range->least && edges[i] <= range->most + 2)
            plan->edges[plan->edge_count++] = (uint32_t)edges[i];
    }
}

void ferry_plan_init(struct ferry_plan *plan, const struct ferry_scenario *scenario)
{
    plan->scenario = scenario;
    plan->ranks = ferry_scenario_ranks(scenario);
    plan->jobs = scenario->cluster.jobs;
    plan->salt = ferry_random_stream(scenario->run.seed, STREAM_OPERATIONS, 0).state;
    plan->job_start[0] = 0;
    for (uint32_t job = 0; job < plan->jobs; job++)
        plan->job_start[job + 1] =
            plan->job_start[job] +
            operations_in_round(scenario->workload.pattern, job_size(plan, job));
    plan->round_count = plan->job_start[plan->jobs];
    plan->count = scenario->listed ? scenario->operation_count
                                   : plan->round_count * scenario->workload.rounds;
    list_ops(plan);
    list_edges(plan);
    plan->fault_count = 0;
    place_faults(plan, FERRY_OPERATION_SHORT_RECEIVE, scenario->faults.short_receives);
    place_faults(plan, FERRY_OPERATION_BAD_KEY, scenario->faults.bad_keys);
    place_faults(plan, FERRY_OPERATION_DEREGISTER, scenario->faults.deregistrations);
    place_faults(plan, FERRY_OPERATION_DISCONNECT, scenario->faults.disconnects);
}

void ferry_plan_start(const struct ferry_plan *plan, uint32_t from, uint32_t to,
                      struct ferry_plan_cursor *cursor)
{
    const uint32_t job = from % plan->jobs;

    cursor->from = (uint16_t)from;
    cursor->to = (uint16_t)to;
    cursor->index = plan->count;
    if (from == to || to % plan->jobs != job)
        return;
    if (plan->scenario->listed) {
        cursor->index = 0;
        return;
    }
    const int64_t place = find_place(plan->scenario->workload.pattern, from / plan->jobs,
                                     to / plan->jobs, job_size(plan, job));

    if (place >= 0)
        cursor->index = plan->job_start[job] + (uint64_t)place;
}

__attribute__((noinline)) static bool next_listed(const struct ferry_plan *plan,
                                                  struct ferry_plan_cursor *cursor,
                                                  struct ferry_operation *operation)
{
    for (; cursor->index < plan->count; cursor->index++) {
        const struct ferry_scenario_operation *line = &plan->scenario->operations[cursor->index];

        if (line->from == cursor->from && line->to == cursor->to) {
            ferry_plan_operation(plan, cursor->index++, operation);
            return true;
        }
    }
    return false;
}

__attribute__((noinline)) static void skip_to_random_peer(const struct ferry_plan *plan,
                                                          struct ferry_plan_cursor *cursor)
{
    const uint32_t members = job_size(plan, cursor->from % plan->jobs);
    const uint32_t from = cursor->from / plan->jobs;
    const uint32_t to = cursor->to / plan->jobs;

    while (cursor->index < plan->count && random_peer(plan, cursor->index, from, members) != to)
        cursor->index += plan->round_count;
}

bool ferry_plan_next(const struct ferry_plan *plan, struct ferry_plan_cursor *cursor,
                     struct ferry_operation *operation)
{
    if (plan->scenario->listed)
        return next_listed(plan, cursor, operation);
    if (plan->scenario->workload.pattern == FERRY_PATTERN_RANDOM)
        skip_to_random_peer(plan, cursor);
    if (cursor->index >= plan->count)
        return false;
    draw_details(plan, cursor->index, operation);
    trim(operation);
    operation->from = cursor->from;
    operation->to = cursor->to;
    if (plan->fault_count)
        add_counted_fault(plan, cursor->index, operation);
    cursor->index += plan->round_count;
    return true;
}

uint64_t ferry_plan_index_of(const struct ferry_plan *plan, const struct ferry_operation *operation)
{
    uint64_t index = 0;

    if (!plan->scenario->listed)
        return operation->id;
    while (plan->scenario->operations[index].id != operation->id)
        index++;
    return index;
}

uint64_t ferry_plan_job_key(const struct ferry_plan *plan, uint32_t rank)
{
    return ferry_random_stream(plan->scenario->run.seed, STREAM_JOB_KEYS, rank % plan->jobs).state |
           1;
}

static uint32_t auto_if_plain(uint32_t value, uint32_t plain)
{
    return value == plain ? FERRY_AUTO : value;
}

static void write_line(const struct ferry_operation *operation,
                       struct ferry_scenario_operation *line)
{
    line->id = (uint32_t)operation->id;
    line->op = operation->op;
    line->from = operation->from;
    line->to = operation->to;
    line->size = operation->size;
    line->buffers = auto_if_plain(operation->buffers, 1);
    line->source_offset = auto_if_plain(operation->source_offset, 0);
    line->target_offset = auto_if_plain(operation->target_offset, 0);
    line->fence = auto_if_plain(operation->fence, FERRY_FENCE_NONE);
    line->unsignalled = auto_if_plain(operation->unsignalled, 0);
    line->overlapping = auto_if_plain(operation->overlapping, 0);
    line->late_receive = auto_if_plain(operation->late_receive, 0);
    line->fault = operation->fault;
}

/* A detail that a list gives as plain must not be drawn anew. */
static void keep_given(const struct ferry_scenario_operation *given,
                       struct ferry_scenario_operation *line)
{
    const enum ferry_operation_fault fault = line->fault;
    const struct ferry_scenario_operation drawn = *line;

    *line = *given;
    line->fault = fault;
#define FILL(field) (line->field = given->field == FERRY_AUTO ? drawn.field : given->field)
    FILL(buffers);
    FILL(source_offset);
    FILL(target_offset);
    FILL(fence);
    FILL(unsignalled);
    FILL(overlapping);
    FILL(late_receive);
#undef FILL
}

int ferry_plan_list(struct ferry_scenario *scenario, uint32_t limit)
{
    struct ferry_plan plan;

    ferry_plan_init(&plan, scenario);
    if (plan.count > limit)
        return -E2BIG;
    struct ferry_scenario_operation *lines = calloc(plan.count + 1, sizeof(*lines));

    if (!lines)
        return -ENOMEM;
    for (uint64_t index = 0; index < plan.count; index++) {
        struct ferry_operation operation;

        ferry_plan_operation(&plan, index, &operation);
        write_line(&operation, &lines[index]);
        if (scenario->listed)
            keep_given(&scenario->operations[index], &lines[index]);
    }
    free(scenario->operations);
    scenario->operations = lines;
    scenario->operation_count = (uint32_t)plan.count;
    scenario->operation_capacity = (uint32_t)plan.count + 1;
    scenario->listed = true;
    scenario->faults.short_receives = 0;
    scenario->faults.bad_keys = 0;
    scenario->faults.deregistrations = 0;
    scenario->faults.disconnects = 0;
    return 0;
}
