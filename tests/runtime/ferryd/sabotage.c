/* Linked into a second ferryd, where SABOTAGE in the environment names what goes wrong. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/proxy/pool.h"
#include "runtime/devices.h"

/* The linker's --wrap dictates the symbols. */
#define WRAP(name)                                                \
    extern __typeof__(name) real_##name __asm__("__real_" #name); \
    extern __typeof__(name) sabotaged_##name __asm__("__wrap_" #name)

WRAP(ferry_pool_take);
WRAP(ferry_open_fabric);

enum {
    FATAL_LENGTH = 4096 /* A write of so many bytes loses the frail adapter. */
};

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

    slice_taken |= !is_chosen("frail") || length == FATAL_LENGTH;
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
    /* Every adapter is loopback, and with several only the one called "frail" is lost. */
    const bool spared = is_chosen("frail") && strcmp(settings->device, "frail") != 0;
    struct ferry_settings own = *settings;

    own.device[0] = '\0';
    const int result = real_ferry_open_fabric(&own, fabric, error);

    if (result != 0 || spared)
        return result;
    real_ops = (*fabric)->ops;
    failing_ops = *real_ops;
    if (is_chosen("device") || is_chosen("frail"))
        failing_ops.poll = poll_until_lost;
    if (is_chosen("registration"))
        failing_ops.memory_register = refuse_jobs_memory;
    (*fabric)->ops = &failing_ops;
    return 0;
}
