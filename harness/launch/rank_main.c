/* A rank's process: the workload and the client, over real devices and the fault layer. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/launch/worker.h"
#include "harness/workload.h"
#include "os/clock.h"
#include "os/memory.h"
#include "runtime/devices.h"
#include "runtime/idle.h"
#include "util/bytes.h"
#include "util/list.h"

enum {
    DESCRIPTION_MAX = 4096,
    ATTACHMENTS_MAX = 32, /* In a row, without a post. */
};

struct rank_process {
    struct worker worker;
    struct ferry_workload_host host;
    struct ferry_plan plan;
    struct ferry_workload *workload;
    struct ferry_rank_devices devices;
    struct ferry_layer_devices wrapped;
    struct ferry_client *client;
    uint64_t digest;
    uint64_t told_progress;
};

static struct rank_process *rank_of(struct ferry_workload_host *host)
{
    return FERRY_CONTAINER(host, struct rank_process, host);
}

static void send_control(struct ferry_workload_host *host, uint32_t from, uint32_t to,
                         const uint8_t *control, uint32_t length)
{
    struct ferry_control_channel *channel = &rank_of(host)->worker.channel;

    (void)from;
    ferry_channel_begin(channel, FERRY_FRAME_CONTROL, to);
    ferry_channel_add_bytes(channel, control, length);
}

/* A step follows every batch of control messages anyway. */
static void wake(struct ferry_workload_host *host, uint32_t number)
{
    (void)host;
    (void)number;
}

static void violate(struct ferry_workload_host *host, const struct ferry_violation *violation)
{
    struct ferry_finding finding = {0};

    ferry_finding_report(
        &finding, violation->corruption ? FERRY_FINDING_CORRUPTION : FERRY_FINDING_COMPLETION,
        violation->checker, "%s", violation->message);
    worker_say_finding(&rank_of(host)->worker, &finding, violation->fault_may_explain,
                       violation->peer, "");
}

static void observe(struct ferry_workload_host *host, enum ferry_workload_event event,
                    const struct ferry_operation *operation, uint32_t sequence,
                    enum ferry_status status)
{
    struct rank_process *rank = rank_of(host);

    rank->digest = ferry_random_mix(rank->digest + operation->bits +
                                    ((uint64_t)sequence << 16 | (uint64_t)status << 8 | event));
}

static int take_frame(struct worker *worker, struct ferry_frame *frame)
{
    struct rank_process *rank = FERRY_CONTAINER(worker, struct rank_process, worker);

    if (frame->kind == FERRY_FRAME_CONTROL)
        return ferry_workload_deliver(rank->workload, frame->rank, frame->body, frame->length);
    if (frame->kind != FERRY_FRAME_GONE || frame->rank >= rank->plan.ranks)
        return -EPROTO;
    const bool dead = ferry_frame_number(frame);

    ferry_workload_abandon(rank->workload, frame->rank, dead);
    return 0;
}

static void describe(struct worker *worker, struct ferry_text *text)
{
    char lines[DESCRIPTION_MAX];

    ferry_workload_describe(FERRY_CONTAINER(worker, struct rank_process, worker)->workload, lines,
                            sizeof(lines));
    ferry_text_add(text, lines);
}

/* Returns whether anything has moved. */
static bool tell_progress(struct rank_process *rank)
{
    const struct ferry_tally *tally = ferry_workload_tally(rank->workload);
    const uint64_t progress = ferry_workload_progress(rank->workload);
    struct ferry_control_channel *channel = &rank->worker.channel;

    if (progress == rank->told_progress)
        return false;
    rank->told_progress = progress;
    ferry_channel_begin(channel, FERRY_FRAME_TALLY, 0);
    ferry_channel_add_number(channel, tally->posted);
    ferry_channel_add_number(channel, tally->completed);
    ferry_channel_add_number(channel, tally->bytes);
    ferry_channel_add_number(channel, progress);
    ferry_channel_add_number(channel, rank->digest);
    ferry_channel_add_number(channel, ferry_workload_phase(rank->workload) == FERRY_WORKLOAD_DONE);
    return true;
}

static int open_client(struct rank_process *rank, struct ferry_error *error)
{
    struct worker *worker = &rank->worker;
    const uint32_t number = worker->actor.number;
    const struct ferry_client_setup setup = {
        .role = rank->devices.role,
        .job_key = (ferry_plan_job_key(&rank->plan, number) ^ worker->cue.secret) | 1,
        .label = number,
        .epoch = ferry_fresh_epoch(),
        .config = &worker->settings.core,
        .allocator = rank->wrapped.allocator,
        .bus = rank->wrapped.bus,
        .proxy = rank->devices.proxy,
        .fabric = rank->wrapped.fabric,
    };
    const int status = ferry_client_open(&setup, &rank->client);

    if (status)
        return ferry_fail_to_start(error, status, setup.config, setup.fabric);
    ferry_fault_layer_begin(worker->layer, ferry_client_core(rank->client));
    worker->core = ferry_client_core(rank->client);
    ferry_workload_attach(rank->workload, rank->client);
    worker_say_ready(worker, &rank->wrapped, 0);
    return 0;
}

