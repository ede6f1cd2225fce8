/* The libfabric provider `ferry`: connected endpoints (FI_EP_MSG) on libferry, made to go under
 * ofi_rxm.
 *
 * A fabric is one libferry context, and its lock covers every object under it. Functions here
 * expect that lock unless they are libfabric's entry points, and fail with a negative FI_E* number.
 * Each file calls only those that are declared before it. */
#ifndef FERRY_FRONTENDS_PROVIDER_OBJECTS_H
#define FERRY_FRONTENDS_PROVIDER_OBJECTS_H

#include <ferry.h>
#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>

#include "util/list.h"

#define PROVIDER_MILLISECOND UINT64_C(1000000)
#define PROVIDER_SECOND (1000 * PROVIDER_MILLISECOND)

/* An entry of an ops table that the provider does not offer. libfabric's inline calls do not check
 * for NULL. */
#define PROVIDER_ABSENT(table, entry) \
    .entry = (__typeof__(((struct table *)0)->entry))(void (*)(void))provider_absent

/* The orders that take a fence. */
#define PROVIDER_ORDER_AFTER_READ (FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_RMA_WAR)

enum {
    PROVIDER_IOV_MAX = 4,
    PROVIDER_COPY_MAX = 256,   /* A send up to this is copied, and so completes at once. */
    PROVIDER_INJECT_SIZE = 64, /* With more, rxm would lower its own limit from 16 KiB to this. */
    PROVIDER_CM_DATA_MAX = FERRY_PRIVATE_DATA_MAX - 1,
    PROVIDER_LISTENERS_MAX = 16,
    PROVIDER_KNOWN_KEYS = 4,
};

struct provider_listener;
struct provider_key_exchange;

struct provider_fabric {
    struct fid_fabric fid;
    pthread_mutex_t lock;
    struct ferry_context *context;
    enum ferry_role role;
    uint64_t job_key;
    uint64_t label;
    uint32_t children; /* Open domains, event queues and listeners. Changed atomically. */
    uint32_t empty_regions;
    bool under_rxm;

    struct provider_listener *listeners[PROVIDER_LISTENERS_MAX]; /* By service. */
    struct ferry_list requests;
    struct ferry_list endpoints;
    struct ferry_list closed_endpoints;
    struct ferry_list due;     /* Endpoints with operations to post. */
    struct ferry_list waiters; /* Those that are armed. */
    struct ferry_list free_operations;
    struct ferry_list operation_blocks;
    struct ferry_list exposed_memory; /* What peers may name, unless the rank is far. */
    struct provider_key_exchange *key_exchange;

    struct ferry_list failed_peers;
    enum ferry_status loss; /* Why messages were lost, if rxm would wait for them for ever. */
    uint64_t exit_ns;
    uint64_t linger_ns;

    uint32_t empty_polls;
    uint64_t idle_since_ns;
    bool shares_processor;
    uint32_t naps_for_yields; /* Still to take, after a yield that lost a whole time slice. */
};

struct provider_domain {
    struct fid_domain fid;
    struct provider_fabric *fabric;
    uint32_t children;
};

struct provider_memory {
    struct fid_mr fid; /* Its descriptor is this. */
    struct provider_domain *domain;
    struct ferry_region *region; /* NULL if it is empty. */
    struct ferry_list node;
    uint64_t start;
    uint64_t length;
    uint32_t access;
    uint32_t writes; /* That answer pulls from it. */
    bool takes_pulls;
    bool acquired;
};

/* A queue's wait object. */
struct provider_waiter {
    struct ferry_list node;
    int descriptor; /* An epoll set of the context and `timer`; -1 with FI_WAIT_NONE. */
    int timer;
    bool disturbed; /* Another call has used the context since it was armed. */
};

struct provider_cq {
    struct fid_cq fid;
    struct provider_domain *domain;
    struct provider_waiter waiter;
    struct ferry_list completions; /* Of operations. */
    size_t entry_size;
    uint32_t users;
    bool signalled;
};

struct provider_event {
    struct ferry_list node;
    uint32_t kind;
    fid_t fid;
    struct fi_info *info;
    int error; /* Positive; 0 unless it is for fi_eq_readerr. */
    enum ferry_status status;
    bool written; /* By fi_eq_write: `data` is all of it. */
    size_t length;
    uint8_t data[];
};

struct provider_eq {
    struct fid_eq fid;
    struct provider_fabric *fabric;
    struct provider_waiter waiter;
    struct ferry_list events;
    uint32_t users;
    uint8_t error_data[PROVIDER_CM_DATA_MAX];
};

struct provider_listener {
    struct fid_pep fid;
    struct provider_fabric *fabric;
    struct provider_eq *eq;
    struct fi_info *info;
    uint32_t service;
    bool listening;
};

