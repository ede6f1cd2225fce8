/* In place of the rest, in a build that has no drop-in libraries. */
#include <errno.h>

#include "tools/exec/exec.h"

const char *const ferry_exec_rules[] = {NULL};

int ferry_exec_run(const struct ferry_exec_options *options, struct ferry_exec_outcome *outcome,
                   struct ferry_error *error)
{
    (void)options;
    (void)outcome;
    return ferry_fail(error, -ENOSYS,
                      "this build has no drop-in libibverbs: build ferry on glibc 2.35 or later, "
                      "with the headers of libibverbs and librdmacm from rdma-core 35 or later");
}
