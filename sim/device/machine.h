/* What all simulated devices share: time, memory, chance, the digest, and a watcher that hears what
 * they do. Nothing in this directory knows what the devices are used for. */
#ifndef FERRY_SIM_DEVICE_MACHINE_H
#define FERRY_SIM_DEVICE_MACHINE_H

#include <stdbool.h>
#include <stdint.h>

#include "os/error.h"
#include "sim/device/arena.h"
#include "sim/device/decision.h"
#include "sim/device/scheduler.h"

enum {
    FERRY_SIM_PROCESS_NAME_MAX = 16,
    FERRY_SIM_DIGEST_BATCH = 512,
};

struct ferry_hca;
struct ferry_sim_machine;
/* Memory that the watcher cares about. It is the watcher's to define. */
struct ferry_sim_area;

/* The parts of a process that can be starved. */
enum ferry_sim_part {
    FERRY_SIM_PART_PROCESSOR = 1,
    FERRY_SIM_PART_ADAPTER = 2,
    FERRY_SIM_PART_ENDPOINT = 4, /* The one that it connected. */
};

/* Whoever opens devices. It may close them and open others. */
struct ferry_sim_process {
    struct ferry_sim_machine *machine;
    /* A device that was armed has a new event. May be NULL. */
    void (*signal)(struct ferry_sim_process *process);
    uint64_t mark; /* Its part of each note. */
    uint64_t tag;  /* Its own name for the call that a misuse or an incident is about. */
    uint32_t number;
    uint32_t starved; /* Bits of enum ferry_sim_part, as is */
    uint32_t hostile; /* this. */
    uint32_t entities;
    uint32_t objects;  /* Of its devices, not yet destroyed. */
    uint64_t refusals; /* Calls that were told to try again. */
    uint64_t short_of_qps_until_ns;
    struct ferry_sim_entity calls;
    char name[FERRY_SIM_PROCESS_NAME_MAX];
};

enum ferry_sim_copy_kind {
    FERRY_SIM_COPY_FETCH, /* DMA towards the process that asked for it. */
    FERRY_SIM_COPY_DELIVER,
    FERRY_SIM_COPY_WRITE,
    FERRY_SIM_COPY_READ,
    FERRY_SIM_COPY_DATAGRAM,
    FERRY_SIM_COPY_MESSAGE,
};

/* One end of a transfer. For a work request's remote end, valid only while its bytes move. */
struct ferry_sim_end {
    struct ferry_sim_process *process;
    struct ferry_sim_area *area; /* NULL if the memory is not watched. */
    uint8_t *bytes;
};

struct ferry_sim_copy {
    struct ferry_sim_end local;
    struct ferry_sim_end remote;
    uint64_t posted_ns;
    uint32_t length;
    enum ferry_sim_copy_kind kind;
    bool immediate;
};

/* What a decision is drawn for. */
struct ferry_sim_subject {
    enum ferry_sim_action action;
    struct ferry_sim_process *process; /* On the bus, the one that connected. */
    const struct ferry_sim_copy *copy; /* For WORK and DMA. */
    uint32_t qp_number;                /* For WORK. */
};

/* Things that hardware survives and a sound program may have to bear, so the watcher judges. */
enum ferry_sim_incident {
    FERRY_SIM_CALL_FAILED,      /* As its decision had it. */
    FERRY_SIM_DATAGRAM_DROPPED, /* Lost, or it found no receive or no adapter. */
    FERRY_SIM_QP_FAILING,       /* qp_fail was called. */
    FERRY_SIM_NOT_READY,        /* An immediate found no receive; the process is its target. */
    FERRY_SIM_REMOTE_ACCESS,    /* A bad key, range or right. */
    FERRY_SIM_UNREACHABLE,      /* Retries ran out. */
    FERRY_SIM_PATH_MISMATCH,    /* The two ends of a queue pair disagree. */
    FERRY_SIM_PEER_NOT_READY,   /* Work was posted before the other end had connected. */
    FERRY_SIM_TOO_MANY_READS,   /* More than the adapter's `read_limit`. */
    FERRY_SIM_OUTSIDE_WINDOW,   /* A bus call got -ENXIO or -EPERM. */
    FERRY_SIM_STRAY,            /* It reached into a window's pages, beyond what was opened. */
};

