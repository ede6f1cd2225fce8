/* What the fabric's conformance cases work with: two started fabrics, and all that was made on
 * them. Every call here fails the case rather than return an error.
 *
 * Events are logged as they are polled, and checked against the rules that hold for all of them. A
 * case takes them from the log by kind, so it assumes no order that the interface does not give. */
#ifndef FERRY_HARNESS_CONFORMANCE_FABRIC_FIXTURE_H
#define FERRY_HARNESS_CONFORMANCE_FABRIC_FIXTURE_H

#include "harness/conformance/fabric_suite.h"

enum {
    FABRIC_DEPTH = 32, /* Of each queue pair, and of the shared receive queue. */
    FABRIC_DATAGRAMS = 8,
    FABRIC_MARGIN = 64,
    FABRIC_OBJECTS_MAX = 64, /* Of each kind, on one side. */
    FABRIC_EVENTS_MAX = 512, /* Logged and not yet taken. */
    FABRIC_BLANK = 0xee,     /* What a new region and its margins hold. No pattern has it. */
    FABRIC_POISON = 0xff,    /* Neither blank nor in any pattern. */
    FABRIC_ALL_RIGHTS =
        FERRY_MEMORY_LOCAL_WRITE | FERRY_MEMORY_REMOTE_READ | FERRY_MEMORY_REMOTE_WRITE,
};

struct fabric_region {
    struct fabric_side *side;
    uint8_t *bytes; /* With an unregistered margin on each side. */
    uint32_t size;
    struct ferry_memory *memory; /* NULL once deregistered. */
    struct ferry_memory name;    /* A copy that outlives it. */
};

struct fabric_end {
    struct fabric_side *side;
    struct ferry_qp *qp; /* NULL once destroyed. */
    bool connected;
    bool failed;
    bool drained;
};

struct fabric_link {
    struct fabric_end *near; /* The active end. */
    struct fabric_end *far;
};

struct fabric_side {
    struct fabric_fixture *fixture;
    struct ferry_trial *trial;
    struct ferry_fabric *fabric;
    struct ferry_fabric_address address;
    bool started;
    bool frozen; /* Not polled, like a process that is stopped. */
    bool armed;

    struct ferry_domain *domains[2]; /* Objects go in the first unless a case says otherwise. */
    struct fabric_region regions[FABRIC_OBJECTS_MAX];
    struct fabric_end ends[FABRIC_OBJECTS_MAX];
    struct ferry_route *routes[FABRIC_OBJECTS_MAX];
    struct ferry_fabric_event events[FABRIC_EVENTS_MAX];
    uint32_t region_count;
    uint32_t end_count;
    uint32_t route_count;
    uint32_t event_count;
};

struct fabric_fixture {
    struct ferry_trial trial;
    struct ferry_fabric_rig *rig;
    bool sleeps;          /* A side is polled only when its descriptor is raised. */
    uint32_t retries;     /* For connections made from now on. */
    uint32_t rnr_retries; /* Likewise. */
    struct fabric_side near;
    struct fabric_side far;
};

static inline struct fabric_fixture *fabric_fixture_of(struct ferry_trial *trial)
{
    return (struct fabric_fixture *)trial;
}

/* Each table ends with a row that has no name. */
extern const struct ferry_case ferry_fabric_connection_cases[];
extern const struct ferry_case ferry_fabric_transfer_cases[];
extern const struct ferry_case ferry_fabric_protection_cases[];
extern const struct ferry_case ferry_fabric_failure_cases[];
extern const struct ferry_case ferry_fabric_datagram_cases[];

void fabric_set_up(struct ferry_trial *trial);
void fabric_tear_down(struct ferry_trial *trial);
/* Destroys the side's queue pairs and stops it, as abruptly as the interface allows. */
void fabric_stop(struct fabric_side *side);
/* Releases the side's routes, registrations and domains. */
void fabric_release(struct fabric_side *side);
void fabric_expect_misuse(struct fabric_fixture *fixture);

