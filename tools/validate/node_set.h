/* The nodes as the leader knows them, and the processes that it has started on them. No wait here
 * outlasts the deadline, or a node's loss. */
#ifndef FERRY_TOOLS_VALIDATE_NODE_SET_H
#define FERRY_TOOLS_VALIDATE_NODE_SET_H

#include "tools/validate/control.h"
#include "tools/validate/rendezvous.h"

struct ferry_node_set_node {
    struct ferry_control line;
    bool came;
    char name[FERRY_HOST_SIZE + 16]; /* "node 2 (n02)" */
    char host[FERRY_HOST_SIZE];
    uint32_t cpus;
    uint32_t cards;
    bool real_bus;
    struct ferry_settings settings;
    struct ferry_error refusal; /* Why a process that claimed to be this node was turned away. */
};

struct ferry_process {
    struct ferry_process *next;
    uint64_t ticket;
    uint32_t node;
    uint64_t pid;
    int socket; /* -1 until it has dialled, and once it is taken or closed. */
    bool dialled;
    bool ended;
    int wait_status;
    bool answers; /* The node set reads its socket into `output`. */
    struct ferry_text output;
    uint64_t heard_ns;
};

struct ferry_node_set {
    const struct ferry_validation *validation;
    struct ferry_rendezvous rendezvous;
    int listener;
    pid_t own_agent;
    uint32_t size;
    struct ferry_node_set_node *nodes;
    struct ferry_caller *callers; /* Connections that have yet to say who they are. */
    struct ferry_process *processes;
    bool broken; /* A node is missing or lost. */
    json_t *report;
};

/* Listens, and starts node 0's agent. Close it even after a failure. */
int ferry_node_set_open(struct ferry_node_set *node_set, const struct ferry_validation *validation,
                        struct ferry_error *error);
/* Waits for the nodes, and reports those that do not come. */
void ferry_node_set_muster(struct ferry_node_set *node_set);
/* Has the agents end their processes, and exit with `status`. */
void ferry_node_set_close(struct ferry_node_set *node_set, enum ferry_exit status);

/* Hears the nodes and processes, waiting a moment for them if `waits`. */
void ferry_node_set_pump(struct ferry_node_set *node_set, bool waits);
/* Whether to go on: no node is missing or lost, and nobody has interrupted. */
bool ferry_node_set_is_whole(const struct ferry_node_set *node_set);

/* As ferry_report_record, for node 1's copy too. Releases `value`. */
void ferry_node_set_record(struct ferry_node_set *node_set, const char *list, json_t *value);

/* `order` is as work.h has it, less what every order has, and is released. NULL without memory. */
struct ferry_process *ferry_node_set_start(struct ferry_node_set *node_set, uint32_t node,
                                           const char *work, json_t *order);
void ferry_node_set_signal(struct ferry_node_set *node_set, const struct ferry_process *process,
                           int signal_number);
/* Waits for it to end, forgets it, and returns waitpid's status. */
int ferry_node_set_reap(struct ferry_node_set *node_set, struct ferry_process *process);

/* Starts work that answers in JSON. */
struct ferry_process *ferry_node_set_ask(struct ferry_node_set *node_set, uint32_t node,
                                         const char *work, json_t *order);
/* Waits for it, kills it if it is silent for `patience_ns`, and returns an array of its answers.
 * The last has "error" unless it ended well. `process` may be NULL. */
json_t *ferry_node_set_collect(struct ferry_node_set *node_set, struct ferry_process *process,
                               uint64_t patience_ns);

#endif
