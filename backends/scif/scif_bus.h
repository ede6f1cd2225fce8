/* The bus on the libscif API. The library is loaded when first needed, so one binary works with
 * the real one and with the shim; `ferry_bus.name` says which it has, "scif" or "shim".
 *
 * Failure is a negative errno, with cause and remedy in `error`. A bus is closed through its ops.
 */
#ifndef FERRY_BACKENDS_SCIF_BUS_H
#define FERRY_BACKENDS_SCIF_BUS_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/bus.h"
#include "os/error.h"

enum ferry_scif_choice {
    FERRY_SCIF_ANY,      /* Hardware if this machine has it, else the shim. */
    FERRY_SCIF_SHIM,     /* Only the shim. */
    FERRY_SCIF_HARDWARE, /* Never the shim. */
};

enum {
    FERRY_SCIF_NODES_MAX = 256,
    /* A proxy with fewer left takes no rank: they are to tell it why, and for those that it has. */
    FERRY_SCIF_DESCRIPTORS_KEPT = 16,
};

struct ferry_scif_machine {
    bool emulated;
    const char *library; /* The file that was loaded; static. */
    uint16_t self;
    uint32_t node_count;
    uint16_t nodes[FERRY_SCIF_NODES_MAX];
};

/* Describes the library and the nodes that are online. -ENOENT: no library; -ENODEV: no device. */
int ferry_scif_probe(enum ferry_scif_choice choice, struct ferry_scif_machine *machine,
                     struct ferry_error *error);

/* Opens a proxy's bus. Port 0 takes a free one. -EADDRINUSE, -EACCES, or as ferry_scif_probe. */
int ferry_scif_listen(enum ferry_scif_choice choice, uint16_t port, uint32_t backlog,
                      struct ferry_bus **bus, struct ferry_error *error);
/* The port that a proxy's bus listens on. */
uint16_t ferry_scif_port(const struct ferry_bus *bus);

struct ferry_rank_cost {
    uint64_t bytes;
    uint32_t descriptors;
};

/* What each rank takes in the process of a proxy with this bus. */
struct ferry_rank_cost ferry_scif_rank_cost(const struct ferry_bus *bus);

/* Opens a rank's bus, and waits until the proxy on node 0 has taken it. After `timeout_ns` it gives
 * -ECONNREFUSED if nobody listens, else -ETIMEDOUT. A proxy of another version is -EPROTO.
 * While nobody listens on `port`, it also tries `second_port`, unless that is 0. */
int ferry_scif_connect(enum ferry_scif_choice choice, uint16_t port, uint16_t second_port,
                       uint64_t timeout_ns, struct ferry_bus **bus,
                       struct ferry_bus_endpoint **proxy, struct ferry_error *error);

/* The same in steps, for a thread that also polls the proxy's bus. ferry_scif_attach returns
 * -EINPROGRESS until it has an endpoint or an error; the bus must be closed in either case. */
int ferry_scif_dial(enum ferry_scif_choice choice, uint16_t port, struct ferry_bus **bus,
                    struct ferry_error *error);
int ferry_scif_attach(struct ferry_bus *bus, struct ferry_bus_endpoint **proxy,
                      struct ferry_error *error);

#endif
