/* A rank's life: attach, register, hand events to the exchanges, deregister. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "harness/workload/state.h"

enum {
    EVENT_BATCH = 32,
    REFUSALS_MAX = 64, /* Of registration, before the rank gives this client up. */
    RETRY_BATCH = 8,
    RETRY_ALL_NS = 250000,
};

void ferry_workload_attach(struct ferry_workload *workload, struct ferry_client *client)
{
    if (workload->calls) {
        ferry_calls_attach(workload->calls, client);
        return;
    }
    workload->client = client;
    workload->refusals = 0;
    workload->status.progress++;
    if (workload->status.phase == FERRY_WORKLOAD_DONE)
        return;
    workload->status.phase = FERRY_WORKLOAD_RUNNING;
    workload->stage = STAGE_ATTACHING;
}

static void finish(struct ferry_workload *workload)
{
    workload_memory_check(workload);
    workload->status.phase = FERRY_WORKLOAD_DONE;
    workload->status.progress++;
}

void ferry_workload_detach(struct ferry_workload *workload, const struct ferry_leftovers *leftovers)
{
    if (workload->calls) {
        ferry_calls_detach(workload->calls, leftovers);
        return;
    }
    workload->client = NULL;
    if (workload->status.phase == FERRY_WORKLOAD_DONE)
        return;
    workload->status.phase = FERRY_WORKLOAD_DETACHED;
    workload->exposed.region = workload->own.region = NULL;
    workload->exposed.retrying = workload->own.retrying = false;
    workload->message_sends = workload->stranded = workload->message_receives = 0;
    workload->stepping = true;
    for (uint32_t number = 0; number < workload->exchange_count; number++) {
        workload->exchanges[number].out.sends = 0;
        workload_exchange_sever(workload, &workload->exchanges[number]);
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
    workload->status.progress++;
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
        workload->status.progress++;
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
        workload->status.progress++;
    }
    const bool exposed = hold(workload, &workload->exposed);

    if (!hold(workload, &workload->own) || !exposed)
        return;
    workload->stage = STAGE_WORKING;
    workload->status.progress++;
    for (uint32_t number = 0; number < workload->exchange_count; number++)
        workload_schedule(workload, &workload->exchanges[number]);
}

static struct exchange *exchange_of(struct ferry_workload *workload,
                                    const struct ferry_event *event)
{
    const uint64_t number = (event->id >> 40) - 1;
    struct exchange *exchange =
        number < workload->exchange_count ? &workload->exchanges[number] : NULL;

    if (exchange && exchange->connection == event->connection &&
        (exchange->connection || exchange->way == WAY_MESSAGES))
        return exchange;
    /* A connection that was rejected belongs to no exchange, and still has its last event. */
    if (event->kind != FERRY_EVENT_DISCONNECTED)
        workload_report(workload, VERDICT_COMPLETION, "unknown completion", exchange, NULL,
                        "an event of kind %d came with id 0x%" PRIx64
                        ", which is not open on that connection",
                        event->kind, event->id);
    return NULL;
}

/* Returns the exchange concerned, if any. */
static struct exchange *take_event(struct ferry_workload *workload, const struct ferry_event *event)
{
    if (event->kind == FERRY_EVENT_CONNECT_REQUEST) {
        workload_exchange_request(workload, event);
        return NULL;
    }
    if (event->kind == FERRY_EVENT_PROXY_LOST)
        return NULL; /* The client's state says the same. */
    struct exchange *exchange = exchange_of(workload, event);

    if (!exchange)
        return NULL;
    if (event->kind == FERRY_EVENT_DISCONNECTED)
        workload_exchange_disconnected(workload, exchange, event->status);
    else if (exchange->way == WAY_MESSAGES)
        workload_messages_complete(workload, exchange, event);
    else if (exchange->muted)
        return NULL;
    else if (event->kind == FERRY_EVENT_CONNECTED)
        workload_exchange_connected(workload, exchange);
    else if (event->kind == FERRY_EVENT_IMMEDIATE || event->op == FERRY_OP_RECEIVE)
        workload_target_notify(workload, exchange, event);
    else
        workload_source_complete(workload, exchange, event);
    ferry_list_append(&workload->due, &exchange->due);
    return exchange;
}

