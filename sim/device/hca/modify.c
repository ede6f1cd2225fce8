#include <errno.h>

#include "sim/device/hca/verbs.h"

enum {
    FIELD_MASK = 0xffffff, /* Of a queue pair or packet number. */
    TIMER_CODE_MAX = 31,
    RETRIES_MAX = 7,
    MTU_CODE_MAX = 5,

    RC_INIT = FERRY_HCA_QP_PKEY_INDEX | FERRY_HCA_QP_PORT | FERRY_HCA_QP_ACCESS_FLAGS,
    UD_INIT = FERRY_HCA_QP_PKEY_INDEX | FERRY_HCA_QP_PORT | FERRY_HCA_QP_QKEY,
    RC_RTR = FERRY_HCA_QP_AV | FERRY_HCA_QP_PATH_MTU | FERRY_HCA_QP_DEST_QPN | FERRY_HCA_QP_RQ_PSN |
             FERRY_HCA_QP_MAX_DEST_RD_ATOMIC | FERRY_HCA_QP_MIN_RNR_TIMER,
    RC_RTS = FERRY_HCA_QP_TIMEOUT | FERRY_HCA_QP_RETRY_CNT | FERRY_HCA_QP_RNR_RETRY |
             FERRY_HCA_QP_SQ_PSN | FERRY_HCA_QP_MAX_QP_RD_ATOMIC,
    RC_RUNNING = FERRY_HCA_QP_CUR_STATE | FERRY_HCA_QP_ACCESS_FLAGS | FERRY_HCA_QP_MIN_RNR_TIMER,
    UD_RUNNING = FERRY_HCA_QP_CUR_STATE | FERRY_HCA_QP_QKEY,
};

/* The changes other than to reset and error, with their attributes for RC and for UD. */
static const struct transition {
    uint32_t from;
    uint32_t to;
    uint32_t required[2];
    uint32_t optional[2];
} transitions[] = {
    {FERRY_HCA_RESET, FERRY_HCA_INIT, {RC_INIT, UD_INIT}, {0, 0}},
    {FERRY_HCA_INIT, FERRY_HCA_INIT, {0, 0}, {RC_INIT, UD_INIT}},
    {FERRY_HCA_INIT,
     FERRY_HCA_RTR,
     {RC_RTR, 0},
     {RC_INIT & ~FERRY_HCA_QP_PORT, UD_INIT & ~FERRY_HCA_QP_PORT}},
    {FERRY_HCA_RTR, FERRY_HCA_RTS, {RC_RTS, FERRY_HCA_QP_SQ_PSN}, {RC_RUNNING, UD_RUNNING}},
    {FERRY_HCA_RTS, FERRY_HCA_RTS, {0, 0}, {RC_RUNNING, UD_RUNNING}},
    {FERRY_HCA_SQE, FERRY_HCA_RTS, {0, 0}, {0, UD_RUNNING}},
};

static const char *const state_names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

static int check_transition(struct hca_verbs *verbs, const struct hca_qp *qp, uint32_t from,
                            uint32_t to, uint32_t mask)
{
    static const struct transition plain;
    struct ferry_sim_process *process = verbs->context.process;
    const struct transition *found = to == FERRY_HCA_RESET || to == FERRY_HCA_ERROR ? &plain : NULL;
    uint32_t missing;
    uint32_t extra;

    for (size_t i = 0; i < sizeof(transitions) / sizeof(transitions[0]); i++) {
        if (transitions[i].from == from && transitions[i].to == to)
            found = &transitions[i];
    }
    if (!found)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_BAD_STATE_CHANGE,
                                "took queue pair %u from %s to %s", qp->number, state_names[from],
                                state_names[to]);
    missing = found->required[qp->datagrams] & ~mask;
    extra = mask &
            ~(found->required[qp->datagrams] | found->optional[qp->datagrams] | FERRY_HCA_QP_STATE);
    if (missing || extra)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_BAD_STATE_CHANGE,
                                "took queue pair %u from %s to %s %s the attributes %#x",
                                qp->number, state_names[from], state_names[to],
                                missing ? "without" : "with, though it takes none of,",
                                missing ? missing : extra);
    return 0;
}

