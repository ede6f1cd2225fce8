/* A copy of a core's view, so that one part can be read against another. */
#ifndef FERRY_HARNESS_SNAPSHOT_H
#define FERRY_HARNESS_SNAPSHOT_H

#include "harness/explain.h"

struct ferry_snapshot {
    struct ferry_visitor visitor;
    const struct ferry_explain_subject *subject;
    bool failed;
    struct ferry_device_view device;
    struct ferry_snapshot_pool {
        struct ferry_pool_view view;
        uint32_t first_slice;
        uint32_t slice_count;
    } * pools;
    struct ferry_slice_view *slices;
    struct ferry_rank_view *ranks;
    struct ferry_link_view *links;
    struct ferry_channel_view *channels; /* Their texts are static. */
    struct ferry_history_event *events;
    uint32_t pool_count, pool_capacity;
    uint32_t slice_count, slice_capacity;
    uint32_t rank_count, rank_capacity;
    uint32_t link_count, link_capacity;
    uint32_t channel_count, channel_capacity;
    uint32_t event_count, event_capacity;
};

/* Sets `failed`, and keeps what it has, if memory runs out. */
void ferry_snapshot_take(struct ferry_snapshot *snapshot,
                         const struct ferry_explain_subject *subject);
void ferry_snapshot_free(struct ferry_snapshot *snapshot);

/* These two return NULL if there is none. */
const struct ferry_channel_view *ferry_snapshot_channel(const struct ferry_snapshot *snapshot,
                                                        uint32_t id);
const struct ferry_snapshot_pool *ferry_snapshot_pool_at(const struct ferry_snapshot *snapshot,
                                                         const uint8_t *memory);

/* Copies only the link that works on that queue pair, and allocates nothing. False if there is no
 * such link, or `core` is NULL. */
bool ferry_snapshot_link(const struct ferry_core *core, uint32_t qp_number,
                         struct ferry_link_view *link);

#endif
