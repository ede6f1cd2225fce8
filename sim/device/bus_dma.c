#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "core/bytes.h"
#include "sim/device/bus_internal.h"

/* As on SCIF, offsets begin at 2^62. Each slot has a range of its own, far from the next. */
#define FIRST_OFFSET (UINT64_C(1) << 62)

enum {
    SLOT_SHIFT = 40
};

/* A DMA, or a fence: that has a ticket, and passes once it is first in its list and due. */
struct sim_dma {
    struct ferry_sim_timer timer;
    struct ferry_list link;
    struct sim_endpoint *endpoint;
    uint64_t ticket;
    uint64_t due_ns;
    bool fence;
    bool stray; /* It moves nothing. */
    struct ferry_sim_copy copy;
    struct ferry_sim_pieces pieces;
    const struct sim_window *local;
    const struct sim_window *remote;
};

int ferry_sim_window_open(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, uint8_t *start,
                          uint64_t length, bool writable, struct ferry_bus_window **opened)
{
    struct sim_endpoint *endpoint = sim_endpoint(bus, handle, "window_open");
    struct ferry_sim_process *process = sim_bus(bus)->process;
    struct sim_window *window;
    uint32_t slot;

    if (!endpoint)
        return -EINVAL;
    if (!length || length >> (SLOT_SHIFT - 1))
        return ferry_sim_misuse(process, "bad length", "opened a window of %" PRIu64 " bytes",
                                length);
    if (endpoint->reset)
        return -ECONNRESET;
    if (ferry_sim_call_fails(process, FERRY_SIM_DO_WINDOW))
        return -ENOMEM;

    slot = endpoint->first_free_window;
    while (slot < endpoint->window_capacity && endpoint->windows[slot])
        slot++;
    endpoint->first_free_window = slot + 1;
    endpoint->windows =
        ferry_sim_grow(process->machine, endpoint->windows, sizeof(struct sim_window *), slot,
                       &endpoint->window_capacity);
    window = ferry_sim_allocate(process->machine, sizeof(*window));
    window->endpoint = endpoint;
    window->area = ferry_sim_area_of(process, start);
    window->start = start;
    window->length = length;
    window->lead = (uint32_t)((uintptr_t)start % FERRY_BUS_PAGE_SIZE);
    window->writable = writable;
    window->base.offset = FIRST_OFFSET + ((uint64_t)slot << SLOT_SHIFT) + window->lead;
    endpoint->windows[slot] = window;
    process->objects++;
    *opened = &window->base;
    return 0;
}

static void close_slot(struct sim_endpoint *endpoint, uint32_t slot)
{
    endpoint->windows[slot]->endpoint = NULL;
    endpoint->windows[slot] = NULL;
    endpoint->first_free_window = ferry_min32(endpoint->first_free_window, slot);
    endpoint->bus->process->objects--;
}

void ferry_sim_window_close(struct ferry_bus *bus, struct ferry_bus_endpoint *handle,
                            struct ferry_bus_window *opened)
{
    struct sim_endpoint *endpoint = sim_endpoint(bus, handle, "window_close");

    if (!endpoint)
        return;
    if (FERRY_CONTAINER(opened, struct sim_window, base)->endpoint != endpoint)
        ferry_sim_misuse(sim_bus(bus)->process, "stale handle", "closed a window twice");
    else
        close_slot(endpoint, (uint32_t)((opened->offset - FIRST_OFFSET) >> SLOT_SHIFT));
}

void ferry_sim_windows_close(struct sim_endpoint *endpoint)
{
    for (uint32_t slot = 0; slot < endpoint->window_capacity; slot++) {
        if (endpoint->windows[slot])
            close_slot(endpoint, slot);
    }
}

bool ferry_sim_bus_holds(const struct ferry_sim_bus *bus, const uint8_t *start, uint64_t length)
{
    FERRY_LIST_EACH(node, &bus->endpoints) {
        const struct sim_endpoint *endpoint = FERRY_CONTAINER(node, struct sim_endpoint, link);

        for (uint32_t slot = 0; slot < endpoint->window_capacity; slot++) {
            const struct sim_window *window = endpoint->windows[slot];

            if (window && (uintptr_t)window->start - (uintptr_t)start < length)
                return true;
        }
    }
    return false;
}

/* Where a range of offsets lies. */
struct span {
    const struct sim_window *window;
    uint8_t *bytes;
    bool stray;
};

