#include "core/proxy/job.h"

#include "core/link/lifecycle.h"
#include "core/link/share.h"
#include "util/assert.h"

enum {
    SLICES_MAX = 65536, /* In one pool; more wait, as for bytes. */
    /* Slices that fit may follow a waiter's first, so that they share fences, ring writes and
     * tails. It holds the line up by this many at most. */
    EXTRA_SLICES = 7,
};

uint64_t ferry_job_pool_bytes(const struct ferry_core *core)
{
    return ferry_round_up(core->config.pool_size, FERRY_BUS_PAGE_SIZE);
}

uint32_t ferry_job_slice_count(const struct ferry_core *core)
{
    const uint64_t fit = ferry_round_up(core->config.pool_size, FERRY_SLICE_ALIGNMENT);

    return ferry_power_of_two((uint32_t)ferry_min64(fit / FERRY_SLICE_ALIGNMENT, SLICES_MAX));
}

static bool open_pool(struct ferry_core *core, struct ferry_job_pool *pool)
{
    struct ferry_slice *slices =
        ferry_allocate_array(core->allocator, ferry_job_slice_count(core), sizeof(*slices));

    ferry_pool_init(&pool->ring, (uint32_t)core->config.pool_size, slices,
                    ferry_job_slice_count(core), core->config.first_sequence);
    pool->holders = ferry_allocate_array(core->allocator, ferry_job_slice_count(core),
                                         sizeof(struct ferry_link *));
    pool->bytes =
        core->allocator->allocate(core->allocator, ferry_job_pool_bytes(core), FERRY_ALLOCATE_POOL);
    return slices && pool->holders && pool->bytes;
}

void ferry_job_destroy(struct ferry_job *job)
{
    struct ferry_core *core = job->core;
    struct ferry_fabric *fabric = core->transport.fabric;

    FERRY_ASSERT(!job->ranks);
    for (uint32_t side = 0; side < FERRY_POOL_SIDES; side++) {
        struct ferry_job_pool *pool = &job->pools[side];

        if (pool->memory)
            fabric->ops->memory_deregister(fabric, pool->memory);
        if (pool->bytes)
            core->allocator->release(core->allocator, pool->bytes, ferry_job_pool_bytes(core),
                                     FERRY_ALLOCATE_POOL);
        ferry_release_array(core->allocator, pool->ring.slices, ferry_job_slice_count(core),
                            sizeof(struct ferry_slice));
        ferry_release_array(core->allocator, pool->holders, ferry_job_slice_count(core),
                            sizeof(struct ferry_link *));
    }
    if (job->share.transport)
        ferry_share_close(&job->share);
    FERRY_DELETE(core->allocator, job);
}

static struct ferry_job *create(struct ferry_core *core, uint64_t key,
                                enum ferry_resource *resource)
{
    struct ferry_job *job = FERRY_NEW(core->allocator, struct ferry_job);

    *resource = FERRY_RESOURCE_MEMORY;
    if (!job)
        return NULL;
    job->core = core;
    ferry_list_init(&job->ready_ranks);
    ferry_list_init(&job->ready_channels);
    ferry_list_init(&job->pools[FERRY_POOL_OUT].line);
    ferry_list_init(&job->pools[FERRY_POOL_IN].line);
    if (core->transport.embedded || (open_pool(core, &job->pools[FERRY_POOL_OUT]) &&
                                     open_pool(core, &job->pools[FERRY_POOL_IN]))) {
        *resource = FERRY_RESOURCE_DEVICE;
        if (ferry_share_open(&job->share, &core->transport, key)) {
            job->number = core->jobs_made++;
            return job;
        }
    }
    ferry_job_destroy(job);
    return NULL;
}

struct ferry_job *ferry_job_join(struct ferry_core *core, uint64_t key, uint64_t label,
                                 enum ferry_resource *resource)
{
    const struct ferry_share *share = ferry_share_find(&core->transport, key);
    struct ferry_job *job = share ? ferry_job_of(share) : create(core, key, resource);

    if (job && (!job->ranks++ || label < job->share.label))
        job->share.label = label;
    return job;
}

void ferry_job_leave(struct ferry_job *job)
{
    FERRY_ASSERT(job->ranks > 0);
    if (--job->ranks)
        return;
    FERRY_LIST_EACH(node, &job->share.links)
        ferry_link_wake(FERRY_CONTAINER(node, struct ferry_link, node));
    ferry_share_wake(&job->share);
}

static void wake_first(const struct ferry_job_pool *pool)
{
    if (!ferry_list_empty(&pool->line))
        ferry_link_wake(FERRY_CONTAINER(pool->line.next, struct ferry_waiter, node)->link);
}

