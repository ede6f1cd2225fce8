#include "bench.h"

#include "os/memory.h"
#include "util/bytes.h"

#define DEADLINE_NS UINT64_C(60000000000)

enum {
    SETTLE_STEPS = 200
};

struct bench bench;

uint64_t bench_now_ns(void)
{
    return bench.sim.fabric_rig.now_ns(&bench.sim.fabric_rig);
}

static void poll_rank(struct bench_rank *rank)
{
    const uint32_t at = rank->polled % BENCH_EVENTS;
    const uint32_t room = BENCH_EVENTS - (rank->polled - rank->taken);

    assert_true(room > 0);
    if (rank->client && !rank->stopped)
        rank->polled += ferry_client_poll(rank->client, bench_now_ns(), rank->events + at,
                                          ferry_min32(room, BENCH_EVENTS - at));
}

static void step(void)
{
    for (uint32_t host = 0; host < 2; host++) {
        if (bench.proxies[host].core && !bench.proxies[host].stopped)
            ferry_core_run(bench.proxies[host].core, bench_now_ns());
    }
    poll_rank(&bench.far);
    poll_rank(&bench.host);
    for (uint32_t i = 0; i < bench.other_count; i++)
        poll_rank(&bench.others[i]);
    bench.sim.fabric_rig.pause(&bench.sim.fabric_rig);
}

void bench_settle(void)
{
    for (uint32_t i = 0; i < SETTLE_STEPS; i++)
        step();
}

void bench_run_for(uint64_t duration_ns)
{
    for (const uint64_t end_ns = bench_now_ns() + duration_ns; bench_now_ns() < end_ns;)
        step();
}

const struct ferry_event *bench_expect(struct bench_rank *rank, enum ferry_event_kind kind,
                                       enum ferry_status status)
{
    const uint64_t deadline_ns = bench_now_ns() + DEADLINE_NS;

    while (rank->taken == rank->polled) {
        assert_true(bench_now_ns() < deadline_ns);
        step();
    }

    const struct ferry_event *event = &rank->events[rank->taken++ % BENCH_EVENTS];

    assert_int_equal(event->kind, kind);
    assert_int_equal(event->status, status);
    return event;
}

static struct ferry_fabric *open_adapter(struct ferry_sim_process *process, uint32_t host)
{
    const struct ferry_sim_adapter_setup setup = {.process = process,
                                                  .port = &bench.sim.ports[host],
                                                  .limits = bench.sim.limits,
                                                  .address = bench.adapter_count++};

    return ferry_sim_adapter_fabric(ferry_sim_adapter_open(&setup));
}

static void open_proxy(uint32_t host)
{
    static const struct ferry_sim_bus_model model = {UINT64_C(6000000000), 2000, 8};
    struct bench_proxy *proxy = &bench.proxies[host];
    struct ferry_sim_process *process = &bench.sim.processes[host];

    proxy->fabric = open_adapter(process, host);
    proxy->bus = ferry_sim_bus_interface(ferry_sim_bus_listen(process, &model));

    const struct ferry_core_setup setup = {.config = &bench.config,
                                           .allocator = &ferry_system_allocator,
                                           .fabric = proxy->fabric,
                                           .bus = proxy->bus,
                                           .epoch = 1 + host};

    assert_int_equal(ferry_core_open(&setup, &proxy->core), 0);
}

static void open_rank(struct bench_rank *rank, uint32_t host, enum ferry_role role)
{
    struct ferry_client_setup setup = {.role = role,
                                       .job_key = bench.job_key,
                                       .config = &bench.config,
                                       .allocator = &ferry_system_allocator};

    memset(rank, 0, sizeof(*rank));
    ferry_sim_process_init(&rank->process, &bench.sim.machine,
                           FERRY_SIM_RIG_PROCESSES + bench.other_count, "a rank");
    if (role != FERRY_ROLE_HOST) {
        if (!bench.proxies[host].core)
            open_proxy(host);
        setup.bus = rank->bus = ferry_sim_bus_interface(ferry_sim_bus_connect(
            &rank->process, ferry_sim_bus_of(bench.proxies[host].bus), 1, &setup.proxy));
    }
    if (role != FERRY_ROLE_FAR)
        setup.fabric = rank->fabric = open_adapter(&rank->process, host);
    assert_int_equal(ferry_client_open(&setup, &rank->client), 0);
    ferry_client_keep_ended(rank->client, true);
    bench_settle();
    assert_int_equal(ferry_client_register(rank->client, rank->memory, BENCH_MEMORY,
                                           FERRY_ACCESS_ALL, &rank->region),
                     0);
    assert_int_equal(ferry_client_listen(rank->client, BENCH_SERVICE), 0);
    bench_settle();
    assert_int_equal(ferry_region_state(rank->region), 0);
    ferry_region_key(rank->region, &rank->key);
    ferry_client_address(rank->client, &rank->address);
}

