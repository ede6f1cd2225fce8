/* A conductor's dealings with single processes. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/bytes.h"
#include "harness/launch/briefing.h"
#include "harness/launch/run.h"
#include "os/clock.h"

enum {
    STREAM_PROCESSES = 0x70726f63
};

#define WATCH_INTERVAL_NS (100 * FERRY_MILLISECOND)

void run_start(struct run *run, struct member *member)
{
    const struct ferry_party party = member->party;
    const uint32_t host =
        party.proxy ? party.number : ferry_scenario_host_of(run->scenario, party.number);
    const uint64_t stream = (uint64_t)member->starts++ << 32 | (uint64_t)(member - run->members);
    const struct ferry_cue cue = {
        party.number, run->secret,
        ferry_random_stream(run->scenario->run.seed, STREAM_PROCESSES, stream).state,
        run->options->meter_ns};
    struct ferry_settings settings = *run->settings;
    int socket = -1;

    if (run->status)
        return;
    settings.core = *ferry_scenario_config(run->scenario, host);
    /* A proxy takes a free port, and the same one when it starts again. */
    if (!run->crew->borrows_proxies)
        settings.scif_port = run->members[run->ranks + host].port;
    run->status = run->crew->start(run->crew, party, &settings, &socket, run->error);
    if (run->status) {
        ferry_fail_within(run->error, run->status, "%s", member->name);
        return;
    }
    member->alive = true;
    member->ready = false;
    ferry_channel_open(&member->channel, socket, socket);
    ferry_briefing_send(&member->channel, &settings, run->scenario, &cue);
    (void)ferry_channel_flush(&member->channel);
}

static void name_once(char *name, const char *given)
{
    if (!*name)
        ferry_string_copy(name, FERRY_NAME_SIZE, given);
}

static void take_ready(struct run *run, struct member *member, struct ferry_frame *frame)
{
    member->ready = true;
    member->port = (uint32_t)ferry_frame_number(frame);
    name_once(run->result->fabric, ferry_frame_string(frame));
    name_once(run->result->device, ferry_frame_string(frame));
    name_once(run->result->bus, ferry_frame_string(frame));
    run->moved_ns = run->now_ns;
}

static void take_unavailable(struct run *run, struct member *member, struct ferry_frame *frame)
{
    const int code = (int)(ferry_frame_number(frame) & 0xfff);

    member->said_bye = true;
    if (!run_is_decided(run))
        run->status = ferry_fail(run->error, code ? -code : -EIO, "%s: %s", member->name,
                                 ferry_frame_string(frame));
}

static void take_tally(struct run *run, struct member *member, struct ferry_frame *frame)
{
    run->posted -= member->tally.posted;
    member->tally.posted = ferry_frame_number(frame);
    run->posted += member->tally.posted;
    member->tally.completed = ferry_frame_number(frame);
    member->tally.bytes = ferry_frame_number(frame);
    member->progress = ferry_frame_number(frame);
    member->digest = ferry_frame_number(frame);
    member->done = ferry_frame_number(frame);
    run->moved_ns = run->now_ns;
}

