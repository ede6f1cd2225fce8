/* What tells findings of one checker apart. */
#ifndef FERRY_TOOLS_SHRINK_CAUSE_H
#define FERRY_TOOLS_SHRINK_CAUSE_H

#include <stdbool.h>

#include "harness/scenario.h"
#include "os/text.h"

struct ferry_wording {
    char text[200];
};

/* The start of the message, without what differs from one occurrence to the next: the operation or
 * rank that it begins with, numbers, units and asides. */
struct ferry_wording ferry_cause_wording(const struct ferry_finding *finding);

/* Appends all that sets the scenario apart from plain writes between far ranks at the defaults, as
 * "read, near, link_break, low pool_size". Those of a shrunk finding are what it needs, so a
 * finding that lacks one of them has another cause. */
void ferry_cause_ingredients(const struct ferry_scenario *scenario, struct ferry_text *list);
/* Whether `list` has every item of `needs`. */
bool ferry_cause_has_all(const char *list, const char *needs);

#endif
