/* The fault layer over a stub fabric, which completes everything at once. */
#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "../../check.h"
#include "harness/faults/fault_layer.h"
#include "os/memory.h"

enum {
    DEPTH = 1000,
    POOL_SIZE = 4096,
    TENTH = FERRY_CERTAIN / 10,
};

static struct {
    struct ferry_fabric fabric;
    struct ferry_qp qp;
    struct ferry_fabric_event events[2 * DEPTH];
    uint32_t raised;
    uint32_t polled;
    uint32_t clashes;
} stub;

static struct ferry_fault_layer *layer;
static struct ferry_layer_devices devices;
static struct ferry_fabric *fabric;
static struct ferry_qp *qp;

static void raise_event(enum ferry_fabric_event_kind kind, uint64_t id)
{
    stub.events[stub.raised++] = (struct ferry_fabric_event){.kind = kind, .id = id};
}

static int stub_start(struct ferry_fabric *self, const struct ferry_fabric_queues *queues,
                      struct ferry_fabric_address *address)
{
    (void)address;
    assert_true(queues->datagram_depth <= self->limits.datagram_depth);
    return 0;
}

static int stub_qp_create(struct ferry_fabric *self, struct ferry_domain *domain, uint32_t depth,
                          struct ferry_qp **created)
{
    (void)self, (void)domain, (void)depth;
    *created = &stub.qp;
    return 0;
}

static void stub_qp_fail(struct ferry_fabric *self, struct ferry_qp *failed)
{
    (void)self, (void)failed;
    raise_event(FERRY_FABRIC_QP_DRAINED, 0);
}

static int stub_post(struct ferry_fabric *self, struct ferry_qp *to, const struct ferry_wr *wrs,
                     uint32_t count)
{
    (void)self, (void)to;
    for (uint32_t i = 0; i < count; i++)
        raise_event(FERRY_FABRIC_WORK_DONE, wrs[i].id);
    return (int)count;
}

static int stub_datagram_send(struct ferry_fabric *self, const struct ferry_route *route,
                              uint64_t id, const uint8_t *bytes, uint32_t length,
                              const struct ferry_memory *memory)
{
    (void)self, (void)route, (void)bytes, (void)length, (void)memory;
    raise_event(FERRY_FABRIC_DATAGRAM_SENT, id);
    return 0;
}

static uint32_t stub_poll(struct ferry_fabric *self, struct ferry_fabric_event *events,
                          uint32_t capacity)
{
    uint32_t count = 0;

    (void)self;
    while (count < capacity && stub.polled < stub.raised)
        events[count++] = stub.events[stub.polled++];
    return count;
}

static void count_clash(struct ferry_clash_listener *listener, const uint8_t *pool,
                        const struct ferry_overlap_clash *clash)
{
    (void)listener, (void)pool;
    assert_int_equal(clash->fault, FERRY_OVERLAP_UNREAD);
    stub.clashes++;
}

static void open_layer(struct ferry_faults faults)
{
    static const struct ferry_fabric_ops ops = {.start = stub_start,
                                                .qp_create = stub_qp_create,
                                                .qp_fail = stub_qp_fail,
                                                .qp_destroy = stub_qp_fail,
                                                .post = stub_post,
                                                .datagram_send = stub_datagram_send,
                                                .poll = stub_poll};
    static struct ferry_clash_listener listener = {count_clash};
    const struct ferry_fault_setup setup = {
        .devices = {&stub.fabric, NULL, &ferry_system_allocator},
        .faults = &faults,
        .listener = &listener,
    };
    const struct ferry_fabric_queues queues = {2 * DEPTH, DEPTH, DEPTH};

    memset(&stub, 0, sizeof(stub));
    stub.fabric.ops = &ops;
    stub.fabric.limits.datagram_depth = 2 * DEPTH;
    stub.fabric.limits.completions = 4 * DEPTH;
    stub.fabric.descriptor = eventfd(0, 0);
    assert_int_equal(ferry_fault_layer_open(&setup, &layer, &devices), 0);
    fabric = devices.fabric;
    assert_int_equal(fabric->ops->start(fabric, &queues, NULL), 0);
    assert_int_equal(fabric->ops->qp_create(fabric, NULL, DEPTH, &qp), 0);
}

static int close_layer(void **state)
{
    (void)state;
    fabric->ops->qp_destroy(fabric, qp);
    ferry_fault_layer_close(layer);
    return close(stub.fabric.descriptor);
}

