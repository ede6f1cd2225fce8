#include "core/proxy/connect.h"

#include <errno.h>

#include "core/link/handshake.h"
#include "core/protocol/names.h"
#include "core/proxy/notice.h"
#include "util/assert.h"

static void keep_greeting(struct ferry_channel *channel, const uint8_t *bytes, uint32_t length)
{
    memcpy(channel->greeting->bytes, bytes, length);
    channel->greeting->length = (uint16_t)length;
}

static void answer_closed(struct ferry_rank *rank, uint32_t slot, enum ferry_status status,
                          enum ferry_resource resource)
{
    const struct ferry_report report = {
        .type = FERRY_REPORT_CLOSED, .status = (uint8_t)status, .handle = slot, .value = resource};

    if (status == FERRY_NO_RESOURCES)
        ferry_count_shortage(&rank->core->transport, resource);
    ferry_rank_answer(rank, &report);
}

static bool is_full(const struct ferry_rank *rank)
{
    return rank->channel_count >= 2 * rank->core->config.connection_limit;
}

/* Returns 0, -EEXIST, or -ENOMEM after telling the rank. The channel is failed unless it is 0. */
static int take_slot(struct ferry_channel *channel, const struct ferry_command *command)
{
    struct ferry_rank *rank = channel->rank;
    struct ferry_store *store = channel->initiator ? &rank->operations : &rank->receives;
    int error = -ENOMEM;

    if (ferry_store_join(store, rank->core->allocator)) {
        error = ferry_table_place(&rank->slots, rank->core->allocator, command->handle, channel);
        if (error)
            ferry_store_leave(store);
    }
    if (error) {
        FERRY_MARK(rank->core, channel_refused);
        ferry_channel_fail(channel, FERRY_NO_RESOURCES);
        answer_closed(rank, command->handle, FERRY_NO_RESOURCES, FERRY_RESOURCE_MEMORY);
        return error;
    }
    if (channel->slot)
        ferry_table_remove(&rank->requests, channel->slot);
    channel->slot = command->handle;
    channel->has_slot = true;
    keep_greeting(channel, command->payload.bytes, command->payload.length);
    return 0;
}

static void ask_over_link(struct ferry_channel *channel, const struct ferry_address *peer)
{
    struct ferry_link *link;
    enum ferry_resource lacking = FERRY_RESOURCE_MEMORY;
    const enum ferry_status status = ferry_link_get(&channel->job->share, peer, &link, &lacking);

    if (status && status != FERRY_NO_RESOURCES)
        ferry_channel_fail(channel, status);
    else if (status || ferry_channel_join_link(channel, ferry_mux_of(link), 0))
        ferry_channel_fail_for_want(channel, lacking);
    else
        ferry_channel_send_control(channel, FERRY_ENTRY_CONNECT);
    if (!channel->mux)
        ferry_notice_failure(channel->rank, FERRY_NOTICE_CHANNEL_FAILED, peer,
                             (enum ferry_status)channel->status, lacking);
}

static bool connect(struct ferry_rank *rank, const struct ferry_command *command)
{
    struct ferry_channel *channel = is_full(rank) ? NULL : ferry_channel_create(rank->job, true);

    if (!channel) {
        const enum ferry_resource resource =
            is_full(rank) ? FERRY_RESOURCE_CONNECTIONS : FERRY_RESOURCE_MEMORY;

        ferry_notice_failure(rank, FERRY_NOTICE_CHANNEL_FAILED, &command->peer, FERRY_NO_RESOURCES,
                             resource);
        answer_closed(rank, command->handle, FERRY_NO_RESOURCES, resource);
        return true;
    }

    struct ferry_initiator *initiator = ferry_initiator_of(channel);

    channel->first_number = rank->core->config.first_sequence;
    initiator->posted = initiator->completed = initiator->finished = channel->first_number;
    initiator->immediates = FERRY_IMMEDIATE_WINDOW;
    initiator->peer_hash = ferry_address_hash(&command->peer);
    initiator->peer_rank = ferry_address_rank(&command->peer);
    ferry_channel_join_rank(channel, rank);

    const int error = take_slot(channel, command);

    if (!error)
        ask_over_link(channel, &command->peer);
    else
        ferry_notice_failure(rank, FERRY_NOTICE_CHANNEL_FAILED, &command->peer, FERRY_NO_RESOURCES,
                             FERRY_RESOURCE_MEMORY);
    return error != -EEXIST;
}

