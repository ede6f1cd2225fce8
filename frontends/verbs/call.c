#include "frontends/verbs/call.h"

#include <execinfo.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock;
    int socket;
    pid_t owner;
    uint32_t generation;
    struct ferry_verbs_page *page;
} connection = {.lock = PTHREAD_MUTEX_INITIALIZER, .socket = -1};

static __thread bool calling __attribute__((tls_model("initial-exec")));

/* The child must not hold the socket open: its closing is how the parent's death is seen. */
static void leave_parent(void)
{
    if (connection.socket >= 0)
        close(connection.socket);
    connection.socket = -1;
    if (connection.page) /* Not by munmap, which is this library's own and would call back. */
        syscall(SYS_munmap, connection.page, sizeof(*connection.page));
    connection.page = NULL;
    connection.generation++;
    pthread_mutex_init(&connection.lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, leave_parent);
}

__attribute__((destructor)) static void announce_exit(void)
{
    struct ferry_verbs_message message = {.call = FERRY_VERBS_EXIT};

    if (ferry_verbs_can_call())
        ferry_verbs_call("exit", &message, NULL);
}

static int exchange(struct ferry_verbs_message *message, struct ferry_verbs_extra *extra)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control;
    struct iovec parts[] = {{message, sizeof(*message)},
                            {(void *)extra->request, extra->request_size}};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = 2};
    ssize_t length;

    while (sendmsg(connection.socket, &header, MSG_NOSIGNAL) < 0) {
        if (errno != EINTR)
            return EIO;
    }
    parts[1] = (struct iovec){extra->answer, extra->answer_size};
    header.msg_control = &control;
    header.msg_controllen = sizeof(control);
    do
        length = recvmsg(connection.socket, &header, MSG_CMSG_CLOEXEC);
    while (length < 0 && errno == EINTR);
    if (length < (ssize_t)sizeof(*message))
        return EIO;
    if (CMSG_FIRSTHDR(&header))
        memcpy(&extra->descriptor, CMSG_DATA(&control.header), sizeof(int));
    return header.msg_flags & MSG_CTRUNC ? EMFILE : message->status;
}

static int greet(void)
{
    struct ferry_verbs_message hello = {.call = FERRY_VERBS_HELLO, .number = FERRY_VERBS_VERSION};
    struct ferry_verbs_extra extra = {.descriptor = -1};
    const char *allowed = getenv(FERRY_VERBS_ALLOW_VARIABLE);

    snprintf(hello.text, sizeof(hello.text), "%s", allowed ? allowed : "");
    const int status = exchange(&hello, &extra);
    if (status)
        return status;
    void *page = mmap(NULL, sizeof(*connection.page), PROT_READ | PROT_WRITE, MAP_SHARED,
                      extra.descriptor, 0);
    close(extra.descriptor);
    if (page == MAP_FAILED)
        return ENOMEM;
    connection.page = page;
    connection.owner = getpid();
    return 0;
}

static int dial(void)
{
    const char *directory = getenv(FERRY_VERBS_DIRECTORY_VARIABLE);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int status;

    if (!directory)
        return ENODEV;
    snprintf(address.sun_path, sizeof(address.sun_path), "%s/" FERRY_VERBS_SOCKET, directory);
    connection.socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connection.socket < 0)
        return errno;
    do
        status = connect(connection.socket, (struct sockaddr *)&address, sizeof(address));
    while (status && errno == EINTR);
    status = status ? ENODEV : greet();
    if (status) {
        close(connection.socket);
        connection.socket = -1;
    }
    return status;
}

int ferry_verbs_call(const char *name, struct ferry_verbs_message *message,
                     struct ferry_verbs_extra *extra)
{
    const int errno_before = errno;
    struct ferry_verbs_extra none = {0};
    void *frames[FERRY_VERBS_FRAMES];
    int cancellation;

    if (!extra)
        extra = &none;
    extra->descriptor = -1;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    calling = true;

    const int depth = backtrace(frames, FERRY_VERBS_FRAMES);
    for (int i = 0; i < FERRY_VERBS_FRAMES; i++)
        message->stack.frames[i] = i < depth ? (uintptr_t)frames[i] : 0;
    strncpy(message->stack.name, name, sizeof(message->stack.name) - 1);

    pthread_mutex_lock(&connection.lock);
    int status = connection.socket < 0 ? dial() : 0;
    if (!status)
        status = exchange(message, extra);
    pthread_mutex_unlock(&connection.lock);

    calling = false;
    pthread_setcancelstate(cancellation, NULL);
    errno = status ? status : errno_before;
    return status;
}

int ferry_verbs_await(int queue)
{
    char byte;
    const ssize_t length = recv(queue, &byte, 1, MSG_PEEK);

    if (length)
        return length > 0 ? 0 : -1;
    /* Another thread has destroyed the queue, which a real wait never notices; or `ferry exec` has
     * gone. Only the second ends this. */
    if (poll(&(struct pollfd){.fd = connection.socket}, 1, -1) > 0)
        errno = EIO;
    return -1;
}

int ferry_verbs_unsupported(const char *name, const char *what)
{
    struct ferry_verbs_message message = {.call = FERRY_VERBS_UNSUPPORTED};

    snprintf(message.text, sizeof(message.text), "%s", what ? what : "");
    ferry_verbs_call(name, &message, NULL);
    return ferry_verbs_errno(EOPNOTSUPP);
}

uint32_t ferry_verbs_generation(void)
{
    return connection.generation;
}

bool ferry_verbs_can_call(void)
{
    return connection.socket >= 0 && !calling && connection.owner == getpid();
}

struct ferry_verbs_page *ferry_verbs_page(void)
{
    return connection.page;
}