/* For a range that is not simply within what was opened, with the right that it needs. */
static __attribute__((noinline)) int judge(const struct sim_endpoint *caller, const char *call,
                                           uint64_t within_slot, uint32_t length, bool writes,
                                           struct span *span)
{
    const struct sim_window *window = span->window;
    struct ferry_sim_incident_report report = {FERRY_SIM_OUTSIDE_WINDOW, caller->bus->process,
                                               caller->peer->bus->process, 0, call};
    int error = 0;

    if (!window ||
        !ferry_within(within_slot, length,
                      ferry_round_up(window->lead + window->length, FERRY_BUS_PAGE_SIZE)))
        error = -ENXIO;
    else if (writes && !window->writable)
        error = -EPERM;
    else
        report.incident = FERRY_SIM_STRAY;
    span->stray = !ferry_sim_incident(&report);
    if (!error)
        span->bytes = window->start - window->lead + within_slot;
    return error;
}

static inline int locate(const struct sim_endpoint *caller, const struct sim_endpoint *owner,
                         const char *call, uint64_t offset, uint32_t length, bool writes,
                         struct span *span)
{
    const uint64_t slot = (offset - FIRST_OFFSET) >> SLOT_SHIFT;
    const uint64_t within_slot = offset & ((UINT64_C(1) << SLOT_SHIFT) - 1);
    const struct sim_window *window = slot < owner->window_capacity ? owner->windows[slot] : NULL;

    span->window = window;
    span->stray = false;
    if (!window || !ferry_within(within_slot - window->lead, length, window->length) ||
        (writes && !window->writable))
        return judge(caller, call, within_slot, length, writes, span);
    span->bytes = window->start + (within_slot - window->lead);
    return 0;
}

static inline struct sim_dma *dma_of(struct ferry_list *link)
{
    return FERRY_CONTAINER(link, struct sim_dma, link);
}

static inline void dma_free(struct ferry_sim_machine *machine, struct sim_dma *dma)
{
    ferry_list_remove(&dma->link);
    ferry_sim_stock_give(&machine->dmas, dma);
}

static void pass_fences(struct sim_endpoint *endpoint)
{
    struct ferry_sim_bus *bus = endpoint->bus;
    struct ferry_sim_scheduler *scheduler = &bus->machine->scheduler;

    while (!ferry_list_empty(&endpoint->dmas)) {
        struct sim_dma *fence = dma_of(endpoint->dmas.next);
        void (*passed)(struct ferry_sim_process *) = bus->fence_passed;

        if (!fence->fence || ferry_sim_timer_pending(&fence->timer))
            return;
        if (fence->due_ns > scheduler->now_ns) {
            ferry_sim_timer_set(scheduler, &fence->timer, fence->due_ns);
            return;
        }
        bus->fences_pending--;
        bus->fences_unseen += endpoint->fenced == endpoint->fenced_seen;
        endpoint->fenced = fence->ticket;
        dma_free(bus->machine, fence);
        bus->fence_passed = NULL;
        if (passed)
            passed(bus->process);
    }
}

static void fence_falls_due(struct ferry_sim_timer *timer)
{
    pass_fences(FERRY_CONTAINER(timer, struct sim_dma, timer)->endpoint);
}

static inline void move(struct sim_dma *dma, uint32_t offset, uint32_t length)
{
    const struct ferry_sim_copy *copy = &dma->copy;

    if (!dma->local->endpoint || !dma->remote->endpoint) {
        ferry_sim_misuse(dma->local->endpoint ? copy->remote.process : copy->local.process,
                         "window closed under DMA",
                         "closed a window that a DMA of %u bytes had still to %s", copy->length,
                         !dma->local->endpoint == (copy->kind == FERRY_SIM_COPY_FETCH) ? "write"
                                                                                       : "read");
    } else if (dma->stray) {
        return;
    } else if (copy->kind == FERRY_SIM_COPY_FETCH) {
        memmove(copy->local.bytes + offset, copy->remote.bytes + offset, length);
    } else {
        memmove(copy->remote.bytes + offset, copy->local.bytes + offset, length);
    }
}

static inline void end_use(struct ferry_sim_machine *machine, const struct ferry_sim_copy *copy,
                           bool completed)
{
    if (copy->local.area)
        machine->watcher.end(copy->local.area, copy->local.bytes, copy->length,
                             copy->kind == FERRY_SIM_COPY_FETCH, completed);
}

static void dma_falls_due(struct ferry_sim_timer *timer)
{
    struct sim_dma *dma = FERRY_CONTAINER(timer, struct sim_dma, timer);
    struct sim_endpoint *endpoint = dma->endpoint;
    struct ferry_sim_machine *machine = endpoint->bus->machine;
    const bool first = endpoint->dmas.next == &dma->link;

    if (dma->pieces.last_length)
        move(dma, dma->pieces.last_offset, dma->pieces.last_length);
    machine->payloads++;
    ferry_sim_moved(machine, &dma->copy);
    end_use(machine, &dma->copy, true);
    dma_free(machine, dma);
    if (first)
        pass_fences(endpoint);
}

