/* What each node does by itself, all of them at once: its probe and the conformance suites. */
#include <stdio.h>
#include <string.h>

#include "os/clock.h"
#include "os/memory.h"
#include "os/text.h"
#include "runtime/devices.h"
#include "tools/validate/leader.h"

/* Well past the deadlines within a case. */
#define TASK_PATIENCE_NS (120 * FERRY_SECOND)

enum {
    EMULATED_CARDS = 2
};

static bool has_error(const json_t *object)
{
    return json_object_get(object, "error") != NULL;
}

/* If one node has an adapter, the others' lack of one is a fault, and no reason to use TCP. */
static const char *choose_fabric(struct ferry_leader *leader, json_t *const *probes)
{
    const struct ferry_settings *given = &leader->validation->settings;
    struct ferry_node_set *node_set = &leader->node_set;
    const bool asked =
        given->fabric != FERRY_USE_ANY_FABRIC || given->provider[0] || given->device[0];
    enum ferry_fabric_choice choice = asked ? ferry_fabric_choice_of(given) : FERRY_USE_OFI;

    for (uint32_t i = 0; i < node_set->size && !asked; i++) {
        if (json_object_get(json_object_get(probes[i], "verbs"), "name"))
            choice = FERRY_USE_VERBS;
    }
    for (uint32_t i = 0; i < node_set->size; i++)
        node_set->nodes[i].settings.fabric = choice;
    if (asked)
        return "as asked";
    return choice == FERRY_USE_VERBS ? "chosen because an adapter is there"
                                     : "chosen because no node has an adapter that works";
}

/* libfabric's tcp takes loopback unless it is told otherwise. The network that reaches node 0 is
 * one that the user has chosen to trust. */
static void choose_addresses(struct ferry_node_set *node_set)
{
    struct ferry_socket_address leaders = {"", 0};
    struct ferry_socket_address address;

    for (uint32_t i = 0; i < node_set->size; i++) {
        if (ferry_socket_name(node_set->nodes[i].line.channel.input, false, &address) == 0 &&
            !ferry_socket_is_loopback(&address))
            leaders = address;
    }
    for (uint32_t i = 0; i < node_set->size && leaders.host[0]; i++) {
        struct ferry_settings *settings = &node_set->nodes[i].settings;

        if (settings->fabric != FERRY_USE_OFI || settings->bind_address[0] || settings->device[0] ||
            ferry_string_starts_with(settings->provider, "verbs") ||
            ferry_socket_name(node_set->nodes[i].line.channel.input, true, &address) != 0)
            continue;
        ferry_string_copy(settings->bind_address, sizeof(settings->bind_address),
                          ferry_socket_is_loopback(&address) ? leaders.host : address.host);
    }
}

static void take_probe(struct ferry_leader *leader, uint32_t number, const json_t *probe)
{
    struct ferry_node_set_node *node = &leader->node_set.nodes[number];
    json_t *entry = ferry_report_node(leader->node_set.report, number);
    json_t *bus = json_object_get(probe, "bus");
    const uint32_t found = (uint32_t)ferry_member_count(bus, "cards");

    node->real_bus = ferry_member_flag(bus, "hardware");
    node->cards = leader->validation->cards ? leader->validation->cards : found ? found : 1;
    if (!node->real_bus && !leader->validation->cards && !leader->validation->uses_ferryd)
        node->cards = EMULATED_CARDS;
    if (!node->real_bus && !has_error(bus))
        json_object_set_new(bus, "cards", json_integer(node->cards));
    json_object_set(entry, "kernel", json_object_get(probe, "kernel"));
    json_object_set(entry, "fabric", json_object_get(probe, ferry_fabric_name_of(&node->settings)));
    json_object_set(entry, "bus", bus);
    json_object_set(entry, "doctor", json_object_get(probe, "doctor"));
}

