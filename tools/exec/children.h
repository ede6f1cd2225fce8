/* The command and all that it starts. This process adopts their orphans, so that it stays their
 * ancestor, which may reach their memory, and so that none outlives the run. */
#ifndef FERRY_TOOLS_EXEC_CHILDREN_H
#define FERRY_TOOLS_EXEC_CHILDREN_H

#include <signal.h>
#include <stdbool.h>
#include <sys/resource.h>

#include "os/text.h"
#include "tools/exec/directory.h"

struct exec_children {
    pid_t command; /* 0 once it has ended, with */
    int status;    /* this, as a shell would give it. */
    bool interrupted;
    int signals;                 /* Readable when exec_children_attend has something to do. */
    struct ferry_text inherited; /* Children that this process had before, which it leaves alone. */
    sigset_t mask_before;
    struct sigaction reaping_before;
    struct rlimit descriptors_before;
    int slack_before;
};

/* Returns 0, or a negative errno: -ENOEXEC if the command cannot be run. End them in any case. */
int exec_children_start(struct exec_children *children, char *const *command,
                        const struct exec_directory *directory, struct ferry_error *error);
/* Reaps, and passes signals on to the command. */
void exec_children_attend(struct exec_children *children);
bool exec_children_remain(const struct exec_children *children);
/* Kills and reaps all that remain. Returns how many there were. */
uint32_t exec_children_end(struct exec_children *children);

#endif
