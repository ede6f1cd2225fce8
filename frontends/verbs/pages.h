/* What this process's own memory allows, asked without touching it. */
#ifndef FERRY_FRONTENDS_VERBS_PAGES_H
#define FERRY_FRONTENDS_VERBS_PAGES_H

#include <stdbool.h>
#include <stddef.h>

#include "sim/device/hca/calls.h"

bool dropin_is_mapped(void *address, size_t length);
/* False where pinning would fail: a page is missing, or may not be used so. */
bool dropin_can_pin(void *address, size_t length, bool writable);
/* Has the adapter check that the source of a send or write stays as it is now. */
void dropin_watch_source(struct ferry_hca_send *send, const struct ferry_hca_piece *pieces);

#endif
