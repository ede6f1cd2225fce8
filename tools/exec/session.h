/* One run of a command: the state that the files of tools/exec share. There is one thread, and it
 * waits only in epoll. Whatever a process sends is checked, and memory that cannot be had ends the
 * program. */
#ifndef FERRY_TOOLS_EXEC_SESSION_H
#define FERRY_TOOLS_EXEC_SESSION_H

#include "frontends/verbs/protocol.h"
#include "sim/device/hca/hca.h"
#include "tools/exec/directory.h"
#include "tools/exec/exec.h"
#include "tools/exec/origin.h"
#include "tools/exec/queue.h"
#include "util/table.h"

#define EXEC_RULE_BAD_REMOTE_KEY "bad remote key"
#define EXEC_RULE_UNACKNOWLEDGED "events not acknowledged"

struct exec_session {
    const struct ferry_exec_options *options;
    struct ferry_exec_outcome *outcome;
    struct ferry_error *error;
    const struct exec_directory *directory;
    int trouble;              /* A negative errno, once the run cannot go on. */
    struct ferry_text noted;  /* What has been said once, a line each. */
    struct ferry_list living; /* Processes, as are */
    struct ferry_list dead;   /* these, which the adapter may still point to. */
    struct ferry_table contexts;
    struct ferry_list unmapped; /* Regions that have lost their pages. */
    struct exec_origins origins;

    struct ferry_table cm_channels;
    struct ferry_table cm_ids;
    struct ferry_list cm_bound;
    uint16_t cm_next_port;

    struct ferry_arena arena;
    struct ferry_sim_port ports[FERRY_EXEC_ADAPTERS_MAX];
    struct ferry_hca *adapters[FERRY_EXEC_ADAPTERS_MAX];
    struct ferry_sim_machine machine;
};

struct exec_process {
    struct ferry_sim_process sim;
    struct ferry_list link;
    struct exec_session *session;
    int socket;
    pid_t pid;
    char program[FERRY_NAME_SIZE];
    struct ferry_text allowed;
    struct ferry_verbs_page *page; /* NULL until it has said hello, and once it is dead. */
    struct ferry_table places;     /* Its completion queues, by their place in the page. */
    struct ferry_list contexts;
    struct ferry_list cm_channels;
    struct ferry_list cm_ids;
    struct exec_stacks stacks;
    uint32_t origin; /* Of its latest call. It is the tag that the adapter gives back. */
    uint32_t queue_pairs;
    uint64_t posted;
    bool vanished; /* Its memory has gone, and its socket is about to close. */
    bool wanted;   /* It has news, and should be woken from any nap. */
};

struct exec_context {
    struct ferry_hca_user user;
    struct ferry_list link;
    struct exec_process *process;
    struct ferry_hca_context *adapter;
    uint32_t adapter_index;
    uint32_t handle;
    struct exec_queue async;
    void *objects; /* A tree of them by handle, for tsearch; */
    struct ferry_list oldest_first;
};

/* What is kept here of an object of the adapter's. */
struct exec_object {
    uint32_t handle;
    enum ferry_hca_verb made_by;
    uint32_t origin;
    bool was_busy; /* The program tried to destroy it, and was told that it could not. */
    struct ferry_list link;
    struct exec_context *context;
    union {
        struct exec_queue channel;
        struct {
            uint32_t place; /* A handle of `places`. */
            uint32_t channel;
            bool armed;
        } cq;
        struct {
            struct ferry_hca_registration registration;
            struct ferry_list link;  /* In `unmapped`, with */
            uint64_t unmapped_start; /* these bytes gone. */
            uint64_t unmapped_end;
        } mr;
        struct {
            uint32_t number;
            uint64_t breaks_in; /* Posts. 0 is never. */
        } qp;
    };
};

/* A call, and its answer, which replaces `message`. */
struct exec_call {
    struct exec_process *process;
    struct ferry_verbs_message message;
    size_t size;    /* Of the payload, in and out. */
    int descriptor; /* To go with the answer, or -1. It stays the giver's. */
    union {
        struct ferry_hca_piece pieces[FERRY_HCA_PIECES_MAX];
        uint8_t bytes[FERRY_HCA_INLINE_MAX];
        struct ferry_hca_completion completions[FERRY_VERBS_COMPLETIONS_MAX];
    };
};

static inline struct exec_process *exec_process_of(struct ferry_sim_process *sim)
{
    return FERRY_CONTAINER(sim, struct exec_process, sim);
}

/* findings.c */
/* Says it on standard error, unless something has been said under this `key`. */
void exec_note(struct exec_session *session, const char *key, const char *format, ...)
    FERRY_PRINTF(3, 4);
/* A rule was broken by the call at `origin`. That is a finding, or for some rules only a note. */
void exec_report(struct exec_process *process, uint32_t origin, const char *rule,
                 const char *format, ...) FERRY_PRINTF(4, 5);
/* The command has run out of time. `process` is the one to blame, or NULL. */
void exec_report_stall(struct exec_session *session, struct exec_process *process);
void exec_watch(struct ferry_sim_watcher *watcher);

/* memory.c */
bool exec_memory_read(struct ferry_hca_user *user, uint64_t address, uint8_t *to, uint32_t length);
bool exec_memory_write(struct ferry_hca_user *user, uint64_t address, const uint8_t *from,
                       uint32_t length);
void exec_memory_unmap(struct exec_process *process, uint64_t address, uint64_t length);
/* As a region is deregistered. `missing` is what its process says of its pages. */
void exec_memory_release(struct exec_object *region, bool missing);
/* Reports a work request that names pages that were unmapped. `send` is NULL for a receive. */
void exec_memory_check_use(struct exec_context *context, const struct ferry_hca_send *send,
                           const struct ferry_hca_piece *pieces, uint32_t count);

/* faults.c */
void exec_faults_init(struct exec_session *session);
void exec_faults_aim(struct exec_object *qp);
/* After each post that was taken. True if the adapter was lost by it. */
bool exec_faults_strike(struct exec_object *qp);

/* cm.c and verbs.c each serve their calls, which gives 0 or a negative errno, and take back all
 * that a process has. */
int exec_cm_serve(struct exec_call *call);
void exec_cm_forget(struct exec_process *process);
void exec_cm_lose_adapter(struct exec_session *session, uint32_t adapter);

int exec_verbs_serve(struct exec_call *call);
void exec_verbs_forget(struct exec_process *process);
/* Whether it waits for an event of a completion queue that is not empty. */
bool exec_verbs_missed_wake_up(struct exec_process *process);

/* process.c */
/* Owns `socket`. */
struct exec_process *exec_process_open(struct exec_session *session, int socket);
/* Answers its call, if there is one. False if it has gone, and is to be closed. */
bool exec_process_serve(struct exec_process *process);
void exec_process_close(struct exec_process *process);
void exec_processes_wake(struct exec_session *session);
void exec_processes_free(struct exec_session *session);

#endif
