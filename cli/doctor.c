/* ferry doctor */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "settings/value.h"
#include "tools/doctor/doctor.h"

static bool print(const struct ferry_arguments *arguments, const struct ferry_node *node)
{
    struct ferry_text text = {0};
    bool whole;

    if (ferry_argument_given(arguments, "json"))
        return ferry_json_print(ferry_doctor_json(node)) == 0;
    ferry_doctor_text(node, &text);
    whole = !text.failed;
    (void)fputs(ferry_text_string(&text), stdout);
    ferry_text_free(&text);
    return whole;
}

/* Returns what is wrong with the options, or NULL. */
static const char *read_job(const struct ferry_arguments *arguments, struct ferry_job_size *job)
{
    const char *role = ferry_argument_text(arguments, "role");

    job->hosts = (uint32_t)ferry_argument_number(arguments, "hosts", 0);
    job->ranks_per_host = (uint32_t)ferry_argument_number(arguments, "ranks-per-host", 0);
    job->near = role && ferry_name_equal(role, "near");
    if (!job->hosts != !job->ranks_per_host || (role && !job->hosts))
        return "a job needs both --hosts and --ranks-per-host";
    if (role && !job->near && !ferry_name_equal(role, "far"))
        return "--role: ferryd serves ranks that are far or near";
    return NULL;
}

static enum ferry_exit doctor(const struct ferry_arguments *arguments)
{
    const char *sysfs = ferry_argument_text(arguments, "sysfs");
    struct ferry_job_size job;
    const char *problem = read_job(arguments, &job);
    struct ferry_settings settings;
    struct ferry_node *node;
    struct stat facts;
    enum ferry_exit status = ferry_load_settings(arguments, NULL, &settings);

    if (status != FERRY_EXIT_PASS)
        return status;
    if (problem)
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", problem);
    if (sysfs && (stat(sysfs, &facts) != 0 || !S_ISDIR(facts.st_mode)))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "--sysfs: %s is not a directory",
                                  sysfs);
    node = malloc(sizeof(*node));
    if (node) {
        struct ferry_mpi_facts mpi = {.probed = false};

        if (!sysfs)
            ferry_doctor_probe_mpi(&mpi);
        ferry_doctor_probe(&settings, sysfs, job.hosts ? &job : NULL, node);
        node->mpi = mpi;
        status = ferry_doctor_diagnose(&settings, node);
    }
    if (!node || !print(arguments, node))
        status = ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "out of memory");
    free(node);
    return status;
}

static const struct ferry_option options[] = {
    FERRY_BACKEND_OPTIONS,
    FERRY_CONFIG_OPTION,
    FERRY_SET_OPTION,
    {.name = "hosts",
     .value = "N",
     .kind = FERRY_OPTION_COUNT,
     .least = 1,
     .most = FERRY_FIT_HOSTS_MAX,
     .help = "say whether a job would fit, on so many hosts like this one"},
    {.name = "ranks-per-host",
     .value = "N",
     .kind = FERRY_OPTION_COUNT,
     .least = 1,
     .most = FERRY_FIT_RANKS_PER_HOST_MAX,
     .help = "with so many ranks on the cards of each"},
    {.name = "role",
     .value = "ROLE",
     .kind = FERRY_OPTION_TEXT,
     .help = "of those ranks: far (default) or near"},
    {.name = "sysfs",
     .value = "DIR",
     .kind = FERRY_OPTION_TEXT,
     .help = "read adapters and cards from this copy of /sys"},
    FERRY_JSON_OPTION,
    {0},
};

const struct ferry_cli_command ferry_doctor_command = {
    .name = "ferry doctor",
    .summary = "check this node's adapters, cards and limits",
    .description =
        "Lists this node's adapters with their ports, GIDs, partition keys and MTU; libfabric's "
        "providers; SCIF and its nodes; each card's socket and role; and the locked-memory limit. "
        "Each problem comes with its remedy.\n"
        "With --hosts and --ranks-per-host it adds the memory, locked memory, descriptors and "
        "queue "
        "pairs that ferryd needs if all those ranks connect to one another.\n"
        "It exits with 1 if something that is there will not work, and with 3 if the settings ask "
        "for a fabric or bus that cannot be had. Hardware that is merely absent is a note.",
    .examples = "ferry doctor\n"
                "ferry doctor --fabric verbs --bus scif --config /etc/mpxyd.conf\n"
                "ferry doctor --hosts 128 --ranks-per-host 120\n"
                "srun ferry doctor --json",
    .options = options,
    .run = doctor,
};
