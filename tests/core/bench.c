#include "bench.h"

#include "core/view.h"
#include "os/memory.h"

#define DEADLINE_NS UINT64_C(60000000000)

enum {
    SETTLE_STEPS = 200
};

struct bench bench;

static uint64_t now_ns(void)
{
    return bench.sim.fabric_rig.now_ns(&bench.sim.fabric_rig);
}

static void poll_rank(struct bench_rank *rank)
{
    assert_true(rank->polled < BENCH_EVENTS);
    if (rank->client)
        rank->polled += ferry_client_poll(rank->client, now_ns(), rank->events + rank->polled,
                                          BENCH_EVENTS - rank->polled);
}

static void step(void)
{
    if (bench.proxy)
        ferry_core_run(bench.proxy, now_ns());
    poll_rank(&bench.far);
    poll_rank(&bench.host);
    bench.sim.fabric_rig.pause(&bench.sim.fabric_rig);
}

void bench_settle(void)
{
    for (uint32_t i = 0; i < SETTLE_STEPS; i++)
        step();
}

const struct ferry_event *bench_expect(struct bench_rank *rank, enum ferry_event_kind kind,
                                       enum ferry_status status)
{
    const uint64_t deadline_ns = now_ns() + DEADLINE_NS;

    while (rank->taken == rank->polled) {
        assert_true(now_ns() < deadline_ns);
        step();
    }
    assert_int_equal(rank->events[rank->taken].kind, kind);
    assert_int_equal(rank->events[rank->taken].status, status);
    return &rank->events[rank->taken++];
}

static void open_rank(struct bench_rank *rank, const struct ferry_client_setup *setup)
{
    assert_int_equal(ferry_client_open(setup, &rank->client), 0);
    ferry_client_keep_ended(rank->client, true);
    bench_settle();
    assert_int_equal(ferry_client_register(rank->client, rank->memory, BENCH_MEMORY,
                                           FERRY_ACCESS_ALL, &rank->region),
                     0);
    bench_settle();
    assert_int_equal(ferry_region_state(rank->region), 0);
    ferry_region_key(rank->region, &rank->key);
    ferry_client_address(rank->client, &rank->address);
}

int bench_open(void **state)
{
    struct ferry_sim_rig *sim = &bench.sim;
    struct ferry_config config = ferry_config_default;
    struct ferry_client_setup setup = {
        .job_key = BENCH_JOB, .config = &config, .allocator = &ferry_system_allocator};

    (void)state;
    config.pool_size = config.segment_size = 4096;
    config.queue_depth = config.message_depth = BENCH_DEPTH;
    memset(&bench, 0, offsetof(struct bench, sim));
    ferry_sim_rig_init(sim, 1, FERRY_SIM_IN_ORDER);
    for (unsigned side = 0; side < 2; side++)
        sim->fabric_rig.open(&sim->fabric_rig, side, &bench.fabrics[side], NULL);
    sim->bus_rig.listen(&sim->bus_rig, &bench.proxy_bus, NULL);

    const struct ferry_core_setup proxy = {&config, setup.allocator, bench.fabrics[0],
                                           bench.proxy_bus, 1};

    assert_int_equal(ferry_core_open(&proxy, &bench.proxy), 0);
    sim->bus_rig.attach(&sim->bus_rig, bench.proxy_bus, &bench.far_bus, &setup.proxy, NULL);
    setup.bus = bench.far_bus;
    open_rank(&bench.far, &setup);
    setup.role = FERRY_ROLE_HOST;
    setup.bus = NULL;
    setup.fabric = bench.fabrics[1];
    open_rank(&bench.host, &setup);
    assert_int_equal(ferry_client_listen(bench.host.client, BENCH_SERVICE), 0);
    return 0;
}

int bench_close(void **state)
{
    struct ferry_case_result result = {.verdict = FERRY_CASE_PASSED};

    (void)state;
    if (bench.far.client)
        ferry_client_close(bench.far.client, NULL);
    ferry_client_close(bench.host.client, NULL);
    if (bench.proxy)
        ferry_core_close(bench.proxy, NULL);
    ferry_sim_rig_close(&bench.sim, &result);
    assert_string_equal(result.message, "");
    return 0;
}

void bench_connect(void)
{
    assert_int_equal(ferry_client_connect(bench.far.client, &bench.host.address, BENCH_SERVICE,
                                          NULL, 0, 0, &bench.far.connection),
                     0);
    bench.host.connection =
        bench_expect(&bench.host, FERRY_EVENT_CONNECT_REQUEST, FERRY_OK)->connection;
    assert_int_equal(ferry_client_accept(bench.host.client, bench.host.connection, NULL, 0, 0), 0);
    bench_expect(&bench.far, FERRY_EVENT_CONNECTED, FERRY_OK);
    bench_expect(&bench.host, FERRY_EVENT_CONNECTED, FERRY_OK);
}

int bench_post(struct bench_rank *rank, enum ferry_op op, size_t length)
{
    const struct ferry_buffer buffer = {rank->memory, length, rank->region};
    const struct ferry_work work = {.op = op,
                                    .buffers = &buffer,
                                    .buffer_count = length != 0,
                                    .key = rank == &bench.far ? &bench.host.key : &bench.far.key};

    return ferry_client_post(rank->client, rank->connection, &work);
}

struct counting {
    struct ferry_visitor visitor;
    const uint64_t *counters;
};

static void see_device(struct ferry_visitor *visitor, const struct ferry_device_view *device)
{
    FERRY_CONTAINER(visitor, struct counting, visitor)->counters = device->counters;
}

uint64_t bench_counter_of(const struct ferry_core *core, uint32_t counter)
{
    struct counting counting = {.visitor.device = see_device};

    ferry_core_visit(core, &counting.visitor);
    return counting.counters[counter];
}

uint64_t bench_counter(uint32_t counter)
{
    return bench_counter_of(bench.proxy, counter);
}
