/* From facts to problems and their remedies. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "os/locked_memory.h"
#include "runtime/devices.h"
#include "tools/doctor/doctor.h"

enum {
    QUEUE_MEMORY = 16 << 20, /* What a proxy pins beside its pools. */
    FULL_MEMBER = 0x8000,
    MELLANOX = 0x15b3,
};

static void report(struct ferry_node *node, enum ferry_severity severity, const char *subject,
                   const char *remedy, const char *format, ...) FERRY_PRINTF(5, 6);

static void report(struct ferry_node *node, enum ferry_severity severity, const char *subject,
                   const char *remedy, const char *format, ...)
{
    struct ferry_problem *problem = &node->problems[node->problem_count];
    va_list arguments;

    if (node->problem_count == FERRY_PROBLEMS_MAX)
        return;
    node->problem_count++;
    problem->severity = severity;
    problem->subject = subject;
    problem->remedy = remedy;
    va_start(arguments, format);
    (void)vsnprintf(problem->cause.message, sizeof(problem->cause.message), format, arguments);
    va_end(arguments);
}

static bool insists_on_verbs(const struct ferry_settings *settings)
{
    return settings->fabric == FERRY_USE_VERBS ||
           (ferry_fabric_choice_of(settings) == FERRY_USE_VERBS && settings->device[0]);
}

static bool has_active_port(const struct ferry_adapter_facts *adapter)
{
    return adapter && ferry_adapter_is_up(adapter);
}

/* A spare port that is not cabled is normal. */
static void check_inactive_port(struct ferry_node *node, const struct ferry_adapter_facts *adapter,
                                const struct ferry_port_facts *port)
{
    const bool cabled = strcmp(port->state, "DOWN") != 0;
    const char *remedy = "check the cable and the switch's port";

    if (strcmp(port->link, "Ethernet") == 0)
        remedy = "check the cable, and bring the network interface up (ip link set NAME up)";
    else if (cabled)
        remedy = "start a subnet manager (opensm) on one node or switch of the fabric";
    report(node, has_active_port(node->adapter) ? FERRY_NOTE : FERRY_FAULT, "port", remedy,
           "port %u of %s is %s, not ACTIVE", port->number, adapter->name, port->state);
}

static void check_active_port(struct ferry_node *node, const struct ferry_adapter_facts *adapter,
                              const struct ferry_port_facts *port,
                              const struct ferry_fabric_trial *trial)
{
    const enum ferry_severity severity = adapter == node->adapter ? FERRY_FAULT : FERRY_NOTE;
    const uint32_t before = node->problem_count;
    bool full_member = false;

    for (uint32_t i = 0; i < port->pkey_count; i++)
        full_member = full_member || (port->pkeys[i] & FULL_MEMBER);
    if (port->gid_count == 0)
        report(node, severity, "gid", "give the port's network interface an IP address",
               "port %u of %s has no GID", port->number, adapter->name);
    if (!full_member)
        report(node, severity, "pkey",
               "have the subnet manager make the port a full member (partitions.conf)",
               "port %u of %s is a full member of no partition, and limited members cannot talk to "
               "each other",
               port->number, adapter->name);
    if (trial->tried && !trial->opened && node->problem_count == before)
        report(node, severity, "port", "do as the message says, or set device and port to another",
               "%s", trial->error.message);
}

static void check_mtu(const struct ferry_settings *settings, struct ferry_node *node)
{
    const struct ferry_adapter_facts *adapter = node->adapter;
    /* ConnectX-3 and its Pro model, each with its virtual function. */
    const bool connectx3 = adapter->pci_vendor == MELLANOX &&
                           (adapter->pci_device == 4099 || adapter->pci_device == 4100 ||
                            adapter->pci_device == 4103 || adapter->pci_device == 4104);

    if (!node->verbs.opened)
        return;
    if (node->verbs.mtu < 2048)
        report(node, FERRY_NOTE, "mtu",
               "on RoCE raise the network interface's MTU to 4200 or more; on InfiniBand, the "
               "partition's",
               "the MTU of %s is only %u", adapter->name, node->verbs.mtu);
    if (connectx3 && node->verbs.mtu > 2048 && settings->core.mtu != 2048)
        report(node, FERRY_NOTE, "mtu", "set mtu to 2048",
               "%s is a ConnectX-3, which is faster with an MTU of 2048", adapter->name);
}

