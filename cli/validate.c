/* ferry validate */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/validate_mpi.h"
#include "os/clock.h"
#include "os/descriptor_limit.h"
#include "os/file.h"
#include "os/memory.h"
#include "os/text.h"
#include "settings/table.h"
#include "settings/value.h"
#include "tools/validate/agent.h"
#include "tools/validate/control.h"
#include "tools/validate/rendezvous.h"
#include "tools/validate/subjects.h"

#define DEADLINE_NS (30 * FERRY_SECOND)
#define METER_NS (200 * FERRY_MILLISECOND)
#define METER_SIZE (1 << 20)
#define DAY_NS (86400 * FERRY_SECOND)
#define SEED_MAX ((UINT64_C(1) << 48) - 1)

static bool is(const struct ferry_argument *argument, const char *name)
{
    return strcmp(argument->option->name, name) == 0;
}

/* As opposed to a setting, which may have "proxy." before it. */
static bool sets_a_key(const struct ferry_argument *argument)
{
    return is(argument, "set") && argument->text[strcspn(argument->text, ".=")] == '.' &&
           !ferry_string_starts_with(argument->text, "proxy.");
}

static enum ferry_exit load_settings(const struct ferry_arguments *arguments,
                                     struct ferry_settings *settings)
{
    struct ferry_arguments others = *arguments;

    others.given = calloc(arguments->given_count + 1, sizeof(*others.given));
    others.given_count = 0;
    if (!others.given)
        return ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "out of memory");
    for (uint32_t i = 0; i < arguments->given_count; i++) {
        if (!sets_a_key(&arguments->given[i]))
            others.given[others.given_count++] = arguments->given[i];
    }
    const enum ferry_exit status = ferry_load_settings(&others, NULL, settings);

    free(others.given);
    return status;
}

static int take_parts(const char *list, bool *parts, struct ferry_error *error)
{
    do {
        const size_t length = strcspn(list, ",");
        size_t part = 0;

        while (part < FERRY_PART_COUNT && (strlen(ferry_part_names[part]) != length ||
                                           strncmp(list, ferry_part_names[part], length) != 0))
            part++;
        if (part == FERRY_PART_COUNT)
            return ferry_fail(
                error, -EINVAL,
                "--only: '%.*s' is not conformance, scenarios, findings, pairs or soak",
                (int)length, list);
        parts[part] = true;
        list += length;
    } while (*list++);
    return 0;
}

static int choose_parts(const struct ferry_arguments *arguments,
                        struct ferry_validation *validation, struct ferry_error *error)
{
    const char *only = ferry_argument_text(arguments, "only");
    const char *floor = ferry_argument_text(arguments, "min-bandwidth");
    bool *parts = validation->parts;

    validation->only = only != NULL;
    for (size_t part = 0; part < FERRY_PART_SOAK; part++)
        parts[part] = !only && !arguments->operand_count;
    if (only && take_parts(only, parts, error))
        return -EINVAL;
    if (parts[FERRY_PART_SOAK] && !validation->soak_ns)
        return ferry_fail(error, -EINVAL, "--only soak needs --soak, to say for how long");
    parts[FERRY_PART_SOAK] = validation->soak_ns != 0;
    if (floor && ferry_quantity_parse(FERRY_QUANTITY_RATE, floor,
                                      &validation->limits.bandwidth_least, error))
        return ferry_fail_within(error, -EINVAL, "--min-bandwidth %s", floor);
    if ((floor || validation->limits.latency_most_ns) && !parts[FERRY_PART_PAIRS])
        return ferry_fail(error, -EINVAL, "a limit on speed needs the pairs: add them with --only");
    return 0;
}

/* The soak draws its own scenarios, so with nothing else to run these would apply to nothing. */
static int refuse_unused_settings(const struct ferry_arguments *arguments,
                                  const struct ferry_validation *validation,
                                  struct ferry_error *error)
{
    static const char why[] = "would have no effect: the soak draws its own settings and keys";
    const struct ferry_field_table table = ferry_core_settings_table();
    const bool *parts = validation->parts;

    if (!parts[FERRY_PART_SOAK] || parts[FERRY_PART_SCENARIOS] || parts[FERRY_PART_FINDINGS] ||
        arguments->operand_count)
        return 0;
    for (uint32_t i = 0; i < arguments->given_count; i++) {
        if (sets_a_key(&arguments->given[i]))
            return ferry_fail(error, -EINVAL, "--set %s %s", arguments->given[i].text, why);
    }
    for (size_t i = 0; i < table.count && !parts[FERRY_PART_PAIRS] && !validation->uses_ferryd;
         i++) {
        if (validation->settings.origins[i].source != FERRY_FROM_DEFAULT)
            return ferry_fail(error, -EINVAL, "%s %s", table.fields[i].name, why);
    }
    return 0;
}

