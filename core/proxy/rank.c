#include "core/proxy/rank.h"

#include <errno.h>

#include "core/protocol/names.h"
#include "core/proxy/notice.h"
#include "core/proxy/operation.h"

void ferry_rank_accept(struct ferry_core *core, struct ferry_bus_endpoint *endpoint)
{
    struct ferry_rank *rank =
        core->shutting_down ? NULL : FERRY_NEW(core->allocator, struct ferry_rank);
    const uint32_t id = rank ? ferry_table_add(&core->ranks, core->allocator, rank) : 0;

    endpoint->owner = id;
    if (!id) {
        if (!core->shutting_down)
            ferry_count_shortage(&core->transport, FERRY_RESOURCE_MEMORY);
        FERRY_DELETE(core->allocator, rank);
        core->bus->ops->disconnect(core->bus, endpoint);
        return;
    }
    rank->core = core;
    rank->endpoint = endpoint;
    rank->id = id;
    rank->requests.first_generation = core->config.first_sequence;
    rank->node = endpoint->peer_node;
    rank->address = core->transport.address;
    ferry_store32(rank->address.bytes + FERRY_ADDRESS_RANK_AT, id);
    rank->address_hash = ferry_address_hash(&rank->address);
    ferry_list_init(&rank->blocked_channels);
    ferry_list_init(&rank->fence_waiters);
    ferry_list_init(&rank->fencing_channels);
    ferry_list_init(&rank->dying_regions);
    ferry_list_init(&rank->channels);
    ferry_rank_bus_event(rank, FERRY_BUS_READABLE);
}

static void wake_channels(struct ferry_rank *rank, struct ferry_list *channels)
{
    if (ferry_list_empty(channels))
        return;
    ferry_list_splice(&rank->job->ready_channels, channels);
    ferry_share_wake(&rank->job->share);
}

void ferry_rank_unblock_channels(struct ferry_rank *rank)
{
    const uint32_t batch = 64;
    struct ferry_list woken;
    struct ferry_list *node;

    ferry_list_init(&woken);
    for (uint32_t i = 0; i < batch && (node = ferry_list_pop(&rank->blocked_channels)); i++)
        ferry_list_append(&woken, node);
    wake_channels(rank, &woken);
    if (!ferry_list_empty(&rank->blocked_channels))
        ferry_rank_wake(rank);
}

void ferry_rank_bus_event(struct ferry_rank *rank, enum ferry_bus_event_kind kind)
{
    ferry_rank_wake(rank);
    if (kind == FERRY_BUS_READABLE) {
        rank->readable = true;
        return;
    }
    rank->blocked = false;
    ferry_rank_unblock_channels(rank);
}

void ferry_rank_break(struct ferry_rank *rank)
{
    rank->broken = true;
    ferry_rank_wake(rank);
}

bool ferry_rank_report(struct ferry_rank *rank, struct ferry_report *report)
{
    struct ferry_bus *bus = rank->core->bus;
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];

    if (rank->blocked || rank->broken)
        return false;

    const int error =
        bus->ops->send(bus, rank->endpoint, bytes, ferry_report_encode(report, bytes));

    if (error == -EAGAIN) {
        FERRY_MARK(rank->core, rank_not_reading);
        rank->blocked = true;
    } else if (error) {
        ferry_rank_break(rank);
    }
    return !error;
}

/* The rank's end shows only to a call on its endpoint, and no command is being read. */
static void try_answer_again(struct ferry_timer *timer)
{
    ferry_rank_bus_event(FERRY_CONTAINER(timer, struct ferry_rank, answer_timer),
                         FERRY_BUS_WRITABLE);
}

void ferry_rank_answer(struct ferry_rank *rank, const struct ferry_report *report)
{
    struct ferry_transport *transport = &rank->core->transport;

    rank->answer = *report;
    rank->answer_waits = !ferry_rank_report(rank, &rank->answer);
    if (rank->answer_waits)
        ferry_timer_start(&rank->answer_timer, &transport->retry_timers, transport->now_ns,
                          try_answer_again);
    else
        ferry_timer_stop(&rank->answer_timer);
}

int ferry_rank_dma(struct ferry_rank *rank, enum ferry_bus_direction direction,
                   uint64_t pool_offset, uint64_t rank_offset, uint32_t length, uint64_t *ticket)
{
    struct ferry_core *core = rank->core;
    const int error =
        core->bus->ops->dma(core->bus, rank->endpoint, direction, pool_offset, rank_offset, length);

    if (error == -EAGAIN)
        FERRY_MARK(core, dma_refused);
    if (error)
        return error;
    FERRY_COUNT(core, bus_transfers);
    rank->fence_wanted = true;
    ferry_list_append(&core->fencing_ranks, &rank->fencing_node);
    *ticket = rank->fence_issued + 1;
    return 0;
}

static void wake_fence_waiters(struct ferry_rank *rank)
{
    struct ferry_list *node;

    while ((node = ferry_list_pop(&rank->fence_waiters)))
        ferry_link_wake(FERRY_CONTAINER(node, struct ferry_waiter, node)->link);
    wake_channels(rank, &rank->fencing_channels);
}

