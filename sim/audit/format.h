/* The formats of docs/protocol.md, read with none of the core's code. So a core that takes what is
 * malformed, or sends it, is seen to. */
#ifndef FERRY_SIM_AUDIT_FORMAT_H
#define FERRY_SIM_AUDIT_FORMAT_H

#include <stdbool.h>
#include <stdint.h>

#include "core/protocol/command.h" /* For the names of types, as is */
#include "core/protocol/wire.h"    /* this. */
#include "os/random.h"

enum {
    AUDIT_LIMITS_MAX = 24
};

/* A field that has illegal values. */
struct audit_limit {
    uint32_t at;
    uint32_t size;
    uint64_t least;
    uint64_t most;
};

struct audit_reader {
    const uint8_t *bytes;
    uint32_t length;
    uint32_t at;
    bool malformed;
    uint32_t limit_count;
    struct audit_limit limits[AUDIT_LIMITS_MAX];
};

struct audit_bytes {
    const uint8_t *start;
    uint32_t length;
};

/* Fields that a type lacks are 0. */
struct audit_command {
    uint32_t type;
    uint32_t handle;
    uint32_t op;
    uint32_t fence;
    uint32_t flags;
    uint32_t status;
    uint32_t process;
    uint64_t total; /* Of its spans, its inline payload or its region. */
    uint64_t window;
    uint64_t job_key;
    uint64_t label;
    bool other_version;
    struct audit_bytes blob;
};

struct audit_report {
    uint32_t type;
    uint32_t status;
    uint32_t handle;
    uint32_t finished;
    uint32_t resource; /* CLOSED. */
    uint32_t rank;     /* WELCOME, as are the next three. */
    uint32_t inline_size;
    uint32_t queue_depth;
    uint32_t message_depth;
};

struct audit_params {
    uint32_t flags;
    uint32_t reads;
    uint32_t ring_entries;
    uint32_t inline_size;
    uint32_t credit_window;
    uint32_t mtu;
    uint32_t segment_size;
    uint32_t first_sequence;
    uint64_t label;
    uint64_t ring_key;
    struct ferry_qp_address qp;
    struct ferry_qp_address keepalive_qp;
};

struct audit_datagram {
    uint32_t type;
    uint32_t to_link;
    uint32_t from_link;
    uint32_t generation;
    uint32_t status; /* Or a message's state. */
    uint32_t sequence;
    uint32_t chunk;
    uint64_t job_key;
    struct ferry_address from;
    uint64_t to; /* Epoch and handle. */
    struct audit_params params;
    struct audit_bytes blob;
};

struct audit_entry {
    uint32_t kind;
    uint32_t flags;
    uint32_t sequence;
    uint32_t operation;
    uint32_t total;
    uint32_t position;
    uint32_t length;
    uint32_t check;
    uint32_t channel;
    bool placed;
};

/* Each returns whether it is well formed. `reader` is an output. */
bool audit_read_command(struct audit_reader *reader, const uint8_t *bytes, uint32_t length,
                        struct audit_command *command);
bool audit_read_report(struct audit_reader *reader, const uint8_t *bytes, uint32_t length,
                       struct audit_report *report);
bool audit_read_datagram(struct audit_reader *reader, const uint8_t *bytes, uint32_t length,
                         struct audit_datagram *datagram);
bool audit_read_entry(struct audit_reader *reader, const uint8_t *bytes, struct audit_entry *entry);

/* Puts one field of what was read just outside its limits. Returns false if none has any. */
bool audit_overstep(const struct audit_reader *reader, struct ferry_random *random, uint8_t *bytes);

#endif
