/* The one listener of a fabric, and its event queue. */
#include <fcntl.h>
#include <unistd.h>

#include "backends/ofi/objects.h"
#include "os/descriptor_limit.h"
#include "os/descriptors.h"

static int open_spare(struct ofi_fabric *fabric)
{
    fabric->spare = fcntl(fabric->waits.bell, F_DUPFD_CLOEXEC, 0);
    return fabric->spare < 0 ? -errno : ferry_descriptor_make_private(fabric->spare);
}

static void close_spare(struct ofi_fabric *fabric)
{
    ferry_descriptor_forget(fabric->spare);
    if (fabric->spare >= 0)
        close(fabric->spare);
    fabric->spare = -1;
}

static int adopt_socket(struct ofi_fabric *fabric)
{
    const struct ofi_socket_query query = {OFI_SOCKET_LISTENER, &fabric->listener_address, NULL};
    int result = ferry_ofi_find_socket(ofi_next_descriptor(fabric), &query);

    if (result < 0)
        return result;
    fabric->listener_socket = result;
    result = ferry_ofi_stream_prepare(fabric->listener_socket);
    return result < 0 ? result : open_spare(fabric);
}

int ferry_ofi_listener_start(struct ofi_fabric *fabric)
{
    struct fi_eq_attr attributes = {.wait_obj = FI_WAIT_FD};
    size_t size = sizeof(fabric->listener_address);
    int result = ofi_error(fi_eq_open(fabric->fabric, &attributes, &fabric->eq, NULL));

    if (result == 0)
        result = ferry_ofi_watch(fabric, &fabric->eq->fid, &fabric->eq_source);
    if (result == 0)
        result = fi_passive_ep(fabric->fabric, fabric->provider.connected, &fabric->listener, NULL);
    if (result == 0)
        result = fi_pep_bind(fabric->listener, &fabric->eq->fid, 0);
    if (result == 0)
        result = fi_listen(fabric->listener);
    if (result == 0)
        result = fi_getname(&fabric->listener->fid, &fabric->listener_address, &size);
    if (result == 0 && fabric->provider.has_sockets)
        result = adopt_socket(fabric);
    return ofi_error(result);
}

/* The provider would keep their sockets open, and they would wait for an answer for ever. */
void ferry_ofi_listener_hang_up(struct ofi_fabric *fabric)
{
    const struct ofi_socket_query query = {OFI_SOCKET_ACCEPTED, &fabric->listener_address, NULL};

    shutdown(fabric->listener_socket, SHUT_RDWR);
    for (int descriptor = 0; descriptor < fabric->accepted_end; descriptor++)
        if (ferry_ofi_socket_matches(descriptor, &query))
            ferry_ofi_stream_abort(descriptor);
}

void ferry_ofi_listener_stop(struct ofi_fabric *fabric)
{
    close_spare(fabric);
    fabric->listener_socket = -1;
    OFI_CLOSE(fabric->listener);
    if (fabric->eq)
        ferry_ofi_unwatch(fabric, &fabric->eq->fid);
    OFI_CLOSE(fabric->eq);
}

/* With no descriptor to accept it into, a caller would wait for ever, and keep the listener
 * readable. */
static void turn_caller_away(struct ofi_fabric *fabric)
{
    int caller;

    close_spare(fabric);
    caller = accept4(fabric->listener_socket, NULL, NULL, SOCK_CLOEXEC);
    if (caller >= 0) {
        close(caller);
        ferry_descriptors_warn("a peer was turned away");
    }
    open_spare(fabric);
}

/* The tcp provider accepts at most one socket in a call, and reads from it in a later one. Left as
 * it is, that read would wait for the rest of a request that has come in part. */
ssize_t ferry_ofi_listener_read(struct ofi_fabric *fabric, uint32_t *kind, void *event, size_t room)
{
    const struct ofi_socket_query query = {OFI_SOCKET_ACCEPTED, &fabric->listener_address, NULL};
    ssize_t size;
    int next;

    if (fabric->listener_socket < 0)
        return fi_eq_read(fabric->eq, kind, event, room, 0);
    ferry_forks_hold();
    next = ofi_next_descriptor(fabric);
    if (next < 0)
        turn_caller_away(fabric);
    /* It takes errno for the cause of a short read, and would try a closed socket for ever. */
    errno = 0;
    size = fi_eq_read(fabric->eq, kind, event, room, 0);
    if (next >= 0 && ferry_ofi_socket_matches(next, &query)) {
        ferry_descriptor_make_private(next);
        ferry_ofi_stream_prepare(next);
        if (next >= fabric->accepted_end)
            fabric->accepted_end = next + 1;
    }
    ferry_forks_release();
    return size;
}
