#include "harness/launch/player.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/assert.h"
#include "core/list.h"
#include "core/view.h"
#include "harness/explain.h"
#include "harness/launch/ends.h"
#include "os/clock.h"

static struct player *running; /* For the assertion hook, which takes no argument. */

void player_flush(struct player *player)
{
    if (ferry_channel_drain(&player->channel))
        player->orphaned = true;
}

void player_say_finding(struct player *player, const struct ferry_finding *finding, bool excusable,
                        uint32_t peer, const char *explanation)
{
    struct ferry_channel *channel = &player->channel;

    ferry_channel_begin(channel, FERRY_FRAME_FINDING, peer);
    ferry_channel_add_number(channel, finding->kind);
    ferry_channel_add_number(channel, excusable);
    ferry_channel_add_string(channel, finding->checker);
    ferry_channel_add_string(channel, finding->message);
    ferry_channel_add_string(channel, explanation);
    player_flush(player);
}

static void explain_core(const struct player *player, struct ferry_text *text)
{
    const struct ferry_explain_subject subject = {player->core, player->name, NULL};

    if (player->core)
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
    player_say_finding(running, &finding, false, 0, ferry_text_string(&explanation));
    _exit(FERRY_EXIT_FINDING);
}

static void report_clash(struct ferry_clash_listener *listener, const uint8_t *pool,
                         const struct ferry_overlap_clash *clash)
{
    struct player *player = FERRY_CONTAINER(listener, struct player, listener);
    const struct ferry_explain_subject subject = {player->core, player->name, NULL};
    struct ferry_finding finding = {0};
    struct ferry_text text = {0};

    if (!player->core)
        return;
    ferry_explain_overlap(&text, &subject, pool, clash, false);
    const char *words = ferry_text_string(&text);
    const size_t sentence = strcspn(words, "\n");

    ferry_finding_report(&finding, FERRY_FINDING_OVERLAP, "pool", "%.*s", (int)sentence, words);
    player_say_finding(player, &finding, false, 0, words + sentence + (words[sentence] != '\0'));
    /* To go on would only raise echoes of it in other processes. */
    _exit(FERRY_EXIT_FINDING);
}

int player_open(struct player *player, const struct ferry_party_setup *setup, bool proxy,
                struct ferry_error *error)
{
    player->setup = setup;
    player->listener.clash = report_clash;
    ferry_channel_open(&player->channel, setup->input, setup->output);
    const int status = ferry_briefing_await(&player->channel, &player->settings, &player->scenario,
                                            &player->cue, error);

    player->party = (struct ferry_party){proxy, player->cue.number};
    (void)snprintf(player->name, sizeof(player->name), "%s %u", proxy ? "proxy" : "rank",
                   player->cue.number);
    running = player;
    ferry_assert_hook = report_assertion;
    return status;
}

int player_close(struct player *player, int status, const struct ferry_error *error)
{
    if (status) {
        ferry_channel_begin(&player->channel, FERRY_FRAME_UNAVAILABLE, 0);
        ferry_channel_add_number(&player->channel, (uint64_t)-status);
        ferry_channel_add_string(&player->channel, error->message);
    } else {
        ferry_channel_begin(&player->channel, FERRY_FRAME_BYE, 0);
    }
    player_flush(player);
    ferry_assert_hook = NULL;
    running = NULL;
    ferry_channel_close(&player->channel);
    ferry_scenario_free(&player->scenario);
    return status ? FERRY_EXIT_UNAVAILABLE : FERRY_EXIT_PASS;
}

int player_wrap(struct player *player, struct ferry_layer_devices *devices,
                struct ferry_error *error)
{
    struct ferry_party_hooks *hooks = player->setup->hooks;
    const bool proxy = player->party.proxy;

    if (hooks && hooks->wrap)
        hooks->wrap(hooks, player->party, devices);

    const struct ferry_fault_setup setup = {
        .devices = *devices,
        .faults = &player->scenario.faults,
        .seed = player->cue.seed++,
        .listener = proxy && !player->cue.meter_ns ? &player->listener : NULL,
        .log = player->setup->log,
        .writer = player->party.number + (proxy ? 0 : player->scenario.cluster.hosts),
    };
    const int status = ferry_fault_layer_open(&setup, &player->layer, devices);

    if (status)
        return ferry_fail(error, status, "cannot set up the fault layer: %s", strerror(-status));
    return 0;
}

void player_unwrap(struct player *player)
{
    if (player->layer)
        ferry_fault_layer_close(player->layer);
    player->layer = NULL;
}

