/* One link's rings, credits, turns and timers, as docs/protocol.md gives them. */
#include <inttypes.h>

#include "sim/audit/state.h"
#include "util/timer.h"

enum {
    ENTRY_BYTES = 64,
    COUNT_MAX = 1023, /* In an immediate. */
    NO_REQUEST = 0,
    SOFT_REQUEST = 1,
    HARD_REQUEST = 2,
    TURNS_MAX = 3, /* That one channel may have while another waits for its own. */
    CLOSES_MAX = 32,
};

struct immediate {
    uint32_t entries;
    uint32_t side; /* The sender's. */
    uint32_t tail;
    uint32_t grant;
    uint32_t request;
};

static struct immediate read_immediate(uint32_t bits)
{
    return (struct immediate){bits & 511, bits >> 9 & 1, bits >> 10 & COUNT_MAX,
                              bits >> 20 & COUNT_MAX, bits >> 30};
}

static uint32_t place_size(const struct audit_qp *qp)
{
    return ENTRY_BYTES + (uint32_t)ferry_round_up(ferry_max32(qp->inline_size, 128), 64);
}

/* The end that initiates chooses where requests, and their answers, count from. */
static uint32_t first_sequence(const struct audit_qp *qp, uint32_t side)
{
    return side == FERRY_INITIATING ? qp->own.first_sequence : qp->peers.params.first_sequence;
}

void audit_link_agree(struct sim_audit *audit, struct audit_qp *qp)
{
    const struct audit_params *own = &qp->own;
    const struct audit_params *peers = &qp->peers.params;

    if (!qp->has_own || !qp->has_peers || qp->depth)
        return;
    qp->depth = ferry_min32(own->ring_entries, peers->ring_entries);
    qp->inline_size = ferry_min32(own->inline_size, peers->inline_size);
    qp->segment_size = ferry_min32(own->segment_size, peers->segment_size);
    qp->window = own->flags & peers->flags & FERRY_PARAMS_NO_CREDITS
                     ? 0
                     : ferry_min32(own->credit_window, peers->credit_window);
    audit_equal(audit, "link terms", "a queue pair's MTU", qp->path.mtu,
                ferry_min32(own->mtu, peers->mtu));
    audit_equal(audit, "link terms", "a queue pair's reads", qp->path.reads,
                ferry_min32(own->reads, peers->reads));
}

static struct audit_slot *slot_greeted_with(const struct sim_audit *audit, uint64_t greeting)
{
    FERRY_LIST_EACH(node, &audit->ranks) {
        const struct audit_rank *rank = audit_rank_of(node);

        for (uint32_t i = 0; i < rank->slots.count; i++) {
            if (rank->slots.items[i]->initiator && rank->slots.items[i]->greeting == greeting)
                return rank->slots.items[i];
        }
    }
    return NULL;
}

static struct audit_channel *channel_of(struct sim_audit *audit, struct audit_rings *rings,
                                        uint32_t handle)
{
    for (uint32_t i = rings->channels.count; i-- > 0;) {
        if (rings->channels.items[i].handle == handle)
            return &rings->channels.items[i];
    }

    struct audit_channel *channel = AUDIT_PUSH(audit, rings->channels);

    channel->handle = handle;
    return channel;
}

static void follow_control(struct sim_audit *audit, struct audit_rings *rings,
                           struct audit_channel *channel, const struct audit_entry *entry,
                           const uint8_t *bytes)
{
    const bool opens = entry->kind == FERRY_ENTRY_CONNECT || entry->kind == FERRY_ENTRY_ACCEPT;

    /* It has left the line to send this, and joins it at the back. */
    channel->last_seen = rings->segments.count;
    if (opens && !channel->open && ++rings->open_channels == 2)
        rings->shared_since = rings->segments.count;
    channel->open |= opens;
    if (entry->kind == FERRY_ENTRY_CLOSE) {
        rings->open_channels -= channel->open;
        *channel = rings->channels.items[--rings->channels.count];
    } else if (entry->kind == FERRY_ENTRY_CONNECT) {
        channel->first_operation = channel->next_operation = entry->operation;
        channel->slot = slot_greeted_with(
            audit, audit_hash(&(struct audit_bytes){bytes + ENTRY_BYTES, entry->length}));
        if (channel->slot)
            channel->slot->rings = rings;
    }
}

/* The most that one other channel has sent since then. */
static uint32_t longest_run(const struct audit_rings *rings, uint32_t since, uint32_t most)
{
    const struct audit_segment *segments = rings->segments.items;
    uint32_t longest = 0;

    for (uint32_t i = since; i + most < rings->segments.count && longest <= most; i++) {
        uint32_t count = 0;

        for (uint32_t j = i; j < rings->segments.count; j++)
            count += segments[j].channel == segments[i].channel;
        longest = ferry_max32(longest, count);
    }
    return longest;
}

