#include "core/rank.h"

#include <errno.h>

#include "core/channel.h"
#include "core/handshake.h"
#include "core/mailbox.h"
#include "core/names.h"
#include "core/operations.h"
#include "core/region.h"

enum {
    COMMANDS_PER_TURN = 64
};

void ferry_rank_accept(struct ferry_core *core, struct ferry_bus_endpoint *endpoint)
{
    struct ferry_rank *rank =
        core->shutting_down ? NULL : FERRY_NEW(core->allocator, struct ferry_rank);
    const uint32_t id = rank ? ferry_table_add(&core->ranks, core->allocator, rank) : 0;

    endpoint->owner = id;
    if (!id) {
        FERRY_DELETE(core->allocator, rank);
        core->bus->ops->disconnect(core->bus, endpoint);
        return;
    }
    rank->core = core;
    rank->endpoint = endpoint;
    rank->id = id;
    memcpy(rank->address.bytes, core->address.bytes, sizeof(core->address.bytes));
    ferry_store32(rank->address.bytes + FERRY_ADDRESS_EPOCH_AT, core->epoch);
    ferry_store32(rank->address.bytes + FERRY_ADDRESS_RANK_AT, id);
    rank->address_hash = ferry_address_hash(&rank->address);
    ferry_list_init(&rank->blocked_channels);
    ferry_list_init(&rank->fence_waiters);
    ferry_list_init(&rank->dying_regions);
    ferry_list_init(&rank->channels);
    ferry_rank_bus_event(rank, FERRY_BUS_READABLE);
}

void ferry_rank_bus_event(struct ferry_rank *rank, enum ferry_bus_event_kind kind)
{
    struct ferry_list *node;

    ferry_rank_wake(rank);
    if (kind == FERRY_BUS_READABLE) {
        rank->readable = true;
        return;
    }
    rank->blocked = false;
    while ((node = ferry_list_pop(&rank->blocked_channels)))
        ferry_channel_wake(FERRY_CONTAINER(node, struct ferry_channel, blocked_node));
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

static void send_answer(struct ferry_rank *rank)
{
    rank->answer_waits = !ferry_rank_report(rank, &rank->answer);
    if (rank->answer_waits)
        ferry_timer_start(&rank->answer_timer, &rank->core->retry_timers, rank->core->now_ns,
                          try_answer_again);
    else
        ferry_timer_stop(&rank->answer_timer);
}

void ferry_rank_answer(struct ferry_rank *rank, const struct ferry_report *report)
{
    rank->answer = *report;
    send_answer(rank);
}

void ferry_rank_address_datagram(const struct ferry_rank *rank, const struct ferry_address *peer,
                                 struct ferry_datagram *datagram)
{
    datagram->job_key = rank->job->key_node.key;
    datagram->from = rank->address;
    datagram->to_epoch = ferry_address_epoch(peer);
    datagram->to_rank = ferry_address_rank(peer);
}

static void wake_fence_waiters(struct ferry_rank *rank)
{
    struct ferry_list *node;

    while ((node = ferry_list_pop(&rank->fence_waiters)))
        ferry_channel_wake(FERRY_CONTAINER(node, struct ferry_channel, fence_node));
    if (!ferry_list_empty(&rank->dying_regions))
        ferry_rank_wake(rank);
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
    }
    if (!rank->fence_wanted && rank->fenced == rank->fence_issued)
        ferry_list_remove(&rank->fencing_node);
}

/* Windows come first: opening one may move the pages, which the fabric must then pin. */
static bool open_pools(struct ferry_rank *rank)
{
    struct ferry_core *core = rank->core;
    const uint64_t size = ferry_job_pool_bytes(core);

    for (uint32_t side = 0; side < FERRY_POOL_SIDES && !core->bus->in_process; side++) {
        struct ferry_job_pool *pool = &rank->job->pools[side];
        const uint32_t access =
            side == FERRY_POOL_OUT ? FERRY_MEMORY_REMOTE_READ : FERRY_MEMORY_LOCAL_WRITE;
        struct ferry_bus_window *window;

        if (core->bus->ops->window_open(core->bus, rank->endpoint, pool->bytes, size, true,
                                        &window))
            return false;
        rank->pool_windows[side] = window->offset;
        if (!pool->memory &&
            core->fabric->ops->memory_register(core->fabric, rank->job->domain, pool->bytes,
                                               core->config.pool_size, access, &pool->memory))
            return false;
    }
    return true;
}

