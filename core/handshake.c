#include "core/handshake.h"

#include <errno.h>

#include "core/names.h"
#include "core/terms.h"
#include "core/watch.h"

enum {
    FAREWELL_TICKS = 64
}; /* A CLOSE goes at every second one. */

static struct ferry_channel *timer_channel(struct ferry_timer *timer)
{
    return FERRY_CONTAINER(timer, struct ferry_channel, timer);
}

static void start_ticks(struct ferry_channel *channel, void (*expire)(struct ferry_timer *timer))
{
    ferry_timer_start(&channel->timer, &channel->core->retry_timers, channel->core->now_ns, expire);
}

static void fill_datagram(const struct ferry_channel *channel, struct ferry_datagram *datagram)
{
    ferry_rank_address_datagram(channel->rank, &channel->peer, datagram);
    datagram->to_channel = channel->peer_id;
    datagram->from_channel = channel->id;
    datagram->nonce = channel->nonce;
    datagram->terms = channel->terms;
    datagram->status = (uint8_t)ferry_status_for_peer(channel->status);
    datagram->tail = channel->link.depth ? channel->link.consumed - channel->first_sequence : 0;
    if (datagram->type <= FERRY_DATAGRAM_REPLY || channel->status == FERRY_REJECTED)
        datagram->payload = (struct ferry_blob){channel->greeting, channel->greeting_length};
}

static bool send_due(struct ferry_sender *sender)
{
    struct ferry_channel *channel = FERRY_CONTAINER(sender, struct ferry_channel, sender);
    struct ferry_datagram datagram = {.type = (uint8_t)__builtin_ctz(channel->datagrams_due)};

    /* A handshake promises receives, which have to be posted first. */
    if (datagram.type <= FERRY_DATAGRAM_REPLY && ferry_receives_owed(channel->core) &&
        !channel->core->device_lost)
        return false;
    fill_datagram(channel, &datagram);
    if (!ferry_datagram_send(channel->core, channel->path, &datagram))
        return false;
    channel->datagrams_due &= channel->datagrams_due - 1;
    if (channel->datagrams_due)
        ferry_sender_wake(channel->core, sender);
    else if (channel->state == FERRY_CHANNEL_CLOSED)
        ferry_channel_wake(channel);
    return true;
}

void ferry_handshake_send(struct ferry_channel *channel, enum ferry_datagram_type type)
{
    channel->datagrams_due |= 1U << type;
    channel->sender.send = send_due;
    ferry_sender_wake(channel->core, &channel->sender);
}

static void handshake_tick(struct ferry_timer *timer)
{
    struct ferry_channel *channel = timer_channel(timer);

    if (++channel->ticks == FERRY_RETRY_TICKS) {
        FERRY_MARK(channel->core, handshake_timed_out);
        ferry_channel_fail(channel, FERRY_TIMED_OUT);
        return;
    }
    start_ticks(channel, handshake_tick);
    if (!ferry_retry_due(channel->ticks,
                         channel->rank->address_hash + channel->peer_hash + channel->id) ||
        channel->state == FERRY_CHANNEL_JOINING || channel->state == FERRY_CHANNEL_REQUESTED)
        return;
    FERRY_COUNT(channel->core, datagrams_resent);
    ferry_handshake_send(channel,
                         channel->initiator ? FERRY_DATAGRAM_REQUEST : FERRY_DATAGRAM_REPLY);
}

static void start_handshake(struct ferry_channel *channel)
{
    channel->ticks = 0;
    start_ticks(channel, handshake_tick);
}

static void open_channel(struct ferry_channel *channel)
{
    FERRY_COUNT(channel->core, channels_opened);
    ferry_channel_note(channel, FERRY_HISTORY_CONNECTED, 0, 0, 0);
    channel->state = FERRY_CHANNEL_OPEN;
    channel->owes_rank_news = true;
    ferry_watch_start(channel);
    ferry_channel_wake(channel);
}

void ferry_handshake_qp_connected(struct ferry_channel *channel)
{
    channel->qp_connected = true;
    if (channel->state == FERRY_CHANNEL_JOINING)
        ferry_handshake_send(channel, FERRY_DATAGRAM_READY);
    if (channel->state < FERRY_CHANNEL_OPEN && channel->peer_ready)
        open_channel(channel);
}

