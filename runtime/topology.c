#include "runtime/topology.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/text.h"

enum {
    TABLE_SCAN_MAX = 256,
    PKEY_BASE = 0x7fff,
    SOCKETS_MAX = 64,
    PCI_INTEL = 0x8086,
    PCI_FIRST_X100 = 0x2250,
    PCI_LAST_X100 = 0x225e,
};

struct path {
    char text[PATH_MAX];
};

static struct path path_of(const char *format, ...) FERRY_PRINTF(1, 2);

static struct path path_of(const char *format, ...)
{
    struct path path;
    va_list arguments;

    va_start(arguments, format);
    if (vsnprintf(path.text, sizeof(path.text), format, arguments) >= (int)sizeof(path.text))
        path.text[0] = '\0';
    va_end(arguments);
    return path;
}

/* The first line of a file, or "". */
static bool read_fact(const struct path *directory, const char *name, char fact[FERRY_FACT_SIZE])
{
    const struct path path = path_of("%s/%s", directory->text, name);
    FILE *file = fopen(path.text, "re");

    if (!file || !fgets(fact, FERRY_FACT_SIZE, file))
        fact[0] = '\0';
    if (file)
        (void)fclose(file);
    fact[strcspn(fact, "\r\n")] = '\0';
    return fact[0] != '\0';
}

static bool read_entry(const struct path *directory, const char *table, uint32_t index,
                       char fact[FERRY_FACT_SIZE])
{
    char name[FERRY_FACT_SIZE];

    (void)snprintf(name, sizeof(name), "%s/%u", table, index);
    return read_fact(directory, name, fact);
}

static int32_t read_number(const struct path *directory, const char *name, int32_t otherwise)
{
    char fact[FERRY_FACT_SIZE];
    char *end;
    long value;

    read_fact(directory, name, fact);
    value = strtol(fact, &end, 0);
    return end == fact || value < 0 || value > INT32_MAX ? otherwise : (int32_t)value;
}

typedef void visitor(const struct path *entry, const char *name, void *context);