struct ferry_sim_incident_report {
    enum ferry_sim_incident incident;
    struct ferry_sim_process *process;
    struct ferry_sim_process *other; /* May be NULL. */
    uint32_t qp_number;
    const char *call; /* For CALL_FAILED and the two of the bus. */
};

/* Any of these may leave by longjmp, after which the machine may only be initialised again. */
struct ferry_sim_watcher {
    /* A rule was broken. If this returns, the call fails or does nothing. */
    void (*misuse)(struct ferry_sim_machine *machine, struct ferry_sim_process *process,
                   const char *rule, const char *message);
    /* The system has no memory left. It must not return. */
    void (*exhausted)(struct ferry_sim_machine *machine);

    /* The rest may be NULL. Whether the incident may take its course: only STRAY can be stopped. */
    bool (*incident)(struct ferry_sim_machine *machine,
                     const struct ferry_sim_incident_report *report);
    /* Sees each decision after it is drawn, and may change it. */
    void (*decide)(struct ferry_sim_machine *machine, const struct ferry_sim_subject *subject,
                   struct ferry_sim_decision *decision);
    /* Damages what `process` sent, as the decision's number says. Returns a length of at most
     * `length`. `immediate` is NULL if there is none. */
    uint32_t (*garble)(struct ferry_sim_process *process, enum ferry_sim_action action,
                       uint32_t number, uint8_t *bytes, uint32_t length, uint32_t *immediate);
    /* A transfer's last byte has moved. */
    void (*moved)(struct ferry_sim_machine *machine, const struct ferry_sim_copy *copy);

    /* Asked at each registration and window. Transfers are reported to the next three only if it
     * returns an area: the local end from post to last byte, a remote end piece by piece. */
    struct ferry_sim_area *(*area)(struct ferry_sim_process *process, const uint8_t *start);
    void (*begin)(struct ferry_sim_area *area, const uint8_t *bytes, uint32_t length,
                  enum ferry_sim_copy_kind kind, bool fills);
    void (*end)(struct ferry_sim_area *area, const uint8_t *bytes, uint32_t length, bool fills,
                bool completed);
    /* Both at one instant. */
    void (*touch)(struct ferry_sim_area *area, const uint8_t *bytes, uint32_t length,
                  enum ferry_sim_copy_kind kind, bool fills);
};

/* Objects of one size that come and go with traffic. Their contents are not cleared. */
struct ferry_sim_stock {
    struct ferry_sim_spare {
        struct ferry_sim_spare *next;
    } * spares;
};

/* A link or a bus, in one direction. */
struct ferry_sim_wire {
    uint64_t free_ns;
    uint64_t cost; /* Of a byte, in 1/65536 ns; below 2^32. */
};

struct ferry_sim_machine {
    struct ferry_arena *arena;
    struct ferry_sim_watcher watcher;
    struct ferry_sim_odds odds;
    uint64_t seed;
    uint64_t datagrams; /* Sent. */
    uint64_t payloads;  /* Transfers that have moved bytes. */
    uint64_t misaligned_dmas;

    struct ferry_hca **adapters; /* The latest opened at each address. */
    uint32_t address_count;
    uint32_t qp_serial;
    uint8_t *bounce; /* For bytes on their way between two processes. */
    uint32_t bounce_size;
    struct ferry_sim_stock work_requests;
    struct ferry_sim_stock completions;
    struct ferry_sim_stock inline_copies;
    struct ferry_sim_stock packets;
    struct ferry_sim_stock dmas;
    struct ferry_sim_stock messages[2]; /* Short and long. */