void ferry_handshake_peer_ready(struct ferry_channel *channel)
{
    channel->peer_ready = true;
    if (channel->state == FERRY_CHANNEL_ACCEPTED && channel->qp_connected)
        open_channel(channel);
}

static void linger_tick(struct ferry_timer *timer)
{
    struct ferry_channel *channel = timer_channel(timer);

    channel->silent_ns += channel->core->watch_timers.interval_ns;
    ferry_channel_wake(channel);
}

/* A target stays for as long as its REQUEST may be repeated, so as not to take it for a new one. */
bool ferry_handshake_lingers(struct ferry_channel *channel)
{
    struct ferry_core *core = channel->core;

    if (channel->says_farewell || channel->datagrams_due)
        return true;
    if (channel->initiator || !channel->rank->endpoint ||
        channel->silent_ns >= core->config.connect_timeout_ns)
        return false;
    if (!ferry_list_linked(&channel->timer.node))
        ferry_timer_start(&channel->timer, &core->watch_timers, core->now_ns, linger_tick);
    return true;
}

static void end_farewell(struct ferry_channel *channel, enum ferry_status status)
{
    ferry_channel_fail(channel, status);
    if (channel->says_farewell) {
        channel->says_farewell = false;
        channel->datagrams_due &= ~(1U << FERRY_DATAGRAM_CLOSE);
        if (!channel->datagrams_due)
            ferry_list_remove(&channel->sender.node);
        ferry_timer_stop(&channel->timer);
    }
    ferry_channel_wake(channel);
}

static void farewell_tick(struct ferry_timer *timer)
{
    struct ferry_channel *channel = timer_channel(timer);

    if (++channel->ticks == FAREWELL_TICKS) {
        FERRY_MARK(channel->core, farewell_unanswered);
        end_farewell(channel, channel->status);
        return;
    }
    start_ticks(channel, farewell_tick);
    if (channel->ticks % 2 == 0)
        ferry_handshake_send(channel, FERRY_DATAGRAM_CLOSE);
}

void ferry_handshake_say_farewell(struct ferry_channel *channel)
{
    if (channel->says_farewell)
        return;
    ferry_timer_stop(&channel->timer);
    channel->ticks = 0;
    channel->silent_ns = 0;
    channel->datagrams_due = 0;
    ferry_list_remove(&channel->sender.node);
    if (channel->twin || channel->core->device_lost)
        return;
    channel->says_farewell = true;
    ferry_handshake_send(channel, FERRY_DATAGRAM_CLOSE);
    start_ticks(channel, farewell_tick);
}

void ferry_handshake_close(struct ferry_channel *channel)
{
    if (channel->twin) {
        ferry_channel_fail(channel, FERRY_DISCONNECTED);
        return;
    }
    channel->status = FERRY_DISCONNECTED;
    channel->state = FERRY_CHANNEL_CLOSING;
    ferry_slice_leave_line(channel, FERRY_POOL_IN);
    ferry_link_abandon(channel);
    ferry_handshake_say_farewell(channel);
}

void ferry_handshake_forget(struct ferry_channel *channel)
{
    ferry_timer_stop(&channel->timer);
    ferry_list_remove(&channel->sender.node);
    if (!channel->initiator)
        ferry_hash_remove(&channel->core->targets_by_nonce, &channel->nonce_node);
}

static void keep_greeting(uint8_t *bytes, uint8_t *length, const struct ferry_blob *greeting)
{
    memcpy(bytes, greeting->bytes, greeting->length);
    *length = (uint8_t)greeting->length;
}

static void answer_closed(struct ferry_rank *rank, uint32_t slot, enum ferry_status status)
{
    const struct ferry_report report = {
        .type = FERRY_REPORT_CLOSED, .status = (uint8_t)status, .handle = slot};

    ferry_rank_answer(rank, &report);
}

/* Returns 0, -EEXIST, or -ENOMEM after telling the rank. The channel is failed unless it is 0. */
static int take_slot(struct ferry_channel *channel, const struct ferry_command *command)
{
    struct ferry_rank *rank = channel->rank;
    const int error =
        ferry_table_place(&rank->slots, rank->core->allocator, command->handle, channel);

    keep_greeting(channel->greeting, &channel->greeting_length, &command->payload);
    channel->slot = command->handle;
    channel->has_slot = !error;
    if (error) {
        ferry_channel_fail(channel, FERRY_NO_RESOURCES);
        answer_closed(rank, command->handle, FERRY_NO_RESOURCES);
    }
    return error;
}

