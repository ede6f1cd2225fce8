/* The system's memory. */
#ifndef FERRY_OS_MEMORY_H
#define FERRY_OS_MEMORY_H

#include <stddef.h>
#include <stdint.h>

#include "util/allocator.h"

#define FERRY_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* State comes from the heap. Pools and buffers get whole pages of their own: the SCIF shim moves a
 * heap page that a rank registers, and the adapter would keep the old one. Any thread may use it.
 */
extern struct ferry_allocator ferry_system_allocator;

/* Bytes that this process could still use: the least of what the machine has available, the
 * limits of its control groups, and its own limits on address space and data. */
uint64_t ferry_memory_available(void);
/* How much this process may map, touched or not, by `ulimit`. UINT64_MAX if there is no limit. */
uint64_t ferry_address_space_limit(void);

/* Returns `items`, moved if need be, with room for item number `count`; it doubles `*capacity` when
 * that is reached. NULL if memory ran out, in which case nothing has changed. */
void *ferry_array_grow(void *items, size_t item_size, uint32_t count, uint32_t *capacity);

#endif
