#include "tools/validate/spawner.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/launch/ends.h"
#include "os/clock.h"
#include "runtime/adapter_plan.h"
#include "util/list.h"

#define FERRYD_PATIENCE_NS (10 * FERRY_SECOND)

struct node_set_spawner {
    struct ferry_spawner spawner;
    struct ferry_node_set *node_set;
    const struct ferry_placement *placement;
    const uint32_t *cards; /* Of each host's rank; NULL deals the ranks out in turn. */
    const struct ferry_scenario *scenario;
    const struct ferry_result *result;
    uint64_t machine;                 /* The name of the first emulated one. */
    struct ferry_process **processes; /* The proxies, then the ranks. NULL once held. */
    struct ferry_process **early;     /* Likewise: started before the coordinator asked. */
};

static struct node_set_spawner *own(struct ferry_spawner *spawner)
{
    return FERRY_CONTAINER(spawner, struct node_set_spawner, spawner);
}

static uint32_t index_of(const struct node_set_spawner *spawner, struct ferry_actor actor)
{
    return actor.number + (actor.proxy ? 0 : spawner->scenario->cluster.hosts);
}

static struct ferry_process **place_of(const struct node_set_spawner *spawner,
                                       struct ferry_actor actor)
{
    return &spawner->processes[index_of(spawner, actor)];
}

static uint32_t node_of(const struct node_set_spawner *spawner, uint32_t host)
{
    return spawner->placement->nodes[host % spawner->placement->count];
}

/* Whether the run has more processes on that node's machine than it has processors. */
static bool is_crowded(const struct node_set_spawner *spawner,
                       const struct ferry_node_set_node *node)
{
    uint32_t processes = 0;

    for (uint32_t host = 0; host < spawner->scenario->cluster.hosts; host++) {
        if (strcmp(spawner->node_set->nodes[node_of(spawner, host)].host, node->host) == 0)
            processes += 1 + spawner->scenario->cluster.ranks_per_host;
    }
    return processes > node->cpus;
}

/* Devices are the node's own business; the core and the proxy's port are the run's. */
static void fit_settings(const struct node_set_spawner *spawner,
                         const struct ferry_node_set_node *node, bool on_card,
                         struct ferry_settings *settings)
{
    struct ferry_settings fitted = node->settings;

    fitted.core = settings->core;
    if (!spawner->spawner.borrows_proxies)
        fitted.scif_port = settings->scif_port;
    if (is_crowded(spawner, node)) {
        fitted.spin_ns = 0;
        fitted.busy_poll = false;
    }
    /* A card has its own name for the adapter. */
    if (on_card && node->real_bus && spawner->node_set->validation->rank_command)
        fitted.device[0] = '\0';
    *settings = fitted;
}

/* A card is measured on the adapter that ferryd would give it, which the node's doctor knows. */
static void take_adapter_of_card(const json_t *node, uint32_t card, struct ferry_settings *settings)
{
    const json_t *doctor = json_object_get(node, "doctor");

    for (size_t i = 0; i < ferry_member_size(doctor, "cards"); i++) {
        const json_t *facts = ferry_member_item(doctor, "cards", i);
        const char *adapter = ferry_member_text(facts, "adapter");

        if (settings->fabric == FERRY_USE_VERBS && adapter[0] &&
            ferry_card_number(ferry_member_text(facts, "name")) == card)
            ferry_string_copy(settings->device, sizeof(settings->device), adapter);
    }
}

static uint32_t host_of(const struct node_set_spawner *spawner, struct ferry_actor actor)
{
    return actor.proxy ? actor.number : ferry_scenario_host_of(spawner->scenario, actor.number);
}

static bool is_on_card(const struct node_set_spawner *spawner, struct ferry_actor actor)
{
    return !actor.proxy &&
           ferry_scenario_role_of(spawner->scenario, actor.number) != FERRY_ROLE_HOST;
}

static struct ferry_process *launch(const struct node_set_spawner *spawner,
                                    struct ferry_actor actor)
{
    const struct ferry_scenario *scenario = spawner->scenario;
    const uint32_t host = host_of(spawner, actor);
    const uint32_t cards = spawner->node_set->nodes[node_of(spawner, host)].cards;
    const uint32_t card = spawner->cards ? spawner->cards[host] : actor.number % cards;
    json_t *order = json_pack("{si si si sb}", "rank", (int)actor.number, "card", (int)card,
                              "cards", (int)cards, "on_card", is_on_card(spawner, actor));

    if (!spawner->spawner.borrows_proxies)
        json_object_set_new(order, "machine", ferry_json_number(spawner->machine + host));
    if (scenario->faults.delay)
        json_object_set_new(order, "seed", ferry_json_number(scenario->run.seed & INT64_MAX));
    return ferry_node_set_start(spawner->node_set, node_of(spawner, host),
                                actor.proxy ? "proxy" : "rank", order);
}

static int await_call(struct ferry_node_set *node_set, struct ferry_process *process,
                      struct ferry_error *error)
{
    const uint64_t end_ns = ferry_clock_ns() + node_set->validation->deadline_ns + FERRY_SECOND;
    const char *node = node_set->nodes[process->node].name;