static void go_on(struct ferry_channel *channel, enum ferry_status status,
                  enum ferry_datagram_type type)
{
    if (status) {
        FERRY_MARK(channel->core, channel_refused);
        ferry_channel_fail(channel, status);
    } else if (channel->twin) {
        struct ferry_channel *twin = channel->twin;

        twin->peer_id = channel->id;
        keep_greeting(twin->peer_greeting, &twin->peer_greeting_length,
                      &(struct ferry_blob){channel->greeting, channel->greeting_length});
        open_channel(twin);
        open_channel(channel);
    } else {
        ferry_handshake_send(channel, type);
        start_handshake(channel);
    }
}

static bool connect(struct ferry_rank *rank, const struct ferry_command *command)
{
    struct ferry_channel *channel = ferry_channel_create(rank, &command->peer, true);

    if (!channel) {
        answer_closed(rank, command->handle, FERRY_NO_RESOURCES);
        return true;
    }
    channel->nonce = rank->core->next_nonce++;

    const int error = take_slot(channel, command);

    if (!error)
        go_on(channel, ferry_terms_offer(channel), FERRY_DATAGRAM_REQUEST);
    return error != -EEXIST;
}

static bool answer_request(struct ferry_rank *rank, const struct ferry_command *command)
{
    struct ferry_channel *channel = ferry_table_find(&rank->core->channels, command->request);
    const bool waits =
        channel && channel->rank == rank && channel->state == FERRY_CHANNEL_REQUESTED;

    if (command->type == FERRY_COMMAND_REJECT) {
        if (waits && command->status) {
            FERRY_MARK(rank->core, request_rejected);
            keep_greeting(channel->greeting, &channel->greeting_length, &command->payload);
            ferry_channel_fail(channel, (enum ferry_status)command->status);
        }
        return command->status != FERRY_OK;
    }
    if (!waits) {
        FERRY_MARK(rank->core, request_withdrawn);
        answer_closed(rank, command->handle, FERRY_DISCONNECTED);
        return true;
    }

    const int error = take_slot(channel, command);

    if (!error) {
        channel->state = FERRY_CHANNEL_ACCEPTED;
        channel->owes_rank_news = false;
        go_on(channel, ferry_terms_accept(channel), FERRY_DATAGRAM_REPLY);
    }
    return error != -EEXIST;
}

bool ferry_handshake_command(struct ferry_rank *rank, const struct ferry_command *command)
{
    if (command->type == FERRY_COMMAND_CONNECT)
        return connect(rank, command);
    if (command->type != FERRY_COMMAND_CLOSE)
        return answer_request(rank, command);

    struct ferry_channel *channel = ferry_table_find(&rank->slots, command->handle);

    if (channel && channel->state < FERRY_CHANNEL_OPEN) {
        ferry_channel_fail(channel, FERRY_DISCONNECTED);
    } else if (channel) {
        channel->wants_close = true;
        ferry_outbound_halt(channel);
        ferry_channel_wake(channel);
    }
    return true;
}

static uint64_t nonce_key(const struct ferry_datagram *datagram)
{
    return ferry_hash_mix(ferry_address_hash(&datagram->from), datagram->nonce);
}

static bool is_for(const struct ferry_channel *channel, const struct ferry_rank *rank,
                   const struct ferry_datagram *datagram)
{
    return channel && channel->rank == rank && channel->nonce == datagram->nonce &&
           ferry_address_equal(&channel->peer, &datagram->from);
}

static struct ferry_channel *find_channel(const struct ferry_rank *rank,
                                          const struct ferry_datagram *datagram)
{
    const struct ferry_core *core = rank->core;
    struct ferry_channel *channel = ferry_table_find(&core->channels, datagram->to_channel);
    struct ferry_hash_node *node = NULL;

    if (datagram->to_channel)
        return is_for(channel, rank, datagram) ? channel : NULL;
    while ((node = ferry_hash_find(&core->targets_by_nonce, nonce_key(datagram), node))) {
        channel = FERRY_CONTAINER(node, struct ferry_channel, nonce_node);
        if (is_for(channel, rank, datagram))
            return channel;
    }
    return NULL;
}

