/* Small verbs programs, and what comes of each. One table serves the simulated adapter and, with
 * --soft-roce, soft-RoCE; a row has a second result only where soft-RoCE is lax. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pair.h"

enum {
    QUIET_MS = 100, /* After which nothing is taken to be coming. */
    EVENT_MS = 20000,
};

static char result[256];

__attribute__((format(printf, 1, 2))) static void say(const char *format, ...)
{
    size_t length = strlen(result);
    va_list arguments;

    if (length)
        length += (size_t)snprintf(result + length, sizeof(result) - length, "; ");
    va_start(arguments, format);
    vsnprintf(result + length, sizeof(result) - length, format, arguments);
    va_end(arguments);
}

static void say_status(struct ibv_cq *cq)
{
    say("status %d", pair_await(cq).status);
}

static void say_received(struct pair *pair)
{
    const struct ibv_wc wc = pair_await(pair->b.cq);

    say("received %d, opcode %d, %u bytes", wc.status, wc.opcode, wc.byte_len);
    if (wc.wc_flags & IBV_WC_WITH_IMM)
        say("immediate %#x", be32toh(wc.imm_data));
}

static void say_landed(const struct pair *pair, size_t offset, size_t length)
{
    const bool same = memcmp(pair->a.buffer, pair->b.buffer + offset, length) == 0;

    say(same && !pair->b.buffer[offset + length] ? "landed" : "wrong bytes");
}

static void say_if_quiet(struct ibv_cq *cq)
{
    struct ibv_wc wc;

    if (pair_poll(cq, QUIET_MS, &wc))
        say("status %d", wc.status);
    else
        say("nothing");
}

static void say_event(struct pair *pair)
{
    struct ibv_async_event event;

    MUST(pair_readable(pair->context->async_fd, EVENT_MS));
    MUST(!ibv_get_async_event(pair->context, &event));
    say("%s", ibv_event_type_str(event.event_type));
    ibv_ack_async_event(&event);
}

static void post(struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length)
{
    struct ibv_send_wr wr = pair_request(pair, opcode, length);

    wr.imm_data = htobe32(0x1234);
    MUST(!pair_post(pair, wr));
}

static void fail_qp(struct ibv_qp *qp)
{
    MUST(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
}

static void send_message(struct pair *pair)
{
    MUST(!pair_receive(pair, 4096));
    post(pair, IBV_WR_SEND_WITH_IMM, 3000);
    say_status(pair->a.cq);
    say_received(pair);
    say_landed(pair, 0, 3000);
}

static void send_nothing(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_SEND, 0);

    wr.num_sge = 0;
    MUST(!pair_receive(pair, 64) && !pair_post(pair, wr));
    say_status(pair->a.cq);
    say_received(pair);
}

static void write_two_pieces(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 100);
    struct ibv_sge pieces[] = {pair->piece, {pair->piece.addr + 100, 4900, pair->piece.lkey}};

    wr.sg_list = pieces;
    wr.num_sge = 2;
    MUST(!pair_post(pair, wr));
    say_status(pair->a.cq);
    say_landed(pair, 0, 5000);
    say_if_quiet(pair->b.cq);
}

static void write_with_immediate(struct pair *pair)
{
    MUST(!pair_receive(pair, 1));
    post(pair, IBV_WR_RDMA_WRITE_WITH_IMM, 2000);
    say_received(pair);
    say_landed(pair, 0, 2000);
}

static void write_nothing_with_any_key(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE_WITH_IMM, 0);

    wr.num_sge = 0;
    wr.wr.rdma.rkey ^= 0x5555;
    MUST(!pair_receive(pair, 1) && !pair_post(pair, wr));
    say_status(pair->a.cq);
}

static void read_more_than_at_once(struct pair *pair)
{
    int completed = 0;

    memset(pair->b.buffer, 9, 2500);
    for (int i = 0; i < 20; i++)
        post(pair, IBV_WR_RDMA_READ, 2500);
    for (int i = 0; i < 20; i++)
        completed += pair_await(pair->a.cq).status == IBV_WC_SUCCESS;
    say("%d complete", completed);
    say_landed(pair, 0, 2500);
}