/* Time. A loop that waits calls fabric_step, which polls both sides and fails past `deadline`. */
uint64_t fabric_deadline(struct fabric_fixture *fixture);
void fabric_step(struct fabric_fixture *fixture, uint64_t deadline, const char *awaited);
/* Long enough for what is under way to show. */
void fabric_idle(struct fabric_fixture *fixture);
void fabric_idle_for(struct fabric_fixture *fixture, uint64_t duration_ns);
/* One poll, into the log. */
uint32_t fabric_poll(struct fabric_side *side, uint32_t capacity);

/* The log. A NULL `end` matches any event of the kind. Both take the oldest. */
bool fabric_take(struct fabric_side *side, enum ferry_fabric_event_kind kind,
                 const struct fabric_end *end, struct ferry_fabric_event *event);
struct ferry_fabric_event fabric_await(struct fabric_side *side, enum ferry_fabric_event_kind kind,
                                       const struct fabric_end *end);
/* The next completion of `end` must be that of `id`. Returns its status. */
enum ferry_fabric_status fabric_await_work(struct fabric_end *end, uint64_t id);
void fabric_await_success(struct fabric_end *end, uint64_t id);
void fabric_await_immediate(struct fabric_end *end, uint32_t immediate);
/* After a while, the log must still be empty. */
void fabric_require_silence(struct fabric_side *side);

/* Memory. */
struct fabric_region *fabric_region_in(struct fabric_side *side, struct ferry_domain *domain,
                                       uint32_t size, uint32_t access);
struct fabric_region *fabric_region(struct fabric_side *side, uint32_t size);
void fabric_deregister(struct fabric_region *region);
/* Fills the region with a pattern, and returns it. */
struct fabric_region *fabric_fill(struct fabric_region *region, uint32_t seed);
void fabric_blank(struct fabric_region *region);
/* `region` must hold `expected` at `offset`, and be blank elsewhere, margins included. */
void fabric_require_only(const struct fabric_region *region, uint32_t offset,
                         const uint8_t *expected, uint32_t length);
void fabric_require_blank(const struct fabric_region *region);
void fabric_await_first_bytes(const struct fabric_region *region);

/* Queue pairs. */
struct fabric_end *fabric_end_in(struct fabric_side *side, struct ferry_domain *domain);
struct fabric_end *fabric_end(struct fabric_side *side);
/* Returns what qp_connect does. */
int fabric_connect(struct fabric_end *end, const struct ferry_qp_address *peer, bool active);
struct fabric_link fabric_join(struct fabric_end *near, struct fabric_end *far);
struct fabric_link fabric_link(struct fabric_fixture *fixture);
void fabric_fail(struct fabric_end *end);
/* Fails it, and waits until it has drained. */
void fabric_drain(struct fabric_end *end);
void fabric_destroy(struct fabric_end *end);

/* Work. Requests are signalled, and use the same `offset` in both regions. */
struct ferry_wr fabric_wr(enum ferry_wr_opcode opcode, uint64_t id,
                          const struct fabric_region *local, const struct fabric_region *remote,
                          uint32_t offset, uint32_t length);
/* Its immediate is its id. */
struct ferry_wr fabric_empty_wr(enum ferry_wr_opcode opcode, uint32_t id);
/* Posts them all, waiting out -EAGAIN. Returns 0, or the error that stopped it. */
int fabric_try_post(struct fabric_end *end, const struct ferry_wr *wrs, uint32_t count);
void fabric_post_all(struct fabric_end *end, const struct ferry_wr *wrs, uint32_t count);
void fabric_post(struct fabric_end *end, struct ferry_wr wr);
void fabric_post_receives(struct fabric_side *side, uint32_t count);
/* Shows that the link still carries a write. */
void fabric_require_working(struct fabric_link link);
/* A length that the device takes in one request, and cannot move in one step. */
uint32_t fabric_long_transfer(const struct fabric_fixture *fixture);

#endif
