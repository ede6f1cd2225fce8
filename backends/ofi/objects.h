/* The libfabric backend's objects, and what its files share. The calls are those of
 * core/api/fabric.h.
 *
 * What libfabric reports is first noted in the queue pair concerned, and poll reports from there.
 * That restores posting order, and lets one count stand for the shared receive queue. */
#ifndef FERRY_BACKENDS_OFI_OBJECTS_H
#define FERRY_BACKENDS_OFI_OBJECTS_H

#include <errno.h>

#include "backends/ofi/delay.h"
#include "backends/ofi/descriptors.h"
#include "backends/ofi/guard.h"
#include "backends/ofi/provider.h"
#include "backends/ofi/stream.h"
#include "core/api/fabric.h"
#include "os/random.h"
#include "os/wait_set.h"
#include "util/list.h"

enum {
    /* For providers that need receives. Their completion queues must not overflow, so sends and
     * receives of one domain have a share each. */
    OFI_ENDPOINT_RECEIVES = 64,
    OFI_DOMAIN_COMPLETIONS = 32767,
    OFI_DOMAIN_SENDS = 8192,
    OFI_DOMAIN_QPS = (OFI_DOMAIN_COMPLETIONS - OFI_DOMAIN_SENDS) / OFI_ENDPOINT_RECEIVES,
};

struct ofi_datagram_slot {
    uint64_t id;
    uint8_t *buffer;
    uint32_t length;
    enum ferry_fabric_status status;
};

/* Slots from `reported` to `done` await poll; those from there to `posted` await a datagram. */
struct ofi_datagram_queue {
    struct ofi_datagram_slot *slots;
    uint32_t mask;
    uint32_t reported;
    uint32_t done;
    uint32_t posted;
};

struct ofi_datagrams {
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *routes;
    struct fid_cq *cq;
    struct fid_ep *endpoint;
    struct ferry_wait_source source;
    uint32_t depth;
    struct ofi_datagram_queue sends;
    struct ofi_datagram_queue receives;
    uint8_t landing[FERRY_DATAGRAM_SIZE_MAX];
};

struct ofi_fabric {
    struct ferry_fabric base;
    struct ofi_provider provider;
    struct fid_fabric *fabric;
    struct fid_eq *eq;
    struct fid_pep *listener;
    union ofi_socket listener_address;
    int listener_socket; /* -1, like `spare`, if the provider has no sockets. */
    int spare;           /* Given up for a moment when the process has no other. */
    int accepted_end;    /* Above every socket that the listener gave. */
    struct ferry_random secrets;
    uint32_t domains_made;
    uint32_t receives; /* In the shared queue. */
    uint32_t receives_max;

    struct ofi_qp **qps; /* By number. */
    uint32_t qp_capacity;
    uint32_t qp_count;
    uint32_t next_number;

    struct ferry_wait_set waits;
    struct ferry_wait_source eq_source;
    struct ferry_wait_source timer_source;
    int timer;
    bool timer_running;
    uint32_t polls;
    struct ferry_list busy_domains;  /* Read at every poll; the others wait in `waits`. */
    struct ferry_list marked_failed; /* Queue pairs whose endpoints must be closed. */
    struct ferry_list ready;         /* Queue pairs that may have something to report. */
    struct ferry_list starved;       /* Those that have only immediates, and no receive for them. */

    struct ofi_delay delay;
    struct ofi_datagrams datagrams;
};

struct ofi_domain {
    struct ferry_domain base;
    struct ofi_fabric *fabric;
    struct fid_domain *domain;
    struct fid_cq *cq;
    int descriptor;
    int signal; /* The provider's, if it has been moved to `waits`; else negative. */
    struct ferry_wait_source source;
    struct ferry_list busy_link;
    uint32_t busy_polls; /* Since it was last quiet, up to the number that ends watching it. */
    struct ferry_list qps;
    uint32_t qp_count;
    uint32_t sends; /* Posted and not reported. */
};

struct ofi_memory {
    struct ferry_memory base;
    struct ofi_domain *domain; /* NULL, like `mr`, for datagram buffers. */
    struct fid_mr *mr;
    void *descriptor;
};

enum ofi_work_kind {
    OFI_WORK_WRITE,
    OFI_WORK_READ,
    OFI_WORK_PROBE, /* An empty write that asks for no answer. */
    OFI_WORK_FENCE, /* The same, but the backend's own. */
    OFI_WORK_RECEIVE,
};

struct ofi_work {
    struct fi_context2 context; /* First: libfabric's handle for the work. */
    struct ofi_qp *qp;
    uint64_t id;
    struct ofi_mark next_mark;
    enum ofi_work_kind kind;
    int8_t read_place; /* In the read list, or -1. */
    bool signalled;
    bool succeeded;
};

