/* A coordinator's dealings with single processes. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/judge.h"
#include "harness/launch/run.h"
#include "harness/launch/run_config.h"
#include "os/clock.h"
#include "util/bytes.h"

enum {
    STREAM_PROCESSES = 0x70726f63,
};

#define WATCH_INTERVAL_NS (100 * FERRY_MILLISECOND)

void run_start(struct run *run, struct process *process)
{
    const struct ferry_actor actor = process->actor;
    const uint32_t host =
        actor.proxy ? actor.number : ferry_scenario_host_of(run->scenario, actor.number);
    const uint64_t stream =
        (uint64_t)process->starts++ << 32 | (uint64_t)(process - run->processes);
    const struct ferry_cue cue = {
        actor.number, run->secret,
        ferry_random_stream(run->scenario->run.seed, STREAM_PROCESSES, stream).state,
        run->options->meter_ns};
    struct ferry_settings settings = *run->settings;
    int socket = -1;

    if (run->status)
        return;
    settings.core = *ferry_scenario_config(run->scenario, host);
    /* A proxy takes a free port, and the same one when it starts again. */
    if (!run->spawner->borrows_proxies)
        settings.scif_port = run->processes[run->ranks + host].port;
    run->status = run->spawner->start(run->spawner, actor, &settings, &socket, run->error);
    if (run->status) {
        ferry_fail_within(run->error, run->status, "%s", process->name);
        return;
    }
    process->alive = true;
    process->ready = false;
    ferry_channel_open(&process->channel, socket, socket);
    ferry_run_config_send(&process->channel, &settings, run->scenario, &cue);
    (void)ferry_channel_flush(&process->channel);
}

static void name_once(char *name, const char *given)
{
    if (!*name)
        ferry_string_copy(name, FERRY_NAME_SIZE, given);
}

static void take_ready(struct run *run, struct process *process, struct ferry_frame *frame)
{
    process->ready = true;
    process->port = (uint32_t)ferry_frame_number(frame);
    name_once(run->result->fabric, ferry_frame_string(frame));
    name_once(run->result->device, ferry_frame_string(frame));
    name_once(run->result->bus, ferry_frame_string(frame));
    run->moved_ns = run->now_ns;
}

static void take_unavailable(struct run *run, struct process *process, struct ferry_frame *frame)
{
    const int code = (int)(ferry_frame_number(frame) & 0xfff);

    process->said_bye = true;
    if (!run_is_decided(run))
        run->status = ferry_fail(run->error, code ? -code : -EIO, "%s: %s", process->name,
                                 ferry_frame_string(frame));
}

static void take_tally(struct run *run, struct process *process, struct ferry_frame *frame)
{
    run->posted -= process->tally.posted;
    process->tally.posted = ferry_frame_number(frame);
    run->posted += process->tally.posted;
    run->completed -= process->tally.completed;
    process->tally.completed = ferry_frame_number(frame);
    run->completed += process->tally.completed;
    process->tally.bytes = ferry_frame_number(frame);
    process->progress = ferry_frame_number(frame);
    process->digest = ferry_frame_number(frame);
    process->done = ferry_frame_number(frame);
    run->moved_ns = run->now_ns;
}

static bool failure_is_expected(const struct run *run, uint32_t rank, uint32_t peer)
{
    const struct ferry_faults *faults = &run->scenario->faults;

    for (const struct broken_link *link = run->broken; link < run->broken + run->broken_count;
         link++) {
        if (ferry_scenario_on_link(run->scenario, link->from, link->to, rank, peer))
            return true;
    }
    return run->processes[rank].touched || run->processes[peer].touched ||
           faults->allocation_fail || faults->registration_fail ||
           ferry_judge_loss_is_heavy(faults);
}

