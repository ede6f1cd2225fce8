#include "core/job.h"

#include "core/channel.h"

enum {
    SLICES_MAX = 65536, /* In one pool; more wait, as for bytes. */
    /* Slices that fit may follow a channel's first, so that they share fences, ring writes and
     * tails. It holds the line up by this many at most. */
    EXTRA_SLICES = 7,
};

uint64_t ferry_job_pool_bytes(const struct ferry_core *core)
{
    return ferry_round_up(core->config.pool_size, FERRY_BUS_PAGE_SIZE);
}

static uint32_t slice_count(const struct ferry_core *core)
{
    const uint64_t fit = ferry_round_up(core->config.pool_size, FERRY_SLICE_ALIGNMENT);

    return ferry_power_of_two((uint32_t)ferry_min64(fit / FERRY_SLICE_ALIGNMENT, SLICES_MAX));
}

static bool open_pool(struct ferry_core *core, struct ferry_job *job, enum ferry_pool_side side)
{
    struct ferry_job_pool *pool = &job->pools[side];
    struct ferry_slice *slices =
        ferry_allocate_array(core->allocator, slice_count(core), sizeof(*slices));

    ferry_pool_init(&pool->ring, (uint32_t)core->config.pool_size, slices, slice_count(core),
                    core->config.first_sequence);
    pool->bytes =
        core->allocator->allocate(core->allocator, ferry_job_pool_bytes(core), FERRY_ALLOCATE_POOL);
    return slices && pool->bytes;
}

static void destroy(struct ferry_core *core, struct ferry_job *job)
{
    for (uint32_t side = 0; side < FERRY_POOL_SIDES; side++) {
        struct ferry_job_pool *pool = &job->pools[side];

        if (pool->memory)
            core->fabric->ops->memory_deregister(core->fabric, pool->memory);
        if (pool->bytes)
            core->allocator->release(core->allocator, pool->bytes, ferry_job_pool_bytes(core),
                                     FERRY_ALLOCATE_POOL);
        ferry_release_array(core->allocator, pool->ring.slices, slice_count(core),
                            sizeof(struct ferry_slice));
    }
    if (job->domain)
        core->fabric->ops->domain_destroy(core->fabric, job->domain);
    FERRY_DELETE(core->allocator, job);
}

struct ferry_job *ferry_job_find(const struct ferry_core *core, uint64_t key)
{
    struct ferry_hash_node *node = ferry_hash_find(&core->jobs_by_key, key, NULL);

    return node ? FERRY_CONTAINER(node, struct ferry_job, key_node) : NULL;
}

struct ferry_job *ferry_job_hold(struct ferry_core *core, uint64_t key)
{
    struct ferry_job *job = ferry_job_find(core, key);

    if (job) {
        job->holders++;
        return job;
    }
    job = FERRY_NEW(core->allocator, struct ferry_job);
    if (!job)
        return NULL;
    ferry_list_init(&job->pools[FERRY_POOL_OUT].line);
    ferry_list_init(&job->pools[FERRY_POOL_IN].line);
    if (core->fabric->ops->domain_create(core->fabric, &job->domain) ||
        (!core->bus->in_process &&
         !(open_pool(core, job, FERRY_POOL_OUT) && open_pool(core, job, FERRY_POOL_IN)))) {
        destroy(core, job);
        return NULL;
    }
    job->number = core->jobs_made++;
    job->holders = 1;
    ferry_hash_add(&core->jobs_by_key, core->allocator, &job->key_node, key);
    ferry_list_append(&core->jobs, &job->node);
    return job;
}

void ferry_job_release(struct ferry_core *core, struct ferry_job *job)
{
    if (--job->holders)
        return;
    ferry_hash_remove(&core->jobs_by_key, &job->key_node);
    ferry_list_remove(&job->node);
    destroy(core, job);
}

