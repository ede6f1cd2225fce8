/* Counters measure the work that a core does; their names are part of ferry's output and stay.
 * Marks count its rare paths, so that a campaign can show which it reached. */
#ifndef FERRY_CORE_COUNTERS_H
#define FERRY_CORE_COUNTERS_H

#define FERRY_COUNTERS(X)    \
    X(pool_wraps)            \
    X(pool_waits)            \
    X(out_of_order_releases) \
    X(stall_timeouts)        \
    X(datagrams_sent)

#define FERRY_MARKS(X) X(pool_wrapped)

enum ferry_counter {
#define X(name) FERRY_COUNTER_##name,
    FERRY_COUNTERS(X)
#undef X
    FERRY_COUNTER_COUNT
};

enum ferry_mark {
#define X(name) FERRY_MARK_##name,
    FERRY_MARKS(X)
#undef X
    FERRY_MARK_COUNT
};

extern const char *const ferry_counter_names[FERRY_COUNTER_COUNT];
extern const char *const ferry_mark_names[FERRY_MARK_COUNT];

#endif
