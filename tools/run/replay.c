#include "tools/run/replay.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/launch/launch.h"
#include "harness/order/gate.h"
#include "sim/sim.h"
#include "tools/run/child.h"
#include "tools/run/rehearsal.h"
#include "util/list.h"

/* Each process has its own copy, and so its own gate. */
struct forcing {
    struct ferry_actor_hooks hooks;
    const struct ferry_scenario *scenario;
    struct ferry_script *script;
    struct ferry_gate *gate;
};

static void wrap(struct ferry_actor_hooks *hooks, struct ferry_actor actor,
                 struct ferry_layer_devices *devices)
{
    struct forcing *forcing = FERRY_CONTAINER(hooks, struct forcing, hooks);

    if (actor.proxy && ferry_gate_open(forcing->script, actor.number,
                                       ferry_scenario_device(forcing->scenario, actor.number),
                                       devices->fabric, devices->bus, &forcing->gate))
        forcing->script->abandoned = true;
}

static void turn(struct ferry_actor_hooks *hooks, struct ferry_actor actor,
                 const struct ferry_core *core, uint64_t now_ns, uint64_t *wake_ns)
{
    const struct forcing *forcing = FERRY_CONTAINER(hooks, struct forcing, hooks);

    (void)actor;
    if (forcing->gate)
        ferry_gate_turn(forcing->gate, core, now_ns, wake_ns);
}

static bool is(const struct ferry_departure *departure, const char *pattern)
{
    return fnmatch(pattern, departure->name, 0) == 0;
}

/* As in the simulator, only what [order] lists goes wrong, though it strikes when it will. */
void ferry_replay_take_faults(struct ferry_scenario *scenario)
{
    const struct ferry_faults given = scenario->faults;
    struct ferry_faults *faults = &scenario->faults;

    *faults = (struct ferry_faults){.deregistrations = given.deregistrations,
                                    .disconnects = given.disconnects,
                                    .bad_keys = given.bad_keys,
                                    .short_receives = given.short_receives};
    for (uint32_t i = 0; i < scenario->order_count && i < FERRY_FAULT_COUNT_MAX; i++) {
        const struct ferry_departure *departure = &scenario->order[i];

        faults->link_breaks += is(departure, "link_break.*");
        faults->rank_crashes += is(departure, "crash.rank*");
        faults->proxy_crashes += is(departure, "crash.proxy*");
        faults->rank_stops += is(departure, "stop.rank*") && departure->number;
        faults->rank_hangs += is(departure, "stop.*") && !departure->number;
    }
}

/* Appends what the script does not cover, if there is any such thing. */
static bool name_uncovered(const struct ferry_scenario *scenario, struct ferry_text *text)
{
    for (uint32_t i = 0; i < scenario->order_count; i++) {
        const struct ferry_departure *departure = &scenario->order[i];

        if (!ferry_departure_can_be_forced(departure->name)) {
            ferry_text_printf(text, "the entry %s", departure->name);
            return true;
        }
    }
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        if (scenario->operations[i].op == FERRY_OP_MESSAGE_SEND) {
            ferry_text_add(text, "tagged messages");
            return true;
        }
    }
    for (uint32_t rank = 0; rank < ferry_scenario_ranks(scenario); rank++) {
        if (ferry_scenario_role_of(scenario, rank) != FERRY_ROLE_FAR) {
            ferry_text_printf(text, "the core that rank %u embeds", rank);
            return true;
        }
    }
    return false;
}

static void judge_script(const struct ferry_scenario *scenario, const struct ferry_script *script,
                         const char *obstacle, struct ferry_result *result)
{
    struct ferry_text uncovered = {0};
    struct ferry_text note = {0};
    const uint32_t taken = script->next;

    ferry_text_printf(&note, "the proxies took %u of %u inputs in the simulator's order", taken,
                      script->count);
    if (taken < script->count) {
        ferry_text_add(&note,
                       script->abandoned ? "; this never came: " : "; the run ended before ");
        ferry_step_describe(&script->steps[script->abandoned ? script->missed : taken], &note);
    } else if (obstacle) {
        ferry_text_printf(&note, "; forcing stops at %s", obstacle);
    } else if (name_uncovered(scenario, &uncovered)) {
        ferry_text_printf(&note, "; %s cannot be forced on real processes",
                          ferry_text_string(&uncovered));
    } else {
        result->order.reached = true;
    }
    ferry_string_copy(result->order.note, sizeof(result->order.note), ferry_text_string(&note));
    ferry_text_free(&uncovered);
    ferry_text_free(&note);
}

