#include "core/link.h"

#include <errno.h>

#include "core/assert.h"
#include "core/channel.h"
#include "core/handshake.h"

enum {
    RECEIVES_PER_CREDIT = 2, /* One for entries, one for a lone immediate. */
    RECEIVE_SHARE = 128,     /* A channel takes at most this fraction of what is left. */
    READ_COUNT_MASK = 0xffffff,
};

uint32_t ferry_link_reserve(struct ferry_channel *channel, uint32_t wanted)
{
    struct ferry_core *core = channel->core;
    struct ferry_link *link = &channel->link;
    const uint32_t room =
        (core->config.receive_depth - core->receives_reserved) / RECEIVES_PER_CREDIT;
    const uint32_t most = link->reserved ? link->reserved / RECEIVES_PER_CREDIT
                                         : ferry_min32(room, ferry_max32(1, room / RECEIVE_SHARE));
    const uint32_t window = ferry_min32(wanted, most);

    if (window < wanted)
        FERRY_MARK(core, window_reduced);
    core->receives_reserved += window * RECEIVES_PER_CREDIT - link->reserved;
    link->reserved = window * RECEIVES_PER_CREDIT;
    return window;
}

void ferry_link_agree(struct ferry_channel *channel, const struct ferry_terms *agreed,
                      const struct ferry_terms *peer)
{
    const struct ferry_config *config = &channel->core->config;
    struct ferry_link *link = &channel->link;
    const uint32_t first = channel->first_sequence;

    link->wrs_added = link->wrs_done = first;
    link->sent = link->acked = first;
    link->arrived = link->consumed = link->returned = first;
    link->depth = agreed->ring_entries;
    link->mask = ferry_power_of_two(link->depth) - 1;
    link->entry_size = ferry_entry_size(agreed->inline_size);
    link->peer_ring = peer->ring_address;
    link->peer_key = peer->ring_key;
    link->window = agreed->flags & (FERRY_TERMS_NO_CREDITS | FERRY_TERMS_SAME_HOST)
                       ? 0
                       : agreed->credit_window;
    link->credits = link->window;
    link->soft_level = link->window * config->credit_soft_percent / 100;
    link->hard_level = link->window * config->credit_hard_percent / 100;
    ferry_link_reserve(channel, agreed->flags & FERRY_TERMS_SAME_HOST ? 0 : agreed->credit_window);
}

static void wake_budget_line(struct ferry_core *core)
{
    if (core->budget && !ferry_list_empty(&core->budget_line))
        ferry_channel_wake(
            FERRY_CONTAINER(core->budget_line.next, struct ferry_channel, link.budget_node));
}

static void retire_wrs(struct ferry_channel *channel, uint32_t done)
{
    channel->core->budget += done - channel->link.wrs_done;
    channel->link.wrs_done = done;
    wake_budget_line(channel->core);
}

static void work_done(struct ferry_channel *channel, const struct ferry_fabric_event *event)
{
    struct ferry_link *link = &channel->link;
    const uint32_t end = (uint32_t)event->id + 1;

    FERRY_COUNT(channel->core, completions);
    if (event->status == FERRY_FABRIC_REMOTE_ACCESS && !channel->link_failed) {
        /* The peer refused this one, so it had taken all before it. */
        FERRY_MARK(channel->core, fabric_refused_access);
        retire_wrs(channel, end - 1);
        ferry_channel_fail(channel, FERRY_LINK_LOST);
        ferry_outbound_blame_wr(channel, end);
    }
    if (event->status != FERRY_FABRIC_OK) {
        channel->link_failed = true;
        ferry_channel_fail(channel, FERRY_LINK_LOST);
        return;
    }
    FERRY_ASSERT(end - link->wrs_done - 1 < link->wrs_added - link->wrs_done);
    /* A keepalive shows that the peer's adapter is there, not that the peer is. */
    channel->progress |= !link->keepalive_out || end != link->keepalive_end;
    link->keepalive_out &= !ferry_reached(end, link->keepalive_end);
    link->reads_done += ((uint32_t)(event->id >> 32) - link->reads_done) & READ_COUNT_MASK;
    retire_wrs(channel, end);
    ferry_channel_wake(channel);
}

bool ferry_link_take_tail(struct ferry_channel *channel, uint32_t count)
{
    struct ferry_link *link = &channel->link;

    if (count > link->sent - link->acked)
        return false;
    if (count) {
        link->acked += count;
        ferry_channel_note(channel, FERRY_HISTORY_TAIL_RETURNED, 0,
                           link->acked - channel->first_sequence, count);
    }
    return true;
}

