/* The result of a run, for people and for programs. `name` is the scenario's, and `replay` the
 * command that runs it again, with which a finding's message ends. */
#ifndef FERRY_HARNESS_OUTPUT_VERDICT_H
#define FERRY_HARNESS_OUTPUT_VERDICT_H

#include "harness/output/json.h"
#include "harness/output/junit.h"
#include "harness/result.h"

void ferry_verdict_text(const struct ferry_result *result, const char *name, const char *replay,
                        struct ferry_text *text);
/* The caller releases it. */
json_t *ferry_verdict_json(const struct ferry_result *result, const char *name, const char *replay);
void ferry_verdict_junit(const struct ferry_result *result, const char *name, const char *replay,
                         struct ferry_junit *junit);

#endif
