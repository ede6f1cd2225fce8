#include <errno.h>
#include <inttypes.h>

#include "core/bytes.h"
#include "sim/device/adapter_internal.h"

uint32_t ferry_sim_table_add(struct ferry_sim_machine *machine, struct sim_table *table,
                             void *object)
{
    uint32_t slot;

    if (table->first_free) {
        slot = table->first_free - 1;
        table->first_free = table->slots[slot].next_free;
    } else {
        table->slots = ferry_sim_grow(machine, table->slots, sizeof(*table->slots), table->count,
                                      &table->capacity);
        slot = table->count++;
    }
    table->slots[slot].object = object;
    table->live++;
    return slot;
}

void ferry_sim_table_remove(struct sim_table *table, uint32_t slot)
{
    table->slots[slot].object = NULL;
    table->slots[slot].next_free = table->first_free;
    table->first_free = slot + 1;
    table->live--;
}

int ferry_sim_adapter_check_started(struct ferry_sim_adapter *adapter, const char *call)
{
    if (adapter->started)
        return 0;
    return ferry_sim_misuse(adapter->process, "fabric not started",
                            "called %s on a fabric that is not started", call);
}

int ferry_sim_adapter_overrun(struct ferry_sim_adapter *adapter, uint32_t count)
{
    return ferry_sim_misuse(adapter->process, "completion queue overrun",
                            "posted work that could yield %" PRIu64
                            " completions, but its completion queue holds %u",
                            (uint64_t)adapter->promised + count, adapter->queues.completions);
}

void ferry_sim_adapter_raise(struct ferry_sim_adapter *adapter)
{
    adapter->armed = false;
    adapter->raised = true;
    if (adapter->process->signal && !adapter->severed)
        adapter->process->signal(adapter->process);
}

/* Frees what stays taken until its event is polled. */
static inline void consume(struct ferry_sim_adapter *adapter, struct sim_completion *completion)
{
    switch (completion->event.kind) {
    case FERRY_FABRIC_WORK_DONE:
        if (completion->qp->state != SIM_QP_GONE)
            sim_work_retire(completion->qp, completion->work);
        break;
    case FERRY_FABRIC_IMMEDIATE:
        adapter->receives_taken--;
        adapter->promised--;
        break;
    case FERRY_FABRIC_DATAGRAM_SENT:
        adapter->datagram_sends_taken--;
        adapter->promised--;
        completion->route->users--;
        if (completion->memory)
            completion->memory->users--;
        break;
    case FERRY_FABRIC_DATAGRAM_RECEIVED:
        adapter->datagram_receives_taken--;
        adapter->promised--;
        completion->memory->users--;
        break;
    case FERRY_FABRIC_QP_DRAINED:
        completion->qp->drained = true;
        sim_work_retire(completion->qp, NULL);
        break;
    default:
        break;
    }
    ferry_sim_stock_give(&adapter->machine->completions, completion);
}

static __attribute__((noinline)) uint32_t
take_events(struct ferry_sim_adapter *adapter, struct ferry_fabric_event *events, uint32_t capacity)
{
    uint32_t count = 0;

    if (ferry_sim_adapter_check_started(adapter, "poll") != 0)
        return 0;
    if (adapter->abandoned) {
        ferry_sim_misuse(adapter->process, "queue pair destroyed undrained",
                         "polled after it had destroyed a queue pair that was not drained");
        return 0;
    }
    while (count < capacity && adapter->events.first) {
        struct sim_completion *completion = sim_queue_pop(&adapter->events);

        events[count++] = completion->event;
        consume(adapter, completion);
    }
    return count;
}

static uint32_t poll_events(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                            uint32_t capacity)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);

    if (!adapter->events.first && adapter->started && !adapter->abandoned)
        return 0;
    return take_events(adapter, events, capacity);
}

static void arm(struct ferry_fabric *fabric)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);

    adapter->armed = true;
    adapter->raised = false;
}

