/* Whether a run that found nothing did what its scenario asked for, and so is a pass. */
#ifndef FERRY_HARNESS_JUDGE_H
#define FERRY_HARNESS_JUDGE_H

#include "core/api/core.h"
#include "harness/result.h"
#include "harness/scenario.h"

/* Sets `result->untested` if the run has no finding and:
 * - posted no operation;
 * - had none at all of some kind of counted fault that [faults] asks for;
 * - had faults that `policy = listed` switches off; or
 * - did not reach its order, where `result->order` has a note.
 *
 * A finding records another run, and not all of that matters to it, so only the last applies. In
 * the simulator some of its order is enough: a fixed core need not make every transfer that the
 * broken one did. */
void ferry_judge_run(const struct ferry_scenario *scenario, struct ferry_result *result);

/* Whether so many datagrams are lost that any connect or message may fail, on any backend. */
bool ferry_judge_loss_is_heavy(const struct ferry_faults *faults);

/* Whether what a core or client held at an orderly end is a leak; if so, `list` names it. */
bool ferry_judge_leftovers(const struct ferry_leftovers *left, char list[FERRY_REASON_SIZE]);

#endif
