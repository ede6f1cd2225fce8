/* The fabric: what the core needs from a host-to-host network, in the shape of verbs.
 *
 * One thread uses a fabric, and no call waits for a peer. Failure is a negative errno, and outputs
 * are written only on success. -EAGAIN from a posting call means "nothing is wrong; try again
 * shortly", and promises no event. Whoever opened the fabric closes it, after its user stopped it.
 *
 * Order on one queue pair: writes are placed in posting order; an immediate is reported after its
 * own bytes and those of all earlier writes; reads fill their buffers in posting order and see
 * earlier writes, but a write may overtake an earlier read. Completions come in posting order.
 * Nothing is ordered across queue pairs, nor between the two ends: a peer's answer may be polled
 * before the completion of the work that caused it. */
#ifndef FERRY_CORE_API_FABRIC_H
#define FERRY_CORE_API_FABRIC_H

#include <stdbool.h>
#include <stdint.h>

enum {
    FERRY_FABRIC_ADDRESS_SIZE = 32,
    FERRY_QP_ADDRESS_SIZE = 48,
    FERRY_DATAGRAM_SIZE_MIN = 512,
    FERRY_DATAGRAM_SIZE_MAX = 4096,
    FERRY_RETRY_FOREVER = 7, /* As `rnr_retries`. */
};

/* Addresses are opaque, padded with zeros, in a fixed byte order, and equal only if their bytes
 * are. They arrive from the wire, so a backend checks them before use. */
struct ferry_fabric_address {
    uint8_t bytes[FERRY_FABRIC_ADDRESS_SIZE];
};

struct ferry_qp_address {
    uint8_t bytes[FERRY_QP_ADDRESS_SIZE];
};

struct ferry_fabric_limits {
    uint32_t send_depth;      /* Work requests on one queue pair; at least 2. */
    uint32_t inline_size;     /* Bytes in an inline write or datagram; may be 0. */
    uint32_t reads;           /* Reads in progress on a queue pair; further ones wait in it. */
    uint32_t receives;        /* Depth of the shared receive queue. */
    uint32_t completions;     /* Depth of the one completion queue. */
    uint32_t transfer_size;   /* Bytes in one work request; at least 64 KiB. */
    uint32_t mtu;             /* Of the path: a power of two, 512 to 4096. */
    uint32_t datagram_size;   /* Payload bytes in one datagram. */
    uint32_t datagram_header; /* Bytes that precede the payload in a receive buffer. */
    uint32_t datagram_depth;  /* Datagram sends, and datagram receives, posted at once. */
    uint32_t queue_pairs;     /* On the whole adapter; 0 if it states no limit. */
    bool in_software; /* Bytes land only while the target polls, at a cost for each write. */
};

/* Sizes of the device-wide queues, each within its limit. Every posted work request, receive and
 * datagram can yield a completion, signalled or not: the user keeps their sum in `completions`. */
struct ferry_fabric_queues {
    uint32_t completions;
    uint32_t receives;
    uint32_t datagram_depth;
};

enum ferry_memory_access {
    FERRY_MEMORY_LOCAL_WRITE = 1,
    FERRY_MEMORY_REMOTE_READ = 2,
    FERRY_MEMORY_REMOTE_WRITE = 4, /* Needs LOCAL_WRITE. */
    /* No right, but the user's word: it is deregistered only after every queue pair whose peer may
     * use its key has drained. A backend then needs no means to stop a transfer that has begun. */
    FERRY_MEMORY_OUTLIVES_QPS = 8,
};

/* A backend's own object begins with the matching struct below; users only read the fields. */

/* Queue pairs reach only memory of their own domain. */
struct ferry_domain {
    uint32_t number;
};

struct ferry_memory {
    uint64_t remote_key;
    uint64_t remote_base; /* What a peer gives as the address of the first byte. */
};

struct ferry_qp {
    uint32_t number; /* Below 2^24; unique among live queue pairs, reused afterwards. */
    struct ferry_qp_address address;
};