struct bench_rank *bench_add(uint32_t host, enum ferry_role role)
{
    assert_true(bench.other_count < BENCH_RANKS);

    struct bench_rank *rank = &bench.others[bench.other_count++];

    open_rank(rank, host, role);
    return rank;
}

void bench_kill(struct bench_rank *rank)
{
    if (rank->bus)
        ferry_sim_bus_sever(ferry_sim_bus_of(rank->bus));
    if (rank->fabric)
        ferry_sim_adapter_sever(ferry_sim_adapter_of(rank->fabric));
    ferry_client_close(rank->client, NULL);
    rank->client = NULL;
    bench_settle();
    if (rank + 1 == bench.others + bench.other_count)
        bench.other_count--;
}

int bench_open_empty(void **state)
{
    (void)state;
    memset(&bench, 0, offsetof(struct bench, sim));
    bench.config = ferry_config_default;
    bench.job_key = BENCH_JOB;
    ferry_sim_rig_init(&bench.sim, 1, FERRY_SIM_IN_ORDER);
    return 0;
}

int bench_open(void **state)
{
    bench_open_empty(state);
    bench.config.pool_size = bench.config.segment_size = 4096;
    bench.config.queue_depth = bench.config.message_depth = BENCH_DEPTH;
    open_rank(&bench.far, 0, FERRY_ROLE_FAR);
    open_rank(&bench.host, 1, FERRY_ROLE_HOST);
    return 0;
}

static void close_rank(struct bench_rank *rank)
{
    if (rank->client)
        ferry_client_close(rank->client, NULL);
}

int bench_close(void **state)
{
    struct ferry_case_result result = {.verdict = FERRY_CASE_PASSED};

    (void)state;
    close_rank(&bench.far);
    close_rank(&bench.host);
    for (uint32_t i = 0; i < bench.other_count; i++)
        close_rank(&bench.others[i]);
    for (uint32_t host = 0; host < 2; host++) {
        if (bench.proxies[host].core)
            ferry_core_close(bench.proxies[host].core, NULL);
    }
    ferry_sim_rig_close(&bench.sim, &result);
    assert_string_equal(result.message, "");
    return 0;
}

void bench_join(struct bench_rank *from, struct bench_rank *to)
{
    assert_int_equal(ferry_client_connect(from->client, &to->address, BENCH_SERVICE, NULL, 0, 0,
                                          &from->connection),
                     0);
    to->connection = bench_expect(to, FERRY_EVENT_CONNECT_REQUEST, FERRY_OK)->connection;
    assert_int_equal(ferry_client_accept(to->client, to->connection, NULL, 0, 0), 0);
    bench_expect(from, FERRY_EVENT_CONNECTED, FERRY_OK);
    bench_expect(to, FERRY_EVENT_CONNECTED, FERRY_OK);
}

void bench_connect(void)
{
    bench_join(&bench.far, &bench.host);
}

int bench_post_to(struct bench_rank *rank, const struct ferry_key *key, enum ferry_op op,
                  size_t length)
{
    const struct ferry_buffer buffer = {rank->memory, length, rank->region};
    const struct ferry_work work = {
        .op = op, .buffers = &buffer, .buffer_count = length != 0, .key = key};

    return ferry_client_post(rank->client, rank->connection, &work);
}

int bench_post(struct bench_rank *rank, enum ferry_op op, size_t length)
{
    return bench_post_to(rank, rank == &bench.far ? &bench.host.key : &bench.far.key, op, length);
}

struct device_seer {
    struct ferry_visitor visitor;
    struct ferry_device_view device;
};

static void see_device(struct ferry_visitor *visitor, const struct ferry_device_view *device)
{
    FERRY_CONTAINER(visitor, struct device_seer, visitor)->device = *device;
}

struct ferry_device_view bench_device(const struct ferry_core *core)
{
    struct device_seer seer = {.visitor.device = see_device};

    ferry_core_visit(core, &seer.visitor);
    return seer.device;
}

uint64_t bench_counter_of(const struct ferry_core *core, uint32_t counter)
{
    return bench_device(core).counters[counter];
}

uint64_t bench_counter(uint32_t counter)
{
    return bench_counter_of(bench.proxies[0].core, counter);
}
