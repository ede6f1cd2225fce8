/* The nodes as the leader knows them, and the processes that it has started on them. No wait here
 * outlasts the deadline, or a node's loss. */
#ifndef FERRY_CLI_VALIDATE_FLEET_H
#define FERRY_CLI_VALIDATE_FLEET_H

#include "cli/validate/line.h"
#include "cli/validate/meeting.h"

struct ferry_fleet_node {
    struct ferry_line line;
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
    bool answers; /* The fleet reads its socket into `output`. */
    struct ferry_text output;
    uint64_t heard_ns;
};

struct ferry_fleet {
    const struct ferry_validation *validation;
    struct ferry_meeting meeting;
    int listener;
    pid_t own_agent;
    uint32_t size;
    struct ferry_fleet_node *nodes;
    struct ferry_caller *callers; /* Connections that have yet to say who they are. */
    struct ferry_process *processes;
    bool broken; /* A node is missing or lost. */
    json_t *report;
};

/* Listens, and starts node 0's agent. Close it even after a failure. */
int ferry_fleet_open(struct ferry_fleet *fleet, const struct ferry_validation *validation,
                     struct ferry_error *error);
/* Waits for the nodes, and reports those that do not come. */
void ferry_fleet_muster(struct ferry_fleet *fleet);
/* Has the agents end their processes, and exit with `status`. */
void ferry_fleet_close(struct ferry_fleet *fleet, enum ferry_exit status);

/* Hears the nodes and processes, waiting a moment for them if `waits`. */
void ferry_fleet_pump(struct ferry_fleet *fleet, bool waits);
/* Whether to go on: no node is missing or lost, and nobody has interrupted. */
bool ferry_fleet_is_whole(const struct ferry_fleet *fleet);

/* As ferry_report_record, for node 1's copy too. Releases `value`. */
void ferry_fleet_record(struct ferry_fleet *fleet, const char *list, json_t *value);

/* `order` is as work.h has it, less what every order has, and is released. NULL without memory. */
struct ferry_process *ferry_fleet_start(struct ferry_fleet *fleet, uint32_t node, const char *work,
                                        json_t *order);
void ferry_fleet_signal(struct ferry_fleet *fleet, const struct ferry_process *process,
                        int signal_number);
/* Waits for it to end, forgets it, and returns waitpid's status. */
int ferry_fleet_reap(struct ferry_fleet *fleet, struct ferry_process *process);

/* Starts work that answers in JSON. */
struct ferry_process *ferry_fleet_ask(struct ferry_fleet *fleet, uint32_t node, const char *work,
                                      json_t *order);
/* Waits for it, kills it if it is silent for `patience_ns`, and returns an array of its answers.
 * The last has "error" unless it ended well. `process` may be NULL. */
json_t *ferry_fleet_collect(struct ferry_fleet *fleet, struct ferry_process *process,
                            uint64_t patience_ns);

#endif
