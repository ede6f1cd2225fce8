#include "core/watch.h"

#include "core/handshake.h"

enum {
    BEATS_PER_WATCH = 4
};

/* A send that waits for a receive has staged nothing, so it does not count. */
static bool waits_on_peer(const struct ferry_channel *channel)
{
    return channel->out.retired != channel->out.staged || channel->operations.answers_awaited ||
           channel->in.settled != channel->link.arrived;
}

static void tick(struct ferry_timer *timer)
{
    struct ferry_channel *channel = FERRY_CONTAINER(timer, struct ferry_channel, timer);
    struct ferry_core *core = channel->core;

    if (!channel->progress && !channel->silent_ns) {
        channel->wants_keepalive = true;
        ferry_channel_wake(channel);
    }
    if (channel->progress || !waits_on_peer(channel) || !core->config.stall_timeout_ns) {
        ferry_watch_start(channel);
        return;
    }
    channel->silent_ns += core->probe_timers.interval_ns;
    if (channel->silent_ns >= core->config.stall_timeout_ns) {
        FERRY_COUNT(core, stall_timeouts);
        FERRY_MARK(core, stall_timed_out);
        ferry_channel_fail(channel, FERRY_TIMED_OUT);
        return;
    }
    ferry_handshake_send(channel, FERRY_DATAGRAM_PROBE);
    ferry_timer_start(timer, &core->probe_timers, core->now_ns, tick);
}

/* Channels tick together, on a beat, so that an idle core wakes as seldom with many as with one. */
void ferry_watch_start(struct ferry_channel *channel)
{
    struct ferry_core *core = channel->core;
    const uint64_t beat_ns = core->watch_timers.interval_ns / BEATS_PER_WATCH;

    channel->progress = false;
    channel->silent_ns = 0;
    ferry_timer_start(&channel->timer, &core->watch_timers, core->now_ns - core->now_ns % beat_ns,
                      tick);
}

void ferry_watch_datagram(struct ferry_channel *channel, uint32_t type)
{
    if (type == FERRY_DATAGRAM_ALIVE) {
        FERRY_MARK(channel->core, probe_answered);
        channel->progress = true;
    } else if (channel->initiator || !ferry_list_linked(&channel->blocked_node)) {
        ferry_handshake_send(channel, FERRY_DATAGRAM_ALIVE);
    }
}
