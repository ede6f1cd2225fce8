/* The kernel's part of the connection manager: ports, and the messages between ids. None is lost.
 */
#include <endian.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#include "os/clock.h"
#include "os/memory.h"
#include "tools/exec/allocate.h"
#include "tools/exec/session.h"

enum {
    FIRST_FREE_PORT = 32768,
    FREE_PORTS = 28232,
    /* The reasons that InfiniBand gives for a rejection, and for refusing a datagram service. */
    REJECTED_NO_LISTENER = 8,
    REJECTED_BY_PROGRAM = 28,
    SERVICE_UNKNOWN = 1,
    SERVICE_REFUSED = 2,
};

#define TIME_WAIT_NS (2 * FERRY_SECOND)

enum cm_state {
    CM_IDLE,
    CM_LISTENING,
    CM_CONNECTING,
    CM_REQUESTED,
    CM_ACCEPTED,
    CM_RESPONDED,
    CM_CONNECTED,
    CM_DISCONNECTED,
    CM_OVER,
};

struct exec_cm_channel {
    struct ferry_list link;
    struct exec_process *process;
    uint32_t handle;
    struct exec_queue queue;
    struct ferry_list events;
};

struct exec_cm_id {
    struct ferry_list link;
    struct ferry_list bound_link;
    struct exec_process *process;
    struct exec_cm_channel *channel;
    struct exec_cm_id *peer;
    struct ferry_sim_timer time_wait;
    uint64_t cookie;
    uint32_t handle;
    uint32_t space;
    uint32_t adapter;
    enum cm_state state;
    union ferry_verbs_address address;
    bool shares_port;
};

struct exec_cm_event {
    struct ferry_list link;
    struct exec_cm_id *id;
    struct exec_cm_id *listener; /* Of a request. */
    struct ferry_verbs_cm cm;
};

static bool carries_datagrams(const struct exec_cm_id *id)
{
    return id->space == RDMA_PS_UDP || id->space == RDMA_PS_IPOIB;
}

static struct exec_cm_event *event_at(struct ferry_list *node)
{
    return FERRY_CONTAINER(node, struct exec_cm_event, link);
}

static void update_queue(struct exec_cm_channel *channel)
{
    exec_queue_set(&channel->queue, !ferry_list_empty(&channel->events));
}

/* `cm` may be NULL. */
static struct exec_cm_event *tell(struct exec_cm_id *id, uint32_t kind, int32_t status,
                                  const struct ferry_verbs_cm *cm)
{
    struct exec_cm_event *event = EXEC_NEW(struct exec_cm_event);

    event->id = id;
    if (cm)
        event->cm = *cm;
    event->cm.event = kind;
    event->cm.status = status;
    ferry_list_append(&id->channel->events, &event->link);
    update_queue(id->channel);
    return event;
}

static void end_time_wait(struct ferry_sim_timer *timer)
{
    tell(FERRY_CONTAINER(timer, struct exec_cm_id, time_wait), RDMA_CM_EVENT_TIMEWAIT_EXIT, 0,
         NULL);
}

static struct exec_cm_id *make_id(struct exec_cm_channel *channel, uint32_t space)
{
    struct exec_process *process = channel->process;
    struct exec_cm_id *id = EXEC_NEW(struct exec_cm_id);

    *id = (struct exec_cm_id){
        .process = process,
        .channel = channel,
        .time_wait.fire = end_time_wait,
        .handle = ferry_table_add(&process->session->cm_ids, &ferry_system_allocator, id),
        .space = space,
        .adapter = FERRY_VERBS_ANY_ADAPTER};
    if (!id->handle) {
        free(id);
        return NULL;
    }
    ferry_list_append(&process->cm_ids, &id->link);
    return id;
}

static void part(struct exec_cm_id *id, enum cm_state state)
{
    id->peer->state = state;
    id->peer->peer = NULL;
    id->state = state;
    id->peer = NULL;
}

static void refuse(struct exec_cm_id *asker, bool heard, const struct ferry_verbs_cm *cm)
{
    if (carries_datagrams(asker))
        tell(asker, RDMA_CM_EVENT_UNREACHABLE, heard ? SERVICE_REFUSED : SERVICE_UNKNOWN, cm);
    else
        tell(asker, RDMA_CM_EVENT_REJECTED, heard ? REJECTED_BY_PROGRAM : REJECTED_NO_LISTENER, cm);
    asker->state = CM_OVER;
}