/* Overlays the attributes that `given` has. */
static void merge(struct ferry_hca_qp_attributes *to, const struct ferry_hca_qp_attributes *given)
{
#define TAKE(bit, member)                 \
    if (given->mask & FERRY_HCA_QP_##bit) \
    to->member = given->member
    TAKE(ACCESS_FLAGS, qp_access_flags);
    TAKE(PKEY_INDEX, pkey_index);
    TAKE(PORT, port_num);
    TAKE(QKEY, qkey);
    TAKE(AV, path);
    TAKE(PATH_MTU, path_mtu);
    TAKE(TIMEOUT, timeout);
    TAKE(RETRY_CNT, retry_cnt);
    TAKE(RNR_RETRY, rnr_retry);
    TAKE(RQ_PSN, rq_psn) & FIELD_MASK;
    TAKE(SQ_PSN, sq_psn) & FIELD_MASK;
    TAKE(DEST_QPN, dest_qp_num) & FIELD_MASK;
    TAKE(MAX_QP_RD_ATOMIC, max_rd_atomic);
    TAKE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
    TAKE(MIN_RNR_TIMER, min_rnr_timer);
#undef TAKE
}

static bool within_limits(const struct ferry_hca *hca, const struct ferry_hca_qp_attributes *all,
                          uint32_t mask)
{
    const struct ferry_hca_profile *profile = hca->profile;

    return all->port_num == FERRY_HCA_PORT && ferry_hca_pkey(hca, all->pkey_index) &&
           (!(mask & FERRY_HCA_QP_PATH_MTU) ||
            (all->path_mtu - 1 < MTU_CODE_MAX && 128U << all->path_mtu <= profile->mtu)) &&
           all->timeout <= TIMER_CODE_MAX && all->min_rnr_timer <= TIMER_CODE_MAX &&
           all->retry_cnt <= RETRIES_MAX && all->rnr_retry <= RETRIES_MAX &&
           all->max_rd_atomic <= profile->limits.max_qp_init_rd_atom &&
           all->max_dest_rd_atomic <= profile->limits.max_qp_rd_atom;
}

/* Codes 1 to 31 wait 10, 20, 30, 40, 60, 80, 120 us and so on; 0 is the longest, 655 ms. */
static uint32_t rnr_delay_ns(uint32_t code)
{
    if (code == 0)
        code = TIMER_CODE_MAX + 1;
    return code == 1 ? 10000 : (10000 * (2 + code % 2)) << (code / 2 - 1);
}

static void apply(struct hca_qp *qp, const struct ferry_hca_qp_attributes *all, uint32_t mask)
{
    const struct ferry_hca *target = ferry_hca_at(qp->machine, qp->route.address);

    qp->pkey = ferry_hca_pkey(qp->context->hca, all->pkey_index);
    if (qp->datagrams) {
        qp->receive_psn = all->qkey;
        qp->halted &= qp->state != FERRY_HCA_SQE;
        return;
    }
    qp->access = (uint8_t)all->qp_access_flags;
    qp->rnr_delay_ns = rnr_delay_ns(all->min_rnr_timer);
    if (mask & FERRY_HCA_QP_AV) {
        qp->peer_port = target ? target->port : qp->port;
        qp->mtu = (uint16_t)(128U << all->path_mtu);
        qp->remote_number = all->dest_qp_num;
        qp->receive_psn = all->rq_psn;
        qp->responder_reads = all->max_dest_rd_atomic;
    }
    if (mask & FERRY_HCA_QP_SQ_PSN) {
        qp->send_psn = all->sq_psn;
        qp->reads = all->max_rd_atomic;
        qp->reads_left_in_turn = 0;
        qp->retries = qp->retries_left = all->retry_cnt;
        qp->rnr_retries = qp->rnr_retries_left = all->rnr_retry;
        /* Code 0 waits for ever. */
        qp->timeout_ns = UINT64_C(4096) << (all->timeout ? all->timeout : 46);
    }
}

int ferry_hca_path_check(struct hca_verbs *verbs, const struct ferry_hca_path *path,
                         struct hca_route *route, uint64_t *blocked_ns)
{
    const char *why;
    const int error = ferry_hca_route_find(verbs->context.hca, path, route, blocked_ns, &why);

    return why ? ferry_sim_misuse(verbs->context.process, FERRY_HCA_RULE_BAD_PATH,
                                  "gave a path that %s", why)
               : error;
}

static int stop(struct hca_verbs *verbs, struct hca_verbs_qp *qp, uint32_t to)
{
    if (to == FERRY_HCA_RESET) {
        ferry_hca_completions_detach(verbs, &qp->qp);
        ferry_hca_qp_reset(&qp->qp);
        ferry_hca_qp_prepare(&qp->qp);
        qp->attributes = (struct ferry_hca_qp_attributes){0};
    } else if (qp->qp.state == FERRY_HCA_RESET) {
        return -EINVAL;
    } else {
        ferry_hca_qp_break(&qp->qp, NULL);
    }
    qp->attributes.qp_state = to;
    return 0;
}

int ferry_hca_qp_modify(struct hca_verbs *verbs, struct hca_verbs_qp *qp,
                        struct ferry_hca_call *call)
{
    const struct ferry_hca_qp_attributes *given = &call->with.qp.attributes;
    const struct ferry_hca *hca = verbs->context.hca;
    const uint32_t mask = given->mask;
    struct ferry_hca_qp_attributes all = qp->attributes;
    struct hca_route route = qp->qp.route;
    uint32_t from = all.qp_state;
    uint32_t to;
    int error;

    /* A program cannot know that the adapter has just changed the state, so that is no misuse. */
    if (mask & FERRY_HCA_QP_CUR_STATE)
        from = given->cur_qp_state;
    else if (qp->qp.state == FERRY_HCA_SQE && !hca_has(hca, FERRY_HCA_NEEDS_CUR_STATE))
        from = FERRY_HCA_SQE;
    to = mask & FERRY_HCA_QP_STATE ? given->qp_state : from;
    if (from > FERRY_HCA_ERROR || to > FERRY_HCA_ERROR)
        return ferry_sim_misuse(verbs->context.process, FERRY_HCA_RULE_BAD_STATE_CHANGE,
                                "named a state of queue pair %u that does not exist",
                                qp->qp.number);
    if (to == FERRY_HCA_SQD || (mask & (FERRY_HCA_QP_ALT_PATH | FERRY_HCA_QP_PATH_MIG_STATE)))
        return -EOPNOTSUPP;
    error = check_transition(verbs, &qp->qp, from, to, mask);
    if (error || to == FERRY_HCA_RESET || to == FERRY_HCA_ERROR)
        return error ? error : stop(verbs, qp, to);
    merge(&all, given);
    if (from != qp->qp.state || !within_limits(hca, &all, mask))
        return -EINVAL;
    if (mask & FERRY_HCA_QP_AV)
        error = ferry_hca_path_check(verbs, &all.path, &route, &call->blocked_ns);
    if (!error && to == FERRY_HCA_RTR && !qp->qp.datagrams &&
        ferry_sim_call_fails(verbs->context.process, FERRY_SIM_DO_CONNECT))
        error = -ENOMEM;
    if (error)
        return error;
    all.qp_state = to;
    qp->attributes = all;
    qp->qp.route = route;
    apply(&qp->qp, &all, mask);
    qp->qp.state = (uint8_t)to;
    return 0;
}
