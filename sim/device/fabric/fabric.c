#include <errno.h>
#include <inttypes.h>

#include "sim/device/fabric/objects.h"
#include "util/bytes.h"

typedef char kinds_agree[(int)HCA_WORK_DONE == FERRY_FABRIC_WORK_DONE &&
                                 (int)HCA_RECEIVE_DONE == FERRY_FABRIC_IMMEDIATE &&
                                 (int)HCA_DATAGRAM_SENT == FERRY_FABRIC_DATAGRAM_SENT &&
                                 (int)HCA_DATAGRAM_RECEIVED == FERRY_FABRIC_DATAGRAM_RECEIVED
                             ? 1
                             : -1];

static __attribute__((noinline)) enum ferry_fabric_status failure_of(uint32_t status)
{
    switch (status) {
    case FERRY_HCA_FLUSHED:
        return FERRY_FABRIC_FLUSHED;
    case FERRY_HCA_REMOTE_ACCESS:
        return FERRY_FABRIC_REMOTE_ACCESS;
    case FERRY_HCA_RETRIES_EXCEEDED:
        return FERRY_FABRIC_UNREACHABLE;
    case FERRY_HCA_RNR_RETRIES_EXCEEDED:
        return FERRY_FABRIC_NOT_READY;
    default:
        return FERRY_FABRIC_FAILED;
    }
}

/* Takes the oldest event, and frees what stays taken until it is polled. */
static inline void take_event(struct sim_fabric *fabric, struct ferry_fabric_event *event)
{
    struct hca_completion *completion = fabric->cq.first;
    const struct ferry_hca_completion *entry = &completion->entry;

    fabric->cq.first = completion->next;
    *event = (struct ferry_fabric_event){.kind = (enum ferry_fabric_event_kind)completion->kind,
                                         .qp_number = entry->qp_number};
    if (completion->kind == FERRY_FABRIC_IMMEDIATE) {
        event->immediate = entry->immediate;
        fabric->shared.taken--;
        fabric->promised--;
    } else if (completion->kind == FERRY_FABRIC_WORK_DONE) {
        event->id = entry->id;
        if (entry->status != FERRY_HCA_SUCCESS)
            event->status = failure_of(entry->status);
        fabric->promised -= hca_retire_plain(completion->qp, completion->work);
    } else if (completion->kind < HCA_NOTICE) {
        if (entry->status != FERRY_HCA_SUCCESS)
            event->status = failure_of(entry->status);
        ferry_sim_datagram_polled(fabric, completion, event);
    } else if (completion->kind == FERRY_FABRIC_QP_DRAINED) {
        sim_qp_at(completion->qp)->drained = true;
        fabric->promised -= ferry_hca_retire(completion->qp, NULL);
    }
    ferry_sim_stock_give(&fabric->context.machine->completions, completion);
}

static __attribute__((noinline)) uint32_t
take_events(struct sim_fabric *fabric, struct ferry_fabric_event *events, uint32_t capacity)
{
    uint32_t count = 0;

    if (ferry_sim_fabric_check_started(fabric, "poll") != 0)
        return 0;
    if (fabric->abandoned) {
        ferry_sim_misuse(fabric->context.process, "queue pair destroyed undrained",
                         "polled after it had destroyed a queue pair that was not drained");
        return 0;
    }
    while (count < capacity && fabric->cq.first)
        take_event(fabric, &events[count++]);
    return count;
}

static uint32_t poll_events(struct ferry_fabric *base, struct ferry_fabric_event *events,
                            uint32_t capacity)
{
    struct sim_fabric *fabric = sim_fabric_of(base);

    if (!fabric->cq.first && fabric->started && !fabric->abandoned)
        return 0;
    return take_events(fabric, events, capacity);
}

static void raise_descriptor(struct hca_cq *cq, struct hca_completion *completion)
{
    struct sim_fabric *fabric = FERRY_CONTAINER(cq, struct sim_fabric, cq);
    struct ferry_sim_process *process = fabric->context.process;

    (void)completion;
    cq->added = NULL;
    fabric->base.raised = true;
    if (process->signal && !fabric->base.hca->severed)
        process->signal(process);
}

static void arm(struct ferry_fabric *base)
{
    struct sim_fabric *fabric = sim_fabric_of(base);

    fabric->cq.added = raise_descriptor;
    fabric->base.raised = false;
}

