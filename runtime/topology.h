/* A host's adapters and cards, and where they sit, as sysfs shows them. What is missing or
 * unreadable is left empty; lists past their limits are cut short, and `truncated` says so. */
#ifndef FERRY_RUNTIME_TOPOLOGY_H
#define FERRY_RUNTIME_TOPOLOGY_H

#include <stdbool.h>
#include <stdint.h>

#include "ferry.h"

enum {
    FERRY_ADAPTERS_MAX = 16,
    FERRY_PORTS_MAX = 4,
    FERRY_TABLE_ENTRIES_MAX = 16, /* GIDs, and partition keys, of one port. */
    FERRY_CARDS_MAX = 16,
    FERRY_FACT_SIZE = 64,
    FERRY_NUMA_UNKNOWN = -1,
};

struct ferry_gid_facts {
    uint32_t index;
    char address[FERRY_FACT_SIZE];
    char type[FERRY_FACT_SIZE]; /* "RoCE v2"; empty on old kernels. */
};

struct ferry_port_facts {
    uint32_t number;
    char state[FERRY_FACT_SIZE]; /* "ACTIVE", "INIT", "DOWN". */
    char link[FERRY_FACT_SIZE];  /* "InfiniBand" or "Ethernet". */
    char rate[FERRY_FACT_SIZE];
    uint32_t lid;
    uint32_t gid_count;
    uint32_t pkey_count;
    struct ferry_gid_facts gids[FERRY_TABLE_ENTRIES_MAX];
    uint16_t pkeys[FERRY_TABLE_ENTRIES_MAX];
};

struct ferry_adapter_facts {
    char name[FERRY_FACT_SIZE];
    char firmware[FERRY_FACT_SIZE];
    uint32_t pci_vendor;
    uint32_t pci_device;
    int32_t numa_node;
    bool software;                   /* Soft-RoCE, or simulated. */
    char simulated[FERRY_FACT_SIZE]; /* Its profile under `ferry exec`; otherwise empty. */
    uint32_t port_count;
    struct ferry_port_facts ports[FERRY_PORTS_MAX];
};

struct ferry_card_facts {
    char name[FERRY_FACT_SIZE];  /* "mic0" */
    char state[FERRY_FACT_SIZE]; /* "online" once it has booted. */
    int32_t numa_node;
};

/* Large: not for the stack. Adapters and cards are in order of name. */
struct ferry_topology {
    uint32_t sockets;      /* 0 if unknown. */
    uint32_t cards_on_pci; /* With or without a driver. */
    uint32_t adapter_count;
    uint32_t card_count;
    bool truncated;
    struct ferry_adapter_facts adapters[FERRY_ADAPTERS_MAX];
    struct ferry_card_facts cards[FERRY_CARDS_MAX];
};

/* `sysfs` is "/sys", or a directory laid out like it. Under `ferry exec` the adapters of "/sys" are
 * the simulated ones. */
void ferry_topology_read(const char *sysfs, struct ferry_topology *topology);
/* Whether there is a card, with or without its driver. Much cheaper than the above. */
bool ferry_topology_has_card(const char *sysfs);

bool ferry_port_is_active(const struct ferry_port_facts *port);

bool ferry_adapter_is_up(const struct ferry_adapter_facts *adapter);
/* Whether both are up, with the same kind of link and in the same subnet. */
bool ferry_adapters_are_alike(const struct ferry_adapter_facts *left,
                              const struct ferry_adapter_facts *right);

/* The adapter called `name`; for "", the one that the verbs backend would choose, or failing that
 * the first. NULL if there is none. */
const struct ferry_adapter_facts *ferry_topology_adapter(const struct ferry_topology *topology,
                                                         const char *name);

enum ferry_card_placement {
    FERRY_PLACED_TOGETHER, /* The card and the adapter share a socket. */
    FERRY_PLACED_APART,
    FERRY_PLACED_UNKNOWN,
};

/* `adapter` may be NULL in both. */
enum ferry_card_placement ferry_card_placement(const struct ferry_topology *topology,
                                               const struct ferry_card_facts *card,
                                               const struct ferry_adapter_facts *adapter);
/* NEAR if the card shares a socket with an adapter that it can drive; else FAR, which always works.
 */
enum ferry_role ferry_card_role(const struct ferry_topology *topology,
                                const struct ferry_card_facts *card,
                                const struct ferry_adapter_facts *adapter);

#endif
