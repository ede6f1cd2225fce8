/* The exported functions: they turn a descriptor into an endpoint, and a result into errno. */
#include <sys/mman.h>

#include "connect.h"
#include "events.h"
#include "pages.h"
#include "rma.h"
#include "scif.h"
#include "stream.h"
#include "window.h"

struct frame {
    struct shim_call call;
    int caller_errno;
    int cancel_state;
};

/* The real calls are ioctls, in which a thread cannot be cancelled. */
static void enter(struct frame *frame)
{
    frame->call.endpoint = NULL;
    frame->caller_errno = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &frame->cancel_state);
}

static int enter_endpoint(struct frame *frame, scif_epd_t epd, bool hurried)
{
    enter(frame);
    return shim_call_begin(&frame->call, epd, hurried);
}

static int leave(struct frame *frame, int result)
{
    if (frame->call.endpoint)
        shim_call_end(&frame->call);
    pthread_setcancelstate(frame->cancel_state, NULL);
    errno = result < 0 ? -result : frame->caller_errno;
    return result < 0 ? -1 : result;
}

scif_epd_t scif_open(void)
{
    struct frame frame;

    enter(&frame);
    return leave(&frame, shim_open());
}

int scif_close(scif_epd_t epd)
{
    struct frame frame;

    if (enter_endpoint(&frame, epd, false) == 0)
        return leave(&frame, shim_close(&frame.call));
    return leave(&frame, close(epd) == 0 ? 0 : -errno);
}

int scif_bind(scif_epd_t epd, uint16_t pn)
{
    struct frame frame;
    const int result = enter_endpoint(&frame, epd, false);

    return leave(&frame, result < 0 ? result : shim_bind(&frame.call, pn));
}

int scif_listen(scif_epd_t epd, int backlog)
{
    struct frame frame;
    const int result = enter_endpoint(&frame, epd, false);

    return leave(&frame, result < 0 ? result : shim_listen(&frame.call, backlog));
}

int scif_connect(scif_epd_t epd, struct scif_portID *dst)
{
    struct frame frame;
    const int result = enter_endpoint(&frame, epd, false);

    if (dst == NULL)
        return leave(&frame, -EINVAL);
    return leave(&frame, result < 0 ? result : shim_connect(&frame.call, *dst));
}

int scif_accept(scif_epd_t epd, struct scif_portID *peer, scif_epd_t *newepd, int flags)
{
    struct frame frame;
    int result = enter_endpoint(&frame, epd, false);

    if (peer == NULL || newepd == NULL || (result == 0 && (flags & ~SCIF_ACCEPT_SYNC)))
        result = -EINVAL;
    return leave(&frame, result < 0 ? result : shim_accept(&frame.call, peer, newepd, flags != 0));
}

static int move_bytes(scif_epd_t epd, uint8_t *bytes, int length, int flags, bool sending)
{
    struct frame frame;
    const bool wait = flags & SCIF_SEND_BLOCK;
    const int result = enter_endpoint(&frame, epd, false);

    if (result < 0 || length == 0)
        return leave(&frame, result);
    if (length < 0 || (flags != 0 && !wait))
        return leave(&frame, -EINVAL);
    return leave(&frame, sending ? shim_stream_send(&frame.call, bytes, (uint32_t)length, wait)
                                 : shim_stream_receive(&frame.call, bytes, (uint32_t)length, wait));
}

int scif_send(scif_epd_t epd, void *msg, int len, int flags)
{
    return move_bytes(epd, msg, len, flags, true);
}

int scif_recv(scif_epd_t epd, void *msg, int len, int flags)
{
    return move_bytes(epd, msg, len, flags, false);
}

off_t scif_register(scif_epd_t epd, void *addr, size_t len, off_t offset, int prot_flags,
                    int map_flags)
{
    struct frame frame;
    int64_t result = enter_endpoint(&frame, epd, false);

    if (result == 0)
        result = shim_register(&frame.call, addr, len, offset, prot_flags, map_flags);
    return leave(&frame, result < 0 ? (int)result : 0) < 0 ? SCIF_REGISTER_FAILED : result;
}