static void wake_first(struct ferry_job_pool *pool, enum ferry_pool_side side)
{
    if (!ferry_list_empty(&pool->line))
        ferry_channel_wake(
            FERRY_CONTAINER(pool->line.next - side, struct ferry_channel, pool_nodes));
}

void ferry_slice_leave_line(struct ferry_channel *channel, enum ferry_pool_side side)
{
    if (!ferry_list_linked(&channel->pool_nodes[side]))
        return;
    ferry_list_remove(&channel->pool_nodes[side]);
    wake_first(&channel->job->pools[side], side);
}

static void note_slice(struct ferry_channel *channel, enum ferry_history_kind kind,
                       const struct ferry_pool *ring, const struct ferry_slice *slice)
{
    struct ferry_history_event *event =
        ferry_channel_note(channel, kind, slice->operation, slice->offset, slice->length);

    event->pool_tail = ferry_pool_tail_offset(ring);
}

static void join_line(struct ferry_channel *channel, enum ferry_pool_side side, uint32_t length,
                      uint32_t operation)
{
    struct ferry_job_pool *pool = &channel->job->pools[side];

    if (ferry_list_linked(&channel->pool_nodes[side]))
        return;
    FERRY_COUNT(channel->core, pool_waits);
    if (!ferry_list_empty(&pool->line))
        FERRY_MARK(channel->core, pool_line_formed);
    ferry_channel_note(channel,
                       side == FERRY_POOL_IN ? FERRY_HISTORY_IN_WAITS : FERRY_HISTORY_OUT_WAITS,
                       operation - channel->first_sequence, 0, length);
    ferry_list_append(&pool->line, &channel->pool_nodes[side]);
}

uint32_t ferry_slice_take(struct ferry_channel *channel, enum ferry_pool_side side, uint32_t length,
                          uint32_t operation)
{
    struct ferry_core *core = channel->core;
    struct ferry_job_pool *pool = &channel->job->pools[side];
    const bool first =
        ferry_list_empty(&pool->line) || pool->line.next == &channel->pool_nodes[side];
    const uint32_t head_offset = pool->ring.head_offset;
    const bool extra = pool->extras && pool->served == channel->id;
    const uint32_t handle = first || extra ? ferry_pool_take(&pool->ring, length) : FERRY_NO_SLICE;

    if (handle == FERRY_NO_SLICE) {
        if (extra)
            pool->extras = 0;
        join_line(channel, side, length, operation);
        return handle;
    }
    pool->served = channel->id;
    pool->extras = first ? EXTRA_SLICES : pool->extras - 1;

    struct ferry_slice *slice = &pool->ring.slices[handle];

    slice->channel = channel->id;
    slice->operation = operation - channel->first_sequence;
    slice->taken_ns = core->now_ns;
    FERRY_COUNT(core, slices_taken);
    if (slice->offset < head_offset) {
        FERRY_COUNT(core, pool_wraps);
        FERRY_MARK(core, pool_wrapped);
    }
    if (ferry_pool_used(&pool->ring) == pool->ring.size)
        FERRY_MARK(core, pool_exactly_full);
    note_slice(channel, side == FERRY_POOL_IN ? FERRY_HISTORY_IN_TAKEN : FERRY_HISTORY_OUT_TAKEN,
               &pool->ring, slice);
    ferry_slice_leave_line(channel, side);
    return handle;
}

void ferry_slice_release(struct ferry_channel *channel, enum ferry_pool_side side, uint32_t handle)
{
    struct ferry_job_pool *pool = &channel->job->pools[side];

    if (ferry_pool_release(&pool->ring, handle)) {
        wake_first(pool, side);
    } else {
        FERRY_COUNT(channel->core, out_of_order_releases);
        FERRY_MARK(channel->core, slice_released_out_of_order);
    }
    note_slice(channel,
               side == FERRY_POOL_IN ? FERRY_HISTORY_IN_RELEASED : FERRY_HISTORY_OUT_RELEASED,
               &pool->ring, &pool->ring.slices[handle]);
}
