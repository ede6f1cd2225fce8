/* The limit on locked memory, which adapters count registrations and queues against. */
#ifndef FERRY_OS_LOCKED_MEMORY_H
#define FERRY_OS_LOCKED_MEMORY_H

#include <stdint.h>

#define FERRY_LOCKED_MEMORY_REMEDY                                                          \
    "raise it with 'ulimit -l unlimited', the line '* - memlock unlimited' in "             \
    "/etc/security/limits.conf, or LimitMEMLOCK=infinity in the systemd unit of ferryd or " \
    "of the batch system"

/* In bytes; UINT64_MAX if there is none. */
uint64_t ferry_locked_memory_limit(void);

/* For a refusal to pin `what`, where the caller can pass on only a number: if there is a limit,
 * warns how to raise it, once in a process. */
void ferry_locked_memory_warn(const char *what);

#endif
