#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/error.h"
#include "os/file.h"
#include "util/assert.h"

pid_t ferry_process_start(unsigned flags, int *descriptor)
{
    const pid_t parent = getpid();
    const int type = flags & FERRY_PROCESS_PACKETS ? SOCK_SEQPACKET : SOCK_STREAM;
    int ends[2] = {-1, -1}; /* The parent's, and the child's. */

    if ((flags & FERRY_PROCESS_PIPE) && pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    if ((flags & (FERRY_PROCESS_SOCKET | FERRY_PROCESS_PACKETS)) &&
        socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    (void)fflush(NULL);
    const pid_t child = fork();
    const int cause = errno;

    /* The parent may have died before this was asked for. */
    if (child == 0 && !(flags & FERRY_PROCESS_OUTLIVES) &&
        (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(FERRY_EXIT_UNAVAILABLE);
    if (ends[0] >= 0) {
        close(ends[child != 0]);
        if (child < 0)
            close(ends[0]);
        else
            *descriptor = ends[child == 0];
    }
    errno = cause;
    return child;
}

int ferry_process_wait(pid_t child)
{
    int status = 0;

    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return status;
}

int ferry_process_call(void (*work)(void *data), void *data, size_t size)
{
    int answer = -1;

    FERRY_ASSERT(size <= PIPE_BUF);
    const pid_t child = ferry_process_start(FERRY_PROCESS_PIPE, &answer);

    if (child < 0)
        return -errno;
    if (child == 0) {
        work(data);
        _exit(ferry_write_all(answer, data, size) != 0);
    }
    const ssize_t length = TEMP_FAILURE_RETRY(read(answer, data, size));

    ferry_process_wait(child);
    close(answer);
    return length == (ssize_t)size ? 0 : -EIO;
}