/* Visits the matching entries of a directory, with mic2 before mic10. */
static void each_entry(const struct path *parent, const char *directory, const char *pattern,
                       visitor *visit, void *context)
{
    const struct path whole = path_of("%s/%s", parent->text, directory);
    struct dirent **entries;
    const int count = scandir(whole.text, &entries, NULL, versionsort);

    for (int i = 0; i < count; i++) {
        const struct path entry = path_of("%s/%s", whole.text, entries[i]->d_name);

        if (fnmatch(pattern, entries[i]->d_name, FNM_PERIOD) == 0)
            visit(&entry, entries[i]->d_name, context);
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
}

static bool has_room(struct ferry_topology *topology, uint32_t count, uint32_t limit)
{
    if (count == limit)
        topology->truncated = true;
    return count < limit;
}

static void read_tables(struct ferry_topology *topology, const struct path *directory,
                        struct ferry_port_facts *port)
{
    static const char unset[] = "0000:0000:0000:0000";
    char fact[FERRY_FACT_SIZE];

    for (uint32_t index = 0; index < TABLE_SCAN_MAX; index++) {
        struct ferry_gid_facts *gid = &port->gids[port->gid_count];

        /* The lower half of an unused GID is zero. */
        if (!read_entry(directory, "gids", index, fact) || strlen(fact) < sizeof(unset) ||
            strcmp(fact + sizeof(unset), unset) == 0 ||
            !has_room(topology, port->gid_count, FERRY_TABLE_ENTRIES_MAX))
            continue;
        port->gid_count++;
        gid->index = index;
        ferry_string_copy(gid->address, sizeof(gid->address), fact);
        read_entry(directory, "gid_attrs/types", index, gid->type);
    }
    for (uint32_t index = 0; index < TABLE_SCAN_MAX && read_entry(directory, "pkeys", index, fact);
         index++) {
        const uint16_t pkey = (uint16_t)strtoul(fact, NULL, 0);

        if ((pkey & PKEY_BASE) && has_room(topology, port->pkey_count, FERRY_TABLE_ENTRIES_MAX))
            port->pkeys[port->pkey_count++] = pkey;
    }
}

static void add_port(const struct path *directory, const char *name, void *context)
{
    struct ferry_topology *topology = context;
    struct ferry_adapter_facts *adapter = &topology->adapters[topology->adapter_count - 1];
    struct ferry_port_facts *port = &adapter->ports[adapter->port_count];
    char state[FERRY_FACT_SIZE];

    if (!has_room(topology, adapter->port_count, FERRY_PORTS_MAX))
        return;
    adapter->port_count++;
    port->number = (uint32_t)strtoul(name, NULL, 10);
    read_fact(directory, "state", state); /* "4: ACTIVE" */
    ferry_string_copy(port->state, sizeof(port->state), state + strspn(state, "0123456789: "));
    if (!read_fact(directory, "link_layer", port->link))
        ferry_string_copy(port->link, sizeof(port->link), "InfiniBand");
    read_fact(directory, "rate", port->rate);
    port->lid = (uint32_t)read_number(directory, "lid", 0);
    read_tables(topology, directory, port);
}

static void add_adapter(const struct path *directory, const char *name, void *context)
{
    struct ferry_topology *topology = context;
    struct ferry_adapter_facts *adapter = &topology->adapters[topology->adapter_count];
    char parent[FERRY_FACT_SIZE];

    /* The cards' own stack shows the bus as an adapter, which reaches no other host. */
    if (strncmp(name, "scif", 4) == 0 ||
        !has_room(topology, topology->adapter_count, FERRY_ADAPTERS_MAX))
        return;
    topology->adapter_count++;
    ferry_string_copy(adapter->name, sizeof(adapter->name), name);
    read_fact(directory, "fw_ver", adapter->firmware);
    adapter->software = read_fact(directory, "simulated", adapter->simulated) ||
                        read_fact(directory, "parent", parent);
    adapter->pci_vendor = (uint32_t)read_number(directory, "device/vendor", 0);
    adapter->pci_device = (uint32_t)read_number(directory, "device/device", 0);
    adapter->numa_node = read_number(directory, "device/numa_node", FERRY_NUMA_UNKNOWN);
    each_entry(directory, "ports", "[0-9]*", add_port, topology);
}

static void add_card(const struct path *directory, const char *name, void *context)
{
    struct ferry_topology *topology = context;
    struct ferry_card_facts *card = &topology->cards[topology->card_count];

    if (!has_room(topology, topology->card_count, FERRY_CARDS_MAX))
        return;
    topology->card_count++;
    ferry_string_copy(card->name, sizeof(card->name), name);
    read_fact(directory, "state", card->state);
    card->numa_node = read_number(directory, "device/numa_node", FERRY_NUMA_UNKNOWN);
}

/* The functions that the cards' drivers bind. An x200 also shows its DMA engines, as 0x2264. */
static bool is_card(int32_t device)
{
    return (device >= PCI_FIRST_X100 && device <= PCI_LAST_X100) || device == 0x2260 ||
           device == 0x2262 || device == 0x2263 || device == 0x2265;
}

static void count_card(const struct path *directory, const char *name, void *context)
{
    uint32_t *count = context;

    (void)name;
    *count += is_card(read_number(directory, "device", 0)) &&
              read_number(directory, "vendor", 0) == PCI_INTEL;
}

static void count_entry(const struct path *directory, const char *name, void *context)
{
    (void)directory;
    (void)name;
    ++*(uint32_t *)context;
}

bool ferry_topology_has_card(const char *sysfs)
{
    const struct path root = path_of("%s", sysfs);
    uint32_t count = 0;

    each_entry(&root, "class/mic", "mic[0-9]*", count_entry, &count);
    if (!count)
        each_entry(&root, "bus/pci/devices", "*", count_card, &count);
    return count != 0;
}

static void mark_socket(const struct path *directory, const char *name, void *context)
{
    uint64_t *seen = context;
    const int32_t socket = read_number(directory, "topology/physical_package_id", -1);

    (void)name;
    if (socket >= 0)
        *seen |= UINT64_C(1) << socket % SOCKETS_MAX;
}

void ferry_topology_read(const char *sysfs, struct ferry_topology *topology)
{
    const struct path root = path_of("%s", sysfs);
    const char *hosted = strcmp(sysfs, "/sys") == 0 ? getenv("FERRY_EXEC_DIRECTORY") : NULL;
    const struct path adapters = hosted ? path_of("%s/sys", hosted) : root;
    uint64_t sockets = 0;

    memset(topology, 0, sizeof(*topology));
    each_entry(&adapters, "class/infiniband", "*", add_adapter, topology);
    each_entry(&root, "class/mic", "mic[0-9]*", add_card, topology);
    each_entry(&root, "bus/pci/devices", "*", count_card, &topology->cards_on_pci);
    each_entry(&root, "devices/system/cpu", "cpu[0-9]*", mark_socket, &sockets);
    topology->sockets = (uint32_t)__builtin_popcountll(sockets);
}

bool ferry_port_is_active(const struct ferry_port_facts *port)
{
    return strcmp(port->state, "ACTIVE") == 0;
}

static bool is_infiniband(const struct ferry_port_facts *port)
{
    return strcmp(port->link, "InfiniBand") == 0;
}

/* The one that the verbs backend would choose; NULL if none is active. */
static const struct ferry_port_facts *best_port(const struct ferry_adapter_facts *adapter)
{
    const struct ferry_port_facts *best = NULL;

    for (const struct ferry_port_facts *port = adapter->ports;
         port < adapter->ports + adapter->port_count; port++) {
        if (ferry_port_is_active(port) && (!best || is_infiniband(port) > is_infiniband(best)))
            best = port;
    }
    return best;
}

static int merit_of(const struct ferry_adapter_facts *adapter)
{
    const struct ferry_port_facts *port = best_port(adapter);

    if (!port)
        return 0;
    if (is_infiniband(port))
        return 3;
    return adapter->software ? 1 : 2;
}

bool ferry_adapter_is_up(const struct ferry_adapter_facts *adapter)
{
    return best_port(adapter) != NULL;
}

bool ferry_adapters_are_alike(const struct ferry_adapter_facts *left,
                              const struct ferry_adapter_facts *right)
{
    const size_t prefix_length = strlen("fe80:0000:0000:0000");
    const struct ferry_port_facts *port = best_port(left);
    const struct ferry_port_facts *other = best_port(right);

    return port && other && merit_of(left) == merit_of(right) &&
           (!is_infiniband(port) ||
            strncmp(port->gids[0].address, other->gids[0].address, prefix_length) == 0);
}

const struct ferry_adapter_facts *ferry_topology_adapter(const struct ferry_topology *topology,
                                                         const char *name)
{
    const struct ferry_adapter_facts *best = NULL;

    for (uint32_t i = 0; i < topology->adapter_count; i++) {
        const struct ferry_adapter_facts *adapter = &topology->adapters[i];

        if (name[0] ? strcmp(name, adapter->name) == 0
                    : !best || merit_of(adapter) > merit_of(best))
            best = adapter;
    }
    return best;
}

enum ferry_card_placement ferry_card_placement(const struct ferry_topology *topology,
                                               const struct ferry_card_facts *card,
                                               const struct ferry_adapter_facts *adapter)
{
    if (!adapter || adapter->software)
        return FERRY_PLACED_UNKNOWN;
    if (topology->sockets == 1)
        return FERRY_PLACED_TOGETHER;
    if (card->numa_node == FERRY_NUMA_UNKNOWN || adapter->numa_node == FERRY_NUMA_UNKNOWN)
        return FERRY_PLACED_UNKNOWN;
    return card->numa_node == adapter->numa_node ? FERRY_PLACED_TOGETHER : FERRY_PLACED_APART;
}

enum ferry_role ferry_card_role(const struct ferry_topology *topology,
                                const struct ferry_card_facts *card,
                                const struct ferry_adapter_facts *adapter)
{
    if (ferry_card_placement(topology, card, adapter) != FERRY_PLACED_TOGETHER)
        return FERRY_ROLE_FAR;
    /* A card has no verbs of its own on True Scale and Omni-Path. */
    if (strncmp(adapter->name, "qib", 3) == 0 || strncmp(adapter->name, "hfi", 3) == 0)
        return FERRY_ROLE_FAR;
    return FERRY_ROLE_NEAR;
}
