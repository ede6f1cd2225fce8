/* Linked into a second ferryd, where SABOTAGE in the environment names what goes wrong. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/pool.h"
#include "runtime/devices.h"

/* The linker's --wrap dictates the symbols. */
#define WRAP(name)                                                \
    extern __typeof__(name) real_##name __asm__("__real_" #name); \
    extern __typeof__(name) sabotaged_##name __asm__("__wrap_" #name)

WRAP(ferry_pool_take);
WRAP(ferry_open_fabric);

static const struct ferry_fabric_ops *real_ops;
static struct ferry_fabric_ops failing_ops;
static bool slice_taken;

static bool is_chosen(const char *name)
{
    const char *chosen = getenv("SABOTAGE");

    return chosen && strcmp(chosen, name) == 0;
}

uint32_t sabotaged_ferry_pool_take(struct ferry_pool *pool, uint32_t length)
{
    const uint32_t handle = real_ferry_pool_take(pool, is_chosen("assertion") ? 0 : length);

    slice_taken = true;
    if (handle != FERRY_NO_SLICE && is_chosen("overlap"))
        pool->slices[handle].offset = 0;
    return handle;
}

static uint32_t poll_until_lost(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                                uint32_t capacity)
{
    if (!slice_taken)
        return real_ops->poll(fabric, events, capacity);
    failing_ops.poll = real_ops->poll;
    events[0] = (struct ferry_fabric_event){.kind = FERRY_FABRIC_DEVICE_LOST};
    return 1;
}

static int refuse_jobs_memory(struct ferry_fabric *fabric, struct ferry_domain *domain,
                              uint8_t *start, uint64_t length, uint32_t access,
                              struct ferry_memory **memory)
{
    return domain ? -ENOMEM
                  : real_ops->memory_register(fabric, domain, start, length, access, memory);
}

int sabotaged_ferry_open_fabric(const struct ferry_settings *settings, struct ferry_fabric **fabric,
                                struct ferry_error *error)
{
    const int result = real_ferry_open_fabric(settings, fabric, error);

    if (result != 0)
        return result;
    real_ops = (*fabric)->ops;
    failing_ops = *real_ops;
    if (is_chosen("device"))
        failing_ops.poll = poll_until_lost;
    if (is_chosen("registration"))
        failing_ops.memory_register = refuse_jobs_memory;
    (*fabric)->ops = &failing_ops;
    return 0;
}
