/* A rank's life: attach, register, hand events to the links, deregister. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "harness/workload/state.h"

enum {
    EVENT_BATCH = 32,
    REFUSALS_MAX = 64, /* Of registration, before the rank gives this client up. */
};

void ferry_workload_attach(struct ferry_workload *workload, struct ferry_client *client)
{
    workload->client = client;
    workload->refusals = 0;
    workload->progress++;
    if (workload->phase == FERRY_WORKLOAD_DONE)
        return;
    workload->phase = FERRY_WORKLOAD_RUNNING;
    workload->stage = STAGE_ATTACHING;
}

static void finish(struct ferry_workload *workload)
{
    workload_memory_check(workload);
    workload->phase = FERRY_WORKLOAD_DONE;
    workload->progress++;
}

void ferry_workload_detach(struct ferry_workload *workload)
{
    workload->client = NULL;
    if (workload->phase == FERRY_WORKLOAD_DONE)
        return;
    workload->phase = FERRY_WORKLOAD_DETACHED;
    workload->exposed.region = workload->own.region = NULL;
    workload->exposed.retrying = workload->own.retrying = false;
    workload->message_sends = workload->message_receives = 0;
    workload->stepping = true;
    for (uint32_t number = 0; number < workload->link_count; number++) {
        workload->links[number].out.sends = 0;
        workload_link_sever(workload, &workload->links[number]);
    }
    workload->stepping = false;
}

static void lose_client(struct ferry_workload *workload, int error)
{
    if (workload->stage == STAGE_LOSING)
        return;
    workload_report(workload, error == -ECONNRESET ? VERDICT_FAILURE : VERDICT_SETUP_FAILURE,
                    "attachment", NULL, NULL, "%s: %s",
                    error == -ECONNRESET ? "its proxy is gone" : "it cannot attach and register",
                    strerror(-error));
    workload->stage = STAGE_LOSING;
    workload->progress++;
}

/* True once it is registered. A refusal is tried again. */
static bool hold(struct ferry_workload *workload, struct holding *holding)
{
    while (workload->stage == STAGE_REGISTERING) {
        int state = 0;

        if (!holding->region)
            state = ferry_client_register(workload->client, holding->start, holding->size,
                                          holding->access, &holding->region);
        if (!state)
            state = ferry_region_state(holding->region);
        if (!state || state == -EINPROGRESS)
            return !state;
        if (holding->retrying) {
            ferry_client_forget(workload->client, holding->region);
            holding->region = NULL;
            holding->retrying = false;
            continue;
        }
        workload->progress++;
        if (state == -ECONNRESET || ++workload->refusals == REFUSALS_MAX) {
            lose_client(workload, state);
            break;
        }
        workload_report(workload, VERDICT_SETUP_FAILURE, "registration", NULL, NULL,
                        "registering %zu bytes failed: %s", holding->size, strerror(-state));
        holding->retrying = holding->region;
        if (holding->region)
            ferry_client_deregister(workload->client, holding->region);
    }
    return false;
}

static bool let_go(struct ferry_workload *workload, struct holding *holding)
{
    if (holding->region && ferry_region_state(holding->region) == -ENOENT) {
        ferry_client_forget(workload->client, holding->region);
        holding->region = NULL;
    }
    return !holding->region;
}

static void start_up(struct ferry_workload *workload)
{
    if (workload->stage == STAGE_ATTACHING) {
        const int error = ferry_client_listen(workload->client, WORKLOAD_SERVICE);

        if (error) {
            lose_client(workload, error);
            return;
        }
        ferry_client_query(workload->client, &workload->capabilities);
        workload->stage = STAGE_REGISTERING;
        workload->progress++;
    }
    const bool exposed = hold(workload, &workload->exposed);

    if (!hold(workload, &workload->own) || !exposed)
        return;
    workload->stage = STAGE_WORKING;
    workload->progress++;
    for (uint32_t number = 0; number < workload->link_count; number++)
        workload_schedule(workload, &workload->links[number]);
}

void workload_schedule_peer(struct ferry_workload *workload, uint32_t peer)
{
    for (enum way way = WAY_FIRST; way < WAY_COUNT; way++) {
        struct link *link = workload_link(workload, peer, way);

        if (link)
            workload_schedule(workload, link);
    }
}

void workload_schedule_stopped(struct ferry_workload *workload)
{
    for (uint32_t i = 0; workload_only_stopped_left(workload) && i < workload->link_count; i++) {
        if (workload->links[i].state != LINK_CLOSED)
            workload_schedule(workload, &workload->links[i]);
    }
}

void workload_stop_taking_turns(struct ferry_workload *workload, const struct link *link)
{
    if (workload->takes_turns)
        workload_schedule_peer(workload, link->peer);
    workload->takes_turns = false;
}

static struct link *link_of(struct ferry_workload *workload, const struct ferry_event *event)
{
    const uint64_t number = (event->id >> 40) - 1;
    struct link *link = number < workload->link_count ? &workload->links[number] : NULL;