/* --fabric, --provider and --bus shim each say that this is a rehearsal. */
static const char *find_unasked_emulation(const struct ferry_settings *given, const json_t *entry)
{
    if (given->fabric != FERRY_USE_ANY_FABRIC || given->provider[0] || given->bus == FERRY_USE_SHIM)
        return NULL;
    if (!ferry_member_flag(json_object_get(entry, "fabric"), "hardware"))
        return "it has no real adapter that works; to rehearse on emulation, say so with --fabric, "
               "--provider or --bus shim";
    if (!ferry_member_flag(json_object_get(entry, "bus"), "hardware"))
        return "it has no real SCIF; to check the adapter with an emulated bus, say so with --bus "
               "shim";
    return NULL;
}

static void judge_node(struct ferry_leader *leader, uint32_t number, const json_t *probe)
{
    const json_t *entry = ferry_report_node(leader->node_set.report, number);
    const json_t *doctor = json_object_get(entry, "doctor");
    const json_t *needs[] = {json_object_get(entry, "bus"), json_object_get(entry, "fabric"),
                             probe};
    const struct ferry_placement placement = {{number}, 1};
    struct ferry_check check = {"nodes",          "doctor", &placement, "pass",
                                "nothing to fix", NULL,     NULL};
    struct ferry_text detail = {0};

    for (size_t i = 0; i < ferry_member_size(doctor, "problems"); i++) {
        const json_t *problem = ferry_member_item(doctor, "problems", i);

        ferry_text_printf(&detail, "%s: %s\n  remedy: %s\n", ferry_member_text(problem, "severity"),
                          ferry_member_text(problem, "message"),
                          ferry_member_text(problem, "remedy"));
        if (ferry_member_is(problem, "severity", "fault")) {
            check.verdict = "finding";
            check.message = ferry_member_text(problem, "message");
        }
    }
    const char *emulation = find_unasked_emulation(&leader->validation->settings, entry);

    if (emulation) {
        check.verdict = "unavailable";
        check.message = emulation;
    }
    for (size_t i = 0; i < FERRY_COUNT_OF(needs); i++) {
        if (has_error(needs[i])) {
            check.verdict = "unavailable";
            check.message = ferry_member_text(needs[i], "error");
        }
    }
    check.detail = ferry_text_string(&detail);
    ferry_leader_record(leader, &check);
    ferry_text_free(&detail);
}

static uint32_t count_hardware(const struct ferry_node_set *node_set, const char *what)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < node_set->size; i++)
        count += ferry_member_flag(json_object_get(ferry_report_node(node_set->report, i), what),
                                   "hardware");
    return count;
}

static uint32_t count_machines(const struct ferry_node_set *node_set)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < node_set->size; i++) {
        uint32_t first = 0;

        while (strcmp(node_set->nodes[first].host, node_set->nodes[i].host) != 0)
            first++;
        count += first == i;
    }
    return count;
}

static void record_ground(struct ferry_leader *leader, const char *reason)
{
    const struct ferry_validation *validation = leader->validation;
    struct ferry_node_set *node_set = &leader->node_set;
    const uint32_t adapters = count_hardware(node_set, "fabric");
    const uint32_t buses = count_hardware(node_set, "bus");
    const uint32_t machines = count_machines(node_set);
    const bool hardware = adapters == node_set->size && buses == node_set->size;
    struct ferry_text words = {0};

    if (adapters || buses)
        ferry_text_printf(&words, "%s: of %u nodes, %u have a real adapter and %u real SCIF",
                          hardware ? "hardware" : "part emulation", node_set->size, adapters,
                          buses);
    else
        ferry_text_printf(&words, "emulation only: %s, %s",
                          ferry_report_fabric(ferry_report_node(node_set->report, 0)).text,
                          ferry_report_bus(ferry_report_node(node_set->report, 0)).text);
    ferry_text_printf(&words, "; %u machine%s; %s; %s", machines, machines == 1 ? "" : "s",
                      validation->rank_command ? "cards' ranks started by --rank-command"
                                               : "all ranks on the hosts",
                      validation->uses_ferryd ? "the running ferryd" : "proxies of its own");
    ferry_node_set_record(node_set, "",
                          json_pack("{ss ss sb so sO}", "fabric",
                                    ferry_fabric_name_of(&node_set->nodes[0].settings),
                                    "fabric_reason", reason, "emulated", !hardware, "ran_on",
                                    ferry_json_string(ferry_text_string(&words)), "nodes",
                                    json_object_get(node_set->report, "nodes")));
    ferry_text_free(&words);
}