static void welcome(struct ferry_rank *rank, const struct ferry_command *hello)
{
    struct ferry_core *core = rank->core;
    struct ferry_report report = {
        .type = FERRY_REPORT_WELCOME,
        .address = rank->address,
        .inline_size = core->config.inline_size,
        .segment_size = core->config.segment_size,
        .eager_completion = core->config.eager_completion,
    };

    if (hello->version != FERRY_BUS_VERSION) {
        report.status = FERRY_PROTOCOL;
    } else {
        rank->label = hello->label;
        report.queue_depth = ferry_min32(hello->queue_depth, core->config.queue_depth);
        report.message_depth = ferry_min32(hello->message_depth, core->config.message_depth);
        rank->queue_depth = report.queue_depth;
        rank->message_depth = report.message_depth;
        rank->job = ferry_job_hold(core, hello->job_key);
        if (!rank->job || !open_pools(rank))
            report.status = FERRY_NO_RESOURCES;
    }
    ferry_rank_answer(rank, &report);
    if (report.status != FERRY_OK) {
        FERRY_MARK(core, rank_refused);
        ferry_rank_break(rank);
    }
}

/* Returns false if the rank broke the protocol. */
static bool obey(struct ferry_rank *rank, const struct ferry_command *command)
{
    if ((command->type == FERRY_COMMAND_HELLO) != (rank->job == NULL))
        return false;
    switch (command->type) {
    case FERRY_COMMAND_POST:
        return ferry_operations_post(rank, command);
    case FERRY_COMMAND_HELLO:
        welcome(rank, command);
        return true;
    case FERRY_COMMAND_REGISTER:
        return ferry_region_register(rank, command);
    case FERRY_COMMAND_DEREGISTER:
        return ferry_region_deregister(rank, command->handle);
    case FERRY_COMMAND_CONNECT:
    case FERRY_COMMAND_ACCEPT:
    case FERRY_COMMAND_REJECT:
    case FERRY_COMMAND_CLOSE:
        return ferry_handshake_command(rank, command);
    default:
        return ferry_mailbox_command(rank, command);
    }
}

static void read_commands(struct ferry_rank *rank)
{
    struct ferry_core *core = rank->core;
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];
    struct ferry_command command;

    for (uint32_t turn = 0; rank->readable && !rank->answer_waits && !rank->broken; turn++) {
        if (turn == COMMANDS_PER_TURN) {
            ferry_rank_wake(rank);
            return;
        }

        const int length = core->bus->ops->receive(core->bus, rank->endpoint, bytes);

        if (length == -EAGAIN) {
            rank->readable = false;
        } else if (length == -ECONNRESET) {
            rank->broken = true;
        } else if (length < 0 || !ferry_command_decode(bytes, (uint32_t)length, &command) ||
                   !obey(rank, &command)) {
            FERRY_COUNT(core, bad_commands);
            FERRY_MARK(core, bad_command);
            rank->broken = true;
        }
    }
}

/* Disconnecting drains the bus, so every fence has as good as passed. */
static void hang_up(struct ferry_rank *rank)
{
    if (!rank->endpoint)
        return;
    rank->core->bus->ops->disconnect(rank->core->bus, rank->endpoint);
    rank->endpoint = NULL;
    rank->fenced = UINT64_MAX;
    ferry_list_remove(&rank->fencing_node);
    ferry_timer_stop(&rank->answer_timer);
}

static void drop(struct ferry_rank *rank)
{
    if (rank->open_channels)
        FERRY_MARK(rank->core, rank_lost_with_channels);
    hang_up(rank);
    ferry_mailbox_destroy(rank);
    FERRY_LIST_EACH(node, &rank->channels) {
        struct ferry_channel *channel = FERRY_CONTAINER(node, struct ferry_channel, rank_node);

        ferry_channel_fail(channel, FERRY_LINK_LOST);
        ferry_channel_wake(channel);
    }
}

void ferry_rank_destroy(struct ferry_rank *rank)
{
    struct ferry_core *core = rank->core;

    hang_up(rank);
    FERRY_LIST_EACH(node, &rank->channels)
        ferry_channel_destroy(FERRY_CONTAINER(node, struct ferry_channel, rank_node));
    ferry_mailbox_destroy(rank);
    ferry_regions_destroy(rank);
    ferry_table_free(&rank->slots, core->allocator);
    if (rank->job)
        ferry_job_release(core, rank->job);
    ferry_list_remove(&rank->ready_node);
    ferry_table_remove(&core->ranks, rank->id);
    FERRY_DELETE(core->allocator, rank);
}

void ferry_rank_serve(struct ferry_rank *rank)
{
    if (!rank->broken) {
        if (rank->answer_waits)
            send_answer(rank);
        read_commands(rank);
        if (!ferry_list_empty(&rank->dying_regions))
            ferry_regions_report(rank);
        if (rank->mailbox)
            ferry_mailbox_report(rank->mailbox);
    }
    if (!rank->broken)
        return;
    if (rank->endpoint)
        drop(rank);
    if (ferry_list_empty(&rank->channels))
        ferry_rank_destroy(rank);
}
