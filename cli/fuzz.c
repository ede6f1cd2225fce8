/* ferry fuzz */
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/fuzz_aim.h"
#include "cli/fuzz_output.h"
#include "cli/hunt.h"
#include "cli/inputs.h"
#include "os/file.h"
#include "os/memory.h"
#include "util/bytes.h"

#define TIME_DEFAULT_NS (30 * FERRY_SECOND)
#define YEAR_NS (365 * (86400 * FERRY_SECOND))
/* For one drawn run. The same on every machine that has it, so that their campaigns are the same.
 */
#define RESIDENT_MAX (UINT64_C(1) << 30)
#define MAPPED_MAX (UINT64_C(10) << 30)

static bool parse_count(const char *text, uint64_t *count)
{
    return text && ferry_quantity_parse(FERRY_QUANTITY_COUNT, text, count, NULL) == 0;
}

static int choose_jobs(const char *text, struct ferry_campaign_options *options,
                       struct ferry_error *error)
{
    uint64_t jobs = 1;
    cpu_set_t cpus;

    if (text && ferry_name_equal(text, "all")) {
        if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0)
            jobs = (uint64_t)CPU_COUNT(&cpus);
    } else if (text && (!parse_count(text, &jobs) || jobs < 1 || jobs > FERRY_CAMPAIGN_JOBS_MAX)) {
        return ferry_fail(error, -EINVAL, "--jobs %s: expected 1 to %d, or all", text,
                          FERRY_CAMPAIGN_JOBS_MAX);
    }
    options->jobs = (uint32_t)jobs;
    return 0;
}

/* People count shards from 0 or from 1, so N/N is 0/N: either way covers them all. */
static int parse_shard(const char *text, struct ferry_campaign_options *options,
                       struct ferry_error *error)
{
    const char *slash = strchr(text, '/');
    char first[32];
    uint64_t shard;
    uint64_t shards;

    snprintf(first, sizeof(first), "%.*s", (int)strcspn(text, "/"), text);
    if (!slash || !parse_count(first, &shard) || !parse_count(slash + 1, &shards) || shards < 1 ||
        shards > FERRY_RECORD_SHARDS_MAX || shard > shards) {
        return ferry_fail(
            error, -EINVAL,
            "--shard %s: expected I/N, such as 0/4, with I below N and N from 1 to %d", text,
            FERRY_RECORD_SHARDS_MAX);
    }
    options->shard = (uint32_t)(shard % shards);
    options->shards = (uint32_t)shards;
    return 0;
}

static int shard_from_slurm(struct ferry_campaign_options *options, struct ferry_error *error)
{
    uint64_t task;
    uint64_t count;
    uint64_t first = 0;
    uint64_t step = 1;
    uint64_t array;

    parse_count(getenv("SLURM_ARRAY_TASK_MIN"), &first);
    parse_count(getenv("SLURM_ARRAY_TASK_STEP"), &step);
    if (!parse_count(getenv("SLURM_ARRAY_TASK_ID"), &task) ||
        !parse_count(getenv("SLURM_ARRAY_TASK_COUNT"), &count) || count > FERRY_RECORD_SHARDS_MAX ||
        step == 0 || task < first || (task - first) / step > count || count == 0) {
        return ferry_fail(error, -EINVAL,
                          "the SLURM_ARRAY_TASK_* variables do not describe an evenly spaced job "
                          "array; give --shard I/N");
    }
    options->shard = (uint32_t)((task - first) / step % count);
    options->shards = (uint32_t)count;
    /* So that the tasks, and one that is queued again, make one campaign. */
    if (!options->seed_chosen && parse_count(getenv("SLURM_ARRAY_JOB_ID"), &array))
        options->seed = array;
    return 0;
}

static int choose_shard(const char *text, struct ferry_campaign_options *options,
                        struct ferry_error *error)
{
    const char *task = getenv("SLURM_ARRAY_TASK_ID");

    options->shards = 1;
    if (text)
        return parse_shard(text, options, error);
    return task && task[0] ? shard_from_slurm(options, error) : 0;
}

static int choose_until(const char *text, struct ferry_campaign_options *options,
                        struct ferry_error *error)
{
    struct ferry_nearest nearest = {.typed = text};

    for (uint32_t kind = FERRY_FINDING_NONE + 1; text && kind < FERRY_FINDING_KIND_COUNT; kind++) {
        if (ferry_name_equal(text, "any") || ferry_name_equal(text, ferry_finding_kind_names[kind]))
            options->until |= 1U << kind;
        ferry_nearest_offer(&nearest, ferry_finding_kind_names[kind]);
    }
    if (text && !options->until)
        return ferry_nearest_fail(&nearest, "kind of finding", "--until takes a kind, or any",
                                  error);
    return 0;
}

