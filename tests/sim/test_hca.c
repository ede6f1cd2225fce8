/* What the adapter does that no program can see on soft-RoCE: its liberties, and the habits of its
 * profiles. tests/tools/exec compares the rest of verbs with soft-RoCE. */
#include <errno.h>

#include "hca_bench.h"

enum {
    TRIES = 200,
    HALF = MEMORY / 2,
    LONG_NS = 10000000,
};

static int finish(void **state)
{
    (void)state;
    ferry_sim_rig_close(&rig, NULL);
    if (rig.broken_rule)
        fail_msg("%s", rig.misuse);
    return 0;
}

static void open_programs(const char *name, uint32_t habits)
{
    open_rig(1, name);
    profile.habits |= habits;
    open_program(&a, 0);
    open_program(&b, 0);
}

static struct ferry_hca_send request(enum ferry_hca_opcode opcode, uint32_t flags)
{
    return (struct ferry_hca_send){.opcode = opcode,
                                   .flags = flags,
                                   .remote_address = BASE,
                                   .remote_key = b.region.remote_key,
                                   .remote_qp = b.number,
                                   .remote_qkey = QKEY,
                                   .piece_count = 1};
}

static void post(struct ferry_hca_send send, uint32_t offset, uint32_t length)
{
    const struct ferry_hca_piece piece = {BASE + offset, length, a.region.local_key};

    assert_int_equal(ferry_hca_post_send(a.context, a.qp, &send, &piece, NULL), 0);
}

static void post_receive(uint32_t queue)
{
    const struct ferry_hca_piece piece = {BASE, MEMORY, b.region.local_key};

    assert_int_equal(
        ferry_hca_post_receive(b.context, queue, &(struct ferry_hca_receive){0, 0, 1}, &piece), 0);
}

static bool polls(struct program *program, struct ferry_hca_completion *completion)
{
    return ferry_hca_poll(program->context, program->cq, 0, completion, 1) == 1;
}

static struct ferry_hca_completion await(struct program *program)
{
    struct ferry_hca_completion completion;

    while (!polls(program, &completion))
        assert_true(ferry_sim_scheduler_step(&rig.machine.scheduler));
    return completion;
}

static uint32_t status_of(enum ferry_hca_opcode opcode, uint32_t length)
{
    post(request(opcode, FERRY_HCA_SIGNALLED), 0, length);
    return await(&a).status;
}

static int next_event(struct program *program)
{
    struct ferry_hca_call get = {.verb = FERRY_HCA_GET_EVENT};

    return ferry_hca_call(program->context, &get) == 0 ? (int)get.with.event : -1;
}

static void expect_broken(const char *rule)
{
    assert_non_null(rig.broken_rule);
    assert_string_equal(rig.broken_rule, rule);
    rig.broken_rule = NULL;
}

static uint32_t count_overtaken_reads(uint32_t flags)
{
    uint32_t overtaken = 0;

    for (int i = 0; i < TRIES; i++) {
        memset(a.bytes, 1, MEMORY);
        memset(b.bytes, 0, MEMORY);
        post(request(FERRY_HCA_READ, 0), HALF, HALF);
        post(request(FERRY_HCA_WRITE, FERRY_HCA_SIGNALLED | flags), 0, HALF);
        await(&a);
        overtaken += a.bytes[HALF] || a.bytes[MEMORY - 1];
    }
    return overtaken;
}

static void test_a_write_may_overtake_a_read_unless_it_is_fenced(void **state)
{
    (void)state;
    open_programs("strict", 0);
    connect_programs(FERRY_HCA_RC);
    assert_true(count_overtaken_reads(0) > 0);
    assert_int_equal(count_overtaken_reads(FERRY_HCA_FENCE), 0);
}

static uint32_t count_tails_first(uint32_t habits)
{
    struct ferry_hca_completion completion;
    uint32_t count = 0;

    open_programs("strict", habits);
    connect_programs(FERRY_HCA_RC);
    memset(a.bytes, 1, MEMORY);
    for (int i = 0; i < TRIES; i++) {
        memset(b.bytes, 0, MEMORY);
        post(request(FERRY_HCA_WRITE, FERRY_HCA_SIGNALLED), 0, MEMORY);
        while (!polls(&a, &completion)) {
            assert_true(ferry_sim_scheduler_step(&rig.machine.scheduler));
            count += b.bytes[MEMORY - 1] > b.bytes[0];
        }
        assert_memory_equal(a.bytes, b.bytes, MEMORY);
    }
    return count;
}

static void test_the_last_byte_lands_last_unless_tails_may_come_first(void **state)
{
    assert_int_equal(count_tails_first(0), 0);
    finish(state);
    assert_true(count_tails_first(FERRY_HCA_TAIL_FIRST) > 0);
}