    while (!process->dialled && !process->ended && ferry_node_set_is_whole(node_set) &&
           ferry_clock_ns() < end_ns)
        ferry_node_set_pump(node_set, true);
    if (process->dialled)
        return 0;
    if (process->ended && WIFEXITED(process->wait_status))
        return ferry_fail(error, -ECHILD,
                          "it ended with status %d on %s before it was ready; its standard error "
                          "may say why",
                          WEXITSTATUS(process->wait_status), node);
    return ferry_fail(error, -ETIMEDOUT, "it was started on %s, and never reached node 0", node);
}

static int start(struct ferry_spawner *base, struct ferry_actor actor,
                 struct ferry_settings *settings, int *socket, struct ferry_error *error)
{
    const struct node_set_spawner *spawner = own(base);
    struct ferry_process **early = &spawner->early[index_of(spawner, actor)];
    struct ferry_process *process = *early ? *early : launch(spawner, actor);

    *early = NULL;
    if (!process)
        return ferry_fail(error, -ENOMEM, "out of memory");
    int status = await_call(spawner->node_set, process, error);

    /* The node set keeps the socket open too, so that a process that is held does not see it end.
     */
    if (!status && (*socket = fcntl(process->socket, F_DUPFD_CLOEXEC, 0)) < 0)
        status = ferry_fail_errno(error, "cannot keep its socket (see ulimit -n)");
    if (status) {
        ferry_node_set_signal(spawner->node_set, process, SIGKILL);
        ferry_node_set_reap(spawner->node_set, process);
        return status;
    }
    fit_settings(spawner, &spawner->node_set->nodes[process->node], is_on_card(spawner, actor),
                 settings);
    if (spawner->cards && actor.proxy)
        take_adapter_of_card(ferry_report_node(spawner->node_set->report, process->node),
                             spawner->cards[actor.number], settings);
    *place_of(spawner, actor) = process;
    return 0;
}

static void hold(const struct node_set_spawner *spawner, struct ferry_actor actor)
{
    const struct ferry_process *process = *place_of(spawner, actor);

    while (!process->pid && !process->ended && ferry_node_set_is_whole(spawner->node_set))
        ferry_node_set_pump(spawner->node_set, true);
    ferry_node_set_signal(spawner->node_set, process, SIGSTOP);
    ferry_node_set_record(spawner->node_set, "held",
                          json_pack("{ss si si so}", "process", actor.proxy ? "proxy" : "rank",
                                    "number", (int)actor.number, "node", (int)process->node, "pid",
                                    ferry_json_number(process->pid)));
    *place_of(spawner, actor) = NULL;
}

static void send_signal(struct ferry_spawner *base, struct ferry_actor actor, int signal_number)
{
    const struct node_set_spawner *spawner = own(base);

    if (signal_number == SIGKILL && spawner->node_set->validation->holds &&
        !ferry_result_passed(spawner->result) && ferry_node_set_is_whole(spawner->node_set))
        hold(spawner, actor);
    else
        ferry_node_set_signal(spawner->node_set, *place_of(spawner, actor), signal_number);
}

static int reap(struct ferry_spawner *base, struct ferry_actor actor)
{
    const struct node_set_spawner *spawner = own(base);
    struct ferry_process *process = *place_of(spawner, actor);

    return process ? ferry_node_set_reap(spawner->node_set, process) : SIGKILL;
}

static int watch(struct ferry_spawner *base, struct ferry_error *error)
{
    struct ferry_node_set *node_set = own(base)->node_set;

    ferry_node_set_pump(node_set, false);
    return ferry_node_set_is_whole(node_set) ? 0
                                             : ferry_fail(error, -ECANCELED, "it was cut short");
}

static void take_ferryd_end(struct ferry_ends *ends, const char *holder, const json_t *end)
{
    const struct ferry_channel_view view = {
        .id = (uint32_t)ferry_member_count(end, "channel"),
        .peer_id = (uint32_t)ferry_member_count(end, "peer_channel"),
        .label = ferry_member_count(end, "label"),
        .peer_label = ferry_member_count(end, "peer_label"),
        .initiator = ferry_member_is(end, "end", "initiator"),
        .state = ferry_member_text(end, "state"),
        .route = ferry_member_text(end, "route"),
        .out.head = (uint32_t)ferry_member_count(json_object_get(end, "out_ring"), "head"),
        .in.head = (uint32_t)ferry_member_count(json_object_get(end, "in_ring"), "head"),
        .credits = (uint32_t)ferry_member_count(end, "credits"),
        .operations = (uint32_t)ferry_member_count(end, "operations"),
        .oldest_operation = (uint32_t)ferry_member_count(end, "oldest_operation"),
        .oldest_kind = ferry_member_text(end, "oldest_kind"),
        .out_awaits = ferry_member_text(end, "out_awaits"),
        .in_awaits = ferry_member_text(end, "in_awaits"),
    };

    ferry_ends_add(ends, holder, &view,
                   (uint64_t)(ferry_member_real(end, "oldest_age_s") * (double)FERRY_SECOND));
}

