/* Two queue pairs of one process, on the first adapter, in plain verbs. Whatever is not expected to
 * fail ends the program with status 2 if it does. */
#ifndef FERRY_TESTS_TOOLS_EXEC_PAIR_H
#define FERRY_TESTS_TOOLS_EXEC_PAIR_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#define MUST(condition) pair_must((condition), #condition, __LINE__)

enum {
    PAIR_BUFFER_SIZE = 8192,
    PAIR_DEPTH = 32,
    PAIR_QKEY = 0x1111,
    PAIR_ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                      IBV_ACCESS_REMOTE_ATOMIC,
};

/* Zero is the usual. */
struct pair_options {
    bool datagrams;
    bool shared_receives; /* At end b. */
    bool unconnected;     /* They stay in RESET. */
    bool few_rnr_retries;
    int cq_depth;
};

struct end {
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_qp_cap granted;
    struct ibv_mr *mr;
    uint8_t *buffer; /* Mapped pages. */
};

struct pair {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_srq *srq;
    struct ibv_ah *ah;
    struct ibv_ah_attr path;
    struct end a;
    struct end b;
    struct ibv_sge piece;
};

void pair_must(bool holds, const char *condition, int line);
void pair_open(struct pair *pair, struct pair_options options);
/* Members that have been set to NULL are passed over. */
void pair_close(struct pair *pair);

/* A signalled request from the start of a's buffer to that of b's. It points into `pair`. */
struct ibv_send_wr pair_request(struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length);
int pair_post(struct pair *pair, struct ibv_send_wr wr);
int pair_receive(struct pair *pair, uint32_t length); /* At b. */
/* False if no completion comes within so long. */
bool pair_poll(struct ibv_cq *cq, int within_ms, struct ibv_wc *wc);
struct ibv_wc pair_await(struct ibv_cq *cq);
bool pair_readable(int descriptor, int within_ms);
enum ibv_qp_state pair_state(struct ibv_qp *qp);

#endif
