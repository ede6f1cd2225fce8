/* Where in a program a call was made. Each distinct stack of a process gets a number, and is turned
 * into modules and offsets at once, while the process is there to be asked. Only a report looks up
 * functions and lines. Zeroed structs are empty. */
#ifndef FERRY_TOOLS_EXEC_ORIGIN_H
#define FERRY_TOOLS_EXEC_ORIGIN_H

#include <sys/types.h>

#include "frontends/verbs/protocol.h"
#include "os/text.h"

struct exec_origins {
    struct exec_origin **all;
    uint32_t count;
    uint32_t capacity;
};

/* Those that one process has shown. */
struct exec_stacks {
    void *tree;
};

uint32_t exec_origin_of(struct exec_origins *origins, struct exec_stacks *stacks, pid_t pid,
                        const struct ferry_verbs_stack *stack);
void exec_stacks_free(struct exec_stacks *stacks);
void exec_origins_free(struct exec_origins *origins);

/* The function that the program called. */
const char *exec_origin_call(const struct exec_origins *origins, uint32_t origin);
/* Whether any of the callers is in a file whose name starts so. */
bool exec_origin_passes_through(const struct exec_origins *origins, uint32_t origin,
                                const char *module);
/* Appends a line for each caller, the nearest first. It runs addr2line, and so is slow. */
void exec_origin_describe(const struct exec_origins *origins, uint32_t number,
                          struct ferry_text *text);

#endif