/* Without --out, a campaign never resumes another, and leaves nothing unless it finds something. */
static void choose_directory(const char *given, struct ferry_campaign_options *options, char *name,
                             size_t size)
{
    char stem[80];

    options->directory = given ? given : name;
    options->lazy = !given;
    if (options->shards > 1)
        snprintf(stem, sizeof(stem), "ferry-findings/%" PRIu64 ".%u", options->seed,
                 options->shard);
    else
        snprintf(stem, sizeof(stem), "ferry-findings/%" PRIu64, options->seed);
    snprintf(name, size, "%s", stem);
    for (uint32_t again = 2; !given && access(name, F_OK) == 0; again++)
        snprintf(name, size, "%s-%u", stem, again);
}

static int read_options(const struct ferry_arguments *arguments,
                        struct ferry_campaign_options *options, struct ferry_error *error)
{
    const char *junit = ferry_argument_text(arguments, "junit");

    options->seed_chosen = ferry_argument_given(arguments, "seed");
    options->seed = ferry_argument_number(arguments, "seed", ferry_random_fresh() >> 32);
    options->runs = ferry_argument_number(arguments, "runs", 0);
    options->shrink_ns = ferry_argument_number(arguments, "shrink-time", FERRY_SHRINK_DEFAULT_NS);
    options->cpu_ns = ferry_argument_number(arguments, "cpu-time", 0);
    options->time_ns = ferry_argument_number(
        arguments, "time", options->runs || options->cpu_ns ? 0 : TIME_DEFAULT_NS);
    return choose_jobs(ferry_argument_text(arguments, "jobs"), options, error) ||
           choose_shard(ferry_argument_text(arguments, "shard"), options, error) ||
           choose_until(ferry_argument_text(arguments, "until"), options, error) ||
           (junit && ferry_file_check_writable(junit, error));
}

static enum ferry_exit conduct(const struct ferry_arguments *arguments,
                               struct ferry_campaign_options *options)
{
    static struct ferry_record record;
    const char *junit = ferry_argument_text(arguments, "junit");
    struct ferry_fuzz_output output;
    struct ferry_error error;
    bool unavailable;

    ferry_fuzz_output_init(&output, options, ferry_argument_given(arguments, "json"));
    options->listener = &output.listener;
    options->interrupted = ferry_catch_interrupts();

    const int status = ferry_campaign_run(options, &record, &unavailable, &error);
    options->listener = NULL;
    ferry_fuzz_output_clear(&output);
    if (status) {
        return ferry_command_fail(arguments,
                                  unavailable ? FERRY_EXIT_UNAVAILABLE : FERRY_EXIT_BAD_INPUT, "%s",
                                  error.message);
    }
    if (ferry_fuzz_output_summary(&output, &record))
        return ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "out of memory");
    if (junit && ferry_fuzz_output_junit(&output, &record, junit, &error))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    if (record.group_count)
        return FERRY_EXIT_FINDING;
    if (!ferry_record_gap(&record))
        return FERRY_EXIT_PASS;
    return record.finished && !options->runner->real ? FERRY_EXIT_BAD_INPUT
                                                     : FERRY_EXIT_UNAVAILABLE;
}

static int check_aim(const struct ferry_aim *aim, struct ferry_error *error)
{
    const struct ferry_draw_request request = {.cost_ns = FERRY_SECOND};
    struct ferry_random random = {0};
    struct ferry_recipe recipe;

    return ferry_recipe_draw(aim, &request, &random, &recipe, error);
}

static enum ferry_exit run(const struct ferry_arguments *arguments)
{
    const char *path = arguments->operand_count ? arguments->operands[0] : NULL;
    struct ferry_campaign_options options = {.scenario_path = path};
    struct ferry_chosen_runner chosen;
    struct ferry_scenario scenario;
    struct ferry_error error;
    char directory[96];

    if (read_options(arguments, &options, &error))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    choose_directory(ferry_argument_text(arguments, "out"), &options, directory, sizeof(directory));