void ferry_rank_serve_fences(struct ferry_rank *rank)
{
    struct ferry_core *core = rank->core;
    struct ferry_bus *bus = core->bus;

    if (rank->fence_wanted) {
        const int error = bus->ops->fence(bus, rank->endpoint, rank->fence_issued + 1);

        if (!error) {
            FERRY_COUNT(core, bus_fences);
            rank->fence_wanted = false;
            rank->fence_issued++;
        } else if (error != -EAGAIN) {
            ferry_rank_break(rank);
        }
    }

    /* The word behind this is open to the rank. */
    const uint64_t fenced = ferry_min64(bus->ops->fenced(bus, rank->endpoint), rank->fence_issued);

    if (fenced > rank->fenced) {
        rank->fenced = fenced;
        core->activity++;
        wake_fence_waiters(rank);
        if (!ferry_list_empty(&rank->dying_regions))
            ferry_rank_wake(rank);
    }
    if (!rank->fence_wanted && rank->fenced == rank->fence_issued)
        ferry_list_remove(&rank->fencing_node);
}

/* Windows come first: opening one may move the pages, which the fabric must then pin. */
static int open_pools(struct ferry_rank *rank)
{
    struct ferry_core *core = rank->core;
    struct ferry_fabric *fabric = core->transport.fabric;
    const uint64_t size = ferry_job_pool_bytes(core);

    for (uint32_t side = 0; side < FERRY_POOL_SIDES && !core->transport.embedded; side++) {
        struct ferry_job_pool *pool = &rank->job->pools[side];
        const uint32_t access =
            FERRY_MEMORY_OUTLIVES_QPS |
            (side == FERRY_POOL_OUT ? FERRY_MEMORY_REMOTE_READ : FERRY_MEMORY_LOCAL_WRITE);
        struct ferry_bus_window *window;
        int error = core->bus->ops->window_open(core->bus, rank->endpoint, pool->bytes, size, true,
                                                &window);

        if (!error && !pool->memory)
            error = fabric->ops->memory_register(fabric, rank->job->share.domain, pool->bytes,
                                                 core->config.pool_size, access, &pool->memory);
        if (error)
            return error;
        rank->pool_windows[side] = window->offset;
    }
    return 0;
}

/* Sets `*resource` if the answer is FERRY_NO_RESOURCES. */
static enum ferry_status join_job(struct ferry_rank *rank, const struct ferry_command *hello,
                                  enum ferry_resource *resource)
{
    struct ferry_core *core = rank->core;

    rank->label = hello->label;
    rank->process = hello->process;
    if (core->observer && !core->observer->admits(core->observer, hello->job_key))
        return FERRY_REJECTED;
    rank->queue_depth = ferry_min32(hello->queue_depth, core->config.queue_depth);
    rank->message_depth = ferry_min32(hello->message_depth, core->config.message_depth);
    rank->eager_completion = hello->flags & FERRY_COMMAND_EAGER;
    rank->connect_timeout_ns = hello->connect_timeout_ns
                                   ? ferry_max64(hello->connect_timeout_ns, FERRY_TIMEOUT_MIN_NS)
                                   : core->config.connect_timeout_ns;
    ferry_store_init(&rank->operations, ferry_operation_size(core->config.inline_size),
                     rank->queue_depth);
    ferry_store_init(&rank->receives, sizeof(struct ferry_receive), rank->queue_depth);
    rank->job = ferry_job_join(core, hello->job_key, hello->label, resource);
    if (rank->job && !rank->job->name.text[0])
        rank->job->name = ferry_name_of_blob(&hello->payload);

    const int error = rank->job ? open_pools(rank) : -ENOMEM;

    if (!error)
        return FERRY_OK;
    if (error == -ECONNRESET)
        return FERRY_DISCONNECTED;
    if (rank->job)
        *resource = FERRY_RESOURCE_DEVICE;
    ferry_count_shortage(&core->transport, *resource);
    return FERRY_NO_RESOURCES;
}

void ferry_rank_welcome(struct ferry_rank *rank, const struct ferry_command *hello)
{
    struct ferry_core *core = rank->core;
    struct ferry_report report = {
        .type = FERRY_REPORT_WELCOME,
        .address = rank->address,
        .inline_size = core->config.inline_size,
        .segment_size = core->config.segment_size,
    };
    const bool understood = hello->version == FERRY_BUS_VERSION;
    const struct ferry_blob job_name = understood ? hello->payload : (struct ferry_blob){0};
    enum ferry_resource resource = FERRY_RESOURCE_MEMORY;

    report.status = (uint8_t)(understood ? join_job(rank, hello, &resource) : FERRY_PROTOCOL);
    report.queue_depth = rank->queue_depth;
    report.message_depth = rank->message_depth;
    report.value = rank->connect_timeout_ns;
    ferry_rank_answer(rank, &report);
    rank->welcomed = report.status == FERRY_OK;
    if (rank->welcomed) {
        ferry_notice_rank(rank, FERRY_NOTICE_RANK_CAME);
        return;
    }
    FERRY_MARK(core, rank_refused);
    ferry_notice_refusal(rank, &job_name, (enum ferry_status)report.status, resource);
    ferry_rank_break(rank);
}

void ferry_rank_hang_up(struct ferry_rank *rank)
{
    if (!rank->endpoint)
        return;
    rank->core->bus->ops->disconnect(rank->core->bus, rank->endpoint);
    rank->endpoint = NULL;
    rank->fenced = UINT64_MAX;
    ferry_list_remove(&rank->fencing_node);
    ferry_timer_stop(&rank->answer_timer);
    wake_fence_waiters(rank);
}
