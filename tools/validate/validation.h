/* What `ferry validate` was asked to do.
 *
 * Every node runs an agent, which starts and ends processes there. Node 0 also leads: it tells the
 * agents what to start, conducts each run, and writes the report. */
#ifndef FERRY_TOOLS_VALIDATE_VALIDATION_H
#define FERRY_TOOLS_VALIDATE_VALIDATION_H

#include "harness/launch/socket.h"
#include "harness/scenario.h"
#include "tools/validate/launcher.h"
#include "tools/validate/report.h"

enum ferry_part {
    FERRY_PART_CONFORMANCE,
    FERRY_PART_SCENARIOS,
    FERRY_PART_FINDINGS,
    FERRY_PART_PAIRS,
    FERRY_PART_SOAK,
    FERRY_PART_COUNT
};

extern const char *const ferry_part_names[FERRY_PART_COUNT];

struct ferry_subject {
    char *path;
    const char *name; /* The end of `path`. */
    enum ferry_part part;
    bool given; /* By the user, so that it may not be skipped. */
    struct ferry_scenario scenario;
};

struct ferry_validation {
    struct ferry_settings settings;
    struct ferry_seat seat;
    const char *directory;               /* Where the nodes meet, or NULL; */
    struct ferry_socket_address address; /* or here, if it has a port. */
    uint64_t deadline_ns;                /* For a node to come, and to answer. */
    uint64_t patience_ns;                /* As in ferry_coordinate_options. */

    const char *rank_command; /* NULL forks the ranks. */
    uint32_t cards;           /* In each node; 0 counts them. */
    bool uses_ferryd;
    bool holds;
    bool benches; /* The nodes meet for `ferry bench`, and there is no report. */

    bool parts[FERRY_PART_COUNT];
    bool only; /* The user named the parts, so none may be skipped. */
    struct ferry_subject *subjects;
    uint32_t subject_count;
    uint32_t subject_capacity;
    uint64_t meter_ns;
    uint32_t meter_size; /* Of the writes that measure a pair's bandwidth. */
    struct ferry_pair_limits limits;
    uint64_t soak_ns;
    uint64_t seed;
    const char *findings_directory;

    struct ferry_text machine_flags;  /* For a replay: those that say where things run, */
    struct ferry_text scenario_flags; /* and those that changed the files. */
    struct ferry_report_outputs outputs;
};

/* Node 0. */
enum ferry_exit ferry_validation_lead(const struct ferry_validation *validation);

#endif
