/* Runs a command and its children on simulated adapters, which this process hosts meanwhile. */
#ifndef FERRY_TOOLS_EXEC_EXEC_H
#define FERRY_TOOLS_EXEC_EXEC_H

#include <sys/types.h>

#include "harness/result.h"
#include "harness/scenario.h"
#include "sim/device/hca/profile.h"

enum {
    FERRY_EXEC_ADAPTERS_MAX = 16,
    FERRY_EXEC_PLACE_SIZE = 512,
};

struct ferry_exec_options {
    char *const *command; /* Ends with NULL. */
    struct ferry_hca_profile profile;
    uint32_t adapters;
    uint64_t seed;
    uint64_t timeout_ns; /* 0 is none. */
    struct ferry_faults faults;
    const char *allowed; /* Rules, with commas between, that make no finding. */
    bool all_leaks;      /* Whatever a process has at a close or an exit is a finding. */
};

struct ferry_exec_outcome {
    struct ferry_finding finding; /* The first. `checker` is its rule. */
    /* Who broke it, if any one process did: */
    pid_t pid;
    char program[FERRY_NAME_SIZE];
    char call[FERRY_NAME_SIZE];
    char place[FERRY_EXEC_PLACE_SIZE]; /* "main at send.c:42", or a module and an offset. */

    int status;         /* The command's, as a shell would give it. */
    bool interrupted;   /* A signal asked this process to end. */
    uint32_t processes; /* That used an adapter. */
    uint64_t posted;    /* Sends, writes, reads and atomics. */
    struct ferry_struck struck;
};

/* The rules that make a finding, then NULL. */
extern const char *const ferry_exec_rules[];

/* Prints the finding, and any notes, on standard error as they come. On return no process that it
 * started is left. Returns 0; -ENOEXEC if the command could not be started; or another negative
 * errno if this machine or build cannot host the adapters. */
int ferry_exec_run(const struct ferry_exec_options *options, struct ferry_exec_outcome *outcome,
                   struct ferry_error *error);

#endif