/* An address handle: where datagrams go. */
struct ferry_route {
    struct ferry_fabric_address address;
};

struct ferry_qp_path {
    struct ferry_qp_address peer;
    bool active;  /* Exactly one end is. The passive end calls qp_connect first. */
    uint32_t mtu; /* The same at both ends, as is `reads`. */
    uint32_t reads;
    uint32_t retries;     /* 0 to 7. */
    uint32_t rnr_retries; /* 0 to 7. */
    uint64_t timeout_ns;  /* Of one try; the backend rounds these two to its encoding. */
    uint64_t rnr_delay_ns;
};

enum ferry_wr_opcode {
    FERRY_WR_WRITE,
    FERRY_WR_WRITE_IMMEDIATE, /* Uses up one receive of the peer's shared queue. */
    FERRY_WR_READ,
};

enum ferry_wr_flags {
    FERRY_WR_SIGNALLED = 1,
    FERRY_WR_INLINE = 2, /* Writes only: copied during the call, and `memory` is ignored. */
    /* Writes only: the user learns of its arrival by other means, so its success need say only that
     * the buffer is free. It still vouches for earlier work that lacks this flag. */
    FERRY_WR_UNCONFIRMED = 4,
};

/* The buffer belongs to the device, and the queue slot stays taken, until the completion of this
 * request or a later one has been polled. With length 0, buffer, address and key are ignored. */
struct ferry_wr {
    uint64_t id; /* Never UINT64_MAX, which backends keep for themselves. */
    uint8_t *buffer;
    const struct ferry_memory *memory;
    uint64_t remote_address;
    uint64_t remote_key;
    uint32_t length;
    uint32_t immediate;
    enum ferry_wr_opcode opcode;
    uint32_t flags;
};

enum ferry_fabric_event_kind {
    /* `id`, `qp_number`, `status`. A successful write is in the peer's memory. Only signalled work
     * reports success; after an error, unsignalled work may report too. */
    FERRY_FABRIC_WORK_DONE,
    /* One shared receive was used up: `qp_number`, `status` and, on success, `immediate`. */
    FERRY_FABRIC_IMMEDIATE,
    FERRY_FABRIC_DATAGRAM_SENT,     /* `id`, `status`. */
    FERRY_FABRIC_DATAGRAM_RECEIVED, /* `id`, `status`, and `length` without the header. */
    FERRY_FABRIC_QP_CONNECTED,      /* `qp_number`; before any other event of that queue pair. */
    FERRY_FABRIC_QP_BROKEN,         /* `qp_number`: it failed, perhaps with no work posted. */
    FERRY_FABRIC_QP_DRAINED,        /* `qp_number`: the answer to qp_fail. */
    FERRY_FABRIC_DEVICE_LOST,       /* Every queue pair is broken. qp_fail is still answered. */
};

enum ferry_fabric_status {
    FERRY_FABRIC_OK,
    FERRY_FABRIC_FLUSHED,
    FERRY_FABRIC_REMOTE_ACCESS, /* Bad key, range or right. A backend may say UNREACHABLE. */
    FERRY_FABRIC_UNREACHABLE,   /* Retries ran out. */
    FERRY_FABRIC_NOT_READY,     /* Receiver-not-ready retries ran out. */
    FERRY_FABRIC_FAILED,        /* Anything else. */
};

struct ferry_fabric_event {
    uint64_t id;
    enum ferry_fabric_event_kind kind;
    enum ferry_fabric_status status;
    uint32_t qp_number;
    uint32_t immediate;
    uint32_t length;
};

struct ferry_fabric;

struct ferry_fabric_ops {
    /* Creates the device-wide queues and the datagram endpoint. Comes before all other calls. */
    int (*start)(struct ferry_fabric *fabric, const struct ferry_fabric_queues *queues,
                 struct ferry_fabric_address *self);
    /* Destroys them, once all queue pairs are gone. Posted datagram buffers come back with no
     * event. Routes, memory and domains may be released before or after. */
    void (*stop)(struct ferry_fabric *fabric);

