/* The verbs backend against the habits of real adapters, which the simulated one has. */
#include <errno.h>

#include "../../check.h"
#include "backends/verbs/objects.h"
#include "os/clock.h"
#include "sim/ibv/ibv.h"
#include "sim/rig/rig.h"

enum {
    DEPTH = 4,
    DATAGRAM_ROOM = 4096,
    HOSTS = 3,
    SUBNET_AT = 19, /* In an address: the last byte of the GID's prefix. */
};

static struct ferry_sim_rig rig;
static struct ferry_hca_profile profile;

static struct host {
    struct ferry_sim_adapter *adapter;
    struct ferry_fabric *fabric;
    struct ferry_fabric_address address;
    struct ferry_domain *domain;
    struct ferry_memory *memory;
    uint8_t datagrams[DEPTH][DATAGRAM_ROOM];
} hosts[HOSTS];

static struct host *const a = &hosts[0];
static struct host *const b = &hosts[1];
static struct host *const c = &hosts[2];

#define CALL(host, op, ...) (host)->fabric->ops->op((host)->fabric, ##__VA_ARGS__)

static void use(const char *name)
{
    profile = *ferry_hca_profile_find(name);
}

static int reset(void **state)
{
    (void)state;
    ferry_sim_rig_init(&rig, 1, FERRY_SIM_UNIFORM);
    rig.limits.send_depth = UINT32_MAX;
    rig.verbs.profile = &profile;
    use("strict");
    return 0;
}

static int finish(void **state)
{
    (void)state;
    ferry_sim_rig_close(&rig, NULL);
    if (rig.broken_rule)
        fail_msg("%s", rig.misuse);
    return 0;
}

/* With the profile and `rig.verbs` as they are now. */
static void open_host(struct host *host)
{
    const uint32_t number = (uint32_t)(host - hosts);
    const struct ferry_fabric_queues queues = {64, 16, DEPTH};

    rig.verbs.adapter = (struct ferry_sim_adapter_setup){
        &rig.processes[number], &rig.ports[number % 2], rig.limits, number, 0, 0};
    assert_int_equal(ferry_sim_verbs_open(&rig.verbs, &host->adapter), 0);
    host->fabric = ferry_sim_adapter_fabric(host->adapter);
    assert_int_equal(CALL(host, start, &queues, &host->address), 0);
    assert_int_equal(CALL(host, domain_create, &host->domain), 0);
    assert_int_equal(CALL(host, memory_register, NULL, host->datagrams[0], sizeof(host->datagrams),
                          FERRY_MEMORY_LOCAL_WRITE, &host->memory),
                     0);
    for (uint64_t i = 0; i < DEPTH; i++)
        assert_int_equal(
            CALL(host, datagram_receive, i, host->datagrams[i], DATAGRAM_ROOM, host->memory), 0);
}

static void close_host(struct host *host)
{
    CALL(host, stop);
    CALL(host, memory_deregister, host->memory);
    CALL(host, domain_destroy, host->domain);
    CALL(host, close);
}

static void pass_time(uint64_t ns)
{
    ferry_sim_scheduler_run(&rig.machine.scheduler, ferry_sim_now(&rig.machine) + ns);
}

/* Sleeps on the descriptor if need be, so that a lost wake-up fails. */
static struct ferry_fabric_event expect(struct host *host, enum ferry_fabric_event_kind kind)
{
    struct ferry_fabric_event event;

    for (CALL(host, arm); CALL(host, poll, &event, 1) == 0; CALL(host, arm)) {
        while (!host->adapter->raised)
            assert_true(ferry_sim_scheduler_step(&rig.machine.scheduler));
    }
    assert_int_equal(event.kind, kind);
    return event;
}

/* Lets it work for a millisecond. */
static void expect_silence(struct host *host)
{
    for (int i = 0; i < 100; i++) {
        assert_int_equal(CALL(host, poll, &(struct ferry_fabric_event){0}, 1), 0);
        pass_time(10 * FERRY_MICROSECOND);
    }
}

