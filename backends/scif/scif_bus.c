/* Events of the SCIF bus, and a proxy's listener. Messages are found by looking at the rings. Only
 * new ranks and hang-ups need the kernel, which is asked when arming and otherwise now and then. */
#include "backends/scif/scif_bus.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "backends/scif/scif_state.h"
#include "os/clock.h"
#include "os/descriptor_limit.h"
#include "os/descriptors.h"
#include "os/thread.h"

#define CHECK_INTERVAL_NS (200 * FERRY_MICROSECOND)
enum {
    READY_MAX = 64,
    ACCEPTS_MAX = 8, /* At a time, so that a crowd of new ranks does not hold up the old. */
    SHIM_ENDPOINT_DESCRIPTORS = 4, /* Its sockets, and the files behind its windows. */
};

int ferry_scif_bus_add(struct ferry_scif_bus *bus, struct ferry_scif_endpoint *endpoint)
{
    struct epoll_event interest = {EPOLLIN, {.ptr = endpoint}};

    if (epoll_ctl(bus->base.descriptor, EPOLL_CTL_ADD, endpoint->descriptor, &interest) != 0) {
        ferry_scif_endpoint_close(endpoint);
        return -ENOMEM;
    }
    ferry_list_append(&bus->endpoints, &endpoint->link);
    bus->endpoint_count++;
    return 0;
}

static void stop_watching(const struct ferry_scif_bus *bus, scif_epd_t descriptor)
{
    struct epoll_event unused = {0, {0}};

    epoll_ctl(bus->base.descriptor, EPOLL_CTL_DEL, descriptor, &unused);
}

/* The listener is edge-triggered, so that a request that cannot be taken does not keep the proxy
 * awake. Watching it anew raises the edge again. */
static int watch_listener(const struct ferry_scif_bus *bus, int operation)
{
    struct epoll_event interest = {EPOLLIN | (uint32_t)EPOLLET, {.ptr = NULL}};

    return epoll_ctl(bus->base.descriptor, operation, bus->door, &interest);
}

static void accept_ranks(struct ferry_scif_bus *bus)
{
    for (int i = 0; i < ACCEPTS_MAX; i++) {
        struct scif_pollepd listener = {bus->door, SCIF_POLLIN, 0};
        struct ferry_scif_endpoint *endpoint = NULL;
        struct scif_portID peer;
        scif_epd_t descriptor;

        bus->requests_waiting = bus->scif->scif_poll(&listener, 1, 0) != 0;
        if (!bus->requests_waiting)
            return;
        const bool refused = !ferry_descriptors_left(FERRY_SCIF_DESCRIPTORS_KEPT);
        if (refused)
            ferry_descriptors_warn("a rank was refused");
        if (bus->scif->scif_accept(bus->door, &peer, &descriptor, 0) < 0) {
            if (errno != EAGAIN)
                return;
        } else if (refused) {
            ferry_scif_endpoint_refuse(bus->scif, descriptor);
        } else if (ferry_scif_endpoint_serve(bus->scif, descriptor, &endpoint) == 0) {
            endpoint->base.peer_node = peer.node;
            (void)ferry_scif_bus_add(bus, endpoint);
        }
    }
    (void)watch_listener(bus, EPOLL_CTL_MOD);
}

/* Doorbells are cleared only when arming: each is rung once, and must keep the descriptor readable
 * until the next has been asked for. */
static void check_kernel(struct ferry_scif_bus *bus, bool clear_doorbells)
{
    struct epoll_event ready[READY_MAX];
    int count = READY_MAX;

    for (uint32_t seen = 0; count == READY_MAX && seen <= bus->endpoint_count; seen += READY_MAX) {
        count = epoll_wait(bus->base.descriptor, ready, READY_MAX, 0);
        for (int i = 0; i < count; i++) {
            struct ferry_scif_endpoint *endpoint = ready[i].data.ptr;

            if (endpoint == NULL)
                bus->requests_waiting = true;
            else if (ready[i].events & (EPOLLHUP | EPOLLERR))
                endpoint->gone = true;
            else if (clear_doorbells)
                ferry_scif_endpoint_clear_doorbells(endpoint);
            if (endpoint && (endpoint->gone || endpoint->broken))
                stop_watching(bus, endpoint->descriptor);
        }
    }
    if (bus->requests_waiting)
        accept_ranks(bus);
}

