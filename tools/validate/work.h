/* The processes that an agent starts. An order is a JSON object with "work", "fabric" (an enum
 * ferry_fabric_choice), "address" (for the fabric to bind to, or "") and "ticket", with which the
 * process dials the leader.
 *
 *   proxy, rank    speak to a coordinator. "machine", "card", "cards" and "seed" set up the shim; a
 *                  rank also has "rank", and "on_card"
 *   probe          the node's facts
 *   fabric, bus    a conformance suite: each case's name, and then its outcome
 *   replay         the "scenario" as `ferry run` would run it here; has "name" and "replay"
 *   bench          a half of `ferry bench`, as bench_work.h has it
 *   ferryd         the state of the daemon that runs here
 *
 * All but the first two answer with one JSON object on each line; "error" in one is a failure. */
#ifndef FERRY_TOOLS_VALIDATE_WORK_H
#define FERRY_TOOLS_VALIDATE_WORK_H

#include "tools/validate/validation.h"

/* In a forked process. Returns its exit status. */
int ferry_work_do(const struct ferry_validation *validation,
                  const struct ferry_socket_address *leader, const json_t *order);

/* tasks.c: the works that answer in JSON. */
int ferry_task_do(const struct ferry_settings *settings, const json_t *order, int socket);

#endif
