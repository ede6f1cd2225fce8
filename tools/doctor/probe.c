/* Gathers the facts. */
#include <string.h>
#include <unistd.h>

#include "os/locked_memory.h"
#include "runtime/devices.h"
#include "tools/doctor/doctor.h"
#if FERRY_HAS_OFI
#include "backends/ofi/ofi_fabric.h"
#endif

static void try_fabric(struct ferry_settings *settings, enum ferry_fabric_choice choice,
                       struct ferry_fabric_trial *trial)
{
    struct ferry_fabric *fabric;

    settings->fabric = choice;
    trial->tried = true;
    trial->opened = ferry_open_fabric(settings, &fabric, &trial->error) == 0;
    if (!trial->opened)
        return;
    ferry_string_copy(trial->device, sizeof(trial->device), fabric->device);
    trial->mtu = fabric->limits.mtu;
    fabric->ops->close(fabric);
}

/* Only opening a port shows its MTU, and that this user can use it. */
static void try_ports(struct ferry_node *node)
{
    struct ferry_settings settings;

    ferry_settings_init(&settings);
    for (uint32_t a = 0; a < node->topology.adapter_count; a++) {
        const struct ferry_adapter_facts *adapter = &node->topology.adapters[a];

        ferry_string_copy(settings.device, sizeof(settings.device), adapter->name);
        for (uint32_t p = 0; p < adapter->port_count; p++) {
            settings.port = adapter->ports[p].number;
            if (ferry_port_is_active(&adapter->ports[p]))
                try_fabric(&settings, FERRY_USE_VERBS, &node->ports[a][p]);
        }
    }
}

static void try_providers(struct ferry_node *node)
{
    struct ferry_text names = {0};
    struct ferry_settings settings;
    char *rest = NULL;

#if FERRY_HAS_OFI
    ferry_ofi_list_providers(&names, NULL);
#endif
    ferry_settings_init(&settings);
    for (const char *name = names.bytes ? strtok_r(names.bytes, "\n", &rest) : NULL;
         name && node->provider_count < FERRY_PROVIDERS_MAX; name = strtok_r(NULL, "\n", &rest)) {
        struct ferry_fabric_trial *trial = &node->providers[node->provider_count++];

        ferry_string_copy(settings.provider, sizeof(settings.provider), name);
        ferry_string_copy(trial->device, sizeof(trial->device), name);
        try_fabric(&settings, FERRY_USE_OFI, trial);
    }
    ferry_text_free(&names);
}

void ferry_doctor_probe(const struct ferry_settings *settings, const char *sysfs,
                        const struct ferry_job_size *job, struct ferry_node *node)
{
    const bool uses_ofi = ferry_fabric_choice_of(settings) == FERRY_USE_OFI;
    struct ferry_settings chosen = *settings;

    memset(node, 0, sizeof(*node));
    gethostname(node->host, sizeof(node->host) - 1);
    ferry_topology_read(sysfs ? sysfs : "/sys", &node->topology);
    node->adapter = ferry_topology_adapter(&node->topology, settings->device);
    (void)ferry_adapter_plan_make(settings, &node->topology, &node->plan, &node->plan_error);
    if (job) {
        node->fit.job = *job;
        ferry_fit_work_out(settings, &node->topology, &node->plan, &node->fit);
    }

    /* `device` means something to one of the two fabrics only. */
    if (uses_ofi) {
        try_fabric(&chosen, FERRY_USE_OFI, &node->ofi);
        chosen.device[0] = '\0';
    }
    if (!sysfs) {
        try_ports(node);
        try_fabric(&chosen, FERRY_USE_VERBS, &node->verbs);
    }
    if (!uses_ofi) {
        chosen.device[0] = '\0';
        try_fabric(&chosen, FERRY_USE_OFI, &node->ofi);
    }
    try_providers(node);

    node->has_scif =
        ferry_scif_probe(ferry_scif_choice_of(settings), &node->scif, &node->scif_error) == 0;
    node->locked_memory_limit = ferry_locked_memory_limit();
    node->privileged = geteuid() == 0;
}