static void open_channel(struct ferry_channel *channel)
{
    FERRY_COUNT(channel->job->core, channels_opened);
    ferry_channel_note(channel, FERRY_HISTORY_CONNECTED, channel->first_number, 0, 0);
    channel->state = FERRY_CHANNEL_OPEN;
    channel->owes_rank_news = true;
    ferry_channel_wake(channel);
}

static bool answer_request(struct ferry_rank *rank, const struct ferry_command *command)
{
    struct ferry_channel *channel = ferry_table_find(&rank->requests, command->request);
    const bool waits = channel && channel->state == FERRY_CHANNEL_REQUESTED;

    if (command->type == FERRY_COMMAND_REJECT) {
        if (waits && command->status) {
            FERRY_MARK(rank->core, request_rejected);
            keep_greeting(channel, command->payload.bytes, command->payload.length);
            channel->resource = command->resource;
            ferry_channel_fail(channel, (enum ferry_status)command->status);
        }
        return command->status != FERRY_OK;
    }
    if (!waits) {
        FERRY_MARK(rank->core, request_withdrawn);
        answer_closed(rank, command->handle, FERRY_DISCONNECTED, FERRY_RESOURCE_MEMORY);
        return true;
    }

    const int error = take_slot(channel, command);

    if (!error) {
        open_channel(channel);
        ferry_channel_send_control(channel, FERRY_ENTRY_ACCEPT);
    }
    return error != -EEXIST;
}

bool ferry_connect_command(struct ferry_rank *rank, const struct ferry_command *command)
{
    if (command->type == FERRY_COMMAND_CONNECT)
        return connect(rank, command);
    if (command->type != FERRY_COMMAND_CLOSE)
        return answer_request(rank, command);

    struct ferry_channel *channel = ferry_table_find(&rank->slots, command->handle);

    if (channel && channel->initiator && channel->state == FERRY_CHANNEL_OPEN) {
        ferry_initiator_of(channel)->wants_close = true;
        ferry_channel_wake(channel);
    } else if (channel) {
        ferry_channel_fail(channel, FERRY_DISCONNECTED);
    }
    return true;
}

/* How this end's reason reads from the other. */
static uint8_t status_for_peer(uint8_t status)
{
    if (status == FERRY_LOCAL_ACCESS)
        return FERRY_REMOTE_ACCESS;
    return status == FERRY_REMOTE_ACCESS ? FERRY_LINK_LOST : status;
}

static void add_greeting(const struct ferry_channel *channel, struct ferry_entry *entry,
                         uint8_t *greeting)
{
    entry->flags = FERRY_ENTRY_INLINE;
    entry->length = channel->greeting->length;
    entry->check = channel->rank ? channel->id : 0; /* Says whether the label is known. */
    entry->offset = channel->rank ? channel->rank->label : 0;
    memcpy(greeting, channel->greeting->bytes, entry->length);
}

static void compose_close(const struct ferry_channel *channel, struct ferry_entry *entry,
                          uint8_t *greeting)
{
    entry->status = status_for_peer(channel->status);
    entry->immediate = channel->resource;
    if (channel->initiator)
        return;
    entry->operation = ferry_target_of(channel)->next_number;
    if (channel->status == FERRY_REJECTED && channel->greeting)
        add_greeting(channel, entry, greeting);
}