    if (link && link->connection == event->connection &&
        (link->connection || link->way == WAY_MESSAGES))
        return link;
    /* A connection that was rejected belongs to no link, and still has its last event. */
    if (event->kind != FERRY_EVENT_DISCONNECTED)
        workload_report(workload, VERDICT_COMPLETION, "unknown completion", link, NULL,
                        "an event of kind %d came with id 0x%" PRIx64
                        ", which is not open on that connection",
                        event->kind, event->id);
    return NULL;
}

/* Returns the link concerned, if any. */
static struct link *take_event(struct ferry_workload *workload, const struct ferry_event *event)
{
    if (event->kind == FERRY_EVENT_CONNECT_REQUEST) {
        workload_link_request(workload, event);
        return NULL;
    }
    if (event->kind == FERRY_EVENT_PROXY_LOST)
        return NULL; /* The client's state says the same. */
    struct link *link = link_of(workload, event);

    if (!link)
        return NULL;
    if (event->kind == FERRY_EVENT_DISCONNECTED)
        workload_link_disconnected(workload, link, event->status);
    else if (link->way == WAY_MESSAGES)
        workload_messages_complete(workload, link, event);
    else if (link->muted)
        return NULL;
    else if (event->kind == FERRY_EVENT_CONNECTED)
        workload_link_connected(workload, link);
    else if (event->kind == FERRY_EVENT_IMMEDIATE || event->op == FERRY_OP_RECEIVE)
        workload_target_notify(workload, link, event);
    else
        workload_source_complete(workload, link, event);
    ferry_list_append(&workload->due, &link->due);
    return link;
}

/* Returns whether more may be waiting. */
static bool take_events(struct ferry_workload *workload)
{
    struct ferry_event events[EVENT_BATCH];
    const uint32_t count =
        ferry_client_poll(workload->client, workload->now_ns, events, EVENT_BATCH);
    struct link *last = NULL;

    workload->progress += count;
    for (uint32_t i = 0; i < count && !workload->halted; i++) {
        struct link *link = take_event(workload, &events[i]);

        if (last && last != link)
            workload_note_landed(workload, last);
        last = link;
    }
    if (last)
        workload_note_landed(workload, last);
    return count == EVENT_BATCH;
}

static void advance_links(struct ferry_workload *workload)
{
    struct ferry_list *node;

    /* Those that have waited go first. */
    while (!ferry_list_empty(&workload->watch)) {
        struct link *link = FERRY_CONTAINER(workload->watch.previous, struct link, watch);

        ferry_list_remove(&link->watch);
        ferry_list_prepend(&workload->due, &link->due);
    }
    while (!workload->halted && (node = ferry_list_pop(&workload->due)))
        workload_link_advance(workload, FERRY_CONTAINER(node, struct link, due));
    if (workload->open_links || workload->halted)
        return;
    ferry_client_deregister(workload->client, workload->exposed.region);
    ferry_client_deregister(workload->client, workload->own.region);
    workload->stage = STAGE_DEREGISTERING;
    workload->progress++;
}

/* The stages other than work. */
static void change_stage(struct ferry_workload *workload)
{
    const bool unconnected = !ferry_client_connections(workload->client);
    const bool quiet = unconnected && !workload->message_receives &&
                       workload->message_sends == ferry_workload_stranded(workload);

    if (workload->stage == STAGE_LOSING) {
        /* A near rank's messages use its own core, so losing the proxy does not flush them. */
        if (quiet || (unconnected && workload->capabilities.role == FERRY_ROLE_NEAR))
            workload->phase = FERRY_WORKLOAD_LOST;
    } else if (workload->stage == STAGE_DEREGISTERING) {
        const bool exposed = let_go(workload, &workload->exposed);

        if (let_go(workload, &workload->own) && exposed && quiet)
            finish(workload);
    }
}

static void run(struct ferry_workload *workload)
{
    const int state = ferry_client_state(workload->client);

    if (state && state != -EINPROGRESS)
        lose_client(workload, state);
    if (!state && workload->stage < STAGE_WORKING)
        start_up(workload);
    if (workload->stage == STAGE_WORKING)
        advance_links(workload);
    if (workload->stage > STAGE_WORKING)
        change_stage(workload);
}

uint64_t ferry_workload_step(struct ferry_workload *workload, uint64_t now_ns)
{
    if (workload->halted || !workload->client)
        return FERRY_NEVER;
    workload->now_ns = now_ns;
    workload->wake_ns = FERRY_NEVER;
    workload->stepping = true;
    if (take_events(workload))
        workload->wake_ns = now_ns;
    if (workload->phase == FERRY_WORKLOAD_RUNNING && !workload->halted)
        run(workload);
    workload->stepping = false;
    if (workload->halted)
        return FERRY_NEVER;
    ferry_client_push(workload->client, now_ns);
    return ferry_min64(workload->wake_ns, ferry_client_deadline(workload->client));
}

enum ferry_workload_phase ferry_workload_phase(const struct ferry_workload *workload)
{
    return workload->phase;
}

const struct ferry_tally *ferry_workload_tally(const struct ferry_workload *workload)
{
    return &workload->tally;
}

uint64_t ferry_workload_progress(const struct ferry_workload *workload)
{
    return workload->progress;
}
