#include "runtime/ferryd/service.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "os/build.h"
#include "os/clock.h"
#include "os/memory.h"
#include "runtime/devices.h"
#include "runtime/ferryd/adapters.h"
#include "runtime/ferryd/boot.h"
#include "runtime/ferryd/bus_split.h"
#include "runtime/ferryd/log.h"
#include "runtime/ferryd/notices.h"
#include "runtime/ferryd/process.h"
#include "runtime/ferryd/signals.h"
#include "runtime/ferryd/stat_server.h"
#include "util/list.h"

#define LOOK_INTERVAL_NS FERRY_MILLISECOND /* Between two looks at the stat socket. */
#define QUIET_NS (10 * FERRY_SECOND)       /* Between two states that are logged unasked. */

/* What the loop and the core of one adapter call. */
struct served_core {
    struct ferry_proxy_owner owner;
    struct ferry_observer observer;
    struct ferry_state_adapter *adapter;
    struct ferry_bus_branch *branch;
    const struct ferry_counts *counts;
    uint64_t stalls;
    uint64_t shortages[FERRY_RESOURCE_COUNT];
};

/* One of it, since signal handlers need it. */
static struct {
    const struct ferry_settings *settings;
    const struct ferry_service_layer *layer;
    int parent;
    int events; /* An epoll set: signals, the stat socket and `timer`. */
    int timer;  /* For the log's sums. */
    int cpu;    /* -1 unless it is pinned. */
    struct ferry_state_source source;
    struct ferry_stat_server server;
    struct ferry_bus_split split;
    struct served_core cores[FERRY_PROXY_CORES_MAX];
    uint32_t cores_started;
    uint32_t adapters_lost;
    uint64_t timer_ns;
    uint64_t next_look_ns;
    uint64_t quiet_until_ns;
    uint32_t stop_requests;
    uint32_t ranks_ended;
} service;

static const char *plural(uint32_t count)
{
    return count == 1 ? "" : "s";
}

static void log_line(struct ferry_state_sink *sink, const char *line)
{
    (void)sink;
    ferry_log_detail(line);
}

static void log_state(void)
{
    struct ferry_state_sink sink = {log_line, true};

    if (service.cores_started && service.source.bus)
        ferry_state_write(&service.source, FERRY_STATE_WHOLE, &sink);
}

static void log_state_unless_just_done(void)
{
    if (ferry_clock_ns() < service.quiet_until_ns)
        return;
    log_state();
    service.quiet_until_ns = ferry_clock_ns() + QUIET_NS;
}

static void log_counters(void)
{
    const struct ferry_counts counts = ferry_state_counts(&service.source);
    struct ferry_text text = {0};

    for (size_t i = 0; i < FERRY_COUNTER_COUNT; i++) {
        if (counts.counters[i] != 0)
            ferry_text_printf(&text, " %s=%" PRIu64, ferry_counter_names[i], counts.counters[i]);
    }
    ferry_text_printf(&text, "%s", text.length ? "" : " all zero");
    ferry_log(FERRY_LOG_INFO, "counters:%s", ferry_text_string(&text));
    ferry_text_free(&text);
}

/* Logs the sums that are due, and sets the timer for the next. */
static void sum_up(uint64_t now_ns)
{
    const uint64_t due_ns = ferry_notices_sum_up(now_ns);
    const struct itimerspec when = {
        .it_value = {(time_t)(due_ns / FERRY_SECOND), (long)(due_ns % FERRY_SECOND)}};

    if (due_ns != FERRY_NEVER && due_ns != service.timer_ns)
        timerfd_settime(service.timer, TFD_TIMER_ABSTIME, &when, NULL);
    service.timer_ns = due_ns;
}

static void take_notice(struct ferry_observer *observer, const struct ferry_notice *notice)
{
    const struct served_core *served = FERRY_CONTAINER(observer, struct served_core, observer);
    struct ferry_state_source *source = &service.source;
    const uint64_t now_ns = ferry_clock_ns();

    ferry_notice_log(notice, source->plan.count > 1 ? served->adapter->name : "", now_ns);
    sum_up(now_ns);
    if (notice->kind == FERRY_NOTICE_RANK_CAME) {
        source->ranks++;
        source->short_of = "";
    } else if (notice->kind == FERRY_NOTICE_RANK_LEFT || notice->kind == FERRY_NOTICE_RANK_LOST) {
        source->ranks--;
        if (service.settings->log_counters)
            log_counters();
    } else if (notice->kind == FERRY_NOTICE_RANK_REFUSED && notice->status == FERRY_NO_RESOURCES &&
               source->ranks == 0) {
        source->short_of = ferry_resource_text(notice->resource);
    }
}

