#include "tools/exec/queue.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

int exec_queue_open(struct exec_queue *queue)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return -errno;
    *queue = (struct exec_queue){.theirs = ends[0], .ours = ends[1]};
    return 0;
}

void exec_queue_close(struct exec_queue *queue)
{
    close(queue->theirs);
    close(queue->ours);
}

void exec_queue_set(struct exec_queue *queue, bool raised)
{
    char byte = 0;

    if (raised && !queue->raised)
        send(queue->ours, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (!raised && queue->raised)
        recv(queue->theirs, &byte, 1, MSG_DONTWAIT);
    queue->raised = raised;
}