static void ask_all(struct ferry_node_set *node_set, const char *work, json_t **answers)
{
    struct ferry_process *processes[FERRY_NODES_MAX];
    const uint32_t size = node_set->size;

    for (uint32_t i = 0; i < size; i++)
        processes[i] = ferry_node_set_ask(node_set, i, work, json_object());
    for (uint32_t i = 0; i < size; i++)
        answers[i] = ferry_node_set_collect(node_set, processes[i], TASK_PATIENCE_NS);
}

void ferry_leader_survey(struct ferry_leader *leader)
{
    struct ferry_node_set *node_set = &leader->node_set;
    json_t *answers[FERRY_NODES_MAX] = {NULL};
    json_t *probes[FERRY_NODES_MAX] = {NULL};

    ferry_leader_begin(leader, "probing the nodes");
    ask_all(node_set, "probe", answers);
    for (uint32_t i = 0; i < node_set->size; i++)
        probes[i] = json_array_get(answers[i], json_array_size(answers[i]) - 1);
    if (ferry_node_set_is_whole(node_set)) {
        const char *reason = choose_fabric(leader, probes);

        choose_addresses(node_set);
        for (uint32_t i = 0; i < node_set->size; i++)
            take_probe(leader, i, probes[i]);
        record_ground(leader, reason);
        for (uint32_t i = 0; i < node_set->size; i++)
            judge_node(leader, i, probes[i]);
    }
    for (uint32_t i = 0; i < node_set->size; i++)
        json_decref(answers[i]);
}

static void judge_suite(struct ferry_leader *leader, uint32_t node, const char *name,
                        const json_t *answers)
{
    const struct ferry_placement placement = {{node}, 1};
    const char *running = "";
    struct ferry_text detail = {0};
    struct ferry_error message;
    uint32_t passed = 0;
    uint32_t failed = 0;
    uint32_t skipped = 0;

    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *answer = json_array_get(answers, i);
        const bool skip = ferry_member_is(answer, "verdict", "skipped");

        if (!has_error(answer))
            running = ferry_member_text(answer, "name");
        passed += ferry_member_is(answer, "verdict", "pass");
        skipped += skip;
        if (skip || has_error(answer) || ferry_member_is(answer, "verdict", "finding")) {
            failed += !skip;
            ferry_text_printf(&detail, "%s %s: %s\n", skip ? "skipped" : "FAILED", running,
                              ferry_member_text(answer, has_error(answer) ? "error" : "message"));
        }
    }
    ferry_fail(&message, 0, "%u cases passed, %u failed, %u skipped", passed, failed, skipped);
    const char *clean = passed ? "pass" : "untested";

    ferry_leader_record(leader,
                        &(struct ferry_check){ferry_part_names[FERRY_PART_CONFORMANCE], name,
                                              &placement, failed ? "finding" : clean,
                                              message.message, ferry_text_string(&detail), NULL});
    ferry_text_free(&detail);
}

void ferry_leader_check_conformance(struct ferry_leader *leader)
{
    static const char *const suites[][2] = {{"fabric", "fabric conformance"},
                                            {"bus", "bus conformance"}};
    json_t *answers[FERRY_NODES_MAX] = {NULL};

    for (size_t suite = 0; suite < FERRY_COUNT_OF(suites) && ferry_leader_goes_on(leader);
         suite++) {
        ferry_leader_begin(leader, "%s", suites[suite][1]);
        ask_all(&leader->node_set, suites[suite][0], answers);
        for (uint32_t i = 0; i < leader->node_set.size; i++) {
            judge_suite(leader, i, suites[suite][1], answers[i]);
            json_decref(answers[i]);
        }
    }
}