void ferry_sim_dma_abort(struct sim_endpoint *endpoint)
{
    struct ferry_sim_machine *machine = endpoint->bus->machine;

    FERRY_LIST_EACH(node, &endpoint->dmas) {
        struct sim_dma *dma = dma_of(node);

        ferry_sim_timer_cancel(&machine->scheduler, &dma->timer);
        if (dma->fence)
            endpoint->bus->fences_pending--;
        else
            end_use(machine, &dma->copy, false);
        dma_free(machine, dma);
    }
    /* Whoever was polling for one of those fences goes on polling. */
    if (endpoint->bus->fence_passed)
        endpoint->bus->fence_passed(endpoint->bus->process);
    endpoint->bus->fence_passed = NULL;
}

/* Draws the fate of a DMA, unless an earlier try has. */
static inline bool refuses(struct sim_endpoint *endpoint, struct ferry_sim_copy *copy)
{
    struct ferry_sim_machine *machine = endpoint->bus->machine;
    struct ferry_sim_gate *gate = &endpoint->dma_gate;

    if (!gate->held) {
        ferry_sim_fate_draw(&machine->odds, &endpoint->entity, FERRY_SIM_DO_DMA, copy->posted_ns,
                            copy->length, &gate->fate);
        if (machine->watcher.decide) {
            const struct ferry_sim_subject subject = {FERRY_SIM_DO_DMA, endpoint->connector, copy,
                                                      0};

            machine->watcher.decide(machine, &subject, &gate->fate);
            gate->tag = copy->tag;
        }
    }
    copy->tag = gate->tag;
    return ferry_sim_gate_refuses(gate, endpoint->bus->process);
}

static inline void start_dma(struct sim_endpoint *endpoint, struct sim_dma *dma)
{
    struct ferry_sim_bus *bus = endpoint->bus;
    struct ferry_sim_machine *machine = bus->machine;
    const struct ferry_sim_copy *copy = &dma->copy;
    const struct ferry_sim_fate *fate = &endpoint->dma_gate.fate;
    const bool fetch = copy->kind == FERRY_SIM_COPY_FETCH;
    struct ferry_sim_wire *wire = &bus->listener->wires[fetch != (bus == bus->listener)];

    dma->timer.fire = dma_falls_due;
    dma->endpoint = endpoint;
    dma->fence = false;
    dma->pieces = ferry_sim_cut(fate, copy->length);
    ferry_list_append(&endpoint->dmas, &dma->link);
    ferry_sim_timer_set(&machine->scheduler, &dma->timer,
                        ferry_sim_wire_book(wire, copy->posted_ns, copy->length) +
                            bus->listener->model.latency_ns + fate->late);
    if (copy->local.area)
        machine->watcher.begin(copy->local.area, copy->local.bytes, copy->length, copy->kind,
                               fetch);
    if (dma->pieces.early_length)
        move(dma, dma->pieces.early_offset, dma->pieces.early_length);
}

int ferry_sim_dma(struct ferry_bus *bus, struct ferry_bus_endpoint *handle,
                  enum ferry_bus_direction direction, uint64_t local_offset, uint64_t peer_offset,
                  uint32_t length)
{
    struct sim_endpoint *endpoint = sim_endpoint(bus, handle, "dma");
    struct ferry_sim_process *process = sim_bus(bus)->process;
    struct ferry_sim_machine *machine = process->machine;
    const bool fetch = direction == FERRY_BUS_FROM_PEER;
    struct span local;
    struct span remote;
    struct sim_dma *dma;
    int error;

    if (!endpoint)
        return -EINVAL;
    if (!length)
        return ferry_sim_misuse(process, "bad length", "queued a DMA of no bytes");
    if (endpoint->reset)
        return -ECONNRESET;
    error = locate(endpoint, endpoint, "dma", local_offset, length, fetch, &local);
    if (!error)
        error = locate(endpoint, endpoint->peer, "dma", peer_offset, length, !fetch, &remote);
    if (error)
        return error;

    dma = ferry_sim_stock_take(machine, &machine->dmas, sizeof(*dma));
    dma->stray = local.stray || remote.stray;
    dma->local = local.window;
    dma->remote = remote.window;
    dma->copy.local.process = process;
    dma->copy.local.area = local.window->area;
    dma->copy.local.bytes = local.bytes;
    dma->copy.remote.process = endpoint->peer->bus->process;
    dma->copy.remote.area = NULL;
    dma->copy.remote.bytes = remote.bytes;
    dma->copy.posted_ns = ferry_sim_now(machine);
    dma->copy.length = length;
    dma->copy.kind = fetch ? FERRY_SIM_COPY_FETCH : FERRY_SIM_COPY_DELIVER;
    if (refuses(endpoint, &dma->copy)) {
        ferry_sim_stock_give(&machine->dmas, dma);
        return -EAGAIN;
    }
    start_dma(endpoint, dma);
    return 0;
}