static int start(struct ferry_fabric *fabric, const struct ferry_fabric_queues *queues,
                 struct ferry_fabric_address *self)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    const struct ferry_fabric_limits *limits = &fabric->limits;

    if (adapter->started)
        return ferry_sim_misuse(adapter->process, "fabric started twice",
                                "started a fabric that was already started");
    if (queues->completions - 1 >= limits->completions || queues->receives > limits->receives ||
        queues->datagram_depth > limits->datagram_depth)
        return ferry_sim_misuse(
            adapter->process, "device limit exceeded",
            "asked for queues of %u completions, %u receives and %u datagrams, on a device that "
            "has %u, %u and %u",
            queues->completions, queues->receives, queues->datagram_depth, limits->completions,
            limits->receives, limits->datagram_depth);
    if (adapter->lost)
        return -ENODEV;
    if (ferry_sim_call_fails(adapter->process, FERRY_SIM_DO_START))
        return -ENOMEM;
    adapter->queues = *queues;
    adapter->started = true;
    adapter->process->objects++;
    ferry_sim_datagrams_start(adapter, self);
    return 0;
}

static void stop(struct ferry_fabric *fabric)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);

    if (ferry_sim_adapter_check_started(adapter, "stop") != 0)
        return;
    if (adapter->qps.live)
        ferry_sim_misuse(adapter->process, "stopped with queue pairs",
                         "stopped its fabric with %u queue pairs left", adapter->qps.live);
    adapter->armed = false;
    ferry_sim_datagrams_flush(adapter);
    while (adapter->events.first)
        consume(adapter, sim_queue_pop(&adapter->events));
    adapter->promised = 0;
    adapter->receives = 0;
    adapter->receives_taken = 0;
    adapter->abandoned = false;
    adapter->started = false;
    adapter->process->objects--;
}

static int domain_create(struct ferry_fabric *fabric, struct ferry_domain **created)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct sim_domain *domain;

    if (ferry_sim_adapter_check_started(adapter, "domain_create") != 0)
        return -EINVAL;
    if (adapter->lost)
        return -ENODEV;
    if (ferry_sim_call_fails(adapter->process, FERRY_SIM_DO_DOMAIN))
        return -ENOMEM;
    domain = ferry_sim_allocate(adapter->machine, sizeof(*domain));
    domain->base.number = ++adapter->domains;
    domain->adapter = adapter;
    adapter->process->objects++;
    *created = &domain->base;
    return 0;
}

static void domain_destroy(struct ferry_fabric *fabric, struct ferry_domain *handle)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct sim_domain *domain = FERRY_CONTAINER(handle, struct sim_domain, base);

    if (domain->adapter != adapter) {
        ferry_sim_misuse(adapter->process, "stale handle", "destroyed a domain twice");
    } else if (domain->users) {
        ferry_sim_misuse(adapter->process, "domain in use",
                         "destroyed a domain that has %u queue pairs and registrations",
                         domain->users);
    } else {
        domain->adapter = NULL;
        adapter->process->objects--;
    }
}

static int memory_register(struct ferry_fabric *fabric, struct ferry_domain *handle, uint8_t *bytes,
                           uint64_t length, uint32_t access, struct ferry_memory **created)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct sim_domain *domain = handle ? FERRY_CONTAINER(handle, struct sim_domain, base) : NULL;
    struct sim_memory *memory;
    uint32_t slot;

    if (ferry_sim_adapter_check_started(adapter, "memory_register") != 0)
        return -EINVAL;
    if (domain && domain->adapter != adapter)
        return ferry_sim_misuse(adapter->process, "stale handle",
                                "registered memory in a domain that it had destroyed");
    if (!length || ((access & FERRY_MEMORY_REMOTE_WRITE) && !(access & FERRY_MEMORY_LOCAL_WRITE)))
        return ferry_sim_misuse(adapter->process, "bad registration",
                                "registered %" PRIu64 " bytes with access %#x", length, access);
    if (adapter->lost)
        return -ENODEV;
    if (adapter->memories.live >> SIM_KEY_SLOT_BITS ||
        ferry_sim_call_fails(adapter->process, FERRY_SIM_DO_REGISTER))
        return -ENOMEM;

    memory = ferry_sim_allocate(adapter->machine, sizeof(*memory));
    slot = ferry_sim_table_add(adapter->machine, &adapter->memories, memory);
    adapter->registrations++;
    memory->base.remote_key = (uint64_t)adapter->registrations << SIM_KEY_SLOT_BITS | slot;
    if (!(adapter->quirks & FERRY_SIM_QUIRK_OFFSETS))
        memory->base.remote_base = UINT64_C(0x7f0000000000) + ((uint64_t)slot << 40);
    memory->adapter = adapter;
    memory->domain = domain;
    memory->area = ferry_sim_area_of(adapter->process, bytes);
    memory->start = bytes;
    memory->length = length;
    memory->access = access;
    if (domain)
        domain->users++;
    adapter->process->objects++;
    *created = &memory->base;
    return 0;
}

