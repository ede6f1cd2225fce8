/* What a node finds out by itself. Each runs in a process of its own, so that a crash or a hang is
 * only a result, and so that the agent never starts libfabric. */
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "harness/conformance/fabric_suite.h"
#include "harness/conformance/scif_rig.h"
#include "harness/judge.h"
#include "harness/output/verdict.h"
#include "harness/scenario_file.h"
#include "os/memory.h"
#include "runtime/devices.h"
#include "tools/doctor/doctor.h"
#include "tools/run/replay.h"
#include "tools/stat/client.h"
#include "tools/validate/bench_work.h"
#include "tools/validate/control.h"
#include "tools/validate/work.h"
#include "util/list.h"

static json_t *failure(const struct ferry_error *error)
{
    return json_pack("{so}", "error", ferry_json_string(error->message));
}

static json_t *describe_fabric(const struct ferry_fabric_trial *trial, const char *name,
                               const char *kind, bool hardware)
{
    if (!trial->opened)
        return failure(&trial->error);
    return json_pack("{ss so ss sb}", "name", name, "device", ferry_json_string(trial->device),
                     "kind", kind, "hardware", hardware);
}

static bool is_simulated(const struct ferry_node *node)
{
    return node->adapter && node->adapter->simulated[0];
}

static json_t *describe_ofi(const struct ferry_node *node, const char *provider, bool soft_adapter)
{
    static const char *const in_software[] = {"", "tcp", "net", "sockets", "udp", "shm"};

    for (size_t i = 0; i < FERRY_COUNT_OF(in_software); i++) {
        if (strcmp(provider, in_software[i]) == 0)
            return describe_fabric(&node->ofi, "ofi", "libfabric in software", false);
    }
    if (is_simulated(node))
        return describe_fabric(&node->ofi, "ofi", "libfabric on a simulated adapter", false);
    return describe_fabric(&node->ofi, "ofi",
                           soft_adapter ? "libfabric on soft-RoCE" : "libfabric on an adapter",
                           !soft_adapter);
}

static json_t *describe_bus(const struct ferry_node *node)
{
    if (!node->has_scif)
        return failure(&node->scif_error);
    return json_pack("{ss sb si}", "name", node->scif.emulated ? "shim" : "scif", "hardware",
                     !node->scif.emulated, "cards", (int)node->scif.node_count - 1);
}

static json_t *probe(const struct ferry_settings *settings)
{
    static struct ferry_node node;
    struct utsname system = {.release = ""};

    uname(&system);
    ferry_doctor_probe(settings, NULL, NULL, &node);
    ferry_doctor_diagnose(settings, &node);
    const bool soft = node.adapter && node.adapter->software;
    const char *emulation = is_simulated(&node) ? "a simulated adapter" : "soft-RoCE";

    return json_pack("{so so so so so}", "kernel", ferry_json_string(system.release), "verbs",
                     describe_fabric(&node.verbs, "verbs", soft ? emulation : "an adapter", !soft),
                     "ofi", describe_ofi(&node, settings->provider, soft), "bus",
                     describe_bus(&node), "doctor", ferry_doctor_json(&node));
}

struct fabric_rig {
    struct ferry_fabric_rig base;
    const struct ferry_settings *settings;
};

static int open_fabric(struct ferry_fabric_rig *rig, unsigned side, struct ferry_fabric **fabric,
                       struct ferry_error *error)
{
    (void)side;
    return ferry_open_fabric(FERRY_CONTAINER(rig, struct fabric_rig, base)->settings, fabric,
                             error);
}

static void run_suite(const struct ferry_settings *settings, bool of_bus, int socket)
{
    static const char *const verdicts[] = {[FERRY_CASE_PASSED] = "pass",
                                           [FERRY_CASE_FAILED] = "finding",
                                           [FERRY_CASE_SKIPPED] = "skipped"};
    struct fabric_rig fabric = {{.open = open_fabric}, settings};
    struct ferry_scif_rig bus;

    fabric.base.traits = ferry_fabric_traits(ferry_fabric_name_of(settings));
    ferry_fabric_rig_use_real_time(&fabric.base);
    ferry_scif_rig_init(&bus, ferry_scif_choice_of(settings));
    for (size_t i = 0; i < (of_bus ? ferry_bus_suite_size() : ferry_fabric_suite_size()); i++) {
        const char *name = of_bus ? ferry_bus_suite_name(i) : ferry_fabric_suite_name(i);
        struct ferry_case_result result;

        ferry_control_answer(socket, json_pack("{ss}", "name", name));
        if (of_bus)
            ferry_bus_suite_run(i, &bus.base, &result);
        else
            ferry_fabric_suite_run(i, &fabric.base, &result);
        ferry_control_answer(socket, json_pack("{ss ss so}", "name", name, "verdict",
                                               verdicts[result.verdict], "message",
                                               ferry_json_string(result.message)));
    }
}

static json_t *replay(const struct ferry_settings *settings, const json_t *order)
{
    const char *name = ferry_member_text(order, "name");
    struct ferry_scenario scenario;
    struct ferry_result result = {.seed = 0};
    struct ferry_text text = {0};
    struct ferry_error error;

    ferry_text_add(&text, ferry_member_text(order, "scenario"));
    int status = ferry_scenario_parse(name, &text, NULL, &scenario, &error);

    ferry_text_free(&text);
    if (status)
        return failure(&error);
    status = ferry_replay_launch(settings, &scenario, NULL, &result, &error);
    if (!status)
        ferry_judge_run(&scenario, &result);
    json_t *outcome = status
                          ? failure(&error)
                          : ferry_verdict_json(&result, name, ferry_member_text(order, "replay"));

    ferry_result_free(&result);
    ferry_scenario_free(&scenario);
    return outcome;
}

static json_t *ask_ferryd(const struct ferry_settings *settings)
{
    struct ferry_place place;
    struct ferry_error error;
    json_t *state = ferry_stat_locate(settings, &place, &error)
                        ? NULL
                        : ferry_stat_fetch(&place, FERRY_STATE_WHOLE, &error);

    return state ? state : failure(&error);
}

int ferry_task_do(const struct ferry_settings *settings, const json_t *order, int socket)
{
    if (ferry_member_is(order, "work", "probe"))
        ferry_control_answer(socket, probe(settings));
    else if (ferry_member_is(order, "work", "replay"))
        ferry_control_answer(socket, replay(settings, order));
    else if (ferry_member_is(order, "work", "ferryd"))
        ferry_control_answer(socket, ask_ferryd(settings));
    else if (ferry_member_is(order, "work", "bench"))
        ferry_bench_job_do(settings, order, socket);
    else
        run_suite(settings, ferry_member_is(order, "work", "bus"), socket);
    return FERRY_EXIT_PASS;
}
