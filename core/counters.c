#include "core/counters.h"

#define X(name) #name,
const char *const ferry_counter_names[FERRY_COUNTER_COUNT] = {FERRY_COUNTERS(X)};
const char *const ferry_mark_names[FERRY_MARK_COUNT] = {FERRY_MARKS(X)};
#undef X
