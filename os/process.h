/* Child processes that run on in the caller's program. */
#ifndef FERRY_OS_PROCESS_H
#define FERRY_OS_PROCESS_H

#include <sys/types.h>

enum ferry_process_flags {
    FERRY_PROCESS_PIPE = 1,     /* The child writes to its descriptor, and the parent reads. */
    FERRY_PROCESS_SOCKET = 2,   /* Their descriptors are the ends of a stream socket. */
    FERRY_PROCESS_PACKETS = 4,  /* Or of a socket that keeps messages apart. */
    FERRY_PROCESS_OUTLIVES = 8, /* Otherwise it is killed when the calling thread ends. */
};

/* Returns as fork(2), errno included. Buffered output is written first, or the child would write it
 * again. With a pipe or socket, each process gets its own end, which exec closes, in `descriptor`;
 * that is otherwise not written, and may be NULL. */
pid_t ferry_process_start(unsigned flags, int *descriptor);

/* Calls `work` in a child, for what a process can do only once, and copies back what it left in
 * `data`: at most PIPE_BUF bytes of plain data. Returns 0, -EIO if the child died, or fork's error.
 */
int ferry_process_call(void (*work)(void *data), void *data, size_t size);

/* Waits for its end, through any signals. Returns the status of waitpid(2), or 0 if it is no child.
 */
int ferry_process_wait(pid_t child);

#endif