static void atomic(struct pair *pair, enum ibv_wr_opcode opcode, uint64_t operand, uint64_t swap)
{
    struct ibv_send_wr wr = pair_request(pair, opcode, 8);
    uint64_t before, after;

    wr.wr.atomic.compare_add = operand;
    wr.wr.atomic.swap = swap;
    MUST(!pair_post(pair, wr) && pair_await(pair->a.cq).status == IBV_WC_SUCCESS);
    memcpy(&before, pair->a.buffer, 8);
    memcpy(&after, pair->b.buffer, 8);
    say("%d to %d", (int)before, (int)after);
}

static void atomics(struct pair *pair)
{
    atomic(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0);
    atomic(pair, IBV_WR_ATOMIC_CMP_AND_SWP, 4, 7);
    atomic(pair, IBV_WR_ATOMIC_CMP_AND_SWP, 5, 8);
}

/* At the post, or by the peer. */
static void misaligned_atomic(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);

    wr.wr.atomic.remote_addr += 4;
    say(pair_post(pair, wr) || pair_await(pair->a.cq).status == IBV_WC_REM_INV_REQ_ERR ? "refused"
                                                                                       : "taken");
}

static void unsignalled_then_signalled(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 64);

    for (wr.wr_id = 1; wr.wr_id <= 4; wr.wr_id++) {
        wr.send_flags = wr.wr_id == 4 ? IBV_SEND_SIGNALED : 0;
        MUST(!pair_post(pair, wr));
    }
    say("id %d", (int)pair_await(pair->a.cq).wr_id);
    say_if_quiet(pair->a.cq);
}

static void receive_comes_late(struct pair *pair)
{
    post(pair, IBV_WR_SEND, 64);
    say_if_quiet(pair->a.cq);
    MUST(!pair_receive(pair, 64));
    say_status(pair->a.cq);
}

static void receive_never_comes(struct pair *pair)
{
    struct ibv_send_wr second = pair_request(pair, IBV_WR_SEND, 64);
    struct ibv_send_wr first = second;

    second.send_flags = 0;
    first.next = &second;
    MUST(!pair_post(pair, first));
    say_status(pair->a.cq);
    say_status(pair->a.cq);
}

static void short_receive(struct pair *pair)
{
    MUST(!pair_receive(pair, 63));
    post(pair, IBV_WR_SEND, 64);
    say_status(pair->a.cq);
    say_status(pair->b.cq);
}

static void bad_remote_key(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 64);

    wr.wr.rdma.rkey ^= 0x5555;
    MUST(!pair_receive(pair, 64) && !pair_post(pair, wr));
    say_status(pair->a.cq);
    say_status(pair->b.cq);
    say("states %d and %d", pair_state(pair->a.qp), pair_state(pair->b.qp));
}

static void past_the_region(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_READ, 64);

    wr.wr.rdma.remote_addr += PAIR_BUFFER_SIZE - 63;
    MUST(!pair_post(pair, wr));
    say_status(pair->a.cq);
}

static void write_without_the_right(struct pair *pair)
{
    MUST(!ibv_dereg_mr(pair->b.mr));
    MUST((pair->b.mr = ibv_reg_mr(pair->pd, pair->b.buffer, 64, IBV_ACCESS_REMOTE_READ)));
    post(pair, IBV_WR_RDMA_WRITE, 64);
    say_status(pair->a.cq);
}

static void bad_local_key(struct pair *pair)
{
    const struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 64);

    pair->piece.lkey ^= 0x5555;
    MUST(!pair_post(pair, wr));
    say_status(pair->a.cq);
}

static void peer_destroyed(struct pair *pair)
{
    MUST(!ibv_destroy_qp(pair->b.qp));
    pair->b.qp = NULL;
    post(pair, IBV_WR_RDMA_WRITE, 64);
    say_status(pair->a.cq);
}