/* A running job may still bring ranks, also to an adapter that it has not used yet. */
static bool admits(struct ferry_observer *observer, uint64_t job_key)
{
    bool admitted = !service.source.draining;

    (void)observer;
    for (uint32_t i = 0; !admitted && i < service.source.plan.count; i++) {
        const struct ferry_core *core = service.source.adapters[i].core;

        admitted = core && ferry_core_job_ranks(core, job_key) > 0;
    }
    return admitted;
}

static void become_ready(void)
{
    const struct ferry_state_source *source = &service.source;
    struct ferry_text names = {0};

    for (uint32_t i = 0; i < source->plan.count; i++)
        ferry_text_printf(&names, "%s%s", i ? " and " : "", source->adapters[i].name);
    ferry_log_always("ferryd %s is ready: process %d, fabric %s on %s, bus %s, port %u",
                     ferry_build_id, (int)getpid(), source->adapters[0].fabric->name,
                     ferry_text_string(&names), source->bus->name, source->scif_port);
    ferry_text_free(&names);
    for (uint32_t card = 0; card < FERRY_CARDS_MAX; card++) {
        if (source->plan.of_card[card])
            ferry_log_always("mic%u uses %s", card,
                             source->adapters[source->plan.of_card[card]].name);
    }
    if (service.cpu >= 0)
        ferry_log(FERRY_LOG_INFO, "pinned to CPU %d", service.cpu);
    ferry_boot_notify("READY", "1\nSTATUS=ready");
    if (service.parent >= 0)
        ferry_detach_finish(service.parent, ferry_log_descriptor());
}

static void answer_signals(unsigned requests)
{
    const uint32_t ranks = service.source.ranks;

    if (requests & FERRY_REQUEST_REOPEN)
        ferry_log_reopen();
    if (requests & FERRY_REQUEST_STATE) {
        ferry_log(FERRY_LOG_INFO, "state and last events, on SIGUSR1:");
        log_state();
    }
    if ((requests & FERRY_REQUEST_DRAIN) && !service.source.draining) {
        service.source.draining = true;
        ferry_log_always("draining: no new job is taken; %u rank%s attached", ranks, plural(ranks));
        ferry_boot_notify("STATUS", "draining");
    }
    if ((requests & FERRY_REQUEST_STOP) && service.stop_requests++ == 0) {
        service.ranks_ended = ranks;
        ferry_log(FERRY_LOG_INFO, "stopping");
    }
}

/* A lost device never comes back, so staying on it would only make every later rank time out. */
static void give_up_adapter(struct served_core *served)
{
    const bool last = ++service.adapters_lost == service.source.plan.count;

    served->adapter->lost = true;
    served->branch->takes_ranks = false;
    ferry_log(FERRY_LOG_ERROR, "the adapter %s was lost; %s", served->adapter->name,
              last ? "stopping" : "its ranks are dropped, and new ones use another");
    log_state();
}

static void watch_counts(struct served_core *served)
{
    const uint64_t *counters = served->counts->counters;

    /* A link that waits for what ran out has not failed yet: said at the 1st, 2nd, 4th time... */
    for (uint32_t resource = 0; resource < FERRY_RESOURCE_COUNT; resource++) {
        const uint64_t count = counters[ferry_shortage_counters[resource]];

        if (count == 0 || count < 2 * served->shortages[resource])
            continue;
        served->shortages[resource] = count;
        ferry_log(FERRY_LOG_WARNING, "ran out of %s (%" PRIu64 " times so far)",
                  ferry_resource_text((enum ferry_resource)resource), count);
    }
    if (served->stalls != counters[FERRY_COUNTER_stall_timeouts]) {
        served->stalls = counters[FERRY_COUNTER_stall_timeouts];
        log_state_unless_just_done();
    }
    if (served->counts->marks[FERRY_MARK_device_lost] && !served->adapter->lost)
        give_up_adapter(served);
}