static void memory_deregister(struct ferry_fabric *fabric, struct ferry_memory *handle)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct sim_memory *memory = FERRY_CONTAINER(handle, struct sim_memory, base);

    if (memory->adapter != adapter) {
        ferry_sim_misuse(adapter->process, "stale handle", "deregistered memory twice");
        return;
    }
    if (memory->users)
        ferry_sim_misuse(adapter->process, "memory in use",
                         "deregistered %" PRIu64 " bytes that %u posted requests still use",
                         memory->length, memory->users);
    ferry_sim_table_remove(&adapter->memories,
                           (uint32_t)handle->remote_key & ((1 << SIM_KEY_SLOT_BITS) - 1));
    if (memory->domain)
        memory->domain->users--;
    memory->adapter = NULL;
    adapter->process->objects--;
}

int ferry_sim_memory_check(struct ferry_sim_adapter *adapter, const struct ferry_memory *handle,
                           const struct sim_domain *domain, const uint8_t *buffer, uint32_t length,
                           uint32_t access)
{
    const struct sim_memory *memory = (const struct sim_memory *)handle;

    if (!memory || memory->adapter != adapter || memory->domain != domain)
        return ferry_sim_misuse(adapter->process, "bad local key",
                                "posted a buffer whose memory is not registered in that domain");
    if (!ferry_within((uintptr_t)buffer - (uintptr_t)memory->start, length, memory->length))
        return ferry_sim_misuse(adapter->process, "buffer outside its memory",
                                "posted a buffer of %u bytes that is not within the %" PRIu64
                                " registered",
                                length, memory->length);
    if (access & ~memory->access)
        return ferry_sim_misuse(adapter->process, "memory not writable",
                                "posted a buffer to be filled in memory that it may not write");
    return 0;
}

static int post_receives(struct ferry_fabric *fabric, uint32_t count)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct ferry_sim_gate *gate = &adapter->receive_gate;
    const struct ferry_sim_subject subject = {FERRY_SIM_DO_RECEIVE, adapter->process, NULL, 0};

    if (ferry_sim_adapter_check_started(adapter, "post_receives") != 0)
        return -EINVAL;
    if (count > adapter->queues.receives - adapter->receives_taken)
        return ferry_sim_misuse(adapter->process, "receive queue overrun",
                                "posted %u receives beside %u in a shared queue of %u", count,
                                adapter->receives_taken, adapter->queues.receives);
    if (adapter->lost)
        return -ENODEV;
    if ((gate->held || adapter->machine->odds.refusal || adapter->machine->watcher.decide) &&
        !ferry_sim_gate_pass(gate, &adapter->process->calls, &subject, adapter->process)) {
        count /= 2;
        if (!count)
            return -EAGAIN;
    }
    if (sim_adapter_promise(adapter, count) != 0)
        return -EINVAL;
    adapter->receives += count;
    adapter->receives_taken += count;
    return (int)count;
}

static void close_adapter(struct ferry_fabric *fabric)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);

    if (adapter->started)
        ferry_sim_misuse(adapter->process, "closed before stop",
                         "closed a fabric that it had not stopped");
    ferry_sim_adapter_sever(adapter);
}

