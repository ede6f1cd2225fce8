/* Real time, for drivers and deadlines. The core and the simulator never read it. */
#ifndef FERRY_OS_CLOCK_H
#define FERRY_OS_CLOCK_H

#include <stdint.h>

#define FERRY_MICROSECOND UINT64_C(1000)
#define FERRY_MILLISECOND UINT64_C(1000000)
#define FERRY_SECOND UINT64_C(1000000000)

/* Nanoseconds of the monotonic clock. */
uint64_t ferry_clock_ns(void);
/* The processor time that this process has used. */
uint64_t ferry_clock_cpu_ns(void);

/* A timeout for poll(2) that ends no earlier than `deadline_ns`; -1 if that is UINT64_MAX. */
int ferry_clock_timeout_ms(uint64_t now_ns, uint64_t deadline_ns);

#endif
