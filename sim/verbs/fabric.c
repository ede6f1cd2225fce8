/* Passes each call on to the backend, after noting whose it is. */
#include <errno.h>

#include "sim/verbs/host.h"
#include "util/bytes.h"

enum {
    LID_COUNT = 0xbfff
};

static struct ferry_fabric *enter(struct ferry_fabric *fabric)
{
    ferry_simulated_host = FERRY_CONTAINER(fabric, struct sim_verbs, base.fabric);
    return ferry_simulated_host->backend;
}

/* Where `fabric` is the caller's own parameter. */
#define PASS_ON(call, ...) enter(fabric)->ops->call(enter(fabric), ##__VA_ARGS__)

static int start(struct ferry_fabric *fabric, const struct ferry_fabric_queues *queues,
                 struct ferry_fabric_address *self)
{
    return PASS_ON(start, queues, self);
}

static void stop(struct ferry_fabric *fabric)
{
    PASS_ON(stop);
}

static int domain_create(struct ferry_fabric *fabric, struct ferry_domain **domain)
{
    return PASS_ON(domain_create, domain);
}

static void domain_destroy(struct ferry_fabric *fabric, struct ferry_domain *domain)
{
    PASS_ON(domain_destroy, domain);
}

static int memory_register(struct ferry_fabric *fabric, struct ferry_domain *domain, uint8_t *bytes,
                           uint64_t length, uint32_t access, struct ferry_memory **memory)
{
    const int error = PASS_ON(memory_register, domain, bytes, length, access, memory);

    if (!error)
        (*memory)->remote_base += ferry_simulated_host->iova_shift;
    return error;
}

static void memory_deregister(struct ferry_fabric *fabric, struct ferry_memory *memory)
{
    PASS_ON(memory_deregister, memory);
}

static int qp_create(struct ferry_fabric *fabric, struct ferry_domain *domain, uint32_t send_depth,
                     struct ferry_qp **qp)
{
    return PASS_ON(qp_create, domain, send_depth, qp);
}

static int qp_connect(struct ferry_fabric *fabric, struct ferry_qp *qp,
                      const struct ferry_qp_path *path)
{
    return PASS_ON(qp_connect, qp, path);
}

static void qp_fail(struct ferry_fabric *fabric, struct ferry_qp *qp)
{
    const struct ferry_sim_incident_report failing = {
        FERRY_SIM_QP_FAILING, FERRY_CONTAINER(fabric, struct sim_verbs, base.fabric)->process, NULL,
        qp->number, NULL};

    ferry_sim_incident(&failing);
    PASS_ON(qp_fail, qp);
}

static void qp_destroy(struct ferry_fabric *fabric, struct ferry_qp *qp)
{
    PASS_ON(qp_destroy, qp);
}

static int post(struct ferry_fabric *fabric, struct ferry_qp *qp, const struct ferry_wr *wrs,
                uint32_t count)
{
    return PASS_ON(post, qp, wrs, count);
}

static int post_receives(struct ferry_fabric *fabric, uint32_t count)
{
    struct sim_verbs *host = FERRY_CONTAINER(fabric, struct sim_verbs, base.fabric);
    struct ferry_sim_process *process = host->process;
    const struct ferry_sim_subject subject = {FERRY_SIM_DO_RECEIVE, process, NULL, 0};
    int result;

    if (!ferry_sim_gate_pass(&host->receive_gate, &process->calls, &subject, process))
        host->receives_allowed = count / 2;
    result = PASS_ON(post_receives, count);
    host->receives_allowed = UINT32_MAX;
    return result;
}

static int route_create(struct ferry_fabric *fabric, const struct ferry_fabric_address *address,
                        struct ferry_route **route)
{
    return PASS_ON(route_create, address, route);
}

static void route_destroy(struct ferry_fabric *fabric, struct ferry_route *route)
{
    PASS_ON(route_destroy, route);
}

static int datagram_send(struct ferry_fabric *fabric, const struct ferry_route *route, uint64_t id,
                         const uint8_t *bytes, uint32_t length, const struct ferry_memory *memory)
{
    return PASS_ON(datagram_send, route, id, bytes, length, memory);
}

static int datagram_receive(struct ferry_fabric *fabric, uint64_t id, uint8_t *buffer,
                            uint32_t length, const struct ferry_memory *memory)
{
    return PASS_ON(datagram_receive, id, buffer, length, memory);
}

