/* ferryd */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/ferryd/log.h"
#include "cli/ferryd/process.h"
#include "cli/ferryd/service.h"
#include "cli/inputs.h"
#include "settings/table.h"

static int open_log(const struct ferry_settings *settings, bool foreground,
                    struct ferry_error *error)
{
    const char *chosen = settings->log_file;
    struct ferry_place place;

    if (strcmp(chosen, "stdout") == 0 || strcmp(chosen, "stderr") == 0 ||
        (chosen[0] == '\0' && foreground))
        return ferry_log_open(chosen, settings->log_level, error);
    const int result = ferry_place_find(chosen, settings->scif_port, "log", true, &place, error);
    return result < 0 ? result : ferry_log_open(place.path, settings->log_level, error);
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
    struct ferry_place place;

    /* A log that cannot be written is an error to ignore, not a signal. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    ferry_raise_limits();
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
    const enum ferry_exit status = ferry_service_run(settings, parent, error);
    if (lock >= 0)
        ferry_lock_release(&place, lock);
    return status;
}

static enum ferry_exit stop(const struct ferry_settings *settings, struct ferry_error *error)
{
    struct ferry_place place;

    if (ferry_place_find(settings->lock_file, settings->scif_port, "pid", false, &place, error) <
            0 ||
        ferry_lock_stop_holder(&place, error) < 0)
        return FERRY_EXIT_UNAVAILABLE;
    return FERRY_EXIT_PASS;
}

static bool is_from(const struct ferry_settings *settings, const char *name,
                    enum ferry_source source)
{
    const struct ferry_field_table table = ferry_settings_table();

    return settings->origins[ferry_field_find(table, name, NULL) - table.fields].source == source;
}

/* As in mpxyd, a debugging run leaves the machine's own files alone. */
static void apply_debug(struct ferry_settings *settings)
{
    if (is_from(settings, "log_file", FERRY_FROM_FILE))
        settings->log_file[0] = '\0';
    if (is_from(settings, "lock_file", FERRY_FROM_FILE))
        settings->lock_file[0] = '\0';
    if (!is_from(settings, "log_level", FERRY_FROM_FLAG))
        settings->log_level = FERRY_LOG_DEBUG;
}

static enum ferry_exit run(const struct ferry_arguments *arguments)
{
    const bool debug = ferry_argument_given(arguments, "debug");
    struct ferry_settings settings;
    struct ferry_error error;

    enum ferry_exit status = ferry_load_settings(arguments, NULL, &settings);
    if (status != FERRY_EXIT_PASS)
        return status;
    settings.check |= ferry_argument_given(arguments, "check");
    settings.pin |= ferry_argument_given(arguments, "cpu");
    if (debug)
        apply_debug(&settings);
    status = ferry_argument_given(arguments, "kill")
                 ? stop(&settings, &error)
                 : serve(&settings, debug || ferry_argument_given(arguments, "foreground"), &error);
    if (status == FERRY_EXIT_PASS)
        return status;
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
    {.name = "kill", .letter = 'k', .help = "stop the ferryd that runs with these settings"},
    {.name = "check", .help = "run the overlap checker in service"},
    SETTING("fabric", "NAME", "verbs or ofi"),
    SETTING("bus", "NAME", "shim or scif; scif insists on hardware"),
    SETTING("provider", "NAME", "the libfabric provider, such as tcp"),
    SETTING("device", "NAME", "the adapter, such as mlx4_0"),
    SETTING("log-level", "LEVEL", "error, warning, info or debug"),
    SETTING("log-file", "FILE", "a path, stdout or stderr"),
    SETTING("cpu", "N", "stay on this CPU, or with auto on one near the adapter"),
    FERRY_SET_OPTION,
    {0},
};

static const struct ferry_command command = {
    .name = "ferryd",
    .summary = "the RDMA proxy for the coprocessor cards of this host",
    .description =
        "Serves the ranks on this host's cards, of any number of jobs. Like mpxyd it goes to the "
        "background, once it is ready, unless -P or -d is given. `ferry help settings` lists its "
        "settings, and `ferry stat` shows its state.\n"
        "SIGTERM and SIGINT stop it, after it has told its ranks' peers. SIGUSR1 logs its state "
        "and "
        "last events, as do a stall timeout, a failed assertion and a fatal signal. SIGHUP opens "
        "the log file anew.",
    .examples = "ferryd -O /etc/mpxyd.conf\n"
                "ferryd -k -O /etc/mpxyd.conf\n"
                "ferryd -P --fabric ofi --provider tcp --bus shim --check",
    .options = options,
    .run = run,
};

int main(int argc, char **argv)
{
    fill_standard_streams();
    return (int)ferry_command_main(&command, argc, argv);
}
