#include "tools/report/pool_log.h"

#include <string.h>

#include "os/memory.h"
#include "sim/sim.h"

static void forget_old_slices(struct ferry_pool_log *log)
{
    uint32_t old = 0;

    while (old < log->first_held && log->slices[old].passed <= ferry_pool_log_oldest(log))
        old++;
    if (!old)
        return;
    log->slice_count -= old;
    log->first_held -= old;
    memmove(log->slices, log->slices + old, log->slice_count * sizeof(*log->slices));
}

void ferry_pool_log_begin(struct ferry_pool_log *log, uint64_t now_ns)
{
    log->now_ns = now_ns;
    forget_old_slices(log);
    log->cursor = log->first_held;
    log->first_new = log->slice_count;
    log->changed = false;
}

static void release(struct ferry_pool_log *log, struct ferry_logged_slice *slice)
{
    if (slice->released != FERRY_NOT_YET)
        return;
    slice->released = log->change_count;
    log->changed = true;
}

static void pass_oldest(struct ferry_pool_log *log)
{
    struct ferry_logged_slice *slice = &log->slices[log->first_held++];

    release(log, slice);
    slice->passed = log->change_count;
    log->cursor = log->first_held;
    log->changed = true;
}

static const struct ferry_pool_change *add_change(struct ferry_pool_log *log)
{
    struct ferry_pool_change *change = &log->changes[log->change_count++ % FERRY_POOL_LOG_CHANGES];

    *change = (struct ferry_pool_change){.time_ns = log->now_ns};
    if (log->first_held < log->slice_count) {
        const struct ferry_logged_slice *newest = &log->slices[log->slice_count - 1];
        change->head = newest->offset + newest->length;
        change->tail = log->slices[log->first_held].offset;
        change->used = log->view.used;
    }
    return change;
}

static bool is_same(const struct ferry_logged_slice *known, const struct ferry_slice_view *slice)
{
    return known->offset == slice->offset && known->length == slice->length &&
           (slice->released ||
            (known->taken_ns == slice->taken_ns && known->channel == slice->channel &&
             known->index == slice->operation));
}

bool ferry_pool_log_slice(struct ferry_pool_log *log, const struct ferry_slice_view *slice)
{
    /* A view begins at the tail, which has passed whatever is known before that. */
    while (log->cursor == log->first_held && log->cursor < log->first_new &&
           !is_same(&log->slices[log->cursor], slice))
        pass_oldest(log);

    if (log->cursor == log->slice_count) {
        struct ferry_logged_slice *slices =
            ferry_array_grow(log->slices, sizeof(*slices), log->slice_count, &log->slice_capacity);
        if (!slices)
            return false;
        log->slices = slices;
        /* One run of a core may take many slices. Each is a change of its own. */
        if (log->changed)
            add_change(log);
        slices[log->slice_count++] = (struct ferry_logged_slice){
            .offset = slice->offset,
            .length = slice->length,
            .taken_ns = slice->taken_ns,
            .taken = log->change_count,
            .released = FERRY_NOT_YET,
            .passed = FERRY_NOT_YET,
            .channel = slice->channel,
            .index = slice->operation,
            .operation = FERRY_SIM_NO_OPERATION,
            .from = FERRY_SIM_NO_RANK,
            .to = FERRY_SIM_NO_RANK,
        };
        log->changed = true;
    }
    if (slice->released)
        release(log, &log->slices[log->cursor]);
    log->cursor++;
    return true;
}

void ferry_pool_log_channel(struct ferry_pool_log *log, const struct ferry_channel_view *channel,
                            const struct ferry_operation_namer *namer)
{
    for (uint32_t i = log->first_new; i < log->slice_count; i++) {
        struct ferry_logged_slice *slice = &log->slices[i];

        if (slice->channel != channel->id || slice->released != FERRY_NOT_YET)
            continue;
        slice->from = (uint32_t)(channel->initiator ? channel->label : channel->peer_label);
        slice->to = (uint32_t)(channel->initiator ? channel->peer_label : channel->label);
        namer->name(namer, slice->from, slice->to, slice->index, &slice->operation);
    }
}

const struct ferry_pool_change *ferry_pool_log_end(struct ferry_pool_log *log)
{
    if (log->cursor == log->first_held) {
        while (log->first_held < log->slice_count)
            pass_oldest(log);
    }
    return log->changed ? add_change(log) : NULL;
}

void ferry_pool_log_clash(struct ferry_pool_log *log, const struct ferry_overlap_clash *clash)
{
    /* A read that comes too early, or leaves the pool, is the fault of one slice. */
    uint32_t wanted = clash->later.fills && clash->earlier.length ? 2 : 1;

    log->clash_offset = clash->offset;
    log->clash_length = clash->length;
    for (uint32_t i = log->slice_count; i > 0 && wanted; i--) {
        struct ferry_logged_slice *slice = &log->slices[i - 1];

        slice->collides = slice->offset < (uint64_t)clash->offset + clash->length &&
                          clash->offset < slice->offset + slice->length;
        wanted -= slice->collides;
    }
}