    int (*domain_create)(struct ferry_fabric *fabric, struct ferry_domain **domain);
    void (*domain_destroy)(struct ferry_fabric *fabric, struct ferry_domain *domain);

    /* A NULL domain registers datagram buffers. `length` is above 0. */
    int (*memory_register)(struct ferry_fabric *fabric, struct ferry_domain *domain, uint8_t *start,
                           uint64_t length, uint32_t access, struct ferry_memory **memory);
    /* No local work may be using it. On return no peer touches it, even one that had begun to. */
    void (*memory_deregister)(struct ferry_fabric *fabric, struct ferry_memory *memory);

    int (*qp_create)(struct ferry_fabric *fabric, struct ferry_domain *domain, uint32_t send_depth,
                     struct ferry_qp **qp);
    /* Answered by QP_CONNECTED or QP_BROKEN. The passive end may be told at once, and must learn
     * by other means that the active end is ready before it posts. */
    int (*qp_connect)(struct ferry_fabric *fabric, struct ferry_qp *qp,
                      const struct ferry_qp_path *path);
    /* Legal once, in any state; nothing may be posted afterwards. Exactly one QP_DRAINED follows,
     * without the peer's help. After it the queue pair yields no event and touches no memory, and
     * all its work is over, reported or not. */
    void (*qp_fail)(struct ferry_fabric *fabric, struct ferry_qp *qp);
    /* After QP_DRAINED, or before qp_connect. Otherwise only on the way to stop, with no further
     * poll: it then ends all access to memory, but the queues' accounts are lost. */
    void (*qp_destroy)(struct ferry_fabric *fabric, struct ferry_qp *qp);

    /* Posts in order. Returns how many were taken (fewer than `count` is as -EAGAIN for the
     * rest). A broken queue pair takes work and flushes it, or returns another error. */
    int (*post)(struct ferry_fabric *fabric, struct ferry_qp *qp, const struct ferry_wr *wrs,
                uint32_t count);
    /* Adds empty receives to the shared queue. Returns how many were taken. */
    int (*post_receives)(struct ferry_fabric *fabric, uint32_t count);

    int (*route_create)(struct ferry_fabric *fabric, const struct ferry_fabric_address *address,
                        struct ferry_route **route);
    /* Not before every datagram sent on it, inline or not, has been reported, or stop. */
    void (*route_destroy)(struct ferry_fabric *fabric, struct ferry_route *route);
    /* Always reported, in posting order. A NULL `memory` sends inline. A datagram may be lost,
     * doubled or reordered, and one that finds no receive is dropped. Sending to self works. */
    int (*datagram_send)(struct ferry_fabric *fabric, const struct ferry_route *route, uint64_t id,
                         const uint8_t *bytes, uint32_t length, const struct ferry_memory *memory);
    /* `length` is at least datagram_header + datagram_size. */
    int (*datagram_receive)(struct ferry_fabric *fabric, uint64_t id, uint8_t *buffer,
                            uint32_t length, const struct ferry_memory *memory);

    /* Returns how many events it wrote. Fewer than `capacity` means that no more were waiting. */
    uint32_t (*poll)(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                     uint32_t capacity);
    /* Clears `descriptor`, and makes it readable at the next new event. Events that are already
     * waiting need not raise it: poll after arming, and only then sleep. */
    void (*arm)(struct ferry_fabric *fabric);
    void (*close)(struct ferry_fabric *fabric);
};

struct ferry_fabric {
    const struct ferry_fabric_ops *ops;
    struct ferry_fabric_limits limits;
    int descriptor;     /* For the owner's poll(2) after start; -1 in the simulator. */
    const char *name;   /* "sim", "verbs" or "ofi". */
    const char *device; /* The adapter or provider, for reports. */
};

#endif