static void take_entries(struct ferry_channel *channel, uint32_t count)
{
    ferry_channel_note(channel, FERRY_HISTORY_ENTRIES_ARRIVED, 0,
                       channel->link.arrived - channel->first_sequence, count);
    channel->link.arrived += count;
}

static bool take_immediate(struct ferry_channel *channel, uint32_t immediate)
{
    struct ferry_link *link = &channel->link;
    const uint32_t entries = immediate & FERRY_IMMEDIATE_COUNT_MAX;
    const uint32_t tail = immediate >> FERRY_IMMEDIATE_TAIL_SHIFT & FERRY_IMMEDIATE_COUNT_MAX;
    const uint32_t grant = immediate >> FERRY_IMMEDIATE_GRANT_SHIFT & FERRY_IMMEDIATE_COUNT_MAX;
    const uint32_t request = immediate >> FERRY_IMMEDIATE_REQUEST_SHIFT;

    if (entries > link->depth - (link->arrived - link->returned) ||
        grant > link->window - link->credits || request > FERRY_CREDIT_HARD_REQUEST ||
        (link->window && (entries ? link->owed == link->window : grant == 0)) ||
        !ferry_link_take_tail(channel, tail))
        return false;
    link->credits += grant;
    if (entries) {
        take_entries(channel, entries);
        link->owed += link->window != 0;
    }
    if (request > link->request)
        link->request = (enum ferry_credit_request)request;
    return true;
}

static void immediate_arrived(struct ferry_channel *channel, const struct ferry_fabric_event *event)
{
    if (event->status != FERRY_FABRIC_OK) {
        ferry_channel_fail(channel, FERRY_LINK_LOST);
        return;
    }
    if (channel->state == FERRY_CHANNEL_ACCEPTED) {
        FERRY_MARK(channel->core, data_overtook_handshake);
        ferry_handshake_peer_ready(channel);
    }
    if (!take_immediate(channel, event->immediate)) {
        FERRY_MARK(channel->core, bad_immediate);
        ferry_channel_fail_protocol(channel);
        return;
    }
    channel->progress = true;
    ferry_channel_wake(channel);
}

void ferry_link_event(struct ferry_core *core, const struct ferry_fabric_event *event)
{
    struct ferry_hash_node *node = ferry_hash_find(&core->channels_by_qp, event->qp_number, NULL);

    if (!node)
        return;

    struct ferry_channel *channel = FERRY_CONTAINER(node, struct ferry_channel, link.qp_node);

    switch (event->kind) {
    case FERRY_FABRIC_WORK_DONE:
        work_done(channel, event);
        break;
    case FERRY_FABRIC_IMMEDIATE:
        immediate_arrived(channel, event);
        break;
    case FERRY_FABRIC_QP_CONNECTED:
        ferry_handshake_qp_connected(channel);
        break;
    case FERRY_FABRIC_QP_DRAINED:
        channel->drained = true;
        ferry_channel_wake(channel);
        break;
    default:
        ferry_channel_fail(channel, FERRY_LINK_LOST);
    }
}

/* Returns whether the device took it all. */
static bool post_batch(struct ferry_channel *channel)
{
    struct ferry_core *core = channel->core;
    struct ferry_link *link = &channel->link;

    if (!link->batch_count)
        return true;
    /* More work may never come, and only a completion frees slots and slices. */
    link->batch[link->batch_count - 1].flags |= FERRY_WR_SIGNALLED;
    link->unsignalled = 0;

    const int result =
        core->fabric->ops->post(core->fabric, link->qp, link->batch, link->batch_count);
    const uint32_t taken = result > 0 ? (uint32_t)result : 0;

    FERRY_ADD(core, work_requests, taken);
    link->batch_count -= taken;
    if (!link->batch_count)
        return true;
    if (result < 0 && result != -EAGAIN) {
        ferry_channel_fail(channel, FERRY_LINK_LOST);
        return false;
    }
    FERRY_MARK(core, post_refused);
    memmove(link->batch, link->batch + taken, link->batch_count * sizeof(*link->batch));
    ferry_channel_retry(channel);
    return false;
}