static enum ferry_proxy_order turn(struct ferry_proxy_owner *owner, const struct ferry_core *core,
                                   uint64_t now_ns, uint64_t *wake_ns)
{
    struct served_core *served = FERRY_CONTAINER(owner, struct served_core, owner);
    struct epoll_event events[FERRY_STAT_READERS_MAX + 3];

    (void)wake_ns;
    if (served->counts == NULL) {
        served->counts = ferry_core_counts(core);
        served->adapter->core = core;
        if (++service.cores_started == service.source.plan.count)
            become_ready();
    }
    /* An edge is used up before its cause is looked at, so none is missed. */
    if (now_ns >= service.next_look_ns) {
        if (epoll_wait(service.events, events, (int)FERRY_COUNT_OF(events), 0) > 0) {
            ferry_stat_server_serve(&service.server, &service.source);
            sum_up(ferry_clock_ns());
        }
        service.next_look_ns = now_ns + LOOK_INTERVAL_NS;
    }

    const unsigned requests = ferry_signals_take();

    if (requests)
        answer_signals(requests);
    watch_counts(served);
    if (service.stop_requests > 1)
        return FERRY_PROXY_ABANDON;
    if (service.stop_requests || served->adapter->lost ||
        (service.source.draining && service.source.ranks == 0))
        return FERRY_PROXY_SHUT_DOWN;
    return FERRY_PROXY_CARRY_ON;
}

static void closing(struct ferry_proxy_owner *owner, const struct ferry_core *core)
{
    struct served_core *served = FERRY_CONTAINER(owner, struct served_core, owner);

    served->adapter->last_counts = *ferry_core_counts(core);
    served->adapter->core = NULL;
    served->branch->bus.ops->close(&served->branch->bus);
}

static void report_overlap(const char *explanation)
{
    service.source.overlaps++;
    if (ferry_clock_ns() >= service.quiet_until_ns || service.source.overlaps == 1) {
        ferry_log(FERRY_LOG_ERROR, "the checker found an overlap:");
        ferry_log_text(FERRY_LOG_ERROR, explanation);
    }
    log_state_unless_just_done();
}

bool ferry_service_can_do_without(int code, const struct ferry_error *error)
{
    if (code != -ENOSPC && code != -EDQUOT)
        return false;
    ferry_log(FERRY_LOG_WARNING, "%s; carrying on without it", error->message);
    return true;
}

static enum ferry_exit conclude(const struct ferry_leftovers *leftovers,
                                struct ferry_error *outcome)
{
    static const struct ferry_leftovers none;
    const struct ferry_state_source *source = &service.source;

    ferry_notices_sum_up(UINT64_MAX);
    for (const struct ferry_leftovers *left = leftovers; left < leftovers + source->plan.count;
         left++) {
        if (memcmp(left, &none, sizeof(none)) != 0)
            ferry_log(FERRY_LOG_WARNING,
                      "still held at the end: %u ranks, %u regions, %u channels, %u slices, %u "
                      "receives, %u work requests, %u packets",
                      left->ranks, left->regions, left->channels, left->slices,
                      left->receives_reserved, left->work_requests, left->packets);
    }
    if (service.adapters_lost == source->plan.count) {
        ferry_fail(outcome, 0, "the adapter %s was lost; run ferry doctor, and start ferryd again",
                   source->adapters[0].name);
        return FERRY_EXIT_UNAVAILABLE;
    }
    ferry_fail(outcome, 0, "%s, and ended %u rank%s", service.stop_requests ? "stopped" : "drained",
               service.ranks_ended, plural(service.ranks_ended));
    ferry_log_always("%s", outcome->message);
    if (source->overlaps == 0)
        return FERRY_EXIT_PASS;
    ferry_fail_within(outcome, 0, "the checker found %" PRIu64 " overlaps (see the log)",
                      source->overlaps);
    return FERRY_EXIT_FINDING;
}

static struct ferry_proxy_setup set_up_core(uint32_t index, struct ferry_bus *bus)
{
    struct served_core *served = &service.cores[index];

