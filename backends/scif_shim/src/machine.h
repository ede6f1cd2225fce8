/* The emulated machine, as the FERRY_SCIF_* environment describes it.
 *
 * A port is a name in the abstract socket namespace, so it lives exactly as long as the open file
 * that is bound to it. The machine's directory holds only the random id that these names share. */
#ifndef SHIM_MACHINE_H
#define SHIM_MACHINE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "scif.h"

struct shim_machine {
    char id[17];
    uint16_t node;
    uint16_t nodes;
    bool shared; /* Its directory is open to users other than `owner`. */
    uid_t owner;
    bool reorders;
    uint64_t seed;
    uint64_t connect_timeout_ns;
};

/* A bad variable is -EINVAL; it and an unusable directory are explained on standard error. */
int shim_machine_nodes(uint16_t *node, uint16_t *nodes);
int shim_machine_load(struct shim_machine *machine);
bool shim_machine_privileged(void);

socklen_t shim_machine_address(const struct shim_machine *machine, struct scif_portID port,
                               struct sockaddr_un *address);
/* Names the other end of a connected socket. False if it does not belong to this machine. */
bool shim_machine_peer(const struct shim_machine *machine, int socket, struct scif_portID *peer);

#endif
