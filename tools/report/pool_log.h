/* The latest changes of one ring pool, pieced together from views of its core. */
#ifndef FERRY_TOOLS_REPORT_POOL_LOG_H
#define FERRY_TOOLS_REPORT_POOL_LOG_H

#include "core/api/view.h"
#include "harness/explain.h"

enum {
    FERRY_POOL_LOG_CHANGES = 64
};

#define FERRY_NOT_YET UINT64_MAX

struct ferry_logged_slice {
    uint64_t offset;
    uint32_t length;
    uint64_t taken_ns;
    /* Numbers of changes, or FERRY_NOT_YET. */
    uint64_t taken;
    uint64_t released;
    uint64_t passed;
    uint32_t channel;
    uint32_t index;     /* On that channel. */
    uint32_t operation; /* The stable id, or FERRY_SIM_NO_OPERATION. */
    uint32_t from;      /* Ranks, or FERRY_SIM_NO_RANK. */
    uint32_t to;
    bool collides;
};

struct ferry_pool_change {
    uint64_t time_ns;
    uint64_t head;
    uint64_t tail;
    uint64_t used;
};

/* Starts zeroed but for `host`. */
struct ferry_pool_log {
    struct ferry_pool_log *next;
    uint32_t host;
    struct ferry_pool_view view; /* The latest. Its memory is only ever compared. */
    uint64_t change_count;
    struct ferry_pool_change changes[FERRY_POOL_LOG_CHANGES]; /* By number, modulo the size. */

    struct ferry_logged_slice *slices; /* Oldest first. */
    uint32_t slice_count;
    uint32_t slice_capacity;
    uint32_t first_held; /* The tail has passed those before. */

    /* Within a view: */
    uint64_t now_ns;
    uint32_t cursor;
    uint32_t first_new;
    bool changed;

    uint64_t clash_offset;
    uint32_t clash_length; /* 0 unless the overlap checker objected. */
};

/* One view is: begin; then, unless the pool is gone, its slices and its core's channels; end. */
void ferry_pool_log_begin(struct ferry_pool_log *log, uint64_t now_ns);
/* False if memory ran out. */
bool ferry_pool_log_slice(struct ferry_pool_log *log, const struct ferry_slice_view *slice);
void ferry_pool_log_channel(struct ferry_pool_log *log, const struct ferry_channel_view *channel,
                            const struct ferry_operation_namer *namer);
/* Returns the last change that the view showed, if any. */
const struct ferry_pool_change *ferry_pool_log_end(struct ferry_pool_log *log);

/* Marks the slices, two at most, that last held the bytes at fault. */
void ferry_pool_log_clash(struct ferry_pool_log *log, const struct ferry_overlap_clash *clash);

/* The number of the oldest change that is kept. */
static inline uint64_t ferry_pool_log_oldest(const struct ferry_pool_log *log)
{
    return log->change_count > FERRY_POOL_LOG_CHANGES ? log->change_count - FERRY_POOL_LOG_CHANGES
                                                      : 0;
}

static inline const struct ferry_pool_change *ferry_pool_log_at(const struct ferry_pool_log *log,
                                                                uint64_t number)
{
    return &log->changes[number % FERRY_POOL_LOG_CHANGES];
}

#endif
