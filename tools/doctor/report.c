/* A node, for people and for programs. */
#include <inttypes.h>

#include "os/build.h"
#include "tools/doctor/doctor.h"

enum {
    DOCTOR_FORMAT = 1
};

static const char *const severity_names[] = {"note", "fault", "missing"};

static const char *role_name(const struct ferry_node *node, const struct ferry_card_facts *card)
{
    return ferry_card_role(&node->topology, card, ferry_node_adapter_of(node, card)) ==
                   FERRY_ROLE_NEAR
               ? "near"
               : "far";
}

static void numa_text(int32_t numa_node, struct ferry_text *text)
{
    if (numa_node != FERRY_NUMA_UNKNOWN)
        ferry_text_printf(text, ", NUMA node %" PRId32, numa_node);
}

static void port_text(const struct ferry_port_facts *port, const struct ferry_fabric_trial *trial,
                      struct ferry_text *text)
{
    ferry_text_printf(text, "    port %u: %s, %s", port->number, port->state, port->link);
    if (port->rate[0])
        ferry_text_printf(text, ", %s", port->rate);
    if (port->lid)
        ferry_text_printf(text, ", LID %u", port->lid);
    if (trial->opened)
        ferry_text_printf(text, ", MTU %u", trial->mtu);
    ferry_text_add(text, "\n");
    for (uint32_t i = 0; i < port->gid_count; i++)
        ferry_text_printf(text, "      GID %u: %s%s%s\n", port->gids[i].index,
                          port->gids[i].address, port->gids[i].type[0] ? ", " : "",
                          port->gids[i].type);
    ferry_text_add(text, port->pkey_count ? "      partition keys:" : "      no partition keys");
    for (uint32_t i = 0; i < port->pkey_count; i++)
        ferry_text_printf(text, " 0x%04x", port->pkeys[i]);
    ferry_text_add(text, "\n");
}

static void adapters_text(const struct ferry_node *node, struct ferry_text *text)
{
    ferry_text_printf(text, "adapters:%s\n", node->topology.adapter_count ? "" : " none");
    for (uint32_t a = 0; a < node->topology.adapter_count; a++) {
        const struct ferry_adapter_facts *adapter = &node->topology.adapters[a];

        if (adapter->simulated[0])
            ferry_text_printf(text, "  %s: simulated by ferry exec, profile %s", adapter->name,
                              adapter->simulated);
        else
            ferry_text_printf(text, "  %s: %s", adapter->name,
                              adapter->software ? "emulated (soft-RoCE)" : "hardware");
        if (!adapter->software && adapter->firmware[0])
            ferry_text_printf(text, ", firmware %s", adapter->firmware);
        numa_text(adapter->numa_node, text);
        ferry_text_add(text, adapter == node->adapter ? ", chosen\n" : "\n");
        for (uint32_t p = 0; p < adapter->port_count; p++)
            port_text(&adapter->ports[p], &node->ports[a][p], text);
    }
}

static void cards_text(const struct ferry_node *node, struct ferry_text *text)
{
    static const char *const placements[] = {"on the same socket as", "on another socket than",
                                             "not known to share a socket with"};

    ferry_text_printf(text, "cards:%s\n", node->topology.card_count ? "" : " none");
    for (uint32_t i = 0; i < node->topology.card_count; i++) {
        const struct ferry_card_facts *card = &node->topology.cards[i];
        const struct ferry_adapter_facts *adapter = ferry_node_adapter_of(node, card);

        ferry_text_printf(text, "  %s: %s", card->name, card->state);
        numa_text(card->numa_node, text);
        if (adapter)
            ferry_text_printf(text, ", %s %s",
                              placements[ferry_card_placement(&node->topology, card, adapter)],
                              adapter->name);
        ferry_text_printf(text, ", role %s\n", role_name(node, card));
    }
}

static void scif_text(const struct ferry_node *node, struct ferry_text *text)
{
    if (!node->has_scif) {
        ferry_text_add(text, "SCIF: none\n");
        return;
    }
    ferry_text_printf(text, "SCIF: %s, from %s\n  nodes:",
                      node->scif.emulated ? "emulated (shim)" : "hardware", node->scif.library);
    for (uint32_t i = 0; i < node->scif.node_count; i++)
        ferry_text_printf(text, " %u%s", node->scif.nodes[i],
                          node->scif.nodes[i] == node->scif.self ? " (this one)" : "");
    ferry_text_add(text, "\n");
}

