/* What ranks tell each other out of band. A note is its kind and its link's way, a byte each, two
 * spare bytes, a 32-bit value, and for some kinds a body. Numbers are little-endian. */
#include <errno.h>
#include <string.h>

#include "harness/workload/state.h"

enum {
    HEADER_SIZE = 8,
    KEY_SIZE = sizeof(struct ferry_key),

    HELLO_OFFSET = HEADER_SIZE,
    HELLO_REGION_SIZE = HELLO_OFFSET + 8,
    HELLO_KEY = HELLO_REGION_SIZE + 8,
    HELLO_CLOSED_KEY = HELLO_KEY + KEY_SIZE,
    HELLO_ADDRESS = HELLO_CLOSED_KEY + KEY_SIZE,
    HELLO_SIZE = HELLO_ADDRESS + sizeof(struct ferry_address),

    DOWN_BALANCE = HEADER_SIZE,
    DOWN_UNSURE = DOWN_BALANCE + 8,
    DOWN_SIZE = DOWN_UNSURE + 1,
};

static const uint8_t sizes[] = {
    [NOTE_READY] = HEADER_SIZE,     [NOTE_LANDED] = HEADER_SIZE,
    [NOTE_HELLO] = HELLO_SIZE,      [NOTE_LOAN] = HEADER_SIZE + KEY_SIZE,
    [NOTE_LOAN_USED] = HEADER_SIZE, [NOTE_FINISHED] = HEADER_SIZE,
    [NOTE_DOWN] = DOWN_SIZE,        [NOTE_DEAF] = HEADER_SIZE,
};

static void write_key(uint8_t *bytes, const struct ferry_region *region)
{
    struct ferry_key key;

    ferry_region_key(region, &key);
    memcpy(bytes, &key, sizeof(key));
}

static void write_body(const struct ferry_workload *workload, const struct link *link,
                       enum note_kind kind, uint8_t *note)
{
    struct ferry_address address;

    if (kind == NOTE_HELLO) {
        ferry_store64(note + HELLO_OFFSET,
                      (uint64_t)(link->in.lane.area - workload->exposed.start));
        ferry_store64(note + HELLO_REGION_SIZE, workload->exposed.size);
        write_key(note + HELLO_KEY, workload->exposed.region);
        write_key(note + HELLO_CLOSED_KEY, workload->own.region);
        ferry_client_address(workload->client, &address);
        memcpy(note + HELLO_ADDRESS, &address, sizeof(address));
    } else if (kind == NOTE_LOAN) {
        write_key(note + HEADER_SIZE, link->in.lane.loan.region);
    } else if (kind == NOTE_DOWN) {
        ferry_store64(note + DOWN_BALANCE, link->out.counter_balance);
        note[DOWN_UNSURE] = link->out.counter_unsure;
    }
}

void workload_note(struct ferry_workload *workload, const struct link *link, enum note_kind kind,
                   uint32_t value)
{
    uint8_t note[FERRY_NOTE_MAX];

    if (link->gone)
        return;
    ferry_store64(note, (uint64_t)value << 32 | (uint64_t)link->way << 8 | kind);
    if (kind > NOTE_LANDED)
        write_body(workload, link, kind, note);
    workload->host->send(workload->host, workload->rank, link->peer, note, sizes[kind]);
}

static int take_landed(struct ferry_workload *workload, struct link *link, uint32_t landed)
{
    struct target *in = &link->in;

    if (landed < in->lane.landed || landed > in->lane.ready)
        return -EPROTO;
    in->lane.landed = landed;
    workload_target_progress(workload, link);
    if (workload->takes_turns)
        workload_schedule_peer(workload, link->peer);
    else if (!in->lane.has_next && in->retired == in->lane.drawn)
        workload_schedule(workload, link);
    return 0;
}

static int take_rare_note(struct ferry_workload *workload, struct link *link, const uint8_t *note)
{
    const uint32_t value = ferry_load32(note + 4);
    struct source *out = &link->out;
    struct lane *in = &link->in.lane;

    switch (note[0]) {
    case NOTE_HELLO:
        out->target_offset = ferry_load64(note + HELLO_OFFSET);
        out->target_size = ferry_load64(note + HELLO_REGION_SIZE);
        memcpy(&out->key, note + HELLO_KEY, KEY_SIZE);
        memcpy(&out->closed_key, note + HELLO_CLOSED_KEY, KEY_SIZE);
        memcpy(&link->address, note + HELLO_ADDRESS, sizeof(link->address));
        link->peer_greeted = true;
        break;
    case NOTE_LOAN:
        memcpy(&out->loan_key, note + HEADER_SIZE, KEY_SIZE);
        break;
    case NOTE_LOAN_USED:
        if (in->loan.state == LOAN_HELD) {
            in->loan.state = LOAN_USED;
            in->loan.due_ns = FERRY_NEVER; /* Until a step tells the time. */
        }
        break;
    case NOTE_FINISHED:
        link->peer_finished = true;
        break;
    case NOTE_DOWN:
        if (value < in->landed || value > in->ready)
            return -EPROTO;
        link->peer_down = true;
        link->in.posted = value;
        workload->counter_balance += ferry_load64(note + DOWN_BALANCE);
        workload->counter_unsure |= note[DOWN_UNSURE] != 0;
        workload_link_restart_if_down(workload, link);
        break;
    default:
        out->failed = true;
        break;
    }
    workload_schedule_peer(workload, link->peer);
    return 0;
}

int ferry_workload_deliver(struct ferry_workload *workload, uint32_t from, const uint8_t *note,
                           uint32_t length)
{
    if (from >= workload->plan->ranks || length < HEADER_SIZE || note[0] >= sizeof(sizes) ||
        length != sizes[note[0]] || note[1] >= WAY_COUNT)
        return -EPROTO;
    struct link *link = workload_link(workload, from, note[1]);

    if (!link)
        return -EPROTO;
    if (workload->halted || link->gone || link->state == LINK_CLOSED)
        return 0;
    if (note[0] == NOTE_LANDED)
        return take_landed(workload, link, ferry_load32(note + 4));
    if (note[0] != NOTE_READY)
        return take_rare_note(workload, link, note);
    link->out.lane.ready = ferry_load32(note + 4);
    workload_schedule(workload, link);
    return 0;
}

void ferry_workload_abandon(struct ferry_workload *workload, uint32_t peer, bool dead)
{
    workload->has_stopped_peer |= !dead;
    for (enum way way = WAY_FIRST; way < WAY_COUNT; way++) {
        struct link *link = workload_link(workload, peer, way);

        if (!link || link->state == LINK_CLOSED)
            continue;
        if (!link->peer_down && way == WAY_MESSAGES)
            link->in.posted = link->in.lane.ready;
        link->gone = true;
        workload->stopped_links += (uint32_t)!dead - link->stopped;
        link->stopped = !dead;
        workload_stop_taking_turns(workload, link);
        workload_link_restart_if_down(workload, link);
    }
    workload_schedule_peer(workload, peer);
    workload_schedule_stopped(workload);
    if (!ferry_list_empty(&workload->watch))
        workload->host->wake(workload->host, workload->rank);
}

void ferry_workload_distrust(struct ferry_workload *workload, uint32_t peer)
{
    workload->distrusts = true;
    for (enum way way = WAY_FIRST; way < WAY_COUNT; way++) {
        struct link *link = workload_link(workload, peer, way);

        if (link) {
            link->muted = true;
            workload->counter_unsure = true;
        }
    }
    ferry_workload_abandon(workload, peer, false);
}
