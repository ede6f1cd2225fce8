/* Pages and traces. Each file is written in one step; failure is a negative errno with its cause.
 */
#ifndef FERRY_TOOLS_REPORT_REPORT_H
#define FERRY_TOOLS_REPORT_REPORT_H

#include "harness/result.h"
#include "harness/scenario.h"
#include "os/error.h"
#include "tools/report/merge.h"
#include "tools/report/recording.h"

struct ferry_run_story {
    const char *name;   /* The scenario's. */
    const char *replay; /* The command that runs it again. */
    const struct ferry_scenario *scenario;
    const struct ferry_result *result;
    const struct ferry_recording *recording; /* NULL on a real fabric. */
};

int ferry_report_run(const struct ferry_run_story *story, const char *path,
                     struct ferry_error *error);

/* Chrome trace JSON, of the last FERRY_TRACE_STEPS steps. Without a recording, it holds only the
 * run as a whole. */
int ferry_report_trace(const struct ferry_run_story *story, const char *path,
                       struct ferry_error *error);

int ferry_report_campaigns(const struct ferry_merge *merge, const char *path,
                           struct ferry_error *error);

#endif