int scif_unregister(scif_epd_t epd, off_t offset, size_t len)
{
    struct frame frame;
    const int result = enter_endpoint(&frame, epd, false);

    return leave(&frame, result < 0 ? result : shim_unregister(&frame.call, offset, len));
}

void *scif_mmap(void *addr, size_t len, int prot_flags, int map_flags, scif_epd_t epd, off_t offset)
{
    struct frame frame;
    int result = enter_endpoint(&frame, epd, false);

    if (result == 0)
        result = shim_mmap(&frame.call, &addr, len, prot_flags, map_flags, offset);
    return leave(&frame, result) < 0 ? MAP_FAILED : addr;
}

int scif_munmap(void *addr, size_t len)
{
    struct frame frame;

    enter(&frame);
    const int result = munmap(addr, len) == 0 ? 0 : -errno;
    shim_endpoints_release_unmapped();
    return leave(&frame, result);
}

static int transfer(scif_epd_t epd, struct shim_transfer request)
{
    struct frame frame;
    const int result = enter_endpoint(&frame, epd, true);

    return leave(&frame, result < 0 ? result : shim_transfer(&frame.call, &request));
}

int scif_readfrom(scif_epd_t epd, off_t loffset, size_t len, off_t roffset, int rma_flags)
{
    return transfer(epd,
                    (struct shim_transfer){false, false, NULL, loffset, roffset, len, rma_flags});
}

int scif_writeto(scif_epd_t epd, off_t loffset, size_t len, off_t roffset, int rma_flags)
{
    return transfer(epd,
                    (struct shim_transfer){true, false, NULL, loffset, roffset, len, rma_flags});
}

int scif_vreadfrom(scif_epd_t epd, void *addr, size_t len, off_t offset, int rma_flags)
{
    return transfer(epd, (struct shim_transfer){false, true, addr, 0, offset, len, rma_flags});
}

int scif_vwriteto(scif_epd_t epd, void *addr, size_t len, off_t offset, int rma_flags)
{
    return transfer(epd, (struct shim_transfer){true, true, addr, 0, offset, len, rma_flags});
}

int scif_fence_mark(scif_epd_t epd, int flags, int *mark)
{
    struct frame frame;
    const int result = enter_endpoint(&frame, epd, true);

    return leave(&frame, result < 0 ? result : shim_fence_mark(&frame.call, flags, mark));
}

int scif_fence_wait(scif_epd_t epd, int mark)
{
    struct frame frame;
    const int result = enter_endpoint(&frame, epd, true);

    return leave(&frame, result < 0 ? result : shim_fence_wait(&frame.call, mark));
}

int scif_fence_signal(scif_epd_t epd, off_t loff, uint64_t lval, off_t roff, uint64_t rval,
                      int flags)
{
    struct frame frame;
    int result = enter_endpoint(&frame, epd, true);

    if (result == 0)
        result = shim_fence_signal(&frame.call, (struct shim_signal){loff, lval},
                                   (struct shim_signal){roff, rval}, flags);
    return leave(&frame, result);
}

int scif_get_nodeIDs(uint16_t *nodes, int len, uint16_t *self)
{
    struct frame frame;
    uint16_t node;
    uint16_t count;

    enter(&frame);
    const int result = shim_machine_nodes(&node, &count);
    if (result < 0)
        return leave(&frame, result);
    const int stored = len < count ? len : count;
    if (!shim_pages_accessible(self, sizeof(*self), true) ||
        (stored > 0 && !shim_pages_accessible(nodes, (size_t)stored * sizeof(*nodes), true)))
        return leave(&frame, -EFAULT);
    for (int i = 0; i < stored; i++)
        nodes[i] = (uint16_t)i;
    *self = node;
    return leave(&frame, count);
}

int scif_poll(struct scif_pollepd *epds, unsigned int nepds, long timeout)
{
    const int caller_errno = errno;
    const int result = shim_poll(epds, nepds, timeout);

    errno = result < 0 ? -result : caller_errno;
    return result < 0 ? -1 : result;
}

int scif_get_fd(scif_epd_t epd)
{
    return epd;
}
