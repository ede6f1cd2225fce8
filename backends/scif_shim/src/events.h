/* scif_poll: poll(2), with a socket's events put right where they differ from SCIF's. */
#ifndef SHIM_EVENTS_H
#define SHIM_EVENTS_H

#include "scif.h"

int shim_poll(struct scif_pollepd *entries, unsigned count, long timeout_ms);

#endif
