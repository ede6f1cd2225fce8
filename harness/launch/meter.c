/* A rank that runs the benchmark in place of a workload. Ranks 2N and 2N + 1 are a pair, and each
 * leads in turn: it times round trips, then a stream of writes. */
#include <errno.h>
#include <poll.h>
#include <string.h>

#include "harness/bench/side.h"
#include "harness/launch/worker.h"
#include "os/clock.h"
#include "os/memory.h"
#include "runtime/libferry/context.h"
#include "util/bytes.h"

enum {
    PING_SIZE = 8,
    TRIPS_LEAST = 9,
    TRIPS_MOST = 4096,
};

#define TALLY_INTERVAL_NS (250 * FERRY_MILLISECOND)

struct meter {
    struct worker *worker;
    struct bench_side side;
    struct ferry_bench_plan trips;
    struct ferry_bench_plan stream;
    struct ferry_address peer;
    bool greeted;
    const char *stage;
    uint64_t tally_ns;
};

static int take_frame(struct worker *worker, struct ferry_frame *frame)
{
    struct meter *meter = worker->meter;

    if (frame->kind != FERRY_FRAME_CONTROL || frame->length != sizeof(meter->peer))
        return -EPROTO;
    memcpy(&meter->peer, frame->body, sizeof(meter->peer));
    meter->greeted = true;
    return 0;
}

static void describe(struct worker *worker, struct ferry_text *text)
{
    ferry_text_printf(text, "%s %s\n", worker->name, worker->meter->stage);
}

static void tally(struct meter *meter, bool done)
{
    const struct bench_side *side = &meter->side;
    const uint64_t now_ns = ferry_clock_ns();
    const uint64_t numbers[] = {side->posted, side->completed, side->bytes, now_ns, 0, done};

    meter->tally_ns = now_ns + TALLY_INTERVAL_NS;
    ferry_channel_begin(&meter->worker->channel, FERRY_FRAME_TALLY, 0);
    for (size_t i = 0; i < FERRY_COUNT_OF(numbers); i++)
        ferry_channel_add_number(&meter->worker->channel, numbers[i]);
}

static bool is_over(const struct worker *worker)
{
    return worker->finishing || worker->orphaned;
}

/* Shows the coordinator that the run moves, and answers it. */
static int attend(struct bench_side *side, bool moved)
{
    struct meter *meter = FERRY_CONTAINER(side, struct meter, side);

    if (moved && ferry_clock_ns() < meter->tally_ns)
        return 0;
    if (moved)
        tally(meter, false);
    worker_listen(meter->worker);
    worker_flush(meter->worker);
    return is_over(meter->worker) ? -ECANCELED : 0;
}

/* The first of a pair connects, once it has the address of the second. */
static int meet(struct meter *meter, bool first)
{
    struct ferry_address own;
    int status = 0;

    if (!first) {
        ferry_address(meter->side.context, &own);
        ferry_channel_begin(&meter->worker->channel, FERRY_FRAME_CONTROL,
                            meter->worker->actor.number ^ 1);
        ferry_channel_add_bytes(&meter->worker->channel, &own, sizeof(own));
    }
    worker_flush(meter->worker);
    meter->stage = "waits for the peer's address";
    while (first && !status && !meter->greeted)
        status = bench_side_wait(&meter->side);
    if (status)
        return status;
    meter->stage = "connects";
    return bench_side_connect(&meter->side, first ? &meter->peer : NULL);
}