static int take_options(const struct ferry_arguments *arguments,
                        struct ferry_validation *validation, struct ferry_error *error)
{
    const char *address = ferry_argument_text(arguments, "address");
    const char *out = ferry_argument_text(arguments, "out");
    const enum ferry_fabric_choice fabric = validation->settings.fabric;

    validation->directory = ferry_argument_text(arguments, "meet");
    validation->deadline_ns = ferry_argument_number(arguments, "deadline", DEADLINE_NS);
    validation->patience_ns = ferry_argument_number(arguments, "patience", 0);
    validation->rank_command = ferry_argument_text(arguments, "rank-command");
    validation->cards = (uint32_t)ferry_argument_number(arguments, "cards", 0);
    validation->uses_ferryd = ferry_argument_given(arguments, "use-ferryd");
    validation->holds = ferry_argument_given(arguments, "hold");
    validation->meter_ns = ferry_argument_number(arguments, "pair-time", METER_NS);
    validation->meter_size = (uint32_t)ferry_argument_number(arguments, "pair-size", METER_SIZE);
    validation->limits.latency_most_ns = ferry_argument_number(arguments, "max-latency", 0);
    validation->soak_ns = ferry_argument_number(arguments, "soak", 0);
    validation->seed = ferry_argument_number(arguments, "seed", ferry_random_fresh() & SEED_MAX);
    validation->findings_directory = out ? out : "ferry-findings";
    validation->outputs = (struct ferry_report_outputs){ferry_argument_given(arguments, "json"),
                                                        ferry_argument_text(arguments, "junit"),
                                                        ferry_argument_text(arguments, "report")};
    if (fabric == FERRY_USE_SIM)
        return ferry_fail(error, -EINVAL,
                          "it checks real fabrics, verbs or ofi; `ferry run` has the simulator");
    if (fabric == FERRY_USE_VERBS && ferry_argument_given(arguments, "provider"))
        return ferry_fail(error, -EINVAL, "--provider goes with --fabric ofi");
    if (address && validation->directory)
        return ferry_fail(error, -EINVAL, "give --meet or --address, not both");
    if (address && ferry_socket_parse(address, &validation->address, error))
        return ferry_fail_within(error, -EINVAL, "--address");
    if (ferry_seat_find(ferry_argument_text(arguments, "node"), &validation->seat, error))
        return -EINVAL;
    if (choose_parts(arguments, validation, error) ||
        refuse_unused_settings(arguments, validation, error))
        return -EINVAL;
    return ferry_rendezvous_check(validation, error);
}

static void describe_replay(const struct ferry_arguments *arguments,
                            struct ferry_validation *validation)
{
    static const char *const names[] = {"set",   "config",     "seed",    "rank-command",
                                        "cards", "use-ferryd", "patience"};

    for (uint32_t i = 0; i < arguments->given_count; i++) {
        const struct ferry_argument *argument = &arguments->given[i];
        const bool of_files =
            is(argument, "seed") || (is(argument, "set") && !ferry_sets_machine(argument->text));
        struct ferry_text *flags =
            of_files ? &validation->scenario_flags : &validation->machine_flags;
        bool matters = argument->option->kind == FERRY_OPTION_SETTING;

        for (size_t name = 0; name < FERRY_COUNT_OF(names); name++)
            matters |= is(argument, names[name]);
        if (!matters || (is(argument, "seed") && ferry_argument_given(arguments, "soak")))
            continue;
        ferry_text_printf(flags, " --%s", argument->option->name);
        if (argument->option->value) {
            ferry_text_add(flags, " ");
            ferry_text_add_shell_word(flags, argument->text);
        }
    }
}

static int load_subjects(const struct ferry_arguments *arguments,
                         struct ferry_validation *validation, struct ferry_error *error)
{
    const char **sets = calloc(arguments->given_count + 1, sizeof(*sets));
    struct ferry_settings given = validation->settings;
    struct ferry_scenario_changes changes = {.config = &given, .environment = true, .sets = sets};
    int status = 0;

