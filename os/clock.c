#include "os/clock.h"

#include <limits.h>
#include <time.h>

uint64_t ferry_clock_ns(void)
{
    struct timespec now = {0};

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * FERRY_SECOND + (uint64_t)now.tv_nsec;
}

int ferry_clock_timeout_ms(uint64_t now_ns, uint64_t deadline_ns)
{
    if (deadline_ns == UINT64_MAX)
        return -1;
    if (deadline_ns <= now_ns)
        return 0;
    const uint64_t left_ms = (deadline_ns - now_ns - 1) / FERRY_MILLISECOND + 1;
    return left_ms > INT_MAX ? INT_MAX : (int)left_ms;
}

uint64_t ferry_clock_cpu_ns(void)
{
    struct timespec used = {0, 0};

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * FERRY_SECOND + (uint64_t)used.tv_nsec;
}
