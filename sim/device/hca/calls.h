/* What a program says to a simulated adapter, and what it hears: verbs, without libibverbs.
 *
 * Nothing here holds a pointer, so it can cross between processes as it is, and the adapter checks
 * all of it. Constants have the values of their counterparts in <infiniband/verbs.h>. Numbers,
 * immediates included, are in host order. */
#ifndef FERRY_SIM_DEVICE_HCA_CALLS_H
#define FERRY_SIM_DEVICE_HCA_CALLS_H

#include <stdint.h>

enum {
    FERRY_HCA_PORT = 1, /* The only one. */
    FERRY_HCA_PIECES_MAX = 32,
    FERRY_HCA_INLINE_MAX = 1024,
    FERRY_HCA_GRH_SIZE = 40,
    FERRY_HCA_NAME_MAX = 16,
};

enum ferry_hca_access {
    FERRY_HCA_LOCAL_WRITE = 1,
    FERRY_HCA_REMOTE_WRITE = 2,
    FERRY_HCA_REMOTE_READ = 4,
    FERRY_HCA_REMOTE_ATOMIC = 8,
    FERRY_HCA_BIND = 16,             /* Taken, though there are no memory windows. */
    FERRY_HCA_ZERO_BASED = 32,       /* As an `iova` of 0. */
    FERRY_HCA_REMOTE_IOVA = 1 << 16, /* Not of verbs: local keys go with addresses, not `iova`. */
};

enum ferry_hca_qp_type {
    FERRY_HCA_RC = 2,
    FERRY_HCA_UD = 4,
};

enum ferry_hca_qp_state {
    FERRY_HCA_RESET,
    FERRY_HCA_INIT,
    FERRY_HCA_RTR,
    FERRY_HCA_RTS,
    FERRY_HCA_SQD, /* Not supported. */
    FERRY_HCA_SQE,
    FERRY_HCA_ERROR,
};

enum ferry_hca_qp_mask {
    FERRY_HCA_QP_STATE = 1 << 0,
    FERRY_HCA_QP_CUR_STATE = 1 << 1,
    FERRY_HCA_QP_ACCESS_FLAGS = 1 << 3,
    FERRY_HCA_QP_PKEY_INDEX = 1 << 4,
    FERRY_HCA_QP_PORT = 1 << 5,
    FERRY_HCA_QP_QKEY = 1 << 6,
    FERRY_HCA_QP_AV = 1 << 7,
    FERRY_HCA_QP_PATH_MTU = 1 << 8,
    FERRY_HCA_QP_TIMEOUT = 1 << 9,
    FERRY_HCA_QP_RETRY_CNT = 1 << 10,
    FERRY_HCA_QP_RNR_RETRY = 1 << 11,
    FERRY_HCA_QP_RQ_PSN = 1 << 12,
    FERRY_HCA_QP_MAX_QP_RD_ATOMIC = 1 << 13,
    FERRY_HCA_QP_ALT_PATH = 1 << 14, /* Not supported, as is */
    FERRY_HCA_QP_MIN_RNR_TIMER = 1 << 15,
    FERRY_HCA_QP_SQ_PSN = 1 << 16,
    FERRY_HCA_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
    FERRY_HCA_QP_PATH_MIG_STATE = 1 << 18, /* this. */
    FERRY_HCA_QP_DEST_QPN = 1 << 20,
};

enum ferry_hca_opcode {
    FERRY_HCA_WRITE,
    FERRY_HCA_WRITE_IMMEDIATE,
    FERRY_HCA_SEND,
    FERRY_HCA_SEND_IMMEDIATE,
    FERRY_HCA_READ,
    FERRY_HCA_COMPARE_SWAP,
    FERRY_HCA_FETCH_ADD,
};

enum ferry_hca_send_flags {
    FERRY_HCA_FENCE = 1,
    FERRY_HCA_SIGNALLED = 2,
    FERRY_HCA_SOLICITED = 4,
    FERRY_HCA_INLINE = 8,
    /* Not of verbs: `checksum` is set, and a source that differs from it is misuse, */
    FERRY_HCA_CHECK_WHEN_READ = 1 << 16, /* when the adapter reads its last byte; */
    /* when a completion that frees it is polled, unless something has arrived since the post. */
    FERRY_HCA_CHECK_WHEN_POLLED = 1 << 17,
};

