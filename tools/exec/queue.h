/* A descriptor that another process finds readable while a queue of events is not empty. Both of
 * its ends are kept here, so that it can be lowered without that process, and nothing blocks. */
#ifndef FERRY_TOOLS_EXEC_QUEUE_H
#define FERRY_TOOLS_EXEC_QUEUE_H

#include <stdbool.h>

struct exec_queue {
    int theirs;
    int ours;
    bool raised;
};

/* Returns 0 or a negative errno. */
int exec_queue_open(struct exec_queue *queue);
void exec_queue_close(struct exec_queue *queue);
void exec_queue_set(struct exec_queue *queue, bool raised);

#endif