static bool next_event(struct ferry_scif_endpoint *endpoint, enum ferry_bus_event_kind *kind)
{
    const bool ended = endpoint->gone || endpoint->broken;

    if (!endpoint->announced) {
        endpoint->announced = true;
        *kind = FERRY_BUS_ACCEPTED;
    } else if (!endpoint->reported && (ended || ferry_scif_ring_readable(&endpoint->ring))) {
        endpoint->reported = true;
        *kind = FERRY_BUS_READABLE;
    } else if (endpoint->ring.refused &&
               (ended || ferry_scif_ring_became_writable(&endpoint->ring))) {
        endpoint->ring.refused = false;
        *kind = FERRY_BUS_WRITABLE;
    } else {
        return false;
    }
    return true;
}

static uint32_t bus_poll(struct ferry_bus *base, struct ferry_bus_event *events, uint32_t capacity)
{
    struct ferry_scif_bus *bus = ferry_scif_bus_of(base);
    const uint64_t now_ns = ferry_clock_ns();
    uint32_t count = 0;

    if (now_ns >= bus->next_check_ns) {
        check_kernel(bus, false);
        bus->next_check_ns = now_ns + CHECK_INTERVAL_NS;
    }
    FERRY_LIST_EACH(node, &bus->endpoints) {
        struct ferry_scif_endpoint *endpoint =
            FERRY_CONTAINER(node, struct ferry_scif_endpoint, link);

        while (count < capacity && next_event(endpoint, &events[count].kind))
            events[count++].endpoint = &endpoint->base;
        if (count == capacity) {
            /* Those that were not reached come first next time. */
            ferry_list_remove(&bus->endpoints);
            ferry_list_append(node->next, &bus->endpoints);
            break;
        }
    }
    return count;
}

static void bus_arm(struct ferry_bus *base)
{
    struct ferry_scif_bus *bus = ferry_scif_bus_of(base);

    check_kernel(bus, true);
    FERRY_LIST_EACH(node, &bus->endpoints)
        ferry_scif_ring_arm(&FERRY_CONTAINER(node, struct ferry_scif_endpoint, link)->ring);
    __sync_synchronize();
}

static void bus_disconnect(struct ferry_bus *base, struct ferry_bus_endpoint *closed)
{
    struct ferry_scif_bus *bus = ferry_scif_bus_of(base);
    struct ferry_scif_endpoint *endpoint =
        FERRY_CONTAINER(closed, struct ferry_scif_endpoint, base);

    stop_watching(bus, endpoint->descriptor);
    ferry_list_remove(&endpoint->link);
    bus->endpoint_count--;
    ferry_scif_endpoint_close(endpoint);
    /* What it held may be what a waiting request lacked. */
    if (bus->requests_waiting)
        (void)watch_listener(bus, EPOLL_CTL_MOD);
}

struct closing {
    int (*close)(scif_epd_t endpoint);
    scif_epd_t endpoint;
};

static void *finish_closing(void *argument)
{
    const struct closing closing = *(struct closing *)argument;

    free(argument);
    closing.close(closing.endpoint);
    return NULL;
}

/* The driver's close waits for a request that is under way, for up to 30 s. */
static void close_door(const struct ferry_scif_bus *bus)
{
    struct closing *closing =
        bus->connecting && !bus->scif->emulated ? malloc(sizeof(*closing)) : NULL;

    ferry_descriptor_forget(bus->door);
    if (closing) {
        *closing = (struct closing){bus->scif->scif_close, bus->door};
        if (ferry_thread_start(finish_closing, closing) == 0)
            return;
        free(closing);
    }
    bus->scif->scif_close(bus->door);
}

static void bus_close(struct ferry_bus *base)
{
    struct ferry_scif_bus *bus = ferry_scif_bus_of(base);

    /* Those that the user has not been told of. */
    FERRY_LIST_EACH(node, &bus->endpoints)
        ferry_scif_endpoint_close(FERRY_CONTAINER(node, struct ferry_scif_endpoint, link));
    if (bus->door >= 0)
        close_door(bus);
    ferry_descriptor_forget(base->descriptor);
    if (base->descriptor >= 0)
        close(base->descriptor);
    free(bus);
}