    if (!sets)
        return ferry_fail(error, -ENOMEM, "out of memory");
    /* Only the file's settings stay: a scenario takes the others itself, each in its turn. */
    for (size_t i = 0; i < FERRY_SETTINGS_MAX; i++) {
        if (given.origins[i].source != FERRY_FROM_FILE)
            given.origins[i].source = FERRY_FROM_DEFAULT;
    }
    for (uint32_t i = 0; i < arguments->given_count; i++) {
        if (is(&arguments->given[i], "set") && !ferry_sets_machine(arguments->given[i].text))
            sets[changes.set_count++] = arguments->given[i].text;
    }
    for (uint32_t i = 0; i < arguments->operand_count && !status; i++)
        status = ferry_subjects_add(validation, arguments->operands[i], &changes, error);
    for (enum ferry_part part = FERRY_PART_SCENARIOS; part <= FERRY_PART_FINDINGS; part++) {
        if (!status && validation->parts[part])
            status = ferry_subjects_add_shipped(validation, part, &changes, error);
    }
    for (uint32_t i = 0; i < validation->subject_count && !validation->soak_ns; i++) {
        uint64_t *seed = &validation->subjects[i].scenario.run.seed;

        *seed = ferry_argument_number(arguments, "seed", *seed);
    }
    free((void *)sets);
    return status;
}

static int check_outputs(const struct ferry_validation *validation, struct ferry_error *error)
{
    const char *const paths[] = {validation->outputs.junit, validation->outputs.html};
    const struct ferry_named_file files[] = {
        {"the settings", validation->settings.file[0] ? validation->settings.file : NULL},
        {"--junit", paths[0]},
        {"--report", paths[1]},
    };

    if (ferry_files_check_apart(files, FERRY_COUNT_OF(files), error))
        return -EINVAL;
    for (size_t i = 0; i < FERRY_COUNT_OF(paths); i++) {
        for (uint32_t s = 0; paths[i] && s < validation->subject_count; s++) {
            if (ferry_file_same(paths[i], validation->subjects[s].path))
                return ferry_fail(error, -EINVAL, "%s would overwrite a scenario", paths[i]);
        }
        if (paths[i] && ferry_file_check_writable(paths[i], error))
            return -EINVAL;
    }
    return 0;
}

static enum ferry_exit validate(const struct ferry_arguments *arguments)
{
    struct ferry_validation validation = {.directory = NULL};
    struct ferry_error error;
    const bool mpi = ferry_argument_given(arguments, "mpi");
    enum ferry_exit status = mpi ? ferry_load_settings(arguments, NULL, &validation.settings)
                                 : load_settings(arguments, &validation.settings);

    if (status != FERRY_EXIT_PASS)
        return status;
    if (mpi)
        return ferry_validate_mpi(arguments, &validation.settings);
    if (ferry_argument_given(arguments, "ranks") || ferry_argument_given(arguments, "launcher"))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT,
                                  "--ranks and --launcher go with --mpi");
    /* Only node 0 needs the files. */
    if (take_options(arguments, &validation, &error) ||
        (validation.seat.node == 0 &&
         (load_subjects(arguments, &validation, &error) || check_outputs(&validation, &error)))) {
        status = ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    } else {
        describe_replay(arguments, &validation);
        /* The leader has two sockets for each process, and on tcp each queue pair is one. */
        ferry_limit_raise(RLIMIT_NOFILE);
        ferry_catch_interruptions();
        status = validation.seat.node == 0 ? ferry_validation_lead(&validation)
                                           : ferry_agent_serve(&validation, NULL);
    }
    ferry_subjects_free(&validation);
    ferry_text_free(&validation.machine_flags);
    ferry_text_free(&validation.scenario_flags);
    return status;
}

