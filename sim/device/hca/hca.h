/* The simulated adapter: a verbs device that checks every rule and takes every liberty.
 *
 * It lives on a machine (sim/device/machine.h), for one thread. The owner gives it time, with
 * ferry_sim_scheduler_run, and no byte moves and nothing completes otherwise. What becomes of a
 * work request is drawn from the machine's odds, by its seed, the process's number, the queue
 * pair's place among those that the process has made, and the request's place among those posted to
 * it.
 *
 * Failure is a negative errno, as verbs would give it. A broken rule is also told to the watcher's
 * `misuse`, by one of the names below, with `process->tag` set to the tag of the call at fault,
 * which may be an earlier one. The tag is set likewise for the watcher's `incident`, which hears of
 * bad remote keys, retries that ran out and dropped datagrams. Asking for more than a limit is only
 * an error. */
#ifndef FERRY_SIM_DEVICE_HCA_HCA_H
#define FERRY_SIM_DEVICE_HCA_HCA_H

#include "sim/device/hca/calls.h"
#include "sim/device/hca/profile.h"
#include "sim/device/machine.h"

#define FERRY_HCA_RULE_STALE_HANDLE "stale handle"
#define FERRY_HCA_RULE_IN_USE "object in use"
#define FERRY_HCA_RULE_BAD_REGISTRATION "bad registration"
#define FERRY_HCA_RULE_BAD_STATE_CHANGE "bad state change"
#define FERRY_HCA_RULE_BAD_PATH "bad path"
#define FERRY_HCA_RULE_BAD_STATE "post in a bad state"
#define FERRY_HCA_RULE_BAD_REQUEST "bad work request"
#define FERRY_HCA_RULE_BAD_INLINE "bad inline request"
#define FERRY_HCA_RULE_SEND_OVERRUN "send queue overrun"
#define FERRY_HCA_RULE_RECEIVE_OVERRUN "receive queue overrun"
#define FERRY_HCA_RULE_CQ_OVERRUN "completion queue overrun"
#define FERRY_HCA_RULE_BAD_LOCAL_KEY "bad local key"
#define FERRY_HCA_RULE_SHORT_RECEIVE "receive buffer too short"
#define FERRY_HCA_RULE_SOURCE_CHANGED "source changed before completion"
#define FERRY_HCA_RULE_UNMAPPED "memory unmapped while registered"
#define FERRY_HCA_RULE_LEFT_BEHIND "objects left behind"

/* A cable to the switch. Several adapters may share one. */
struct ferry_sim_port {
    struct ferry_sim_wire out;
    struct ferry_sim_wire in;
    uint64_t latency_ns; /* One way. */
};

/* How an adapter is installed. With none of these it is a full member of the default partition,
 * and on Ethernet has a link-local GID (indexes 0 and 1) and an IPv4 one (2 and 3), as RoCE v1 and
 * v2. Its LID is its address plus 1, and its IPv4 address is 127.0.0.1 plus its address. */
enum ferry_hca_site {
    FERRY_HCA_VIRTUAL_FUNCTION = 1, /* Every path from it or to it needs a global route header. */
    FERRY_HCA_LIMITED_MEMBER = 2,   /* Of the default partition; it is a full one of the next. */
    FERRY_HCA_ROCE_V1_ONLY = 4,
    FERRY_HCA_NO_ADDRESS_YET = 8, /* It has only link-local GIDs. */
};

struct ferry_hca_setup {
    struct ferry_sim_machine *machine;
    struct ferry_sim_port *port;             /* Borrowed, as is */
    const struct ferry_hca_profile *profile; /* this. */
    uint32_t address; /* Below the machine's count. It takes the place of any adapter there. */
    uint32_t site;
    uint64_t lookup_timeout_ns; /* For an Ethernet neighbour that is down; 0 is Linux's 1 s. */
};

struct ferry_hca;
/* An adapter as one process has opened it. Handles are good only in their own context. */
struct ferry_hca_context;

