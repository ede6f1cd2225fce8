/* ferry stat */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "os/clock.h"
#include "os/file.h"
#include "tools/stat/client.h"
#include "tools/stat/health.h"
#include "tools/stat/prometheus.h"
#include "tools/stat/tree.h"

static enum ferry_exit show_key(const struct ferry_arguments *arguments,
                                const struct ferry_place *place)
{
    const char *key = arguments->operand_count ? arguments->operands[0] : "";
    const bool watching = ferry_argument_given(arguments, "watch");
    struct ferry_error error;

    json_t *state = ferry_stat_fetch(place, ferry_stat_extent(key), &error);
    if (state == NULL)
        return ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "%s", error.message);
    json_t *value = ferry_stat_find(state, key, &error);
    if (value && ferry_argument_given(arguments, "json")) {
        json_dumpf(value, stdout,
                   JSON_ENCODE_ANY | JSON_PRESERVE_ORDER | JSON_REAL_PRECISION(15) |
                       (size_t)(watching ? 0 : JSON_INDENT(2)));
        putchar('\n');
    } else if (value) {
        if (watching && isatty(STDOUT_FILENO))
            fputs("\033[H\033[2J", stdout);
        ferry_stat_print(value, key);
    }
    json_decref(state);
    return value ? FERRY_EXIT_PASS
                 : ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
}

/* A ferryd that does not answer is a result here, and so goes to standard output like any other. */
static enum ferry_exit show_for_monitor(const struct ferry_arguments *arguments,
                                        const struct ferry_place *place)
{
    static struct ferry_topology topology;
    const char *sysfs = ferry_argument_text(arguments, "sysfs");
    const char *out = ferry_argument_text(arguments, "out");
    struct ferry_text text = {0};
    struct ferry_error error;
    json_t *state = ferry_stat_fetch(place, FERRY_STATE_SUMMARY, &error);
    enum ferry_exit status = FERRY_EXIT_UNAVAILABLE;

    ferry_topology_read(sysfs ? sysfs : "/sys", &topology);
    if (state)
        status = ferry_stat_health(state, &topology, &text) ? FERRY_EXIT_PASS : FERRY_EXIT_FINDING;
    else
        ferry_text_printf(&text, "ferryd down: %s\n", error.message);
    if (ferry_argument_given(arguments, "prometheus")) {
        ferry_text_clear(&text);
        ferry_stat_prometheus(state, status == FERRY_EXIT_PASS, &text);
        status = FERRY_EXIT_PASS;
    }
    if (!out)
        fputs(ferry_text_string(&text), stdout);
    else if (ferry_file_write(out, &text, &error) < 0)
        status = ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    ferry_text_free(&text);
    json_decref(state);
    return status;
}

static bool is_for_monitor(const struct ferry_arguments *arguments)
{
    return ferry_argument_given(arguments, "health") ||
           ferry_argument_given(arguments, "prometheus");
}

static enum ferry_exit show(const struct ferry_arguments *arguments,
                            const struct ferry_place *place)
{
    return is_for_monitor(arguments) ? show_for_monitor(arguments, place)
                                     : show_key(arguments, place);
}

static const char *clash_among(const struct ferry_arguments *arguments)
{
    if (ferry_argument_given(arguments, "health") + ferry_argument_given(arguments, "prometheus") +
            (ferry_argument_given(arguments, "json") || arguments->operand_count) >
        1)
        return "--health and --prometheus go with neither each other, --json nor a key";
    if (!is_for_monitor(arguments) &&
        (ferry_argument_given(arguments, "out") || ferry_argument_given(arguments, "sysfs")))
        return "--out and --sysfs need --health or --prometheus";
    return NULL;
}

static enum ferry_exit stat_command(const struct ferry_arguments *arguments)
{
    const char *chosen = ferry_argument_text(arguments, "socket");
    const uint64_t interval_ns = ferry_argument_number(arguments, "interval", FERRY_SECOND);
    const struct timespec interval = {(time_t)(interval_ns / FERRY_SECOND),
                                      (long)(interval_ns % FERRY_SECOND)};
    struct ferry_settings settings;
    struct ferry_place place;
    struct ferry_error error;

    if (clash_among(arguments))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", clash_among(arguments));
    enum ferry_exit status = ferry_load_settings(arguments, NULL, &settings);
    if (status != FERRY_EXIT_PASS)
        return status;
    if ((chosen ? ferry_place_find(chosen, settings.scif_port, "sock", false, &place, &error)
                : ferry_stat_locate(&settings, &place, &error)) < 0)
        return ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "%s", error.message);
    while ((status = show(arguments, &place)) == FERRY_EXIT_PASS &&
           ferry_argument_given(arguments, "watch") && fflush(stdout) == 0)
        nanosleep(&interval, NULL);
    return status;
}

static const struct ferry_option options[] = {
    {.name = "json", .help = "print JSON; with --watch, one line each time"},
    {.name = "health", .help = "print one line; exit 0 if ferryd is fit for jobs, else 1 or 3"},
    {.name = "prometheus", .help = "print metrics in Prometheus's text format"},
    {.name = "out",
     .value = "FILE",
     .kind = FERRY_OPTION_TEXT,
     .help = "replace this file with either, in one step"},
    {.name = "sysfs",
     .value = "DIR",
     .kind = FERRY_OPTION_TEXT,
     .help = "for either, read adapters and cards from this copy of /sys"},
    {.name = "watch", .help = "print again and again, until interrupted"},
    {.name = "interval",
     .value = "TIME",
     .kind = FERRY_OPTION_DURATION,
     .least = FERRY_MILLISECOND,
     .help = "between two readings of --watch; 1s by default"},
    {.name = "socket", .value = "PATH", .kind = FERRY_OPTION_TEXT, .help = "ferryd's stat_socket"},
    FERRY_CONFIG_OPTION,
    FERRY_SET_OPTION,
    {0},
};

const struct ferry_cli_command ferry_stat_command = {
    .name = "ferry stat",
    .operands = "[KEY]",
    .summary = "print the state of a running ferryd",
    .description =
        "Prints the counters, jobs, pools, slices, ranks, rings, credits and connections of a "
        "running "
        "ferryd, even while its traffic is stuck. Only its own user and root may ask.\n"
        "KEY is a path with dots or slashes, such as pools.0.slices, or the bare name of a "
        "counter. As text, marks and history are printed only when asked for.",
    .examples = "ferry stat\n"
                "ferry stat pool_waits --watch\n"
                "ferry stat connections --json\n"
                "ferry stat --health\n"
                "ferry stat --prometheus --out /var/lib/prometheus/node-exporter/ferry.prom",
    .options = options,
    .operands_most = 1,
    .run = stat_command,
};