    *served = (struct served_core){.owner = {turn, closing, service.events},
                                   .observer = {take_notice, admits},
                                   .adapter = &service.source.adapters[index],
                                   .branch = &service.split.branches[index]};
    return (struct ferry_proxy_setup){
        .config = &service.settings->core,
        .allocator = &service.source.memory.allocator,
        .fabric = served->adapter->fabric,
        /* With one adapter nothing stands between its core and the bus. */
        .bus = service.source.plan.count > 1 ? &served->branch->bus : bus,
        .owner = &served->owner,
        .spin_ns = ferry_spin_ns(service.settings),
        .observer = &served->observer,
    };
}

static enum ferry_exit run_cores(struct ferry_bus *bus, struct ferry_error *outcome)
{
    const struct ferry_settings *settings = service.settings;
    const bool layered = settings->check || settings->inject_delay || settings->inject_post_fail;
    struct ferry_state_source *source = &service.source;
    struct ferry_proxy_setup setups[FERRY_PROXY_CORES_MAX];
    struct ferry_leftovers leftovers[FERRY_PROXY_CORES_MAX] = {{0}};
    uint32_t count = 0;
    int result = 0;

    source->bus = bus;
    source->scif_port = ferry_scif_port(bus);
    source->started_ns = ferry_clock_ns();
    source->checking = settings->check;
    source->short_of = "";
    ferry_counted_memory_init(&source->memory);
    ferry_bus_split_init(&service.split, bus, &source->plan);
    while (result == 0 && count < source->plan.count) {
        setups[count] = set_up_core(count, bus);
        if (layered)
            result = service.layer->wrap(&setups[count], settings, report_overlap, outcome);
        count += result == 0;
    }
    if (result == 0)
        result = ferry_proxy_run_all(setups, count, leftovers, outcome);
    while (layered && count)
        service.layer->unwrap(&setups[--count]);
    return result < 0 ? FERRY_EXIT_UNAVAILABLE : conclude(leftovers, outcome);
}

static enum ferry_exit serve(struct ferry_error *error)
{
    const struct ferry_settings *settings = service.settings;
    struct ferry_bus *bus = NULL;
    struct ferry_place place;

    service.cpu =
        settings->pin ? ferry_pin(settings->cpu, service.source.adapters[0].name, error) : -1;
    if (settings->pin && service.cpu < 0)
        return FERRY_EXIT_BAD_INPUT;
    if (ferry_open_proxy_bus(settings, &bus, error) < 0)
        return FERRY_EXIT_UNAVAILABLE;

    service.server.listener = -1;
    int result =
        ferry_place_find(settings->stat_socket, settings->scif_port, "sock", true, &place, error);
    if (result == 0)
        result = ferry_stat_server_open(&service.server, &place, service.events, error);
    if (result == 0)
        ferry_log(FERRY_LOG_DEBUG, "ferry stat is answered at %s", place.path);
    const enum ferry_exit status = result == 0 || ferry_service_can_do_without(result, error)
                                       ? run_cores(bus, error)
                                       : FERRY_EXIT_UNAVAILABLE;
    ferry_stat_server_close(&service.server);
    service.source.bus = NULL;
    bus->ops->close(bus);
    return status;
}

static bool open_events(void)
{
    struct epoll_event interest = {EPOLLIN | (uint32_t)EPOLLET, {0}};

    service.events = epoll_create1(EPOLL_CLOEXEC);
    service.timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    return service.events >= 0 && service.timer >= 0 &&
           epoll_ctl(service.events, EPOLL_CTL_ADD, service.timer, &interest) == 0 &&
           ferry_signals_catch(service.events, log_state) == 0;
}

enum ferry_exit ferry_service_run(const struct ferry_settings *settings, int parent,
                                  const struct ferry_service_layer *layer,
                                  struct ferry_error *outcome)
{
    enum ferry_exit status = FERRY_EXIT_UNAVAILABLE;

    service.settings = settings;
    service.layer = layer;
    service.parent = parent;
    if (ferry_adapter_plan_here(settings, &service.source.plan, outcome) == -EINVAL)
        return FERRY_EXIT_BAD_INPUT;
    /* Before the signals, since a fabric's library may install handlers of its own. */
    if (ferry_boot_await_devices(settings, outcome) < 0 ||
        ferry_adapters_open(settings, &service.source, outcome) < 0)
        return status;
    if (open_events())
        status = serve(outcome);
    else
        ferry_fail_errno(outcome, "cannot set up signals");
    ferry_adapters_close(&service.source);
    return status;
}