static int start(struct ferry_fabric *base, const struct ferry_fabric_queues *queues,
                 struct ferry_fabric_address *self)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct ferry_sim_process *process = fabric->context.process;
    const struct ferry_fabric_limits *limits = &base->limits;

    if (fabric->started)
        return ferry_sim_misuse(process, "fabric started twice",
                                "started a fabric that was already started");
    if (queues->completions - 1 >= limits->completions || queues->receives > limits->receives ||
        queues->datagram_depth > limits->datagram_depth)
        return ferry_sim_misuse(
            process, "device limit exceeded",
            "asked for queues of %u completions, %u receives and %u datagrams, on a device that "
            "has %u, %u and %u",
            queues->completions, queues->receives, queues->datagram_depth, limits->completions,
            limits->receives, limits->datagram_depth);
    if (fabric->base.hca->lost)
        return -ENODEV;
    if (ferry_sim_call_fails(process, FERRY_SIM_DO_START))
        return -ENOMEM;
    fabric->queues = *queues;
    fabric->started = true;
    process->objects++;
    ferry_sim_datagrams_start(fabric, self);
    return 0;
}

static void stop(struct ferry_fabric *base)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    const uint32_t left = fabric->base.hca->qps.live - 1;
    struct ferry_fabric_event event;

    if (ferry_sim_fabric_check_started(fabric, "stop") != 0)
        return;
    if (left)
        ferry_sim_misuse(fabric->context.process, "stopped with queue pairs",
                         "stopped its fabric with %u queue pairs left", left);
    fabric->cq.added = NULL;
    ferry_hca_qp_break(&fabric->datagram_qp, NULL);
    while (fabric->cq.first)
        take_event(fabric, &event);
    fabric->promised = 0;
    ferry_hca_receives_clear(fabric->context.machine, &fabric->shared);
    fabric->abandoned = false;
    fabric->started = false;
    fabric->context.process->objects--;
}

static int domain_create(struct ferry_fabric *base, struct ferry_domain **created)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct sim_domain *domain;

    if (ferry_sim_fabric_check_started(fabric, "domain_create") != 0)
        return -EINVAL;
    if (fabric->base.hca->lost)
        return -ENODEV;
    if (ferry_sim_call_fails(fabric->context.process, FERRY_SIM_DO_DOMAIN))
        return -ENOMEM;
    domain = ferry_sim_allocate(fabric->context.machine, sizeof(*domain));
    domain->base.number = ++fabric->domains;
    domain->fabric = fabric;
    fabric->context.process->objects++;
    *created = &domain->base;
    return 0;
}

static void domain_destroy(struct ferry_fabric *base, struct ferry_domain *handle)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct ferry_sim_process *process = fabric->context.process;
    struct sim_domain *domain = FERRY_CONTAINER(handle, struct sim_domain, base);

    if (domain->fabric != fabric) {
        ferry_sim_misuse(process, FERRY_HCA_RULE_STALE_HANDLE, "destroyed a domain twice");
    } else if (domain->domain.users) {
        ferry_sim_misuse(process, "domain in use",
                         "destroyed a domain that has %u queue pairs and registrations",
                         domain->domain.users);
    } else {
        domain->fabric = NULL;
        process->objects--;
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the adapter writes to `bytes`. */
static int memory_register(struct ferry_fabric *base, struct ferry_domain *handle, uint8_t *bytes,
                           uint64_t length, uint32_t access, struct ferry_memory **created)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct ferry_sim_process *process = fabric->context.process;
    struct sim_domain *domain = handle ? FERRY_CONTAINER(handle, struct sim_domain, base) : NULL;
    struct sim_memory *registered;
    struct hca_memory *memory;
    uint32_t slot;

    if (ferry_sim_fabric_check_started(fabric, "memory_register") != 0)
        return -EINVAL;
    if (domain && domain->fabric != fabric)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_STALE_HANDLE,
                                "registered memory in a domain that it had destroyed");
    if (!length || ((access & FERRY_MEMORY_REMOTE_WRITE) && !(access & FERRY_MEMORY_LOCAL_WRITE)))
        return ferry_sim_misuse(process, FERRY_HCA_RULE_BAD_REGISTRATION,
                                "registered %" PRIu64 " bytes with access %#x", length, access);
    if (fabric->base.hca->lost)
        return -ENODEV;
    if (fabric->context.memories.live >> HCA_KEY_SLOT_BITS ||
        ferry_sim_call_fails(process, FERRY_SIM_DO_REGISTER))
        return -ENOMEM;

    registered = ferry_sim_allocate(fabric->context.machine, sizeof(*registered));
    memory = &registered->memory;
    memory->domain = domain ? &domain->domain : NULL;
    memory->address = (uintptr_t)bytes;
    memory->local_iova = memory->address;
    memory->length = length;
    memory->access = (access & FERRY_MEMORY_LOCAL_WRITE ? FERRY_HCA_LOCAL_WRITE : 0U) |
                     (access & FERRY_MEMORY_REMOTE_READ ? FERRY_HCA_REMOTE_READ : 0U) |
                     (access & FERRY_MEMORY_REMOTE_WRITE ? FERRY_HCA_REMOTE_WRITE : 0U);
    slot = ferry_hca_memory_add(&fabric->context, memory);
    if (!(fabric->quirks & FERRY_SIM_QUIRK_OFFSETS))
        memory->iova = UINT64_C(0x7f0000000000) + ((uint64_t)slot << 40);
    registered->base.remote_key = memory->remote_key;
    registered->base.remote_base = memory->iova;
    process->objects++;
    *created = &registered->base;
    return 0;
}