/* Returns whether more may be waiting. */
static bool take_events(struct ferry_workload *workload)
{
    struct ferry_event events[EVENT_BATCH];
    const uint32_t count =
        ferry_client_poll(workload->client, workload->now_ns, events, EVENT_BATCH);
    struct exchange *last = NULL;

    workload->status.progress += count;
    for (uint32_t i = 0; i < count && !workload->halted; i++) {
        struct exchange *exchange = take_event(workload, &events[i]);

        if (last && last != exchange)
            workload_control_landed(workload, last);
        last = exchange;
    }
    if (last)
        workload_control_landed(workload, last);
    return count == EVENT_BATCH;
}

/* Thousands of exchanges may wait for one queue, so a step tries them only until a whole batch has
 * failed. That proves nothing about the rest, which all get a try if no further step comes. */
static void retry_refused(struct ferry_workload *workload)
{
    const bool all = workload->now_ns >= workload->retry_all_ns;
    uint32_t untried = workload->refused_count;
    uint32_t failures = 0;

    for (; untried && workload->refused_count && (all || failures < RETRY_BATCH); untried--) {
        struct exchange *exchange = FERRY_CONTAINER(workload->refused.next, struct exchange, watch);
        const uint64_t progress = workload->status.progress;

        if (workload->halted)
            return;
        workload_stop_awaiting_room(workload, exchange);
        workload_exchange_advance(workload, exchange);
        failures =
            exchange->awaits_room && workload->status.progress == progress ? failures + 1 : 0;
    }
    workload->retry_all_ns = untried ? workload->now_ns + RETRY_ALL_NS : FERRY_NEVER;
    workload->wake_ns = ferry_min64(workload->wake_ns, workload->retry_all_ns);
}

static void advance_exchanges(struct ferry_workload *workload)
{
    struct ferry_list *node;

    /* Those that have waited go first. */
    while (!ferry_list_empty(&workload->watch)) {
        struct exchange *exchange =
            FERRY_CONTAINER(workload->watch.previous, struct exchange, watch);

        ferry_list_remove(&exchange->watch);
        ferry_list_prepend(&workload->due, &exchange->due);
    }
    if (workload->alarm_count)
        workload_alarms_ring(workload);
    if (workload->refused_count)
        retry_refused(workload);
    while (!workload->halted && (node = ferry_list_pop(&workload->due)))
        workload_exchange_advance(workload, FERRY_CONTAINER(node, struct exchange, due));
    if (workload->alarm_count)
        workload->wake_ns = ferry_min64(workload->wake_ns, workload->alarms[0].due_ns);
    if (workload->open_exchanges || workload->halted)
        return;
    ferry_client_deregister(workload->client, workload->exposed.region);
    ferry_client_deregister(workload->client, workload->own.region);
    workload->stage = STAGE_DEREGISTERING;
    workload->status.progress++;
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
            workload->status.phase = FERRY_WORKLOAD_LOST;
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
        advance_exchanges(workload);
    if (workload->stage > STAGE_WORKING)
        change_stage(workload);
}

uint64_t ferry_workload_step(struct ferry_workload *workload, uint64_t now_ns)
{
    if (workload->halted || !workload->client)
        return workload->calls ? ferry_calls_step(workload->calls, now_ns) : FERRY_NEVER;
    workload->now_ns = now_ns;
    workload->wake_ns = FERRY_NEVER;
    workload->stepping = true;
    if (take_events(workload))
        workload->wake_ns = now_ns;
    if (workload->status.phase == FERRY_WORKLOAD_RUNNING && !workload->halted)
        run(workload);
    workload->stepping = false;
    if (workload->halted)
        return FERRY_NEVER;
    ferry_client_push(workload->client, now_ns);
    return ferry_min64(workload->wake_ns, ferry_client_deadline(workload->client));
}

enum ferry_workload_phase ferry_workload_phase(const struct ferry_workload *workload)
{
    return workload->status.phase;
}

const struct ferry_tally *ferry_workload_tally(const struct ferry_workload *workload)
{
    return &workload->status.tally;
}

uint64_t ferry_workload_progress(const struct ferry_workload *workload)
{
    return workload->status.progress;
}
