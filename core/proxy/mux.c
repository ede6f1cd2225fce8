#include "core/proxy/mux.h"

#include "core/link/handshake.h"
#include "core/link/lifecycle.h"
#include "core/proxy/connect.h"
#include "core/proxy/inbound.h"
#include "core/proxy/notice.h"
#include "core/proxy/outbound.h"

static size_t side_size(uint32_t places)
{
    return places * (sizeof(struct ferry_segment) + sizeof(struct ferry_arrival));
}

size_t ferry_mux_size(const struct ferry_config *config)
{
    return sizeof(struct ferry_mux) +
           FERRY_SIDES * side_size(ferry_power_of_two(config->ring_entries)) +
           (size_t)config->ring_entries * FERRY_ANSWER_SIZE;
}

size_t ferry_mux_payload_size(const struct ferry_config *config)
{
    return (size_t)ferry_power_of_two(config->ring_entries) * config->inline_size;
}

/* Once the link has opened, and its depth is known. */
static void start(struct ferry_mux *mux)
{
    const uint32_t places = mux->link.rings->mask + 1;
    uint8_t *tables = (uint8_t *)(mux + 1);

    for (enum ferry_side side = FERRY_INITIATING; side < FERRY_SIDES; side++) {
        struct ferry_outbound *out = &mux->out[side];
        struct ferry_inbound *in = &mux->in[side];

        out->segments = (struct ferry_segment *)(void *)tables;
        out->mask = in->mask = places - 1;
        out->staged = out->issued = out->retired = out->entries_staged = out->rings->first;
        in->arrivals = (struct ferry_arrival *)(void *)(out->segments + places);
        in->fetched = in->delivered = in->settled = in->rings->first;
        tables += side_size(places);
    }
    for (uint32_t i = 0; i < mux->link.rings->depth; i++, tables += FERRY_ANSWER_SIZE) {
        struct ferry_queued_op *answer = (struct ferry_queued_op *)(void *)tables;

        answer->next = mux->free_answers;
        mux->free_answers = answer;
    }
    mux->started = true;
}

static bool is_busy(const struct ferry_mux *mux)
{
    bool busy = mux->closing || mux->answers_awaited;

    for (enum ferry_side side = FERRY_INITIATING; side < FERRY_SIDES; side++)
        busy |= mux->out[side].retired != mux->out[side].staged ||
                mux->link.rings[side].consumed != mux->link.rings[side].arrived;
    return busy;
}

/* To wait for a pool that its own slices pin is to wait for the peer. */
static bool is_working(const struct ferry_mux *mux)
{
    for (enum ferry_side side = FERRY_INITIATING; side < FERRY_SIDES; side++) {
        const struct ferry_outbound *out = &mux->out[side];

        if (mux->in[side].settled != mux->in[side].fetched + mux->in[side].examined ||
            out->unfilled || ferry_list_linked(&out->fence_waiter.node) ||
            (ferry_list_linked(&out->pool_waiter.node) &&
             ferry_pool_holder(&mux->job->pools[FERRY_POOL_OUT]) != &mux->link))
            return true;
    }
    return false;
}

/* Most turns have work for only one or two of the steps, so the others are not even called. */
static inline void serve_side(struct ferry_mux *mux, enum ferry_side side)
{
    struct ferry_outbound *out = &mux->out[side];

    if (out->retired != out->issued)
        ferry_outbound_retire(out);
    if (mux->link.rings[side].consumed != mux->link.rings[side].arrived)
        ferry_inbound_advance(&mux->in[side]);
    if ((!ferry_list_empty(&out->ready) || !ferry_list_empty(&out->bulk) || out->unfilled ||
         ferry_list_linked(&out->pool_waiter.node)) &&
        mux->link.state == FERRY_LINK_OPEN)
        ferry_outbound_stage(out);
    if (out->issued != out->staged)
        ferry_outbound_issue(out);
}

static void serve_open(struct ferry_mux *mux)
{
    struct ferry_link *link = &mux->link;

    if (mux->generation != link->generation) {
        ferry_outbound_rewind(&mux->out[FERRY_INITIATING]);
        ferry_outbound_rewind(&mux->out[FERRY_ANSWERING]);
        mux->generation = link->generation;
    }
    if (!mux->exposed && mux->closing)
        ferry_link_restart_if_silent(link);
    mux->exposed = true;
    /* The sides share the send queue, so they take turns to go first. */
    mux->answers_first = !mux->answers_first;
    link->awaits_writes = link->peer_embedded; /* Direct writes end with their completion. */
    ferry_link_begin_turn(link);
    if (mux->answers_first)
        serve_side(mux, FERRY_ANSWERING);
    serve_side(mux, FERRY_INITIATING);
    if (!mux->answers_first)
        serve_side(mux, FERRY_ANSWERING);
    link->working = is_working(mux);
    link->busy = link->working || is_busy(mux);
    ferry_link_end_turn(link);
}