    enum ferry_exit status = ferry_load_aim(arguments, &scenario, &chosen.settings, &options.aim);
    if (status != FERRY_EXIT_PASS)
        return status;
    ferry_choose_runner(arguments, &chosen);
    options.runner = &chosen.runner;
    options.aim.real = chosen.runner.real;
    options.aim.memory.resident = ferry_memory_available() / options.jobs;
    options.aim.memory.mapped = ferry_address_space_limit() / 2;
    if (!options.aim.base) {
        options.aim.memory.resident = ferry_min64(options.aim.memory.resident / 2, RESIDENT_MAX);
        options.aim.memory.mapped = ferry_min64(options.aim.memory.mapped, MAPPED_MAX);
    }
    if (path &&
        ferry_scenario_check_memory(&scenario, ferry_memory_available() / options.jobs, &error)) {
        status = ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s, in each of %u jobs, %s",
                                    path, options.jobs, error.message);
    } else if (check_aim(&options.aim, &error)) {
        status = ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    } else {
        status = conduct(arguments, &options);
    }
    ferry_text_free(&chosen.flags);
    ferry_scenario_free(&scenario);
    return status;
}

static const struct ferry_option options[] = {
    {.name = "time",
     .value = "TIME",
     .kind = FERRY_OPTION_DURATION,
     .least = FERRY_MILLISECOND,
     .most = YEAR_NS,
     .help = "stop after this long (30s, unless another limit is given)"},
    {.name = "cpu-time",
     .value = "TIME",
     .kind = FERRY_OPTION_DURATION,
     .least = FERRY_MILLISECOND,
     .most = YEAR_NS,
     .help = "stop each job after this much processor time in the simulator"},
    {.name = "runs",
     .value = "N",
     .kind = FERRY_OPTION_COUNT,
     .least = 1,
     .most = UINT64_C(1) << 48,
     .help = "stop after this many runs"},
    {.name = "until",
     .value = "KIND",
     .kind = FERRY_OPTION_TEXT,
     .help = "stop at the first finding of this kind, or of any"},
    {.name = "seed", .value = "N", .kind = FERRY_OPTION_COUNT, .help = "else drawn and printed"},
    {.name = "jobs",
     .value = "N",
     .kind = FERRY_OPTION_TEXT,
     .letter = 'j',
     .help = "worker processes, or all for one on each core (1)"},
    {.name = "shard",
     .value = "I/N",
     .kind = FERRY_OPTION_TEXT,
     .help = "make share I, from 0, of N machines' runs (from a Slurm job array)"},
    {.name = "out",
     .value = "DIR",
     .kind = FERRY_OPTION_TEXT,
     .help = "keep the campaign and its corpus here, and build on what is there"},
    {.name = "shrink-time",
     .value = "TIME",
     .kind = FERRY_OPTION_DURATION,
     .most = YEAR_NS,
     .help = "the most processor time for shrinking one finding (8s)"},
    FERRY_BACKEND_OPTIONS,
    {.name = "config",
     .value = "FILE",
     .kind = FERRY_OPTION_TEXT,
     .help = "hold the settings that this file gives, which may be an mpxyd.conf"},
    {.name = "set",
     .value = "SECTION.KEY=VALUE",
     .kind = FERRY_OPTION_LIST,
     .help = "hold a key at this value; may be repeated"},
    {.name = "vary",
     .value = "KEY,...",
     .kind = FERRY_OPTION_LIST,
     .help = "draw these keys, or whole sections, of the SCENARIO"},
    {.name = "junit",
     .value = "FILE",
     .kind = FERRY_OPTION_TEXT,
     .help = "write the verdict as JUnit XML"},
    FERRY_JSON_OPTION,
    {0},
};

const struct ferry_cli_command ferry_fuzz_command = {
    .name = "ferry fuzz",
    .operands = "[SCENARIO]",
    .summary = "hunt for findings, and shrink them",
    .description =
        "Given no scenario, draws every key over its whole range, but for those that --config, "
        "--set and FERRY_* hold, and mutates the scenarios that reach rare paths. Given one, runs "
        "it with seed after seed, and draws only the keys of --vary. Findings are grouped by kind, "
        "checker and cause. Three of each group are shrunk and kept as scenarios, and the rest are "
        "counted.\n"
        "A campaign that is killed loses nothing from its --out directory, and the same command "
        "resumes it. Without --out, findings go to ferry-findings/SEED. Shards may share a "
        "directory, and --runs and --time are each shard's own.",
    .examples = "ferry fuzz --time 60s --jobs all\n"
                "ferry fuzz scenarios/crashes.ini --runs 1000 --seed 1\n"
                "ferry fuzz --config /etc/ferry.conf --set cluster.hosts=4\n"
                "ferry fuzz scenarios/incast.ini --vary pool_size,segment_size,faults\n"
                "ferry fuzz --time 8h --seed 7 --shard 2/16 --out campaign\n"
                "ferry fuzz --fabric verbs --time 5m",
    .options = options,
    .operands_most = 1,
    .run = run,
};