static void memory_deregister(struct ferry_fabric *base, struct ferry_memory *handle)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct ferry_sim_process *process = fabric->context.process;
    struct hca_memory *memory = sim_memory_of(handle);

    if (!memory || memory->context != &fabric->context) {
        ferry_sim_misuse(process, FERRY_HCA_RULE_STALE_HANDLE, "deregistered memory twice");
        return;
    }
    if (memory->users)
        ferry_sim_misuse(process, "memory in use",
                         "deregistered %" PRIu64 " bytes that %u posted requests still use",
                         memory->length, memory->users);
    ferry_hca_memory_remove(memory);
    process->objects--;
}

static void close_fabric(struct ferry_fabric *base)
{
    struct sim_fabric *fabric = sim_fabric_of(base);

    if (fabric->started)
        ferry_sim_misuse(fabric->context.process, "closed before stop",
                         "closed a fabric that it had not stopped");
    ferry_hca_sever(fabric->base.hca);
}

static const struct ferry_fabric_ops fabric_ops = {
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
    .post_receives = ferry_sim_post_receives,
    .route_create = ferry_sim_route_create,
    .route_destroy = ferry_sim_route_destroy,
    .datagram_send = ferry_sim_datagram_send,
    .datagram_receive = ferry_sim_datagram_receive,
    .poll = poll_events,
    .arm = arm,
    .close = close_fabric,
};

static void report_loss(struct ferry_hca_context *context)
{
    struct sim_fabric *fabric = sim_fabric_at(context);

    if (fabric->started)
        sim_notice(&fabric->datagram_qp, FERRY_FABRIC_DEVICE_LOST);
}

struct ferry_sim_adapter *ferry_sim_adapter_open(const struct ferry_sim_adapter_setup *setup)
{
    static const struct hca_listener listener = {ferry_sim_qp_event, NULL, report_loss};
    struct ferry_sim_machine *machine = setup->process->machine;
    struct sim_fabric *fabric = ferry_sim_allocate(machine, sizeof(*fabric));
    const struct ferry_hca_setup device = {.machine = machine,
                                           .port = setup->port,
                                           .profile = &fabric->profile,
                                           .address = setup->address};
    struct ferry_fabric *base = &fabric->base.fabric;

    base->ops = &fabric_ops;
    base->limits = setup->limits;
    base->limits.inline_size = ferry_min32(setup->limits.inline_size, FERRY_HCA_INLINE_MAX);
    base->descriptor = -1;
    base->name = "sim";
    base->device = "sim";
    fabric->profile.mtu = setup->limits.datagram_size;
    fabric->profile.habits = FERRY_HCA_REUSES_NUMBERS | FERRY_HCA_TAIL_FIRST;
    fabric->quirks = setup->quirks;
    fabric->shared.shared = true;
    fabric->base.hca = ferry_hca_create(&device);
    fabric->base.hca->header_size = setup->limits.datagram_header;
    fabric->base.context = &fabric->context;
    ferry_hca_context_add(fabric->base.hca, &fabric->context, setup->process, &listener,
                          setup->read_limit);
    ferry_sim_datagrams_open(fabric);
    return &fabric->base;
}