/* A hash of how long each of some writes takes on a's first queue pair. */
static uint64_t timing(uint64_t seed, bool other_traffic)
{
    uint64_t hash = 0;

    open_rig(seed, "strict");
    open_program(&a, 0);
    open_program(&b, 0);
    connect_programs(FERRY_HCA_RC);
    const uint32_t first = a.qp;
    connect_programs(FERRY_HCA_RC);
    const uint32_t second = a.qp;
    for (int i = 0; i < DEPTH; i++) {
        a.qp = second;
        if (other_traffic)
            status_of(FERRY_HCA_READ, 8);
        pass_time(LONG_NS);

        const uint64_t began_ns = ferry_sim_now(&rig.machine);
        a.qp = first;
        status_of(FERRY_HCA_WRITE, HALF);
        hash = 31 * hash + ferry_sim_now(&rig.machine) - began_ns;
    }
    finish(NULL);
    return hash;
}

static void test_the_seed_decides_for_each_request_whatever_other_queue_pairs_do(void **state)
{
    (void)state;
    assert_int_equal(timing(1, false), timing(1, true));
    assert_int_not_equal(timing(1, false), timing(2, false));
}

static void test_a_region_is_reached_at_its_iova_and_not_by_its_local_key(void **state)
{
    struct ferry_hca_call region = {.verb = FERRY_HCA_CREATE_MR};
    struct ferry_hca_send write;

    (void)state;
    open_programs("strict", 0);
    connect_programs(FERRY_HCA_RC);
    region.handle = b.pd;
    region.with.registration =
        (struct ferry_hca_registration){BASE + HALF, HALF, 64, ALL_RIGHTS, 0, 0};
    region = call(&b, region);
    a.bytes[0] = 1;
    write = request(FERRY_HCA_WRITE, FERRY_HCA_SIGNALLED);
    write.remote_address = 65;
    write.remote_key = region.with.registration.remote_key;
    post(write, 0, 1);
    assert_int_equal(await(&a).status, FERRY_HCA_SUCCESS);
    assert_int_equal(b.bytes[HALF + 1], 1);
    write.remote_key = region.with.registration.local_key;
    post(write, 0, 1);
    assert_int_equal(await(&a).status, FERRY_HCA_REMOTE_ACCESS);
    assert_int_equal(next_event(&b), FERRY_HCA_QP_ACCESS_ERROR);
}

static uint32_t status_with(struct ferry_hca_qp_attributes (*spoil)(struct ferry_hca_qp_attributes),
                            enum ferry_hca_opcode opcode)
{
    create_qp(&a, FERRY_HCA_RC, 0);
    create_qp(&b, FERRY_HCA_RC, 0);
    make_ready(&a, FERRY_HCA_RC, attributes_for(&b));
    make_ready(&b, FERRY_HCA_RC, spoil(attributes_for(&a)));
    return status_of(opcode, HALF);
}

#define SPOILER(name, change)                                                             \
    static struct ferry_hca_qp_attributes name(struct ferry_hca_qp_attributes attributes) \
    {                                                                                     \
        attributes.change;                                                                \
        return attributes;                                                                \
    }
SPOILER(other_psn, rq_psn = 1)
SPOILER(other_mtu, path_mtu = 2)
SPOILER(no_reads, max_dest_rd_atomic = 0)
SPOILER(roce_v1, path.sgid_index = 2)
SPOILER(global, path.is_global = 1)
SPOILER(as_it_is, mask = 0)

static void test_ends_that_disagree_fail_as_on_hardware(void **state)
{
    (void)state;
    open_programs("roce", 0);
    assert_int_equal(status_with(as_it_is, FERRY_HCA_READ), FERRY_HCA_SUCCESS);
    assert_int_equal(status_with(other_psn, FERRY_HCA_WRITE), FERRY_HCA_RETRIES_EXCEEDED);
    assert_int_equal(status_with(roce_v1, FERRY_HCA_WRITE), FERRY_HCA_RETRIES_EXCEEDED);
    assert_int_equal(status_with(other_mtu, FERRY_HCA_WRITE), FERRY_HCA_REMOTE_INVALID);
    assert_int_equal(status_with(no_reads, FERRY_HCA_READ), FERRY_HCA_REMOTE_INVALID);
}