/* Short of resources, it waits: the request will be repeated. */
static void take_request(struct ferry_rank *rank, const struct ferry_datagram *request)
{
    struct ferry_core *core = rank->core;
    struct ferry_channel *channel = ferry_channel_create(rank, &request->from, false);

    if (!channel)
        return;
    channel->nonce = request->nonce;
    channel->peer_id = request->from_channel;
    channel->peer_label = request->terms.label;
    channel->terms = request->terms;
    channel->owes_rank_news = true;
    keep_greeting(channel->peer_greeting, &channel->peer_greeting_length, &request->payload);
    ferry_hash_add(&core->targets_by_nonce, core->allocator, &channel->nonce_node,
                   nonce_key(request));
    start_handshake(channel);
    ferry_channel_wake(channel);
}

static void take_reply(struct ferry_channel *channel, const struct ferry_datagram *reply)
{
    channel->peer_id = reply->from_channel;
    channel->peer_ready = true;
    channel->state = FERRY_CHANNEL_JOINING;
    keep_greeting(channel->peer_greeting, &channel->peer_greeting_length, &reply->payload);

    const enum ferry_status status = ferry_terms_adopt(channel, &reply->terms);

    if (status)
        ferry_channel_fail(channel, status);
}

/* The last tail comes with it, since the queue pair may fail before the tail gets through. */
static void take_parting(struct ferry_channel *channel, const struct ferry_datagram *datagram)
{
    if (datagram->tail)
        channel->last_tail = datagram->tail;
    if (channel->state == FERRY_CHANNEL_CONNECTING) {
        channel->peer_id = datagram->from_channel;
        keep_greeting(channel->peer_greeting, &channel->peer_greeting_length, &datagram->payload);
    }
    end_farewell(channel, (enum ferry_status)datagram->status);
    if (datagram->type == FERRY_DATAGRAM_CLOSE)
        ferry_handshake_send(channel, FERRY_DATAGRAM_CLOSED);
}

static void take_live(struct ferry_channel *channel, const struct ferry_datagram *datagram)
{
    const bool open = channel->state == FERRY_CHANNEL_OPEN;

    if (datagram->type == FERRY_DATAGRAM_REPLY && channel->state == FERRY_CHANNEL_CONNECTING) {
        take_reply(channel, datagram);
    } else if (datagram->type == FERRY_DATAGRAM_REPLY && channel->initiator && open) {
        FERRY_MARK(channel->core, ready_repeated);
        ferry_handshake_send(channel, FERRY_DATAGRAM_READY);
    } else if (datagram->type == FERRY_DATAGRAM_READY && channel->state == FERRY_CHANNEL_ACCEPTED) {
        ferry_handshake_peer_ready(channel);
    } else if (datagram->type >= FERRY_DATAGRAM_PROBE && open) {
        ferry_watch_datagram(channel, datagram->type);
    } else {
        FERRY_COUNT(channel->core, datagrams_stale);
        FERRY_MARK(channel->core, handshake_duplicate);
    }
}

void ferry_handshake_datagram(struct ferry_core *core, struct ferry_rank *rank,
                              const struct ferry_datagram *datagram)
{
    struct ferry_channel *channel = rank ? find_channel(rank, datagram) : NULL;
    const bool is_request = datagram->type == FERRY_DATAGRAM_REQUEST;
    const bool is_answer = datagram->type == FERRY_DATAGRAM_CLOSED ||
                           datagram->type == FERRY_DATAGRAM_READY ||
                           datagram->type == FERRY_DATAGRAM_ALIVE;

    if (!channel && is_request && rank && rank->endpoint && !datagram->to_channel) {
        take_request(rank, datagram);
    } else if (!channel) {
        struct ferry_datagram answer = {.type = FERRY_DATAGRAM_CLOSED,
                                        .status = is_request ? FERRY_UNREACHABLE : FERRY_LINK_LOST};

        FERRY_COUNT(core, datagrams_stale);
        FERRY_MARK(core, datagram_for_no_channel);
        if (!is_answer)
            ferry_datagram_answer(core, datagram, &answer);
    } else if (datagram->type == FERRY_DATAGRAM_CLOSE || datagram->type == FERRY_DATAGRAM_CLOSED) {
        take_parting(channel, datagram);
    } else if (channel->state <= FERRY_CHANNEL_OPEN) {
        take_live(channel, datagram);
    } else if (!is_answer && !channel->says_farewell) {
        ferry_handshake_send(channel, FERRY_DATAGRAM_CLOSED);
    }
}
