#include "core/api/counters.h"

#define X(name) #name,
const char *const ferry_counter_names[FERRY_COUNTER_COUNT] = {FERRY_COUNTERS(X)};
const char *const ferry_mark_names[FERRY_MARK_COUNT] = {FERRY_MARKS(X)};
#undef X

const enum ferry_counter ferry_shortage_counters[FERRY_RESOURCE_COUNT] = {
    [FERRY_RESOURCE_MEMORY] = FERRY_COUNTER_short_of_memory,
    [FERRY_RESOURCE_DEVICE] = FERRY_COUNTER_short_of_device,
    [FERRY_RESOURCE_RECEIVES] = FERRY_COUNTER_short_of_receives,
    [FERRY_RESOURCE_CONNECTIONS] = FERRY_COUNTER_short_of_connections,
};
