#include "harness/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "os/memory.h"

/* Returns the array, with a copy of `item` at its end if there was memory. */
static void *append(struct ferry_snapshot *snapshot, void *items, const void *item, size_t size,
                    uint32_t *count, uint32_t *capacity)
{
    uint8_t *grown = snapshot->failed ? NULL : ferry_array_grow(items, size, *count, capacity);

    if (!grown) {
        snapshot->failed = true;
        return items;
    }
    memcpy(grown + size * (*count)++, item, size);
    return grown;
}

static void copy_device(struct ferry_visitor *visitor, const struct ferry_device_view *device)
{
    ((struct ferry_snapshot *)visitor)->device = *device;
}

static void copy_pool(struct ferry_visitor *visitor, const struct ferry_pool_view *view)
{
    struct ferry_snapshot *snapshot = (struct ferry_snapshot *)visitor;
    const struct ferry_snapshot_pool pool = {*view, snapshot->slice_count, 0};

    snapshot->pools = append(snapshot, snapshot->pools, &pool, sizeof(pool), &snapshot->pool_count,
                             &snapshot->pool_capacity);
}

static void copy_slice(struct ferry_visitor *visitor, const struct ferry_slice_view *slice)
{
    struct ferry_snapshot *snapshot = (struct ferry_snapshot *)visitor;

    snapshot->slices = append(snapshot, snapshot->slices, slice, sizeof(*slice),
                              &snapshot->slice_count, &snapshot->slice_capacity);
    if (!snapshot->failed)
        snapshot->pools[snapshot->pool_count - 1].slice_count++;
}

static void copy_rank(struct ferry_visitor *visitor, const struct ferry_rank_view *rank)
{
    struct ferry_snapshot *snapshot = (struct ferry_snapshot *)visitor;

    snapshot->ranks = append(snapshot, snapshot->ranks, rank, sizeof(*rank), &snapshot->rank_count,
                             &snapshot->rank_capacity);
}

static void copy_link(struct ferry_visitor *visitor, const struct ferry_link_view *link)
{
    struct ferry_snapshot *snapshot = (struct ferry_snapshot *)visitor;

    snapshot->links = append(snapshot, snapshot->links, link, sizeof(*link), &snapshot->link_count,
                             &snapshot->link_capacity);
}

static void copy_channel(struct ferry_visitor *visitor, const struct ferry_channel_view *channel)
{
    struct ferry_snapshot *snapshot = (struct ferry_snapshot *)visitor;

    snapshot->channels = append(snapshot, snapshot->channels, channel, sizeof(*channel),
                                &snapshot->channel_count, &snapshot->channel_capacity);
}

static void copy_event(struct ferry_visitor *visitor, const struct ferry_history_event *event)
{
    struct ferry_snapshot *snapshot = (struct ferry_snapshot *)visitor;

    snapshot->events = append(snapshot, snapshot->events, event, sizeof(*event),
                              &snapshot->event_count, &snapshot->event_capacity);
}

void ferry_snapshot_take(struct ferry_snapshot *snapshot,
                         const struct ferry_explain_subject *subject)
{
    const struct ferry_visitor visitor = {.device = copy_device,
                                          .pool = copy_pool,
                                          .slice = copy_slice,
                                          .rank = copy_rank,
                                          .link = copy_link,
                                          .channel = copy_channel,
                                          .history = copy_event};

    memset(snapshot, 0, sizeof(*snapshot));
    snapshot->visitor = visitor;
    snapshot->subject = subject;
    ferry_core_visit(subject->core, &snapshot->visitor);
}

void ferry_snapshot_free(struct ferry_snapshot *snapshot)
{
    free(snapshot->pools);
    free(snapshot->slices);
    free(snapshot->ranks);
    free(snapshot->links);
    free(snapshot->channels);
    free(snapshot->events);
}

const struct ferry_channel_view *ferry_snapshot_channel(const struct ferry_snapshot *snapshot,
                                                        uint32_t id)
{
    for (uint32_t i = 0; i < snapshot->channel_count; i++) {
        if (snapshot->channels[i].id == id)
            return &snapshot->channels[i];
    }
    return NULL;
}

const struct ferry_snapshot_pool *ferry_snapshot_pool_at(const struct ferry_snapshot *snapshot,
                                                         const uint8_t *memory)
{
    for (uint32_t i = 0; memory && i < snapshot->pool_count; i++) {
        if (snapshot->pools[i].view.memory == memory)
            return &snapshot->pools[i];
    }
    return NULL;
}

struct link_match {
    struct ferry_visitor visitor;
    uint32_t qp_number;
    struct ferry_link_view *link;
    bool found;
};

static void match_link(struct ferry_visitor *visitor, const struct ferry_link_view *link)
{
    struct link_match *search = (struct link_match *)visitor;

    if (link->qp_number == search->qp_number) {
        *search->link = *link;
        search->found = true;
    }
}

bool ferry_snapshot_link(const struct ferry_core *core, uint32_t qp_number,
                         struct ferry_link_view *link)
{
    struct link_match search = {{.link = match_link}, qp_number, link, false};

    if (core)
        ferry_core_visit(core, &search.visitor);
    return search.found;
}