static void survey_ferryd(struct ferry_spawner *base, struct ferry_ends *ends,
                          struct ferry_text *text)
{
    const struct node_set_spawner *spawner = own(base);
    struct ferry_process *asked[FERRY_NODES_MAX];
    const uint32_t count = spawner->placement->count;
    struct ferry_error holder;

    for (uint32_t i = 0; i < count; i++)
        asked[i] =
            ferry_node_set_ask(spawner->node_set, node_of(spawner, i), "ferryd", json_object());
    for (uint32_t i = 0; i < count; i++) {
        json_t *answers = ferry_node_set_collect(spawner->node_set, asked[i], FERRYD_PATIENCE_NS);
        json_t *state = json_array_get(answers, 0);
        const json_t *connections = json_object_get(state, "connections");

        ferry_fail(&holder, 0, "the ferryd of node %u", node_of(spawner, i));
        if (!connections)
            ferry_text_printf(text, "%s: %s\n", holder.message, ferry_member_text(state, "error"));
        for (size_t end = 0; end < json_array_size(connections); end++)
            take_ferryd_end(ends, holder.message, json_array_get(connections, end));
        if (connections)
            ferry_node_set_record(
                spawner->node_set, "ferryd_states",
                json_pack("{si sO}", "node", (int)node_of(spawner, i), "state", state));
        json_decref(answers);
    }
}

static void add_seating(const struct node_set_spawner *spawner, struct ferry_text *text)
{
    const struct ferry_cluster *cluster = &spawner->scenario->cluster;

    for (uint32_t host = 0; host < cluster->hosts; host++) {
        ferry_text_printf(text, "%s ran ", spawner->node_set->nodes[node_of(spawner, host)].name);
        if (!spawner->spawner.borrows_proxies)
            ferry_text_printf(text, "proxy %u and ", host);
        if (cluster->ranks_per_host > 1)
            ferry_text_printf(text, "ranks %u to ", host * cluster->ranks_per_host);
        else
            ferry_text_add(text, "rank ");
        ferry_text_printf(text, "%u\n", (host + 1) * cluster->ranks_per_host - 1);
    }
}

/* The coordinator waits for each process in turn, so the pairs of many nodes would not overlap. */
static void launch_early(const struct node_set_spawner *spawner)
{
    for (uint32_t host = 0; host < spawner->scenario->cluster.hosts; host++) {
        const struct ferry_actor proxy = {true, host};
        const struct ferry_actor rank = {false, host};

        if (!spawner->spawner.borrows_proxies)
            spawner->early[index_of(spawner, proxy)] = launch(spawner, proxy);
        spawner->early[index_of(spawner, rank)] = launch(spawner, rank);
    }
}

static void end_unused(const struct node_set_spawner *spawner, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        if (!spawner->early[i])
            continue;
        ferry_node_set_signal(spawner->node_set, spawner->early[i], SIGKILL);
        ferry_node_set_reap(spawner->node_set, spawner->early[i]);
    }
}

int ferry_node_set_measure(struct ferry_node_set *node_set, const struct ferry_placement *placement,
                           const uint32_t *cards, const struct ferry_scenario *scenario,
                           const struct ferry_coordinate_options *options,
                           struct ferry_result *result, struct ferry_error *error)
{
    const uint32_t count = scenario->cluster.hosts + ferry_scenario_ranks(scenario);
    const bool borrows = node_set->validation->uses_ferryd;
    struct node_set_spawner spawner = {
        .spawner = {.start = start,
                    .signal = send_signal,
                    .reap = reap,
                    .borrows_proxies = borrows,
                    .watch = watch,
                    .survey = borrows ? survey_ferryd : NULL},
        .node_set = node_set,
        .placement = placement,
        .cards = cards,
        .scenario = scenario,
        .result = result,
        .machine = ferry_random_fresh() >> 2,
        .processes = calloc(2 * (size_t)count, sizeof(struct ferry_process *)),
    };
    struct ferry_text explanation = {0};

    if (!spawner.processes)
        return ferry_fail(error, -ENOMEM, "out of memory");
    spawner.early = spawner.processes + count;
    if (cards)
        launch_early(&spawner);
    const int status = ferry_coordinate(&node_set->nodes[0].settings, scenario, &spawner.spawner,
                                        options, result, error);

    end_unused(&spawner, count);
    if (status || !ferry_result_passed(result)) {
        add_seating(&spawner, &explanation);
        ferry_text_add(&explanation, ferry_text_string(&result->explanation));
        ferry_text_free(&result->explanation);
        result->explanation = explanation;
    }
    free(spawner.processes);
    return status;
}

int ferry_node_set_run(struct ferry_node_set *node_set, const struct ferry_placement *placement,
                       const struct ferry_scenario *scenario,
                       const struct ferry_coordinate_options *options, struct ferry_result *result,
                       struct ferry_error *error)
{
    return ferry_node_set_measure(node_set, placement, NULL, scenario, options, result, error);
}
