#include "cli/ferryd/service.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "cli/ferryd/check.h"
#include "cli/ferryd/log.h"
#include "cli/ferryd/process.h"
#include "cli/ferryd/signals.h"
#include "cli/ferryd/stat_server.h"
#include "os/build.h"
#include "os/clock.h"
#include "os/memory.h"
#include "runtime/devices.h"
#include "runtime/proxy.h"

#define LOOK_INTERVAL_NS FERRY_MILLISECOND /* Between two looks at the stat socket. */
#define QUIET_NS (10 * FERRY_SECOND)       /* Between two states that are logged unasked. */

/* One of it, since signal handlers need it. */
static struct {
    struct ferry_proxy_owner owner;
    const struct ferry_settings *settings;
    int parent;
    struct ferry_state_source source;
    struct ferry_stat_server server;
    const struct ferry_bus_ops *bus_ops;
    struct ferry_bus_ops logging_ops;
    const uint64_t *counters;
    const uint64_t *marks;
    uint64_t stalls;
    uint64_t bad_commands;
    uint64_t refusals;
    uint64_t device_losses;
    uint64_t next_look_ns;
    uint64_t quiet_until_ns;
    uint32_t stop_requests;
    uint32_t ranks;
} service;

static void log_line(struct ferry_state_sink *sink, const char *line)
{
    (void)sink;
    ferry_log_detail(line);
}

static void log_state(void)
{
    struct ferry_state_sink sink = {log_line, true};

    if (service.source.core)
        ferry_state_write(&service.source, &sink);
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
    struct ferry_text text = {0};

    for (size_t i = 0; i < FERRY_COUNTER_COUNT; i++) {
        if (service.counters[i] != 0)
            ferry_text_printf(&text, " %s=%" PRIu64, ferry_counter_names[i], service.counters[i]);
    }
    ferry_text_printf(&text, "%s", text.length ? "" : " all zero");
    ferry_log(FERRY_LOG_INFO, "counters:%s", ferry_text_string(&text));
    ferry_text_free(&text);
}

static uint32_t poll_and_log(struct ferry_bus *bus, struct ferry_bus_event *events,
                             uint32_t capacity)
{
    const uint32_t count = service.bus_ops->poll(bus, events, capacity);

    for (uint32_t i = 0; i < count; i++) {
        if (events[i].kind == FERRY_BUS_ACCEPTED)
            ferry_log(FERRY_LOG_INFO, "a rank came from node %u; %u attached",
                      events[i].endpoint->peer_node, ++service.ranks);
    }
    return count;
}

static void disconnect_and_log(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    ferry_log(FERRY_LOG_INFO, "a rank of node %u left; %u attached", endpoint->peer_node,
              --service.ranks);
    service.bus_ops->disconnect(bus, endpoint);
    if (service.settings->log_counters)
        log_counters();
}

static void log_ranks_of(struct ferry_bus *bus)
{
    service.bus_ops = bus->ops;
    service.logging_ops = *bus->ops;
    service.logging_ops.poll = poll_and_log;
    service.logging_ops.disconnect = disconnect_and_log;
    bus->ops = &service.logging_ops;
}

static void note_counters(struct ferry_visitor *visitor, const struct ferry_device_view *device)
{
    (void)visitor;
    service.counters = device->counters;
    service.marks = device->marks;
}

static void become_ready(const struct ferry_core *core)
{
    struct ferry_visitor visitor = {.device = note_counters};

    ferry_core_visit(core, &visitor);
    service.source.core = core;
    ferry_log(FERRY_LOG_INFO, "ferryd %s is ready: process %d, fabric %s on %s, bus %s, port %u",
              ferry_build_id, (int)getpid(), service.source.fabric->name,
              service.source.fabric->device, service.source.bus->name, service.source.scif_port);
    if (service.parent >= 0)
        ferry_detach_finish(service.parent, ferry_log_descriptor());
}

static void answer_signals(unsigned requests)
{
    if (requests & FERRY_REQUEST_REOPEN)
        ferry_log_reopen();
    if (requests & FERRY_REQUEST_STATE) {
        ferry_log(FERRY_LOG_INFO, "state and last events, on SIGUSR1:");
        log_state();
    }
    if ((requests & FERRY_REQUEST_STOP) && service.stop_requests++ == 0)
        ferry_log(FERRY_LOG_INFO, "stopping");
}

static bool has_grown(uint64_t *seen, uint64_t count)
{
    const bool grown = count != *seen;

    *seen = count;
    return grown;
}

static void log_troubles(void)
{
    if (has_grown(&service.stalls, service.counters[FERRY_COUNTER_stall_timeouts])) {
        ferry_log(FERRY_LOG_ERROR,
                  "a peer did not answer within stall_timeout, and its connection failed (%" PRIu64
                  " so far)",
                  service.stalls);
        log_state_unless_just_done();
    }
    if (has_grown(&service.bad_commands, service.counters[FERRY_COUNTER_bad_commands]))
        ferry_log(FERRY_LOG_WARNING,
                  "a rank broke the protocol, and was dropped (%" PRIu64 " so far)",
                  service.bad_commands);
    if (has_grown(&service.refusals, service.marks[FERRY_MARK_rank_refused]))
        ferry_log(FERRY_LOG_WARNING,
                  "a rank was refused (%" PRIu64
                  " so far): it is of another version, or there is no "
                  "room for its job's pools; lower pool_size, or raise the locked-memory limit",
                  service.refusals);
    /* A lost device never comes back, so staying would only make every later rank time out. */
    if (has_grown(&service.device_losses, service.marks[FERRY_MARK_device_lost])) {
        ferry_log(FERRY_LOG_ERROR, "the adapter %s was lost; stopping",
                  service.source.fabric->device);
        log_state();
        service.stop_requests += service.stop_requests == 0;
    }
}

