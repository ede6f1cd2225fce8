/* The log's lines on who came, went, failed or was refused: one for each, with the cause and both
 * ends. Of like failures only the first few get a line, and the rest one sum in each period. */
#ifndef FERRY_RUNTIME_FERRYD_NOTICES_H
#define FERRY_RUNTIME_FERRYD_NOTICES_H

#include "core/api/observer.h"

#define FERRY_NOTICE_PERIOD_NS UINT64_C(10000000000)

/* `adapter` names the one whose core gave the notice, or is "" if there is only one. */
void ferry_notice_log(const struct ferry_notice *notice, const char *adapter, uint64_t now_ns);

/* Logs the sums that are due; with UINT64_MAX, all. Returns when to call again, or UINT64_MAX. It
 * must also be called after each ferry_notice_log, before a sleep. */
uint64_t ferry_notices_sum_up(uint64_t now_ns);

struct ferry_card_name {
    char text[16];
};

/* "mic0" for SCIF node 1, and "host" for node 0. */
struct ferry_card_name ferry_card_name(uint16_t node);

#endif
