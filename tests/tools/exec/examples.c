/* Small programs for `ferry exec` to judge, chosen by name. In each that misuses verbs, a comment
 * marks the line that the finding must name. Each also checks the error that verbs defines. */
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pair.h"

enum {
    LARGE_BLOCK = 64 << 20, /* malloc maps it apart. */
    EVENT_MS = 20000,
};

static struct ibv_send_wr *refused;

static void send_overrun(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 8);

    wr.send_flags = 0;
    for (uint32_t i = 0; i < pair->a.granted.max_send_wr; i++)
        MUST(!pair_post(pair, wr));
    MUST(ibv_post_send(pair->a.qp, &wr, &refused) == ENOMEM); /* send_overrun */
}

static void receive_overrun(struct pair *pair)
{
    struct ibv_recv_wr wr = {0};
    struct ibv_recv_wr *bad;

    for (uint32_t i = 0; i < pair->b.granted.max_recv_wr; i++)
        MUST(!pair_receive(pair, 8));
    MUST(ibv_post_recv(pair->b.qp, &wr, &bad) == ENOMEM); /* receive_overrun */
}

static void cq_overrun(struct pair *pair)
{
    pair_close(pair);
    pair_open(pair, (struct pair_options){.cq_depth = 4});
    for (int i = 0; i <= pair->a.cq->cqe; i++)
        MUST(!pair_post(pair, pair_request(pair, IBV_WR_RDMA_WRITE, 8)));
    MUST(pair_readable(pair->context->async_fd, EVENT_MS));
}

static void local_key(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, PAIR_BUFFER_SIZE + 1);

    MUST(!ibv_post_send(pair->a.qp, &wr, &refused)); /* local_key */
    MUST(pair_await(pair->a.cq).status == IBV_WC_LOC_PROT_ERR);
}

static void remote_key(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 8);

    MUST(!ibv_dereg_mr(pair->b.mr));
    pair->b.mr = NULL;
    MUST(!ibv_post_send(pair->a.qp, &wr, &refused)); /* remote_key */
    MUST(pair_await(pair->a.cq).status == IBV_WC_REM_ACCESS_ERR);
}

static void state_change(struct pair *pair)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTR};

    MUST(ibv_modify_qp(pair->a.qp, &attr, IBV_QP_STATE) == EINVAL); /* state_change */
}

static void early_post(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 8);

    MUST(!ibv_modify_qp(pair->a.qp, &(struct ibv_qp_attr){0}, IBV_QP_STATE));
    MUST(ibv_post_send(pair->a.qp, &wr, &refused) == EINVAL); /* early_post */
}

static void source_changed(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 4096);

    MUST(!ibv_post_send(pair->a.qp, &wr, &refused)); /* source_changed */
    usleep(20000);                                   /* The bytes have long left. */
    pair->a.buffer[2000]++;
    pair_await(pair->a.cq);
}

static void message_changed(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_SEND, 64);

    MUST(!pair_receive(pair, 64) && !pair_receive(pair, 64) && !pair_post(pair, wr));
    pair_await(pair->b.cq);
    pair->a.buffer[0]++; /* It has arrived, so this is sound. */
    pair_await(pair->a.cq);
    MUST(!ibv_post_send(pair->a.qp, &wr, &refused)); /* message_changed */
    usleep(20000);                                   /* As above. */
    pair->a.buffer[0]++;
    pair_await(pair->b.cq);
}

/* A receive with a bad key that no message meets. */
static void probe(struct pair *pair)
{
    struct ibv_recv_wr wr = {.sg_list = &(struct ibv_sge){1, 1, 1}, .num_sge = 1};
    struct ibv_recv_wr *bad;

    MUST(!ibv_post_recv(pair->b.qp, &wr, &bad));
}

static void long_source_changed(struct pair *pair)
{
    static uint8_t memory[2][1 << 20];
    struct ibv_mr *mr = ibv_reg_mr(pair->pd, memory, sizeof(memory), PAIR_ALL_ACCESS);
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 0);

    pair->piece = (struct ibv_sge){(uintptr_t)memory[0], sizeof(memory[0]), mr->lkey};
    wr.wr.rdma.remote_addr = (uintptr_t)memory[1];
    wr.wr.rdma.rkey = mr->rkey;
    /* It is caught only if this process runs on before the bytes leave. */
    for (int i = 0; i < 50; i++) {
        MUST(!ibv_post_send(pair->a.qp, &wr, &refused)); /* long_source_changed */
        memory[0][500000]++;
        pair_await(pair->a.cq);
    }
    ibv_dereg_mr(mr);
}