static struct ferry_qp *create_qp(struct host *host)
{
    struct ferry_qp *qp = NULL;

    assert_int_equal(CALL(host, qp_create, host->domain, DEPTH, &qp), 0);
    return qp;
}

static int connect_qp(struct host *host, struct ferry_qp *qp, const struct ferry_qp *peer)
{
    return CALL(host, qp_connect, qp,
                &(struct ferry_qp_path){.peer = peer->address, .mtu = 1024, .reads = 1});
}

static void end_qp(struct host *host, struct ferry_qp *qp)
{
    CALL(host, qp_fail, qp);
    expect(host, FERRY_FABRIC_QP_DRAINED);
    CALL(host, qp_destroy, qp);
}

/* Leaves `qps` connected: the first is of `from`. */
static void connect_hosts(struct host *from, struct host *to, struct ferry_qp *qps[2])
{
    qps[0] = create_qp(from);
    qps[1] = create_qp(to);
    assert_int_equal(connect_qp(to, qps[1], qps[0]), 0);
    expect(to, FERRY_FABRIC_QP_CONNECTED);
    assert_int_equal(connect_qp(from, qps[0], qps[1]), 0);
    expect(from, FERRY_FABRIC_QP_CONNECTED);
}

static void post_immediate(struct host *host, struct ferry_qp *qp)
{
    const struct ferry_wr wr = {.opcode = FERRY_WR_WRITE_IMMEDIATE, .flags = FERRY_WR_SIGNALLED};

    assert_int_equal(CALL(host, post, qp, &wr, 1), 1);
}

/* The attributes of a connection that has carried an immediate. */
static struct ibv_qp_attr path_between(struct host *from, struct host *to)
{
    struct ibv_qp_attr attributes;
    struct ferry_qp *qps[2];

    connect_hosts(from, to, qps);
    assert_int_equal(CALL(to, post_receives, 1), 1);
    post_immediate(from, qps[0]);
    expect(to, FERRY_FABRIC_IMMEDIATE);
    assert_int_equal(expect(from, FERRY_FABRIC_WORK_DONE).status, FERRY_FABRIC_OK);
    assert_int_equal(
        ferry_ibv_query_qp(verbs_qp_of(qps[0])->qp, &attributes, 0, &(struct ibv_qp_init_attr){0}),
        0);
    end_qp(from, qps[0]);
    end_qp(to, qps[1]);
    return attributes;
}

static void expect_unreachable(struct host *from, struct host *to)
{
    struct ferry_qp *qps[] = {create_qp(from), create_qp(to)};
    struct ferry_route *route = NULL;

    assert_int_equal(CALL(from, route_create, &to->address, &route), -EAFNOSUPPORT);
    assert_int_equal(connect_qp(from, qps[0], qps[1]), -EAFNOSUPPORT);
    CALL(from, qp_destroy, qps[0]);
    CALL(to, qp_destroy, qps[1]);
}

static struct ferry_route *route_to(const struct host *peer)
{
    struct ferry_route *route = NULL;

    assert_int_equal(CALL(a, route_create, &peer->address, &route), 0);
    return route;
}

static enum ferry_fabric_status send_byte(const struct ferry_route *route, uint8_t byte)
{
    assert_int_equal(CALL(a, datagram_send, route, byte, &byte, 1, NULL), 0);
    const struct ferry_fabric_event event = expect(a, FERRY_FABRIC_DATAGRAM_SENT);
    assert_int_equal(event.id, byte);
    return event.status;
}

static uint8_t receive_byte(struct host *host)
{
    return host->datagrams[expect(host, FERRY_FABRIC_DATAGRAM_RECEIVED).id][FERRY_HCA_GRH_SIZE];
}

