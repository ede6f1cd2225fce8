#include "runtime/ferryd/signals.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "os/memory.h"
#include "runtime/ferryd/log.h"
#include "util/assert.h"

enum {
    LAST_WORDS_SECONDS = 5
};

static const struct {
    int number;
    const char *name;
} fatal[] = {{SIGSEGV, "SIGSEGV"}, {SIGBUS, "SIGBUS"},   {SIGILL, "SIGILL"}, {SIGFPE, "SIGFPE"},
             {SIGABRT, "SIGABRT"}, {SIGQUIT, "SIGQUIT"}, {SIGSYS, "SIGSYS"}};

static struct sigaction earlier[FERRY_COUNT_OF(fatal)];
static void (*volatile unsaid)(void);
static volatile unsigned requests;
static int bell = -1;

static void on_request(int number)
{
    const int saved_errno = errno;

    __sync_fetch_and_or(&requests, number == SIGUSR1   ? FERRY_REQUEST_STATE
                                   : number == SIGUSR2 ? FERRY_REQUEST_DRAIN
                                   : number == SIGHUP  ? FERRY_REQUEST_REOPEN
                                                       : FERRY_REQUEST_STOP);
    eventfd_write(bell, 1);
    errno = saved_errno;
}

unsigned ferry_signals_take(void)
{
    return requests ? __sync_fetch_and_and(&requests, 0) : 0;
}

static void say_last_words(void)
{
    void (*const say)(void) = unsaid;

    unsaid = NULL;
    /* A damaged state may have no end. */
    alarm(LAST_WORDS_SECONDS);
    if (say)
        say();
    alarm(0);
}

static void on_fatal(int number)
{
    for (size_t i = 0; i < FERRY_COUNT_OF(fatal); i++) {
        sigaction(fatal[i].number, &earlier[i], NULL);
        if (fatal[i].number == number)
            ferry_log(FERRY_LOG_ERROR, "fatal signal %s", fatal[i].name);
    }
    say_last_words();
    raise(number);
}

static void on_assertion(const char *file, int line, const char *condition)
{
    ferry_log(FERRY_LOG_ERROR, "%s:%d: assertion failed: %s", file, line, condition);
    say_last_words();
}

int ferry_signals_catch(int events, void (*last_words)(void))
{
    static const int requesting[] = {SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGHUP};
    static char spare_stack[128 * 1024];
    const stack_t stack = {.ss_sp = spare_stack, .ss_size = sizeof(spare_stack)};
    struct epoll_event interest = {EPOLLIN | (uint32_t)EPOLLET, {0}};
    struct sigaction action = {.sa_flags = SA_RESTART | SA_ONSTACK};
    sigset_t none;

    bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell < 0 || epoll_ctl(events, EPOLL_CTL_ADD, bell, &interest) != 0)
        return -errno;
    unsaid = last_words;
    ferry_assert_hook = on_assertion;
    sigaltstack(&stack, NULL);
    action.sa_handler = on_request;
    for (size_t i = 0; i < FERRY_COUNT_OF(requesting); i++)
        sigaction(requesting[i], &action, NULL);
    action.sa_handler = on_fatal;
    for (size_t i = 0; i < FERRY_COUNT_OF(fatal); i++)
        sigaction(fatal[i].number, &action, &earlier[i]);
    /* A launcher may have left some blocked. */
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return 0;
}
