#include "harness/launch/worker.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/api/view.h"
#include "harness/explain.h"
#include "harness/judge.h"
#include "harness/launch/ends.h"
#include "os/clock.h"
#include "util/assert.h"
#include "util/list.h"

static struct worker *running; /* For the assertion hook, which takes no argument. */

void worker_flush(struct worker *worker)
{
    if (ferry_channel_drain(&worker->channel))
        worker->orphaned = true;
}

void worker_say_finding(struct worker *worker, const struct ferry_finding *finding,
                        bool fault_may_explain, uint32_t peer, const char *explanation)
{
    struct ferry_control_channel *channel = &worker->channel;

    ferry_channel_begin(channel, FERRY_FRAME_FINDING, peer);
    ferry_channel_add_number(channel, finding->kind);
    ferry_channel_add_number(channel, fault_may_explain);
    ferry_channel_add_string(channel, finding->checker);
    ferry_channel_add_string(channel, finding->message);
    ferry_channel_add_string(channel, explanation);
    worker_flush(worker);
}

static void explain_core(const struct worker *worker, struct ferry_text *text)
{
    const struct ferry_explain_subject subject = {worker->core, worker->name, NULL};

    if (worker->core)
        ferry_explain_core(text, &subject, NULL);
}

static void report_assertion(const char *file, int line, const char *condition)
{
    struct ferry_finding finding = {0};
    struct ferry_text explanation = {0};

    ferry_assert_hook = NULL;
    ferry_finding_report(&finding, FERRY_FINDING_CRASH, "assertion", "%s: %s:%d: %s is false",
                         running->name, file, line, condition);
    explain_core(running, &explanation);
    worker_say_finding(running, &finding, false, 0, ferry_text_string(&explanation));
    _exit(FERRY_EXIT_FINDING);
}

static void report_clash(struct ferry_clash_listener *listener, const uint8_t *pool,
                         const struct ferry_overlap_clash *clash)
{
    struct worker *worker = FERRY_CONTAINER(listener, struct worker, listener);
    const struct ferry_explain_subject subject = {worker->core, worker->name, NULL};
    struct ferry_finding finding = {0};
    struct ferry_text text = {0};

    if (!worker->core)
        return;
    ferry_explain_overlap(&text, &subject, pool, clash, false);
    const char *words = ferry_text_string(&text);
    const size_t sentence = strcspn(words, "\n");

    ferry_finding_report(&finding, FERRY_FINDING_OVERLAP, "pool", "%.*s", (int)sentence, words);
    worker_say_finding(worker, &finding, false, 0, words + sentence + (words[sentence] != '\0'));
    /* To go on would only raise echoes of it in other processes. */
    _exit(FERRY_EXIT_FINDING);
}

int worker_open(struct worker *worker, const struct ferry_actor_setup *setup, bool proxy,
                struct ferry_error *error)
{
    worker->setup = setup;
    worker->listener.clash = report_clash;
    ferry_channel_open(&worker->channel, setup->input, setup->output);
    const int status = ferry_run_config_await(&worker->channel, &worker->settings,
                                              &worker->scenario, &worker->cue, error);

    worker->actor = (struct ferry_actor){proxy, worker->cue.number};
    (void)snprintf(worker->name, sizeof(worker->name), "%s %u", proxy ? "proxy" : "rank",
                   worker->cue.number);
    running = worker;
    ferry_assert_hook = report_assertion;
    return status;
}

int worker_close(struct worker *worker, int status, const struct ferry_error *error)
{
    if (status) {
        ferry_channel_begin(&worker->channel, FERRY_FRAME_UNAVAILABLE, 0);
        ferry_channel_add_number(&worker->channel, (uint64_t)-status);
        ferry_channel_add_string(&worker->channel, error->message);
    } else {
        ferry_channel_begin(&worker->channel, FERRY_FRAME_BYE, 0);
    }
    worker_flush(worker);
    ferry_assert_hook = NULL;
    running = NULL;
    ferry_channel_close(&worker->channel);
    ferry_scenario_free(&worker->scenario);
    return status ? FERRY_EXIT_UNAVAILABLE : FERRY_EXIT_PASS;
}

int worker_wrap(struct worker *worker, struct ferry_layer_devices *devices,
                struct ferry_error *error)
{
    struct ferry_actor_hooks *hooks = worker->setup->hooks;
    const bool proxy = worker->actor.proxy;

    if (hooks && hooks->wrap)
        hooks->wrap(hooks, worker->actor, devices);

    const struct ferry_fault_setup setup = {
        .devices = *devices,
        .faults = &worker->scenario.faults,
        .seed = worker->cue.seed++,
        .listener = proxy && !worker->cue.meter_ns ? &worker->listener : NULL,
        .log = worker->setup->log,
        .writer = worker->setup->writer,
    };
    const int status = ferry_fault_layer_open(&setup, &worker->layer, devices);

    if (status)
        return ferry_fail(error, status, "cannot set up the fault layer: %s", strerror(-status));
    return 0;
}

void worker_unwrap(struct worker *worker)
{
    if (worker->layer)
        ferry_fault_layer_close(worker->layer);
    worker->layer = NULL;
}