static void test_the_inline_size_is_what_the_adapter_granted(void **state)
{
    (void)state;
    open_host(a);
    assert_int_equal(a->fabric->limits.inline_size, rig.limits.inline_size);
    use("qib");
    open_host(b);
    assert_int_equal(b->fabric->limits.inline_size, 0);
}

static void test_a_queue_of_the_stated_depth_can_be_made_with_inline_data(void **state)
{
    struct ferry_qp *qp = NULL;

    (void)state;
    use("mlx5");
    open_host(a);
    assert_int_equal(a->fabric->limits.send_depth, 4096);
    assert_int_equal(CALL(a, qp_create, a->domain, a->fabric->limits.send_depth, &qp), 0);
}

static void test_an_old_kernel_gets_fork_init_and_can_still_pin_part_of_a_huge_page(void **state)
{
    static uint8_t bytes[100];
    struct ferry_memory *memory = NULL;

    (void)state;
    rig.verbs.kernel = FERRY_SIM_FORK_MOVES_PAGES | FERRY_SIM_HUGE_PAGES;
    open_host(a);
    assert_int_equal(CALL(a, memory_register, a->domain, bytes, sizeof(bytes), 0, &memory), 0);
    assert_true(FERRY_CONTAINER(memory, struct verbs_memory, base)->mr->length > sizeof(bytes));
    CALL(a, memory_deregister, memory);
    close_host(a);
}

static void test_infiniband_routes_by_lid_and_only_within_a_subnet(void **state)
{
    struct ferry_route *route = NULL;

    (void)state;
    rig.verbs.service_level = 5;
    open_host(a);
    open_host(b);
    const struct ibv_ah_attr path = path_between(a, b).ah_attr;
    assert_true(path.dlid == 2 && path.sl == 5 && path.port_num == 1 && !path.is_global);
    b->address.bytes[SUBNET_AT] = 1;
    assert_int_equal(CALL(a, route_create, &b->address, &route), -EAFNOSUPPORT);
    use("roce");
    open_host(c);
    expect_unreachable(a, c);
}

static void test_paths_from_and_to_a_virtual_function_have_a_global_header(void **state)
{
    (void)state;
    open_host(a);
    rig.verbs.site = FERRY_HCA_VIRTUAL_FUNCTION;
    open_host(b);
    assert_true(path_between(a, b).ah_attr.is_global);
    assert_true(path_between(b, a).ah_attr.is_global);
}

static void test_the_partition_is_one_with_full_membership(void **state)
{
    (void)state;
    rig.verbs.site = FERRY_HCA_LIMITED_MEMBER;
    open_host(a);
    open_host(b);
    assert_int_equal(path_between(a, b).pkey_index, 1);
    rig.verbs.pkey = 0x7fff;
    open_host(c);
    expect_unreachable(a, c);
    close_host(a);
    open_host(a);
    expect_unreachable(a, c);
    close_host(b);
    rig.verbs.site = 0;
    open_host(b);
    assert_int_equal(path_between(a, b).pkey_index, 0);
}

static void test_two_roce_hosts_take_the_highest_version_that_they_share(void **state)
{
    enum {
        LINK_LOCAL_V2 = 1,
        IPV4_V1,
        IPV4_V2
    };

    (void)state;
    use("roce");
    open_host(a);
    rig.verbs.gid_index = 1 + IPV4_V2;
    open_host(b);
    rig.verbs.gid_index = 0;
    rig.verbs.site = FERRY_HCA_ROCE_V1_ONLY;
    open_host(c);
    assert_int_equal(path_between(a, a).ah_attr.grh.sgid_index, IPV4_V2);
    assert_int_equal(path_between(a, b).ah_attr.grh.sgid_index, IPV4_V2);
    assert_int_equal(path_between(a, c).ah_attr.grh.sgid_index, IPV4_V1);
    expect_unreachable(b, c);
    close_host(b);
    rig.verbs.site = 0;
    rig.verbs.gid_index = 1 + LINK_LOCAL_V2;
    open_host(b);
    expect_unreachable(a, b);
}