void ferry_control_compose(struct ferry_channel *channel, struct ferry_entry *entry,
                           uint8_t *greeting)
{
    struct ferry_target *target = ferry_target_of(channel);

    FERRY_ASSERT(channel->due);
    *entry = (struct ferry_entry){.kind = (uint8_t)__builtin_ctz(channel->due)};
    channel->due &= (uint16_t)(channel->due - 1);
    switch (entry->kind) {
    case FERRY_ENTRY_CONNECT:
        entry->region = ferry_initiator_of(channel)->peer_rank;
        entry->operation = channel->first_number;
        add_greeting(channel, entry, greeting);
        break;
    case FERRY_ENTRY_ACCEPT:
        add_greeting(channel, entry, greeting);
        break;
    case FERRY_ENTRY_ERROR:
        entry->status = channel->blame == FERRY_TOO_LONG ? FERRY_TOO_LONG : FERRY_REMOTE_ACCESS;
        entry->operation = channel->blamed;
        break;
    case FERRY_ENTRY_ADVERT:
        entry->total = target->receives_to_advertise;
        entry->immediate = target->immediates_to_advertise;
        target->receives_to_advertise = 0;
        target->immediates_to_advertise = 0;
        break;
    default:
        compose_close(channel, entry, greeting);
    }
}

void ferry_control_taken(const struct ferry_segment *segment)
{
    struct ferry_channel *channel = segment->channel;

    if (segment->kind == FERRY_ENTRY_CONNECT)
        ferry_initiator_of(channel)->connect_taken = true;
    else if (segment->kind == FERRY_ENTRY_ACCEPT)
        ferry_channel_drop_greeting(channel);
    else if (segment->kind != FERRY_ENTRY_ADVERT && !channel->initiator)
        ferry_target_of(channel)->peer_knows = true;
}

void ferry_control_lost(const struct ferry_segment *segment)
{
    struct ferry_channel *channel = segment->channel;
    struct ferry_target *target = ferry_target_of(channel);

    if (segment->kind == FERRY_ENTRY_ADVERT) {
        if (channel->state != FERRY_CHANNEL_OPEN)
            return;
        target->receives_to_advertise += (uint16_t)segment->position;
        target->immediates_to_advertise += (uint8_t)segment->length;
    }
    ferry_channel_send_control(channel, (enum ferry_entry_kind)segment->kind);
}

/* Even a refusal needs a record, to send its CLOSE from. */
static int take_connect(struct ferry_mux *mux, const struct ferry_entry *entry,
                        const uint8_t *greeting)
{
    struct ferry_core *core = mux->core;
    struct ferry_rank *rank = ferry_table_find(&core->ranks, entry->region);
    struct ferry_channel *channel = ferry_channel_create(mux->job, false);
    const int error = channel ? ferry_channel_join_link(channel, mux, entry->channel) : -ENOMEM;

    if (error) {
        if (channel)
            ferry_channel_destroy(channel);
        return error == -EEXIST ? -EPROTO : error;
    }
    channel->peer_id = entry->check;
    channel->peer_label = entry->offset;
    channel->first_number = ferry_target_of(channel)->next_number = entry->operation;
    if (!rank || rank->job != mux->job || rank->broken) {
        ferry_channel_fail(channel, FERRY_UNREACHABLE);
    } else if (is_full(rank)) {
        ferry_channel_fail_for_want(channel, FERRY_RESOURCE_CONNECTIONS);
    } else if (!(channel->slot = ferry_table_add(&rank->requests, core->allocator, channel))) {
        ferry_channel_fail_for_want(channel, FERRY_RESOURCE_MEMORY);
    } else {
        ferry_channel_join_rank(channel, rank);
        keep_greeting(channel, greeting, entry->length);
        channel->owes_rank_news = true;
        ferry_channel_wake(channel);
    }
    return 0;
}

static void take_peer_greeting(struct ferry_initiator *initiator, const struct ferry_entry *entry,
                               const uint8_t *greeting)
{
    struct ferry_channel *channel = &initiator->channel;

    initiator->has_peer_greeting = true;
    channel->peer_id = entry->check;
    channel->peer_label = entry->offset;
    keep_greeting(channel, greeting, entry->length);
}

static void take_refusal(struct ferry_initiator *initiator, uint32_t number)
{
    if (!initiator->refused || !ferry_reached(number, initiator->refused_from))
        initiator->refused_from = number;
    initiator->refused = true;
}

static bool was_posted(const struct ferry_initiator *initiator, uint32_t number)
{
    return ferry_reached(initiator->posted, number + 1);
}

