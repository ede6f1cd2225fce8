/* ferry doctor */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "harness/doctor/doctor.h"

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

static enum ferry_exit doctor(const struct ferry_arguments *arguments)
{
    const char *sysfs = ferry_argument_text(arguments, "sysfs");
    struct ferry_settings settings;
    struct ferry_node *node;
    struct stat facts;
    enum ferry_exit status = ferry_load_settings(arguments, NULL, &settings);

    if (status != FERRY_EXIT_PASS)
        return status;
    if (sysfs && (stat(sysfs, &facts) != 0 || !S_ISDIR(facts.st_mode)))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "--sysfs: %s is not a directory",
                                  sysfs);
    node = malloc(sizeof(*node));
    if (node) {
        ferry_doctor_probe(&settings, sysfs, node);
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
    {.name = "sysfs",
     .value = "DIR",
     .kind = FERRY_OPTION_TEXT,
     .help = "read adapters and cards from this copy of /sys"},
    FERRY_JSON_OPTION,
    {0},
};

const struct ferry_command ferry_doctor_command = {
    .name = "ferry doctor",
    .summary = "check this node's adapters, cards and limits",
    .description =
        "Lists this node's adapters with their ports, GIDs, partition keys and MTU; libfabric's "
        "providers; SCIF and its nodes; each card's socket and role; and the locked-memory limit. "
        "Each problem comes with its remedy.\n"
        "It exits with 1 if something that is there will not work, and with 3 if the settings ask "
        "for a fabric or bus that cannot be had. Hardware that is merely absent is a note.",
    .examples = "ferry doctor\n"
                "ferry doctor --fabric verbs --bus scif --config /etc/mpxyd.conf\n"
                "srun ferry doctor --json",
    .options = options,
    .run = doctor,
};