static void test_sends_go_on_after_one_has_failed(void **state)
{
    (void)state;
    rig.verbs.habits = FERRY_HCA_SENDS_FAIL;
    open_host(a);
    open_host(b);
    struct ferry_route *route = route_to(b);
    rig.machine.odds.loss = FERRY_CERTAIN;
    assert_int_equal(send_byte(route, 1), FERRY_FABRIC_FAILED);
    rig.machine.odds.loss = 0;
    assert_int_equal(send_byte(route, 2), FERRY_FABRIC_OK);
    assert_int_equal(receive_byte(b), 2);
}

static void test_a_host_that_is_down_holds_up_no_other(void **state)
{
    (void)state;
    use("roce");
    for (int i = 0; i < HOSTS; i++)
        open_host(&hosts[i]);
    const struct ferry_qp *dead = create_qp(c);
    ferry_sim_adapter_sever(c->adapter);

    struct ferry_route *routes[] = {route_to(c), route_to(b)};
    struct ferry_qp *waiting = create_qp(a);
    struct ferry_qp *given_up = create_qp(a);
    assert_int_equal(connect_qp(a, waiting, dead) | connect_qp(a, given_up, dead), 0);
    for (int i = 0; i < 2 * DEPTH; i++)
        send_byte(routes[0], 1);
    send_byte(routes[1], 2);
    expect_silence(a);
    assert_int_equal(receive_byte(b), 2);
    (void)path_between(a, b);
    end_qp(a, given_up);
    assert_true(ferry_sim_now(&rig.machine) < FERRY_SECOND / 100);

    assert_int_equal(expect(a, FERRY_FABRIC_QP_BROKEN).qp_number, waiting->number);
    end_qp(a, waiting);
    open_host(c);
    send_byte(routes[0], 3);
    expect_silence(a);
    assert_int_equal(receive_byte(c), 3);
    CALL(a, route_destroy, routes[0]);
    CALL(a, route_destroy, routes[1]);
    close_host(a);
}

static void test_a_datagram_outlives_its_route_and_follows_an_earlier_connect(void **state)
{
    (void)state;
    use("roce");
    rig.machine.odds.policy = FERRY_SIM_IN_ORDER;
    open_host(a);
    open_host(b);
    struct ferry_route *route = route_to(b);
    struct ferry_qp *qp = create_qp(a);
    assert_int_equal(connect_qp(a, qp, create_qp(b)), 0);
    send_byte(route, 1);
    send_byte(route, 2);
    CALL(a, route_destroy, route);
    assert_int_equal(rig.machine.datagrams, 0);
    expect(a, FERRY_FABRIC_QP_CONNECTED);
    expect_silence(a);
    assert_int_equal(receive_byte(b), 1);
    assert_int_equal(receive_byte(b), 2);
    end_qp(a, qp);
    close_host(a);
}

static void test_a_lookup_that_is_collected_a_minute_late_is_repeated(void **state)
{
    (void)state;
    use("roce");
    open_host(a);
    open_host(b);
    assert_int_equal(connect_qp(a, create_qp(a), create_qp(b)), 0);
    pass_time(60 * FERRY_SECOND);
    expect(a, FERRY_FABRIC_QP_CONNECTED);
}

static void test_a_shared_receive_that_completes_late_is_reported_before_the_drain(void **state)
{
    struct ferry_qp *qps[2];

    (void)state;
    open_host(a);
    open_host(b);
    connect_hosts(a, b, qps);
    assert_int_equal(CALL(b, post_receives, 2), 2);
    post_immediate(a, qps[0]);
    expect(b, FERRY_FABRIC_IMMEDIATE);
    post_immediate(a, qps[0]);
    CALL(b, qp_fail, qps[1]);
    assert_int_equal(CALL(b, poll, &(struct ferry_fabric_event){0}, 1), 0);
    assert_int_equal(expect(b, FERRY_FABRIC_IMMEDIATE).status, FERRY_FABRIC_FLUSHED);
    expect(b, FERRY_FABRIC_QP_DRAINED);
}

