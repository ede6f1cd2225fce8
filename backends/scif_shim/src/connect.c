/* A request is a socket connection that waits in the listener's queue. It counts as made only when
 * accept has sent the grant; until then the connector's ballast keeps POLLOUT away. */
#include "connect.h"

#include <fcntl.h>

#include "fork.h"
#include "system.h"
#include "tokens.h"

#define IDLE_LISTENER_STEP_NS (10 * SHIM_MILLISECOND)

int shim_open(void)
{
    struct shim_machine machine = {0};

    int result = shim_machine_load(&machine);
    if (result < 0)
        return result;
    shim_fork_install();
    shim_endpoints_release_unmapped();
    const int socket = shim_socket_create();
    if (socket < 0)
        return socket;
    struct shim_endpoint *endpoint = shim_endpoint_create(&machine);
    result = endpoint ? shim_endpoint_publish(endpoint, socket) : -ENOMEM;
    if (result == 0)
        return socket;
    if (endpoint)
        shim_endpoint_destroy(endpoint);
    close(socket);
    return result;
}

static int bind_port(const struct shim_call *call, uint16_t port)
{
    struct shim_endpoint *endpoint = call->endpoint;
    struct sockaddr_un address;
    const socklen_t length = shim_machine_address(
        &endpoint->machine, (struct scif_portID){endpoint->machine.node, port}, &address);

    if (bind(call->descriptor, (const struct sockaddr *)&address, length) != 0)
        return -errno;
    endpoint->port = port;
    endpoint->state = SHIM_BOUND;
    return port;
}

static int bind_any_port(const struct shim_call *call)
{
    for (uint32_t port = SCIF_PORT_RSVD; port <= UINT16_MAX; port++) {
        const int result = bind_port(call, (uint16_t)port);

        if (result != -EADDRINUSE)
            return result;
    }
    return -ENOSPC;
}

int shim_bind(struct shim_call *call, uint16_t port)
{
    struct shim_endpoint *endpoint = call->endpoint;
    int result;

    if (port != 0 && port < SCIF_ADMIN_PORT_END && !shim_machine_privileged())
        return -EACCES;
    pthread_mutex_lock(&endpoint->lock);
    if (endpoint->state != SHIM_UNBOUND)
        result = endpoint->state == SHIM_BOUND ? -EINVAL : -EISCONN;
    else
        result = port == 0 ? bind_any_port(call) : bind_port(call, port);
    pthread_mutex_unlock(&endpoint->lock);
    return result == -EADDRINUSE ? -EINVAL : result;
}

int shim_listen(struct shim_call *call, int backlog)
{
    struct shim_endpoint *endpoint = call->endpoint;
    int result = 0;

    pthread_mutex_lock(&endpoint->lock);
    if (shim_connection_state(call) == -ECONNRESET || endpoint->state == SHIM_UNBOUND) {
        result = -EINVAL;
    } else if (endpoint->state != SHIM_BOUND) {
        result = -EISCONN;
    } else if (backlog > 0 && listen(call->descriptor, backlog - 1) != 0) { /* Linux adds one. */
        result = -errno;
    } else {
        endpoint->state = SHIM_LISTENING;
        endpoint->refuses_all = backlog <= 0;
        /* So that an accept that lost the race for a request does not wait. */
        fcntl(call->descriptor, F_SETFL, fcntl(call->descriptor, F_GETFL) | O_NONBLOCK);
    }
    pthread_mutex_unlock(&endpoint->lock);
    return result;
}

/* A socket connects only once, so a request that failed needs a new one on the same port. */
static void withdraw(const struct shim_call *call, int error)
{
    struct shim_endpoint *endpoint = call->endpoint;

    shutdown(call->descriptor, SHUT_RDWR);
    endpoint->connect_error = error;
    endpoint->state = SHIM_UNBOUND;
    if (shim_endpoint_renew(call) == 0)
        (void)bind_port(call, endpoint->port);
}