static void leave_pool_lines(struct ferry_mux *mux)
{
    for (enum ferry_side side = FERRY_INITIATING; side < FERRY_SIDES; side++) {
        ferry_slice_leave_line(mux->job, FERRY_POOL_OUT, &mux->out[side].pool_waiter);
        ferry_slice_leave_line(mux->job, FERRY_POOL_IN, &mux->in[side].pool_waiter);
    }
}

static bool revoke(struct ferry_mux *mux)
{
    const bool requests = ferry_outbound_revoke(&mux->out[FERRY_INITIATING]);
    const bool answers = ferry_outbound_revoke(&mux->out[FERRY_ANSWERING]);

    return requests && answers;
}

static void serve_paused(struct ferry_mux *mux)
{
    if (!mux->cut) {
        ferry_inbound_cut(&mux->in[FERRY_INITIATING]);
        ferry_inbound_cut(&mux->in[FERRY_ANSWERING]);
        mux->cut = true;
    }
    if (!revoke(mux))
        return;
    mux->cut = false;
    mux->exposed = false;
    FERRY_LIST_EACH(node, &mux->channels) {
        struct ferry_channel *channel = FERRY_CONTAINER(node, struct ferry_channel, mux_node);

        if (channel->state == FERRY_CHANNEL_CLOSING)
            ferry_channel_wake(channel);
    }
    ferry_link_resume(&mux->link);
}

static void free_tables(struct ferry_mux *mux)
{
    for (enum ferry_side side = FERRY_INITIATING; side < FERRY_SIDES; side++) {
        ferry_list_remove(&mux->out[side].fence_waiter.node);
        ferry_list_remove(&mux->in[side].fence_waiter.node);
        ferry_list_remove(&mux->in[side].hazard_waiter.node);
        ferry_table_free(&mux->ends[side], mux->core->allocator);
        mux->ends[side] = (struct ferry_table){0};
    }
}

static void serve_ended(struct ferry_mux *mux)
{
    if (mux->started) {
        if (!ferry_inbound_discard(&mux->in[FERRY_INITIATING]) ||
            !ferry_inbound_discard(&mux->in[FERRY_ANSWERING]) || !revoke(mux))
            return;
        ferry_outbound_discard(&mux->out[FERRY_INITIATING]);
        ferry_outbound_discard(&mux->out[FERRY_ANSWERING]);
    }
    ferry_notice_link_end(mux);
    FERRY_LIST_EACH(node, &mux->channels)
        ferry_channel_lose_link(FERRY_CONTAINER(node, struct ferry_channel, mux_node));
    free_tables(mux);
    ferry_link_release(&mux->link);
}

/* The job has left this core. A peer that is not running learns of it from the link's end alone. */
static void close_unneeded(struct ferry_mux *mux)
{
    enum ferry_status status = FERRY_DISCONNECTED;

    if (mux->link.users && mux->exposed) {
        ferry_link_restart_if_silent(&mux->link);
        return;
    }
    FERRY_LIST_EACH(node, &mux->channels) {
        if (FERRY_CONTAINER(node, struct ferry_channel, mux_node)->status != FERRY_DISCONNECTED)
            status = FERRY_LINK_LOST;
    }
    ferry_link_close(&mux->link, status);
}

void ferry_mux_serve(struct ferry_link *link)
{
    struct ferry_mux *mux = ferry_mux_of(link);

    if (link->opened && !mux->started)
        start(mux);
    if (link->state == FERRY_LINK_OPEN)
        serve_open(mux);
    else
        leave_pool_lines(mux);
    if (link->state == FERRY_LINK_OPEN && mux->job->ranks)
        return;
    if (link->state == FERRY_LINK_PAUSED)
        serve_paused(mux);
    /* What a restart has kept does not wait for the peer, and so holds no slice for long. */
    if (mux->started && link->state < FERRY_LINK_OPEN) {
        ferry_inbound_advance(&mux->in[FERRY_INITIATING]);
        ferry_inbound_advance(&mux->in[FERRY_ANSWERING]);
    }
    if (!mux->job->ranks && link->state < FERRY_LINK_CLOSING)
        close_unneeded(mux);
    if (link->state == FERRY_LINK_ENDED)
        serve_ended(mux);
    else if (link->state == FERRY_LINK_RELEASED)
        ferry_link_release(link);
}

void ferry_mux_abandon(struct ferry_link *link)
{
    struct ferry_mux *mux = ferry_mux_of(link);

    leave_pool_lines(mux);
    FERRY_LIST_EACH(node, &mux->channels) {
        struct ferry_channel *channel = FERRY_CONTAINER(node, struct ferry_channel, mux_node);

        ferry_channel_leave_link(channel);
        if (!channel->rank)
            ferry_channel_destroy(channel);
    }
    free_tables(mux);
    ferry_link_destroy(link);
}

bool ferry_mux_uses_region(const struct ferry_link *link, uint32_t region)
{
    const struct ferry_mux *mux = FERRY_CONTAINER(link, struct ferry_mux, link);

    for (enum ferry_side side = FERRY_INITIATING; mux->started && side < FERRY_SIDES; side++) {
        if (ferry_outbound_uses_region(&mux->out[side], region) ||
            ferry_inbound_uses_region(&mux->in[side], region))
            return true;
    }
    return false;
}
