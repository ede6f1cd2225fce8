#include "machine.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "system.h"

enum {
    NODES_MAX = 256,
    CONNECT_TIMEOUT_MS = 30000,
    PORT_DIGITS = 9, /* "nnnn/pppp" ends every name. */
};

/* Returns 1 if the variable is set, and 0 if not. */
static int read_number(const char *name, uint64_t least, uint64_t most, uint64_t *value)
{
    const char *text = getenv(name);
    char *end;

    if (text == NULL || text[0] == '\0')
        return 0;
    errno = 0;
    const uint64_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end != '\0' || errno != 0 || number < least ||
        number > most) {
        fprintf(stderr, "libscif shim: %s is '%s', not a number from %" PRIu64 " to %" PRIu64 "\n",
                name, text, least, most);
        return -EINVAL;
    }
    *value = number;
    return 1;
}

int shim_machine_nodes(uint16_t *node, uint16_t *nodes)
{
    uint64_t count = 2;
    uint64_t self = 0;

    if (read_number("FERRY_SCIF_NODES", 1, NODES_MAX, &count) < 0 ||
        read_number("FERRY_SCIF_NODE", 0, count - 1, &self) < 0)
        return -EINVAL;
    *node = (uint16_t)self;
    *nodes = (uint16_t)count;
    return 0;
}

/* The id is the target of a link, which is made whole or not at all, and by one process only. */
static int read_id(int directory, struct shim_machine *machine)
{
    const size_t length = sizeof(machine->id) - 1;

    snprintf(machine->id, sizeof(machine->id), "%016" PRIx64, shim_entropy());
    if (symlinkat(machine->id, directory, "machine") == 0)
        return 0;
    if (errno != EEXIST)
        return -errno;
    return readlinkat(directory, "machine", machine->id, length) == (ssize_t)length ? 0 : -EEXIST;
}

static int enter_directory(const char *path, bool must_be_private, struct shim_machine *machine)
{
    struct stat status;

    if (mkdir(path, 0700) != 0 && errno != EEXIST)
        return -errno;
    const int directory =
        open(path, O_PATH | O_DIRECTORY | O_CLOEXEC | (must_be_private ? O_NOFOLLOW : 0));
    if (directory < 0)
        return -errno;

    int result = -EACCES;
    if (fstat(directory, &status) == 0) {
        machine->owner = status.st_uid;
        machine->shared = (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
        if (!must_be_private || (machine->owner == geteuid() && !machine->shared))
            result = read_id(directory, machine);
    }
    close(directory);
    return result;
}

static int find_machine(struct shim_machine *machine)
{
    const char *path = getenv("FERRY_SCIF_DIR");
    const bool is_default = path == NULL || path[0] == '\0';
    char default_path[40];
    uint64_t id = 0;

    int result = read_number("FERRY_SCIF_MACHINE", 0, UINT64_MAX, &id);
    if (result != 0) {
        snprintf(machine->id, sizeof(machine->id), "%016" PRIx64, id);
        machine->owner = geteuid();
        return result < 0 ? result : 0;
    }
    if (is_default) {
        snprintf(default_path, sizeof(default_path), "/tmp/ferry-scif-%u", geteuid());
        path = default_path;
    }
    result = enter_directory(path, is_default, machine);
    if (result < 0)
        fprintf(stderr,
                "libscif shim: cannot use %s (%s); set FERRY_SCIF_DIR to your own directory\n",
                path, strerror(-result));
    return result;
}

int shim_machine_load(struct shim_machine *machine)
{
    uint64_t timeout_ms = CONNECT_TIMEOUT_MS;

    const int seeded = read_number("FERRY_SCIF_SEED", 0, UINT64_MAX, &machine->seed);
    if (seeded < 0 || shim_machine_nodes(&machine->node, &machine->nodes) < 0 ||
        read_number("FERRY_SCIF_TIMEOUT_MS", 1, INT32_MAX, &timeout_ms) < 0)
        return -EINVAL;
    machine->reorders = seeded == 1;
    machine->connect_timeout_ns = timeout_ms * SHIM_MILLISECOND;
    return find_machine(machine);
}

bool shim_machine_privileged(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};
    uint64_t forced = 0;

    if (read_number("FERRY_SCIF_PRIVILEGED", 0, 1, &forced) != 0)
        return forced == 1;
    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN));
}

socklen_t shim_machine_address(const struct shim_machine *machine, struct scif_portID port,
                               struct sockaddr_un *address)
{
    memset(address, 0, sizeof(*address));
    address->sun_family = AF_UNIX;
    const int length = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
                                "scif/%s/%04x/%04x", machine->id, port.node, port.port);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

bool shim_machine_peer(const struct shim_machine *machine, int socket, struct scif_portID *peer)
{
    struct sockaddr_un address = {0};
    struct sockaddr_un expected;
    struct ucred user;
    socklen_t length = sizeof(address) - 1;
    socklen_t user_length = sizeof(user);
    char *end;

    /* Abstract names have no permissions, so the directory's are applied here. */
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &user, &user_length) != 0 ||
        !(machine->shared || user.uid == machine->owner || user.uid == geteuid() || user.uid == 0))
        return false;
    if (getpeername(socket, (struct sockaddr *)&address, &length) != 0 ||
        length != shim_machine_address(machine, (struct scif_portID){0, 0}, &expected))
        return false;
    peer->node = (uint16_t)strtoul((const char *)&address + length - PORT_DIGITS, &end, 16);
    peer->port = (uint16_t)strtoul(end + 1, NULL, 16);
    shim_machine_address(machine, *peer, &expected);
    return memcmp(&address, &expected, length) == 0;
}
