/* A core's state in words, for findings and logs. Everything here only appends to the text, and may
 * be called wherever ferry_core_visit may. Long lists are cut short, keeping what is in focus. */
#ifndef FERRY_HARNESS_EXPLAIN_H
#define FERRY_HARNESS_EXPLAIN_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/view.h"
#include "harness/overlap.h"

struct ferry_text;

/* Embed this in a struct of your own to have operations called by their ids in a scenario. Given
 * the one that rank `from` posted as its `index`th to rank `to`, returns false if it has no id. */
struct ferry_operation_namer {
    bool (*name)(const struct ferry_operation_namer *namer, uint64_t from, uint64_t to,
                 uint32_t index, uint32_t *id);
};

struct ferry_explain_subject {
    const struct ferry_core *core;
    const char *name;                          /* "proxy 0", say. */
    const struct ferry_operation_namer *namer; /* May be NULL. */
};

/* What a finding is about. Either part may be left zero. */
struct ferry_explain_focus {
    const uint8_t *pool; /* The pool's first byte, */
    uint64_t offset;     /* and a range in it. */
    uint64_t length;
    bool connection;
    uint64_t ranks[2]; /* The labels of its two ends, in either order. */
};

/* Both pools of each job with their slices, the ranks, each channel with its rings and what it
 * awaits, and the last events. With a focus, which may be NULL, marks the lines that concern it and
 * lists only the events that do. */
void ferry_explain_core(struct ferry_text *text, const struct ferry_explain_subject *subject,
                        const struct ferry_explain_focus *focus);

/* One line on a clash in the pool that begins at `pool`: the slices, the
 * operations and connections they belong to, and the head and tail. Unless `brief`, goes on with
 * the two transfers, and with ferry_explain_core focused on the clash. */
void ferry_explain_overlap(struct ferry_text *text, const struct ferry_explain_subject *subject,
                           const uint8_t *pool, const struct ferry_overlap_clash *clash,
                           bool brief);

/* A time or duration, as "812 ns", "41.250 us", "3.100 ms" or "10.000 s". */
enum {
    FERRY_TIME_TEXT_MAX = 32
};
const char *ferry_explain_time(char buffer[FERRY_TIME_TEXT_MAX], uint64_t ns);

#endif
