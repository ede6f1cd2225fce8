#include "tools/validate/launcher.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "settings/value.h"

#define SLURM_FIRST_SPECIAL_STEP 0xfffffff0UL

/* The names of its variables. */
struct launcher {
    const char *name;
    const char *rank;
    const char *size;
    const char *local_size; /* Processes on this machine, */
    const char *machines;   /* or machines in all. */
    const char *job[2];
};

/* An mpirun within a Slurm job passes on Slurm's variables too, so it comes first. */
static const struct launcher launchers[] = {
    {"Open MPI",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     NULL,
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"Hydra", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", NULL, {"SLURM_JOB_ID", "PBS_JOBID"}},
    {"Slurm",
     "SLURM_PROCID",
     "SLURM_NTASKS",
     NULL,
     "SLURM_STEP_NUM_NODES",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

static const char *variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;

    return value && *value ? value : NULL;
}

/* A batch script and salloc's shell have a rank and a size too, but are only one process. */
static bool is_outside_a_step(void)
{
    const char *step = variable("SLURM_STEP_ID");

    return variable("SLURM_JOB_ID") &&
           (!step || strtoul(step, NULL, 10) >= SLURM_FIRST_SPECIAL_STEP);
}

static bool has_launched(const struct launcher *launcher)
{
    /* srun --mpi=pmi2 sets PMI_RANK as well. */
    if (strcmp(launcher->name, "Hydra") == 0 && variable("PMI_JOBID") && variable("SLURM_STEP_ID"))
        return false;
    return variable(launcher->rank) && !(launcher->machines && is_outside_a_step());
}

static int take_numbers(const char *node_text, const char *size_text, struct ferry_seat *seat,
                        struct ferry_error *error)
{
    uint64_t node;
    uint64_t size;

    if (!size_text || ferry_quantity_parse(FERRY_QUANTITY_COUNT, node_text, &node, error) ||
        ferry_quantity_parse(FERRY_QUANTITY_COUNT, size_text, &size, error) || node >= size)
        return ferry_fail(error, -EINVAL, "'%s' of '%s' is not a node, from 0, of so many",
                          node_text, size_text ? size_text : "");
    if (size > FERRY_NODES_MAX)
        return ferry_fail(error, -EINVAL,
                          "there may be %d nodes at most; start one process on each machine",
                          FERRY_NODES_MAX);
    seat->node = (uint32_t)node;
    seat->size = (uint32_t)size;
    return 0;
}

static int take_launcher(const struct launcher *launcher, struct ferry_seat *seat,
                         struct ferry_error *error)
{
    const char *size = variable(launcher->size);
    const char *spread = variable(launcher->machines ? launcher->machines : launcher->local_size);
    const char *first = variable(launcher->job[0]);
    const char *second = variable(launcher->job[1]);

    if (take_numbers(variable(launcher->rank), size, seat, error))
        return ferry_fail_within(error, -EINVAL, "%s and %s", launcher->rank, launcher->size);
    seat->launcher = launcher->name;
    seat->spread = FERRY_SPREAD_UNKNOWN;
    if (spread)
        seat->spread = strcmp(spread, launcher->machines ? "1" : size) == 0
                           ? FERRY_SPREAD_ONE_MACHINE
                           : FERRY_SPREAD_MANY_MACHINES;
    snprintf(seat->job, sizeof(seat->job), "%s-%s", first ? first : "0", second ? second : "0");
    for (char *letter = seat->job; *letter; letter++) {
        if (!isalnum((unsigned char)*letter))
            *letter = '-';
    }
    return 0;
}

static int take_flag(const char *given, struct ferry_seat *seat, struct ferry_error *error)
{
    const char *slash = strchr(given, '/');
    char node[32];

    if (!slash)
        return ferry_fail(error, -EINVAL, "--node: '%s' is not I/N, such as 0/4", given);
    snprintf(node, sizeof(node), "%.*s", (int)(slash - given), given);
    seat->launcher = "--node";
    seat->spread = FERRY_SPREAD_UNKNOWN;
    return take_numbers(node, slash + 1, seat, error) ? ferry_fail_within(error, -EINVAL, "--node")
                                                      : 0;
}

int ferry_seat_find(const char *given, struct ferry_seat *seat, struct ferry_error *error)
{
    *seat = (struct ferry_seat){"none", 0, 1, FERRY_SPREAD_ONE_MACHINE, "0-0"};
    if (given)
        return take_flag(given, seat, error);
    for (size_t i = 0; i < FERRY_COUNT_OF(launchers); i++) {
        if (has_launched(&launchers[i]))
            return take_launcher(&launchers[i], seat, error);
    }
    return 0;
}