/* A channel in the middle of an operation waits only for its turn. So does one with a plain write,
 * but the ring may have been full when that came. */
static void judge_turn(const struct sim_audit *audit, const struct audit_qp *qp,
                       const struct audit_rings *rings, const struct audit_channel *channel,
                       const struct audit_entry *entry)
{
    const struct audit_slot *slot = channel->slot;
    const uint32_t index = entry->operation - channel->first_operation;
    uint32_t since = channel->last_seen;
    uint32_t most = TURNS_MAX;

    if (!channel->under_way) {
        if (!slot || entry->operation != channel->next_operation || index >= slot->posts.count ||
            slot->posts.items[index].op != FERRY_OP_WRITE || slot->posts.items[index].fenced)
            return;
        since = ferry_max32(since, slot->posts.items[index].segments_before);
        most += qp->depth;
    }

    const uint32_t turns = longest_run(rings, since, most);

    if (turns > most)
        audit_find(audit, FERRY_FINDING_STALL, "starved on a link",
                   "let one connection send %u segments while another of the same link waited to "
                   "send one",
                   turns);
}

static void judge_window(const struct sim_audit *audit, const struct audit_qp *qp,
                         const struct audit_rings *rings)
{
    const uint64_t window = ferry_max64(4 * (uint64_t)qp->segment_size, 256 << 10);
    uint64_t bytes = 0;

    for (uint32_t i = rings->segments.count;
         i > rings->shared_since && rings->segments.items[i - 1].number >= rings->acked; i--)
        bytes += rings->segments.items[i - 1].length;
    if (rings->open_channels > 1 && bytes >= window)
        audit_find(audit, FERRY_FINDING_STALL, "starved on a link",
                   "sent a segment with %" PRIu64
                   " bytes under way on a link that connections share",
                   bytes);
}

static void follow_entry(struct sim_audit *audit, struct audit_qp *qp, struct audit_rings *rings,
                         const struct audit_entry *entry, const uint8_t *bytes)
{
    if (entry->kind == FERRY_ENTRY_SKIP)
        return;

    struct audit_channel *channel = channel_of(audit, rings, entry->channel);

    if (entry->kind >= FERRY_ENTRY_CONNECT) {
        follow_control(audit, rings, channel, entry, bytes);
        return;
    }
    /* Bytes that came in a command need no source. */
    if (entry->length && !(entry->flags & FERRY_ENTRY_INLINE) &&
        entry->total > audit->config->inline_size) {
        judge_turn(audit, qp, rings, channel, entry);
        judge_window(audit, qp, rings);
        *AUDIT_PUSH(audit, rings->segments) =
            (struct audit_segment){entry->channel, rings->sent, entry->length};
    }
    channel->last_seen = rings->segments.count;
    channel->under_way = entry->length && entry->position + entry->length < entry->total;
    channel->next_operation = entry->operation + 1;
}

static void judge_entry(struct sim_audit *audit, const struct audit_qp *qp,
                        const struct audit_entry *entry)
{
    const bool inlined = entry->flags & FERRY_ENTRY_INLINE;
    const bool last = entry->position + entry->length == entry->total;

    if (entry->kind >= FERRY_ENTRY_CONNECT)
        return;
    AUDIT_COUNT(audit, segments, 1);
    AUDIT_COUNT(audit, inline_segments, inlined);
    AUDIT_COUNT(audit, atomics, entry->kind == FERRY_ENTRY_RESULT && !qp->generation);
    if (!entry->length || !qp->depth)
        return;
    audit_equal(audit, "ring entry", "a segment's flag for inline", inlined,
                entry->total <= qp->inline_size);
    /* A proxy cuts a segment short only to align the next. */
    if (!inlined)
        audit_expect(audit, "ring entry", "a segment's length", entry->length,
                     last || !audit->bus ? 1 : qp->segment_size - 63, qp->segment_size);
}

static void send_entries(struct sim_audit *audit, struct audit_qp *qp, const struct ferry_wr *wr,
                         const struct immediate *immediate)
{
    struct audit_rings *rings = &qp->rings[immediate->side];
    struct audit_reader reader;
    struct audit_entry entry;

    for (uint32_t i = 0; i < immediate->entries; i++, rings->sent++) {
        const uint32_t at = i * place_size(qp);

        if (at + ENTRY_BYTES > wr->length || !audit_read_entry(&reader, wr->buffer + at, &entry))
            audit_find(audit, FERRY_FINDING_MISUSE, "ring entry", "sent a malformed ring entry");
        judge_entry(audit, qp, &entry);
        audit_entry_sent(audit, rings, &entry);
        if (!audit_follows(qp) || audit->world->garbage)
            continue;
        audit_equal(audit, "ring entry", "an entry's sequence", entry.sequence,
                    first_sequence(qp, immediate->side) + rings->sent);
        follow_entry(audit, qp, rings, &entry, wr->buffer + at);
    }
}

