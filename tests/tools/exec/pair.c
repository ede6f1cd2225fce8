#include "pair.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum {
    DEADLINE_MS = 20000
};

void pair_must(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: %s does not hold: %m\n", line, condition);
    exit(2);
}

/* On Ethernet, the last GID that is an IPv4 address. */
static void find_path(struct pair *pair)
{
    struct ibv_port_attr port;
    union ibv_gid gid;

    MUST(ibv_query_port(pair->context, 1, &port) == 0);
    pair->path = (struct ibv_ah_attr){.dlid = port.lid, .port_num = 1};
    for (uint8_t i = 0; port.link_layer == IBV_LINK_LAYER_ETHERNET && i < 4; i++) {
        if (ibv_query_gid(pair->context, 1, i, &gid) || gid.raw[0] || gid.raw[11] != 0xff)
            continue;
        pair->path.is_global = 1;
        pair->path.grh = (struct ibv_global_route){.dgid = gid, .sgid_index = i, .hop_limit = 1};
    }
}

static void open_end(struct pair *pair, struct end *end, struct pair_options options,
                     struct ibv_srq *srq)
{
    const int depth = options.cq_depth ? options.cq_depth : 1024;

    end->buffer =
        mmap(NULL, PAIR_BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST((end->mr = ibv_reg_mr(pair->pd, end->buffer, PAIR_BUFFER_SIZE, PAIR_ALL_ACCESS)));
    MUST((end->channel = ibv_create_comp_channel(pair->context)));
    end->cq = ibv_create_cq(pair->context, depth, end, end->channel, 0); /* cq_overrun */
    MUST(end->cq);

    struct ibv_qp_init_attr init = {.send_cq = end->cq,
                                    .recv_cq = end->cq,
                                    .srq = srq,
                                    .cap = {PAIR_DEPTH, PAIR_DEPTH, 2, 2, 0},
                                    .qp_type = options.datagrams ? IBV_QPT_UD : IBV_QPT_RC};
    MUST((end->qp = ibv_create_qp(pair->pd, &init)));
    end->granted = init.cap;
}

static void connect_end(const struct pair *pair, struct ibv_qp *qp, const struct ibv_qp *peer,
                        struct pair_options options)
{
    const int rc_masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                            IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                            IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                IBV_QP_MAX_QP_RD_ATOMIC};
    const int ud_masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
    struct ibv_qp_attr attr = {.port_num = 1,
                               .qkey = PAIR_QKEY,
                               .qp_access_flags = PAIR_ALL_ACCESS,
                               .ah_attr = pair->path,
                               .path_mtu = IBV_MTU_1024,
                               .dest_qp_num = peer->qp_num,
                               .max_dest_rd_atomic = 4,
                               .max_rd_atomic = 4,
                               .min_rnr_timer = 12,
                               .timeout = 14,
                               .retry_cnt = 3,
                               .rnr_retry = options.few_rnr_retries ? 2 : 7};

    for (unsigned step = 0; step < 3; step++) {
        attr.qp_state = IBV_QPS_INIT + step;
        MUST(!ibv_modify_qp(qp, &attr,
                            IBV_QP_STATE | (options.datagrams ? ud_masks : rc_masks)[step]));
    }
}

void pair_open(struct pair *pair, struct pair_options options)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_srq_init_attr shared = {.attr = {.max_wr = PAIR_DEPTH, .max_sge = 1}};

    memset(pair, 0, sizeof(*pair));
    MUST(devices && devices[0]);
    MUST((pair->context = ibv_open_device(devices[0])));
    ibv_free_device_list(devices);
    MUST((pair->pd = ibv_alloc_pd(pair->context)));
    find_path(pair);
    if (options.shared_receives)
        MUST((pair->srq = ibv_create_srq(pair->pd, &shared)));
    if (options.datagrams)
        MUST((pair->ah = ibv_create_ah(pair->pd, &pair->path)));
    open_end(pair, &pair->a, options, NULL);
    open_end(pair, &pair->b, options, pair->srq);
    for (size_t i = 0; i < PAIR_BUFFER_SIZE; i++)
        pair->a.buffer[i] = (uint8_t)(i % 251 + 1);
    if (options.unconnected)
        return;
    connect_end(pair, pair->a.qp, pair->b.qp, options);
    connect_end(pair, pair->b.qp, pair->a.qp, options);
}

static void close_end(struct end *end)
{
    MUST(!end->qp || !ibv_destroy_qp(end->qp));
    MUST(!ibv_destroy_cq(end->cq));
    MUST(!ibv_destroy_comp_channel(end->channel));
    MUST(!end->mr || !ibv_dereg_mr(end->mr));
    munmap(end->buffer, PAIR_BUFFER_SIZE);
}

void pair_close(struct pair *pair)
{
    close_end(&pair->a);
    close_end(&pair->b);
    MUST(!pair->srq || !ibv_destroy_srq(pair->srq));
    MUST(!pair->ah || !ibv_destroy_ah(pair->ah));
    MUST(!ibv_dealloc_pd(pair->pd));
    MUST(!ibv_close_device(pair->context));
}

struct ibv_send_wr pair_request(struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length)
{
    struct ibv_send_wr wr = {
        .sg_list = &pair->piece, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};

    pair->piece = (struct ibv_sge){(uintptr_t)pair->a.buffer, length, pair->a.mr->lkey};
    if (pair->ah) {
        wr.wr.ud.ah = pair->ah;
        wr.wr.ud.remote_qpn = pair->b.qp->qp_num;
        wr.wr.ud.remote_qkey = PAIR_QKEY;
    } else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr.wr.atomic.remote_addr = (uintptr_t)pair->b.buffer;
        wr.wr.atomic.rkey = pair->b.mr->rkey;
    } else {
        wr.wr.rdma.remote_addr = (uintptr_t)pair->b.buffer;
        wr.wr.rdma.rkey = pair->b.mr->rkey;
    }
    return wr;
}

int pair_post(struct pair *pair, struct ibv_send_wr wr)
{
    struct ibv_send_wr *refused;

    return ibv_post_send(pair->a.qp, &wr, &refused);
}

int pair_receive(struct pair *pair, uint32_t length)
{
    struct ibv_sge piece = {(uintptr_t)pair->b.buffer, length, pair->b.mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = length, .sg_list = &piece, .num_sge = 1};
    struct ibv_recv_wr *refused;

    return pair->srq ? ibv_post_srq_recv(pair->srq, &wr, &refused)
                     : ibv_post_recv(pair->b.qp, &wr, &refused);
}

bool pair_poll(struct ibv_cq *cq, int within_ms, struct ibv_wc *wc)
{
    for (int waited_ms = 0; waited_ms <= within_ms; waited_ms++) {
        const int count = ibv_poll_cq(cq, 1, wc);

        if (count)
            return count == 1;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return false;
}

struct ibv_wc pair_await(struct ibv_cq *cq)
{
    struct ibv_wc wc;

    MUST(pair_poll(cq, DEADLINE_MS, &wc));
    return wc;
}

bool pair_readable(int descriptor, int within_ms)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, within_ms) == 1;
}

enum ibv_qp_state pair_state(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    MUST(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
    return attr.qp_state;
}
