#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "sim/device/bus_internal.h"
#include "util/bytes.h"

/* As on SCIF, offsets begin at 2^62. Each slot has a range of its own, far from the next. */
#define FIRST_OFFSET (UINT64_C(1) << 62)

enum {
    SLOT_SHIFT = 40,
    CACHE_LINE = 64,
};

/* A DMA, or a fence: that has a ticket, and passes once it is first in its list and due. */
struct sim_dma {
    struct ferry_sim_timer timer;
    struct ferry_list link;
    struct sim_endpoint *endpoint;
    uint64_t ticket;
    uint64_t due_ns;
    bool fence;
    struct ferry_sim_copy copy;
    uint32_t last_offset; /* What is still to move. */
    uint32_t last_length;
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
    window->writable_length = writable ? length : 0;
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

static inline const struct sim_window *window_at(const struct sim_endpoint *owner, uint64_t offset)
{
    const uint64_t slot = (offset - FIRST_OFFSET) >> SLOT_SHIFT;

    return slot < owner->window_capacity ? owner->windows[slot] : NULL;
}

/* Whether the range is within what was opened, with the right that it needs. */
static inline bool is_open(const struct sim_window *window, uint64_t offset, uint32_t length,
                           bool writes)
{
    return window && ferry_within(offset - window->base.offset, length,
                                  writes ? window->writable_length : window->length);
}

static inline uint8_t *bytes_at(const struct sim_window *window, uint64_t offset)
{
    return window->start + (int64_t)(offset - window->base.offset);
}

/* Returns 0 for the rest of a window's pages, if the watcher agrees. */
static __attribute__((noinline)) int judge_closed(const struct sim_endpoint *caller,
                                                  const char *call, const struct sim_window *window,
                                                  uint64_t offset, uint32_t length, bool writes)
{
    struct ferry_sim_incident_report report = {FERRY_SIM_OUTSIDE_WINDOW, caller->bus->process,
                                               caller->peer->bus->process, 0, call};
    int error = 0;

    if (!window ||
        !ferry_within(offset - window->base.offset + window->lead, length,
                      ferry_round_up(window->lead + window->length, FERRY_BUS_PAGE_SIZE)))
        error = -ENXIO;
    else if (writes && !window->writable_length)
        error = -EPERM;
    else
        report.incident = FERRY_SIM_STRAY;
    return ferry_sim_incident(&report) || error ? error : -ENXIO;
}

/* Returns 0 if the range may be used. */
static inline int judge(const struct sim_endpoint *caller, const char *call,
                        const struct sim_window *window, uint64_t offset, uint32_t length,
                        bool writes)
{
    if (is_open(window, offset, length, writes))
        return 0;
    return judge_closed(caller, call, window, offset, length, writes);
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
        ferry_sim_misuse((dma->local->endpoint ? dma->endpoint->peer : dma->endpoint)->bus->process,
                         "window closed under DMA",
                         "closed a window that a DMA of %u bytes had still to %s", copy->length,
                         !dma->local->endpoint == (copy->kind == FERRY_SIM_COPY_FETCH) ? "write"
                                                                                       : "read");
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

static __attribute__((flatten)) void dma_falls_due(struct ferry_sim_timer *timer)
{
    struct sim_dma *dma = FERRY_CONTAINER(timer, struct sim_dma, timer);
    struct sim_endpoint *endpoint = dma->endpoint;
    struct ferry_sim_machine *machine = endpoint->bus->machine;
    const bool first = endpoint->dmas.next == &dma->link;

    if (dma->last_length)
        move(dma, dma->last_offset, dma->last_length);
    machine->payloads++;
    if (machine->watcher.moved)
        dma->copy.remote.process = endpoint->peer->bus->process;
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

static inline struct sim_dma *dma_new(struct sim_endpoint *endpoint, bool fetch,
                                      const struct sim_window *local, uint64_t local_offset,
                                      const struct sim_window *remote, uint64_t peer_offset,
                                      uint32_t length)
{
    struct ferry_sim_machine *machine = endpoint->bus->machine;
    struct sim_dma *dma = ferry_sim_stock_take(machine, &machine->dmas, sizeof(*dma));

    dma->timer.fire = dma_falls_due;
    dma->endpoint = endpoint;
    dma->fence = false;
    dma->local = local;
    dma->remote = remote;
    dma->last_offset = 0;
    dma->last_length = length;
    dma->copy.local.process = endpoint->bus->process;
    dma->copy.local.area = local->area;
    dma->copy.local.bytes = bytes_at(local, local_offset);
    dma->copy.remote.bytes = bytes_at(remote, peer_offset);
    dma->copy.posted_ns = ferry_sim_now(machine);
    dma->copy.length = length;
    dma->copy.kind = fetch ? FERRY_SIM_COPY_FETCH : FERRY_SIM_COPY_DELIVER;
    return dma;
}

/* Returns when its last byte has crossed. If the ends differ in their offset within a cache line,
 * SCIF copies through a bounce buffer and waits, so the bus is taken for a second pass. */
static inline uint64_t book_bus(const struct sim_endpoint *endpoint,
                                const struct ferry_sim_copy *copy, bool fetch)
{
    struct ferry_sim_wire *wire = endpoint->wires[fetch];
    const uint64_t end_ns = ferry_sim_wire_book(wire, copy->posted_ns, copy->length);

    if (((uintptr_t)copy->local.bytes - (uintptr_t)copy->remote.bytes) % CACHE_LINE == 0)
        return end_ns;
    endpoint->bus->machine->misaligned_dmas++;
    return ferry_sim_wire_book(wire, end_ns, copy->length);
}

static inline void start_dma(struct sim_endpoint *endpoint, struct sim_dma *dma, bool fetch,
                             uint32_t late)
{
    struct ferry_sim_bus *bus = endpoint->bus;
    struct ferry_sim_machine *machine = bus->machine;
    const struct ferry_sim_copy *copy = &dma->copy;

    ferry_list_append(&endpoint->dmas, &dma->link);
    ferry_sim_timer_set(&machine->scheduler, &dma->timer,
                        book_bus(endpoint, copy, fetch) + bus->model.latency_ns + late);
    if (copy->local.area)
        machine->watcher.begin(copy->local.area, copy->local.bytes, copy->length, copy->kind,
                               fetch);
}

/* All that ferry_sim_dma leaves out for the sake of speed. */
static __attribute__((noinline)) int dma_with_care(struct ferry_bus *bus,
                                                   struct ferry_bus_endpoint *handle, bool fetch,
                                                   uint64_t local_offset, uint64_t peer_offset,
                                                   uint32_t length)
{
    struct sim_endpoint *endpoint = sim_endpoint(bus, handle, "dma");
    struct ferry_sim_process *process = sim_bus(bus)->process;

    if (!endpoint)
        return -EINVAL;
    if (!length)
        return ferry_sim_misuse(process, "bad length", "queued a DMA of no bytes");
    if (endpoint->reset)
        return -ECONNRESET;

    const struct sim_window *local = window_at(endpoint, local_offset);
    const struct sim_window *remote = window_at(endpoint->peer, peer_offset);
    int error = judge(endpoint, "dma", local, local_offset, length, fetch);

    if (error == 0)
        error = judge(endpoint, "dma", remote, peer_offset, length, !fetch);
    if (error != 0)
        return error;

    struct sim_dma *dma =
        dma_new(endpoint, fetch, local, local_offset, remote, peer_offset, length);
    const struct ferry_sim_subject subject = {FERRY_SIM_DO_DMA, endpoint->connector, &dma->copy, 0};
    const struct ferry_sim_decision *decision =
        ferry_sim_gate_pass(&endpoint->dma_gate, &endpoint->entity, &subject, process);

    if (!decision) {
        ferry_sim_stock_give(&process->machine->dmas, dma);
        return -EAGAIN;
    }

    const struct ferry_sim_pieces pieces = ferry_sim_cut(decision, length);

    dma->last_offset = pieces.last_offset;
    dma->last_length = pieces.last_length;
    start_dma(endpoint, dma, fetch, decision->late);
    if (pieces.early_length)
        move(dma, pieces.early_offset, pieces.early_length);
    return 0;
}

__attribute__((flatten)) int ferry_sim_dma(struct ferry_bus *bus, struct ferry_bus_endpoint *handle,
                                           enum ferry_bus_direction direction,
                                           uint64_t local_offset, uint64_t peer_offset,
                                           uint32_t length)
{
    struct sim_endpoint *endpoint = FERRY_CONTAINER(handle, struct sim_endpoint, base);
    const struct sim_window *local = window_at(endpoint, local_offset);
    const struct sim_window *remote = window_at(endpoint->peer, peer_offset);
    const bool fetch = direction == FERRY_BUS_FROM_PEER;
    uint32_t late;

    if (endpoint->reset || endpoint->bus != sim_bus(bus) || !length ||
        !is_open(local, local_offset, length, fetch) ||
        !is_open(remote, peer_offset, length, !fetch) ||
        !ferry_sim_only_late(&endpoint->entity, &late))
        return dma_with_care(bus, handle, fetch, local_offset, peer_offset, length);
    start_dma(endpoint, dma_new(endpoint, fetch, local, local_offset, remote, peer_offset, length),
              fetch, late);
    return 0;
}

int ferry_sim_fence(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, uint64_t ticket)
{
    struct sim_endpoint *endpoint = sim_endpoint(bus, handle, "fence");
    struct ferry_sim_process *process = sim_bus(bus)->process;
    struct ferry_sim_machine *machine = process->machine;
    const uint64_t due_ns = ferry_sim_now(machine) + sim_bus(bus)->model.latency_ns;
    struct sim_dma *fence;
    uint32_t late;

    if (!endpoint)
        return -EINVAL;
    if (ticket <= endpoint->last_ticket)
        return ferry_sim_misuse(process, "fence ticket out of order",
                                "queued fence %" PRIu64 " after fence %" PRIu64, ticket,
                                endpoint->last_ticket);
    if (endpoint->reset)
        return -ECONNRESET;
    if (endpoint->entity.plain) {
        late = ferry_sim_jitter(ferry_sim_entity_step(&endpoint->entity));
    } else {
        const struct ferry_sim_subject subject = {FERRY_SIM_DO_FENCE, endpoint->connector, NULL, 0};

        if (!ferry_sim_gate_pass(&endpoint->fence_gate, &endpoint->entity, &subject, process))
            return -EAGAIN;
        late = endpoint->fence_gate.decision.late;
    }

    fence = ferry_sim_stock_take(machine, &machine->dmas, sizeof(*fence));
    fence->timer.fire = fence_falls_due;
    fence->endpoint = endpoint;
    fence->fence = true;
    fence->ticket = ticket;
    fence->due_ns = due_ns + late;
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
                       uint64_t peer_offset, uint32_t length, uint8_t **bytes)
{
    const char *call = put ? "put" : "get";
    const struct sim_endpoint *endpoint = sim_endpoint(bus, handle, call);
    struct ferry_sim_process *process = sim_bus(bus)->process;
    const struct sim_window *window;
    int error;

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
    window = window_at(endpoint->peer, peer_offset);
    error = judge(endpoint, call, window, peer_offset, length, put);
    if (error == 0)
        *bytes = bytes_at(window, peer_offset);
    return error;
}

int ferry_sim_put(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, uint64_t peer_offset,
                  const uint8_t *bytes, uint32_t length)
{
    uint8_t *place = NULL;
    const int error = locate_copy(bus, handle, true, peer_offset, length, &place);

    if (!error)
        memmove(place, bytes, length);
    return error;
}

int ferry_sim_get(struct ferry_bus *bus, struct ferry_bus_endpoint *handle, uint64_t peer_offset,
                  uint8_t *bytes, uint32_t length)
{
    uint8_t *place = NULL;
    const int error = locate_copy(bus, handle, false, peer_offset, length, &place);

    if (!error)
        memmove(bytes, place, length);
    return error;
}
