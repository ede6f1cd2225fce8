/* Threads for calls that may block. */
#ifndef FERRY_OS_THREAD_H
#define FERRY_OS_THREAD_H

#include <pthread.h>

/* Starts a detached thread with a small stack, which takes none of the program's signals. Returns
 * 0 or a negative errno. */
int ferry_thread_start(void *(*body)(void *argument), void *argument);
/* The same, but the caller must join it. */
int ferry_thread_start_joinable(void *(*body)(void *argument), void *argument, pthread_t *thread);

#endif
