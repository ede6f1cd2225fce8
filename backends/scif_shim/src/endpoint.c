#include "endpoint.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "stream.h"
#include "system.h"

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct shim_endpoint *endpoints;
/* What each descriptor number was last found to be. Only a hint: numbers are reused. */
static struct shim_endpoint **hints;
static size_t hint_count;

void shim_socket_prepare(int socket)
{
    const int size = SHIM_SOCKET_BUFFER;

    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
}

int shim_socket_create(void)
{
    const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (descriptor < 0)
        return -errno;
    shim_socket_prepare(descriptor);
    return descriptor;
}

struct shim_endpoint *shim_endpoint_create(const struct shim_machine *machine)
{
    struct shim_endpoint *endpoint = calloc(1, sizeof(*endpoint));

    if (endpoint == NULL)
        return NULL;
    endpoint->references = 1;
    endpoint->machine = *machine;
    endpoint->mapping_hold = -1;
    endpoint->trusted_descriptor = -1;
    pthread_mutex_init(&endpoint->lock, NULL);
    shim_engine_init(&endpoint->engine, &endpoint->lock, &endpoint->link, machine->seed);
    return endpoint;
}

void shim_endpoint_connected(struct shim_endpoint *endpoint)
{
    endpoint->own_space.half = endpoint->link.own;
    endpoint->peer_space.half = endpoint->link.peer;
    endpoint->state = SHIM_CONNECTED;
}

void shim_endpoint_destroy(struct shim_endpoint *endpoint)
{
    const bool had_files = endpoint->files.count > 0;

    shim_engine_stop(&endpoint->engine);
    if (endpoint->state == SHIM_CONNECTED) {
        SHIM_ADD(endpoint->link.own->closes, 1);
        shim_link_quiesce(&endpoint->link);
    }
    shim_space_free(&endpoint->own_space);
    shim_space_free(&endpoint->peer_space);
    shim_link_close(&endpoint->link);
    pthread_mutex_lock(&shim_memory_lock);
    shim_file_set_clear(&endpoint->files);
    shim_file_set_clear(&endpoint->files_sent);
    if (had_files)
        shim_files_collect();
    pthread_mutex_unlock(&shim_memory_lock);
    free(endpoint->bounce);
    free(endpoint);
}

static void release(struct shim_endpoint *endpoint)
{
    if (__atomic_sub_fetch(&endpoint->references, 1, __ATOMIC_ACQ_REL) == 0)
        shim_endpoint_destroy(endpoint);
}

static struct shim_endpoint *find_by_inode(uint64_t inode)
{
    struct shim_endpoint *endpoint = endpoints;

    while (endpoint && SHIM_LOAD(endpoint->inode) != inode)
        endpoint = endpoint->next;
    return endpoint;
}

static struct shim_endpoint *hint_for(int descriptor)
{
    return (size_t)descriptor < hint_count ? hints[descriptor] : NULL;
}

static void set_hint(int descriptor, struct shim_endpoint *endpoint)
{
    if ((size_t)descriptor >= hint_count) {
        const size_t count = 2 * (size_t)descriptor + 1;
        struct shim_endpoint **grown = reallocarray(hints, count, sizeof(struct shim_endpoint *));

        if (grown == NULL)
            return;
        hints = grown;
        while (hint_count < count)
            hints[hint_count++] = NULL;
    }
    hints[descriptor] = endpoint;
}

static void mark_if_endpoint(int directory, const char *name)
{
    static const char prefix[] = "socket:[";
    char target[40] = "";

    if (readlinkat(directory, name, target, sizeof(target) - 1) < 0 ||
        strncmp(target, prefix, sizeof(prefix) - 1) != 0)
        return;
    struct shim_endpoint *found = find_by_inode(strtoull(target + sizeof(prefix) - 1, NULL, 10));
    if (found)
        found->seen = true;
}

/* Without opendir, which allocates: the real scif_close is a bare close(2), and programs call it
 * with a heap that is no longer sound. */