static bool take_advert(struct ferry_initiator *initiator, const struct ferry_entry *entry)
{
    if (entry->total > (uint32_t)FERRY_QUEUE_DEPTH_MAX - initiator->adverts ||
        entry->immediate > (uint32_t)FERRY_IMMEDIATE_WINDOW - initiator->immediates)
        return false;
    initiator->adverts += (uint16_t)entry->total;
    initiator->immediates += (uint16_t)entry->immediate;
    if (initiator->channel.staging) {
        ferry_channel_schedule(&initiator->channel);
    }
    return true;
}

static void take_close(struct ferry_channel *channel, const struct ferry_entry *entry,
                       const uint8_t *greeting)
{
    if (channel->state == FERRY_CHANNEL_CONNECTING)
        take_peer_greeting(ferry_initiator_of(channel), entry, greeting);
    if (channel->initiator)
        take_refusal(ferry_initiator_of(channel), entry->operation);
    else
        ferry_table_clear(&channel->mux->ends[FERRY_ANSWERING], channel->handle);
    if (channel->state < FERRY_CHANNEL_CLOSING)
        channel->resource = (uint8_t)entry->immediate;
    channel->peer_closed = true;
    /* Only this end's rank can reject, and the greeting that it holds is not that rank's. */
    ferry_channel_fail(channel, entry->status == FERRY_REJECTED && !channel->initiator
                                    ? FERRY_DISCONNECTED
                                    : (enum ferry_status)entry->status);
    ferry_channel_wake(channel);
}

static bool control_initiator(struct ferry_initiator *initiator, const struct ferry_entry *entry,
                              const uint8_t *greeting)
{
    struct ferry_channel *channel = &initiator->channel;

    if (entry->kind == FERRY_ENTRY_ERROR) {
        FERRY_MARK(channel->job->core, operation_refused_by_peer);
        take_refusal(initiator, entry->operation);
        ferry_channel_blame(channel, entry->operation, (enum ferry_status)entry->status);
        return was_posted(initiator, entry->operation);
    }
    if (channel->state >= FERRY_CHANNEL_CLOSING)
        return true;
    if (entry->kind == FERRY_ENTRY_ADVERT)
        return take_advert(initiator, entry);
    if (entry->kind != FERRY_ENTRY_ACCEPT || channel->state != FERRY_CHANNEL_CONNECTING)
        return false;
    take_peer_greeting(initiator, entry, greeting);
    open_channel(channel);
    return true;
}

int ferry_control_obey(struct ferry_inbound *in, const struct ferry_entry *entry,
                       const uint8_t *greeting)
{
    if (entry->kind == FERRY_ENTRY_SKIP)
        return 0;
    if (entry->kind == FERRY_ENTRY_CONNECT && in->side == FERRY_ANSWERING)
        return take_connect(in->mux, entry, greeting);

    struct ferry_channel *channel = ferry_table_find(&in->mux->ends[in->side], entry->channel);

    if (!channel || channel->peer_closed || channel->due & 1U << FERRY_ENTRY_CONNECT)
        return -EPROTO;
    if (entry->kind == FERRY_ENTRY_CLOSE) {
        take_close(channel, entry, greeting);
        return 0;
    }
    return channel->initiator && control_initiator(ferry_initiator_of(channel), entry, greeting)
               ? 0
               : -EPROTO;
}

/* A peer that closed the link in good order has said how much of the ring it took. */
static bool may_ask_again(const struct ferry_channel *channel)
{
    const struct ferry_link *link = &channel->mux->link;

    return channel->state == FERRY_CHANNEL_CONNECTING && link->may_retry &&
           (channel->due ||
            (link->status == FERRY_DISCONNECTED && !ferry_initiator_of(channel)->connect_taken));
}

void ferry_channel_lose_link(struct ferry_channel *channel)
{
    const struct ferry_link *link = &channel->mux->link;
    const bool asks_again = may_ask_again(channel);

    FERRY_ASSERT(!channel->uses);
    ferry_channel_leave_link(channel);
    if (asks_again) {
        FERRY_MARK(channel->job->core, connect_moved);
        ask_over_link(channel, &link->peer);
        return;
    }
    if (channel->state < FERRY_CHANNEL_CLOSING) {
        channel->resource = (uint8_t)link->resource;
        ferry_notice_channel_end(channel, link, link->status);
    }
    ferry_channel_fail(channel, link->status);
    ferry_channel_wake(channel);
}
