/* Keeps a process on the pages that a device has pinned. After a fork, its first write to a private
 * page would move it to a copy, while the device kept the original.
 *
 * Such pages are withheld from the child, and fork(3) gives it copies of them instead. Any thread
 * may call these. */
#ifndef FERRY_OS_PINNED_H
#define FERRY_OS_PINNED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ferry_pinned {
    uintptr_t start;
    uintptr_t end;
};

/* Whether that is so of pages that an adapter has pinned: before Linux 5.12. SCIF's always move. */
bool ferry_fork_moves_pinned_pages(void);

/* Comes before the device pins them. Ranges may overlap. -EFAULT or -ENOMEM. */
int ferry_pinned_add(const void *start, size_t length, struct ferry_pinned *pinned);
/* Comes after the device has let go. A zeroed `pinned` is ignored. */
void ferry_pinned_remove(const struct ferry_pinned *pinned);

#endif
