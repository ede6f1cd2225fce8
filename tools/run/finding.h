/* A finding as a file: a scenario, and below it, as comments, what happened and how to replay it.
 */
#ifndef FERRY_TOOLS_RUN_FINDING_H
#define FERRY_TOOLS_RUN_FINDING_H

#include "harness/scenario.h"
#include "os/error.h"
#include "os/text.h"
#include "tools/run/trial.h"

uint64_t ferry_finding_operations(const struct ferry_scenario *scenario);

/* Appends "ferry run PATH", with what else it takes to run on `runner`. */
void ferry_finding_add_command(struct ferry_text *text, const char *path,
                               const struct ferry_runner *runner);

/* Appends the message, the explanation and the command, as lines. */
void ferry_finding_tell(struct ferry_text *text, const struct ferry_finding *finding,
                        const char *explanation, const char *path,
                        const struct ferry_runner *runner);

/* Appends all that the file at `path` is to hold. `scenario` has its finding set. */
void ferry_finding_write(const struct ferry_scenario *scenario, const char *explanation,
                         const char *path, const struct ferry_runner *runner,
                         struct ferry_text *text);

#endif
