/* Work for callgrind, which counts only inside the pool's own two functions. */
#include <stdlib.h>

#include "core/proxy/pool.h"
#include "os/random.h"
#include "probe.h"

enum {
    LIVE_MAX = 65536,
    LENGTH_MAX = 512,
};

void probe_pool(const uint64_t *numbers)
{
    static struct ferry_slice slices[LIVE_MAX];
    static uint32_t handles[LIVE_MAX];
    const uint32_t live = (uint32_t)numbers[0];
    struct ferry_random random = {1};
    struct ferry_pool pool;

    probe_require(numbers[0] <= LIVE_MAX, "a pool holds at most 65,536 slices");
    ferry_pool_init(&pool, LIVE_MAX * LENGTH_MAX, slices, LIVE_MAX, 0);
    for (uint64_t taken = 0; taken < numbers[1]; taken += live) {
        for (uint32_t i = 0; i < live; i++) {
            handles[i] = ferry_pool_take(&pool, 1 + ferry_random_below(&random, LENGTH_MAX));
            probe_require(handles[i] != FERRY_NO_SLICE, "taking a slice");
        }
        for (uint32_t left = live; left > 0; left--) {
            const uint32_t chosen = ferry_random_below(&random, left);

            ferry_pool_release(&pool, handles[chosen]);
            handles[chosen] = handles[left - 1];
        }
        probe_require(ferry_pool_empty(&pool), "emptying the pool");
    }
}
