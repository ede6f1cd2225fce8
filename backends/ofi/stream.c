#include "backends/ofi/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/time.h>

enum {
    KEEPALIVE_IDLE_S = 2,
    CONGESTION_NAME_SIZE = 16,
};

static bool set(int descriptor, int level, int name, int value)
{
    return setsockopt(descriptor, level, name, &value, sizeof(value)) == 0;
}

/* BBR paces by timers, and now and then cuts its window to four packets. That suits the internet,
 * but halves the rate of bursts on a cluster's network. Any user may choose Reno. */
static void avoid_pacing(int descriptor)
{
    static const char plain[] = "reno";
    char name[CONGESTION_NAME_SIZE] = "";
    socklen_t size = sizeof(name);

    if (getsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, name, &size) == 0 &&
        strncmp(name, "bbr", strlen("bbr")) == 0)
        (void)setsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, plain, sizeof(plain) - 1);
}

/* TCP_USER_TIMEOUT would also end a connection to a stopped process whose buffer is full. */
int ferry_ofi_stream_prepare(int descriptor)
{
    /* For an accepted socket that escapes notice: it inherits this, but not O_NONBLOCK. */
    const struct timeval least = {0, 1};
    const bool prepared =
        set(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S) &&
        set(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, 1) &&
        set(descriptor, IPPROTO_TCP, TCP_KEEPCNT, OFI_SILENCE_MAX_S - KEEPALIVE_IDLE_S) &&
        set(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1) &&
        setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &least, sizeof(least)) == 0 &&
        fcntl(descriptor, F_SETFL, O_NONBLOCK) == 0;

    if (!prepared)
        return -errno;
    avoid_pacing(descriptor);
    return 0;
}

void ferry_ofi_stream_cork(int descriptor, bool corked)
{
    if (descriptor >= 0)
        set(descriptor, IPPROTO_TCP, TCP_CORK, corked);
}

void ferry_ofi_stream_abort(int descriptor)
{
    const struct sockaddr nobody = {.sa_family = AF_UNSPEC};

    if (descriptor < 0)
        return;
    (void)connect(descriptor, &nobody, sizeof(nobody));
    /* This fails, but makes the socket readable, which is all that libfabric looks for. */
    shutdown(descriptor, SHUT_RDWR);
}

bool ferry_ofi_stream_has_ended(int descriptor)
{
    struct pollfd watched = {descriptor, POLLRDHUP, 0};

    return descriptor >= 0 && poll(&watched, 1, 0) == 1;
}

struct ofi_stream_state ferry_ofi_stream_state(int descriptor)
{
    struct ofi_stream_state state = {0};
    struct tcp_info info = {0};
    socklen_t size = sizeof(info);
    int queued = 0;

    if (descriptor < 0 || getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return state;
    /* The first counts a connection request too. */
    state.waiting = info.tcpi_unacked > 0 || (ioctl(descriptor, SIOCOUTQ, &queued) == 0 && queued);
    state.overdue = info.tcpi_retransmits > 0 || info.tcpi_probes > 0;
    state.unread = state.waiting && ioctl(descriptor, SIOCINQ, &queued) == 0 && queued;
    state.packets = info.tcpi_segs_in;
    return state;
}
