/* The libfabric backend's objects, and what its files share. The calls are those of core/fabric.h.
 *
 * What libfabric reports is first noted in the queue pair concerned, and poll reports from there.
 * That restores posting order, and lets one count stand for the shared receive queue. */
#ifndef FERRY_BACKENDS_OFI_OBJECTS_H
#define FERRY_BACKENDS_OFI_OBJECTS_H

#include <errno.h>

#include "backends/ofi/guard.h"
#include "backends/ofi/provider.h"
#include "core/fabric.h"
#include "core/list.h"
#include "os/random.h"
#include "os/wait_set.h"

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
    uint32_t polls;
    struct ferry_list busy_domains; /* Read at every poll; the others wait in `waits`. */
    struct ferry_list doomed;       /* Queue pairs whose endpoints must be closed. */
    struct ferry_list ready;        /* Queue pairs that may have something to report. */
    struct ferry_list starved;      /* Those that have only immediates, and no receive for them. */

    struct ofi_datagrams datagrams;
};

struct ofi_domain {
    struct ferry_domain base;
    struct ofi_fabric *fabric;
    struct fid_domain *domain;
    struct fid_cq *cq;
    int descriptor;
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
    OFI_WORK_RECEIVE,
};

struct ofi_work {
    struct fi_context2 context; /* First: libfabric's handle for the work. */
    struct ofi_qp *qp;
    uint64_t id;
    struct ofi_mark mark;
    enum ofi_work_kind kind;
    uint8_t read_place;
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
    enum ofi_qp_state state;
    uint64_t secret;
    struct ofi_qp_name peer;
    struct ferry_list domain_link;
    struct ferry_list doomed_link;
    struct ferry_list report_link; /* In `ready` or `starved`. */

    bool announced; /* QP_CONNECTED is due or was given. */
    bool connected_due;
    bool broken_due;
    bool drained_due;
    bool failed;
    enum ferry_fabric_status failure; /* For the first work that did not succeed. */
    bool flushing;                    /* That has been reported. */
    bool unconfirmed;                 /* No answer has been asked for the last write. */

    struct ofi_work *sends;
    uint32_t send_depth;
    uint32_t send_mask;
    uint32_t posted;
    uint32_t reported;

    struct ofi_work *receives; /* NULL if the provider needs none. */
    uint32_t receives_posted;
    uint32_t *immediates;
    uint32_t immediate_capacity;
    uint32_t immediates_arrived;
    uint32_t immediates_reported;

    struct fid_mr *board_mr;
    struct ofi_board board;
    struct ofi_read_list read_list;
};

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
}

/* ofi_fabric.c */
/* Registers with a key of our own drawing, if the provider lets us. */
int ferry_ofi_register(struct ofi_domain *domain, void *start, uint64_t length, uint64_t access,
                       struct fid_mr **mr);
/* What a peer gives as the address of a registration that begins at `start`. */
uint64_t ferry_ofi_remote_base(const struct ofi_fabric *fabric, const void *start);
/* Adds the descriptor of a completion or event queue to the fabric's own. Returns it. */
int ferry_ofi_watch(struct ofi_fabric *fabric, struct fid *queue, struct ferry_wait_source *source);

/* connection.c */
int ferry_ofi_qp_create(struct ferry_fabric *base, struct ferry_domain *domain_base,
                        uint32_t send_depth, struct ferry_qp **created);
int ferry_ofi_qp_connect(struct ferry_fabric *base, struct ferry_qp *qp_base,
                         const struct ferry_qp_path *path);
void ferry_ofi_qp_fail(struct ferry_fabric *base, struct ferry_qp *qp_base);
void ferry_ofi_qp_destroy(struct ferry_fabric *base, struct ferry_qp *qp_base);
/* Has the next poll sever the queue pair. Safe while reading a queue, as severing is not. */
void ferry_ofi_qp_doom(struct ofi_qp *qp, enum ferry_fabric_status failure);
/* Closes the endpoint. Afterwards libfabric has no pointer to the queue pair or its buffers. */
void ferry_ofi_qp_sever(struct ofi_qp *qp);
void ferry_ofi_qp_announce(struct ofi_qp *qp);
void ferry_ofi_read_connection_events(struct ofi_fabric *fabric);

/* transfer.c */
int ferry_ofi_post(struct ferry_fabric *base, struct ferry_qp *qp_base, const struct ferry_wr *wrs,
                   uint32_t count);
int ferry_ofi_post_endpoint_receive(struct ofi_qp *qp);
enum ofi_reading {
    /* Stops at a short batch, and saves a system call. A failure may be left for the next time. */
    OFI_READ_QUICKLY,
    OFI_READ_TO_THE_END,
};
/* Makes progress, and notes each completion in its queue pair. */
void ferry_ofi_read_completions(struct ofi_domain *domain, enum ofi_reading reading);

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