void worker_say_ready(struct worker *worker, const struct ferry_layer_devices *devices,
                      uint32_t port)
{
    ferry_channel_begin(&worker->channel, FERRY_FRAME_READY, 0);
    ferry_channel_add_number(&worker->channel, port);
    ferry_channel_add_string(&worker->channel, devices->fabric ? devices->fabric->name : "");
    ferry_channel_add_string(&worker->channel, devices->fabric ? devices->fabric->device : "");
    ferry_channel_add_string(&worker->channel, devices->bus ? devices->bus->name : "");
}

struct link_search {
    struct ferry_visitor visitor;
    const struct ferry_fault_layer *layer;
    struct ferry_random random;
    uint32_t seen;
    uint64_t chosen[3];
};

static void consider_channel(struct ferry_visitor *visitor,
                             const struct ferry_channel_view *channel)
{
    struct link_search *search = FERRY_CONTAINER(visitor, struct link_search, visitor);

    if (channel->peer_id && ferry_fault_layer_can_break(search->layer, channel->qp_number) &&
        ferry_random_below(&search->random, ++search->seen) == 0) {
        search->chosen[0] = channel->qp_number;
        search->chosen[1] = channel->initiator ? channel->label : channel->peer_label;
        search->chosen[2] = channel->initiator ? channel->peer_label : channel->label;
    }
}

/* The coordinator must know whose link it is before it breaks, to expect the failures. */
static void find_link(struct worker *worker, uint64_t seed)
{
    struct link_search search = {
        .visitor = {.channel = consider_channel}, .layer = worker->layer, .random = {seed}};

    if (worker->core)
        ferry_core_visit(worker->core, &search.visitor);
    ferry_channel_begin(&worker->channel, FERRY_FRAME_LINK, 0);
    ferry_channel_add_number(&worker->channel, search.seen > 0);
    for (size_t i = 0; i < 3; i++)
        ferry_channel_add_number(&worker->channel, search.chosen[i]);
}

static void describe(struct worker *worker)
{
    struct ferry_text text = {0};

    if (worker->describe)
        worker->describe(worker, &text);
    explain_core(worker, &text);
    if (worker->core)
        ferry_ends_send(&worker->channel, worker->core, ferry_clock_ns());
    ferry_channel_begin(&worker->channel, FERRY_FRAME_STATE, 0);
    ferry_channel_add_string(&worker->channel, ferry_text_string(&text));
    ferry_text_free(&text);
}

static int take_frame(struct worker *worker, struct ferry_frame *frame)
{
    switch (frame->kind) {
    case FERRY_FRAME_FIND_LINK:
        find_link(worker, ferry_frame_number(frame));
        return 0;
    case FERRY_FRAME_BREAK_LINK:
        if (worker->layer)
            ferry_fault_layer_break(worker->layer, (uint32_t)ferry_frame_number(frame));
        return 0;
    case FERRY_FRAME_DESCRIBE:
        describe(worker);
        return 0;
    case FERRY_FRAME_FINISH:
        worker->finishing = true;
        return 0;
    default:
        return worker->take_frame ? worker->take_frame(worker, frame) : -EPROTO;
    }
}

bool worker_listen(struct worker *worker)
{
    const int received = ferry_channel_receive(&worker->channel);
    struct ferry_frame frame;
    bool any = false;
    int status;

    while ((status = ferry_channel_next(&worker->channel, &frame)) == 0 &&
           (status = take_frame(worker, &frame)) == 0)
        any = true;
    if (status != -EAGAIN || (received && received != -EAGAIN))
        worker->orphaned = true;
    return any;
}

void worker_turn(struct worker *worker, uint64_t now_ns, uint64_t *wake_ns)
{
    struct ferry_actor_hooks *hooks = worker->setup->hooks;

    if (hooks && hooks->turn)
        hooks->turn(hooks, worker->actor, worker->core, now_ns, wake_ns);
    worker_flush(worker);
}

static void send_counts(struct ferry_control_channel *channel, bool marks, const char *const *names,
                        const uint64_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!values[i])
            continue;
        ferry_channel_begin(channel, FERRY_FRAME_COUNT, 0);
        ferry_channel_add_number(channel, marks);
        ferry_channel_add_string(channel, names[i]);
        ferry_channel_add_number(channel, values[i]);
    }
}

void worker_part_with_core(struct worker *worker)
{
    if (!worker->core)
        return;
    const struct ferry_counts *counts = ferry_core_counts(worker->core);

    send_counts(&worker->channel, false, ferry_counter_names, counts->counters,
                FERRY_COUNTER_COUNT);
    send_counts(&worker->channel, true, ferry_mark_names, counts->marks, FERRY_MARK_COUNT);
    worker->core = NULL;
}

void worker_judge_leftovers(struct worker *worker, const struct ferry_leftovers *leftovers)
{
    struct ferry_finding finding = {0};
    char held[FERRY_REASON_SIZE];
    const uint64_t blocks = ferry_fault_layer_heap_blocks(worker->layer);

    if (ferry_judge_leftovers(leftovers, held))
        ferry_finding_report(&finding, FERRY_FINDING_LEAK, "leftovers",
                             "at its end, %s still held %s", worker->name, held);
    else if (blocks)
        ferry_finding_report(&finding, FERRY_FINDING_LEAK, "heap",
                             "after it had closed, %s still held %" PRIu64 " blocks of heap",
                             worker->name, blocks);
    else
        return;
    worker_say_finding(worker, &finding, false, 0, "");
}
