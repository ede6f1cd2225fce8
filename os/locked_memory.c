#include "os/locked_memory.h"

#include <inttypes.h>
#include <sys/resource.h>

#include "os/warning.h"

uint64_t ferry_locked_memory_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return UINT64_MAX;
    return limit.rlim_cur;
}

void ferry_locked_memory_warn(const char *what)
{
    static int warned;
    const uint64_t limit = ferry_locked_memory_limit();

    if (limit == UINT64_MAX || !__sync_bool_compare_and_swap(&warned, 0, 1))
        return;
    ferry_warn("the adapter could not pin %s, and the locked-memory limit is %" PRIu64
               " KiB: " FERRY_LOCKED_MEMORY_REMEDY,
               what, limit / 1024);
}
