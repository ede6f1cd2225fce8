/* Multicast and rsockets, which are not there; and the two calls of rsockets that programs use on
 * ordinary descriptors. */
#include <poll.h>
#include <sys/select.h>

#include "frontends/verbs/call.h"

FERRY_EXPORT int rpoll(struct pollfd *descriptors, nfds_t count, int timeout_ms);
FERRY_EXPORT int rselect(int count, fd_set *readable, fd_set *writable, fd_set *failed,
                         struct timeval *timeout);

int rpoll(struct pollfd *descriptors, nfds_t count, int timeout_ms)
{
    return poll(descriptors, count, timeout_ms);
}

int rselect(int count, fd_set *readable, fd_set *writable, fd_set *failed, struct timeval *timeout)
{
    return select(count, readable, writable, failed, timeout);
}

/* No argument is looked at, and -1 fills a register whatever the width of the result. */
#define REFUSES(function)                         \
    FERRY_EXPORT long function(void);             \
    long function(void)                           \
    {                                             \
        ferry_verbs_unsupported(#function, NULL); \
        return -1;                                \
    }

REFUSES(raccept)
REFUSES(rbind)
REFUSES(rclose)
REFUSES(rconnect)
REFUSES(rfcntl)
REFUSES(rgetpeername)
REFUSES(rgetsockname)
REFUSES(rgetsockopt)
REFUSES(riomap)
REFUSES(riounmap)
REFUSES(riowrite)
REFUSES(rlisten)
REFUSES(rread)
REFUSES(rreadv)
REFUSES(rrecv)
REFUSES(rrecvfrom)
REFUSES(rrecvmsg)
REFUSES(rsend)
REFUSES(rsendmsg)
REFUSES(rsendto)
REFUSES(rsetsockopt)
REFUSES(rshutdown)
REFUSES(rsocket)
REFUSES(rwrite)
REFUSES(rwritev)
REFUSES(rdma_join_multicast)
REFUSES(rdma_join_multicast_ex)
REFUSES(rdma_leave_multicast)
REFUSES(rdma_get_remote_ece)
REFUSES(rdma_set_local_ece)