/* Sleeps whenever there is nothing, so an event that raises no descriptor fails the test. */
static void expect(enum ferry_fabric_event_kind kind, uint32_t count)
{
    struct pollfd readable = {fabric->descriptor, POLLIN, 0};
    struct ferry_fabric_event event;

    for (uint32_t id = 0; id < count; id++) {
        while (!fabric->ops->poll(fabric, &event, 1))
            assert_int_equal(poll(&readable, 1, 10000), 1);
        assert_int_equal(event.kind, kind);
        assert_int_equal(event.id, id);
    }
}

static uint32_t send_datagrams(void)
{
    for (uint32_t id = 0; id < DEPTH; id++)
        assert_int_equal(fabric->ops->datagram_send(fabric, NULL, id, NULL, 0, NULL), 0);
    expect(FERRY_FABRIC_DATAGRAM_SENT, DEPTH);
    return stub.raised;
}

static int post(uint64_t id, enum ferry_wr_opcode opcode, uint8_t *buffer, uint32_t length)
{
    struct ferry_wr wr = {
        .id = id, .length = length, .opcode = opcode, .flags = FERRY_WR_SIGNALLED};

    wr.buffer = buffer;
    return fabric->ops->post(fabric, qp, &wr, 1);
}

static void test_lost_datagrams_are_still_reported_in_order(void **state)
{
    (void)state;
    open_layer((struct ferry_faults){.datagram_loss = 2 * TENTH});
    assert_in_range(send_datagrams(), 750, 850);
}

static void test_doubled_datagrams_are_reported_once(void **state)
{
    (void)state;
    open_layer((struct ferry_faults){.datagram_duplicate = 2 * TENTH});
    assert_in_range(send_datagrams(), 1150, 1250);
}

static void test_refused_and_delayed_work_keeps_its_order(void **state)
{
    uint32_t refusals = 0;

    (void)state;
    open_layer((struct ferry_faults){.post_fail = TENTH, .delay = TENTH});
    for (uint32_t id = 0; id < DEPTH; id++) {
        while (post(id, FERRY_WR_WRITE, NULL, 0) == 0)
            refusals++;
    }
    assert_in_range(refusals, 70, 160);
    expect(FERRY_FABRIC_WORK_DONE, DEPTH);
}

static void test_broken_queue_pair_drains_only_when_its_user_fails_it(void **state)
{
    struct ferry_fabric_event event;

    (void)state;
    open_layer((struct ferry_faults){0});
    assert_false(ferry_fault_layer_can_break(layer, 0));
    raise_event(FERRY_FABRIC_QP_CONNECTED, 0);
    expect(FERRY_FABRIC_QP_CONNECTED, 1);
    ferry_fault_layer_break(layer, 0);
    expect(FERRY_FABRIC_QP_BROKEN, 1);
    assert_int_equal(fabric->ops->poll(fabric, &event, 1), 0);
    assert_int_equal(post(0, FERRY_WR_WRITE, NULL, 0), -EIO);
    fabric->ops->qp_fail(fabric, qp);
    expect(FERRY_FABRIC_QP_DRAINED, 1);
}

static void test_pool_bytes_are_live_until_they_are_forwarded(void **state)
{
    (void)state;
    open_layer((struct ferry_faults){0});
    uint8_t *pool = devices.allocator->allocate(devices.allocator, POOL_SIZE, FERRY_ALLOCATE_POOL);

    for (uint32_t i = 0; i < 3; i++) {
        post(0, i == 1 ? FERRY_WR_WRITE : FERRY_WR_READ, pool, 100);
        expect(FERRY_FABRIC_WORK_DONE, 1);
    }
    assert_int_equal(stub.clashes, 0);
    post(0, FERRY_WR_READ, pool + 99, 100);
    assert_int_equal(stub.clashes, 1);
    expect(FERRY_FABRIC_WORK_DONE, 1);
    devices.allocator->release(devices.allocator, pool, POOL_SIZE, FERRY_ALLOCATE_POOL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_lost_datagrams_are_still_reported_in_order, close_layer),
        cmocka_unit_test_teardown(test_doubled_datagrams_are_reported_once, close_layer),
        cmocka_unit_test_teardown(test_refused_and_delayed_work_keeps_its_order, close_layer),
        cmocka_unit_test_teardown(test_broken_queue_pair_drains_only_when_its_user_fails_it,
                                  close_layer),
        cmocka_unit_test_teardown(test_pool_bytes_are_live_until_they_are_forwarded, close_layer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
