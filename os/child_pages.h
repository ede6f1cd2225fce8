/* Gives the child of one fork copies of pages that are marked MADV_DONTFORK. For fork handlers,
 * which must let only one thread in at a time. If memory is short, the child goes without. */
#ifndef FERRY_OS_CHILD_PAGES_H
#define FERRY_OS_CHILD_PAGES_H

#include <stddef.h>
#include <stdint.h>

/* Whole pages, private and writable. */
void ferry_child_pages_add(uint8_t *start, size_t length, int protection);

void ferry_child_pages_before_fork(void);
void ferry_child_pages_in_parent(void);
void ferry_child_pages_in_child(void);

#endif