static uint32_t poll_events(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                            uint32_t capacity)
{
    return PASS_ON(poll, events, capacity);
}

static void arm(struct ferry_fabric *fabric)
{
    PASS_ON(arm);
}

static void check_heap(const struct sim_verbs *host)
{
    if (host->heap_blocks)
        ferry_sim_misuse(host->process, FERRY_HCA_RULE_LEFT_BEHIND,
                         "closed its verbs backend, which still held %u blocks of heap",
                         host->heap_blocks);
}

static void close_fabric(struct ferry_fabric *fabric)
{
    PASS_ON(close);
    check_heap(ferry_simulated_host);
}

static const struct ferry_fabric_ops passing_ops = {
    .start = start,
    .stop = stop,
    .domain_create = domain_create,
    .domain_destroy = domain_destroy,
    .memory_register = memory_register,
    .memory_deregister = memory_deregister,
    .qp_create = qp_create,
    .qp_connect = qp_connect,
    .qp_fail = qp_fail,
    .qp_destroy = qp_destroy,
    .post = post,
    .post_receives = post_receives,
    .route_create = route_create,
    .route_destroy = route_destroy,
    .datagram_send = datagram_send,
    .datagram_receive = datagram_receive,
    .poll = poll_events,
    .arm = arm,
    .close = close_fabric,
};

static void lower_limits(struct ferry_fabric_limits *limits, const struct ferry_fabric_limits *most)
{
    limits->send_depth = ferry_min32(limits->send_depth, most->send_depth);
    limits->reads = ferry_min32(limits->reads, most->reads);
    limits->receives = ferry_min32(limits->receives, most->receives);
    limits->completions = ferry_min32(limits->completions, most->completions);
    limits->transfer_size = ferry_min32(limits->transfer_size, most->transfer_size);
    limits->datagram_depth = ferry_min32(limits->datagram_depth, most->datagram_depth);
}

static struct sim_verbs *host_new(const struct ferry_sim_verbs_setup *setup)
{
    const struct ferry_sim_adapter_setup *adapter = &setup->adapter;
    struct ferry_sim_machine *machine = adapter->process->machine;
    struct sim_verbs *host = ferry_sim_allocate(machine, sizeof(*host));
    const struct ferry_hca_setup device = {machine,        adapter->port,
                                           &host->profile, adapter->address,
                                           setup->site,    setup->lookup_timeout_ns};

    host->process = adapter->process;
    host->profile = *setup->profile;
    host->profile.habits |= setup->habits;
    host->profile.mtu = ferry_min32(host->profile.mtu, adapter->limits.mtu);
    host->kernel = setup->kernel;
    host->receives_allowed = UINT32_MAX;
    host->user.read_limit = adapter->read_limit;
    host->base.hca = ferry_hca_create(&device);
    ferry_sim_entity_init(&host->entity, host->process, FERRY_SIM_PART_PROCESSOR);
    ferry_simulated_library_init(host);
    return host;
}

int ferry_sim_verbs_open(const struct ferry_sim_verbs_setup *setup,
                         struct ferry_sim_adapter **adapter)
{
    const struct ferry_verbs_options options = {.gid_index = (int32_t)setup->gid_index - 1,
                                                .pkey = setup->pkey,
                                                .service_level = setup->service_level,
                                                .inline_size = setup->adapter.limits.inline_size,
                                                .needs_address = true};
    struct sim_verbs *host;
    int error;

    if (setup->adapter.address >= LID_COUNT)
        return -ENOSPC;
    host = ferry_simulated_host = host_new(setup);
    error = ferry_simulated_verbs_open(&options, &host->backend, NULL);
    ferry_hca_set_site(host->base.hca, setup->site & ~(uint32_t)FERRY_HCA_NO_ADDRESS_YET);
    if (error == -ENETDOWN) /* As ferryd does, for as long as its device_timeout. */
        error = ferry_simulated_verbs_open(&options, &host->backend, NULL);
    if (error) {
        check_heap(host);
        return error;
    }
    host->base.fabric = *host->backend;
    host->base.fabric.ops = &passing_ops;
    lower_limits(&host->base.fabric.limits, &setup->adapter.limits);
    *adapter = &host->base;
    return 0;
}
