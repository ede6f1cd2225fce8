/* ferryd */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/inputs.h"
#include "harness/launch/checked_proxy.h"
#include "os/descriptor_limit.h"
#include "os/file.h"
#include "os/memory.h"
#include "os/random.h"
#include "runtime/ferryd/boot.h"
#include "runtime/ferryd/log.h"
#include "runtime/ferryd/process.h"
#include "runtime/ferryd/service.h"

static bool logs_to_stream(const struct ferry_settings *settings, bool foreground)
{
    const char *chosen = settings->log_file;

    return strcmp(chosen, "stdout") == 0 || strcmp(chosen, "stderr") == 0 ||
           (chosen[0] == '\0' && foreground);
}

static int open_log(const struct ferry_settings *settings, bool foreground,
                    struct ferry_error *error)
{
    const char *chosen = settings->log_file;
    struct ferry_place place;

    if (logs_to_stream(settings, foreground))
        return ferry_log_open(chosen, settings->log_level, error);
    const int result = ferry_place_find(chosen, settings->scif_port, "log", true, &place, error);
    return result < 0 ? result : ferry_log_open(place.path, settings->log_level, error);
}

/* NULL if there is no such place, which opening the file will explain. */
static const char *path_of(const struct ferry_settings *settings, const char *chosen,
                           const char *suffix, struct ferry_place *place)
{
    return ferry_place_find(chosen, settings->scif_port, suffix, true, place, NULL) < 0
               ? NULL
               : place->path;
}

/* ferryd appends to one of its files, empties and removes another, and binds a third. */
static int check_files(const struct ferry_settings *settings, bool foreground,
                       struct ferry_error *error)
{
    const char *stream = strcmp(settings->log_file, "stdout") == 0 ? "/dev/stdout" : "/dev/stderr";
    struct ferry_place places[3];
    const struct ferry_named_file files[] = {
        {"the settings", settings->file[0] ? settings->file : NULL},
        {"log_file", logs_to_stream(settings, foreground)
                         ? stream
                         : path_of(settings, settings->log_file, "log", &places[0])},
        {"lock_file", path_of(settings, settings->lock_file, "pid", &places[1])},
        {"stat_socket", path_of(settings, settings->stat_socket, "sock", &places[2])},
    };

    return ferry_files_check_apart(files, FERRY_COUNT_OF(files), error);
}

static void log_settings(const struct ferry_settings *settings)
{
    struct ferry_text text = {0};

    ferry_settings_write(settings, &text);
    ferry_log_text(FERRY_LOG_DEBUG, ferry_text_string(&text));
    ferry_text_free(&text);
}

static enum ferry_exit serve(const struct ferry_settings *settings, bool foreground,
                             struct ferry_error *error)
{
    static const struct ferry_service_layer layer = {ferry_checked_proxy_wrap,
                                                     ferry_checked_proxy_unwrap};
    struct ferry_place place;

    /* A log that cannot be written is an error to ignore, not a signal. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Each rank takes descriptors, and each job locked memory. */
    ferry_limit_raise(RLIMIT_NOFILE);
    ferry_limit_raise(RLIMIT_MEMLOCK);
    if (check_files(settings, foreground, error) < 0)
        return FERRY_EXIT_BAD_INPUT;
    int result = open_log(settings, foreground, error);
    if (result < 0 && !ferry_service_can_do_without(result, error))
        return FERRY_EXIT_BAD_INPUT;
    const int parent = foreground ? -1 : ferry_detach_begin(error);
    if (parent < 0 && !foreground)
        return FERRY_EXIT_UNAVAILABLE;

    result = ferry_place_find(settings->lock_file, settings->scif_port, "pid", true, &place, error);
    const int lock = result < 0 ? result : ferry_lock_take(&place, error);
    if (lock < 0 && !ferry_service_can_do_without(lock, error))
        return FERRY_EXIT_UNAVAILABLE;
    log_settings(settings);
    if (settings->inject_delay || settings->inject_post_fail)
        ferry_log(FERRY_LOG_WARNING, "injecting harmless faults, with inject_seed = %" PRIu64,
                  settings->inject_seed);
    const enum ferry_exit status = ferry_service_run(settings, parent, &layer, error);
    if (lock >= 0)
        ferry_lock_release(&place, lock, error->message);
    return status;
}

static enum ferry_exit stop(const struct ferry_settings *settings, enum ferry_stop_kind kind,
                            struct ferry_error *error)
{
    struct ferry_place place;

    if (ferry_place_find(settings->lock_file, settings->scif_port, "pid", false, &place, error) <
            0 ||
        ferry_lock_stop_holder(&place, kind, error) < 0)
        return FERRY_EXIT_UNAVAILABLE;
    printf("ferryd: %s\n", error->message);
    return FERRY_EXIT_PASS;
}

/* As in mpxyd, a debugging run leaves the machine's own files alone. */
static void apply_debug(struct ferry_settings *settings)
{
    if (ferry_settings_source(settings, "log_file") == FERRY_FROM_FILE)
        settings->log_file[0] = '\0';
    if (ferry_settings_source(settings, "lock_file") == FERRY_FROM_FILE)
        settings->lock_file[0] = '\0';
    if (ferry_settings_source(settings, "log_level") != FERRY_FROM_FLAG)
        settings->log_level = FERRY_LOG_DEBUG;
}

