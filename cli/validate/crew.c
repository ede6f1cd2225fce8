#include "cli/validate/crew.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/list.h"
#include "harness/launch/ends.h"
#include "os/clock.h"

#define FERRYD_PATIENCE_NS (10 * FERRY_SECOND)

struct fleet_crew {
    struct ferry_crew crew;
    struct ferry_fleet *fleet;
    const struct ferry_lineup *lineup;
    const struct ferry_scenario *scenario;
    const struct ferry_result *result;
    uint64_t machine;                 /* The name of the first emulated one. */
    struct ferry_process **processes; /* The proxies, then the ranks. NULL once held. */
};

static struct fleet_crew *own(struct ferry_crew *crew)
{
    return FERRY_CONTAINER(crew, struct fleet_crew, crew);
}

static struct ferry_process **place_of(const struct fleet_crew *crew, struct ferry_party party)
{
    return &crew->processes[party.number + (party.proxy ? 0 : crew->scenario->cluster.hosts)];
}

static uint32_t node_of(const struct fleet_crew *crew, uint32_t host)
{
    return crew->lineup->nodes[host % crew->lineup->count];
}

/* Whether the run has more processes on that node's machine than it has processors. */
static bool is_crowded(const struct fleet_crew *crew, const struct ferry_fleet_node *node)
{
    uint32_t processes = 0;

    for (uint32_t host = 0; host < crew->scenario->cluster.hosts; host++) {
        if (strcmp(crew->fleet->nodes[node_of(crew, host)].host, node->host) == 0)
            processes += 1 + crew->scenario->cluster.ranks_per_host;
    }
    return processes > node->cpus;
}

/* Devices are the node's own business; the core and the proxy's port are the run's. */
static void fit_settings(const struct fleet_crew *crew, const struct ferry_fleet_node *node,
                         bool on_card, struct ferry_settings *settings)
{
    struct ferry_settings fitted = node->settings;

    fitted.core = settings->core;
    if (!crew->crew.borrows_proxies)
        fitted.scif_port = settings->scif_port;
    if (is_crowded(crew, node)) {
        fitted.spin_ns = 0;
        fitted.busy_poll = false;
    }
    /* A card has its own name for the adapter. */
    if (on_card && node->real_bus && crew->fleet->validation->rank_command)
        fitted.device[0] = '\0';
    *settings = fitted;
}

static json_t *order_for(const struct fleet_crew *crew, struct ferry_party party, uint32_t host,
                         bool on_card)
{
    const struct ferry_scenario *scenario = crew->scenario;
    const uint32_t cards = crew->fleet->nodes[node_of(crew, host)].cards;
    json_t *order = json_pack("{si si si sb}", "rank", (int)party.number, "card",
                              (int)(party.number % cards), "cards", (int)cards, "on_card", on_card);

    if (!crew->crew.borrows_proxies)
        json_object_set_new(order, "machine", ferry_json_number(crew->machine + host));
    if (scenario->faults.delay)
        json_object_set_new(order, "seed", ferry_json_number(scenario->run.seed & INT64_MAX));
    return order;
}

static int await_call(struct ferry_fleet *fleet, struct ferry_process *process,
                      struct ferry_error *error)
{
    const uint64_t end_ns = ferry_clock_ns() + fleet->validation->deadline_ns + FERRY_SECOND;
    const char *node = fleet->nodes[process->node].name;

    while (!process->dialled && !process->ended && ferry_fleet_is_whole(fleet) &&
           ferry_clock_ns() < end_ns)
        ferry_fleet_pump(fleet, true);
    if (process->dialled)
        return 0;
    if (process->ended && WIFEXITED(process->wait_status))
        return ferry_fail(error, -ECHILD,
                          "it ended with status %d on %s before it was ready; its standard error "
                          "may say why",
                          WEXITSTATUS(process->wait_status), node);
    return ferry_fail(error, -ETIMEDOUT, "it was started on %s, and never reached node 0", node);
}

static int start(struct ferry_crew *base, struct ferry_party party, struct ferry_settings *settings,
                 int *socket, struct ferry_error *error)
{
    const struct fleet_crew *crew = own(base);
    const uint32_t host =
        party.proxy ? party.number : ferry_scenario_host_of(crew->scenario, party.number);
    const bool on_card =
        !party.proxy && ferry_scenario_role_of(crew->scenario, party.number) != FERRY_ROLE_HOST;
    struct ferry_process *process =
        ferry_fleet_start(crew->fleet, node_of(crew, host), party.proxy ? "proxy" : "rank",
                          order_for(crew, party, host, on_card));

    if (!process)
        return ferry_fail(error, -ENOMEM, "out of memory");
    int status = await_call(crew->fleet, process, error);

    /* The fleet keeps the socket open too, so that a process that is held does not see it end. */
    if (!status && (*socket = fcntl(process->socket, F_DUPFD_CLOEXEC, 0)) < 0)
        status = ferry_fail_errno(error, "cannot keep its socket (see ulimit -n)");
    if (status) {
        ferry_fleet_signal(crew->fleet, process, SIGKILL);
        ferry_fleet_reap(crew->fleet, process);
        return status;
    }
    fit_settings(crew, &crew->fleet->nodes[process->node], on_card, settings);
    *place_of(crew, party) = process;
    return 0;
}