/* The tail may pass only what is well formed. */
static void judge_returned(const struct sim_audit *audit, const struct audit_qp *qp, uint32_t side,
                           uint32_t count)
{
    const uint32_t places = ferry_power_of_two(qp->depth);
    const uint8_t *ring = qp->ring_memory + (size_t)side * places * place_size(qp);
    struct audit_reader reader;
    struct audit_entry entry;

    for (uint32_t i = 0; i < count; i++) {
        const uint32_t sequence = first_sequence(qp, side) + qp->rings[side].returned + i;
        const bool sound =
            audit_read_entry(&reader, ring + (size_t)(sequence % places) * place_size(qp), &entry);
        const uint32_t most = entry.flags & FERRY_ENTRY_INLINE ? qp->inline_size : qp->segment_size;

        if (!sound || entry.sequence != sequence ||
            (entry.kind < FERRY_ENTRY_CONNECT && entry.length > most))
            audit_find(audit, FERRY_FINDING_MISUSE, "bad entry taken",
                       "consumed a malformed ring entry of kind %u, and kept the link", entry.kind);
        audit_entry_consumed(audit, &qp->rings[side], side, &entry);
    }
}

static uint32_t request_due(const struct sim_audit *audit, const struct audit_qp *qp,
                            uint32_t credits)
{
    if (!qp->window || credits > qp->window * audit->config->credit_soft_percent / 100)
        return NO_REQUEST;
    return credits > qp->window * audit->config->credit_hard_percent / 100 ? SOFT_REQUEST
                                                                           : HARD_REQUEST;
}

static void judge_immediate(const struct sim_audit *audit, const struct audit_qp *qp,
                            const struct immediate *immediate)
{
    const struct audit_rings *rings = &qp->rings[immediate->side];
    const uint32_t unreturned = rings->arrived - rings->returned;
    const bool lone = !immediate->entries;

    audit_expect(audit, "credits", "entries in one write", immediate->entries, 0,
                 qp->depth - (rings->sent - rings->acked));
    audit_expect(audit, "credits", "a tail", immediate->tail, 0, unreturned);
    audit_expect(audit, "credits", "a grant", immediate->grant, lone && qp->window, rings->owed);
    if (!lone && qp->window)
        audit_expect(audit, "credits", "credits spent", rings->spent, 0, qp->window - 1);
    if (qp->refused)
        return;

    const uint32_t kept =
        qp->window ? (unreturned - immediate->tail + COUNT_MAX - 1) / COUNT_MAX : 0;

    audit_equal(audit, "credits", "a grant", immediate->grant,
                lone || rings->request ? rings->owed - kept : 0);
    audit_equal(audit, "credits", "a request for credits", immediate->request,
                lone ? NO_REQUEST : request_due(audit, qp, qp->window - rings->spent - 1));
    if (lone && !immediate->tail)
        audit_equal(audit, "credits", "the request that a lone grant meets", rings->request,
                    HARD_REQUEST);
}

static bool waits_for_peer(const struct audit_qp *qp)
{
    return qp->rings[0].sent != qp->rings[0].acked || qp->rings[1].sent != qp->rings[1].acked;
}

void audit_link_send(struct sim_audit *audit, struct audit_qp *qp, const struct ferry_wr *wr)
{
    const struct immediate immediate = read_immediate(wr->immediate);
    struct audit_rings *rings = &qp->rings[immediate.side];
    const bool lone = !immediate.entries;

    audit->entries_returned += immediate.tail;
    AUDIT_COUNT(audit, entries_sent, immediate.entries);
    AUDIT_COUNT(audit, soft_credit_requests, immediate.request == SOFT_REQUEST);
    AUDIT_COUNT(audit, hard_credit_requests, immediate.request == HARD_REQUEST);
    AUDIT_COUNT(audit, piggybacked_grants, !lone && immediate.grant);
    AUDIT_COUNT(audit, lone_tails, lone && immediate.tail);
    AUDIT_COUNT(audit, pure_grants, lone && !immediate.tail);
    if (!waits_for_peer(qp) && !lone)
        qp->progress_ns = sim_now(audit->world);
    if (audit_follows(qp)) {
        judge_immediate(audit, qp, &immediate);
        /* Its own garbled tails could let the peer write over what it has yet to return. */
        if (audit->world->garbage && !audit->actor->tainted)
            judge_returned(audit, qp, immediate.side, immediate.tail);
    }
    /* After a restart the terms are the old ones, whatever garbage says. */
    if (qp->depth && !(qp->generation && audit->world->garbage))
        send_entries(audit, qp, wr, &immediate);
    rings->returned += immediate.tail;
    rings->owed -= immediate.grant;
    rings->spent += !lone && qp->window;
    audit->peaks.window_spent |= qp->window && rings->spent == qp->window;
    rings->request = immediate.grant ? NO_REQUEST : rings->request;
}