    uint64_t digest;
    uint64_t history_count;
    uint64_t history[FERRY_SIM_DIGEST_BATCH];
    struct ferry_sim_scheduler scheduler;
};

/* The arena is borrowed. Adapters have addresses below `address_count`. The odds start at zero. */
void ferry_sim_machine_init(struct ferry_sim_machine *machine, struct ferry_arena *arena,
                            const struct ferry_sim_watcher *watcher, uint64_t seed,
                            uint32_t address_count);
/* `number` is its own among the machine's processes. */
void ferry_sim_process_init(struct ferry_sim_process *process, struct ferry_sim_machine *machine,
                            uint32_t number, const char *name);
/* Gives the entity the process's next stream. The odds may only become milder afterwards. */
void ferry_sim_entity_init(struct ferry_sim_entity *entity, struct ferry_sim_process *process,
                           enum ferry_sim_part part);

/* Zeroed, and never NULL. */
void *ferry_sim_allocate(struct ferry_sim_machine *machine, size_t size);
/* `memory` may be NULL. */
void ferry_sim_free(struct ferry_sim_machine *machine, void *memory, size_t size);
/* Returns `items`, moved if need be, with room for item number `count`. New room is zeroed. */
void *ferry_sim_grow(struct ferry_sim_machine *machine, void *items, size_t item_size,
                     uint32_t count, uint32_t *capacity);

static inline void *ferry_sim_stock_take(struct ferry_sim_machine *machine,
                                         struct ferry_sim_stock *stock, size_t size)
{
    struct ferry_sim_spare *spare = stock->spares;

    if (__builtin_expect(!spare, 0))
        return ferry_sim_allocate(machine, size);
    stock->spares = spare->next;
    return spare;
}

/* Overwrites the object's first pointer. */
static inline void ferry_sim_stock_give(struct ferry_sim_stock *stock, void *object)
{
    struct ferry_sim_spare *spare = object;

    spare->next = stock->spares;
    stock->spares = spare;
}

static inline uint64_t ferry_sim_now(const struct ferry_sim_machine *machine)
{
    return machine->scheduler.now_ns;
}

/* The digest of all that has been noted. */
uint64_t ferry_sim_digest(struct ferry_sim_machine *machine);

/* Adds to the history that `process` did something now. Nothing noted may depend on an address. */
static inline void ferry_sim_note(struct ferry_sim_machine *machine,
                                  const struct ferry_sim_process *process, uint8_t what,
                                  uint32_t value)
{
    /* One word for each event. The odd factor keeps times from cancelling the other fields. */
    machine->history[machine->history_count] =
        ferry_sim_now(machine) * 0x2545f491 + ((uint64_t)value << 32) + process->mark + what;
    if (__builtin_expect(++machine->history_count == FERRY_SIM_DIGEST_BATCH, 0))
        ferry_sim_digest(machine);
}

/* What devices note, beside enum ferry_sim_copy_kind. Their users may go on from USER. */
enum ferry_sim_noted {
    FERRY_SIM_NOTED_EVENT = 16, /* Plus the kind of completion. */
    FERRY_SIM_NOTED_INCIDENT = 32,
    FERRY_SIM_NOTED_USER = 64,
};

/* Draws the decision of `subject`, and shows it to the watcher. */
void ferry_sim_decide(struct ferry_sim_entity *entity, const struct ferry_sim_subject *subject,
                      uint64_t due_ns, struct ferry_sim_decision *decision);

/* The same for an action that can only be late. */
static inline uint32_t ferry_sim_lateness(struct ferry_sim_entity *entity,
                                          enum ferry_sim_action action,
                                          struct ferry_sim_process *process, uint64_t due_ns)
{
    struct ferry_sim_decision decision;