static void test_limited_members_and_virtual_functions_drop_what_they_may_not_take(void **state)
{
    struct ferry_hca_call handle = {.verb = FERRY_HCA_CREATE_AH};

    (void)state;
    open_rig(1, "mlx4");
    open_program(&a, FERRY_HCA_LIMITED_MEMBER);
    open_program(&b, 0);
    assert_int_equal(status_with(as_it_is, FERRY_HCA_WRITE), FERRY_HCA_SUCCESS);
    open_program(&b, FERRY_HCA_LIMITED_MEMBER);
    assert_int_equal(status_with(as_it_is, FERRY_HCA_WRITE), FERRY_HCA_RETRIES_EXCEEDED);
    open_program(&a, 0);
    open_program(&b, FERRY_HCA_VIRTUAL_FUNCTION);
    assert_int_equal(status_with(global, FERRY_HCA_WRITE), FERRY_HCA_RETRIES_EXCEEDED);
    handle.handle = b.pd;
    handle.with.path = path_to(&a);
    assert_int_equal(try_call(&b, handle), -EINVAL);
    expect_broken(FERRY_HCA_RULE_BAD_PATH);
}

static void test_an_ethernet_neighbour_takes_a_lookup_and_one_that_is_down_a_second(void **state)
{
    struct ferry_hca_call handle = {.verb = FERRY_HCA_CREATE_AH};

    (void)state;
    open_programs("roce", 0);
    handle.handle = a.pd;
    handle.with.path = path_to(&b);
    assert_in_range(call(&a, handle).blocked_ns, 1, 1000000);
    assert_int_equal(call(&a, handle).blocked_ns, 0);
    handle.handle = b.pd;
    handle.with.path = path_to(&a);
    ferry_hca_sever(a.hca);
    assert_int_equal(ferry_hca_call(b.context, &handle), -ETIMEDOUT);
    assert_int_equal(handle.blocked_ns, 1000000000);
}

static int grant(const char *name, struct ferry_hca_qp_setup *setup)
{
    struct ferry_hca_call made = {.verb = FERRY_HCA_CREATE_QP};
    int error;

    profile = *ferry_hca_profile_find(name);
    open_program(&a, 0);
    setup->type = FERRY_HCA_RC;
    setup->send_cq = setup->receive_cq = a.cq;
    made.handle = a.pd;
    made.with.qp.setup = *setup;
    error = ferry_hca_call(a.context, &made);
    *setup = made.with.qp.setup;
    return error;
}

static void test_each_profile_grants_as_its_driver_does(void **state)
{
    struct ferry_hca_qp_setup setup = {.max_send_wr = 100, .max_inline_data = 200};

    (void)state;
    open_rig(1, "strict");
    assert_true(grant("strict", &setup) == 0 && setup.max_send_wr == 100);
    assert_true(grant("MLX4", &setup) == 0 && setup.max_send_wr == 128);
    setup.max_send_wr = 16000;
    assert_int_equal(grant("mlx5", &setup), -EINVAL);
    assert_true(grant("qib", &setup) == 0 && setup.max_inline_data == 0);
    assert_int_equal(grant("mlx5", &setup), 0);
}

/* How many completions can be polled after a reset, with one receive complete and one under way. */
static uint32_t completions_after_reset(const char *name, uint64_t wait_ns)
{
    struct ferry_hca_call queue = {.verb = FERRY_HCA_CREATE_SRQ, .with = {.queue = {DEPTH, 1, 0}}};
    struct ferry_hca_completion completion;
    uint32_t count = 0;

    open_programs(name, 0);
    queue.handle = b.pd;
    queue = call(&b, queue);
    create_qp(&a, FERRY_HCA_RC, 0);
    create_qp(&b, FERRY_HCA_RC, queue.handle);
    make_ready(&a, FERRY_HCA_RC, attributes_for(&b));
    make_ready(&b, FERRY_HCA_RC, attributes_for(&a));
    post_receive(queue.handle);
    post_receive(queue.handle);
    status_of(FERRY_HCA_SEND, 1);
    post(request(FERRY_HCA_SEND, 0), 0, 1);
    assert_int_equal(modify(&b, attributes_for(&a), FERRY_HCA_ERROR, 0), 0);
    pass_time(wait_ns);
    while (next_event(&b) == FERRY_HCA_LAST_RECEIVE && wait_ns) {
        while (polls(&b, &completion))
            count++;
    }
    assert_int_equal(modify(&b, attributes_for(&a), FERRY_HCA_RESET, 0), 0);
    while (polls(&b, &completion))
        count++;
    return count;
}

static void test_a_reset_before_the_last_receive_loses_shared_receives_on_mellanox(void **state)
{
    assert_int_equal(completions_after_reset("mlx4", 0), 0);
    assert_int_equal(ferry_hca_lost_receives(b.context), 2);
    finish(state);
    assert_int_equal(completions_after_reset("mlx4", LONG_NS), 2);
    assert_int_equal(ferry_hca_lost_receives(b.context), 0);
    finish(state);
    assert_int_equal(completions_after_reset("qib", 0), 1);
}