/* What a context needs of the program that opened it. Embed it. */
struct ferry_hca_user {
    struct ferry_sim_process
        *process; /* It must outlive the close, for datagrams still in flight. */
    /* Its memory. False if the bytes are not mapped. Both NULL: addresses are the adapter's own. */
    bool (*read)(struct ferry_hca_user *user, uint64_t address, uint8_t *to, uint32_t length);
    bool (*write)(struct ferry_hca_user *user, uint64_t address, const uint8_t *from,
                  uint32_t length);
    /* A channel, or for handle 0 the queue of asynchronous events, has become readable or ceased to
     * be. This and the next must not call the adapter. */
    void (*readable)(struct ferry_hca_user *user, uint32_t channel, uint64_t cookie, bool readable);
    /* The same for a completion queue that has ceased to be empty, or is empty again. May be NULL.
     */
    void (*pollable)(struct ferry_hca_user *user, uint32_t cq, uint64_t cookie, bool pollable);
    uint32_t
        read_limit; /* Reads pending on a queue pair, beyond which the watcher is told; or 0. */
};

/* Its memory belongs to the machine's arena. */
struct ferry_hca *ferry_hca_create(const struct ferry_hca_setup *setup);
/* As when its network interface gets an address. No event says so. */
void ferry_hca_set_site(struct ferry_hca *hca, uint32_t site);
void ferry_hca_describe(const struct ferry_hca *hca, struct ferry_hca_device *device);
/* It fails for good, and tells every context. Their objects can still be destroyed. */
void ferry_hca_lose(struct ferry_hca *hca);
/* Its host is down: from now on nothing reaches or leaves it, and no context is told. */
void ferry_hca_sever(struct ferry_hca *hca);
/* Cuts the path of a connected queue pair. If `noticed`, it breaks at once; otherwise, and at the
 * other end, only when retries run out. False if there is no such queue pair. */
bool ferry_hca_cut(struct ferry_hca *hca, uint32_t qp_number, bool noticed);

/* `user` is borrowed until the close. */
struct ferry_hca_context *ferry_hca_open(struct ferry_hca *hca, struct ferry_hca_user *user);
/* Destroys what is left, as a kernel does, and touches the user's memory no more. If `orderly`,
 * anything left is misuse, with the tag of the call that made the oldest of it. */
void ferry_hca_close(struct ferry_hca_context *context, bool orderly);

/* Returns 0 or the error. A lost device gives -EIO for all but DESTROY and the events. */
int ferry_hca_call(struct ferry_hca_context *context, struct ferry_hca_call *call);

/* Each posts one request, and returns 0 or the error: -ENOMEM for a queue that is full, which is
 * misuse, and for a refusal that the odds have drawn, which is not. `pieces` has `piece_count`
 * entries, and is not read if that is too many; likewise `inline_bytes`. */
int ferry_hca_post_send(struct ferry_hca_context *context, uint32_t handle,
                        const struct ferry_hca_send *send, const struct ferry_hca_piece *pieces,
                        const uint8_t *inline_bytes);
/* `queue` is a queue pair or a shared receive queue. */
int ferry_hca_post_receive(struct ferry_hca_context *context, uint32_t queue,
                           const struct ferry_hca_receive *receive,
                           const struct ferry_hca_piece *pieces);
/* Returns how many it wrote, or the error. Only this frees the slots of send and receive queues. */
int ferry_hca_poll(struct ferry_hca_context *context, uint32_t handle, uint64_t tag,
                   struct ferry_hca_completion *completions, uint32_t capacity);

/* How many shared receives its resets have thrown away, with no completion to poll. */
uint32_t ferry_hca_lost_receives(struct ferry_hca_context *context);
/* Whether a registration starts within these bytes. */
bool ferry_hca_holds(const struct ferry_hca_context *context, uint64_t address, uint64_t length);

#endif