static bool mark_open_endpoints(void)
{
    static union {
        struct dirent64 first;
        char bytes[4096];
    } entries;
    const int directory = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    long length;

    if (directory < 0)
        return false;
    /* One that is in a call may be changing its socket, and is judged when it has been closed. */
    for (struct shim_endpoint *endpoint = endpoints; endpoint; endpoint = endpoint->next)
        endpoint->seen = SHIM_LOAD(endpoint->references) > 1 && !SHIM_LOAD(endpoint->was_closed);
    while ((length = syscall(SYS_getdents64, directory, entries.bytes,
                             sizeof(entries) - sizeof(entries.first))) > 0) {
        for (long at = 0; at < length;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries.bytes + at);

            mark_if_endpoint(directory, entry->d_name);
            at += entry->d_reclen;
        }
    }
    close(directory);
    return length == 0;
}

/* Frees the endpoints that no descriptor leads to any more. */
static void sweep(void)
{
    struct shim_endpoint *dead = NULL;

    pthread_mutex_lock(&table_lock);
    if (mark_open_endpoints()) {
        for (size_t i = 0; i < hint_count; i++) {
            if (hints[i] && !hints[i]->seen)
                hints[i] = NULL;
        }
        for (struct shim_endpoint **link = &endpoints; *link;) {
            struct shim_endpoint *endpoint = *link;

            if (endpoint->seen) {
                link = &endpoint->next;
                continue;
            }
            *link = endpoint->next;
            endpoint->next = dead;
            dead = endpoint;
        }
    }
    pthread_mutex_unlock(&table_lock);
    while (dead) {
        struct shim_endpoint *next = dead->next;

        release(dead);
        dead = next;
    }
}

int shim_endpoint_publish(struct shim_endpoint *endpoint, int socket)
{
    struct stat status;

    if (fstat(socket, &status) != 0)
        return -errno;
    endpoint->inode = status.st_ino;
    pthread_mutex_lock(&table_lock);
    const bool reused = hint_for(socket) != NULL;
    endpoint->next = endpoints;
    endpoints = endpoint;
    set_hint(socket, endpoint);
    pthread_mutex_unlock(&table_lock);
    /* Its last owner went by a plain close(2). */
    if (reused)
        sweep();
    return 0;
}

