/* The provider as libfabric's users see it: alone, and under rxm with threads. */
#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <signal.h>
#include <stdlib.h>

#include "../../runtime/ferryd/host.h"

#define OK(call) assert_int_equal(call, 0)

enum {
    SIZE = 128 << 10,
    THREADS = 3,
    ROUNDS = 40,
};

struct side {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_eq *eq;
    struct fid_cq *cq;
    struct fid_pep *listener;
    struct fid_av *peers;
    struct fid_ep *endpoint;
    struct fid_mr *region;
    uint8_t *memory;
    struct sockaddr_in6 name;
};

union connection_event {
    struct fi_eq_cm_entry entry;
    char bytes[sizeof(struct fi_eq_cm_entry) + 64];
};

static struct host host;
static struct side client;
static struct side server;

static int start_host(void **state)
{
    (void)state;
    host_start(&host, "queue_depth=8");
    setenv("FI_PROVIDER_PATH", PROVIDER_PATH, 1);
    setenv("FI_PROVIDER", "ferry", 1);
    setenv("FERRY_PROVIDER", "tcp", 1);
    setenv("FERRY_JOB_KEY", "5", 1);
    return 0;
}

static int stop_host(void **state)
{
    (void)state;
    return host_stop(&host, SIGTERM);
}

static void open_side(struct side *side, const char *role, enum fi_ep_type type)
{
    struct fi_info *hints = fi_allocinfo();
    struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_FD};

    *side = (struct side){.memory = ferry_alloc(SIZE)};
    setenv("FERRY_ROLE", role, 1);
    hints->caps = type == FI_EP_MSG ? FI_MSG | FI_RMA : FI_MSG;
    hints->ep_attr->type = type;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->domain_attr->mr_mode =
        FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | (type == FI_EP_MSG ? FI_MR_LOCAL : 0);
    hints->domain_attr->data_progress = type == FI_EP_MSG ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO;
    OK(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &side->info));
    fi_freeinfo(hints);
    OK(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
    OK(fi_domain(side->fabric, side->info, &side->domain, NULL));
    OK(fi_cq_open(side->domain, &cq, &side->cq, NULL));
    OK(fi_eq_open(side->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_FD}, &side->eq, NULL));
    OK(fi_mr_reg(side->domain, side->memory, SIZE, FI_RECV | FI_REMOTE_WRITE, 0, 0, 0,
                 &side->region, NULL));
}

static void close_side(struct side *side)
{
    struct fid *const objects[] = {(fid_t)side->endpoint, (fid_t)side->listener, (fid_t)side->peers,
                                   (fid_t)side->region,   (fid_t)side->cq,       (fid_t)side->eq,
                                   (fid_t)side->domain,   (fid_t)side->fabric};

    for (size_t i = 0; i < sizeof(objects) / sizeof(fid_t); i++)
        OK(objects[i] ? fi_close(objects[i]) : 0);
    fi_freeinfo(side->info);
    ferry_free(side->memory, SIZE);
}

static int close_sides(void **state)
{
    (void)state;
    close_side(&client);
    close_side(&server);
    return 0;
}

static void open_endpoint(struct side *side, struct fi_info *info)
{
    OK(fi_endpoint(side->domain, info, &side->endpoint, NULL));
    OK(fi_ep_bind(side->endpoint, side->peers ? &side->peers->fid : &side->eq->fid, 0));
    OK(fi_ep_bind(side->endpoint, &side->cq->fid, FI_TRANSMIT | FI_RECV));
    OK(fi_enable(side->endpoint));
}

/* A near or host rank works only inside its calls. */
static void turn(void)
{
    (void)fi_cq_read(client.cq, NULL, 0);
    (void)fi_cq_read(server.cq, NULL, 0);
}

static ssize_t next_event(const struct side *side, uint32_t *kind, union connection_event *event)
{
    ssize_t result;

    AWAIT((turn(), result = fi_eq_read(side->eq, kind, event, sizeof(*event), 0)) != -FI_EAGAIN);
    return result;
}

