/* The parts of a validation, as node 0 carries them out. Private to this directory. */
#ifndef FERRY_TOOLS_VALIDATE_LEADER_H
#define FERRY_TOOLS_VALIDATE_LEADER_H

#include "tools/validate/spawner.h"

struct ferry_leader {
    struct ferry_node_set node_set;
    const struct ferry_validation *validation;
    bool halted;        /* A backend is unavailable, or processes are held. */
    uint32_t next_node; /* Of runs that take the nodes in turn. */
    uint64_t began_ns;  /* Of the check under way. */
};

struct ferry_check {
    const char *part;
    const char *name;
    const struct ferry_placement *placement; /* May be NULL, as may the last two. */
    const char *verdict;
    const char *message;
    const char *detail;
    json_t *run; /* As `ferry run --json` prints it. */
};

/* leader.c */
bool ferry_leader_goes_on(const struct ferry_leader *leader);
/* Starts the clock of a check, and names it on a terminal. */
void ferry_leader_begin(struct ferry_leader *leader, const char *format, ...) FERRY_PRINTF(2, 3);
/* Once a node is lost, a check that did not pass is only "cut short". */
void ferry_leader_record(struct ferry_leader *leader, const struct ferry_check *check);

/* nodes.c */
/* Probes the nodes, chooses the fabric, and records what they run on. */
void ferry_leader_survey(struct ferry_leader *leader);
void ferry_leader_check_conformance(struct ferry_leader *leader);

/* runs.c */
void ferry_leader_check_subject(struct ferry_leader *leader, const struct ferry_subject *subject);
/* After the subjects. Records it if no scenario passed, or no finding in its order. */
void ferry_leader_check_part_was_tested(struct ferry_leader *leader, enum ferry_part part);
void ferry_leader_soak(struct ferry_leader *leader);
/* Records a run that ended with `status`. `check` has its part, name and lineup. */
void ferry_leader_record_run(struct ferry_leader *leader, struct ferry_check check, int status,
                             const struct ferry_result *result, const struct ferry_error *error,
                             const char *replay);
/* Appends the command that runs that file, or with NULL the pairs, on these machines. */
void ferry_leader_add_replay(const struct ferry_leader *leader, const char *path,
                             struct ferry_text *text);

/* pairs.c */
void ferry_leader_check_pairs(struct ferry_leader *leader);

#endif