int shim_endpoint_renew(const struct shim_call *call)
{
    const int flags = fcntl(call->descriptor, F_GETFL);
    const int on_exec = fcntl(call->descriptor, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
    struct stat status;

    /* Another thread may have closed it, and the number may be somebody else's by now. */
    if (fstat(call->descriptor, &status) != 0 || status.st_ino != call->endpoint->inode)
        return -EBADF;
    const int socket = shim_socket_create();
    if (socket < 0)
        return socket;
    const bool renewed = fstat(socket, &status) == 0 && fcntl(socket, F_SETFL, flags) == 0 &&
                         dup3(socket, call->descriptor, on_exec) >= 0;
    close(socket);
    if (renewed)
        SHIM_STORE(call->endpoint->inode, status.st_ino);
    return renewed ? 0 : -ENOMEM;
}

static int identify(int descriptor, struct shim_endpoint **endpoint)
{
    struct stat status;

    if (fstat(descriptor, &status) != 0)
        return -EBADF;
    if (!S_ISSOCK(status.st_mode))
        return -ENOTTY;
    if (*endpoint == NULL || SHIM_LOAD((*endpoint)->inode) != status.st_ino)
        *endpoint = find_by_inode(status.st_ino);
    if (*endpoint == NULL)
        return -ENOTTY;
    set_hint(descriptor, *endpoint);
    return 0;
}

int shim_call_begin(struct shim_call *call, int descriptor, bool hurried)
{
    pthread_mutex_lock(&table_lock);
    struct shim_endpoint *endpoint = hint_for(descriptor);
    const bool trusted = hurried && endpoint &&
                         SHIM_LOAD(endpoint->trusted_descriptor) == descriptor &&
                         shim_now_ns() < SHIM_LOAD(endpoint->trusted_until_ns);
    const int result = trusted ? 0 : identify(descriptor, &endpoint);

    if (result == 0) {
        SHIM_ADD(endpoint->references, 1);
        if (!trusted)
            SHIM_STORE(endpoint->trusted_descriptor, -1);
        *call = (struct shim_call){endpoint, descriptor, trusted, false};
    }
    pthread_mutex_unlock(&table_lock);
    return result;
}

void shim_call_hold(struct shim_call *call)
{
    const int duplicate = call->holding ? -1 : fcntl(call->descriptor, F_DUPFD_CLOEXEC, 0);

    if (duplicate >= 0) {
        call->descriptor = duplicate;
        call->holding = true;
    }
}

void shim_call_end(struct shim_call *call)
{
    if (call->holding) {
        close(call->descriptor);
        if (SHIM_LOAD(call->endpoint->was_closed))
            sweep();
    }
    release(call->endpoint);
}

int shim_call_close(struct shim_call *call)
{
    struct shim_endpoint *endpoint = call->endpoint;

    pthread_mutex_lock(&endpoint->lock);
    shim_engine_drain(&endpoint->engine);
    SHIM_STORE(endpoint->was_closed, true);
    pthread_mutex_unlock(&endpoint->lock);
    shim_endpoints_release_unmapped();
    const int result = close(call->descriptor) == 0 ? 0 : -errno;
    sweep();
    return result;
}

/* Each scif_mmap locks a byte among the peer's serials, for exactly as long as it is mapped. */
static bool is_mapped(const struct shim_endpoint *endpoint)
{
    const uint64_t first = SHIM_LOAD(endpoint->link.peer->first_serial);

    for (size_t i = 0; i < endpoint->files.count; i++) {
        if (shim_file_locked(endpoint->files.files[i], first, UINT64_C(1) << 32))
            return true;
    }
    return false;
}

void shim_endpoints_release_unmapped(void)
{
    bool released = false;

    pthread_mutex_lock(&table_lock);
    for (struct shim_endpoint *endpoint = endpoints; endpoint; endpoint = endpoint->next) {
        if (SHIM_LOAD(endpoint->mapping_hold) < 0)
            continue;
        pthread_mutex_lock(&endpoint->lock);
        if (!is_mapped(endpoint)) {
            close(endpoint->mapping_hold);
            SHIM_STORE(endpoint->mapping_hold, -1);
            released = true;
        }
        pthread_mutex_unlock(&endpoint->lock);
    }
    pthread_mutex_unlock(&table_lock);
    if (released)
        sweep();
}

void shim_endpoints_before_fork(void)
{
    pthread_mutex_lock(&table_lock);
    for (struct shim_endpoint *endpoint = endpoints; endpoint; endpoint = endpoint->next) {
        pthread_mutex_lock(&endpoint->lock);
        shim_engine_drain(&endpoint->engine);
    }
}

/* Other threads, their calls and all mappings of windows stayed with the parent. */
static void inherit(struct shim_endpoint *endpoint)
{
    endpoint->references = 1;
    endpoint->acceptors = 0;
    endpoint->has_accepted = false;
    endpoint->arena = NULL;
    if (endpoint->mapping_hold >= 0)
        close(endpoint->mapping_hold);
    endpoint->mapping_hold = -1;
    shim_space_forget_mappings(&endpoint->own_space);
    shim_space_forget_mappings(&endpoint->peer_space);
    shim_engine_forget_thread(&endpoint->engine);
}

void shim_endpoints_after_fork(bool in_child)
{
    for (struct shim_endpoint *endpoint = endpoints; endpoint; endpoint = endpoint->next) {
        if (in_child)
            inherit(endpoint);
        pthread_mutex_unlock(&endpoint->lock);
    }
    pthread_mutex_unlock(&table_lock);
}
