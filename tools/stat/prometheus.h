/* ferryd's state as metrics, in the text format that the node exporter reads from files. */
#ifndef FERRY_TOOLS_STAT_PROMETHEUS_H
#define FERRY_TOOLS_STAT_PROMETHEUS_H

#include <jansson.h>

#include "os/text.h"

/* Appends them. `state` is NULL if no ferryd answered. */
void ferry_stat_prometheus(json_t *state, bool healthy, struct ferry_text *text);

#endif