static void unmapped(struct pair *pair)
{
    MUST(!munmap(pair->b.buffer, PAIR_BUFFER_SIZE)); /* unmapped */
}

static void unmapped_and_used(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 8);

    MUST(!munmap(pair->b.buffer, PAIR_BUFFER_SIZE));
    MUST(mmap(pair->b.buffer, PAIR_BUFFER_SIZE, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pair->b.buffer);
    MUST(!ibv_post_send(pair->a.qp, &wr, &refused));
    pair_await(pair->a.cq);
}

static void destroyed(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 8);

    MUST(!ibv_destroy_qp(pair->a.qp));
    MUST(ibv_post_send(pair->a.qp, &wr, &refused)); /* destroyed */
    pair->a.qp = NULL;
}

static void freed(struct pair *pair)
{
    void *block = malloc(LARGE_BLOCK);
    struct ibv_mr *mr = ibv_reg_mr(pair->pd, block, 4096, IBV_ACCESS_LOCAL_WRITE);

    free(block);
    MUST(mr && !ibv_dereg_mr(mr)); /* freed */
}

static void left_behind(struct pair *pair)
{
    MUST(ibv_alloc_pd(pair->context)); /* left_behind */
}

static void exits_early(struct pair *pair)
{
    (void)pair;
    exit(0);
}

static void unacknowledged(struct pair *pair)
{
    void *context;

    MUST(!ibv_req_notify_cq(pair->a.cq, 0));
    MUST(!pair_post(pair, pair_request(pair, IBV_WR_RDMA_WRITE, 8)));
    MUST(!ibv_get_cq_event(pair->a.channel, &pair->a.cq, &context));
    MUST(!ibv_destroy_qp(pair->a.qp));
    ibv_destroy_cq(pair->a.cq); /* unacknowledged */
    _exit(0);
}

static void unsupported(struct pair *pair)
{
    for (int i = 0; i < 3; i++)
        MUST(!ibv_alloc_mw(pair->pd, IBV_MW_TYPE_1) && errno == EOPNOTSUPP);
}

/* Spins on the last byte, with no call, and prints how often the first had not come. */
static void last_byte(struct pair *pair)
{
    volatile uint8_t *target = pair->b.buffer;
    int early = 0;

    for (int i = 0; i < 300; i++) {
        target[0] = target[4095] = 0;
        MUST(!pair_post(pair, pair_request(pair, IBV_WR_RDMA_WRITE, 4096)));
        while (!target[4095])
            sched_yield();
        early += !target[0];
        MUST(pair_await(pair->a.cq).status == IBV_WC_SUCCESS);
    }
    printf("%d\n", early);
}

/* Prints what becomes of each of many writes, until one fails. */
static void writes(struct pair *pair)
{
    for (int i = 0; i < 200; i++) {
        while (pair_post(pair, pair_request(pair, IBV_WR_RDMA_WRITE, 64)) == ENOMEM)
            printf("%d refused\n", i);

        struct ibv_wc wc;
        if (!pair_poll(pair->a.cq, 2000, &wc) || wc.status != IBV_WC_SUCCESS) {
            printf("%d failed\n", i);
            exit(0);
        }
    }
}

static void datagrams(struct pair *pair)
{
    struct ibv_wc wc;
    int received = 0;

    pair_close(pair);
    pair_open(pair, (struct pair_options){.datagrams = true});
    for (int i = 0; i < PAIR_DEPTH; i++)
        MUST(!pair_receive(pair, 128));
    for (int i = 0; i < PAIR_DEPTH / 2; i++) {
        MUST(!pair_post(pair, pair_request(pair, IBV_WR_SEND, 8)));
        pair_await(pair->a.cq);
    }
    while (pair_poll(pair->b.cq, 100, &wc))
        received++;
    printf("%d\n", received);
}

struct offer {
    uint64_t address;
    uint32_t key;
};

static struct rdma_cm_id *endpoint(int flags)
{
    struct ibv_qp_init_attr init = {.cap = {4, 4, 1, 1, 0}};
    struct rdma_addrinfo *address;
    struct rdma_cm_id *id;

    MUST(!rdma_getaddrinfo("127.0.0.1", "7000", &(struct rdma_addrinfo){.ai_flags = flags},
                           &address));
    MUST(!rdma_create_ep(&id, address, NULL, &init));
    rdma_freeaddrinfo(address);
    return id;
}

