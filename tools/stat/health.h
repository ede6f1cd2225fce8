/* Whether a node's ferryd is fit to be given a job. Only faults of this node count: a batch system
 * takes an unfit node out of service, and a job's or a peer's failure must not do that. */
#ifndef FERRY_TOOLS_STAT_HEALTH_H
#define FERRY_TOOLS_STAT_HEALTH_H

#include <jansson.h>

#include "os/text.h"
#include "runtime/topology.h"

/* Appends one line, which gives every reason if it is not fit. */
bool ferry_stat_health(const json_t *state, const struct ferry_topology *topology,
                       struct ferry_text *line);

#endif
