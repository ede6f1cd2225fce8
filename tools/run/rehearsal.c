#include "tools/run/rehearsal.h"

#include <errno.h>

#include "os/clock.h"
#include "tools/run/trial.h"
#include "util/list.h"

#define KEEPALIVE_NS (60 * FERRY_SECOND)
#define TIMEOUT_LEAST_NS (5 * FERRY_SECOND)

/* Notes what one proxy takes in, by replacing the operation tables of its devices. */
struct tap {
    struct ferry_visitor visitor;
    struct ferry_fabric_ops fabric_ops;
    struct ferry_bus_ops bus_ops;
    const struct ferry_fabric_ops *fabric_below;
    const struct ferry_bus_ops *bus_below;
    struct rehearsal *rehearsal;
    const struct ferry_core *core;
    uint32_t host;
};

/* In shared memory, since a broken core may kill the process that it is rehearsed in. */
struct rehearsal {
    struct ferry_runner runner;
    struct ferry_sim_observer observer;
    const struct ferry_scenario *scenario;
    struct ferry_script *script;
    const char *obstacle;
    bool over;
    bool found;
    uint32_t working_steps; /* Up to the latest completion. */
    uint64_t fenced[FERRY_SCRIPT_RANKS_MAX];
    struct tap taps[FERRY_HOSTS_MAX];
    struct ferry_fuzz_trial trial;
};

static void give_up(struct rehearsal *rehearsal, const char *obstacle)
{
    if (!rehearsal->over)
        rehearsal->obstacle = obstacle;
    rehearsal->over = true;
}

static void note(const struct tap *tap, const struct ferry_input *input)
{
    struct ferry_script *script = tap->rehearsal->script;

    if (script->count == FERRY_SCRIPT_STEPS_MAX)
        give_up(tap->rehearsal, "more steps than a script holds; shrink it first");
    if (!tap->rehearsal->over && input->rank < FERRY_SCRIPT_RANKS_MAX)
        script->steps[script->count++] = (struct ferry_step){*input, tap->host, false};
}

static void end_turn(struct ferry_script *script)
{
    if (script->count)
        script->steps[script->count - 1].ends_turn = true;
}

static uint32_t poll_fabric(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                            uint32_t capacity)
{
    const struct tap *tap = FERRY_CONTAINER(fabric->ops, struct tap, fabric_ops);
    const uint32_t count = tap->fabric_below->poll(fabric, events, capacity);
    struct ferry_input input;

    for (uint32_t i = 0; i < count; i++) {
        if (events[i].kind != FERRY_FABRIC_QP_CONNECTED &&
            ferry_input_from_event(tap->rehearsal->script, tap->core, &events[i], &input))
            note(tap, &input);
    }
    return count;
}

static int receive(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint8_t *message)
{
    const struct tap *tap = FERRY_CONTAINER(bus->ops, struct tap, bus_ops);
    const int length = tap->bus_below->receive(bus, endpoint, message);
    struct ferry_input input;

    if (length > 0 && ferry_input_from_message(tap->rehearsal->script, tap->core, endpoint, message,
                                               (uint32_t)length, &input))
        note(tap, &input);
    return length;
}

static uint64_t fenced(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    const struct tap *tap = FERRY_CONTAINER(bus->ops, struct tap, bus_ops);
    const uint64_t ticket = tap->bus_below->fenced(bus, endpoint);
    struct ferry_input input;

    if (ferry_input_from_fence(tap->core, endpoint, ticket, &input) &&
        input.rank < FERRY_SCRIPT_RANKS_MAX && ticket != tap->rehearsal->fenced[input.rank]) {
        tap->rehearsal->fenced[input.rank] = ticket;
        note(tap, &input);
    }
    return ticket;
}

static void note_if_newly_open(struct ferry_visitor *visitor, const struct ferry_link_view *link)
{
    const struct tap *tap = (const struct tap *)visitor;
    const struct ferry_script *script = tap->rehearsal->script;
    struct ferry_input input = {.kind = FERRY_INPUT_LINK_OPENS};

    if (!link->opened || link->local || link->peer_embedded)
        return;
    ferry_input_from_link(script, link, &input);
    for (uint32_t i = 0; i < script->count; i++) {
        if (ferry_input_same_queue(&script->steps[i].input, &input))
            return;
    }
    note(tap, &input);
}

static void wrap(struct ferry_sim_observer *observer, uint32_t host, struct ferry_fabric **fabric,
                 struct ferry_bus **bus)
{
    struct rehearsal *rehearsal = FERRY_CONTAINER(observer, struct rehearsal, observer);
    struct tap *tap = &rehearsal->taps[host];

