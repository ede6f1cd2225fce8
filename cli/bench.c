/* ferry bench */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "os/build.h"
#include "os/clock.h"
#include "os/memory.h"
#include "settings/value.h"
#include "tools/bench/simulated.h"
#include "tools/bench/table.h"
#include "tools/validate/agent.h"
#include "tools/validate/bench_nodes.h"
#include "util/bytes.h"

#define DEFAULT_DURATION_NS (200 * FERRY_MILLISECOND)
#define DEADLINE_NS (30 * FERRY_SECOND)

enum {
    ROLES = FERRY_ROLE_HOST + 1,
    ATOMIC_SIZE = 8,
    DEFAULT_WINDOW = 32,
};

struct request {
    struct ferry_settings settings;
    struct ferry_device_model device;
    struct ferry_bench_plan plan;
    bool tests[FERRY_BENCH_TEST_COUNT];
    bool routes[ROLES][ROLES];
    struct ferry_leader *nodes; /* NULL on one machine. */
};

/* The index of `word`, or -EINVAL. */
static int choose(const char *const *names, const char *word, const char *what, const char *hint,
                  struct ferry_error *error)
{
    struct ferry_nearest nearest = {.typed = word};

    for (int i = 0; names[i]; i++) {
        if (ferry_name_equal(names[i], word))
            return i;
        ferry_nearest_offer(&nearest, names[i]);
    }
    return ferry_nearest_fail(&nearest, what, hint, error);
}

static int read_tests(const struct ferry_arguments *arguments, struct request *request,
                      struct ferry_error *error)
{
    for (size_t i = 0; i < FERRY_BENCH_TEST_COUNT; i++)
        request->tests[i] = arguments->operand_count == 0;
    for (uint32_t i = 0; i < arguments->operand_count; i++) {
        const int test = choose(ferry_bench_test_names, arguments->operands[i], "test",
                                "there are latency and bandwidth", error);
        if (test < 0)
            return test;
        request->tests[test] = true;
    }
    return 0;
}

static int read_route(const char *text, struct request *request, struct ferry_error *error)
{
    bool known = false;
    char name[FERRY_NAME_SIZE];

    for (size_t from = 0; from < ROLES; from++) {
        for (size_t to = 0; to < ROLES; to++) {
            (void)snprintf(name, sizeof(name), "%s-%s", ferry_bench_role_names[from],
                           ferry_bench_role_names[to]);
            if (ferry_name_equal(text, name) || ferry_name_equal(text, "all"))
                known = request->routes[from][to] = true;
        }
    }
    return known ? 0
                 : ferry_fail(error, -EINVAL,
                              "--route %s: give two of far, near and host, as in far-host; or all",
                              text);
}

static int read_routes(const struct ferry_arguments *arguments, struct request *request,
                       struct ferry_error *error)
{
    request->plan.route.same_host = ferry_argument_given(arguments, "same-host");
    request->routes[FERRY_ROLE_FAR][FERRY_ROLE_FAR] = !ferry_argument_given(arguments, "route");
    for (uint32_t i = 0; i < arguments->given_count; i++) {
        if (strcmp(arguments->given[i].option->name, "route") == 0 &&
            read_route(arguments->given[i].text, request, error))
            return -EINVAL;
    }
    return 0;
}

static int read_sizes(const char *text, struct ferry_bench_plan *plan, struct ferry_error *error)
{
    const char *dots = strstr(text, "..");
    char first[FERRY_ERROR_SIZE];
    uint64_t least = 0;
    uint64_t most = 0;

    (void)snprintf(first, sizeof(first), "%.*s", dots ? (int)(dots - text) : (int)strlen(text),
                   text);
    if (ferry_quantity_parse(FERRY_QUANTITY_SIZE, first, &least, error) ||
        ferry_quantity_parse(FERRY_QUANTITY_SIZE, dots ? dots + 2 : text, &most, error))
        return ferry_fail_within(error, -EINVAL, "--size %s", text);
    if (least == 0 || least > most || most > FERRY_BENCH_SIZE_MAX)
        return ferry_fail(error, -EINVAL, "--size %s: sizes rise from 1 byte to at most 1 GiB",
                          text);
    if (plan->op == FERRY_OP_FETCH_ADD && (least != ATOMIC_SIZE || most != ATOMIC_SIZE))
        return ferry_fail(error, -EINVAL, "--size %s: an atomic has 8 bytes", text);
    for (; least < most; least *= 2)
        plan->sizes[plan->size_count++] = (uint32_t)least;
    plan->sizes[plan->size_count++] = (uint32_t)most;
    return 0;
}