static int lead(struct meter *meter)
{
    const uint64_t duration_ns = meter->worker->cue.meter_ns;
    const struct bench_extent trips = {TRIPS_LEAST, TRIPS_MOST, duration_ns / 4};
    const struct bench_extent writes = {0, UINT64_MAX, duration_ns - duration_ns / 4};
    struct ferry_bench_row latency = {.size = PING_SIZE};
    struct ferry_bench_row bandwidth = {.size = meter->stream.sizes[0]};

    meter->stage = "times round trips";
    meter->side.plan = &meter->trips;
    int status = bench_run_row(&meter->side, trips, &latency);
    if (status)
        return status;
    meter->stage = "streams writes";
    meter->side.plan = &meter->stream;
    status = bench_run_row(&meter->side, writes, &bandwidth);
    if (status)
        return status;
    ferry_channel_begin(&meter->worker->channel, FERRY_FRAME_SPEED, 0);
    ferry_channel_add_number(&meter->worker->channel,
                             (uint64_t)(ferry_bench_ops_per_s(&bandwidth) * bandwidth.size));
    ferry_channel_add_number(&meter->worker->channel, (uint64_t)latency.latency.median_ns);
    return 0;
}

/* A stream of writes asks nothing of its target, so the plan of the round trips serves for both. */
static int follow(struct meter *meter)
{
    meter->stage = "answers its peer";
    meter->side.plan = &meter->trips;
    return bench_run_target(&meter->side);
}

static int measure(struct meter *meter, bool first)
{
    int status = meet(meter, first);

    if (!status)
        status = first ? lead(meter) : follow(meter);
    if (!status && first)
        status = bench_swap(&meter->side);
    if (!status)
        status = first ? follow(meter) : lead(meter);
    return status || first ? status : bench_side_leave(&meter->side);
}

static void report_failure(struct meter *meter, int status)
{
    struct worker *worker = meter->worker;
    const bool corrupt = status == -EBADMSG;
    struct ferry_finding finding = {0};

    ferry_finding_report(&finding, corrupt ? FERRY_FINDING_CORRUPTION : FERRY_FINDING_COMPLETION,
                         corrupt ? "payload" : "failed operation", "%s, while it %s: %s",
                         worker->name, meter->stage, meter->side.error->message);
    worker_say_finding(worker, &finding, !corrupt, worker->actor.number ^ 1, "");
}

static void play(struct meter *meter)
{
    struct worker *worker = meter->worker;
    const struct ferry_context *context = meter->side.context;
    const struct ferry_layer_devices devices = {context->devices.fabric, context->devices.bus,
                                                NULL};
    struct pollfd coordinator = {worker->channel.input, POLLIN, 0};

    worker_say_ready(worker, &devices, 0);
    const int status = measure(meter, worker->actor.number % 2 == 0);
    if (!status) {
        meter->stage = "is done";
        tally(meter, true);
    } else if (!is_over(worker)) {
        report_failure(meter, status);
    }
    worker_flush(worker);
    while (!is_over(worker)) {
        (void)poll(&coordinator, 1, -1);
        worker_listen(worker);
        worker_flush(worker);
    }
}

int worker_measure(struct worker *worker, struct ferry_error *error)
{
    const struct ferry_scenario_workload *workload = &worker->scenario.workload;
    const struct ferry_options options = {
        .job_key = worker->cue.secret | 1, .role = FERRY_ROLE_FAR, .label = worker->actor.number};
    struct meter meter = {
        .worker = worker,
        .side = {.plan = &meter.stream, .error = error, .attend = attend},
        .trips = {.test = FERRY_BENCH_LATENCY, .op = FERRY_OP_WRITE_IMM, .window = 1},
        .stream = {.test = FERRY_BENCH_BANDWIDTH,
                   .op = FERRY_OP_WRITE,
                   .window = ferry_min32(workload->window, worker->settings.core.queue_depth),
                   .spread = true,
                   .size_count = 1,
                   .sizes = {(uint32_t)ferry_max64(workload->size.most, PING_SIZE)}}};
    const int status = bench_side_open(&meter.side, &worker->settings, options);

    worker->meter = &meter;
    worker->take_frame = take_frame;
    worker->describe = describe;
    if (!status)
        play(&meter);
    worker->meter = NULL;
    bench_side_close(&meter.side);
    return status;
}