/* The handle of an FI_CONNREQ. */
struct provider_request {
    struct fid fid;
    struct ferry_list node;
    struct ferry_connection *connection; /* NULL once it is withdrawn or rejected. */
    struct ferry_address origin;
    enum ferry_role role;
};

/* One direction of an endpoint. */
struct provider_flow {
    struct provider_cq *cq;
    struct ferry_list waiting; /* Operations that libferry has not been given yet. */
    struct ferry_list posted;
    uint32_t waiting_count;
    uint32_t posted_count;
    size_t depth;
    uint64_t default_flags;
    bool selective;
};

/* The whole key behind one of the peer's short ones. */
struct provider_known_key {
    uint64_t short_key;
    uint64_t start;
    struct ferry_key key;
    enum {
        PROVIDER_KEY_SEEN,
        PROVIDER_KEY_ASKED,
        PROVIDER_KEY_KNOWN
    } state;
};

enum provider_endpoint_state {
    PROVIDER_IDLE,
    PROVIDER_CONNECTING,
    PROVIDER_ACCEPTING,
    PROVIDER_CONNECTED,
    PROVIDER_ENDING, /* At its user's wish. */
    PROVIDER_ENDED,
};

struct provider_endpoint {
    struct fid_ep fid;
    struct provider_fabric *fabric;
    struct provider_domain *domain;
    struct provider_eq *eq;
    struct ferry_list node;
    struct ferry_list due_node;
    enum provider_endpoint_state state;
    struct ferry_connection *connection; /* Until its last event. */
    struct provider_request *request;    /* Until it is accepted. */
    struct provider_flow out;
    struct provider_flow in;
    const struct provider_cq *last_cq; /* Once closed: it is freed when this is seen to be empty. */
    struct ferry_list pulls; /* Reads that the peer has been asked to answer, oldest first. */
    enum ferry_fence fence;
    bool lost_messages;
    struct ferry_address peer;
    enum ferry_role peer_role;
    uint32_t service;
    uint32_t next_known_key;
    struct provider_known_key known_keys[PROVIDER_KNOWN_KEYS];
};

/* A transfer and its completion. It is free again when it is in neither a flow nor a CQ. */
struct provider_operation {
    struct ferry_list node;
    struct ferry_list completion_node;
    struct provider_endpoint *endpoint;
    struct ferry_region *home;      /* The region that holds `copy`. */
    struct provider_memory *source; /* Of a write that answers a pull. */
    struct fi_cq_tagged_entry entry;
    size_t overflow;
    enum ferry_status status;
    bool reports_success;
    bool reported;
    struct ferry_work work;
    struct ferry_key key;
    struct ferry_buffer buffers[PROVIDER_IOV_MAX];
    uint8_t copy[PROVIDER_COPY_MAX];
};

/* library.c: what is needed of libfabric and the system. No lock is needed. */