static int read_work(const struct ferry_arguments *arguments, struct request *request,
                     struct ferry_error *error)
{
    const uint32_t depth = request->settings.core.queue_depth;
    const char *name = ferry_argument_text(arguments, "op");
    const char *sizes = ferry_argument_text(arguments, "size");
    struct ferry_bench_plan *plan = &request->plan;
    const int op = choose(ferry_bench_op_names, name ? name : "write", "operation",
                          "there are write, write_imm, send, read and atomic", error);

    if (op < 0)
        return op;
    plan->op = (enum ferry_op)op;
    plan->iterations = (uint32_t)ferry_argument_number(arguments, "iterations", 0);
    plan->duration_ns = ferry_argument_number(arguments, "time", DEFAULT_DURATION_NS);
    plan->window =
        (uint32_t)ferry_argument_number(arguments, "window", ferry_min32(DEFAULT_WINDOW, depth));
    if (plan->window > depth)
        return ferry_fail(error, -EINVAL, "--window %u is more than queue_depth, which is %u",
                          plan->window, depth);
    if (plan->iterations && ferry_argument_given(arguments, "time"))
        return ferry_fail(error, -EINVAL, "give --iterations or --time, not both");
    if (!sizes)
        sizes = plan->op == FERRY_OP_FETCH_ADD ? "8" : "8..1M";
    return read_sizes(sizes, plan, error);
}

static int read_model(const struct ferry_arguments *arguments, struct request *request,
                      struct ferry_error *error)
{
    const bool simulated = request->settings.fabric == FERRY_USE_SIM;
    const struct {
        const char *option;
        enum ferry_quantity quantity;
        uint64_t *value;
    } figures[] = {
        {"link-bandwidth", FERRY_QUANTITY_RATE, &request->device.link_bandwidth},
        {"link-latency", FERRY_QUANTITY_DURATION, &request->device.link_latency_ns},
        {"bus-bandwidth", FERRY_QUANTITY_RATE, &request->device.bus_bandwidth},
        {"bus-latency", FERRY_QUANTITY_DURATION, &request->device.bus_latency_ns},
    };
    struct ferry_scenario defaults;

    ferry_scenario_init(&defaults);
    request->device = defaults.device;
    ferry_scenario_free(&defaults);
    for (size_t i = 0; i < FERRY_COUNT_OF(figures); i++) {
        const char *text = ferry_argument_text(arguments, figures[i].option);

        if (text && !simulated)
            return ferry_fail(error, -EINVAL, "--%s goes with --fabric sim", figures[i].option);
        if (text && ferry_quantity_parse(figures[i].quantity, text, figures[i].value, error))
            return ferry_fail_within(error, -EINVAL, "--%s %s", figures[i].option, text);
    }
    if (simulated && ferry_argument_given(arguments, "time"))
        return ferry_fail(error, -EINVAL, "--time goes with a real fabric; give --iterations");
    return 0;
}

/* Prints the table, or adds it to `tables` if that is not NULL. */
static enum ferry_exit measure(const struct request *request, struct ferry_bench_table *table,
                               json_t *tables, struct ferry_error *error)
{
    const enum ferry_exit status =
        request->nodes ? ferry_bench_nodes_measure(request->nodes, table, error)
        : request->settings.fabric == FERRY_USE_SIM
            ? ferry_bench_simulate(&request->settings.core, &request->device, table, error)
            : ferry_bench_processes(&request->settings, table, error);
    struct ferry_text text = {0};
    bool failed;

    if (status != FERRY_EXIT_PASS)
        return status;
    if (tables) {
        failed = json_array_append_new(tables, ferry_bench_json(table)) != 0;
    } else {
        ferry_bench_text(table, &text);
        failed = text.failed;
        (void)fputs(ferry_text_string(&text), stdout);
        (void)fflush(stdout);
        ferry_text_free(&text);
    }
    ferry_fail(error, 0, "out of memory");
    return failed ? FERRY_EXIT_UNAVAILABLE : FERRY_EXIT_PASS;
}

static enum ferry_exit measure_all(const struct request *request, json_t *tables,
                                   struct ferry_error *error)
{
    enum ferry_exit status = FERRY_EXIT_PASS;