static enum ferry_proxy_order turn(struct ferry_proxy_owner *owner, const struct ferry_core *core,
                                   uint64_t now_ns, uint64_t *wake_ns)
{
    struct epoll_event events[FERRY_STAT_READERS_MAX + 2];

    (void)wake_ns;

    if (service.source.core == NULL)
        become_ready(core);
    /* An edge is used up before its cause is looked at, so none is missed. */
    if (now_ns >= service.next_look_ns) {
        if (epoll_wait(owner->descriptor, events, (int)FERRY_COUNT_OF(events), 0) > 0)
            ferry_stat_server_serve(&service.server, &service.source);
        service.next_look_ns = now_ns + LOOK_INTERVAL_NS;
    }

    answer_signals(ferry_signals_take());
    log_troubles();
    if (service.stop_requests == 0)
        return FERRY_PROXY_CARRY_ON;
    return service.stop_requests == 1 ? FERRY_PROXY_SHUT_DOWN : FERRY_PROXY_ABANDON;
}

static void closing(struct ferry_proxy_owner *owner, const struct ferry_core *core)
{
    (void)owner;
    (void)core;
    service.source.core = NULL;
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

static void log_farewell(const struct ferry_leftovers *left)
{
    static const struct ferry_leftovers none;

    if (memcmp(left, &none, sizeof(none)) != 0)
        ferry_log(
            FERRY_LOG_WARNING,
            "still held at the end: %u ranks, %u regions, %u channels, %u slices, %u credits, "
            "%u work requests, %u packets",
            left->ranks, left->regions, left->channels, left->slices, left->receives_reserved,
            left->work_requests, left->packets);
    ferry_log(FERRY_LOG_INFO, "stopped");
}

bool ferry_service_can_do_without(int code, const struct ferry_error *error)
{
    if (code != -ENOSPC && code != -EDQUOT)
        return false;
    ferry_log(FERRY_LOG_WARNING, "%s; carrying on without it", error->message);
    return true;
}

static enum ferry_exit run_proxy(struct ferry_fabric *fabric, struct ferry_bus *bus,
                                 struct ferry_error *error)
{
    struct ferry_proxy_setup setup = {
        &service.settings->core, &ferry_system_allocator,        fabric, bus,
        &service.owner,          ferry_spin_ns(service.settings)};
    struct ferry_leftovers left = {0};

    service.source = (struct ferry_state_source){.fabric = fabric,
                                                 .bus = bus,
                                                 .scif_port = ferry_scif_port(bus),
                                                 .started_ns = ferry_clock_ns(),
                                                 .checking = service.settings->check};
    log_ranks_of(bus);
    const int result = service.settings->check
                           ? ferry_proxy_run_checked(&setup, report_overlap, &left, error)
                           : ferry_proxy_run(&setup, &left, error);
    if (result < 0)
        return FERRY_EXIT_UNAVAILABLE;
    log_farewell(&left);
    if (service.device_losses) {
        ferry_fail(error, 0, "the adapter %s was lost; run ferry doctor, and start ferryd again",
                   fabric->device);
        return FERRY_EXIT_UNAVAILABLE;
    }
    if (service.source.overlaps == 0)
        return FERRY_EXIT_PASS;
    ferry_fail(error, 0, "the checker found %" PRIu64 " overlaps; see the log",
               service.source.overlaps);
    return FERRY_EXIT_FINDING;
}

static enum ferry_exit serve_on(struct ferry_fabric *fabric, struct ferry_error *error)
{
    const struct ferry_settings *settings = service.settings;
    struct ferry_bus *bus = NULL;
    struct ferry_place place;

    if (settings->pin) {
        const int cpu = ferry_pin(settings->cpu, fabric->device, error);

        if (cpu < 0)
            return FERRY_EXIT_BAD_INPUT;
        ferry_log(FERRY_LOG_INFO, "pinned to CPU %d", cpu);
    }
    if (ferry_open_proxy_bus(settings, &bus, error) < 0)
        return FERRY_EXIT_UNAVAILABLE;

    service.server.listener = -1;
    int result =
        ferry_place_find(settings->stat_socket, settings->scif_port, "sock", true, &place, error);
    if (result == 0)
        result = ferry_stat_server_open(&service.server, &place, service.owner.descriptor, error);
    if (result == 0)
        ferry_log(FERRY_LOG_DEBUG, "ferry stat is answered at %s", place.path);
    const enum ferry_exit status = result == 0 || ferry_service_can_do_without(result, error)
                                       ? run_proxy(fabric, bus, error)
                                       : FERRY_EXIT_UNAVAILABLE;
    ferry_stat_server_close(&service.server);
    bus->ops->close(bus);
    return status;
}

enum ferry_exit ferry_service_run(const struct ferry_settings *settings, int parent,
                                  struct ferry_error *error)
{
    struct ferry_fabric *fabric = NULL;
    enum ferry_exit status = FERRY_EXIT_UNAVAILABLE;

    service.settings = settings;
    service.parent = parent;
    /* First, since a fabric's library may install signal handlers of its own. */
    if (ferry_open_fabric(settings, &fabric, error) < 0)
        return status;
    service.owner = (struct ferry_proxy_owner){turn, closing, epoll_create1(EPOLL_CLOEXEC)};
    if (service.owner.descriptor < 0 ||
        ferry_signals_catch(service.owner.descriptor, log_state) < 0)
        ferry_fail_errno(error, "cannot set up signals");
    else
        status = serve_on(fabric, error);
    fabric->ops->close(fabric);
    return status;
}
