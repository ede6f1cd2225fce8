#include "runtime/ferryd/stat_server.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

static int watch(const struct ferry_stat_server *server, int operation, int socket, uint32_t event)
{
    struct epoll_event interest = {event | (uint32_t)EPOLLET, {0}};

    return epoll_ctl(server->events, operation, socket, &interest);
}

static void remove_if_stale(const struct ferry_place *place)
{
    const int probe = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    struct stat status;

    if (probe < 0)
        return;
    if (lstat(place->path, &status) == 0 && S_ISSOCK(status.st_mode) &&
        ferry_place_attach(place, probe, false) == -ECONNREFUSED)
        unlink(place->path);
    close(probe);
}

int ferry_stat_server_open(struct ferry_stat_server *server, const struct ferry_place *place,
                           int events, struct ferry_error *error)
{
    *server = (struct ferry_stat_server){.place = *place, .listener = -1, .events = events};
    for (size_t i = 0; i < FERRY_STAT_READERS_MAX; i++)
        server->readers[i].socket = -1;
    remove_if_stale(place);

    const int listener = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    const mode_t mask = umask(S_IXUSR | S_IRWXG | S_IRWXO);
    const int result = listener < 0 ? -errno : ferry_place_attach(place, listener, true);
    umask(mask);
    errno = -result;
    if (result == 0 && listen(listener, FERRY_STAT_READERS_MAX) == 0 &&
        watch(server, EPOLL_CTL_ADD, listener, EPOLLIN) == 0) {
        server->listener = listener;
        return 0;
    }
    const int code = ferry_fail_errno(error, "cannot listen on stat_socket %s", place->path);
    if (listener >= 0)
        close(listener);
    return code;
}

static void dismiss(struct ferry_stat_reader *reader)
{
    if (reader->socket >= 0)
        close(reader->socket);
    reader->socket = -1;
    ferry_text_free(&reader->answer);
}

static void send_more(struct ferry_stat_reader *reader)
{
    while (reader->sent < reader->answer.length) {
        const ssize_t sent = send(reader->socket, reader->answer.bytes + reader->sent,
                                  reader->answer.length - reader->sent, MSG_NOSIGNAL);

        if (sent < 0 && errno == EAGAIN)
            return;
        if (sent < 0)
            break;
        reader->sent += (size_t)sent;
    }
    dismiss(reader);
}

static void add_line(struct ferry_state_sink *sink, const char *line)
{
    struct ferry_text *answer = &((struct ferry_stat_reader *)sink)->answer;

    ferry_text_add(answer, line);
    ferry_text_add(answer, "\n");
}

/* Returns false while none has come. A request that makes no sense gets an empty answer. */
static bool take_request(struct ferry_stat_reader *reader, const struct ferry_state_source *source)
{
    char request = 0;

    if (recv(reader->socket, &request, 1, 0) < 0 && errno == EAGAIN)
        return false;
    reader->answered = true;
    if (request == FERRY_STATE_WHOLE || request == FERRY_STATE_SUMMARY)
        ferry_state_write(source, (enum ferry_state_extent)request, &reader->sink);
    return true;
}

static bool may_ask(int socket)
{
    struct ucred user;
    socklen_t length = sizeof(user);

    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &user, &length) == 0 &&
           (user.uid == 0 || user.uid == geteuid());
}

static struct ferry_stat_reader *make_place(struct ferry_stat_server *server)
{
    for (size_t i = 0; i < FERRY_STAT_READERS_MAX; i++) {
        if (server->readers[i].socket < 0)
            return &server->readers[i];
    }
    struct ferry_stat_reader *reader =
        &server->readers[server->next_reader++ % FERRY_STAT_READERS_MAX];
    dismiss(reader);
    return reader;
}

void ferry_stat_server_serve(struct ferry_stat_server *server,
                             const struct ferry_state_source *source)
{
    if (server->listener < 0)
        return;
    /* One at a time, so that traffic goes on. Watching anew raises the edge if more are waiting. */
    const int socket = accept4(server->listener, NULL, NULL, SOCKET_FLAGS);
    if (socket >= 0) {
        (void)watch(server, EPOLL_CTL_MOD, server->listener, EPOLLIN);
        if (may_ask(socket) && watch(server, EPOLL_CTL_ADD, socket, EPOLLIN | EPOLLOUT) == 0)
            *make_place(server) =
                (struct ferry_stat_reader){.sink = {add_line, false}, .socket = socket};
        else
            close(socket);
    }
    for (size_t i = 0; i < FERRY_STAT_READERS_MAX; i++) {
        struct ferry_stat_reader *reader = &server->readers[i];

        if (reader->socket >= 0 && (reader->answered || take_request(reader, source)))
            send_more(reader);
    }
}

void ferry_stat_server_close(struct ferry_stat_server *server)
{
    if (server->listener < 0)
        return;
    for (size_t i = 0; i < FERRY_STAT_READERS_MAX; i++)
        dismiss(&server->readers[i]);
    unlink(server->place.path);
    close(server->listener);
    server->listener = -1;
}
