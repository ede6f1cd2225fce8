/* ferry stat */
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/places.h"
#include "cli/stat_tree.h"
#include "os/clock.h"

enum {
    ANSWER_SECONDS = 5
};

/* If nothing names a ferryd, and just one has a socket in the usual place, that one is meant. */
static int find_socket(const struct ferry_settings *settings, struct ferry_place *place,
                       struct ferry_error *error)
{
    struct ferry_settings defaults;
    struct ferry_text pattern = {0};
    glob_t found = {0};

    ferry_settings_init(&defaults);
    const int result =
        ferry_place_find(settings->stat_socket, settings->scif_port, "sock", false, place, error);
    if (result < 0 || settings->stat_socket[0] != '\0' ||
        settings->scif_port != defaults.scif_port || access(place->path, F_OK) == 0)
        return result;
    ferry_text_printf(&pattern, "%.*s/ferryd-*.sock",
                      (int)(strrchr(place->path, '/') - place->path), place->path);
    if (glob(ferry_text_string(&pattern), 0, NULL, &found) == 0 && found.gl_pathc == 1)
        ferry_string_copy(place->path, sizeof(place->path), found.gl_pathv[0]);
    globfree(&found);
    ferry_text_free(&pattern);
    return 0;
}

static bool is_another_users(int connection)
{
    struct ucred user;
    socklen_t length = sizeof(user);

    return geteuid() != 0 && getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &user, &length) == 0 &&
           user.uid != geteuid();
}

static int read_answer(const struct ferry_place *place, struct ferry_text *answer)
{
    const struct timeval patience = {ANSWER_SECONDS, 0};
    const int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char bytes[16384];
    ssize_t length;

    if (connection < 0)
        return -errno;
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    int result = ferry_place_attach(place, connection, false);
    while (result == 0 && (length = read(connection, bytes, sizeof(bytes))) != 0) {
        if (length > 0)
            ferry_text_add_bytes(answer, bytes, (size_t)length);
        else if (errno != EINTR)
            result = -errno;
    }
    if (result == 0 && answer->length == 0 && is_another_users(connection))
        result = -EACCES;
    close(connection);
    return result == 0 && answer->failed ? -ENOMEM : result;
}

static json_t *fetch(const struct ferry_place *place, struct ferry_error *error)
{
    struct ferry_text answer = {0};
    json_t *state = NULL;

    const int result = read_answer(place, &answer);
    if (result == -ENOENT || result == -ECONNREFUSED)
        ferry_fail(error, result,
                   "no ferryd answers at %s; start it, ask as the user who runs it, or say which "
                   "with --socket or --config",
                   place->path);
    else if (result == -EACCES)
        ferry_fail(error, result, "%s: only ferryd's own user and root may ask it", place->path);
    else if (result == -EAGAIN)
        ferry_fail(error, result, "%s: no answer in %d s; ferryd may be stopped", place->path,
                   ANSWER_SECONDS);
    else if (result < 0)
        ferry_fail(error, result, "%s: %s", place->path, strerror(-result));
    else if ((state = ferry_stat_parse(ferry_text_string(&answer))) == NULL)
        ferry_fail(error, -EPROTO, "%s: the answer is cut short, or is not ferryd's", place->path);
    ferry_text_free(&answer);
    return state;
}

static enum ferry_exit show(const struct ferry_arguments *arguments,
                            const struct ferry_place *place)
{
    const char *key = arguments->operand_count ? arguments->operands[0] : "";
    const bool watching = ferry_argument_given(arguments, "watch");
    struct ferry_error error;

    json_t *state = fetch(place, &error);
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

static enum ferry_exit stat_command(const struct ferry_arguments *arguments)
{
    const char *chosen = ferry_argument_text(arguments, "socket");
    const uint64_t interval_ns = ferry_argument_number(arguments, "interval", FERRY_SECOND);
    const struct timespec interval = {(time_t)(interval_ns / FERRY_SECOND),
                                      (long)(interval_ns % FERRY_SECOND)};
    struct ferry_settings settings;
    struct ferry_place place;
    struct ferry_error error;

    enum ferry_exit status = ferry_load_settings(arguments, NULL, &settings);
    if (status != FERRY_EXIT_PASS)
        return status;
    if ((chosen ? ferry_place_find(chosen, settings.scif_port, "sock", false, &place, &error)
                : find_socket(&settings, &place, &error)) < 0)
        return ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "%s", error.message);
    while ((status = show(arguments, &place)) == FERRY_EXIT_PASS &&
           ferry_argument_given(arguments, "watch") && fflush(stdout) == 0)
        nanosleep(&interval, NULL);
    return status;
}

static const struct ferry_option options[] = {
    {.name = "json", .help = "print JSON; with --watch, one line each time"},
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

const struct ferry_command ferry_stat_command = {
    .name = "ferry stat",
    .operands = "[KEY]",
    .summary = "print the state of a running ferryd",
    .description =
        "Prints the counters, pools, slices, ranks, rings, credits and connections of a running "
        "ferryd, even while its traffic is stuck. Only its own user and root may ask.\n"
        "KEY is a path with dots or slashes, such as pools.0.slices, or the bare name of a "
        "counter. As text, marks and history are printed only when asked for.",
    .examples = "ferry stat\n"
                "ferry stat pool_waits --watch\n"
                "ferry stat connections --json",
    .options = options,
    .operands_most = 1,
    .run = stat_command,
};