void shim_connect_settle(const struct shim_call *call)
{
    struct shim_endpoint *endpoint = call->endpoint;

    if (endpoint->state != SHIM_CONNECTING)
        return;
    const int result = shim_link_take(&endpoint->link, call->descriptor);
    if (result == 0)
        shim_endpoint_connected(endpoint);
    else if (result != -EAGAIN)
        withdraw(call, result == -ENOMEM ? -ENOMEM : -ECONNREFUSED);
    else if (shim_now_ns() >= endpoint->connect_deadline_ns)
        withdraw(call, -ENODEV);
}

int shim_connection_state(const struct shim_call *call)
{
    struct shim_endpoint *endpoint = call->endpoint;

    shim_connect_settle(call);
    if (endpoint->state != SHIM_CONNECTED)
        return -ENOTCONN;
    const uint64_t closes = SHIM_LOAD(endpoint->link.peer->closes);
    if (!endpoint->peer_gone && (!call->trusted || closes != endpoint->peer_closes_seen))
        endpoint->peer_gone = shim_hung_up(call->descriptor);
    endpoint->peer_closes_seen = closes;
    return endpoint->peer_gone ? -ECONNRESET : 0;
}

static void request(const struct shim_call *call, struct scif_portID destination, int flags)
{
    struct shim_endpoint *endpoint = call->endpoint;
    struct sockaddr_un address;
    const socklen_t length = shim_machine_address(&endpoint->machine, destination, &address);

    endpoint->uncollected = true;
    endpoint->connect_error = 0;
    endpoint->connect_deadline_ns = shim_now_ns() + endpoint->machine.connect_timeout_ns;
    /* A full backlog must refuse, not wait. */
    fcntl(call->descriptor, F_SETFL, flags | O_NONBLOCK);
    const int result = connect(call->descriptor, (const struct sockaddr *)&address, length);
    fcntl(call->descriptor, F_SETFL, flags);
    if (result != 0) {
        endpoint->connect_error = -ECONNREFUSED;
    } else if (!shim_machine_peer(&endpoint->machine, call->descriptor, &endpoint->peer)) {
        withdraw(call, -ECONNREFUSED);
    } else {
        endpoint->state = SHIM_CONNECTING;
        shim_tokens_send(call->descriptor, SHIM_BALLAST_SIZE);
    }
}

static int may_request(const struct shim_call *call, struct scif_portID destination)
{
    const struct shim_endpoint *endpoint = call->endpoint;

    if (destination.node >= endpoint->machine.nodes)
        return -ENODEV;
    switch (endpoint->state) {
    case SHIM_UNBOUND:
        return bind_any_port(call);
    case SHIM_BOUND:
        return 0;
    case SHIM_LISTENING:
        return -EOPNOTSUPP;
    default:
        return shim_connection_state(call) == -ECONNRESET ? -EINVAL : -EISCONN;
    }
}

static void await_grant(const struct shim_call *call)
{
    struct shim_endpoint *endpoint = call->endpoint;

    while (endpoint->state == SHIM_CONNECTING) {
        const uint64_t deadline_ns = endpoint->connect_deadline_ns;

        pthread_mutex_unlock(&endpoint->lock);
        const int result = shim_wait(call->descriptor, POLLIN, deadline_ns, true);
        pthread_mutex_lock(&endpoint->lock);
        shim_connect_settle(call);
        if (result < 0 && endpoint->state == SHIM_CONNECTING)
            withdraw(call, result);
    }
}

static int collect(const struct shim_call *call)
{
    struct shim_endpoint *endpoint = call->endpoint;

    shim_connect_settle(call);
    if (endpoint->state == SHIM_CONNECTING)
        return -EINPROGRESS;
    endpoint->uncollected = false;
    return endpoint->state == SHIM_CONNECTED ? endpoint->port : endpoint->connect_error;
}

