#include "tools/exec/directory.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "frontends/verbs/protocol.h"
#include "os/file.h"
#include "os/memory.h"

static const char *const libraries[] = {"libibverbs.so.1", "librdmacm.so.1"};

/* They are at the same place from the program in a build tree, and under any prefix. */
static int link_libraries(const struct exec_directory *directory, struct ferry_error *error)
{
    static const char *const places[] = {"../lib", FERRY_BIN_TO_LIB};
    char program[PATH_MAX];
    char library[2 * PATH_MAX];
    char link[PATH_MAX];

    if (!realpath("/proc/self/exe", program))
        return ferry_fail_errno(error, "/proc/self/exe");
    *strrchr(program, '/') = '\0';
    for (size_t i = 0; i < FERRY_COUNT_OF(libraries); i++) {
        size_t place = 0;

        do
            snprintf(library, sizeof(library), "%s/%s/ferry/exec/%s", program, places[place],
                     libraries[i]);
        while (access(library, R_OK) && ++place < FERRY_COUNT_OF(places));
        snprintf(link, sizeof(link), "%s/%s", directory->path, libraries[i]);
        if (place == FERRY_COUNT_OF(places) || symlink(library, link))
            return ferry_fail_errno(error, "%s", library);
    }
    return 0;
}

int exec_directory_make(struct exec_directory *directory, struct ferry_error *error)
{
    static const char name[] = "/ferry-exec-XXXXXX";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *parent = getenv("TMPDIR");

    if (!parent || parent[0] != '/' || strpbrk(parent, " :$") ||
        strlen(parent) + sizeof(name) > sizeof(directory->path))
        parent = "/tmp";
    directory->listener = -1;
    snprintf(directory->path, sizeof(directory->path), "%s%s", parent, name);
    if (!mkdtemp(directory->path)) {
        directory->path[0] = '\0';
        return ferry_fail_errno(error, "cannot make a directory in %s", parent);
    }
    snprintf(address.sun_path, sizeof(address.sun_path), "%s/" FERRY_VERBS_SOCKET, directory->path);
    directory->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (directory->listener < 0 ||
        bind(directory->listener, (struct sockaddr *)&address, sizeof(address)) ||
        listen(directory->listener, SOMAXCONN))
        return ferry_fail_errno(error, "%s", address.sun_path);
    return link_libraries(directory, error);
}

/* Writes files under one directory, until one fails. */
struct writer {
    char directory[2 * EXEC_DIRECTORY_SIZE];
    struct ferry_error *error;
    int status;
};

static void put(struct writer *writer, const char *name, const char *format, ...)
    FERRY_PRINTF(3, 4);

static void put(struct writer *writer, const char *name, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;

    snprintf(path, sizeof(path), "%s/%s", writer->directory, name);

    char *slash = strrchr(path, '/');
    *slash = '\0';
    if (writer->status || (writer->status = ferry_directory_make(path, writer->error)))
        return;
    *slash = '/';

    FILE *file = fopen(path, "we");
    va_start(arguments, format);
    if (file)
        (void)vfprintf(file, format, arguments);
    va_end(arguments);
    if (!file || fclose(file))
        writer->status = ferry_fail_errno(writer->error, "%s", path);
}

static void put_tables(struct writer *writer, const struct ferry_hca_device *device,
                       struct ferry_hca_context *context)
{
    static const uint8_t empty[16];
    char name[64];

