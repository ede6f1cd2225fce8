#include "link.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system.h"

#define LINK_SIZE (2 * sizeof(struct shim_half))
#define AWAIT_STEP_NS 20000

static int attach(struct shim_link *link, int file, int courier, int side)
{
    struct stat status;

    if (fstat(file, &status) != 0 || (size_t)status.st_size != LINK_SIZE)
        return -ECONNREFUSED;
    struct shim_half *halves = mmap(NULL, LINK_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (halves == MAP_FAILED)
        return -ENOMEM;
    struct shim_locks *locks =
        mmap(NULL, sizeof(*locks), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (locks == MAP_FAILED) {
        munmap(halves, LINK_SIZE);
        return -ENOMEM;
    }
    shim_shared_mutex_init(&locks->send);
    shim_shared_mutex_init(&locks->receive);
    shim_shared_mutex_init(&locks->windows);
    *link = (struct shim_link){halves, &halves[side], &halves[1 - side], locks, courier};
    /* Serials are locked as file offsets: keep them past any data, and apart from other links'. */
    SHIM_STORE(link->own->first_serial, UINT64_C(1) << 62 | shim_entropy() >> 35 << 32);
    return 0;
}

int shim_link_grant(struct shim_link *link, int socket)
{
    int couriers[2];

    const int file = shim_memory_file("scif-link", LINK_SIZE);
    if (file < 0)
        return file;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, couriers) != 0) {
        close(file);
        return -ENOMEM;
    }
    int result = attach(link, file, couriers[0], 0);
    if (result < 0)
        close(couriers[0]);
    else
        result = shim_send_descriptors(socket, (const int[]){file, couriers[1]}, 2);
    if (result < 0)
        shim_link_close(link);
    close(couriers[1]);
    close(file);
    return result;
}

int shim_link_take(struct shim_link *link, int socket)
{
    int granted[2];

    int result = shim_receive_descriptors(socket, granted, 2);
    if (result < 0)
        return result;
    result = attach(link, granted[0], granted[1], 1);
    if (result < 0)
        close(granted[1]);
    close(granted[0]);
    return result;
}

void shim_link_close(struct shim_link *link)
{
    if (link->halves == NULL)
        return;
    munmap(link->halves, LINK_SIZE);
    munmap(link->locks, sizeof(*link->locks));
    close(link->courier);
    link->halves = NULL;
}

int shim_link_await(const struct shim_link *link, const struct shim_half *half, uint64_t ticket)
{
    uint64_t deadline_ns = 0;

    while (SHIM_LOAD(half->finished) < ticket) {
        if (deadline_ns == 0)
            deadline_ns = shim_now_ns() + SHIM_PATIENCE_NS;
        if (half == link->peer && shim_hung_up(link->courier))
            return -ECONNRESET;
        if (shim_now_ns() > deadline_ns)
            return -EBUSY;
        shim_sleep_ns(AWAIT_STEP_NS);
    }
    return 0;
}

void shim_link_quiesce(const struct shim_link *link)
{
    (void)shim_link_await(link, link->peer, SHIM_LOAD(link->peer->started));
}