static void offer_memory_and_stop(void)
{
    static uint8_t memory[64];
    struct rdma_cm_id *id = endpoint(0);
    const struct ibv_mr *mr = ibv_reg_mr(id->pd, memory, sizeof(memory), PAIR_ALL_ACCESS);
    const struct offer offer = {(uintptr_t)memory, mr->rkey};

    MUST(!rdma_connect(id, &(struct rdma_conn_param){.private_data = &offer,
                                                     .private_data_len = sizeof(offer),
                                                     .responder_resources = 1,
                                                     .retry_count = 1}));
    raise(SIGSTOP);
}

static enum ibv_wc_status transfer(struct rdma_cm_id *id, enum ibv_wr_opcode opcode,
                                   const struct ibv_mr *mr, const struct offer *offer)
{
    struct ibv_sge piece = {(uintptr_t)mr->addr, (uint32_t)mr->length, mr->lkey};
    struct ibv_send_wr wr = {.sg_list = &piece,
                             .num_sge = 1,
                             .opcode = opcode,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.rdma = {offer->address, offer->key}};

    MUST(!ibv_post_send(id->qp, &wr, &refused));
    return pair_await(id->send_cq).status;
}

/* A child's memory is written and read while it is stopped. Then it is killed. */
static void stopped_and_killed(struct pair *pair)
{
    struct rdma_cm_id *listener = endpoint(RAI_PASSIVE);
    struct rdma_cm_id *id;
    struct rdma_cm_event *event;
    struct offer offer;
    char text[] = "hello";
    int status;

    MUST(!rdma_listen(listener, 1));

    const pid_t child = fork();
    if (child == 0)
        offer_memory_and_stop();
    MUST(!rdma_get_request(listener, &id));
    memcpy(&offer, id->event->param.conn.private_data, sizeof(offer));
    MUST(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){12}, 1));
    MUST(!rdma_accept(id, NULL));
    MUST(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));

    struct ibv_mr *mr = ibv_reg_mr(id->pd, text, sizeof(text), IBV_ACCESS_LOCAL_WRITE);
    MUST(transfer(id, IBV_WR_RDMA_WRITE, mr, &offer) == IBV_WC_SUCCESS);
    memset(text, 0, sizeof(text));
    MUST(transfer(id, IBV_WR_RDMA_READ, mr, &offer) == IBV_WC_SUCCESS && !strcmp(text, "hello"));

    MUST(!kill(child, SIGKILL) && waitpid(child, &status, 0) == child);
    MUST(!rdma_get_cm_event(id->channel, &event) && event->event == RDMA_CM_EVENT_DISCONNECTED);
    rdma_ack_cm_event(event);
    MUST(transfer(id, IBV_WR_RDMA_WRITE, mr, &offer) == IBV_WC_RETRY_EXC_ERR);
    MUST(!pair_post(pair, pair_request(pair, IBV_WR_RDMA_WRITE, 8)));
    MUST(pair_await(pair->a.cq).status == IBV_WC_SUCCESS);
    ibv_dereg_mr(mr);
    rdma_destroy_ep(id);
    rdma_destroy_ep(listener);

    id = endpoint(0);
    MUST(rdma_connect(id, NULL) == -1 && errno == ECONNREFUSED);
    rdma_destroy_ep(id);
}

int main(int argc, char **argv)
{
#define EXAMPLE(function)   \
    {                       \
#function, function \
    }
    static const struct {
        const char *name;
        void (*run)(struct pair *pair);
    } examples[] = {
        EXAMPLE(send_overrun),
        EXAMPLE(receive_overrun),
        EXAMPLE(cq_overrun),
        EXAMPLE(local_key),
        EXAMPLE(remote_key),
        EXAMPLE(state_change),
        EXAMPLE(early_post),
        EXAMPLE(source_changed),
        EXAMPLE(long_source_changed),
        EXAMPLE(unmapped),
        EXAMPLE(unmapped_and_used),
        EXAMPLE(destroyed),
        EXAMPLE(message_changed),
        EXAMPLE(probe),
        EXAMPLE(freed),
        EXAMPLE(left_behind),
        EXAMPLE(exits_early),
        EXAMPLE(unacknowledged),
        EXAMPLE(unsupported),
        EXAMPLE(last_byte),
        EXAMPLE(writes),
        EXAMPLE(datagrams),
        EXAMPLE(stopped_and_killed),
    };
    struct pair pair;

    for (size_t i = 0; argc == 2 && i < sizeof(examples) / sizeof(*examples); i++) {
        if (strcmp(argv[1], examples[i].name) != 0)
            continue;
        pair_open(&pair, (struct pair_options){0});
        examples[i].run(&pair);
        pair_close(&pair);
        return 0;
    }
    return 2;
}