static bool has_room(struct ferry_channel *channel)
{
    struct ferry_core *core = channel->core;
    struct ferry_link *link = &channel->link;

    if (channel->state != FERRY_CHANNEL_OPEN)
        return false;
    if (link->wrs_added - link->wrs_done == core->config.send_depth) {
        FERRY_MARK(core, send_queue_full);
        return false;
    }
    if (!core->budget || !(link->has_turn || ferry_list_empty(&core->budget_line))) {
        FERRY_MARK(core, budget_wait);
        ferry_list_append(&core->budget_line, &link->budget_node);
        return false;
    }
    return link->batch_count < FERRY_LINK_BATCH || post_batch(channel);
}

struct ferry_wr *ferry_link_add(struct ferry_channel *channel, enum ferry_wr_opcode opcode,
                                uint8_t *buffer, uint32_t length, const struct ferry_memory *memory)
{
    struct ferry_core *core = channel->core;
    struct ferry_link *link = &channel->link;

    if (!has_room(channel))
        return NULL;

    struct ferry_wr *wr = &link->batch[link->batch_count++];

    core->budget--;
    link->reads_added += opcode == FERRY_WR_READ;
    /* A completion then says how far both counts have come. */
    wr->id = (uint64_t)(link->reads_added & READ_COUNT_MASK) << 32 | link->wrs_added++;
    wr->opcode = opcode;
    wr->buffer = buffer;
    wr->length = length;
    wr->memory = memory;
    wr->remote_address = link->peer_ring;
    wr->remote_key = link->peer_key;
    wr->immediate = 0;
    wr->flags = opcode != FERRY_WR_READ && length - 1 < core->fabric->limits.inline_size
                    ? FERRY_WR_INLINE
                    : 0;
    if (++link->unsignalled >= core->config.signal_every) {
        wr->flags |= FERRY_WR_SIGNALLED;
        link->unsignalled = 0;
    }
    return wr;
}

static uint32_t tail_due(const struct ferry_link *link)
{
    return ferry_min32(link->consumed - link->returned, FERRY_IMMEDIATE_COUNT_MAX);
}

/* What could be granted along with the tail that is due. */
static uint32_t grantable(const struct ferry_link *link)
{
    const bool keeps_last = link->owed && link->returned + tail_due(link) != link->arrived;

    return link->owed - keeps_last;
}

static struct ferry_wr *add_immediate(struct ferry_channel *channel, uint8_t *entries,
                                      uint32_t length, uint32_t grant)
{
    struct ferry_link *link = &channel->link;

    if (ferry_receives_owed(channel->core)) {
        ferry_channel_retry(channel);
        return NULL;
    }

    struct ferry_wr *wr =
        ferry_link_add(channel, FERRY_WR_WRITE_IMMEDIATE, entries, length, channel->memory);

    if (!wr)
        return NULL;
    wr->immediate =
        tail_due(link) << FERRY_IMMEDIATE_TAIL_SHIFT | grant << FERRY_IMMEDIATE_GRANT_SHIFT;
    link->returned += tail_due(link);
    link->owed -= grant;
    if (grant)
        link->request = FERRY_CREDIT_NO_REQUEST;
    return wr;
}

static void send_alone(struct ferry_channel *channel)
{
    struct ferry_core *core = channel->core;
    struct ferry_link *link = &channel->link;
    const uint32_t grant = grantable(link);
    const bool has_tail = link->consumed != link->returned;

    if (link->window ? !grant || !(has_tail || link->request == FERRY_CREDIT_HARD_REQUEST)
                     : !has_tail)
        return;

    /* The peer can do nothing without it, so it goes ahead of all that wait for the budget. */
    const bool had_turn = link->has_turn;

    link->has_turn = true;

    const bool added = add_immediate(channel, NULL, 0, grant) != NULL;

    link->has_turn = had_turn;
    if (!added) {
        if (!core->budget && ferry_list_linked(&link->budget_node))
            ferry_list_prepend(&core->budget_line, &link->budget_node);
    } else if (has_tail) {
        FERRY_COUNT(core, lone_tails);
        if (link->consumed != link->returned)
            ferry_channel_wake(channel);
    } else {
        FERRY_COUNT(core, pure_grants);
        FERRY_MARK(core, pure_grant);
    }
}

static uint32_t spend_credit(struct ferry_channel *channel)
{
    struct ferry_link *link = &channel->link;

    if (!link->window || --link->credits > link->soft_level)
        return FERRY_CREDIT_NO_REQUEST;
    if (link->credits > link->hard_level) {
        FERRY_COUNT(channel->core, soft_credit_requests);
        return FERRY_CREDIT_SOFT_REQUEST;
    }
    FERRY_COUNT(channel->core, hard_credit_requests);
    return FERRY_CREDIT_HARD_REQUEST;
}