static void failing_flushes(struct pair *pair)
{
    MUST(!pair_receive(pair, 64));
    fail_qp(pair->b.qp);
    say_status(pair->b.cq);
    fail_qp(pair->a.qp);
    post(pair, IBV_WR_SEND, 64);
    say_status(pair->a.cq);
}

static void skipped_state(struct pair *pair)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS, .port_num = 1};

    say("errno %d", ibv_modify_qp(pair->a.qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_INIT;
    say("errno %d", ibv_modify_qp(pair->a.qp, &attr, IBV_QP_STATE | IBV_QP_PORT));
    say("state %d", pair_state(pair->a.qp));
}

static void objects_in_use(struct pair *pair)
{
    say("errno %d", ibv_destroy_cq(pair->a.cq));
    say("errno %d", ibv_dealloc_pd(pair->pd));
    say("errno %d", ibv_destroy_comp_channel(pair->a.channel));
}

static void bad_registrations(struct pair *pair)
{
    static const char constant[] = "not writable";

    MUST(!ibv_reg_mr(pair->pd, pair->a.buffer, 64, IBV_ACCESS_REMOTE_WRITE));
    say("errno %d", errno);
    MUST(!ibv_reg_mr(pair->pd, (void *)constant, sizeof(constant), IBV_ACCESS_LOCAL_WRITE));
    say("errno %d", errno);
}

static void send_and_look_for_event(struct pair *pair, unsigned flags, int within_ms)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_SEND, 8);
    struct ibv_cq *cq;
    void *context;

    wr.send_flags |= flags;
    MUST(!pair_receive(pair, 8) && !pair_post(pair, wr));
    pair_await(pair->b.cq);
    if (!pair_readable(pair->b.channel->fd, within_ms)) {
        say("no event");
        return;
    }
    MUST(!ibv_get_cq_event(pair->b.channel, &cq, &context));
    say(cq == pair->b.cq && context == &pair->b ? "event" : "another's event");
    ibv_ack_cq_events(cq, 1);
}

static void one_event_for_each_arming(struct pair *pair)
{
    MUST(!ibv_req_notify_cq(pair->b.cq, 0));
    send_and_look_for_event(pair, 0, EVENT_MS);
    send_and_look_for_event(pair, 0, QUIET_MS);
    MUST(!ibv_req_notify_cq(pair->b.cq, 1));
    send_and_look_for_event(pair, 0, QUIET_MS);
    send_and_look_for_event(pair, IBV_SEND_SOLICITED, EVENT_MS);
}

static void shared_queue_limit(struct pair *pair)
{
    MUST(!pair_receive(pair, 64) && !pair_receive(pair, 65));
    MUST(!ibv_modify_srq(pair->srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
    post(pair, IBV_WR_SEND, 64);
    say_received(pair);
    say_event(pair);
}

static void datagram(struct pair *pair)
{
    MUST(!pair_receive(pair, 1040));
    post(pair, IBV_WR_SEND, 1000);
    say_status(pair->a.cq);
    say_received(pair);
    say_landed(pair, 40, 1000);
}

static void datagram_with_wrong_qkey(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_SEND, 64);

    wr.wr.ud.remote_qkey++;
    MUST(!pair_receive(pair, 1040) && !pair_post(pair, wr));
    say_status(pair->a.cq);
    say_if_quiet(pair->b.cq);
}

static void only_unsignalled(struct pair *pair)
{
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, 8);
    const uint32_t depth = pair->a.granted.max_send_wr;
    struct ibv_wc wc;
    uint32_t taken = 0;

    wr.send_flags = 0;
    for (; taken < 2 * depth && !pair_post(pair, wr); taken++)
        pair_poll(pair->a.cq, 1, &wc);
    say(taken == depth ? "refused at its depth" : taken == 2 * depth ? "all taken" : "some taken");
}