static int reject(struct exec_cm_id *id, const struct ferry_verbs_cm *cm)
{
    if (id->state == CM_CONNECTED || !id->peer)
        return id->state == CM_OVER ? 0 : -EINVAL;
    refuse(id->peer, true, cm);
    part(id, CM_OVER);
    return 0;
}

static int disconnect(struct exec_cm_id *id)
{
    struct ferry_sim_machine *machine = &id->process->session->machine;

    if (id->state != CM_CONNECTED)
        return id->state == CM_DISCONNECTED ? 0 : -EINVAL;

    struct exec_cm_id *const ends[] = {id->peer, id};
    for (size_t i = 0; i < 2; i++) {
        tell(ends[i], RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
        ferry_sim_timer_set(&machine->scheduler, &ends[i]->time_wait,
                            ferry_sim_now(machine) + TIME_WAIT_NS);
    }
    part(id, CM_DISCONNECTED);
    return 0;
}

/* Moves the id's events, and a listener's requests, to the end of `to`. */
static void take_events(struct exec_cm_id *id, struct ferry_list *to)
{
    FERRY_LIST_EACH(node, &id->channel->events) {
        if (event_at(node)->id == id || event_at(node)->listener == id) {
            ferry_list_remove(node);
            ferry_list_append(to, node);
        }
    }
    update_queue(id->channel);
}

/* NOLINTNEXTLINE(misc-no-recursion): one level, from a listener to its requests. */
static void destroy_id(struct exec_cm_id *id)
{
    struct exec_session *session = id->process->session;
    struct ferry_list events;

    if (id->state == CM_CONNECTED)
        disconnect(id);
    else
        reject(id, NULL);
    if (id->state == CM_LISTENING)
        exec_directory_mark_port(session->directory, be16toh(id->address.v4.sin_port), false);
    ferry_sim_timer_cancel(&session->machine.scheduler, &id->time_wait);
    ferry_list_init(&events);
    take_events(id, &events);
    FERRY_LIST_EACH(node, &events) {
        if (event_at(node)->listener == id)
            destroy_id(event_at(node)->id);
        free(event_at(node));
    }
    ferry_table_remove(&session->cm_ids, id->handle);
    ferry_list_remove(&id->bound_link);
    ferry_list_remove(&id->link);
    free(id);
}

static void migrate(struct exec_cm_id *id, struct exec_cm_channel *channel)
{
    struct ferry_list events;

    ferry_list_init(&events);
    take_events(id, &events);
    id->channel = channel;
    FERRY_LIST_EACH(node, &events)
        event_at(node)->id->channel = channel;
    ferry_list_splice(&channel->events, &events);
    update_queue(channel);
}

static bool same_host(const union ferry_verbs_address *left, const union ferry_verbs_address *right)
{
    if (left->any.sa_family != right->any.sa_family)
        return false;
    if (left->any.sa_family == AF_INET)
        return left->v4.sin_addr.s_addr == right->v4.sin_addr.s_addr;
    return memcmp(&left->v6.sin6_addr, &right->v6.sin6_addr, sizeof(left->v6.sin6_addr)) == 0;
}

/* Another id that has this address and port. Those that only share it do not count as having it. */
static struct exec_cm_id *holder_of(const struct exec_cm_id *id,
                                    const union ferry_verbs_address *address, bool anywhere,
                                    bool listeners_only)
{
    FERRY_LIST_EACH(node, &id->process->session->cm_bound) {
        struct exec_cm_id *other = FERRY_CONTAINER(node, struct exec_cm_id, bound_link);

        if (other == id || other->space != id->space ||
            other->address.v4.sin_port != address->v4.sin_port)
            continue;
        if (other->state != CM_LISTENING &&
            (listeners_only || (other->shares_port && id->shares_port)))
            continue;
        if (anywhere || other->adapter == FERRY_VERBS_ANY_ADAPTER ||
            same_host(&other->address, address))
            return other;
    }
    return NULL;
}

static int bind_id(struct exec_cm_id *id, struct ferry_verbs_message *message)
{
    struct exec_session *session = id->process->session;
    union ferry_verbs_address *address = &message->cm.source;
    const bool anywhere = message->cm.adapter == FERRY_VERBS_ANY_ADAPTER;

    if (ferry_list_linked(&id->bound_link) || id->state != CM_IDLE)
        return -EINVAL;
    id->shares_port = message->number;
    if (address->v4.sin_port && holder_of(id, address, anywhere, false))
        return -EADDRINUSE;
    for (uint32_t tries = 0; !address->v4.sin_port; tries++) {
        if (tries == FREE_PORTS)
            return -EADDRNOTAVAIL;
        session->cm_next_port = (uint16_t)((session->cm_next_port + 1) % FREE_PORTS);
        address->v4.sin_port = htobe16((uint16_t)(FIRST_FREE_PORT + session->cm_next_port));
        if (holder_of(id, address, true, false))
            address->v4.sin_port = 0;
    }
    id->address = *address;
    id->adapter = message->cm.adapter;
    ferry_list_append(&session->cm_bound, &id->bound_link);
    return 0;
}

static int start_listening(struct exec_cm_id *id)
{
    if (!ferry_list_linked(&id->bound_link) || id->state > CM_LISTENING)
        return -EINVAL;
    if (holder_of(id, &id->address, id->adapter == FERRY_VERBS_ANY_ADAPTER, true))
        return -EADDRINUSE;
    id->state = CM_LISTENING;
    exec_directory_mark_port(id->process->session->directory, be16toh(id->address.v4.sin_port),
                             true);
    return 0;
}

static int request(struct exec_cm_id *id, struct ferry_verbs_cm *cm)
{
    const uint32_t adapters = id->process->session->options->adapters;

    if (id->state != CM_IDLE || cm->adapter >= adapters || cm->destination_adapter >= adapters)
        return -EINVAL;
    id->adapter = cm->adapter;

    struct exec_cm_id *listener = holder_of(id, &cm->destination, false, true);
    struct exec_cm_id *other = listener ? make_id(listener->channel, listener->space) : NULL;
    if (!other) {
        refuse(id, false, NULL);
        return 0;
    }
    other->adapter = cm->destination_adapter;
    other->state = CM_REQUESTED;
    other->peer = id;
    id->state = CM_CONNECTING;
    id->peer = other;
    cm->new_id = other->handle;
    tell(other, RDMA_CM_EVENT_CONNECT_REQUEST, 0, cm)->listener = listener;
    return 0;
}

static int respond(struct exec_cm_id *id, const struct ferry_verbs_cm *cm)
{
    if (id->state != CM_REQUESTED)
        return -EINVAL;
    if (carries_datagrams(id)) {
        tell(id->peer, RDMA_CM_EVENT_ESTABLISHED, 0, cm);
        part(id, CM_OVER);
        return 0;
    }
    id->state = CM_ACCEPTED;
    id->peer->state = CM_RESPONDED;
    tell(id->peer, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, cm);
    return 0;
}

static int establish(struct exec_cm_id *id)
{
    if (id->state != CM_RESPONDED)
        return -EINVAL;
    id->state = CM_CONNECTED;
    id->peer->state = CM_CONNECTED;
    tell(id->peer, RDMA_CM_EVENT_ESTABLISHED, 0, NULL);
    return 0;
}

static int create_channel(struct exec_call *call)
{
    struct exec_process *process = call->process;
    struct exec_cm_channel *channel = EXEC_NEW(struct exec_cm_channel);
    int status = exec_queue_open(&channel->queue);

    if (!status) {
        channel->handle =
            ferry_table_add(&process->session->cm_channels, &ferry_system_allocator, channel);
        if (!channel->handle) {
            exec_queue_close(&channel->queue);
            status = -ENOMEM;
        }
    }
    if (status) {
        free(channel);
        return status;
    }
    channel->process = process;
    ferry_list_init(&channel->events);
    ferry_list_append(&process->cm_channels, &channel->link);
    call->message.handle = channel->handle;
    call->descriptor = channel->queue.theirs;
    return 0;
}

static struct exec_cm_id *first_id_on(const struct exec_cm_channel *channel)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): an id leaves the list before it is freed. */
    FERRY_LIST_EACH(node, &channel->process->cm_ids) {
        struct exec_cm_id *id = FERRY_CONTAINER(node, struct exec_cm_id, link);

        if (id->channel == channel)
            return id;
    }
    return NULL;
}