static void mpi_text(const struct ferry_mpi_facts *mpi, struct ferry_text *text)
{
    if (!mpi->probed)
        return;
    ferry_text_printf(
        text, "MPI: %s\n  provider: ", mpi->launcher[0] ? mpi->launcher : "no mpirun is on PATH");
    if (mpi->directory[0])
        ferry_text_printf(text, "%s, in %s\n", mpi->loads ? "usable" : "not usable",
                          mpi->directory);
    else
        ferry_text_add(text, "none\n");
}

static void amount_text(uint64_t amount, bool in_bytes, struct ferry_text *text)
{
    if (amount == UINT64_MAX)
        ferry_text_printf(text, " %16s", "no limit");
    else if (in_bytes)
        ferry_text_printf(text, " %12.1f MiB", (double)amount / (1 << 20));
    else
        ferry_text_printf(text, " %16" PRIu64, amount);
}

static void fit_text(const struct ferry_fit *fit, struct ferry_text *text)
{
    ferry_text_printf(text, "a job of %u x %u %s ranks, all connected to all:\n  %-22s %16s %16s\n",
                      fit->job.hosts, fit->job.ranks_per_host, fit->job.near ? "near" : "far", "",
                      "ferryd needs", "this node has");
    for (size_t i = 0; i < FERRY_NEED_COUNT; i++) {
        ferry_text_printf(text, "  %-22s", ferry_need_words[i].name);
        amount_text(fit->needs[i], ferry_need_words[i].in_bytes, text);
        amount_text(fit->has[i], ferry_need_words[i].in_bytes, text);
        ferry_text_add(text, "\n");
    }
}

void ferry_doctor_text(const struct ferry_node *node, struct ferry_text *text)
{
    uint32_t serious = 0;

    ferry_text_printf(text, "ferry %s on %s\n", ferry_build_id, node->host);
    adapters_text(node, text);
    ferry_text_printf(text, "libfabric providers:%s\n", node->provider_count ? "" : " none");
    for (uint32_t i = 0; i < node->provider_count; i++)
        ferry_text_printf(text, "  %s: %s\n", node->providers[i].device,
                          node->providers[i].opened ? "usable" : node->providers[i].error.message);
    mpi_text(&node->mpi, text);
    scif_text(node, text);
    cards_text(node, text);
    if (node->locked_memory_limit == UINT64_MAX)
        ferry_text_add(text, "locked-memory limit: none\n");
    else
        ferry_text_printf(text, "locked-memory limit: %" PRIu64 " KiB\n",
                          node->locked_memory_limit / 1024);
    if (node->fit.known)
        fit_text(&node->fit, text);
    for (uint32_t i = 0; i < node->problem_count; i++) {
        const struct ferry_problem *problem = &node->problems[i];

        serious += problem->severity != FERRY_NOTE;
        ferry_text_printf(text, "\n%s: %s\n  remedy: %s\n", severity_names[problem->severity],
                          problem->cause.message, problem->remedy);
    }
    ferry_text_printf(text, "\nto fix: %u; notes: %u\n", serious, node->problem_count - serious);
}

static json_t *numa_json(int32_t numa_node)
{
    return numa_node == FERRY_NUMA_UNKNOWN ? json_null() : json_integer(numa_node);
}

static json_t *port_json(const struct ferry_port_facts *port,
                         const struct ferry_fabric_trial *trial)
{
    json_t *gids = json_array();
    json_t *pkeys = json_array();

    for (uint32_t i = 0; i < port->gid_count; i++)
        json_array_append_new(gids, json_pack("{si so so}", "index", (int)port->gids[i].index,
                                              "gid", ferry_json_string(port->gids[i].address),
                                              "type", ferry_json_string(port->gids[i].type)));
    for (uint32_t i = 0; i < port->pkey_count; i++)
        json_array_append_new(pkeys, json_integer(port->pkeys[i]));
    return json_pack("{si so so so si so so so}", "port", (int)port->number, "state",
                     ferry_json_string(port->state), "link", ferry_json_string(port->link), "rate",
                     ferry_json_string(port->rate), "lid", (int)port->lid, "mtu",
                     trial->opened ? json_integer(trial->mtu) : json_null(), "gids", gids, "pkeys",
                     pkeys);
}

static json_t *adapters_json(const struct ferry_node *node)
{
    json_t *adapters = json_array();

    for (uint32_t a = 0; a < node->topology.adapter_count; a++) {
        const struct ferry_adapter_facts *adapter = &node->topology.adapters[a];
        json_t *ports = json_array();

        for (uint32_t p = 0; p < adapter->port_count; p++)
            json_array_append_new(ports, port_json(&adapter->ports[p], &node->ports[a][p]));
        json_array_append_new(
            adapters, json_pack("{so sb sb sb so so so}", "name", ferry_json_string(adapter->name),
                                "simulated", adapter->simulated[0] != 0, "emulated",
                                adapter->software, "chosen", adapter == node->adapter, "firmware",
                                ferry_json_string(adapter->firmware), "numa_node",
                                numa_json(adapter->numa_node), "ports", ports));
    }
    return adapters;
}