static void take_finding(struct run *run, const struct member *member, struct ferry_frame *frame)
{
    const uint64_t kind = ferry_frame_number(frame);
    const bool excusable = ferry_frame_number(frame) && !member->party.proxy;
    const char *checker = ferry_frame_string(frame);
    const char *message = ferry_frame_string(frame);
    const char *explanation = ferry_frame_string(frame);

    frame->broken |= !kind || kind >= FERRY_FINDING_KIND_COUNT;
    if (frame->broken || run->status ||
        (excusable && run_excuses(run, member->party.number, frame->rank)))
        return;
    /* A process that dies says why first, but its peers' failures may be heard sooner. */
    if (run->echo && !excusable)
        memset(&run->result->finding, 0, sizeof(run->result->finding));
    if (ferry_finding_report(&run->result->finding, (enum ferry_finding_kind)kind, checker, "%s",
                             message)) {
        ferry_text_add(&run->result->explanation, explanation);
        run->echo = excusable;
    }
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

static void take_speed(struct run *run, const struct member *member, struct ferry_frame *frame)
{
    frame->broken |= !run->options->meter_ns || member->party.number > 1;
    if (frame->broken)
        return;
    run->options->speeds[member->party.number].bandwidth = ferry_frame_number(frame);
    run->options->speeds[member->party.number].latency_ns = ferry_frame_number(frame);
}

static void pass_on(struct run *run, const struct member *member, const struct ferry_frame *frame)
{
    struct member *to = &run->members[frame->rank];

    if (!to->alive || to->hung)
        return;
    ferry_channel_begin(&to->channel, FERRY_FRAME_NOTE, member->party.number);
    ferry_channel_add_bytes(&to->channel, frame->body, frame->length);
}

static int take_frame(struct run *run, struct member *member, struct ferry_frame *frame)
{
    if (frame->rank >= run->ranks)
        return -EPROTO;
    switch (frame->kind) {
    case FERRY_FRAME_NOTE:
        pass_on(run, member, frame);
        break;
    case FERRY_FRAME_READY:
        take_ready(run, member, frame);
        break;
    case FERRY_FRAME_UNAVAILABLE:
        take_unavailable(run, member, frame);
        break;
    case FERRY_FRAME_TALLY:
        take_tally(run, member, frame);
        break;
    case FERRY_FRAME_FINDING:
        take_finding(run, member, frame);
        break;
    case FERRY_FRAME_LINK:
        run_break_link(run, member, frame);
        break;
    case FERRY_FRAME_STATE:
        ferry_text_add(&member->state, ferry_frame_string(frame));
        member->asked = false;
        break;
    case FERRY_FRAME_COUNT:
        take_count(run, frame);
        break;
    case FERRY_FRAME_END:
        ferry_ends_take(&run->ends, member->name, frame);
        break;
    case FERRY_FRAME_SPEED:
        take_speed(run, member, frame);
        break;
    case FERRY_FRAME_BYE:
        member->said_bye = true;
        break;
    default:
        return -EPROTO;
    }
    return frame->broken ? -EPROTO : 0;
}

/* Returns as ferry_channel_receive, or -EPROTO. */
static int listen_to(struct run *run, struct member *member)
{
    struct ferry_frame frame;
    int status = ferry_channel_receive(&member->channel);

    if (status)
        return status;
    while ((status = ferry_channel_next(&member->channel, &frame)) == 0 &&
           (status = take_frame(run, member, &frame)) == 0)
        continue;
    return status == -EAGAIN ? 0 : status;
}

static void forget(struct run *run, struct member *member)
{
    close(member->channel.input);
    ferry_channel_close(&member->channel);
    member->alive = false;
    member->asked = false;
    member->resume_ns = 0;
    if (run->link_seeker == member)
        run->link_seeker = NULL;
    run->moved_ns = run->now_ns;
}

void run_kill(struct run *run, struct member *member)
{
    if (!member->alive)
        return;
    run->crew->signal(run->crew, member->party, SIGKILL);
    run->crew->reap(run->crew, member->party);
    while (listen_to(run, member) == 0)
        continue;
    forget(run, member);
}

static void judge_end(struct run *run, const struct member *member, int wait_status)
{
    struct ferry_finding *finding = &run->result->finding;

    if (run->status || (member->said_bye && wait_status == 0))
        return;
    if (run->echo)
        memset(finding, 0, sizeof(*finding));
    run->echo = false;
    if (WIFSIGNALED(wait_status))
        ferry_finding_report(finding, FERRY_FINDING_CRASH, "signal", "%s died of signal %d (%s)",
                             member->name, WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
    else if (member->ready || !ferry_result_passed(run->result))
        ferry_finding_report(finding, FERRY_FINDING_CRASH, "exit",
                             "%s ended with status %d; its standard error may say why",
                             member->name, WEXITSTATUS(wait_status));
    else
        run->status = ferry_fail(run->error, -ECHILD,
                                 "%s ended with status %d before it was ready; its standard error "
                                 "may say why",
                                 member->name, WEXITSTATUS(wait_status));
}

static void hear(struct run *run, struct member *member)
{
    const int status = listen_to(run, member);

    if (!status || status == -EAGAIN)
        return;
    if (status != -ECONNRESET) {
        if (!run_is_decided(run))
            run->status = ferry_fail(run->error, status, "%s: its channel failed: %s", member->name,
                                     strerror(-status));
        run->crew->signal(run->crew, member->party, SIGKILL);
    }
    judge_end(run, member, run->crew->reap(run->crew, member->party));
    forget(run, member);
}

void run_exchange(struct run *run, uint64_t deadline_ns)
{
    for (uint32_t i = 0; i < run->count; i++) {
        struct member *member = &run->members[i];
        const int unsent = member->alive ? ferry_channel_flush(&member->channel) : 0;

        if (unsent == -ENOMEM && !run_is_decided(run))
            run->status = ferry_fail(run->error, unsent, "there is no memory for the ranks' notes");
        run->polls[i].fd = member->alive ? member->channel.input : -1;
        run->polls[i].events = unsent == -EAGAIN ? POLLIN | POLLOUT : POLLIN;
        run->polls[i].revents = 0;
    }
    if (run->crew->watch && !run->status)
        deadline_ns = ferry_min64(deadline_ns, run->watch_ns);
    (void)poll(run->polls, run->count, ferry_clock_timeout_ms(ferry_clock_ns(), deadline_ns));
    run->now_ns = ferry_clock_ns();
    for (uint32_t i = 0; i < run->count; i++) {
        if (run->polls[i].revents & ~POLLOUT)
            hear(run, &run->members[i]);
    }
    if (run->crew->watch && !run->status && run->now_ns >= run->watch_ns) {
        run->watch_ns = run->now_ns + WATCH_INTERVAL_NS;
        run->status = run->crew->watch(run->crew, run->error);
    }
}
