#include "os/descriptor_limit.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/warning.h"
#include "util/assert.h"

#define QUIET_NS (10 * FERRY_SECOND)

bool ferry_descriptors_left(unsigned count)
{
    int descriptors[FERRY_DESCRIPTORS_ASKED_MAX];
    unsigned opened = 0;

    FERRY_ASSERT(count <= FERRY_DESCRIPTORS_ASKED_MAX);
    while (opened < count && (descriptors[opened] = eventfd(0, EFD_CLOEXEC)) >= 0)
        opened++;
    const bool left = opened == count || (errno != EMFILE && errno != ENFILE);
    while (opened > 0)
        close(descriptors[--opened]);
    return left;
}

void ferry_limit_raise(unsigned resource)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(resource, &limit);
    }
}

void ferry_descriptors_warn(const char *what)
{
    static uint64_t quiet_until_ns;
    const uint64_t until_ns = __sync_fetch_and_add(&quiet_until_ns, 0);
    const uint64_t now_ns = ferry_clock_ns();
    struct rlimit limit = {0, 0};

    if (now_ns < until_ns ||
        !__sync_bool_compare_and_swap(&quiet_until_ns, until_ns, now_ns + QUIET_NS))
        return;
    getrlimit(RLIMIT_NOFILE, &limit);
    ferry_warn("%s, for too few of this process's %" PRIu64
               " file descriptors are left: " FERRY_DESCRIPTORS_REMEDY,
               what, (uint64_t)limit.rlim_cur);
}