static void take_finding(struct run *run, const struct process *process, struct ferry_frame *frame)
{
    const uint64_t kind = ferry_frame_number(frame);
    const bool fault_may_explain = ferry_frame_number(frame) && !process->actor.proxy;
    const char *checker = ferry_frame_string(frame);
    const char *message = ferry_frame_string(frame);
    const char *explanation = ferry_frame_string(frame);

    frame->broken |= !kind || kind >= FERRY_FINDING_KIND_COUNT;
    if (frame->broken || run->status ||
        (fault_may_explain && failure_is_expected(run, process->actor.number, frame->rank)))
        return;
    /* A process that dies says why first, but its peers' failures may be heard sooner. */
    if (run->echo && !fault_may_explain)
        memset(&run->result->finding, 0, sizeof(run->result->finding));
    if (ferry_finding_report(&run->result->finding, (enum ferry_finding_kind)kind, checker, "%s",
                             message)) {
        ferry_text_add(&run->result->explanation, explanation);
        run->echo = fault_may_explain;
    }
}

static void take_link(struct run *run, struct process *process, struct ferry_frame *frame)
{
    const bool found = ferry_frame_number(frame);
    const uint64_t qp_number = ferry_frame_number(frame);
    const uint64_t rank = ferry_frame_number(frame);
    const uint64_t peer = ferry_frame_number(frame);

    if (run->link_seeker != process)
        return;
    run->link_seeker = NULL;
    if (!found || rank >= run->ranks || peer >= run->ranks)
        return;
    run->link_breaks_due--;
    run->result->struck.link_breaks++;
    run->broken[run->broken_count++] = (struct broken_link){(uint32_t)rank, (uint32_t)peer};
    ferry_text_printf(&run->log,
                      "after %" PRIu64 " operations were posted, %s broke a link between ranks "
                      "%" PRIu64 " and %" PRIu64 "\n",
                      run->posted, process->name, rank, peer);
    ferry_channel_begin(&process->channel, FERRY_FRAME_BREAK_LINK, 0);
    ferry_channel_add_number(&process->channel, qp_number);
}

static void take_count(struct run *run, struct ferry_frame *frame)
{
    const bool mark = ferry_frame_number(frame);
    const char *name = ferry_frame_string(frame);
    const uint64_t value = ferry_frame_number(frame);
    const char *const *names = mark ? ferry_mark_names : ferry_counter_names;
    uint64_t *sums = mark ? run->result->marks : run->result->counters;

    for (size_t i = 0; i < (mark ? (size_t)FERRY_MARK_COUNT : (size_t)FERRY_COUNTER_COUNT); i++) {
        if (strcmp(names[i], name) == 0)
            sums[i] += value;
    }
}

static void take_speed(struct run *run, const struct process *process, struct ferry_frame *frame)
{
    frame->broken |= !run->options->meter_ns || process->actor.proxy;
    if (frame->broken)
        return;
    run->options->speeds[process->actor.number].bandwidth = ferry_frame_number(frame);
    run->options->speeds[process->actor.number].latency_ns = ferry_frame_number(frame);
}

static void pass_on(struct run *run, const struct process *process, const struct ferry_frame *frame)
{
    struct process *to = &run->processes[frame->rank];

    if (!to->alive || to->hung)
        return;
    ferry_channel_begin(&to->channel, FERRY_FRAME_CONTROL, process->actor.number);
    ferry_channel_add_bytes(&to->channel, frame->body, frame->length);
}

static int take_frame(struct run *run, struct process *process, struct ferry_frame *frame)
{
    if (frame->rank >= run->ranks)
        return -EPROTO;
    switch (frame->kind) {
    case FERRY_FRAME_CONTROL:
        pass_on(run, process, frame);
        break;
    case FERRY_FRAME_READY:
        take_ready(run, process, frame);
        break;
    case FERRY_FRAME_UNAVAILABLE:
        take_unavailable(run, process, frame);
        break;
    case FERRY_FRAME_TALLY:
        take_tally(run, process, frame);
        break;
    case FERRY_FRAME_FINDING:
        take_finding(run, process, frame);
        break;
    case FERRY_FRAME_LINK:
        take_link(run, process, frame);
        break;
    case FERRY_FRAME_STATE:
        ferry_text_add(&process->state, ferry_frame_string(frame));
        process->asked = false;
        break;
    case FERRY_FRAME_COUNT:
        take_count(run, frame);
        break;
    case FERRY_FRAME_END:
        ferry_ends_take(&run->ends, process->name, frame);
        break;
    case FERRY_FRAME_SPEED:
        take_speed(run, process, frame);
        break;
    case FERRY_FRAME_BYE:
        process->said_bye = true;
        break;
    default:
        return -EPROTO;
    }
    return frame->broken ? -EPROTO : 0;
}