void ferry_slice_leave_line(struct ferry_job *job, enum ferry_pool_side side,
                            struct ferry_waiter *waiter)
{
    if (!ferry_list_linked(&waiter->node))
        return;
    ferry_list_remove(&waiter->node);
    wake_first(&job->pools[side]);
}

static void note_slice(const struct ferry_job *job, enum ferry_history_kind kind,
                       const struct ferry_pool *ring, const struct ferry_slice *slice)
{
    struct ferry_history_event *event =
        ferry_job_note(job, slice->channel, kind, slice->operation, slice->offset, slice->length);

    event->pool_tail = ferry_pool_tail_offset(ring);
}

/* The oldest slice may be waiting for a rank that is not running, which must hold up no other. */
static void unpin_oldest(const struct ferry_job *job, const struct ferry_job_pool *pool,
                         const struct ferry_waiter *waiter)
{
    struct ferry_link *holder = ferry_pool_holder(pool);

    if (!holder || !holder->restartable ||
        (holder == waiter->link && pool->line.next == pool->line.previous))
        return;
    FERRY_MARK(job->core, pool_pinned);
    ferry_link_restart_if_silent(holder);
}

__attribute__((cold, noinline)) static void wait_in_line(struct ferry_job *job,
                                                         enum ferry_pool_side side,
                                                         struct ferry_waiter *waiter,
                                                         const struct ferry_slice_use *use)
{
    struct ferry_job_pool *pool = &job->pools[side];

    if (!ferry_list_linked(&waiter->node)) {
        FERRY_COUNT(job->core, pool_waits);
        if (!ferry_list_empty(&pool->line))
            FERRY_MARK(job->core, pool_line_formed);
        ferry_job_note(job, use->channel,
                       side == FERRY_POOL_IN ? FERRY_HISTORY_IN_WAITS : FERRY_HISTORY_OUT_WAITS,
                       use->operation, 0, use->length);
        ferry_list_append(&pool->line, &waiter->node);
    }
    unpin_oldest(job, pool, waiter);
}

uint32_t ferry_slice_take(struct ferry_job *job, enum ferry_pool_side side,
                          struct ferry_waiter *waiter, const struct ferry_slice_use *use)
{
    struct ferry_core *core = job->core;
    struct ferry_job_pool *pool = &job->pools[side];
    const bool first = ferry_list_empty(&pool->line) || pool->line.next == &waiter->node;
    const uint32_t head_offset = pool->ring.head_offset;
    const bool extra = pool->extras && pool->served == waiter;
    const uint32_t handle =
        first || extra ? ferry_pool_take(&pool->ring, use->length) : FERRY_NO_SLICE;

    if (handle == FERRY_NO_SLICE) {
        if (extra)
            pool->extras = 0;
        wait_in_line(job, side, waiter, use);
        return handle;
    }
    pool->served = waiter;
    pool->extras = first ? EXTRA_SLICES : pool->extras - 1;
    pool->holders[handle] = waiter->link;

    struct ferry_slice *slice = &pool->ring.slices[handle];

    slice->channel = use->channel;
    slice->operation = use->operation;
    slice->taken_ns = core->transport.now_ns;
    FERRY_COUNT(core, slices_taken);
    if (slice->offset < head_offset) {
        FERRY_COUNT(core, pool_wraps);
        FERRY_MARK(core, pool_wrapped);
    }
    if (ferry_pool_used(&pool->ring) == pool->ring.size)
        FERRY_MARK(core, pool_exactly_full);
    note_slice(job, side == FERRY_POOL_IN ? FERRY_HISTORY_IN_TAKEN : FERRY_HISTORY_OUT_TAKEN,
               &pool->ring, slice);
    ferry_slice_leave_line(job, side, waiter);
    return handle;
}

void ferry_slice_release(struct ferry_job *job, enum ferry_pool_side side, uint32_t handle,
                         bool forwarded)
{
    struct ferry_job_pool *pool = &job->pools[side];

    FERRY_ADD(job->core, segments_abandoned, !forwarded);
    if (ferry_pool_release(&pool->ring, handle)) {
        wake_first(pool);
    } else {
        FERRY_COUNT(job->core, out_of_order_releases);
        FERRY_MARK(job->core, slice_released_out_of_order);
    }
    note_slice(job, side == FERRY_POOL_IN ? FERRY_HISTORY_IN_RELEASED : FERRY_HISTORY_OUT_RELEASED,
               &pool->ring, &pool->ring.slices[handle]);
}