static void test_a_failed_datagram_halts_sends_until_the_state_is_named(void **state)
{
    struct ferry_hca_call handle = {.verb = FERRY_HCA_CREATE_AH};
    const struct ferry_hca_qp_attributes from_halt = {.cur_qp_state = FERRY_HCA_SQE};
    struct ferry_hca_send send;

    (void)state;
    open_programs("roce", 0);
    connect_programs(FERRY_HCA_UD);
    handle.handle = a.pd;
    handle.with.path = path_to(&b);
    send = request(FERRY_HCA_SEND, FERRY_HCA_SIGNALLED);
    send.address_handle = call(&a, handle).handle;
    post_receive(b.qp);
    post(send, 0, profile.mtu + 1);
    expect_broken(FERRY_HCA_RULE_BAD_REQUEST);
    post(send, 0, 1);
    assert_int_equal(await(&a).status, FERRY_HCA_LOCAL_LENGTH);
    assert_int_equal(await(&a).status, FERRY_HCA_FLUSHED);
    assert_int_equal(modify(&a, from_halt, FERRY_HCA_RTS, 0), -EINVAL);
    assert_int_equal(modify(&a, from_halt, FERRY_HCA_RTS, FERRY_HCA_QP_CUR_STATE), 0);
    post(send, 0, 1);
    const struct ferry_hca_completion received = await(&b);
    assert_true(received.length == FERRY_HCA_GRH_SIZE + 1 && received.flags == FERRY_HCA_WITH_GRH &&
                received.source_qp == a.number);
    /* RoCE v2 on IPv4: its header is in the second half, and ends with both addresses. */
    assert_memory_equal(b.bytes + 32, ((const uint8_t[]){127, 0, 0, 1, 127, 0, 0, 2}), 8);
}

static void test_unmapped_memory_is_blamed_on_its_registration(void **state)
{
    (void)state;
    open_programs("strict", 0);
    connect_programs(FERRY_HCA_RC);
    b.unmapped = true;
    post(request(FERRY_HCA_WRITE, FERRY_HCA_SIGNALLED), 0, 8);
    while (!rig.broken_rule)
        assert_true(ferry_sim_scheduler_step(&rig.machine.scheduler));
    expect_broken(FERRY_HCA_RULE_UNMAPPED);
    assert_int_equal(b.user.process->tag, BASE);
    assert_int_equal(await(&a).status, FERRY_HCA_REMOTE_ACCESS);
}

static void test_a_lost_device_says_so_flushes_and_can_be_taken_apart(void **state)
{
    (void)state;
    open_programs("mlx5", 0);
    connect_programs(FERRY_HCA_RC);
    post_receive(b.qp);
    ferry_hca_lose(b.hca);
    assert_int_equal(next_event(&b), FERRY_HCA_DEVICE_FATAL);
    assert_int_equal(await(&b).status, FERRY_HCA_FLUSHED);
    assert_int_equal(status_of(FERRY_HCA_SEND, 1), FERRY_HCA_RETRIES_EXCEEDED);
    assert_int_equal(try_call(&b, (struct ferry_hca_call){.verb = FERRY_HCA_CREATE_PD}), -EIO);
    call(&b, (struct ferry_hca_call){.verb = FERRY_HCA_DESTROY, .handle = b.qp});
    ferry_hca_close(b.context, true);
    assert_contains(rig.misuse, "1 memory region, 1 completion queue, 1 protection domain");
    expect_broken(FERRY_HCA_RULE_LEFT_BEHIND);
}

#define TEST(function) cmocka_unit_test_teardown(function, finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_a_write_may_overtake_a_read_unless_it_is_fenced),
        TEST(test_the_last_byte_lands_last_unless_tails_may_come_first),
        TEST(test_the_seed_decides_for_each_request_whatever_other_queue_pairs_do),
        TEST(test_a_region_is_reached_at_its_iova_and_not_by_its_local_key),
        TEST(test_ends_that_disagree_fail_as_on_hardware),
        TEST(test_limited_members_and_virtual_functions_drop_what_they_may_not_take),
        TEST(test_an_ethernet_neighbour_takes_a_lookup_and_one_that_is_down_a_second),
        TEST(test_each_profile_grants_as_its_driver_does),
        TEST(test_a_reset_before_the_last_receive_loses_shared_receives_on_mellanox),
        TEST(test_a_failed_datagram_halts_sends_until_the_state_is_named),
        TEST(test_unmapped_memory_is_blamed_on_its_registration),
        TEST(test_a_lost_device_says_so_flushes_and_can_be_taken_apart),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