/* Returns as ferry_channel_receive, or -EPROTO. */
static int listen_to(struct run *run, struct process *process)
{
    struct ferry_frame frame;
    int status = ferry_channel_receive(&process->channel);

    if (status)
        return status;
    while ((status = ferry_channel_next(&process->channel, &frame)) == 0 &&
           (status = take_frame(run, process, &frame)) == 0)
        continue;
    return status == -EAGAIN ? 0 : status;
}

static void forget(struct run *run, struct process *process)
{
    close(process->channel.input);
    ferry_channel_close(&process->channel);
    process->alive = false;
    process->asked = false;
    process->resume_ns = 0;
    if (run->link_seeker == process)
        run->link_seeker = NULL;
    run->moved_ns = run->now_ns;
}

void run_kill(struct run *run, struct process *process)
{
    if (!process->alive)
        return;
    run->spawner->signal(run->spawner, process->actor, SIGKILL);
    run->spawner->reap(run->spawner, process->actor);
    while (listen_to(run, process) == 0)
        continue;
    forget(run, process);
}

static void judge_end(struct run *run, const struct process *process, int wait_status)
{
    struct ferry_finding *finding = &run->result->finding;

    if (run->status || (process->said_bye && wait_status == 0))
        return;
    if (run->echo)
        memset(finding, 0, sizeof(*finding));
    run->echo = false;
    if (WIFSIGNALED(wait_status))
        ferry_finding_report(finding, FERRY_FINDING_CRASH, "signal", "%s died of signal %d (%s)",
                             process->name, WTERMSIG(wait_status),
                             strsignal(WTERMSIG(wait_status)));
    else if (process->ready || !ferry_result_passed(run->result))
        ferry_finding_report(finding, FERRY_FINDING_CRASH, "exit",
                             "%s ended with status %d; its standard error may say why",
                             process->name, WEXITSTATUS(wait_status));
    else
        run->status = ferry_fail(run->error, -ECHILD,
                                 "%s ended with status %d before it was ready; its standard error "
                                 "may say why",
                                 process->name, WEXITSTATUS(wait_status));
}

static void hear(struct run *run, struct process *process)
{
    const int status = listen_to(run, process);

    if (!status || status == -EAGAIN)
        return;
    if (status != -ECONNRESET) {
        if (!run_is_decided(run))
            run->status = ferry_fail(run->error, status, "%s: its channel failed: %s",
                                     process->name, strerror(-status));
        run->spawner->signal(run->spawner, process->actor, SIGKILL);
    }
    judge_end(run, process, run->spawner->reap(run->spawner, process->actor));
    forget(run, process);
}

void run_exchange(struct run *run, uint64_t deadline_ns)
{
    for (uint32_t i = 0; i < run->count; i++) {
        struct process *process = &run->processes[i];
        const int unsent = process->alive ? ferry_channel_flush(&process->channel) : 0;

        if (unsent == -ENOMEM && !run_is_decided(run))
            run->status = ferry_fail(run->error, unsent, "there is no memory for the ranks' notes");
        run->polls[i].fd = process->alive ? process->channel.input : -1;
        run->polls[i].events = unsent == -EAGAIN ? POLLIN | POLLOUT : POLLIN;
        run->polls[i].revents = 0;
    }
    if (run->spawner->watch && !run->status)
        deadline_ns = ferry_min64(deadline_ns, run->watch_ns);
    (void)poll(run->polls, run->count, ferry_clock_timeout_ms(ferry_clock_ns(), deadline_ns));
    run->now_ns = ferry_clock_ns();
    for (uint32_t i = 0; i < run->count; i++) {
        if (run->polls[i].revents & ~POLLOUT)
            hear(run, &run->processes[i]);
    }
    if (run->spawner->watch && !run->status && run->now_ns >= run->watch_ns) {
        run->watch_ns = run->now_ns + WATCH_INTERVAL_NS;
        run->status = run->spawner->watch(run->spawner, run->error);
    }
}