static void drive(struct rank_process *rank)
{
    struct worker *worker = &rank->worker;
    struct ferry_idle idle;

    ferry_idle_init(&idle, ferry_spin_ns(&worker->settings));
    ferry_idle_watch(&idle, worker->channel.input);
    ferry_idle_watch(&idle, rank->wrapped.bus ? rank->wrapped.bus->descriptor : -1);
    ferry_idle_watch(&idle, rank->wrapped.fabric ? rank->wrapped.fabric->descriptor : -1);
    for (;;) {
        const bool heard = worker_listen(worker);
        const uint64_t now_ns = ferry_clock_ns();

        if (ferry_idle_should_arm(&idle, now_ns))
            ferry_client_arm(rank->client);
        uint64_t wake_ns = ferry_workload_step(rank->workload, now_ns);

        if (tell_progress(rank) || heard)
            ferry_idle_reset(&idle, now_ns);
        worker_turn(worker, now_ns, &wake_ns);
        if (worker->finishing || worker->orphaned ||
            ferry_workload_phase(rank->workload) == FERRY_WORKLOAD_LOST)
            return;
        ferry_idle_wait(&idle, now_ns, wake_ns);
    }
}

static void close_client(struct rank_process *rank)
{
    struct worker *worker = &rank->worker;
    const bool orderly = worker->finishing && !ferry_workload_stranded(rank->workload) &&
                         !ferry_client_state(rank->client);
    struct ferry_leftovers leftovers;

    worker_part_with_core(worker);
    ferry_client_close(rank->client, &leftovers);
    rank->client = NULL;
    if (orderly)
        worker_judge_leftovers(worker, &leftovers);
    ferry_workload_detach(rank->workload, &leftovers);
    tell_progress(rank);
    worker_flush(worker);
}

/* One client, from its devices' opening until the run is over or its proxy is lost. */
static int attach_and_run(struct rank_process *rank, struct ferry_error *error)
{
    struct worker *worker = &rank->worker;
    const enum ferry_role role = ferry_scenario_role_of(&worker->scenario, worker->actor.number);
    int status = ferry_open_rank_devices(&worker->settings, role, &rank->devices, error);

    if (status)
        return status;
    rank->wrapped = (struct ferry_layer_devices){rank->devices.fabric, rank->devices.bus,
                                                 &ferry_system_allocator};
    status = worker_wrap(worker, &rank->wrapped, error);
    if (status && rank->devices.bus)
        rank->devices.bus->ops->disconnect(rank->devices.bus, rank->devices.proxy);
    if (!status)
        status = open_client(rank, error);
    if (!status) {
        drive(rank);
        close_client(rank);
    }
    worker_unwrap(worker);
    ferry_close_rank_devices(&rank->devices);
    return status;
}

static int run(struct rank_process *rank, struct ferry_error *error)
{
    struct worker *worker = &rank->worker;
    struct ferry_workload_setup setup = {NULL,        worker->actor.number,
                                         &rank->host, &ferry_system_allocator,
                                         true,        &worker->settings.core};
    uint32_t fruitless = 0;
    int status = 0;

    ferry_plan_init(&rank->plan, &worker->scenario);
    if (ferry_directory_open(&rank->plan, setup.allocator, &setup.directory))
        return ferry_fail(error, -ENOMEM, "there is no memory for its peers");
    if (ferry_workload_open(&setup, &rank->workload)) {
        ferry_directory_close(setup.directory);
        return ferry_fail(error, -ENOMEM, "there is no memory for its buffers");
    }
    while (!status && !worker->finishing && !worker->orphaned) {
        const uint64_t posted = ferry_workload_tally(rank->workload)->posted;

        status = attach_and_run(rank, error);
        /* A proxy may be killed just as a rank attaches. */
        if (status == -ECONNRESET)
            status = 0;
        fruitless = ferry_workload_tally(rank->workload)->posted == posted ? fruitless + 1 : 0;
        if (!status && fruitless > ATTACHMENTS_MAX + worker->scenario.faults.proxy_crashes)
            status = ferry_fail(error, -ECONNREFUSED, "it was dropped or refused %u times in a row",
                                fruitless);
    }
    ferry_workload_close(rank->workload);
    ferry_directory_close(setup.directory);
    return status;
}

int ferry_rank_main(const struct ferry_actor_setup *setup)
{
    struct rank_process rank = {.worker = {.take_frame = take_frame, .describe = describe},
                                .host = {send_control, wake, violate, observe, NULL}};
    struct ferry_error error;
    int status = worker_open(&rank.worker, setup, false, &error);

    if (!status)
        status =
            rank.worker.cue.meter_ns ? worker_measure(&rank.worker, &error) : run(&rank, &error);
    return worker_close(&rank.worker, status, &error);
}