    for (uint32_t i = 0; i < device->gid_count; i++) {
        struct ferry_hca_call call = {.verb = FERRY_HCA_QUERY_GID, .with.entry.index = i};
        const uint8_t *gid = call.with.entry.gid;
        struct ferry_text text = {0};

        if (ferry_hca_call(context, &call) || memcmp(gid, empty, sizeof(empty)) == 0)
            continue;
        for (size_t byte = 0; byte < sizeof(empty); byte += 2)
            ferry_text_printf(&text, "%s%02x%02x", byte ? ":" : "", gid[byte], gid[byte + 1]);
        snprintf(name, sizeof(name), "ports/1/gids/%u", i);
        put(writer, name, "%s\n", ferry_text_string(&text));
        snprintf(name, sizeof(name), "ports/1/gid_attrs/types/%u", i);
        put(writer, name, "%s\n",
            call.with.entry.gid_type == FERRY_HCA_GID_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
        ferry_text_free(&text);
    }
    for (uint32_t i = 0; i < device->pkey_count; i++) {
        struct ferry_hca_call call = {.verb = FERRY_HCA_QUERY_PKEY, .with.entry.index = i};

        snprintf(name, sizeof(name), "ports/1/pkeys/%u", i);
        if (!ferry_hca_call(context, &call) && call.with.entry.pkey)
            put(writer, name, "%#06x\n", call.with.entry.pkey);
    }
}

static void ignore_event(struct ferry_hca_user *user, uint32_t channel, uint64_t cookie,
                         bool readable)
{
    (void)user;
    (void)channel;
    (void)cookie;
    (void)readable;
}

int exec_directory_add_adapter(const struct exec_directory *directory, uint32_t index,
                               struct ferry_hca *adapter, struct ferry_sim_process *asker,
                               struct ferry_error *error)
{
    struct writer writer = {.error = error};
    struct ferry_hca_user user = {.process = asker, .readable = ignore_event};
    struct ferry_hca_device device;

    ferry_hca_describe(adapter, &device);
    snprintf(writer.directory, sizeof(writer.directory),
             "%s/" FERRY_VERBS_SYSFS "/class/infiniband_verbs/uverbs%u", directory->path, index);
    put(&writer, "ibdev", "%s\n", device.name);

    snprintf(writer.directory, sizeof(writer.directory),
             "%s/" FERRY_VERBS_SYSFS "/class/infiniband/%s", directory->path, device.name);
    put(&writer, "simulated", "%s\n", device.profile);
    put(&writer, "board_id", "simulated %s\n", device.profile);
    put(&writer, "node_type", "1: CA\n");
    put(&writer, "node_guid", "%04x:%04x:%04x:%04x\n", (uint16_t)(device.guid >> 48),
        (uint16_t)(device.guid >> 32), (uint16_t)(device.guid >> 16), (uint16_t)device.guid);
    put(&writer, "ports/1/state", "4: ACTIVE\n");
    put(&writer, "ports/1/phys_state", "5: LinkUp\n");
    put(&writer, "ports/1/lid", "%#x\n", device.lid);
    put(&writer, "ports/1/link_layer", "%s\n", device.ethernet ? "Ethernet" : "InfiniBand");

    struct ferry_hca_context *context = ferry_hca_open(adapter, &user);
    put_tables(&writer, &device, context);
    ferry_hca_close(context, true);
    return writer.status;
}

void exec_directory_mark_port(const struct exec_directory *directory, uint16_t port, bool listening)
{
    struct writer writer = {.error = NULL};
    char name[PATH_MAX];

    snprintf(writer.directory, sizeof(writer.directory), "%s/listening", directory->path);
    if (listening) {
        snprintf(name, sizeof(name), "%u", port);
        put(&writer, name, "\n");
    } else {
        snprintf(name, sizeof(name), "%s/%u", writer.directory, port);
        unlink(name);
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    (void)kind;
    (void)walk;
    (void)remove(path);
    return 0;
}

void exec_directory_remove(struct exec_directory *directory)
{
    if (directory->listener >= 0)
        close(directory->listener);
    if (directory->path[0])
        nftw(directory->path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* Ours comes first, so that it wins over the real library and loses to the user's own options. */
static void prepend(const char *variable, const char *value)
{
    const char *before = getenv(variable);
    struct ferry_text text = {0};

    ferry_text_printf(&text, "%s%s%s", value, before && *before ? ":" : "", before ? before : "");
    setenv(variable, ferry_text_string(&text), 1);
    ferry_text_free(&text);
}

void exec_directory_export(const struct exec_directory *directory)
{
    char path[PATH_MAX];

    setenv(FERRY_VERBS_DIRECTORY_VARIABLE, directory->path, 1);
    for (size_t i = FERRY_COUNT_OF(libraries); i-- > 0;) {
        snprintf(path, sizeof(path), "%s/%s", directory->path, libraries[i]);
        prepend("LD_PRELOAD", path);
    }
    /* AddressSanitizer refuses to start unless it is the first library. */
    prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
}
