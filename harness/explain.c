#include "harness/explain.h"

#include <inttypes.h>
#include <stdio.h>

#include "ferry.h"
#include "harness/snapshot.h"
#include "os/memory.h"
#include "os/text.h"

enum {
    SLICES_SHOWN = 12, /* Of each pool, beside those in focus; and so on. */
    CHANNELS_SHOWN = 10,
    LINKS_SHOWN = 4,
    EVENTS_SHOWN = 16,
    PHRASE_MAX = 128,
};

static uint64_t source_of(const struct ferry_channel_view *channel)
{
    return channel->initiator ? channel->label : channel->peer_label;
}

static uint64_t target_of(const struct ferry_channel_view *channel)
{
    return channel->initiator ? channel->peer_label : channel->label;
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

const char *ferry_explain_time(char buffer[FERRY_TIME_TEXT_MAX], uint64_t ns)
{
    static const char *const units[] = {"us", "ms", "s"};
    size_t unit = 0;

    if (ns < 1000) {
        (void)snprintf(buffer, FERRY_TIME_TEXT_MAX, "%" PRIu64 " ns", ns);
        return buffer;
    }
    for (; ns >= 1000000 && unit + 1 < FERRY_COUNT_OF(units); unit++)
        ns /= 1000;
    (void)snprintf(buffer, FERRY_TIME_TEXT_MAX, "%" PRIu64 ".%03" PRIu64 " %s", ns / 1000,
                   ns % 1000, units[unit]);
    return buffer;
}

/* "op 17 (rank 0 -> 3)", or without an id "op #2 (rank 0 -> 3)". */
static const char *name_operation(char phrase[PHRASE_MAX], const struct ferry_snapshot *snapshot,
                                  uint32_t channel_id, uint32_t index)
{
    const struct ferry_operation_namer *namer = snapshot->subject->namer;
    const struct ferry_channel_view *channel = ferry_snapshot_channel(snapshot, channel_id);
    uint32_t id = index;
    bool named;

    if (!channel) {
        (void)snprintf(phrase, PHRASE_MAX, "op #%u (a closed channel)", index);
        return phrase;
    }
    named = namer && namer->name(namer, source_of(channel), target_of(channel), index, &id);
    (void)snprintf(phrase, PHRASE_MAX, "op %s%u (rank %" PRIu64 " -> %" PRIu64 ")",
                   named ? "" : "#", named ? id : index, source_of(channel), target_of(channel));
    return phrase;
}

static bool meets(uint64_t offset, uint64_t length, uint64_t other, uint64_t other_length)
{
    return offset < other + other_length && other < offset + length;
}

static bool joins(const struct ferry_explain_focus *focus, const struct ferry_channel_view *channel)
{
    return focus->connection && channel &&
           ((channel->label == focus->ranks[0] && channel->peer_label == focus->ranks[1]) ||
            (channel->label == focus->ranks[1] && channel->peer_label == focus->ranks[0]));
}

static bool slice_in_range(const struct ferry_explain_focus *focus,
                           const struct ferry_snapshot_pool *pool,
                           const struct ferry_slice_view *slice)
{
    return pool->view.memory == focus->pool &&
           meets(slice->offset, slice->length, focus->offset, focus->length);
}

/* Whether the channel holds a slice in the range in focus: any, or that of `operation`. */
static bool holds_range(const struct ferry_snapshot *snapshot,
                        const struct ferry_explain_focus *focus, uint32_t channel,
                        const uint32_t *operation)
{
    const struct ferry_snapshot_pool *pool = ferry_snapshot_pool_at(snapshot, focus->pool);

    for (uint32_t i = 0; pool && i < pool->slice_count; i++) {
        const struct ferry_slice_view *slice = &snapshot->slices[pool->first_slice + i];

        if (!slice->released && slice->channel == channel && slice_in_range(focus, pool, slice) &&
            (!operation || slice->operation == *operation))
            return true;
    }
    return false;
}

static void add_slice(struct ferry_text *text, const struct ferry_snapshot *snapshot,
                      const struct ferry_slice_view *slice, bool marked)
{
    char phrase[PHRASE_MAX];
    char time[FERRY_TIME_TEXT_MAX];

    (void)snprintf(phrase, sizeof(phrase), "[%" PRIu64 ", %" PRIu64 ")", slice->offset,
                   slice->offset + slice->length);
    ferry_text_printf(text, "  %c %-18s ", marked ? '>' : ' ', phrase);
    if (slice->released)
        ferry_text_add(text, "released, but the tail has not passed it\n");
    else
        ferry_text_printf(text, "%s, taken at %s\n",
                          name_operation(phrase, snapshot, slice->channel, slice->operation),
                          ferry_explain_time(time, slice->taken_ns));
}

static void add_omitted(struct ferry_text *text, uint32_t *omitted, const char *what)
{
    if (*omitted)
        ferry_text_printf(text, "    ... %u more %s%s\n", *omitted, what, plural(*omitted));
    *omitted = 0;
}

static void add_pool(struct ferry_text *text, const struct ferry_snapshot *snapshot,
                     const struct ferry_snapshot_pool *pool,
                     const struct ferry_explain_focus *focus)
{
    const struct ferry_pool_view *view = &pool->view;
    uint32_t omitted = 0;

    ferry_text_printf(text, "  %s pool", view->inbound ? "In" : "Out");
    if (snapshot->pool_count > 2)
        ferry_text_printf(text, " of job %u", view->job);
    ferry_text_printf(text, ", %" PRIu64 " bytes: head %" PRIu64 ", tail %" PRIu64 ", ", view->size,
                      view->head, view->tail);
    if (view->slices)
        ferry_text_printf(text, "%" PRIu64 " bytes in %u slice%s", view->used, view->slices,
                          plural(view->slices));
    else
        ferry_text_add(text, "empty");
    if (view->waiters)
        ferry_text_printf(text, ", %u waiting for room", view->waiters);
    ferry_text_add(text, "\n");

    for (uint32_t i = 0; i < pool->slice_count; i++) {
        const struct ferry_slice_view *slice = &snapshot->slices[pool->first_slice + i];
        const bool marked =
            slice_in_range(focus, pool, slice) ||
            (!slice->released && joins(focus, ferry_snapshot_channel(snapshot, slice->channel)));

        if (i < SLICES_SHOWN / 2 || pool->slice_count - i <= SLICES_SHOWN / 2 ||
            slice_in_range(focus, pool, slice) || (marked && i < 4 * SLICES_SHOWN)) {
            add_omitted(text, &omitted, "slice");
            add_slice(text, snapshot, slice, marked);
        } else {
            omitted++;
        }
    }
}

static void add_ranks(struct ferry_text *text, const struct ferry_snapshot *snapshot)
{
    for (uint32_t i = 0; i < snapshot->rank_count; i++) {
        const struct ferry_rank_view *rank = &snapshot->ranks[i];

        ferry_text_printf(text, "  Rank %" PRIu64 ": %u region%s, %u channel%s", rank->label,
                          rank->regions, plural(rank->regions), rank->channels,
                          plural(rank->channels));
        if (rank->messages || rank->unexpected)
            ferry_text_printf(text, ", %u message%s posted, %u held unasked", rank->messages,
                              plural(rank->messages), rank->unexpected);
        if (rank->fences_pending)
            ferry_text_printf(text, ", %" PRIu64 " fence%s pending", rank->fences_pending,
                              plural(rank->fences_pending));
        ferry_text_printf(text, "%s%s\n", rank->blocked ? ", not reading its events" : "",
                          rank->closing ? ", closing" : "");
    }
}

static void add_rings(struct ferry_text *text, const char *out, const char *in,
                      const struct ferry_rings_view *rings)
{
    ferry_text_printf(
        text, "        %s out %u of %u (head %u, tail %u), %s in %u (head %u, tail %u)", out,
        rings->out.head - rings->out.tail, rings->out.depth, rings->out.head, rings->out.tail, in,
        rings->in.head - rings->in.tail, rings->in.head, rings->in.tail);
    if (rings->credit_window)
        ferry_text_printf(text, "; %u of %u credits, %u owed", rings->credits, rings->credit_window,
                          rings->credits_owed);
    ferry_text_add(text, "\n");
}

static void add_link(struct ferry_text *text, const struct ferry_link_view *link)
{
    ferry_text_printf(text, "    link %u", link->id);
    if (link->local)
        ferry_text_add(text, ", within this proxy");
    else if (link->opened)
        ferry_text_printf(text, ", qp %u, to the %s of rank %" PRIu64, link->qp_number,
                          link->peer_embedded ? "own core" : "proxy", link->peer_label);
    ferry_text_printf(text, ": %s, %u channel%s, %u work request%s, %u read%s", link->state,
                      link->channels, plural(link->channels), link->work_requests,
                      plural(link->work_requests), link->reads_pending,
                      plural(link->reads_pending));
    if (link->restarts)
        ferry_text_printf(text, ", %u restart%s", link->restarts, plural(link->restarts));
    ferry_text_add(text, "\n");
    if (!link->opened)
        return;
    add_rings(text, "requests", "answers", &link->initiating);
    add_rings(text, "answers", "requests", &link->answering);
}

static void add_channel(struct ferry_text *text, const struct ferry_snapshot *snapshot,
                        const struct ferry_channel_view *channel, bool marked)
{
    char phrase[PHRASE_MAX];
    char time[FERRY_TIME_TEXT_MAX];

    ferry_text_printf(text, "  %c rank %" PRIu64 " -> %" PRIu64 ", %s end: %s, %s route, link %u\n",
                      marked ? '>' : ' ', source_of(channel), target_of(channel),
                      channel->initiator ? "initiator" : "target", channel->state, channel->route,
                      channel->link);
    if (channel->receives)
        ferry_text_printf(text, "        %u receive%s posted\n", channel->receives,
                          plural(channel->receives));
    if (channel->operations)
        ferry_text_printf(text, "        %u unfinished; the oldest is %s %s, here since %s\n",
                          channel->operations, channel->oldest_kind,
                          name_operation(phrase, snapshot, channel->id, channel->oldest_operation),
                          ferry_explain_time(time, channel->oldest_ns));
    if (channel->out_awaits[0])
        ferry_text_printf(text, "        sending waits for: %s\n", channel->out_awaits);
    if (channel->in_awaits[0])
        ferry_text_printf(text, "        receiving waits for: %s\n", channel->in_awaits);
}

static bool is_busy(const struct ferry_channel_view *channel)
{
    return channel->operations || channel->out_awaits[0] || channel->in_awaits[0];
}

/* Those in focus come first, then the busy, then as many idle ones as there is room for. */
static void add_channels(struct ferry_text *text, const struct ferry_snapshot *snapshot,
                         const struct ferry_explain_focus *focus)
{
    const bool focused = focus->pool || focus->connection;
    const uint32_t room = focused ? CHANNELS_SHOWN / 2 : CHANNELS_SHOWN;
    uint32_t omitted = 0;
    uint32_t shown = 0;

    if (snapshot->channel_count)
        ferry_text_add(text, "  Channels:\n");
    for (int pass = 0; pass < 3; pass++) {
        for (uint32_t i = 0; i < snapshot->channel_count; i++) {
            const struct ferry_channel_view *channel = &snapshot->channels[i];
            const bool marked =
                joins(focus, channel) || holds_range(snapshot, focus, channel->id, NULL);

            if (pass != (marked ? 0 : 2 - is_busy(channel)))
                continue;
            if (marked || (shown < room && (pass == 1 || !focused))) {
                add_channel(text, snapshot, channel, marked);
                shown++;
            } else {
                omitted++;
            }
        }
    }
    add_omitted(text, &omitted, "channel");
}

static bool carries_focus(const struct ferry_snapshot *snapshot,
                          const struct ferry_explain_focus *focus, uint32_t link)
{
    for (uint32_t i = 0; i < snapshot->channel_count; i++) {
        const struct ferry_channel_view *channel = &snapshot->channels[i];

        if (channel->link == link &&
            (joins(focus, channel) || holds_range(snapshot, focus, channel->id, NULL)))
            return true;
    }
    return false;
}

static void add_links(struct ferry_text *text, const struct ferry_snapshot *snapshot,
                      const struct ferry_explain_focus *focus)
{
    uint32_t omitted = 0;

    if (snapshot->link_count)
        ferry_text_add(text, "  Links:\n");
    for (uint32_t i = 0; i < snapshot->link_count; i++) {
        if (i < LINKS_SHOWN || carries_focus(snapshot, focus, snapshot->links[i].id))
            add_link(text, &snapshot->links[i]);
        else
            omitted++;
    }
    add_omitted(text, &omitted, "link");
}

static bool is_link_event(const struct ferry_history_event *event)
{
    return event->kind == FERRY_HISTORY_ENTRIES_SENT ||
           event->kind == FERRY_HISTORY_ENTRIES_ARRIVED ||
           event->kind == FERRY_HISTORY_TAIL_RETURNED;
}

static bool is_slice_event(const struct ferry_history_event *event, bool inbound)
{
    return inbound
               ? event->kind == FERRY_HISTORY_IN_TAKEN || event->kind == FERRY_HISTORY_IN_RELEASED
               : event->kind == FERRY_HISTORY_OUT_TAKEN ||
                     event->kind == FERRY_HISTORY_OUT_RELEASED;
}

static bool event_in_focus(const struct ferry_snapshot *snapshot,
                           const struct ferry_explain_focus *focus,
                           const struct ferry_history_event *event)
{
    const struct ferry_snapshot_pool *pool = ferry_snapshot_pool_at(snapshot, focus->pool);

    if (!focus->pool && !focus->connection)
        return true;
    if (is_link_event(event))
        return focus->connection && carries_focus(snapshot, focus, event->channel);
    if (pool && event->job == pool->view.job && is_slice_event(event, pool->view.inbound) &&
        meets(event->offset, event->length, focus->offset, focus->length))
        return true;
    return joins(focus, ferry_snapshot_channel(snapshot, event->channel)) ||
           holds_range(snapshot, focus, event->channel, &event->operation);
}

static void add_event_details(struct ferry_text *text, const struct ferry_history_event *event)
{
    const uint64_t end = event->offset + event->length;

    switch (event->kind) {
    case FERRY_HISTORY_OUT_TAKEN:
    case FERRY_HISTORY_IN_TAKEN:
        ferry_text_printf(text, ": [%" PRIu64 ", %" PRIu64 "); head %" PRIu64 ", tail %u",
                          event->offset, end, end, event->pool_tail);
        break;
    case FERRY_HISTORY_OUT_RELEASED:
    case FERRY_HISTORY_IN_RELEASED:
        ferry_text_printf(text, ": [%" PRIu64 ", %" PRIu64 "); tail %u", event->offset, end,
                          event->pool_tail);
        break;
    case FERRY_HISTORY_ENTRIES_SENT:
    case FERRY_HISTORY_ENTRIES_ARRIVED:
        ferry_text_printf(text, ": %u, from entry %" PRIu64, event->length, event->offset);
        break;
    case FERRY_HISTORY_TAIL_RETURNED:
        ferry_text_printf(text, ": now %" PRIu64 ", freeing %u", event->offset, event->length);
        break;
    case FERRY_HISTORY_POSTED:
    case FERRY_HISTORY_DIRECT_WRITE:
    case FERRY_HISTORY_FORWARDED:
        ferry_text_printf(text, ": %u byte%s at offset %" PRIu64, event->length,
                          plural(event->length), event->offset);
        break;
    case FERRY_HISTORY_FAILED:
    case FERRY_HISTORY_CLOSED:
        ferry_text_printf(text, ": %s", ferry_status_text((enum ferry_status)event->offset));
        break;
    case FERRY_HISTORY_CONNECTED:
        break;
    default:
        ferry_text_printf(text, ": %u byte%s", event->length, plural(event->length));
        break;
    }
}

static void add_event(struct ferry_text *text, const struct ferry_snapshot *snapshot,
                      const struct ferry_history_event *event)
{
    const struct ferry_channel_view *channel = ferry_snapshot_channel(snapshot, event->channel);
    char phrase[PHRASE_MAX];
    char time[FERRY_TIME_TEXT_MAX];

    switch (event->kind) {
    case FERRY_HISTORY_ENTRIES_SENT:
    case FERRY_HISTORY_ENTRIES_ARRIVED:
    case FERRY_HISTORY_TAIL_RETURNED:
        (void)snprintf(phrase, sizeof(phrase), "link %u, %s", event->channel,
                       (event->kind == FERRY_HISTORY_ENTRIES_ARRIVED) == (event->operation != 0)
                           ? "requests"
                           : "answers");
        break;
    case FERRY_HISTORY_CONNECTED:
    case FERRY_HISTORY_FAILED:
    case FERRY_HISTORY_CLOSED:
        if (channel)
            (void)snprintf(phrase, sizeof(phrase), "rank %" PRIu64 " -> %" PRIu64,
                           source_of(channel), target_of(channel));
        else
            ferry_string_copy(phrase, sizeof(phrase), "a closed channel");
        break;
    default:
        name_operation(phrase, snapshot, event->channel, event->operation);
        break;
    }
    ferry_text_printf(text, "    %11s  %-24s %s", ferry_explain_time(time, event->time_ns), phrase,
                      ferry_history_words(event->kind));
    add_event_details(text, event);
    ferry_text_add(text, "\n");
}

static void add_history(struct ferry_text *text, const struct ferry_snapshot *snapshot,
                        const struct ferry_explain_focus *focus)
{
    uint32_t first = snapshot->event_count;
    uint32_t found = 0;

    while (first && found < EVENTS_SHOWN)
        found += event_in_focus(snapshot, focus, &snapshot->events[--first]);
    if (!found)
        return;
    if (focus->pool)
        ferry_text_add(text, "  Last events of these slices and their operations:\n");
    else
        ferry_text_printf(text, "  Last events%s:\n",
                          focus->connection ? " of this connection" : "");
    for (uint32_t i = first; i < snapshot->event_count; i++) {
        if (event_in_focus(snapshot, focus, &snapshot->events[i]))
            add_event(text, snapshot, &snapshot->events[i]);
    }
}

static void add_core(struct ferry_text *text, const struct ferry_snapshot *snapshot,
                     const struct ferry_explain_focus *focus)
{
    const struct ferry_device_view *device = &snapshot->device;
    char time[FERRY_TIME_TEXT_MAX];

    ferry_text_printf(text, "State of %s, which last ran at %s:\n", snapshot->subject->name,
                      ferry_explain_time(time, device->now_ns));
    add_history(text, snapshot, focus);
    for (uint32_t i = 0; i < snapshot->pool_count; i++)
        add_pool(text, snapshot, &snapshot->pools[i], focus);
    add_channels(text, snapshot, focus);
    add_links(text, snapshot, focus);
    add_ranks(text, snapshot);
    ferry_text_printf(text,
                      "  Device: %u of %u work requests; %u of %u receives posted, %u reserved; "
                      "%u of %u packets free\n",
                      device->work_requests, device->send_budget, device->receives_posted,
                      device->receive_depth, device->receives_reserved, device->packets_free,
                      device->packets);
    if (snapshot->failed)
        ferry_text_add(text, "  (Memory ran out: this is not all.)\n");
}

void ferry_explain_core(struct ferry_text *text, const struct ferry_explain_subject *subject,
                        const struct ferry_explain_focus *focus)
{
    static const struct ferry_explain_focus nothing;
    struct ferry_snapshot snapshot;

    ferry_snapshot_take(&snapshot, subject);
    add_core(text, &snapshot, focus ? focus : &nothing);
    ferry_snapshot_free(&snapshot);
}

/* The live slice that holds all of a transfer, other than `except`: the newest, or the oldest. */
static const struct ferry_slice_view *slice_holding(const struct ferry_snapshot *snapshot,
                                                    const struct ferry_snapshot_pool *pool,
                                                    const struct ferry_overlap_use *use,
                                                    bool newest,
                                                    const struct ferry_slice_view *except)
{
    const struct ferry_slice_view *found = NULL;

    for (uint32_t i = 0; pool && i < pool->slice_count && (newest || !found); i++) {
        const struct ferry_slice_view *slice = &snapshot->slices[pool->first_slice + i];

        if (slice != except && !slice->released && use->offset >= slice->offset &&
            (uint64_t)use->offset + use->length <= slice->offset + slice->length)
            found = slice;
    }
    return found;
}

static void add_holder(struct ferry_text *text, const struct ferry_snapshot *snapshot,
                       const struct ferry_slice_view *slice, const struct ferry_overlap_use *use)
{
    char phrase[PHRASE_MAX];

    if (slice)
        ferry_text_printf(text, "slice [%" PRIu64 ", %" PRIu64 ") of %s", slice->offset,
                          slice->offset + slice->length,
                          name_operation(phrase, snapshot, slice->channel, slice->operation));
    else
        ferry_text_printf(text, "[%u, %" PRIu64 "), which no live slice holds any more",
                          use->offset, (uint64_t)use->offset + use->length);
}

static const char *mover_words(const struct ferry_overlap_use *use)
{
    static const char *const words[] = {
        [FERRY_OVERLAP_BUS_DMA] = "a bus DMA",
        [FERRY_OVERLAP_RDMA_READ] = "an RDMA read",
        [FERRY_OVERLAP_RDMA_WRITE] = "an RDMA write",
    };

    return words[use->mover];
}

static void add_clash(struct ferry_text *text, const struct ferry_snapshot *snapshot,
                      const struct ferry_snapshot_pool *pool,
                      const struct ferry_overlap_clash *clash)
{
    const struct ferry_slice_view *later = slice_holding(snapshot, pool, &clash->later, true, NULL);
    const bool fills = clash->later.fills;

    ferry_text_printf(text, "In the %s pool of %s, %s began to %s ",
                      pool && pool->view.inbound ? "in" : "out", snapshot->subject->name,
                      mover_words(&clash->later), fills ? "fill" : "read");
    add_holder(text, snapshot, later, &clash->later);
    if (clash->fault == FERRY_OVERLAP_OUTSIDE) {
        ferry_text_add(text, ", which runs past the end of the pool");
    } else if (clash->fault == FERRY_OVERLAP_NOT_STAGED) {
        ferry_text_printf(text,
                          ", but the %u byte%s at %u had been forwarded already, or never came",
                          clash->length, plural(clash->length), clash->offset);
    } else if (!fills) {
        ferry_text_printf(
            text, " while %s was still %s %u byte%s of it", mover_words(&clash->earlier),
            clash->earlier.fills ? "writing" : "reading", clash->length, plural(clash->length));
    } else {
        ferry_text_printf(text, ". That overlaps, by %u byte%s, ", clash->length,
                          plural(clash->length));
        add_holder(text, snapshot, slice_holding(snapshot, pool, &clash->earlier, false, later),
                   &clash->earlier);
        if (clash->fault == FERRY_OVERLAP_UNREAD)
            ferry_text_add(text, ", whose bytes had still to be forwarded");
        else
            ferry_text_printf(text, ", whose bytes %s was still %s", mover_words(&clash->earlier),
                              clash->earlier.fills ? "writing" : "reading");
    }
    if (pool)
        ferry_text_printf(text,
                          ". The pool has %" PRIu64 " bytes, with the head at %" PRIu64
                          " and the tail at %" PRIu64,
                          pool->view.size, pool->view.head, pool->view.tail);
    ferry_text_add(text, ".\n");
}

static void add_transfer(struct ferry_text *text, const struct ferry_overlap_use *use)
{
    char time[FERRY_TIME_TEXT_MAX];

    if (use->length)
        ferry_text_printf(text, "  %11s  %s began to %s [%u, %" PRIu64 ")\n",
                          ferry_explain_time(time, use->time_ns), mover_words(use),
                          use->fills ? "fill" : "read", use->offset,
                          (uint64_t)use->offset + use->length);
}

void ferry_explain_overlap(struct ferry_text *text, const struct ferry_explain_subject *subject,
                           const uint8_t *pool, const struct ferry_overlap_clash *clash, bool brief)
{
    const struct ferry_explain_focus focus = {pool, clash->offset, clash->length, false, {0, 0}};
    struct ferry_snapshot snapshot;

    ferry_snapshot_take(&snapshot, subject);
    add_clash(text, &snapshot, ferry_snapshot_pool_at(&snapshot, pool), clash);
    if (!brief) {
        ferry_text_add(text, "The transfers:\n");
        add_transfer(text, &clash->earlier);
        add_transfer(text, &clash->later);
        ferry_text_add(text, "\n");
        add_core(text, &snapshot, &focus);
    }
    ferry_snapshot_free(&snapshot);
}