static void test_a_queue_pair_drains_if_its_last_receive_is_told_early_or_never(void **state)
{
    struct ferry_qp *qps[2];

    (void)state;
    open_host(a);
    rig.verbs.habits = FERRY_HCA_NO_LAST_RECEIVE;
    open_host(b);
    connect_hosts(a, b, qps);
    assert_true(ferry_sim_adapter_cut(a->adapter, qps[0]->number, true));
    expect(a, FERRY_FABRIC_QP_BROKEN);
    expect_silence(a);
    end_qp(a, qps[0]);
    assert_true(ferry_sim_now(&rig.machine) < FERRY_SECOND / 100);
    end_qp(b, qps[1]);
    assert_true(ferry_sim_now(&rig.machine) > FERRY_SECOND);
    close_host(a);
    close_host(b);
}

static void test_a_number_is_not_used_again_soon_unless_the_adapter_has_no_other(void **state)
{
    enum {
        QPS = 8 /* One is for datagrams. */
    };
    uint32_t numbers[2 * QPS];

    (void)state;
    open_host(b);
    profile.limits.max_qp = QPS;
    open_host(a);
    for (int i = 0; i < 2 * QPS; i++) {
        struct ferry_qp *qps[2];

        connect_hosts(a, b, qps);
        numbers[i] = qps[0]->number;
        for (int earlier = i - i % (QPS - 1); earlier < i; earlier++)
            assert_int_not_equal(numbers[earlier], numbers[i]);
        end_qp(a, qps[0]);
    }
    close_host(a);
}

static void test_a_lost_device_is_reported_though_flushed_receives_are_posted_again(void **state)
{
    struct ferry_fabric_event event = {.kind = FERRY_FABRIC_DATAGRAM_RECEIVED};

    (void)state;
    open_host(a);
    ferry_sim_adapter_lose(a->adapter);
    pass_time(FERRY_MILLISECOND);
    for (int i = 0; i < DEPTH && event.kind == FERRY_FABRIC_DATAGRAM_RECEIVED; i++) {
        assert_int_equal(CALL(a, poll, &event, 1), 1);
        (void)CALL(a, datagram_receive, 0, a->datagrams[0], DATAGRAM_ROOM, a->memory);
    }
    assert_int_equal(event.kind, FERRY_FABRIC_DEVICE_LOST);
    close_host(a);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, reset, finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_the_inline_size_is_what_the_adapter_granted),
        TEST(test_a_queue_of_the_stated_depth_can_be_made_with_inline_data),
        TEST(test_an_old_kernel_gets_fork_init_and_can_still_pin_part_of_a_huge_page),
        TEST(test_infiniband_routes_by_lid_and_only_within_a_subnet),
        TEST(test_paths_from_and_to_a_virtual_function_have_a_global_header),
        TEST(test_the_partition_is_one_with_full_membership),
        TEST(test_two_roce_hosts_take_the_highest_version_that_they_share),
        TEST(test_sends_go_on_after_one_has_failed),
        TEST(test_a_host_that_is_down_holds_up_no_other),
        TEST(test_a_datagram_outlives_its_route_and_follows_an_earlier_connect),
        TEST(test_a_lookup_that_is_collected_a_minute_late_is_repeated),
        TEST(test_a_shared_receive_that_completes_late_is_reported_before_the_drain),
        TEST(test_a_queue_pair_drains_if_its_last_receive_is_told_early_or_never),
        TEST(test_a_number_is_not_used_again_soon_unless_the_adapter_has_no_other),
        TEST(test_a_lost_device_is_reported_though_flushed_receives_are_posted_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