static const struct ferry_bus_ops ops = {
    .send = ferry_scif_send,
    .receive = ferry_scif_receive,
    .window_open = ferry_scif_window_open,
    .window_close = ferry_scif_window_close,
    .dma = ferry_scif_dma,
    .fence = ferry_scif_fence,
    .fenced = ferry_scif_fenced,
    .put = ferry_scif_put,
    .get = ferry_scif_get,
    .disconnect = bus_disconnect,
    .poll = bus_poll,
    .arm = bus_arm,
    .close = bus_close,
};

struct ferry_scif_bus *ferry_scif_bus_create(enum ferry_scif_choice choice, int *result,
                                             struct ferry_error *error)
{
    const struct ferry_scif_library *scif = NULL;

    *result = ferry_scif_load(choice, &scif, error);
    if (*result < 0)
        return NULL;
    struct ferry_scif_bus *bus = calloc(1, sizeof(*bus));
    if (bus == NULL) {
        *result = ferry_fail(error, -ENOMEM, "no memory for the bus");
        return NULL;
    }
    bus->base.ops = &ops;
    bus->base.name = scif->emulated ? "shim" : "scif";
    bus->scif = scif;
    ferry_list_init(&bus->endpoints);
    ferry_forks_hold();
    bus->base.descriptor = epoll_create1(EPOLL_CLOEXEC);
    bus->door = bus->base.descriptor < 0 ? -1 : scif->scif_open();
    const bool opened = bus->door >= 0 &&
                        ferry_descriptor_make_private(bus->base.descriptor) == 0 &&
                        ferry_descriptor_make_private_with(bus->door, scif->scif_close) == 0;
    ferry_forks_release();
    if (!opened) {
        *result = ferry_fail_errno(error, "cannot open a SCIF endpoint with %s", scif->path);
        bus_close(&bus->base);
        return NULL;
    }
    return bus;
}

static int open_door(struct ferry_scif_bus *bus, uint16_t port, uint32_t backlog,
                     struct ferry_error *error)
{
    uint16_t self = 0;

    if (bus->scif->scif_get_nodeIDs(NULL, 0, &self) >= 0 && self != 0)
        return ferry_fail(error, -ENODEV,
                          "this is SCIF node %u, a card, but the proxy runs on the host%s", self,
                          bus->scif->emulated ? "; unset FERRY_SCIF_NODE" : "");
    const int bound = bus->scif->scif_bind(bus->door, port);
    if (bound < 0 && errno == EACCES)
        return ferry_fail(
            error, -EACCES,
            "SCIF port %u needs CAP_SYS_ADMIN; run as root, or set scif_port to %d or "
            "more",
            port, SCIF_ADMIN_PORT_END);
    if (bound < 0 && (errno == EINVAL || errno == EADDRINUSE))
        return ferry_fail(
            error, -EADDRINUSE,
            "SCIF port %u is taken; stop the other proxy, or choose another scif_port", port);
    if (bound < 0 || bus->scif->scif_listen(bus->door, (int)backlog) < 0 ||
        watch_listener(bus, EPOLL_CTL_ADD) != 0)
        return ferry_fail_errno(error, "cannot listen on SCIF port %u", port);
    bus->port = (uint16_t)bound;
    return 0;
}

int ferry_scif_listen(enum ferry_scif_choice choice, uint16_t port, uint32_t backlog,
                      struct ferry_bus **bus, struct ferry_error *error)
{
    int result;
    struct ferry_scif_bus *created = ferry_scif_bus_create(choice, &result, error);

    if (created == NULL)
        return result;
    result = open_door(created, port, backlog, error);
    if (result < 0)
        bus_close(&created->base);
    else
        *bus = &created->base;
    return result;
}

uint16_t ferry_scif_port(const struct ferry_bus *bus)
{
    return FERRY_CONTAINER(bus, struct ferry_scif_bus, base)->port;
}

struct ferry_rank_cost ferry_scif_rank_cost(const struct ferry_bus *bus)
{
    const bool emulated = FERRY_CONTAINER(bus, struct ferry_scif_bus, base)->scif->emulated;

    return (struct ferry_rank_cost){sizeof(struct ferry_scif_endpoint) +
                                        sizeof(struct ferry_scif_rings) +
                                        sizeof(struct ferry_scif_scratch),
                                    emulated ? SHIM_ENDPOINT_DESCRIPTORS : 1};
}