/* False if the library that loaded the provider cannot be found. */
bool provider_library_find(uint32_t *version);
/* With NULL, an empty one of the size that this libfabric expects. */
struct fi_info *provider_info_copy(const struct fi_info *info);
void provider_info_free(struct fi_info *info);
ssize_t provider_absent(void);
uint64_t provider_clock_ns(void);
/* One line on standard error, which names the rank. */
void provider_say(const struct provider_fabric *fabric, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* The positive FI_E* number for a failure. */
int provider_error_of(enum ferry_status status);
const char *provider_status_text(int status, char *buffer, size_t size);

/* names.c: addresses as libfabric has them. */

void provider_name_write(const struct provider_fabric *fabric, const struct ferry_address *address,
                         uint32_t service, struct sockaddr_in6 *name);
int provider_name_read(const struct provider_fabric *fabric, const struct sockaddr_in6 *name,
                       struct ferry_address *address, uint32_t *service);
/* As fi_getname. */
int provider_name_give(const struct provider_fabric *fabric, const struct ferry_address *address,
                       uint32_t service, void *name, size_t *length);
/* Private data begins with the sender's role. These return its whole length, and the user's part.
 */
size_t provider_greeting_write(const struct provider_fabric *fabric, const void *data,
                               size_t length, uint8_t greeting[FERRY_PRIVATE_DATA_MAX]);
const uint8_t *provider_greeting_read(const struct ferry_connection *connection, size_t *length,
                                      enum ferry_role *role);

/* failures.c: the failures that rxm would hide. */

/* A connect has ended with `event`, which may be FERRY_EVENT_CONNECTED. */
void provider_note_connect(struct provider_fabric *fabric, const struct ferry_address *address,
                           const struct ferry_event *event);
/* 0, or why a connect to `address` is not worth another try. */
int provider_check_peer(struct provider_fabric *fabric, const struct ferry_address *address);
void provider_note_loss(struct provider_fabric *fabric, enum ferry_status status);
/* Ends the process if a loss has been noted and its time has come. */
void provider_exit_if_due(const struct provider_fabric *fabric);
void provider_failures_free(struct provider_fabric *fabric);
/* For what cannot be refused or reported. Ends the process if there is no memory. */
void *provider_must_have(const struct provider_fabric *fabric, void *memory);

/* waiting.c: the lock, and wait objects. */

void provider_lock(struct provider_fabric *fabric);
/* Since the caller may have used up what sleeping threads wait for, they look again soon. */
void provider_unlock(struct provider_fabric *fabric);
int provider_waiter_open(const struct provider_fabric *fabric, enum fi_wait_obj kind,
                         struct provider_waiter *waiter);
void provider_waiter_close(struct provider_waiter *waiter);
int provider_waiter_control(const struct provider_waiter *waiter, int command, void *argument);
/* Its queue has something to read. */
void provider_waiter_wake(struct provider_waiter *waiter);
/* 0 if the caller may release the lock, not by provider_unlock, and sleep; else -FI_EAGAIN. */
int provider_waiter_arm(struct provider_fabric *fabric, struct provider_waiter *waiter);
/* Sleeps without the lock. False at `deadline_ns`. */
bool provider_waiter_sleep(struct provider_fabric *fabric, struct provider_waiter *waiter,
                           uint64_t deadline_ns);
uint64_t provider_deadline(int timeout_ms);
/* After a poll that found nothing: lets other processes run. May release the lock meanwhile. */
void provider_rest(struct provider_fabric *fabric);
/* Queues an event, of which `data` is copied, for the caller to fill in. */
struct provider_event *provider_event_add(struct provider_eq *eq, uint32_t kind, fid_t fid,
                                          const void *data, size_t length);
/* Drops the events about `fid`, or all if that is NULL. */
void provider_events_drop(struct provider_eq *eq, const struct fid *fid);

/* operations.c: from a flow to libferry, and on to a CQ. */

/* NULL if there is no memory. It stays free until it is put in a flow or a CQ. */
struct provider_operation *provider_operation_next(struct provider_fabric *fabric);
void provider_operation_start(struct provider_endpoint *endpoint,
                              struct provider_operation *operation);
void provider_operation_report(struct provider_cq *cq, struct provider_operation *operation);
/* Of one that libferry does not have. It leaves its list. */
void provider_operation_complete(struct provider_operation *operation, enum ferry_status status);
struct provider_operation *provider_operation_of(const struct ferry_event *completion);
void provider_operation_finish(const struct ferry_event *event);
/* Takes it out of its CQ. */
void provider_operation_retire(struct provider_fabric *fabric,
                               struct provider_operation *operation);
void provider_operations_post_due(struct provider_fabric *fabric);
/* Completes all that the endpoint still has as cancelled. */
void provider_operations_cancel(struct provider_endpoint *endpoint);
void provider_operations_free(struct provider_fabric *fabric);

/* direct_keys.c: learns the whole keys that the direct route needs. */

/* Fills in the key and offset of a write. */
void provider_keys_aim(struct provider_endpoint *endpoint, uint64_t short_key, uint64_t address,
                       struct provider_operation *operation);
/* Lets peers ask for the keys of exposed memory. False if there is no memory for that. */
bool provider_keys_open(struct provider_fabric *fabric);
void provider_keys_take_event(struct provider_fabric *fabric, const struct ferry_event *event);
/* After the context is closed. */
void provider_keys_free(struct provider_fabric *fabric);

/* pulls.c: has a host rank write what rxm would read from it. */

/* In place of provider_operation_start, for a read into one buffer. */
void provider_pull_start(struct provider_endpoint *endpoint, struct provider_operation *read,
                         const struct provider_memory *into, uint64_t short_key);
/* For a receive that has an immediate. */
void provider_pull_take_event(const struct ferry_event *event);

/* progress.c: hands libferry's events to the queues. With a timeout it may sleep, holding the lock.
 */

void provider_progress(struct provider_fabric *fabric, int timeout_ms);
/* As for the last event of its connection. */
void provider_endpoint_end(struct provider_endpoint *endpoint, const struct ferry_event *event);

/* libfabric's entry points. */

int provider_cq_open(struct fid_domain *domain, struct fi_cq_attr *attributes,
                     struct fid_cq **opened, void *context);
int provider_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attributes,
                     struct fid_eq **opened, void *context);
extern struct fi_ops_mr provider_memory_ops;
extern struct fi_ops_msg provider_message_ops;
extern struct fi_ops_rma provider_rma_ops;
extern struct fi_ops_ep provider_option_ops;
int provider_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                           void *context);
int provider_listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **opened,
                           void *context);
int provider_fabric_open(struct fi_fabric_attr *attributes, struct fid_fabric **opened,
                         void *context);

#endif