int ferry_sim_fence(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, uint64_t ticket)
{
    struct sim_endpoint *endpoint = sim_endpoint(bus, handle, "fence");
    struct ferry_sim_process *process = sim_bus(bus)->process;
    struct ferry_sim_machine *machine = process->machine;
    const uint64_t due_ns = ferry_sim_now(machine) + sim_bus(bus)->listener->model.latency_ns;
    struct sim_dma *fence;

    if (!endpoint)
        return -EINVAL;
    if (ticket <= endpoint->last_ticket)
        return ferry_sim_misuse(process, "fence ticket out of order",
                                "queued fence %" PRIu64 " after fence %" PRIu64, ticket,
                                endpoint->last_ticket);
    if (endpoint->reset)
        return -ECONNRESET;
    if (!endpoint->fence_gate.held)
        ferry_sim_decide(machine, &endpoint->entity, FERRY_SIM_DO_FENCE, endpoint->connector,
                         due_ns, &endpoint->fence_gate.fate);
    if (ferry_sim_gate_refuses(&endpoint->fence_gate, process))
        return -EAGAIN;

    fence = ferry_sim_stock_take(machine, &machine->dmas, sizeof(*fence));
    fence->timer.fire = fence_falls_due;
    fence->endpoint = endpoint;
    fence->fence = true;
    fence->ticket = ticket;
    fence->due_ns = due_ns + endpoint->fence_gate.fate.late;
    endpoint->last_ticket = ticket;
    endpoint->bus->fences_pending++;
    if (ferry_list_empty(&endpoint->dmas))
        ferry_sim_timer_set(&machine->scheduler, &fence->timer, fence->due_ns);
    ferry_list_append(&endpoint->dmas, &fence->link);
    return 0;
}

uint64_t ferry_sim_fenced(struct ferry_bus *bus, struct ferry_bus_endpoint *handle)
{
    struct sim_endpoint *endpoint = sim_endpoint(bus, handle, "fenced");

    if (!endpoint)
        return 0;
    endpoint->bus->fences_unseen -= endpoint->fenced != endpoint->fenced_seen;
    endpoint->fenced_seen = endpoint->fenced;
    return endpoint->fenced;
}

bool ferry_sim_bus_await_fence(struct ferry_sim_bus *bus,
                               void (*passed)(struct ferry_sim_process *process))
{
    bus->fence_passed = bus->fences_pending && !bus->fences_unseen ? passed : NULL;
    return bus->fence_passed != NULL;
}

static int locate_copy(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, bool put,
                       uint64_t peer_offset, uint32_t length, struct span *span)
{
    const char *call = put ? "put" : "get";
    const struct sim_endpoint *endpoint = sim_endpoint(bus, handle, call);
    struct ferry_sim_process *process = sim_bus(bus)->process;

    if (!endpoint)
        return -EINVAL;
    if (length - 1 >= FERRY_BUS_COPY_MAX) {
        ferry_sim_misuse(process, "bad length", "called %s with %u bytes", call, length);
        return -EINVAL;
    }
    if (endpoint->reset)
        return -ECONNRESET;
    ferry_sim_note(process->machine, process, put ? FERRY_SIM_COPY_DELIVER : FERRY_SIM_COPY_FETCH,
                   length);
    process->machine->payloads++;
    return locate(endpoint, endpoint->peer, call, peer_offset, length, put, span);
}

int ferry_sim_put(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, uint64_t peer_offset,
                  const uint8_t *bytes, uint32_t length)
{
    struct span span;
    const int error = locate_copy(bus, handle, true, peer_offset, length, &span);

    if (!error && !span.stray)
        memmove(span.bytes, bytes, length);
    return error;
}

int ferry_sim_get(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, uint64_t peer_offset,
                  uint8_t *bytes, uint32_t length)
{
    struct span span;
    const int error = locate_copy(bus, handle, false, peer_offset, length, &span);

    if (!error && span.stray)
        memset(bytes, 0, length);
    else if (!error)
        memmove(bytes, span.bytes, length);
    return error;
}