enum ofi_qp_state {
    OFI_QP_FRESH,
    OFI_QP_LISTENING,
    OFI_QP_CONNECTING,
    OFI_QP_CONNECTED,
    OFI_QP_SEVERED, /* Its endpoint is closed. */
};

struct ofi_qp {
    struct ferry_qp base;
    struct ofi_domain *domain;
    struct fid_ep *endpoint;
    int socket; /* The endpoint's, or -1. */
    enum ofi_qp_state state;
    uint64_t secret;
    struct ofi_qp_name peer;
    struct ferry_list domain_link;
    struct ferry_list failed_node;
    struct ferry_list report_link; /* In `ready` or `starved`. */

    bool announced; /* QP_CONNECTED is due or was given. */
    bool connected_due;
    bool broken_due;
    bool broken_given;
    bool drained_due;
    bool failed;
    enum ferry_fabric_status failure; /* For the first work that did not succeed. */
    bool flushing;                    /* That has been reported. */
    bool unconfirmed;                 /* A write needs an answer, and none was asked for. */

    uint32_t packets_seen;
    uint32_t silent_looks;
    uint32_t looks_until_broken; /* 0 unless it was idle when its peer went. */

    struct ofi_work *sends;
    uint32_t send_depth;
    uint32_t send_mask;
    uint32_t posted;
    uint32_t reported;
    uint32_t started; /* Given to libfabric, which has not completed it. */

    struct ofi_work *receives; /* NULL if the provider needs none. */
    uint32_t receives_posted;
    uint32_t *immediates;
    uint32_t immediate_capacity;
    uint32_t immediates_arrived;
    uint32_t immediates_reported;
    bool immediate_dropped;
    bool has_answered;
    uint32_t last_answer; /* Of those that were held and then went alone, as is the next. */
    uint32_t peers_answer;

    struct fid_mr *board_mr;
    struct ofi_board board;
    struct ofi_read_list read_list;
    bool next_is_marked; /* The last write ended with the mark of the next. */
    uint64_t marked_key;
    struct ofi_work fence;
};

/* liveness.c */
/* ferry_ofi_liveness_stop undoes it, even after a failure. */
int ferry_ofi_liveness_start(struct ofi_fabric *fabric);
void ferry_ofi_liveness_stop(struct ofi_fabric *fabric);
/* Has every queue pair looked at within a second. */
void ferry_ofi_liveness_schedule(struct ofi_fabric *fabric);

static inline int ofi_next_descriptor(const struct ofi_fabric *fabric)
{
    return ferry_ofi_next_descriptor(fabric->waits.bell);
}

static inline struct ofi_fabric *ofi_fabric_of(struct ferry_fabric *fabric)
{
    return FERRY_CONTAINER(fabric, struct ofi_fabric, base);
}

static inline struct ofi_domain *ofi_domain_of(struct ferry_domain *domain)
{
    return FERRY_CONTAINER(domain, struct ofi_domain, base);
}

static inline struct ofi_qp *ofi_qp_of(struct ferry_qp *qp)
{
    return FERRY_CONTAINER(qp, struct ofi_qp, base);
}

static inline struct ofi_qp *ofi_qp_find(const struct ofi_fabric *fabric, uint64_t number)
{
    return number < fabric->qp_capacity ? fabric->qps[number] : NULL;
}

/* Has poll look at the queue pair. */
static inline void ofi_qp_wake(struct ofi_qp *qp)
{
    ferry_list_append(&qp->domain->fabric->ready, &qp->report_link);
}

/* The same, for news other than immediates, which must not wait for a receive. */
static inline void ofi_qp_notify(struct ofi_qp *qp)
{
    if (qp->immediates_arrived != qp->immediates_reported)
        ferry_list_remove(&qp->report_link);
    ofi_qp_wake(qp);
}

/* A busy domain's descriptor cannot be trusted, so nobody may sleep until it is armed again. */
static inline void ofi_domain_mark_busy(struct ofi_domain *domain)
{
    ferry_list_append(&domain->fabric->busy_domains, &domain->busy_link);
    ferry_wait_set_raise(&domain->fabric->waits);
    if (!domain->fabric->timer_running && domain->fabric->provider.has_sockets)
        ferry_ofi_liveness_schedule(domain->fabric);
}

/* registration.c */
/* Registers with a key of our own drawing, if the provider lets us. */
int ferry_ofi_register(struct ofi_domain *domain, void *start, uint64_t length, uint64_t access,
                       bool guarded, struct fid_mr **mr);
/* What a peer gives as the address of a registration that begins at `start`. */
uint64_t ferry_ofi_remote_base(const struct ofi_fabric *fabric, const void *start);

