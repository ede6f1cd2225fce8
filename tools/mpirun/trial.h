/* ferry validate --mpi: builds mpi-check.c with the site's MPI, and runs it through ferry. */
#ifndef FERRY_TOOLS_MPIRUN_TRIAL_H
#define FERRY_TOOLS_MPIRUN_TRIAL_H

#include <signal.h>
#include <stdint.h>

#include "settings/settings.h"
#include "tools/mpirun/launch.h"

struct ferry_mpi_trial {
    const struct ferry_settings *settings; /* Those that were given reach the ranks and ferryds. */
    const char *launcher;
    /* The launcher's, ending with NULL. With NULL the trial has a cluster of its own on this
     * machine: two ferryds that run the overlap checker, with half of the ranks each. */
    char *const *arguments;
    uint32_t ranks;        /* Of such a cluster. */
    const char *directory; /* Where the program is built; every rank must see it. */
    const char *part;      /* Of mpi-check.c; NULL for all. */
    uint64_t patience_ns;  /* A job that takes longer is ended, as a finding. */
    const volatile sig_atomic_t *interruption; /* Once it is not 0, the job is ended untested. */
};

struct ferry_mpi_outcome {
    struct ferry_mpi mpi;
    uint64_t bytes; /* That its own ferryds delivered, and what they ran on: */
    char fabric[2 * FERRY_NAME_SIZE];
    char bus[FERRY_NAME_SIZE];
};

/* Changes the environment. The job's output goes to standard error. `error` has the cause of any
 * status but PASS. */
enum ferry_exit ferry_mpi_trial_run(const struct ferry_mpi_trial *trial,
                                    struct ferry_mpi_outcome *outcome, struct ferry_error *error);

/* For a process that a launcher has started: becomes one rank of the program. Returns only the
 * cause of a failure. Only `settings`, `directory` and `part` are used. */
void ferry_mpi_trial_join(const struct ferry_mpi_trial *trial, struct ferry_error *error);

#endif