static void receive_after_failure(struct pair *pair)
{
    struct ibv_wc wc;

    fail_qp(pair->b.qp);
    MUST(!pair_receive(pair, 64));
    say(pair_poll(pair->b.cq, 5 * QUIET_MS, &wc) ? "flushed" : "never flushed");
}

static void overrun_completions(struct pair *pair)
{
    for (int i = 0; i <= pair->a.cq->cqe; i++)
        post(pair, IBV_WR_RDMA_WRITE, 8);
    say_event(pair);
    say("state %d", pair_state(pair->a.qp));
}

static const struct row {
    const char *name;
    void (*run)(struct pair *pair);
    struct pair_options options;
    const char *expected;
    const char *lax; /* What soft-RoCE gives, if not the same. */
} rows[] = {
#define ROW(function, ...) .name = #function, .run = function, .expected = __VA_ARGS__
    {ROW(send_message, "status 0; received 0, opcode 128, 3000 bytes; immediate 0x1234; landed")},
    {ROW(send_nothing, "status 0; received 0, opcode 128, 0 bytes")},
    {ROW(write_two_pieces, "status 0; landed; nothing")},
    {ROW(write_with_immediate, "received 0, opcode 129, 2000 bytes; immediate 0x1234; landed")},
    {ROW(write_nothing_with_any_key, "status 0")},
    {ROW(read_more_than_at_once, "20 complete; landed")},
    {ROW(atomics, "0 to 5; 5 to 5; 5 to 8")},
    {ROW(misaligned_atomic, "refused")},
    {ROW(unsignalled_then_signalled, "id 4; nothing")},
    {ROW(receive_comes_late, "nothing; status 0")},
    {ROW(receive_never_comes, "status 13; status 5", .options.few_rnr_retries = true)},
    {ROW(short_receive, "status 9; status 1", .lax = "status 11; status 2")},
    {ROW(bad_remote_key, "status 10; status 5; states 6 and 6")},
    {ROW(past_the_region, "status 10")},
    {ROW(write_without_the_right, "status 10")},
    {ROW(bad_local_key, "status 4", .lax = "status 2")},
    {ROW(peer_destroyed, "status 12")},
    {ROW(failing_flushes, "status 5; status 5")},
    {ROW(skipped_state, "errno 22; errno 22; state 0", .options.unconnected = true)},
    {ROW(objects_in_use, "errno 16; errno 16; errno 16")},
    {ROW(bad_registrations, "errno 22; errno 14")},
    {ROW(one_event_for_each_arming, "event; no event; no event; event")},
    {ROW(shared_queue_limit, "received 0, opcode 128, 64 bytes; SRQ limit reached",
         .options.shared_receives = true)},
    {ROW(datagram, "status 0; received 0, opcode 128, 1040 bytes; landed",
         .options.datagrams = true)},
    {ROW(datagram_with_wrong_qkey, "status 0; nothing", .options.datagrams = true)},
    {ROW(only_unsignalled, "refused at its depth", .lax = "all taken")},
    {ROW(receive_after_failure, "flushed", .lax = "never flushed")},
    {ROW(overrun_completions, "CQ error; state 6", .lax = "CQ error; state 3",
         .options.cq_depth = 4)},
};

int main(int argc, char **argv)
{
    const bool soft_roce = argc > 1 && strcmp(argv[1], "--soft-roce") == 0;
    int wrong = 0;

    setenv("FERRY_EXEC_ALLOW",
           "bad remote key,bad local key,bad state change,send queue overrun,"
           "completion queue overrun",
           1);
    for (const struct row *row = rows; row < rows + sizeof(rows) / sizeof(*rows); row++) {
        const char *expected = soft_roce && row->lax ? row->lax : row->expected;
        struct pair pair;

        result[0] = '\0';
        pair_open(&pair, row->options);
        row->run(&pair);
        pair_close(&pair);
        printf("%-28s %s\n", row->name, result);
        if (strcmp(result, expected) != 0) {
            printf("%-28s %s\n", "  WRONG: expected", expected);
            wrong = 1;
        }
        fflush(stdout);
    }
    return wrong;
}