enum ferry_hca_status {
    FERRY_HCA_SUCCESS = 0,
    FERRY_HCA_LOCAL_LENGTH = 1,
    FERRY_HCA_LOCAL_OPERATION = 2,
    FERRY_HCA_LOCAL_PROTECTION = 4,
    FERRY_HCA_FLUSHED = 5,
    FERRY_HCA_REMOTE_INVALID = 9,
    FERRY_HCA_REMOTE_ACCESS = 10,
    FERRY_HCA_REMOTE_OPERATION = 11,
    FERRY_HCA_RETRIES_EXCEEDED = 12,
    FERRY_HCA_RNR_RETRIES_EXCEEDED = 13,
    FERRY_HCA_GENERAL_ERROR = 21,
};

enum ferry_hca_completed {
    FERRY_HCA_SENT,
    FERRY_HCA_WRITTEN,
    FERRY_HCA_WAS_READ,
    FERRY_HCA_SWAPPED,
    FERRY_HCA_ADDED,
    FERRY_HCA_RECEIVED = 128,
    FERRY_HCA_RECEIVED_WRITE, /* With immediate. */
};

enum ferry_hca_completion_flags {
    FERRY_HCA_WITH_GRH = 1,
    FERRY_HCA_WITH_IMMEDIATE = 2,
};

enum ferry_hca_event_kind {
    FERRY_HCA_CQ_ERROR = 0,
    FERRY_HCA_QP_FATAL = 1,
    FERRY_HCA_QP_REQUEST_ERROR = 2,
    FERRY_HCA_QP_ACCESS_ERROR = 3,
    FERRY_HCA_ESTABLISHED = 4,
    FERRY_HCA_DEVICE_FATAL = 8,
    FERRY_HCA_SRQ_LIMIT = 15,
    FERRY_HCA_LAST_RECEIVE = 16,
    FERRY_HCA_COMPLETION = 256, /* Not of verbs: all that a completion channel yields. */
};

/* Laid out as struct ibv_sge. */
struct ferry_hca_piece {
    uint64_t address;
    uint32_t length;
    uint32_t key;
};

struct ferry_hca_send {
    uint64_t tag; /* The caller's name for this call, which comes back with any misuse. */
    uint64_t id;
    uint64_t remote_address;
    uint64_t compare_add;
    uint64_t swap;
    uint64_t checksum; /* XXH3_64bits of the pieces' bytes, end to end, at the time of the call. */
    uint32_t opcode;
    uint32_t flags;
    uint32_t immediate;
    uint32_t remote_key;
    uint32_t address_handle; /* This and the next two are for UD. */
    uint32_t remote_qp;
    uint32_t remote_qkey;
    uint32_t piece_count; /* Also of an inline request, though its pieces are not looked at. */
    uint32_t inline_length;
};

struct ferry_hca_receive {
    uint64_t tag;
    uint64_t id;
    uint32_t piece_count;
};

/* After a failure only `id`, `status` and `qp_number` mean anything; the rest is junk. */
struct ferry_hca_completion {
    uint64_t id;
    uint32_t opcode; /* An enum ferry_hca_completed. */
    uint32_t status;
    uint32_t qp_number;
    uint32_t immediate;
    uint32_t length;
    uint32_t source_qp;
    uint16_t source_lid;
    uint8_t service_level;
    uint8_t flags;
};

/* As struct ibv_device_attr has them. */
struct ferry_hca_limits {
    uint32_t max_qp;
    uint32_t max_qp_wr;
    uint32_t max_sge;
    uint32_t max_cq;
    uint32_t max_cqe;
    uint32_t max_mr;
    uint32_t max_pd;
    uint32_t max_ah;
    uint32_t max_srq;
    uint32_t max_srq_wr;
    uint32_t max_srq_sge;
    uint32_t max_qp_rd_atom;
    uint32_t max_qp_init_rd_atom;
};

struct ferry_hca_device {
    char name[FERRY_HCA_NAME_MAX];    /* "sim0", by its address. */
    char profile[FERRY_HCA_NAME_MAX]; /* "mlx4" */
    uint64_t guid;
    uint32_t vendor;
    uint32_t part;
    struct ferry_hca_limits limits;
    /* Of its port, which is active. */
    uint32_t mtu; /* In bytes. */
    uint32_t max_message;
    uint32_t gid_count;
    uint32_t pkey_count;
    uint16_t lid; /* 0 on Ethernet. */
    uint8_t ethernet;
    uint8_t grh_required;
};

enum ferry_hca_gid_type {
    FERRY_HCA_GID_IB,
    FERRY_HCA_GID_ROCE_V1,
    FERRY_HCA_GID_ROCE_V2,
};

/* An entry of the GID table or the partition table. An empty one is all zeros. */
struct ferry_hca_entry {
    uint32_t index;
    uint32_t gid_type;
    uint8_t gid[16];
    uint16_t pkey;
};

