/* The part of libibverbs that sim/ibv/ leaves to its caller, and the way from there to the adapter.
 */
#include <errno.h>

#include "os/mappings.h"
#include "os/text.h"
#include "sim/verbs/host.h"

#define FIRST_IOVA UINT64_C(0x7f0000000000)

static struct sim_verbs *host_of(struct ferry_ibv_transport *transport)
{
    return FERRY_CONTAINER(transport, struct sim_verbs, transport);
}

static int call_adapter(struct ferry_ibv_transport *transport, struct ferry_hca_call *call)
{
    struct sim_verbs *host = host_of(transport);
    const uint32_t lost_before = ferry_hca_lost_receives(host->base.context);
    int error;

    if (call->verb == FERRY_HCA_DESTROY && host->unacknowledged)
        return ferry_sim_misuse(host->process, "events not acknowledged",
                                "destroyed an object while %u events were not acknowledged, for "
                                "which libibverbs may wait for ever",
                                host->unacknowledged);
    error = ferry_hca_call(host->base.context, call);
    host->blocked_ns += call->blocked_ns;
    if (call->blocked_ns && !host->on_worker)
        ferry_sim_misuse(host->process, "blocking call",
                         "looked up an Ethernet neighbour on the thread of its core, which a host "
                         "that is down would hold up for a second");
    if (ferry_hca_lost_receives(host->base.context) != lost_before)
        ferry_sim_misuse(host->process, "shared receives lost",
                         "reset a queue pair before it had polled the completions of all shared "
                         "receives that it took");
    return error;
}

static int post_send(struct ferry_ibv_transport *transport, uint32_t qp,
                     struct ferry_hca_send *send, const struct ferry_hca_piece *pieces,
                     const uint8_t *inline_bytes)
{
    return ferry_hca_post_send(host_of(transport)->base.context, qp, send, pieces, inline_bytes);
}

static int post_receive(struct ferry_ibv_transport *transport, uint32_t queue,
                        struct ferry_hca_receive *receive, const struct ferry_hca_piece *pieces)
{
    struct sim_verbs *host = host_of(transport);

    if (host->receives_allowed != UINT32_MAX && host->receives_allowed-- == 0)
        return -ENOMEM;
    return ferry_hca_post_receive(host->base.context, queue, receive, pieces);
}

static int poll_cq(struct ferry_ibv_transport *transport, uint32_t cq,
                   struct ferry_hca_completion *completions, uint32_t capacity)
{
    return ferry_hca_poll(host_of(transport)->base.context, cq, 0, completions, capacity);
}

static void readable(struct ferry_hca_user *user, uint32_t channel, uint64_t cookie, bool is)
{
    (void)cookie;
    ferry_simulated_set_readable(FERRY_CONTAINER(user, struct sim_verbs, user),
                                 channel ? SIM_CHANNEL : SIM_ASYNC, is);
}

void ferry_simulated_library_init(struct sim_verbs *host)
{
    struct ferry_hca_device device;

    ferry_hca_describe(host->base.hca, &device);
    ferry_string_copy(host->device.name, sizeof(host->device.name), device.name);
    host->device.transport_type = IBV_TRANSPORT_IB;
    host->devices[0] = &host->device;
    host->transport = (struct ferry_ibv_transport){
        call_adapter, post_send, post_receive, poll_cq, &ferry_simulated_allocator, 0};
    host->user.process = host->process;
    host->user.readable = readable;
}

struct ibv_device **ferry_simulated_get_device_list(int *count)
{
    *count = 1;
    return ferry_simulated_host->devices;
}

void ferry_simulated_free_device_list(struct ibv_device **list)
{
    (void)list;
}

const char *ferry_simulated_get_device_name(struct ibv_device *device)
{
    return device->name;
}

int ferry_simulated_fork_init(void)
{
    ferry_simulated_host->fork_guarded = true;
    return 0;
}

struct ibv_context *ferry_simulated_open_device(struct ibv_device *device)
{
    struct sim_verbs *host = ferry_simulated_host;

    if ((host->kernel & FERRY_SIM_FORK_MOVES_PAGES) && !host->fork_guarded)
        ferry_sim_misuse(host->process, "unguarded against fork",
                         "opened its adapter without ibv_fork_init, on a kernel where a fork would "
                         "move it off the pages of its queues");
    host->base.context = ferry_hca_open(host->base.hca, &host->user);
    host->context.verbs.device = device;
    host->context.verbs.async_fd = SIM_ASYNC;
    ferry_ibv_context_init(&host->context, &host->transport);
    return &host->context.verbs;
}

int ferry_simulated_close_device(struct ibv_context *context)
{
    struct sim_verbs *host = ferry_simulated_host;

    (void)context;
    ferry_hca_close(host->base.context, true);
    host->base.context = NULL;
    return 0;
}

bool ferry_simulated_gid_is_roce_v2(struct ibv_context *context, uint8_t port, int index)
{
    struct ferry_hca_call call = {.verb = FERRY_HCA_QUERY_GID};

    (void)port;
    call.with.entry.index = (uint32_t)index;
    return ferry_ibv_call(context, &call) == 0 && call.with.entry.gid_type == FERRY_HCA_GID_ROCE_V2;
}

struct ibv_mr *ferry_simulated_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
    struct sim_verbs *host = ferry_simulated_host;
    const uint64_t iova = FIRST_IOVA + (host->registrations++ << 40);

    if ((host->kernel & FERRY_SIM_HUGE_PAGES) && host->fork_guarded &&
        ((uintptr_t)address | length) % FERRY_HUGE_PAGE_SIZE) {
        errno = EINVAL;
        return NULL;
    }
    host->iova_shift = iova - (uintptr_t)address;
    return ferry_ibv_reg_mr(pd, address, length, iova, (unsigned)access | FERRY_HCA_REMOTE_IOVA);
}

struct ibv_comp_channel *ferry_simulated_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = ferry_ibv_create_comp_channel(context);

    if (channel)
        channel->fd = SIM_CHANNEL;
    return channel;
}

int ferry_simulated_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq,
                                 void **cq_context)
{
    const int result = ferry_ibv_get_cq_event(channel, cq, cq_context);

    ferry_simulated_host->unacknowledged += result == 0;
    return result;
}

void ferry_simulated_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    (void)cq;
    ferry_simulated_host->unacknowledged -= count;
}

int ferry_simulated_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    const int result = ferry_ibv_get_async_event(context, event);

    ferry_simulated_host->unacknowledged += result == 0;
    return result;
}

void ferry_simulated_ack_async_event(struct ibv_async_event *event)
{
    (void)event;
    ferry_simulated_host->unacknowledged--;
}
