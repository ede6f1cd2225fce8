/* The auditor stands between a core and its devices, keeps its own books from what crosses, and
 * holds the core to docs/protocol.md, to its settings and to what it says of itself: its counters,
 * its view and its notices. It only watches, so it changes no run.
 *
 * It costs time and memory for each operation, so only small runs have it. */
#ifndef FERRY_SIM_AUDIT_AUDIT_H
#define FERRY_SIM_AUDIT_AUDIT_H

#include "core/api/observer.h"
#include "sim/world.h"

bool ferry_sim_audit_suits(const struct sim_world *world);
/* Before the actor's core opens on these devices; `bus` is NULL for a core inside a rank. Returns
 * the observer to give a proxy's core. */
struct ferry_observer *ferry_sim_audit_open(struct sim_actor *actor, struct ferry_fabric *fabric,
                                            struct ferry_bus *bus);
/* The rest are for an actor that has one, and a core that is open. */
void ferry_sim_audit_opened(struct sim_actor *actor);
void ferry_sim_audit_ran(struct sim_actor *actor);
/* Every rank is done and still attached, no fault has struck, and nothing is in flight. */
void ferry_sim_audit_at_rest(struct sim_actor *actor);
/* Every rank has left, and the proxy says that it is idle. */
void ferry_sim_audit_idle(struct sim_actor *actor);
/* Before its core closes, in any state. */
void ferry_sim_audit_close(struct sim_actor *actor);

/* At rest, for a rank with no core and so no books. */
void ferry_sim_audit_client_at_rest(struct sim_actor *rank);

/* What a core is told of its host and a rank of its job, or NULL. */
const char *ferry_sim_audit_host_name(const struct sim_world *world, uint32_t host);
const char *ferry_sim_audit_job_name(const struct sim_world *world, uint32_t rank);

#endif