/* As struct ibv_ah_attr. */
struct ferry_hca_path {
    uint8_t dgid[16];
    uint32_t flow_label;
    uint16_t dlid;
    uint8_t sgid_index;
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint8_t sl;
    uint8_t is_global;
    uint8_t port_num;
};

struct ferry_hca_registration {
    uint64_t address;
    uint64_t length;
    uint64_t iova; /* What work requests call its first byte: `address`, for ibv_reg_mr. */
    uint32_t access;
    uint32_t local_key;  /* Out. */
    uint32_t remote_key; /* Out. */
};

/* Of a completion queue or a shared receive queue. What is granted is written back. */
struct ferry_hca_queue {
    uint32_t depth;
    uint32_t max_sge; /* Shared receive queues, as is */
    uint32_t limit;   /* this. */
};

/* As struct ibv_qp_init_attr. What is granted is written back. */
struct ferry_hca_qp_setup {
    uint32_t type;
    uint32_t send_cq;
    uint32_t receive_cq;
    uint32_t srq; /* Or 0. */
    uint32_t max_send_wr;
    uint32_t max_recv_wr;
    uint32_t max_send_sge;
    uint32_t max_recv_sge;
    uint32_t max_inline_data;
    uint32_t signal_all;
    uint32_t number; /* Out. */
};

/* As struct ibv_qp_attr, encodings included. */
struct ferry_hca_qp_attributes {
    uint32_t mask;
    uint32_t qp_state;
    uint32_t cur_qp_state;
    uint32_t path_mtu;
    uint32_t qkey;
    uint32_t rq_psn;
    uint32_t sq_psn;
    uint32_t dest_qp_num;
    uint32_t qp_access_flags;
    struct ferry_hca_path path;
    uint16_t pkey_index;
    uint8_t max_rd_atomic;
    uint8_t max_dest_rd_atomic;
    uint8_t min_rnr_timer;
    uint8_t port_num;
    uint8_t timeout;
    uint8_t retry_cnt;
    uint8_t rnr_retry;
};

/* Beside each verb: what `handle` names, and the member of `with` that it uses. One that makes an
 * object keeps `cookie` with it, and leaves the object's handle, which is never 0, in `handle`. */
enum ferry_hca_verb {
    FERRY_HCA_QUERY_DEVICE,   /* device */
    FERRY_HCA_QUERY_GID,      /* entry */
    FERRY_HCA_QUERY_PKEY,     /* entry */
    FERRY_HCA_CREATE_PD,      /* */
    FERRY_HCA_CREATE_MR,      /* A domain; registration. */
    FERRY_HCA_CREATE_CHANNEL, /* */
    FERRY_HCA_CREATE_CQ,      /* A channel, or 0; queue. */
    FERRY_HCA_CREATE_SRQ,     /* A domain; queue. */
    FERRY_HCA_CREATE_QP,      /* A domain; qp.setup. */
    FERRY_HCA_CREATE_AH,      /* A domain; path. */
    FERRY_HCA_DESTROY,        /* Any object. -EBUSY while it has users. */
    FERRY_HCA_MODIFY_QP,      /* A queue pair; qp.attributes. */
    FERRY_HCA_QUERY_QP,       /* A queue pair; qp. */
    FERRY_HCA_RESIZE_CQ,      /* A completion queue; queue. */
    FERRY_HCA_ARM_CQ,         /* A completion queue; solicited_only. */
    FERRY_HCA_ARM_SRQ,        /* A shared receive queue; queue.limit. */
    FERRY_HCA_QUERY_SRQ,      /* A shared receive queue; queue. */
    /* A channel, or 0 for asynchronous events; event. -EAGAIN if there is none. Leaves the handle
     * and cookie of the event's object, or zeros. */
    FERRY_HCA_GET_EVENT,
    FERRY_HCA_VERB_COUNT,
};

struct ferry_hca_call {
    uint64_t tag;
    uint64_t cookie;
    /* Out, also on failure: how long a real call would have kept its caller waiting. On Ethernet,
     * CREATE_AH and MODIFY_QP look up the peer. */
    uint64_t blocked_ns;
    uint32_t verb;
    uint32_t handle;
    union {
        struct ferry_hca_device device;
        struct ferry_hca_entry entry;
        struct ferry_hca_registration registration;
        struct ferry_hca_queue queue;
        struct ferry_hca_path path;
        struct {
            struct ferry_hca_qp_setup setup;
            struct ferry_hca_qp_attributes attributes;
        } qp;
        uint32_t solicited_only;
        uint32_t event; /* An enum ferry_hca_event_kind. */
    } with;
};

#endif