    *tap = (struct tap){{.link = note_if_newly_open},
                        *(*fabric)->ops,
                        *(*bus)->ops,
                        (*fabric)->ops,
                        (*bus)->ops,
                        rehearsal,
                        NULL,
                        host};
    tap->fabric_ops.poll = poll_fabric;
    tap->bus_ops.receive = receive;
    tap->bus_ops.fenced = fenced;
    (*fabric)->ops = &tap->fabric_ops;
    (*bus)->ops = &tap->bus_ops;
}

static bool is_deliberate_error(const struct ferry_scenario *scenario, uint32_t id)
{
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        if (scenario->operations[i].id == id)
            return scenario->operations[i].fault != FERRY_OPERATION_SOUND;
    }
    return false;
}

static void watch(struct ferry_sim_observer *observer, const struct ferry_sim_event *event)
{
    struct rehearsal *rehearsal = FERRY_CONTAINER(observer, struct rehearsal, observer);

    if (event->kind == FERRY_SIM_RAN && event->actor.proxy) {
        rehearsal->taps[event->actor.number].core = event->core;
        ferry_core_visit(event->core, &rehearsal->taps[event->actor.number].visitor);
        end_turn(rehearsal->script);
    }
    if (event->kind == FERRY_SIM_COMPLETED)
        rehearsal->working_steps = rehearsal->script->count;
    rehearsal->found |= event->kind == FERRY_SIM_FINDING;
    if (event->kind == FERRY_SIM_FAULT ||
        (event->kind == FERRY_SIM_POSTED &&
         is_deliberate_error(rehearsal->scenario, event->operation)))
        give_up(rehearsal, "a fault, which cannot be made to strike at an exact point");
    if (event->kind == FERRY_SIM_FINDING || event->time_ns >= KEEPALIVE_NS)
        rehearsal->over = true;
}

static int run_tapped(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
                      const struct ferry_sim_options *options, struct ferry_result *result,
                      struct ferry_error *error)
{
    struct rehearsal *rehearsal = FERRY_CONTAINER(runner, struct rehearsal, runner);
    const struct ferry_sim_options tapped = {.observer = &rehearsal->observer, .brief = true};

    (void)options;
    return ferry_sim_runner.run(&ferry_sim_runner, scenario, &tapped, result, error);
}

static void put_off_keepalives(struct ferry_scenario *scenario)
{
    scenario->proxy.keepalive_ns = KEEPALIVE_NS;
    for (uint32_t i = 0; i < scenario->override_count; i++)
        scenario->overrides[i].proxy.keepalive_ns = KEEPALIVE_NS;
}

static const char *foresee_obstacle(const struct ferry_scenario *scenario)
{
    if (ferry_scenario_ranks(scenario) > FERRY_SCRIPT_RANKS_MAX)
        return "more ranks than a script holds; shrink it first";
    for (uint32_t host = 0; host < scenario->cluster.hosts; host++) {
        const uint64_t timeout_ns = ferry_scenario_config(scenario, host)->stall_timeout_ns;

        if (timeout_ns && timeout_ns < TIMEOUT_LEAST_NS)
            return "a stall_timeout under 5s, which holding work back would set off";
    }
    return NULL;
}

int ferry_rehearse(struct ferry_scenario *scenario, struct ferry_script *script,
                   const char **obstacle, struct ferry_error *error)
{
    struct ferry_scenario quiet;

    *obstacle = foresee_obstacle(scenario);
    if (*obstacle)
        return 0;

    struct rehearsal *rehearsal = ferry_shared_allocate(sizeof(*rehearsal));
    if (!rehearsal || ferry_scenario_copy(scenario, &quiet)) {
        ferry_shared_free(rehearsal, sizeof(*rehearsal));
        return ferry_fail(error, -ENOMEM, "out of memory");
    }
    put_off_keepalives(&quiet);
    rehearsal->runner.run = run_tapped;
    rehearsal->observer.event = watch;
    rehearsal->observer.wrap = wrap;
    rehearsal->scenario = &quiet;
    rehearsal->script = script;
    script->ranks_per_host = scenario->cluster.ranks_per_host;
    script->jobs = scenario->cluster.jobs;

    const int status = ferry_trial_run(&rehearsal->runner, &quiet, ferry_trial_cpu_limit(&quiet),
                                       &rehearsal->trial, error);
    /* Real ranks leave when they please, so the way out of a sound run is not forced. */
    if (!rehearsal->found && rehearsal->working_steps)
        script->count = rehearsal->working_steps;
    end_turn(script);
    for (uint32_t rank = 0; rank < FERRY_SCRIPT_RANKS_MAX; rank++)
        script->names[rank] = 0;
    *obstacle = rehearsal->obstacle;
    if (!*obstacle)
        put_off_keepalives(scenario);
    ferry_scenario_free(&quiet);
    ferry_shared_free(rehearsal, sizeof(*rehearsal));
    return status;
}