int shim_connect(struct shim_call *call, struct scif_portID destination)
{
    struct shim_endpoint *endpoint = call->endpoint;
    const int flags = fcntl(call->descriptor, F_GETFL);
    int result;

    pthread_mutex_lock(&endpoint->lock);
    if (endpoint->uncollected) {
        result = collect(call);
    } else if ((result = may_request(call, destination)) >= 0) {
        request(call, destination, flags);
        if (!(flags & O_NONBLOCK))
            await_grant(call);
        result = flags & O_NONBLOCK ? -EINPROGRESS : collect(call);
    }
    pthread_mutex_unlock(&endpoint->lock);
    return result;
}

/* Returns the new endpoint's descriptor; -EAGAIN also if the connector has backed out. */
static int grant_next(const struct shim_call *call, struct scif_portID *peer)
{
    const struct shim_endpoint *listener = call->endpoint;

    if (listener->refuses_all || shim_wait(call->descriptor, POLLIN, 0, false) <= 0)
        return -EAGAIN;
    const int socket = accept(call->descriptor, NULL, NULL);
    if (socket < 0)
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? -ENOMEM : -EAGAIN;
    shim_socket_prepare(socket);

    struct shim_endpoint *endpoint = shim_endpoint_create(&listener->machine);
    int result = -ENOMEM;
    if (endpoint)
        result = shim_machine_peer(&listener->machine, socket, &endpoint->peer)
                     ? shim_link_grant(&endpoint->link, socket)
                     : -ECONNRESET;
    if (result == 0) {
        endpoint->port = listener->port;
        *peer = endpoint->peer;
        shim_endpoint_connected(endpoint);
        shim_tokens_take(&endpoint->link.peer->out, socket, SHIM_BALLAST_SIZE);
        result = shim_endpoint_publish(endpoint, socket);
    }
    if (result == 0)
        return socket;
    close(socket);
    if (endpoint)
        shim_endpoint_destroy(endpoint);
    return result == -ECONNRESET ? -EAGAIN : result;
}

static int await_request(const struct shim_call *call)
{
    /* A socket that does not listen always shows a hang-up. */
    const int result = call->endpoint->refuses_all
                           ? shim_wait(-1, 0, shim_now_ns() + IDLE_LISTENER_STEP_NS, true)
                           : shim_wait(call->descriptor, POLLIN, SHIM_NEVER, true);

    if (result < 0)
        return result;
    return (result & (POLLHUP | POLLNVAL)) || SHIM_LOAD(call->endpoint->stopped_listening) ? -EINTR
                                                                                           : 0;
}

int shim_accept(struct shim_call *call, struct scif_portID *peer, int *accepted, bool wait)
{
    struct shim_endpoint *endpoint = call->endpoint;
    int result;

    pthread_mutex_lock(&endpoint->lock);
    const bool listening = endpoint->state == SHIM_LISTENING && !endpoint->stopped_listening;
    endpoint->has_accepted |= listening;
    SHIM_ADD(endpoint->acceptors, listening);
    pthread_mutex_unlock(&endpoint->lock);
    if (!listening)
        return -EINVAL;
    while ((result = grant_next(call, peer)) == -EAGAIN && wait) {
        if ((result = await_request(call)) < 0)
            break;
    }
    SHIM_ADD(endpoint->acceptors, UINT32_MAX);
    if (result < 0)
        return result;
    *accepted = result;
    return 0;
}

/* Despite other references to the socket: wakes those who wait in accept, and refuses the queue. */
static void stop_listening(const struct shim_call *call)
{
    int socket;

    shutdown(call->descriptor, SHUT_RDWR);
    while (SHIM_LOAD(call->endpoint->acceptors) > 0)
        shim_sleep_ns(SHIM_MILLISECOND / 10);
    while ((socket = accept4(call->descriptor, NULL, NULL, SOCK_CLOEXEC)) >= 0)
        close(socket);
}

int shim_close(struct shim_call *call)
{
    struct shim_endpoint *endpoint = call->endpoint;

    pthread_mutex_lock(&endpoint->lock);
    const bool stops = endpoint->has_accepted;
    if (stops)
        SHIM_STORE(endpoint->stopped_listening, true);
    pthread_mutex_unlock(&endpoint->lock);
    if (stops)
        stop_listening(call);
    return shim_call_close(call);
}