static void drop_rank_settings(const struct ferry_arguments *arguments,
                               struct ferry_settings *settings)
{
    struct ferry_text note = {0};

    if (settings->core.eager_completion)
        ferry_text_add(&note,
                       "eager_completion has no effect here: it is a rank's setting, so give "
                       "it to the ranks that want it\n");
    settings->core.eager_completion = false;
    ferry_command_note(arguments, &note);
    ferry_text_free(&note);
}

static enum ferry_exit run(const struct ferry_arguments *arguments)
{
    const bool debug = ferry_argument_given(arguments, "debug");
    const bool kills = ferry_argument_given(arguments, "kill");
    const bool drains = ferry_argument_given(arguments, "drain");
    struct ferry_settings settings;
    struct ferry_error error;

    if (kills && drains)
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT,
                                  "-k ends running jobs and --drain waits for them; give one");
    enum ferry_exit status = ferry_load_settings(arguments, NULL, &settings);
    if (status != FERRY_EXIT_PASS)
        return status;
    settings.check |= ferry_argument_given(arguments, "check");
    settings.pin |= ferry_argument_given(arguments, "cpu");
    if (settings.inject_seed == 0)
        settings.inject_seed = ferry_random_fresh() % UINT32_MAX + 1;
    drop_rank_settings(arguments, &settings);
    if (debug)
        apply_debug(&settings);
    status = kills || drains
                 ? stop(&settings, drains ? FERRY_STOP_DRAINED : FERRY_STOP_NOW, &error)
                 : serve(&settings, debug || ferry_argument_given(arguments, "foreground"), &error);
    if (status == FERRY_EXIT_PASS)
        return status;
    ferry_boot_notify("STATUS", error.message);
    if (ferry_log_descriptor() > STDERR_FILENO)
        ferry_log(FERRY_LOG_ERROR, "%s", error.message);
    return ferry_command_fail(arguments, status, "%s", error.message);
}

/* Otherwise a socket could become a standard stream, and be replaced on going to the background. */
static void fill_standard_streams(void)
{
    int descriptor;

    while ((descriptor = open("/dev/null", O_RDWR)) >= 0 && descriptor <= STDERR_FILENO)
        continue;
    if (descriptor >= 0)
        close(descriptor);
}

#define SETTING(key, what, text)                                                     \
    {                                                                                \
        .name = (key), .value = (what), .kind = FERRY_OPTION_SETTING, .help = (text) \
    }

static const struct ferry_option options[] = {
    {.name = "config",
     .letter = 'O',
     .value = "FILE",
     .kind = FERRY_OPTION_TEXT,
     .help = "take settings from this file, which may be an mpxyd.conf"},
    {.name = "foreground", .letter = 'P', .help = "stay in the foreground"},
    {.name = "debug",
     .letter = 'd',
     .help =
         "stay in the foreground, log everything, and ignore the file's log_file and lock_file"},
    {.name = "kill",
     .letter = 'k',
     .help = "stop the ferryd that runs with these settings, and its ranks"},
    {.name = "drain", .help = "have that ferryd take no new job and exit after the last; wait"},
    {.name = "check", .help = "run the overlap checker in service"},
    SETTING("fabric", "NAME", "verbs or ofi"),
    SETTING("bus", "NAME", "shim or scif; scif insists on hardware"),
    SETTING("provider", "NAME", "the libfabric provider, such as tcp"),
    SETTING("device", "NAME", "the one adapter to serve, such as mlx4_0"),
    SETTING("log-level", "LEVEL", "error, warning, info or debug"),
    SETTING("log-file", "FILE", "a path, stdout or stderr"),
    SETTING("cpu", "N", "stay on this CPU, or with auto on one near the adapter"),
    FERRY_SET_OPTION,
    {0},
};

static const struct ferry_cli_command command = {
    .name = "ferryd",
    .summary = "the RDMA proxy for the coprocessor cards of this host",
    .description =
        "Serves the ranks on this host's cards, of any number of jobs. Like mpxyd it goes to the "
        "background, once it is ready, unless -P or -d is given. `ferry help settings` lists its "
        "settings, and `ferry stat` shows its state.\n"
        "SIGTERM and SIGINT stop it, after it has told its ranks' peers, and SIGUSR2 drains it. "
        "SIGUSR1 logs its state and last events, as do a stall timeout, a failed assertion and a "
        "fatal signal. SIGHUP opens "
        "the log file anew.",
    .examples = "ferryd -O /etc/mpxyd.conf\n"
                "ferryd -k -O /etc/mpxyd.conf\n"
                "ferryd --drain && systemctl start ferryd\n"
                "ferryd -P --fabric ofi --provider tcp --bus shim --check",
    .options = options,
    .run = run,
};

int main(int argc, char **argv)
{
    fill_standard_streams();
    return (int)ferry_command_main(&command, argc, argv);
}