static void hold(const struct fleet_crew *crew, struct ferry_party party)
{
    const struct ferry_process *process = *place_of(crew, party);

    while (!process->pid && !process->ended && ferry_fleet_is_whole(crew->fleet))
        ferry_fleet_pump(crew->fleet, true);
    ferry_fleet_signal(crew->fleet, process, SIGSTOP);
    ferry_fleet_record(crew->fleet, "held",
                       json_pack("{ss si si so}", "process", party.proxy ? "proxy" : "rank",
                                 "number", (int)party.number, "node", (int)process->node, "pid",
                                 ferry_json_number(process->pid)));
    *place_of(crew, party) = NULL;
}

static void send_signal(struct ferry_crew *base, struct ferry_party party, int signal_number)
{
    const struct fleet_crew *crew = own(base);

    if (signal_number == SIGKILL && crew->fleet->validation->holds &&
        !ferry_result_passed(crew->result) && ferry_fleet_is_whole(crew->fleet))
        hold(crew, party);
    else
        ferry_fleet_signal(crew->fleet, *place_of(crew, party), signal_number);
}

static int reap(struct ferry_crew *base, struct ferry_party party)
{
    const struct fleet_crew *crew = own(base);
    struct ferry_process *process = *place_of(crew, party);

    return process ? ferry_fleet_reap(crew->fleet, process) : SIGKILL;
}

static int watch(struct ferry_crew *base, struct ferry_error *error)
{
    struct ferry_fleet *fleet = own(base)->fleet;

    ferry_fleet_pump(fleet, false);
    return ferry_fleet_is_whole(fleet) ? 0 : ferry_fail(error, -ECANCELED, "it was cut short");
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

static void survey_ferryd(struct ferry_crew *base, struct ferry_ends *ends, struct ferry_text *text)
{
    const struct fleet_crew *crew = own(base);
    struct ferry_process *asked[FERRY_NODES_MAX];
    const uint32_t count = crew->lineup->count;
    struct ferry_error holder;

    for (uint32_t i = 0; i < count; i++)
        asked[i] = ferry_fleet_ask(crew->fleet, node_of(crew, i), "ferryd", json_object());
    for (uint32_t i = 0; i < count; i++) {
        json_t *answers = ferry_fleet_collect(crew->fleet, asked[i], FERRYD_PATIENCE_NS);
        json_t *state = json_array_get(answers, 0);
        const json_t *connections = json_object_get(state, "connections");

        ferry_fail(&holder, 0, "the ferryd of node %u", node_of(crew, i));
        if (!connections)
            ferry_text_printf(text, "%s: %s\n", holder.message, ferry_member_text(state, "error"));
        for (size_t end = 0; end < json_array_size(connections); end++)
            take_ferryd_end(ends, holder.message, json_array_get(connections, end));
        if (connections)
            ferry_fleet_record(crew->fleet, "ferryd_states",
                               json_pack("{si sO}", "node", (int)node_of(crew, i), "state", state));
        json_decref(answers);
    }
}

static void add_seating(const struct fleet_crew *crew, struct ferry_text *text)
{
    const struct ferry_cluster *cluster = &crew->scenario->cluster;

    for (uint32_t host = 0; host < cluster->hosts; host++) {
        ferry_text_printf(text, "%s ran ", crew->fleet->nodes[node_of(crew, host)].name);
        if (!crew->crew.borrows_proxies)
            ferry_text_printf(text, "proxy %u and ", host);
        if (cluster->ranks_per_host > 1)
            ferry_text_printf(text, "ranks %u to ", host * cluster->ranks_per_host);
        else
            ferry_text_add(text, "rank ");
        ferry_text_printf(text, "%u\n", (host + 1) * cluster->ranks_per_host - 1);
    }
}

int ferry_fleet_run(struct ferry_fleet *fleet, const struct ferry_lineup *lineup,
                    const struct ferry_scenario *scenario,
                    const struct ferry_conduct_options *options, struct ferry_result *result,
                    struct ferry_error *error)
{
    const bool borrows = fleet->validation->uses_ferryd;
    struct fleet_crew crew = {
        .crew = {.start = start,
                 .signal = send_signal,
                 .reap = reap,
                 .borrows_proxies = borrows,
                 .watch = watch,
                 .survey = borrows ? survey_ferryd : NULL},
        .fleet = fleet,
        .lineup = lineup,
        .scenario = scenario,
        .result = result,
        .machine = ferry_random_fresh() >> 2,
        .processes = calloc(scenario->cluster.hosts + ferry_scenario_ranks(scenario),
                            sizeof(struct ferry_process *)),
    };
    struct ferry_text explanation = {0};

    if (!crew.processes)
        return ferry_fail(error, -ENOMEM, "out of memory");
    const int status =
        ferry_conduct(&fleet->nodes[0].settings, scenario, &crew.crew, options, result, error);

    if (status || !ferry_result_passed(result)) {
        add_seating(&crew, &explanation);
        ferry_text_add(&explanation, ferry_text_string(&result->explanation));
        ferry_text_free(&result->explanation);
        result->explanation = explanation;
    }
    free(crew.processes);
    return status;
}