static json_t *providers_json(const struct ferry_node *node)
{
    json_t *providers = json_array();

    for (uint32_t i = 0; i < node->provider_count; i++) {
        const struct ferry_fabric_trial *trial = &node->providers[i];

        json_array_append_new(
            providers,
            json_pack("{so sb so}", "name", ferry_json_string(trial->device), "usable",
                      trial->opened, "reason",
                      trial->opened ? json_null() : ferry_json_string(trial->error.message)));
    }
    return providers;
}

static json_t *scif_json(const struct ferry_node *node)
{
    json_t *nodes;

    if (!node->has_scif)
        return json_null();
    nodes = json_array();
    for (uint32_t i = 0; i < node->scif.node_count; i++)
        json_array_append_new(nodes, json_integer(node->scif.nodes[i]));
    return json_pack("{sb so si so}", "emulated", node->scif.emulated, "library",
                     ferry_json_string(node->scif.library), "self", node->scif.self, "nodes",
                     nodes);
}

static json_t *cards_json(const struct ferry_node *node)
{
    json_t *cards = json_array();

    for (uint32_t i = 0; i < node->topology.card_count; i++) {
        const struct ferry_card_facts *card = &node->topology.cards[i];
        const struct ferry_adapter_facts *adapter = ferry_node_adapter_of(node, card);
        const enum ferry_card_placement placement =
            ferry_card_placement(&node->topology, card, adapter);
        json_t *shares = placement == FERRY_PLACED_UNKNOWN
                             ? json_null()
                             : json_boolean(placement == FERRY_PLACED_TOGETHER);

        json_array_append_new(
            cards,
            json_pack("{so so so so ss so}", "name", ferry_json_string(card->name), "state",
                      ferry_json_string(card->state), "numa_node", numa_json(card->numa_node),
                      "shares_socket", shares, "role", role_name(node, card), "adapter",
                      adapter ? ferry_json_string(adapter->name) : json_null()));
    }
    return cards;
}

static json_t *problems_json(const struct ferry_node *node)
{
    json_t *problems = json_array();

    for (uint32_t i = 0; i < node->problem_count; i++) {
        const struct ferry_problem *problem = &node->problems[i];

        json_array_append_new(problems, json_pack("{ss ss so ss}", "severity",
                                                  severity_names[problem->severity], "subject",
                                                  problem->subject, "message",
                                                  ferry_json_string(problem->cause.message),
                                                  "remedy", problem->remedy));
    }
    return problems;
}

static json_t *limit_json(uint64_t limit)
{
    return limit == UINT64_MAX ? json_null() : ferry_json_number(limit);
}

static json_t *fit_json(const struct ferry_fit *fit)
{
    if (!fit->known)
        return json_null();

    json_t *object = json_pack("{si si ss so}", "hosts", (int)fit->job.hosts, "ranks_per_host",
                               (int)fit->job.ranks_per_host, "role", fit->job.near ? "near" : "far",
                               "allocated", ferry_json_number(fit->allocated));

    for (size_t i = 0; i < FERRY_NEED_COUNT; i++)
        json_object_set_new(object, ferry_need_words[i].key,
                            json_pack("{so so}", "needs", ferry_json_number(fit->needs[i]), "has",
                                      limit_json(fit->has[i])));
    return object;
}

static json_t *mpi_json(const struct ferry_mpi_facts *mpi)
{
    if (!mpi->probed)
        return json_null();
    return json_pack(
        "{so so sb}", "launcher", mpi->launcher[0] ? ferry_json_string(mpi->launcher) : json_null(),
        "provider_path", mpi->directory[0] ? ferry_json_string(mpi->directory) : json_null(),
        "usable", mpi->loads);
}

json_t *ferry_doctor_json(const struct ferry_node *node)
{
    return json_pack("{si ss so so so so so so so so so}", "format", DOCTOR_FORMAT, "build",
                     ferry_build_id, "host", ferry_json_string(node->host), "adapters",
                     adapters_json(node), "providers", providers_json(node), "mpi",
                     mpi_json(&node->mpi), "scif", scif_json(node), "cards", cards_json(node),
                     "locked_memory_limit", limit_json(node->locked_memory_limit), "fit",
                     fit_json(&node->fit), "problems", problems_json(node));
}