static void expect_event(const struct side *side, uint32_t expected, union connection_event *event)
{
    uint32_t kind;

    assert_true(next_event(side, &kind, event) > 0);
    assert_int_equal(kind, expected);
}

/* Returns 0, or the positive error. */
static int next_completion(const struct side *side, struct fi_cq_data_entry *entry)
{
    struct fi_cq_err_entry error = {0};
    ssize_t result;

    AWAIT((turn(), result = fi_cq_read(side->cq, entry, 1)) != -FI_EAGAIN);
    if (result != 1)
        assert_int_equal(fi_cq_readerr(side->cq, &error, 0), 1);
    return error.err;
}

static struct fi_info *request(const char *client_role, const char *server_role)
{
    union connection_event event;

    open_side(&client, client_role, FI_EP_MSG);
    open_side(&server, server_role, FI_EP_MSG);
    OK(fi_passive_ep(server.fabric, server.info, &server.listener, NULL));
    OK(fi_pep_bind(server.listener, &server.eq->fid, 0));
    OK(fi_listen(server.listener));
    OK(fi_getname(&server.listener->fid, &server.name, &(size_t){sizeof(server.name)}));
    open_endpoint(&client, client.info);
    OK(fi_connect(client.endpoint, &server.name, "hello", 6));
    expect_event(&server, FI_CONNREQ, &event);
    assert_string_equal((const char *)event.entry.data, "hello");
    return event.entry.info;
}

static void connect_sides(const char *client_role, const char *server_role)
{
    struct fi_info *info = request(client_role, server_role);
    union connection_event event;

    open_endpoint(&server, info);
    fi_freeinfo(info);
    OK(fi_accept(server.endpoint, NULL, 0));
    expect_event(&client, FI_CONNECTED, &event);
    expect_event(&server, FI_CONNECTED, &event);
}

static void test_rejection_carries_its_data(void **state)
{
    struct fi_info *info = request("far", "far");
    struct fi_eq_err_entry error = {0};
    union connection_event event;
    uint32_t kind;

    (void)state;
    OK(fi_reject(server.listener, info->handle, "busy", 5));
    fi_freeinfo(info);
    assert_int_equal(next_event(&client, &kind, &event), -FI_EAVAIL);
    assert_int_equal(fi_eq_readerr(client.eq, &error, 0), sizeof(error));
    assert_int_equal(error.err, FI_ECONNREFUSED);
    assert_string_equal(error.err_data, "busy");
}

static void test_closing_delivers_sends_and_cancels_receives(void **state)
{
    struct fi_cq_data_entry entry;
    union connection_event event;

    (void)state;
    connect_sides("far", "far");
    for (size_t i = 0; i < 6; i++)
        OK(fi_recv(server.endpoint, server.memory + i, 1, fi_mr_desc(server.region), 0, NULL));
    OK(fi_recv(client.endpoint, client.memory, 1, fi_mr_desc(client.region), 0, NULL));
    turn();
    for (uint8_t i = 1; i <= 5; i++)
        OK(fi_inject(client.endpoint, &i, 1, 0));
    OK(fi_close(&client.endpoint->fid));
    client.endpoint = NULL;
    assert_int_equal(fi_cq_read(client.cq, &entry, 1), -FI_EAVAIL);
    assert_int_equal(next_completion(&client, &entry), FI_ECANCELED);
    for (size_t i = 0; i < 6; i++)
        assert_int_equal(next_completion(&server, &entry), i < 5 ? 0 : FI_ECANCELED);
    assert_memory_equal(server.memory, "\1\2\3\4\5", 6);
    expect_event(&server, FI_SHUTDOWN, &event);
}

static int write_all(uint8_t byte, uint64_t key)
{
    struct fi_cq_data_entry entry;

    memset(client.memory, byte, SIZE);
    OK(fi_writedata(client.endpoint, client.memory, SIZE - 1, fi_mr_desc(client.region), byte, 0,
                    (uintptr_t)server.memory + 1, key, NULL));
    const int error = next_completion(&client, &entry);

    if (error)
        return error;
    OK(next_completion(&server, &entry));
    assert_int_equal(entry.data, byte);
    assert_true(server.memory[0] == 0 && memcmp(server.memory + 1, client.memory, SIZE - 1) == 0);
    return 0;
}