static const struct ferry_fabric_ops adapter_ops = {
    .start = start,
    .stop = stop,
    .domain_create = domain_create,
    .domain_destroy = domain_destroy,
    .memory_register = memory_register,
    .memory_deregister = memory_deregister,
    .qp_create = ferry_sim_qp_create,
    .qp_connect = ferry_sim_qp_connect,
    .qp_fail = ferry_sim_qp_fail,
    .qp_destroy = ferry_sim_qp_destroy,
    .post = ferry_sim_post,
    .post_receives = post_receives,
    .route_create = ferry_sim_route_create,
    .route_destroy = ferry_sim_route_destroy,
    .datagram_send = ferry_sim_datagram_send,
    .datagram_receive = ferry_sim_datagram_receive,
    .poll = poll_events,
    .arm = arm,
    .close = close_adapter,
};

struct ferry_sim_adapter *ferry_sim_adapter_open(const struct ferry_sim_adapter_setup *setup)
{
    struct ferry_sim_machine *machine = setup->process->machine;
    struct ferry_sim_adapter *adapter = ferry_sim_allocate(machine, sizeof(*adapter));
    struct ferry_sim_adapter *before = machine->adapters[setup->address];

    adapter->base.ops = &adapter_ops;
    adapter->base.limits = setup->limits;
    adapter->base.limits.inline_size = ferry_min32(setup->limits.inline_size, FERRY_SIM_INLINE_MAX);
    adapter->base.descriptor = -1;
    adapter->base.name = "sim";
    adapter->base.device = "sim";
    adapter->machine = machine;
    adapter->process = setup->process;
    adapter->port = setup->port;
    adapter->address = setup->address;
    adapter->quirks = setup->quirks;
    adapter->read_limit = setup->read_limit ? setup->read_limit : UINT32_MAX;
    ferry_list_init(&adapter->old_routes);
    ferry_list_init(&adapter->replays);
    while (before && !ferry_list_empty(&before->replays))
        ferry_list_append(&adapter->replays, ferry_list_pop(&before->replays));
    ferry_sim_entity_init(&adapter->datagram_entity, setup->process, FERRY_SIM_PART_ADAPTER);
    machine->adapters[setup->address] = adapter;
    return adapter;
}

struct ferry_fabric *ferry_sim_adapter_fabric(struct ferry_sim_adapter *adapter)
{
    return &adapter->base;
}

struct ferry_sim_adapter *ferry_sim_adapter_of(struct ferry_fabric *fabric)
{
    return sim_adapter(fabric);
}

bool ferry_sim_adapter_raised(const struct ferry_sim_adapter *adapter)
{
    return adapter->raised;
}

bool ferry_sim_adapter_holds(const struct ferry_sim_adapter *adapter, const uint8_t *start,
                             uint64_t length)
{
    for (uint32_t slot = 0; slot < adapter->memories.count; slot++) {
        const struct sim_memory *memory = sim_table_find(&adapter->memories, slot);

        if (memory && (uintptr_t)memory->start - (uintptr_t)start < length)
            return true;
    }
    return false;
}

static void break_all(struct ferry_sim_adapter *adapter)
{
    for (uint32_t slot = 0; slot < adapter->qps.count; slot++) {
        struct sim_qp *qp = sim_table_find(&adapter->qps, slot);

        if (qp)
            ferry_sim_qp_break(qp, false);
    }
    ferry_sim_datagrams_flush(adapter);
}

void ferry_sim_adapter_sever(struct ferry_sim_adapter *adapter)
{
    adapter->severed = true;
    break_all(adapter);
}

void ferry_sim_adapter_lose(struct ferry_sim_adapter *adapter)
{
    if (adapter->lost)
        return;
    adapter->lost = true;
    if (!adapter->started)
        return;
    sim_adapter_report(adapter, sim_completion_new(adapter, FERRY_FABRIC_DEVICE_LOST));
    break_all(adapter);
}