    for (uint32_t route = 0; route < ROLES * ROLES; route++) {
        for (uint32_t test = 0; status == FERRY_EXIT_PASS && test < FERRY_BENCH_TEST_COUNT;
             test++) {
            struct ferry_bench_table table = {.plan = request->plan};

            table.plan.test = (enum ferry_bench_test)test;
            table.plan.route.from = (enum ferry_role)(route / ROLES);
            table.plan.route.to = (enum ferry_role)(route % ROLES);
            if (test == FERRY_BENCH_LATENCY)
                table.plan.window = 1;
            if (request->tests[test] && request->routes[route / ROLES][route % ROLES])
                status = measure(request, &table, tables, error);
        }
    }
    return status;
}

static enum ferry_exit print_all(const struct ferry_arguments *arguments,
                                 const struct request *request)
{
    const struct ferry_node_set_node *nodes =
        request->nodes ? request->nodes->node_set.nodes : NULL;
    const bool json = ferry_argument_given(arguments, "json");
    json_t *tables = json ? json_array() : NULL;
    struct ferry_error error;

    if (json && !tables)
        return ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "out of memory");
    if (nodes && !json)
        printf("From %s to %s\n", nodes[0].name, nodes[1].name);
    (void)fflush(stdout);

    const enum ferry_exit status = measure_all(request, tables, &error);
    if (status != FERRY_EXIT_PASS) {
        json_decref(tables);
        return ferry_command_fail(arguments, status, "%s", error.message);
    }
    if (!json)
        return FERRY_EXIT_PASS;

    json_t *whole = json_pack("{si ss so}", "format", FERRY_BENCH_FORMAT, "build", ferry_build_id,
                              "tables", tables);
    if (nodes)
        json_object_set_new(
            whole, "nodes",
            json_pack("[oo]", ferry_json_string(nodes[0].host), ferry_json_string(nodes[1].host)));
    return ferry_json_print(whole)
               ? ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "out of memory")
               : FERRY_EXIT_PASS;
}

static int read_meeting(const struct ferry_arguments *arguments, const struct request *request,
                        struct ferry_validation *meeting, struct ferry_error *error)
{
    const char *address = ferry_argument_text(arguments, "address");

    *meeting = (struct ferry_validation){
        .settings = request->settings,
        .directory = ferry_argument_text(arguments, "meet"),
        .deadline_ns = ferry_argument_number(arguments, "deadline", DEADLINE_NS),
        .benches = true,
    };
    if (request->settings.fabric == FERRY_USE_SIM)
        return ferry_fail(error, -EINVAL,
                          "two nodes need a real fabric: give --fabric or --provider");
    if (request->plan.route.same_host)
        return ferry_fail(error, -EINVAL, "--same-host does not go with two nodes");
    if (address && meeting->directory)
        return ferry_fail(error, -EINVAL, "give --meet or --address, not both");
    if (address && ferry_socket_parse(address, &meeting->address, error))
        return ferry_fail_within(error, -EINVAL, "--address");
    if (ferry_seat_find(ferry_argument_text(arguments, "node"), &meeting->seat, error))
        return -EINVAL;
    if (meeting->seat.size != 2)
        return ferry_fail(error, -EINVAL,
                          "it takes two nodes, not %u: start it with srun -N 2 or mpirun -n 2, or "
                          "with --node 0/2 and --node 1/2",
                          meeting->seat.size);
    return ferry_rendezvous_check(meeting, error);
}

static enum ferry_exit bench_two_nodes(const struct ferry_arguments *arguments,
                                       struct request *request)
{
    struct ferry_validation meeting;
    struct ferry_leader leader;
    struct ferry_error error;

    if (read_meeting(arguments, request, &meeting, &error))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    ferry_catch_interruptions();
    if (meeting.seat.node != 0)
        return ferry_agent_serve(&meeting, NULL);

    enum ferry_exit status = ferry_bench_nodes_open(&leader, &meeting, &error);

    request->nodes = &leader;
    status = status == FERRY_EXIT_PASS ? print_all(arguments, request)
                                       : ferry_command_fail(arguments, status, "%s", error.message);
    request->nodes = NULL;
    (void)fflush(stdout);
    ferry_node_set_close(&leader.node_set, status);
    return status;
}

static enum ferry_exit bench(const struct ferry_arguments *arguments)
{
    struct request request = {.plan = {.size_count = 0}};
    struct ferry_error error;
    const enum ferry_exit status = ferry_load_settings(arguments, NULL, &request.settings);

