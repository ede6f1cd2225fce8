#include "tools/stat/client.h"

#include <errno.h>
#include <glob.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tools/stat/tree.h"

enum {
    ANSWER_SECONDS = 5
};

int ferry_stat_locate(const struct ferry_settings *settings, struct ferry_place *place,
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

static int read_answer(const struct ferry_place *place, char request, struct ferry_text *answer)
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
    /* A ferryd that will not answer may have hung up already, which reading shows. */
    if (result == 0)
        (void)send(connection, &request, 1, MSG_NOSIGNAL);
    while (result == 0 && (length = read(connection, bytes, sizeof(bytes))) != 0) {
        if (length > 0)
            ferry_text_add_bytes(answer, bytes, (size_t)length);
        else if (errno == ECONNRESET)
            break;
        else if (errno != EINTR)
            result = -errno;
    }
    if (result == 0 && answer->length == 0 && is_another_users(connection))
        result = -EACCES;
    close(connection);
    return result == 0 && answer->failed ? -ENOMEM : result;
}

json_t *ferry_stat_fetch(const struct ferry_place *place, enum ferry_state_extent extent,
                         struct ferry_error *error)
{
    struct ferry_text answer = {0};
    json_t *state = NULL;

    const int result = read_answer(place, (char)extent, &answer);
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
