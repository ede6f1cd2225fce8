#include "tools/exec/children.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/file.h"
#include "os/process.h"

enum {
    SIGNALLED_STATUS = 128,
    STAT_SIZE_MAX = 4096,
};

static bool is_child(const char *pid)
{
    struct ferry_text stat = {0};
    char path[sizeof("/proc//stat") + NAME_MAX];

    snprintf(path, sizeof(path), "/proc/%s/stat", pid);
    ferry_file_read(path, STAT_SIZE_MAX, &stat, NULL);

    const char *name_end = strrchr(ferry_text_string(&stat), ')');
    const bool child = name_end && strlen(name_end) > strlen(") S ") &&
                       strtol(name_end + strlen(") S "), NULL, 10) == getpid();
    ferry_text_free(&stat);
    return child;
}

/* Appends " PID " for each child that was not inherited. */
static void list_children(const struct ferry_text *inherited, struct ferry_text *list)
{
    siginfo_t information;

    if (waitid(P_ALL, 0, &information, WEXITED | WNOHANG | WNOWAIT))
        return;

    DIR *processes = opendir("/proc");
    const struct dirent *entry;
    while (processes && (entry = readdir(processes))) {
        char word[NAME_MAX + 3];

        snprintf(word, sizeof(word), " %s ", entry->d_name);
        if (strtol(word, NULL, 10) > 0 && is_child(entry->d_name) &&
            !strstr(ferry_text_string(inherited), word))
            ferry_text_add(list, word);
    }
    if (processes)
        closedir(processes);
}

static void restore(const struct exec_children *children)
{
    setrlimit(RLIMIT_NOFILE, &children->descriptors_before);
    prctl(PR_SET_TIMERSLACK, (unsigned long)children->slack_before);
    sigaction(SIGCHLD, &children->reaping_before, NULL);
    sigprocmask(SIG_SETMASK, &children->mask_before, NULL);
}

static void prepare(struct exec_children *children)
{
    static const int heard[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
    const struct ferry_text none = {0};
    sigset_t mask;

    list_children(&none, &children->inherited);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    sigemptyset(&mask);
    for (size_t i = 0; i < sizeof(heard) / sizeof(heard[0]); i++) {
        struct sigaction action;

        /* Under nohup, or in the background of a script, it stays ignored. */
        sigaction(heard[i], NULL, &action);
        if (action.sa_handler != SIG_IGN || heard[i] == SIGCHLD)
            sigaddset(&mask, heard[i]);
    }
    sigprocmask(SIG_BLOCK, &mask, &children->mask_before);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &children->reaping_before);
    children->signals = signalfd(-1, &mask, SFD_CLOEXEC | SFD_NONBLOCK);

    /* Each process and each of its channels takes descriptors here. */
    getrlimit(RLIMIT_NOFILE, &children->descriptors_before);

    const rlim_t most = children->descriptors_before.rlim_max;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most});
    /* The adapter's timers are microseconds apart. */
    children->slack_before = prctl(PR_GET_TIMERSLACK);
    prctl(PR_SET_TIMERSLACK, 1UL);
}

int exec_children_start(struct exec_children *children, char *const *command,
                        const struct exec_directory *directory, struct ferry_error *error)
{
    int report;
    int cause = 0;

    prepare(children);
    if (children->signals < 0)
        return ferry_fail_errno(error, "signalfd");

    const pid_t child = ferry_process_start(FERRY_PROCESS_PIPE, &report);
    if (child < 0)
        return ferry_fail_errno(error, "fork");
    if (child == 0) {
        restore(children);
        exec_directory_export(directory);
        execvp(command[0], command);
        cause = errno;
        ferry_write_all(report, (const char *)&cause, sizeof(cause));
        _exit(FERRY_EXIT_BAD_INPUT);
    }
    children->command = child;

    const bool failed = read(report, &cause, sizeof(cause)) > 0;
    close(report);
    return failed ? ferry_fail(error, -ENOEXEC, "cannot run %s: %s", command[0], strerror(cause))
                  : 0;
}

static void reaped(struct exec_children *children, pid_t pid, int status)
{
    if (pid != children->command)
        return;
    children->command = 0;
    children->status =
        WIFSIGNALED(status) ? SIGNALLED_STATUS + WTERMSIG(status) : WEXITSTATUS(status);
}

void exec_children_attend(struct exec_children *children)
{
    struct signalfd_siginfo heard;
    pid_t pid;
    int status;

    while (read(children->signals, &heard, sizeof(heard)) == sizeof(heard)) {
        if (heard.ssi_signo == SIGCHLD || heard.ssi_signo == SIGPIPE)
            continue;
        children->interrupted = true;
        /* The terminal has sent its own to the whole group. */
        if (children->command && heard.ssi_code != SI_KERNEL)
            kill(children->command, (int)heard.ssi_signo);
    }
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
        reaped(children, pid, status);
}

bool exec_children_remain(const struct exec_children *children)
{
    struct ferry_text list = {0};

    list_children(&children->inherited, &list);

    const bool remain = list.length > 0;
    ferry_text_free(&list);
    return remain;
}

uint32_t exec_children_end(struct exec_children *children)
{
    struct ferry_text list = {0};
    uint32_t count = 0;

    /* As each dies, its own children become ours. */
    do {
        char *rest;
        pid_t pid;

        ferry_text_clear(&list);
        list_children(&children->inherited, &list);
        for (const char *word = ferry_text_string(&list); (pid = (pid_t)strtol(word, &rest, 10));
             word = rest) {
            count++;
            /* One that has become another user's cannot be killed, and is not waited for. */
            if (kill(pid, SIGKILL) == 0)
                reaped(children, pid, ferry_process_wait(pid));
            else
                ferry_text_printf(&children->inherited, " %d ", (int)pid);
        }
    } while (list.length);
    if (children->signals >= 0) {
        exec_children_attend(children);
        close(children->signals);
    }
    restore(children);
    ferry_text_free(&children->inherited);
    ferry_text_free(&list);
    return count;
}