    if (status != FERRY_EXIT_PASS)
        return status;
    if (ferry_choose_fabric(arguments, &request.settings, &error) ||
        read_tests(arguments, &request, &error) || read_routes(arguments, &request, &error) ||
        read_work(arguments, &request, &error) || read_model(arguments, &request, &error))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    if (ferry_argument_given(arguments, "meet") || ferry_argument_given(arguments, "address") ||
        ferry_argument_given(arguments, "node"))
        return bench_two_nodes(arguments, &request);
    if (ferry_argument_given(arguments, "deadline"))
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT,
                                  "--deadline goes with --meet, --address or --node");
    return print_all(arguments, &request);
}

/* clang-format off */
static const struct ferry_option options[] = {
    FERRY_BACKEND_OPTIONS,
    {.name = "route", .value = "FROM-TO", .kind = FERRY_OPTION_LIST,
     .help = "two of far, near and host, or all; may be repeated (default far-far)"},
    {.name = "same-host", .help = "put both ranks on one host, with one proxy"},
    {.name = "op", .value = "NAME", .kind = FERRY_OPTION_TEXT,
     .help = "write (default), write_imm, send, read or atomic"},
    {.name = "size", .value = "N|A..B", .kind = FERRY_OPTION_TEXT, .letter = 's',
     .help = "bytes in an operation; a range doubles (default 8..1M)"},
    {.name = "iterations", .value = "N", .kind = FERRY_OPTION_COUNT, .letter = 'n',
     .least = 1, .most = FERRY_BENCH_ITERATIONS_MAX, .help = "operations of each size"},
    {.name = "time", .value = "TIME", .kind = FERRY_OPTION_DURATION, .least = FERRY_MILLISECOND,
     .help = "or how long to spend on each size (default 200ms)"},
    {.name = "window", .value = "N", .kind = FERRY_OPTION_COUNT,
     .least = 1, .most = FERRY_WINDOW_MAX,
     .help = "operations in flight, for bandwidth (default 32)"},
    {.name = "meet", .value = "DIR", .kind = FERRY_OPTION_TEXT,
     .help = "measure from node 0 to node 1, which meet in this shared directory"},
    {.name = "address", .value = "HOST:PORT", .kind = FERRY_OPTION_TEXT,
     .help = "or at this address of node 0, with a secret in FERRY_JOB_KEY"},
    {.name = "node", .value = "I/2", .kind = FERRY_OPTION_TEXT,
     .help = "be node 0 or 1, whatever a launcher says"},
    {.name = "deadline", .value = "TIME", .kind = FERRY_OPTION_DURATION, .least = FERRY_SECOND,
     .most = FERRY_TIMEOUT_MAX_NS, .help = "for the other node to come, and to answer (default 30s)"},
    {.name = "link-bandwidth", .value = "RATE", .kind = FERRY_OPTION_TEXT,
     .help = "of the simulated fabric, such as 56Gbit/s"},
    {.name = "link-latency", .value = "TIME", .kind = FERRY_OPTION_TEXT,
     .help = "of the simulated fabric, such as 1us"},
    {.name = "bus-bandwidth", .value = "RATE", .kind = FERRY_OPTION_TEXT,
     .help = "of the simulated bus, such as 6GB/s"},
    {.name = "bus-latency", .value = "TIME", .kind = FERRY_OPTION_TEXT,
     .help = "of the simulated bus"},
    FERRY_SET_OPTION,
    FERRY_CONFIG_OPTION,
    FERRY_JSON_OPTION,
    {0},
};
/* clang-format on */

const struct ferry_cli_command ferry_bench_command = {
    .name = "ferry bench",
    .operands = "[latency] [bandwidth]",
    .summary = "measure latency, bandwidth and message rate",
    .description =
        "Measures one operation between two ranks, by size and route. It runs in the simulator, "
        "and gives virtual time, unless a real fabric is asked for: then the ranks, which use "
        "libferry, and their proxies, which run ferryd's loop, are processes of this machine. With "
        "--meet, --address or --node they are on two nodes, which meet as in ferry validate.\n"
        "On a real fabric, the latency of a write or send is half a ping-pong, as in perftest. "
        "That of a read or atomic, and all in the simulator, runs from post to completion. "
        "Bandwidth runs from the first post to the last completion. The bytes are checked after "
        "each size, and a wrong byte or a failed operation exits with 1.",
    .examples = "ferry bench bandwidth --size 4K..4M --set segment_size=64K\n"
                "ferry bench --fabric ofi --provider tcp --route far-far --route host-host\n"
                "ferry bench latency --fabric verbs --op send --size 8 --json\n"
                "srun -N 2 ferry bench --fabric verbs --meet /scratch/ferry",
    .options = options,
    .operands_most = FERRY_BENCH_TEST_COUNT,
    .run = bench,
};