static void test_repeated_writes_to_a_host_rank_go_direct_until_its_key_is_closed(void **state)
{
    (void)state;
    connect_sides("far", "host");
    const uint64_t key = fi_mr_key(server.region);

    for (uint8_t byte = 1; strtol(host_stat(&host, "direct_writes"), NULL, 10) == 0; byte++) {
        assert_true(byte < 100);
        OK(write_all(byte, key));
    }
    OK(fi_close(&server.region->fid));
    server.region = NULL;
    assert_int_not_equal(write_all(200, key), 0);
    assert_null(memchr(server.memory, 200, SIZE));
}

struct worker {
    pthread_t thread;
    const struct side *side;
    uint8_t *buffers;
    size_t completed;
};

static size_t length_in(size_t round)
{
    return round % 2 ? 20000 : 100;
}

/* It sleeps for any two completions of its side, which need not be its own. */
static void *exchange(void *argument)
{
    struct worker *worker = argument;
    const struct side *side = worker->side;
    struct fi_cq_data_entry entry;

    for (size_t round = 0; round < ROUNDS; round++) {
        uint8_t *in = worker->buffers + round * 20000;

        while (fi_recv(side->endpoint, in, 20000, NULL, FI_ADDR_UNSPEC, in) == -FI_EAGAIN)
            continue;
        while (fi_send(side->endpoint, side->memory, length_in(round), NULL, 0, NULL) == -FI_EAGAIN)
            (void)fi_cq_read(side->cq, NULL, 0);
        for (int i = 0; i < 2; i++) {
            if (fi_cq_sread(side->cq, &entry, 1, NULL, DEADLINE_MS) != 1)
                return NULL;
            const uint8_t *bytes = entry.op_context;

            worker->completed += !bytes || (bytes[0] == 9 && bytes[entry.len - 1] == 9);
        }
    }
    return NULL;
}

static void exchange_in_threads(const char *client_role, const char *server_role)
{
    struct side *const sides[] = {&client, &server};
    struct worker workers[2 * THREADS];

    for (size_t i = 0; i < 2; i++) {
        struct side *side = sides[i];

        open_side(side, i ? server_role : client_role, FI_EP_RDM);
        memset(side->memory, 9, SIZE);
        OK(fi_av_open(side->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &side->peers, NULL));
        open_endpoint(side, side->info);
        OK(fi_getname(&side->endpoint->fid, &side->name, &(size_t){sizeof(side->name)}));
    }
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(fi_av_insert(sides[i]->peers, &sides[!i]->name, 1, NULL, 0, NULL), 1);
    for (size_t i = 0; i < 2 * (size_t)THREADS; i++) {
        workers[i] = (struct worker){.side = sides[i % 2], .buffers = ferry_alloc(MEMORY_SIZE)};
        OK(pthread_create(&workers[i].thread, NULL, exchange, &workers[i]));
    }
    for (size_t i = 0; i < 2 * (size_t)THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (size_t i = 0; i < 2 * (size_t)THREADS; i++) {
        ferry_free(workers[i].buffers, MEMORY_SIZE);
        assert_int_equal(workers[i].completed, 2 * ROUNDS);
    }
}

static void test_threads_share_an_endpoint_with_rxms_own(void **state)
{
    (void)state;
    exchange_in_threads("far", "near");
}

static void test_threads_of_host_ranks_pull_large_messages(void **state)
{
    (void)state;
    exchange_in_threads("host", "host");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_rejection_carries_its_data, close_sides),
        cmocka_unit_test_teardown(test_closing_delivers_sends_and_cancels_receives, close_sides),
        cmocka_unit_test_teardown(
            test_repeated_writes_to_a_host_rank_go_direct_until_its_key_is_closed, close_sides),
        cmocka_unit_test_teardown(test_threads_share_an_endpoint_with_rxms_own, close_sides),
        cmocka_unit_test_teardown(test_threads_of_host_ranks_pull_large_messages, close_sides),
    };

    return cmocka_run_group_tests(tests, start_host, stop_host);
}