/* As when its descriptor is closed, its ids go with it. */
static void destroy_channel(struct exec_cm_channel *channel)
{
    struct exec_cm_id *id;

    /* Anew each time, since a listener takes its requests along. */
    while ((id = first_id_on(channel)))
        destroy_id(id);
    exec_queue_close(&channel->queue);
    ferry_table_remove(&channel->process->session->cm_channels, channel->handle);
    ferry_list_remove(&channel->link);
    free(channel);
}

static int give_event(struct exec_cm_channel *channel, struct ferry_verbs_cm *cm)
{
    struct ferry_list *node = ferry_list_pop(&channel->events);

    if (!node)
        return -EAGAIN;

    struct exec_cm_event *event = event_at(node);
    *cm = event->cm;
    cm->cookie = (event->listener ? event->listener : event->id)->cookie;
    free(event);
    update_queue(channel);
    /* Its request is still with another thread, which has no pointer to give for it yet. */
    return cm->cookie ? 0 : -EAGAIN;
}

static struct exec_cm_channel *find_channel(const struct exec_process *process, uint32_t handle)
{
    struct exec_cm_channel *channel = ferry_table_find(&process->session->cm_channels, handle);

    return channel && channel->process == process ? channel : NULL;
}

static int serve_channel(struct exec_call *call)
{
    struct ferry_verbs_message *message = &call->message;
    struct exec_cm_channel *channel = find_channel(call->process, message->handle);

    if (!channel)
        return -EBADF;
    if (message->call == FERRY_VERBS_CM_GET_EVENT)
        return give_event(channel, &message->cm);
    if (message->call == FERRY_VERBS_CM_DESTROY_CHANNEL) {
        destroy_channel(channel);
        return 0;
    }

    struct exec_cm_id *id = make_id(channel, message->number);
    if (!id)
        return -ENOMEM;
    id->cookie = message->cm.cookie;
    message->handle = id->handle;
    return 0;
}