void audit_link_receive(struct sim_audit *audit, struct audit_qp *qp, uint32_t bits)
{
    const struct immediate immediate = read_immediate(bits);
    struct audit_rings *rings = &qp->rings[!immediate.side];

    qp->progress_ns = qp->immediate_ns = sim_now(audit->world);
    if (!audit_follows(qp) || qp->doomed)
        return;
    if (immediate.entries > qp->depth - (rings->arrived - rings->returned) ||
        immediate.tail > rings->sent - rings->acked || immediate.grant > rings->spent ||
        immediate.request > HARD_REQUEST ||
        (qp->window && (immediate.entries ? rings->owed == qp->window : !immediate.grant))) {
        /* A core counts what the device has refused as sent. */
        qp->doomed = !qp->refused;
        qp->lost = true;
        return;
    }
    rings->arrived += immediate.entries;
    rings->acked += immediate.tail;
    rings->spent -= immediate.grant;
    rings->owed += immediate.entries && qp->window;
    rings->request = ferry_max32(rings->request, immediate.request);
}

static uint64_t probe_tick(const struct sim_audit *audit)
{
    return ferry_max64(audit->config->stall_timeout_ns / 64, FERRY_TICK_MIN_NS);
}

void audit_link_close(struct sim_audit *audit, struct audit_qp *qp, enum ferry_status status)
{
    const uint64_t timeout_ns = audit->config->stall_timeout_ns;
    const uint64_t silence_ns = sim_now(audit->world) - qp->immediate_ns;
    const bool embedded = qp->peers.params.flags & FERRY_PARAMS_EMBEDDED;

    qp->closing = true;
    audit_expect(audit, "link timers", "CLOSE datagrams for one link", ++qp->closes, 0, CLOSES_MAX);
    if (status != FERRY_TIMED_OUT || !qp->immediate_ns || qp->closes > 1 || audit->world->garbage)
        return;
    AUDIT_COUNT(audit, stall_timeouts, 1);
    if (!timeout_ns || embedded || silence_ns < timeout_ns)
        audit_find(audit, FERRY_FINDING_COMPLETION, "early timeout",
                   "gave up on %s after %" PRIu64 " ns of silence, and stall_timeout is %" PRIu64,
                   embedded ? "a rank" : "a proxy", silence_ns, timeout_ns);
}

void audit_link_ran(const struct sim_audit *audit, const struct audit_qp *qp)
{
    const struct ferry_config *config = audit->config;
    const uint64_t now_ns = sim_now(audit->world);
    const uint64_t slack_ns = audit->world->times.pause_ns;

    if (qp->doomed && !qp->failed)
        audit_find(audit, FERRY_FINDING_MISUSE, "bad immediate taken",
                   "keeps a link whose peer sent counts that exceed what is outstanding");
    /* A core counts ticks, and has none while it is stopped. */
    if (!audit_follows(qp) || qp->closing || !qp->immediate_ns || audit->actor->resume_ns ||
        audit->world->garbage)
        return;
    if (config->stall_timeout_ns && waits_for_peer(qp) &&
        !(qp->peers.params.flags & FERRY_PARAMS_EMBEDDED) &&
        now_ns - qp->progress_ns > config->stall_timeout_ns + 8 * probe_tick(audit) + slack_ns)
        audit_find(audit, FERRY_FINDING_STALL, "late timeout",
                   "has waited for a silent proxy for %" PRIu64
                   " ns, and stall_timeout is %" PRIu64,
                   now_ns - qp->progress_ns, config->stall_timeout_ns);
    if (!audit->outstanding && !audit->refused && !audit->qp_failed &&
        now_ns - qp->used_ns > 2 * config->keepalive_ns + slack_ns)
        audit_find(audit, FERRY_FINDING_STALL, "late keepalive",
                   "has left a link untried for %" PRIu64 " ns, and keepalive is %" PRIu64,
                   now_ns - qp->used_ns, config->keepalive_ns);
}

void audit_link_at_rest(const struct sim_audit *audit, const struct audit_qp *qp)
{
    for (uint32_t side = 0; audit_follows(qp) && !qp->closing && side < FERRY_SIDES; side++) {
        const struct audit_rings *rings = &qp->rings[side];

        if (rings->sent != rings->acked || rings->arrived != rings->returned ||
            rings->channels.count)
            audit_find(audit, FERRY_FINDING_LEAK, "leftovers",
                       "has no connection left, yet a link has %u entries not returned to it, %u "
                       "not returned by it, and %u channels that it has not closed",
                       rings->sent - rings->acked, rings->arrived - rings->returned,
                       rings->channels.count);
    }
}