    if (entity->plain)
        return ferry_sim_jitter(ferry_sim_entity_step(entity));
    ferry_sim_decide(entity, &(struct ferry_sim_subject){action, process, NULL, 0}, due_ns,
                     &decision);
    return decision.late;
}

/* Whether this call is fated to fail. If so, the watcher has been told. */
bool ferry_sim_call_fails(struct ferry_sim_process *process, enum ferry_sim_action action);

/* Holds the decision of a call from its first refusal until it is let through. */
struct ferry_sim_gate {
    struct ferry_sim_decision decision;
    bool held;
};

/* Takes the decision on a call, unless an earlier try has. Returns it, or NULL to have the call
 * say "try again"; it is valid until the gate is next used. */
const struct ferry_sim_decision *ferry_sim_gate_pass(struct ferry_sim_gate *gate,
                                                     struct ferry_sim_entity *entity,
                                                     const struct ferry_sim_subject *subject,
                                                     struct ferry_sim_process *caller);

/* A short cut for most transfers of a plain entity, which are only late: returns true, with what
 * ferry_sim_gate_pass would have drawn. Otherwise draws nothing. */
static inline bool ferry_sim_only_late(struct ferry_sim_entity *entity, uint32_t *late)
{
    struct ferry_sim_entity ahead = {.random = entity->random};
    const uint64_t bits = ferry_sim_entity_step(&ahead);

    if (!entity->plain || ferry_sim_is_odd(bits))
        return false;
    entity->random = ahead.random;
    *late = ferry_sim_jitter(bits);
    return true;
}

/* The piece of a transfer that its decision moves at once, and the rest. */
struct ferry_sim_pieces {
    uint32_t early_offset;
    uint32_t early_length;
    uint32_t last_offset;
    uint32_t last_length;
};

static inline struct ferry_sim_pieces ferry_sim_cut(const struct ferry_sim_decision *decision,
                                                    uint32_t length)
{
    struct ferry_sim_pieces pieces = {0, 0, 0, length};

    if (decision->head_first) {
        pieces.early_length = decision->head_first < length ? decision->head_first : length;
        pieces.last_offset = pieces.early_length;
    } else if (decision->tail_first && decision->tail_first < length) {
        pieces.early_offset = decision->tail_first;
        pieces.early_length = length - decision->tail_first;
    }
    pieces.last_length -= pieces.early_length;
    return pieces;
}

/* 0 bytes a second is unlimited. */
void ferry_sim_wire_init(struct ferry_sim_wire *wire, uint64_t bandwidth);

/* Books `length` bytes, from `start_ns` on or when the wire is free. Returns when they end. */
static inline uint64_t ferry_sim_wire_book(struct ferry_sim_wire *wire, uint64_t start_ns,
                                           uint32_t length)
{
    wire->free_ns = (wire->free_ns > start_ns ? wire->free_ns : start_ns) +
                    ((wire->cost * length + 0x8000) >> 16);
    return wire->free_ns;
}

static inline void ferry_sim_moved(struct ferry_sim_machine *machine,
                                   const struct ferry_sim_copy *copy)
{
    ferry_sim_note(machine, copy->local.process, (uint8_t)copy->kind, copy->length);
    if (machine->watcher.moved)
        machine->watcher.moved(machine, copy);
}

static inline struct ferry_sim_area *ferry_sim_area_of(struct ferry_sim_process *process,
                                                       const uint8_t *start)
{
    const struct ferry_sim_watcher *watcher = &process->machine->watcher;

    return watcher->area ? watcher->area(process, start) : NULL;
}

/* Returns -EINVAL, for the call to return. */
int ferry_sim_misuse(struct ferry_sim_process *process, const char *rule, const char *format, ...)
    FERRY_PRINTF(3, 4) __attribute__((cold));
bool ferry_sim_incident(const struct ferry_sim_incident_report *report);

const char *ferry_sim_action_word(enum ferry_sim_action action);

#endif
