#include "tools/run/child.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/process.h"

static void become_child(int output)
{
    const struct rlimit no_core = {0, 0};
    sigset_t alarm;

    dup2(output, STDERR_FILENO);
    close(output);
    setrlimit(RLIMIT_CORE, &no_core);
    /* A test framework's handlers would carry on with the parent's work here. */
    for (size_t i = 0; i < 5; i++) {
        static const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGVTALRM};
        struct sigaction action;

        /* A sanitizer's handler takes details, and its report is wanted. */
        if (sigaction(fatal[i], NULL, &action) == 0 && !(action.sa_flags & SA_SIGINFO))
            signal(fatal[i], SIG_DFL);
    }
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGVTALRM);
    sigprocmask(SIG_UNBLOCK, &alarm, NULL);
}

int ferry_child_fork(struct ferry_child *child, struct ferry_error *error)
{
    const pid_t pid = ferry_process_start(FERRY_PROCESS_PIPE, &child->descriptor);

    if (pid < 0)
        return ferry_fail_errno(error, "cannot start a worker");
    child->pid = pid;
    child->length = 0;
    child->output[0] = '\0';
    if (pid == 0)
        become_child(child->descriptor);
    return 0;
}

void ferry_child_limit(uint64_t cpu_ns)
{
    struct itimerval timer = {{0, 0}, {0, 0}};

    timer.it_value.tv_sec = (time_t)(cpu_ns / FERRY_SECOND);
    timer.it_value.tv_usec = (suseconds_t)(cpu_ns % FERRY_SECOND / FERRY_MICROSECOND);
    setitimer(ITIMER_VIRTUAL, &timer, NULL);
}

bool ferry_child_listen(struct ferry_child *child)
{
    const size_t room = sizeof(child->output) - 1 - child->length;
    char block[4096];
    const ssize_t length = read(child->descriptor, block, sizeof(block));

    if (length <= 0)
        return length < 0 && errno == EINTR;

    const size_t kept = (size_t)length < room ? (size_t)length : room;
    memcpy(child->output + child->length, block, kept);
    child->length += kept;
    child->output[child->length] = '\0';
    return true;
}

static int wait_for(struct ferry_child *child)
{
    close(child->descriptor);
    const int status = ferry_process_wait(child->pid);

    child->pid = 0;
    return status;
}

static const char *sanitizer_verdict(const char *output)
{
    static const char *const openings[] = {"SUMMARY: ", "runtime error: ", "Sanitizer: "};

    for (size_t i = 0; i < sizeof(openings) / sizeof(openings[0]); i++) {
        const char *found = strstr(output, openings[i]);
        if (found)
            return found + strlen(openings[i]);
    }
    return NULL;
}

bool ferry_child_reap(struct ferry_child *child, struct ferry_finding *finding)
{
    const int status = wait_for(child);
    const char *verdict = sanitizer_verdict(child->output);

    if (WIFEXITED(status) && WEXITSTATUS(status) == 0)
        return false;
    memset(finding, 0, sizeof(*finding));
    if (verdict) {
        ferry_finding_report(finding, FERRY_FINDING_CRASH, "sanitizer",
                             "A sanitizer reported: %.*s", (int)strcspn(verdict, "\n"), verdict);
    } else if (WIFEXITED(status)) {
        ferry_finding_report(finding, FERRY_FINDING_CRASH, "exit",
                             "The process exited with status %d in the middle of the run.",
                             WEXITSTATUS(status));
    } else if (WTERMSIG(status) == SIGVTALRM) {
        ferry_finding_report(finding, FERRY_FINDING_CRASH, FERRY_ENDLESS_LOOP,
                             "The run computed for far longer than its work can take.");
    } else {
        ferry_finding_report(finding, FERRY_FINDING_CRASH, "signal",
                             "The process died of signal %d (%s).", WTERMSIG(status),
                             strsignal(WTERMSIG(status)));
    }
    return true;
}

void ferry_child_kill(struct ferry_child *child)
{
    if (child->pid > 0) {
        kill(child->pid, SIGKILL);
        wait_for(child);
    }
}

void *ferry_shared_allocate(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

void ferry_shared_free(void *memory, size_t size)
{
    if (memory)
        munmap(memory, size);
}