int exec_cm_serve(struct exec_call *call)
{
    struct ferry_verbs_message *message = &call->message;

    if (message->call == FERRY_VERBS_CM_CREATE_CHANNEL)
        return create_channel(call);
    if (message->call <= FERRY_VERBS_CM_CREATE_ID)
        return serve_channel(call);

    struct exec_cm_id *id = ferry_table_find(&call->process->session->cm_ids, message->handle);
    /* Its channel was destroyed first, and took it along. */
    if (!id || id->process != call->process)
        return message->call == FERRY_VERBS_CM_DESTROY_ID ? 0 : -EINVAL;
    switch (message->call) {
    case FERRY_VERBS_CM_ADOPT:
        id->cookie = message->cm.cookie;
        return 0;
    case FERRY_VERBS_CM_MIGRATE:
        if (!find_channel(call->process, message->number))
            return -EBADF;
        migrate(id, find_channel(call->process, message->number));
        return 0;
    case FERRY_VERBS_CM_BIND:
        return bind_id(id, message);
    case FERRY_VERBS_CM_LISTEN:
        return start_listening(id);
    case FERRY_VERBS_CM_ECHO:
        tell(id, message->cm.event, message->cm.status, NULL);
        return 0;
    case FERRY_VERBS_CM_CONNECT:
        return request(id, &message->cm);
    case FERRY_VERBS_CM_ACCEPT:
        return respond(id, &message->cm);
    case FERRY_VERBS_CM_REJECT:
        return reject(id, &message->cm);
    case FERRY_VERBS_CM_ESTABLISH:
        return establish(id);
    case FERRY_VERBS_CM_DISCONNECT:
        return disconnect(id);
    case FERRY_VERBS_CM_DESTROY_ID:
        destroy_id(id);
        return 0;
    default:
        return -EINVAL;
    }
}

void exec_cm_forget(struct exec_process *process)
{
    FERRY_LIST_EACH(node, &process->cm_channels)
        destroy_channel(FERRY_CONTAINER(node, struct exec_cm_channel, link));
}

void exec_cm_lose_adapter(struct exec_session *session, uint32_t adapter)
{
    for (uint32_t i = 0; i < session->cm_ids.capacity; i++) {
        struct exec_cm_id *id = session->cm_ids.entries[i].object;

        if (id && id->adapter == adapter)
            tell(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0, NULL);
    }
}