static bool write_entries(struct ferry_channel *channel, uint8_t *entries, uint32_t length,
                          uint32_t count)
{
    struct ferry_core *core = channel->core;
    struct ferry_link *link = &channel->link;
    const uint32_t grant = link->request ? grantable(link) : 0;

    if (link->window && !link->credits) {
        FERRY_COUNT(core, credit_waits);
        FERRY_MARK(core, out_of_credits);
        return false;
    }

    struct ferry_wr *wr = add_immediate(channel, entries, length, grant);

    if (!wr)
        return false;
    wr->remote_address += (uint64_t)(entries - link->staging);
    wr->immediate |= count | spend_credit(channel) << FERRY_IMMEDIATE_REQUEST_SHIFT;
    if (grant) {
        FERRY_COUNT(core, piggybacked_grants);
        FERRY_MARK(core, piggybacked_grant);
    }
    return true;
}

uint32_t ferry_link_send_entries(struct ferry_channel *channel, uint32_t count, uint32_t last_size)
{
    struct ferry_link *link = &channel->link;
    struct ferry_channel *twin = channel->twin;
    const uint32_t to_end = link->mask + 1 - (link->sent & link->mask);
    const uint32_t now = ferry_min32(count, to_end);
    const uint32_t length =
        (now - 1) * link->entry_size + (now == count ? last_size : link->entry_size);
    uint8_t *entries = ferry_link_entry(link, link->staging, link->sent);

    FERRY_ASSERT(link->sent + now - link->acked <= link->depth);
    if (!twin && !write_entries(channel, entries, length, now))
        return 0;
    ferry_channel_note(channel, FERRY_HISTORY_ENTRIES_SENT, 0, link->sent - channel->first_sequence,
                       now);
    if (twin) {
        memcpy(ferry_link_entry(link, twin->link.ring, link->sent), entries, length);
        take_entries(twin, now);
        twin->progress = true;
        ferry_channel_wake(twin);
    }
    FERRY_ADD(channel->core, entries_sent, now);
    link->sent += now;
    return now;
}

bool ferry_link_keep_alive(struct ferry_channel *channel)
{
    struct ferry_link *link = &channel->link;

    if (channel->twin || link->wrs_added != link->wrs_done)
        return true;
    if (!ferry_link_add(channel, FERRY_WR_WRITE, NULL, 0, NULL))
        return false;
    FERRY_MARK(channel->core, keepalive);
    link->keepalive_out = true;
    link->keepalive_end = link->wrs_added;
    return true;
}

void ferry_link_begin_turn(struct ferry_channel *channel)
{
    struct ferry_core *core = channel->core;
    struct ferry_link *link = &channel->link;

    link->has_turn = core->budget && core->budget_line.next == &link->budget_node;
    if (link->has_turn)
        ferry_list_remove(&link->budget_node);
    if (link->request == FERRY_CREDIT_HARD_REQUEST && link->owed > 1)
        send_alone(channel);
}

void ferry_link_end_turn(struct ferry_channel *channel)
{
    struct ferry_link *link = &channel->link;
    struct ferry_channel *twin = channel->twin;

    if (!twin) {
        if (link->consumed != link->returned || link->request == FERRY_CREDIT_HARD_REQUEST)
            send_alone(channel);
        if (link->batch_count)
            post_batch(channel);
    } else if (link->consumed != link->returned) {
        ferry_link_take_tail(twin, link->consumed - link->returned);
        link->returned = link->consumed;
        twin->progress = true;
        ferry_channel_wake(twin);
    }
    if (link->has_turn)
        wake_budget_line(channel->core);
}

void ferry_link_abandon(struct ferry_channel *channel)
{
    channel->link.batch_count = 0;
    ferry_list_remove(&channel->link.budget_node);
    wake_budget_line(channel->core);
}

void ferry_link_close(struct ferry_channel *channel)
{
    struct ferry_core *core = channel->core;
    struct ferry_link *link = &channel->link;

    ferry_link_abandon(channel);
    retire_wrs(channel, link->wrs_added);
    ferry_link_reserve(channel, 0);
    if (link->qp) {
        ferry_hash_remove(&core->channels_by_qp, &link->qp_node);
        core->fabric->ops->qp_destroy(core->fabric, link->qp);
        link->qp = NULL;
    }
}
