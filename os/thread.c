#include "os/thread.h"

#include <errno.h>
#include <signal.h>

enum {
    STACK_SIZE = 512 << 10
};

int ferry_thread_start_joinable(void *(*body)(void *argument), void *argument, pthread_t *thread)
{
    pthread_attr_t attributes;
    sigset_t blocked;
    sigset_t before;
    int result;

    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    result = pthread_create(thread, &attributes, body, argument);
    /* The program's thread-local data has to fit in the stack too. */
    if (result == EINVAL)
        result = pthread_create(thread, NULL, body, argument);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -result;
}

int ferry_thread_start(void *(*body)(void *argument), void *argument)
{
    pthread_t thread;
    const int result = ferry_thread_start_joinable(body, argument, &thread);

    if (result == 0)
        pthread_detach(thread);
    return result;
}