void ferry_replay_note_unforced(struct ferry_result *result, const char *condition)
{
    if (ferry_result_passed(result))
        (void)snprintf(result->order.note, sizeof(result->order.note),
                       "real processes are held to an order %s", condition);
}

int ferry_replay_launch(const struct ferry_settings *settings,
                        const struct ferry_scenario *scenario, struct ferry_progress *progress,
                        struct ferry_result *result, struct ferry_error *error)
{
    struct ferry_launch_options options = {.conduct.progress = progress};

    if (scenario->schedule.policy != FERRY_POLICY_LISTED) {
        const int status = ferry_launch(settings, scenario, &options, result, error);

        if (!status && scenario->order_count)
            ferry_replay_note_unforced(result, "only with policy = listed, and no drawn fault");
        return status;
    }

    struct ferry_scenario real;
    struct ferry_script *script = ferry_shared_allocate(sizeof(*script));
    struct forcing forcing = {{wrap, turn}, &real, script, NULL};
    const char *obstacle = NULL;

    options.hooks = &forcing.hooks;
    if (!script || ferry_scenario_copy(scenario, &real)) {
        ferry_shared_free(script, sizeof(*script));
        return ferry_fail(error, -ENOMEM, "out of memory");
    }
    int status = ferry_rehearse(&real, script, &obstacle, error);
    ferry_replay_take_faults(&real);
    if (!status)
        status = ferry_launch(settings, &real, &options, result, error);
    if (!status && ferry_result_passed(result))
        judge_script(scenario, script, obstacle, result);
    ferry_scenario_free(&real);
    ferry_shared_free(script, sizeof(*script));
    return status;
}

/* A copy of [order], sorted, in which a number says whether the entry has been met. */
struct checklist {
    struct ferry_sim_observer observer;
    struct ferry_scenario copy;
};

static int compare_names(const void *left, const void *right)
{
    return strcmp(left, right); /* A departure begins with its name. */
}

static void mark(struct ferry_sim_observer *observer, const char *name, bool met)
{
    const struct checklist *list = FERRY_CONTAINER(observer, struct checklist, observer);
    struct ferry_departure *entry =
        bsearch(name, list->copy.order, list->copy.order_count, sizeof(*entry), compare_names);

    if (entry)
        entry->number = met;
}

static void tick(struct ferry_sim_observer *observer, const char *name, uint64_t number)
{
    (void)number;
    mark(observer, name, true);
}

static void untick(struct ferry_sim_observer *observer, const char *name)
{
    mark(observer, name, false);
}

void ferry_replay_judge(const struct ferry_scenario *scenario, struct ferry_result *result)
{
    struct checklist list = {
        .observer = {.departure = tick, .only_listed = true, .missed = untick}};
    const struct ferry_sim_options options = {.observer = &list.observer, .brief = true};
    const uint32_t count = scenario->order_count;
    struct ferry_result again = {.seed = 0};
    struct ferry_text note = {0};
    const char *missed = NULL;
    uint32_t met = 0;

    if ((scenario->schedule.policy != FERRY_POLICY_LISTED && !count) ||
        ferry_scenario_copy(scenario, &list.copy))
        return;
    for (uint32_t i = 0; i < count; i++)
        list.copy.order[i].number = 0;
    if (count) {
        qsort(list.copy.order, count, sizeof(*list.copy.order), compare_names);
        ferry_sim_run(scenario, &options, &again);
    }
    for (uint32_t i = 0; i < count; i++) {
        met += list.copy.order[i].number != 0;
        missed = missed || list.copy.order[i].number ? missed : list.copy.order[i].name;
    }
    if (count)
        ferry_text_printf(&note, "%u of %u entries of [order] took effect", met, count);
    else
        ferry_text_add(&note, "everything happened in order, as listed");
    if (missed)
        ferry_text_printf(&note, "; %s matched nothing", missed);
    result->order.reached = !missed;
    result->order.begun = met != 0;
    ferry_string_copy(result->order.note, sizeof(result->order.note), ferry_text_string(&note));
    ferry_text_free(&note);
    ferry_result_free(&again);
    ferry_scenario_free(&list.copy);
}