void player_say_ready(struct player *player, const struct ferry_layer_devices *devices,
                      uint32_t port)
{
    ferry_channel_begin(&player->channel, FERRY_FRAME_READY, 0);
    ferry_channel_add_number(&player->channel, port);
    ferry_channel_add_string(&player->channel, devices->fabric ? devices->fabric->name : "");
    ferry_channel_add_string(&player->channel, devices->fabric ? devices->fabric->device : "");
    ferry_channel_add_string(&player->channel, devices->bus ? devices->bus->name : "");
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

    if (ferry_fault_layer_can_break(search->layer, channel->qp_number) &&
        ferry_random_below(&search->random, ++search->seen) == 0) {
        search->chosen[0] = channel->qp_number;
        search->chosen[1] = channel->label;
        search->chosen[2] = channel->peer_label;
    }
}

/* The conductor must know whose link it is before it breaks, to excuse what follows. */
static void find_link(struct player *player, uint64_t seed)
{
    struct link_search search = {
        .visitor = {.channel = consider_channel}, .layer = player->layer, .random = {seed}};

    if (player->core)
        ferry_core_visit(player->core, &search.visitor);
    ferry_channel_begin(&player->channel, FERRY_FRAME_LINK, 0);
    ferry_channel_add_number(&player->channel, search.seen > 0);
    for (size_t i = 0; i < 3; i++)
        ferry_channel_add_number(&player->channel, search.chosen[i]);
}

static void describe(struct player *player)
{
    struct ferry_text text = {0};

    if (player->describe)
        player->describe(player, &text);
    explain_core(player, &text);
    if (player->core)
        ferry_ends_send(&player->channel, player->core, ferry_clock_ns());
    ferry_channel_begin(&player->channel, FERRY_FRAME_STATE, 0);
    ferry_channel_add_string(&player->channel, ferry_text_string(&text));
    ferry_text_free(&text);
}

static int take_frame(struct player *player, struct ferry_frame *frame)
{
    switch (frame->kind) {
    case FERRY_FRAME_FIND_LINK:
        find_link(player, ferry_frame_number(frame));
        return 0;
    case FERRY_FRAME_BREAK_LINK:
        if (player->layer)
            ferry_fault_layer_break(player->layer, (uint32_t)ferry_frame_number(frame));
        return 0;
    case FERRY_FRAME_DESCRIBE:
        describe(player);
        return 0;
    case FERRY_FRAME_FINISH:
        player->finishing = true;
        return 0;
    default:
        return player->take_frame ? player->take_frame(player, frame) : -EPROTO;
    }
}

bool player_listen(struct player *player)
{
    const int received = ferry_channel_receive(&player->channel);
    struct ferry_frame frame;
    bool any = false;
    int status;

    while ((status = ferry_channel_next(&player->channel, &frame)) == 0 &&
           (status = take_frame(player, &frame)) == 0)
        any = true;
    if (status != -EAGAIN || (received && received != -EAGAIN))
        player->orphaned = true;
    return any;
}

void player_turn(struct player *player, uint64_t now_ns, uint64_t *wake_ns)
{
    struct ferry_party_hooks *hooks = player->setup->hooks;

    if (hooks && hooks->turn)
        hooks->turn(hooks, player->party, player->core, now_ns, wake_ns);
    player_flush(player);
}

struct count_sender {
    struct ferry_visitor visitor;
    struct ferry_channel *channel;
};

static void send_counts(struct ferry_channel *channel, bool marks, const char *const *names,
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

static void send_device(struct ferry_visitor *visitor, const struct ferry_device_view *device)
{
    struct ferry_channel *channel = FERRY_CONTAINER(visitor, struct count_sender, visitor)->channel;

    send_counts(channel, false, ferry_counter_names, device->counters, FERRY_COUNTER_COUNT);
    send_counts(channel, true, ferry_mark_names, device->marks, FERRY_MARK_COUNT);
}

void player_part_with_core(struct player *player)
{
    struct count_sender sender = {{.device = send_device}, &player->channel};

    if (player->core)
        ferry_core_visit(player->core, &sender.visitor);
    player->core = NULL;
}

void player_judge_leftovers(struct player *player, const struct ferry_leftovers *leftovers)
{
    static const struct ferry_leftovers none;
    struct ferry_finding finding = {0};

    if (memcmp(leftovers, &none, sizeof(none)) == 0)
        return;
    ferry_finding_report(&finding, FERRY_FINDING_LEAK, "leftovers",
                         "at its end, %s still held %u ranks, %u regions, %u channels, %u slices, "
                         "%u credits, %u work requests and %u packets",
                         player->name, leftovers->ranks, leftovers->regions, leftovers->channels,
                         leftovers->slices, leftovers->receives_reserved, leftovers->work_requests,
                         leftovers->packets);
    player_say_finding(player, &finding, false, 0, "");
}