/* queues.c */
/* Adds the descriptor of a new completion or event queue to the fabric's own, and keeps it from
 * children. Forks have been held off since the queue was opened. */
int ferry_ofi_watch(struct ofi_fabric *fabric, struct fid *queue, struct ferry_wait_source *source);
/* The same for a domain's completion queue. */
int ferry_ofi_watch_domain(struct ofi_domain *domain);
/* Comes before closing the queue, even after a failure. */
void ferry_ofi_unwatch(struct ofi_fabric *fabric, struct fid *queue);

/* listener.c */
/* ferry_ofi_listener_stop undoes it, even after a failure. */
int ferry_ofi_listener_start(struct ofi_fabric *fabric);
void ferry_ofi_listener_stop(struct ofi_fabric *fabric);
/* Only with a `listener_socket`, before the stop. The connection events are to be read next. */
void ferry_ofi_listener_hang_up(struct ofi_fabric *fabric);
/* As fi_eq_read. */
ssize_t ferry_ofi_listener_read(struct ofi_fabric *fabric, uint32_t *kind, void *event,
                                size_t room);

/* qp_state.c */
void ferry_ofi_qp_announce(struct ofi_qp *qp);
void ferry_ofi_qp_report_broken(struct ofi_qp *qp);
/* Has the next poll sever the queue pair. Safe while reading a queue, as severing is not. */
void ferry_ofi_qp_mark_failed(struct ofi_qp *qp, enum ferry_fabric_status failure);

/* handshake.c */
int ferry_ofi_qp_connect(struct ferry_fabric *base, struct ferry_qp *qp_base,
                         const struct ferry_qp_path *path);
int ferry_ofi_post_endpoint_receive(struct ofi_qp *qp);
void ferry_ofi_read_connection_events(struct ofi_fabric *fabric);

/* connection.c */
int ferry_ofi_qp_create(struct ferry_fabric *base, struct ferry_domain *domain_base,
                        uint32_t send_depth, struct ferry_qp **created);
void ferry_ofi_qp_fail(struct ferry_fabric *base, struct ferry_qp *qp_base);
void ferry_ofi_qp_destroy(struct ferry_fabric *base, struct ferry_qp *qp_base);
/* Closes the endpoint. Afterwards libfabric has no pointer to the queue pair or its buffers. */
void ferry_ofi_qp_sever(struct ofi_qp *qp);

/* transfer.c */
extern const struct ofi_delay_ops ferry_ofi_answer_ops;
int ferry_ofi_post(struct ferry_fabric *base, struct ferry_qp *qp_base, const struct ferry_wr *wrs,
                   uint32_t count);
/* Posts `fence`, which succeeds once all that the provider had to send has left its buffers. */
void ferry_ofi_post_fence(struct ofi_qp *qp);
enum ofi_reading {
    /* Stops at a short batch, which saves a system call, or after a few full ones. The rest is left
     * for the next time. */
    OFI_READ_QUICKLY,
    /* Or after many, since a peer may keep the queue filled. */
    OFI_READ_TO_THE_END,
};
/* Makes progress, and notes each completion in its queue pair. Returns whether more may wait. */
bool ferry_ofi_read_completions(struct ofi_domain *domain, enum ofi_reading reading);

/* datagram.c */
/* ferry_ofi_datagrams_close undoes it, even after a failure. */
int ferry_ofi_datagrams_open(struct ofi_fabric *fabric);
void ferry_ofi_datagrams_close(struct ofi_fabric *fabric);
/* ferry_ofi_datagrams_stop undoes it, even after a failure. */
int ferry_ofi_datagrams_start(struct ofi_fabric *fabric, uint32_t depth,
                              struct ferry_fabric_address *self);
void ferry_ofi_datagrams_stop(struct ofi_fabric *fabric);
int ferry_ofi_route_create(struct ferry_fabric *base, const struct ferry_fabric_address *address,
                           struct ferry_route **created);
void ferry_ofi_route_destroy(struct ferry_fabric *base, struct ferry_route *route_base);
int ferry_ofi_datagram_send(struct ferry_fabric *base, const struct ferry_route *route_base,
                            uint64_t id, const uint8_t *bytes, uint32_t length,
                            const struct ferry_memory *memory);
int ferry_ofi_datagram_receive(struct ferry_fabric *base, uint64_t id, uint8_t *buffer,
                               uint32_t length, const struct ferry_memory *memory);

/* events.c */
int ferry_ofi_post_receives(struct ferry_fabric *base, uint32_t count);
uint32_t ferry_ofi_poll(struct ferry_fabric *base, struct ferry_fabric_event *events,
                        uint32_t capacity);
void ferry_ofi_arm(struct ferry_fabric *base);

#endif