static void check_adapters(const struct ferry_settings *settings, struct ferry_node *node)
{
    const struct ferry_topology *topology = &node->topology;
    const enum ferry_severity absence = insists_on_verbs(settings) ? FERRY_MISSING : FERRY_NOTE;

    if (topology->adapter_count == 0)
        report(node, absence, "adapter",
               "load the adapter's driver and ib_uverbs; with no adapter, use the simulator, "
               "--fabric ofi, or soft-RoCE (ci/rxe COMMAND)",
               "there is no RDMA adapter");
    else if (!node->adapter && insists_on_verbs(settings))
        report(node, absence, "adapter", "set device to one of those listed",
               "there is no adapter called '%s'", settings->device);
    for (uint32_t a = 0; a < topology->adapter_count; a++) {
        const struct ferry_adapter_facts *adapter = &topology->adapters[a];

        for (uint32_t p = 0; p < adapter->port_count; p++) {
            if (ferry_port_is_active(&adapter->ports[p]))
                check_active_port(node, adapter, &adapter->ports[p], &node->ports[a][p]);
            else
                check_inactive_port(node, adapter, &adapter->ports[p]);
        }
    }
    if (!node->adapter)
        return;
    if (node->verbs.tried && !node->verbs.opened)
        report(node, insists_on_verbs(settings) ? FERRY_MISSING : FERRY_FAULT, "verbs",
               "compare device, port, gid_index and pkey in 'ferry config' with the ports listed",
               "verbs does not open with these settings: %s", node->verbs.error.message);
    check_mtu(settings, node);
}

static void check_libfabric(const struct ferry_settings *settings, struct ferry_node *node)
{
    if (!node->ofi.opened)
        report(node, ferry_fabric_choice_of(settings) == FERRY_USE_OFI ? FERRY_MISSING : FERRY_NOTE,
               "libfabric", "install libfabric, and set provider to one that is listed as usable",
               "%s", node->ofi.error.message);
}

static void check_mpi(struct ferry_node *node)
{
    const struct ferry_mpi_facts *mpi = &node->mpi;

    if (mpi->probed && !mpi->directory[0])
        report(node, FERRY_NOTE, "mpi",
               "install libfabric's headers (libfabric-dev) and build again",
               "this ferry has no libferry-fi.so, so MPI programs cannot use it");
    else if (mpi->probed && !mpi->loads)
        report(node, FERRY_NOTE, "mpi",
               "install a libfabric that has ofi_rxm; FI_LOG_LEVEL=info says why it does not load",
               "libfabric does not offer ferry;ofi_rxm, so MPI programs cannot use ferry");
}

static void check_cards(struct ferry_node *node)
{
    const struct ferry_topology *topology = &node->topology;

    if (topology->cards_on_pci > topology->card_count)
        report(node, FERRY_FAULT, "card", "install MPSS, and load its driver (modprobe mic)",
               "the PCI bus has %u cards, and the driver knows %u", topology->cards_on_pci,
               topology->card_count);
    for (uint32_t i = 0; i < topology->card_count; i++) {
        const struct ferry_card_facts *card = &topology->cards[i];
        const struct ferry_adapter_facts *adapter = ferry_node_adapter_of(node, card);

        if (strcmp(card->state, "online") != 0)
            report(node, FERRY_FAULT, "card", "boot it (service mpss start, or micctrl --boot)",
                   "%s is '%s', not online", card->name, card->state);
        if (adapter && ferry_card_placement(topology, card, adapter) == FERRY_PLACED_UNKNOWN)
            report(node, FERRY_NOTE, "role",
                   "enable NUMA in the firmware; or, if they do share one, give its ranks the "
                   "role near",
                   "it is not known whether %s shares a socket with %s, so its role is far",
                   card->name, adapter->name);
    }
}