/* clang-format off */
static const struct ferry_option options[] = {
    {.name = "fabric", .value = "NAME", .kind = FERRY_OPTION_SETTING,
     .help = "verbs or ofi; by default it needs a real adapter and real SCIF"},
    {.name = "bus", .value = "NAME", .kind = FERRY_OPTION_SETTING,
     .help = "shim or scif; scif insists on hardware"},
    {.name = "provider", .value = "NAME", .kind = FERRY_OPTION_SETTING,
     .help = "the libfabric provider, such as tcp"},
    {.name = "device", .value = "NAME", .kind = FERRY_OPTION_SETTING,
     .help = "the adapter, such as mlx4_0"},
    FERRY_SET_KEY_OPTION,
    FERRY_CONFIG_OPTION,
    {.name = "only", .value = "PARTS", .kind = FERRY_OPTION_TEXT,
     .help = "a list from conformance, scenarios, findings, pairs and soak"},
    {.name = "soak", .value = "TIME", .kind = FERRY_OPTION_DURATION, .least = 1,
     .most = 365 * DAY_NS, .help = "then run drawn scenarios across the nodes for this long"},
    {.name = "seed", .value = "N", .kind = FERRY_OPTION_COUNT,
     .help = "of the soak; without one, in place of the scenarios'"},
    {.name = "out", .value = "DIR", .kind = FERRY_OPTION_TEXT,
     .help = "keep the soak's findings here; ferry-findings by default"},
    {.name = "pair-time", .value = "TIME", .kind = FERRY_OPTION_DURATION,
     .least = FERRY_MILLISECOND, .most = DAY_NS,
     .help = "measure each direction of a pair for this long; 200ms by default"},
    {.name = "pair-size", .value = "SIZE", .kind = FERRY_OPTION_SIZE, .least = 8, .most = 64 << 20,
     .help = "bytes in each write that measures bandwidth; 1M by default"},
    {.name = "min-bandwidth", .value = "RATE", .kind = FERRY_OPTION_TEXT,
     .help = "fail a pair below this, such as 2GB/s"},
    {.name = "max-latency", .value = "TIME", .kind = FERRY_OPTION_DURATION, .least = 1,
     .help = "fail a pair above this, such as 20us"},
    {.name = "meet", .value = "DIR", .kind = FERRY_OPTION_TEXT,
     .help = "a directory that the nodes share; the current one by default"},
    {.name = "address", .value = "HOST:PORT", .kind = FERRY_OPTION_TEXT,
     .help = "meet at this address of node 0 instead, with a secret in FERRY_JOB_KEY"},
    {.name = "node", .value = "I/N", .kind = FERRY_OPTION_TEXT,
     .help = "be node I, from 0, of N, whatever a launcher says"},
    {.name = "deadline", .value = "TIME", .kind = FERRY_OPTION_DURATION, .least = FERRY_SECOND,
     .most = DAY_NS, .help = "for a node to come, and to answer; 30s by default"},
    {.name = "patience", .value = "TIME", .kind = FERRY_OPTION_DURATION,
     .least = FERRY_MILLISECOND, .most = DAY_NS,
     .help = "a run that stands still for this long has stalled"},
    {.name = "rank-command", .value = "COMMAND", .kind = FERRY_OPTION_TEXT,
     .help = "start ferry-rank on a card with this shell command"},
    {.name = "cards", .value = "N", .kind = FERRY_OPTION_COUNT, .least = 1, .most = 16,
     .help = "cards in each node; by default those that SCIF lists"},
    {.name = "use-ferryd", .help = "use each node's running ferryd, and start no proxy"},
    {.name = "hold", .help = "at a finding, keep its processes for a debugger until interrupted"},
    {.name = "mpi", .help = "instead, run a byte-checked MPI program through the site's MPI"},
    {.name = "ranks", .value = "N", .kind = FERRY_OPTION_COUNT, .least = 2, .most = 4096,
     .help = "with --mpi, on this machine; 4 by default"},
    {.name = "launcher", .value = "PROGRAM", .kind = FERRY_OPTION_TEXT,
     .help = "with --mpi; by default the mpirun on PATH"},
    FERRY_JSON_OPTION,
    {.name = "junit", .value = "FILE", .kind = FERRY_OPTION_TEXT, .help = "write JUnit XML"},
    {.name = "report", .value = "FILE", .kind = FERRY_OPTION_TEXT,
     .help = "write one self-contained HTML page"},
    {0},
};
/* clang-format on */

const struct ferry_cli_command ferry_validate_command = {
    .name = "ferry validate",
    .operands = "[SCENARIO or FINDING...]",
    .summary = "check a machine or a cluster on its real fabric",
    .description =
        "Runs the files given, or every .ini in a directory given. With none it runs the "
        "conformance suites, the shipped scenarios and the kept findings, and measures each card "
        "of each pair of nodes, naming the slow ones. The report says what hardware or emulation "
        "it ran on.\n"
        "Alone it checks one machine. Under srun or mpirun each process is a node, so start one on "
        "each machine. A node that is missing, dies or falls silent is named, and the exit status "
        "is 1. A stall is explained from both ends of each connection.\n"
        "With --mpi it builds a program with mpicc, and runs it through two ferryds of its own. "
        "Given the launcher's arguments after --, it uses the nodes' running ferryds.\n"
        "In --rank-command, {card} is the card's number from 0, {host} the node's name and {rank} "
        "the rank. The command must pass standard input and output on, as ssh does, or else give "
        "ferry-rank the arguments --join {join}.",
    .examples = "ferry validate\n"
                "mpirun -n 4 ferry validate --report cluster.html\n"
                "srun -N 16 ferry validate --meet /scratch/ferry --soak 1h --junit cluster.xml\n"
                "ferry validate --bus scif --use-ferryd --rank-command 'ssh mic{card} ferry-rank'\n"
                "ferry validate --mpi -- -n 120 --hostfile cards\n"
                "ferry validate finding.ini --hold",
    .options = options,
    .operands_most = FERRY_OPERANDS_ANY,
    .run = validate,
};