static void check_bus(const struct ferry_settings *settings, struct ferry_node *node)
{
    const uint32_t cards = node->topology.card_count;
    const bool needs_hardware =
        (cards > 0 || node->topology.cards_on_pci > 0) && settings->bus != FERRY_USE_SHIM;

    if (!node->has_scif)
        report(node, settings->bus == FERRY_USE_ANY_BUS ? FERRY_FAULT : FERRY_MISSING, "scif",
               "for cards, install MPSS's libscif and start MPSS; for emulation, ferry's shim",
               "%s", node->scif_error.message);
    else if (node->scif.emulated && needs_hardware)
        report(node, FERRY_FAULT, "scif",
               "install MPSS's libscif, and let this user open /dev/mic/scif",
               "this host has cards, but only the emulated SCIF works");
    else if (node->scif.emulated && settings->bus == FERRY_USE_ANY_BUS)
        report(node, FERRY_NOTE, "scif", "none is needed, unless this host should have cards",
               "SCIF is emulated, so runs here show nothing about a card");
    else if (!node->scif.emulated && node->scif.node_count <= cards)
        report(node, FERRY_FAULT, "scif", "restart the missing cards (micctrl --reboot)",
               "SCIF reaches %u of the %u cards", node->scif.node_count - 1, cards);
}

static void check_locked_memory(const struct ferry_settings *settings, struct ferry_node *node)
{
    const uint64_t needed = 2 * settings->core.pool_size + QUEUE_MEMORY;
    const bool binds = node->adapter && !node->privileged;

    if (node->locked_memory_limit < needed)
        report(node, binds ? FERRY_FAULT : FERRY_NOTE, "locked_memory", FERRY_LOCKED_MEMORY_REMEDY,
               "the locked-memory limit is %" PRIu64 " KiB, and on an adapter a proxy that is not "
               "root needs %" PRIu64 " KiB for one job",
               node->locked_memory_limit / 1024, needed / 1024);
    else if (node->locked_memory_limit != UINT64_MAX && binds)
        report(node, FERRY_NOTE, "locked_memory", FERRY_LOCKED_MEMORY_REMEDY,
               "the locked-memory limit is %" PRIu64 " KiB, which more jobs or large regions may "
               "reach",
               node->locked_memory_limit / 1024);
}

static void check_plan(const struct ferry_settings *settings, struct ferry_node *node)
{
    static const char remedy[] = "give card_devices adapters that are listed as active";

    if (node->plan_error.message[0])
        report(node, FERRY_FAULT, "adapter", remedy, "%s", node->plan_error.message);
    for (uint32_t i = 1;
         i < node->plan.count && ferry_fabric_choice_of(settings) == FERRY_USE_VERBS; i++) {
        const char *name = node->plan.adapters[i].name;

        if (!has_active_port(ferry_topology_adapter(&node->topology, name)))
            report(node, FERRY_FAULT, "adapter", remedy,
                   "card_devices names %s, which is absent or has no active port", name);
    }
}

static void check_fit(struct ferry_node *node)
{
    const struct ferry_fit *fit = &node->fit;

    if (fit->job.hosts && !fit->known)
        report(node, FERRY_MISSING, "fit", "ask on a node that can run ferryd, with its settings",
               "it is not known whether the job fits: %s", fit->error.message);
    for (size_t i = 0; fit->known && i < FERRY_NEED_COUNT; i++) {
        if (fit->needs[i] > fit->has[i])
            report(node, FERRY_FAULT, "fit", ferry_need_words[i].remedy,
                   "the job does not fit, for want of %s", ferry_need_words[i].name);
    }
}

enum ferry_exit ferry_doctor_diagnose(const struct ferry_settings *settings,
                                      struct ferry_node *node)
{
    enum ferry_exit status = FERRY_EXIT_PASS;

    node->problem_count = 0;
    check_bus(settings, node);
    check_libfabric(settings, node);
    check_mpi(node);
    check_locked_memory(settings, node);
    check_cards(node);
    check_adapters(settings, node);
    check_plan(settings, node);
    check_fit(node);
    if (node->topology.truncated)
        report(node, FERRY_NOTE, "listing", "see ibv_devinfo -v for the rest",
               "there are more adapters, ports, GIDs, partitions or cards than are listed");
    for (uint32_t i = 0; i < node->problem_count; i++) {
        if (node->problems[i].severity == FERRY_MISSING)
            return FERRY_EXIT_UNAVAILABLE;
        if (node->problems[i].severity == FERRY_FAULT)
            status = FERRY_EXIT_FINDING;
    }
    return status;
}
