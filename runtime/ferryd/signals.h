/* The signals that ferryd takes. */
#ifndef FERRY_RUNTIME_FERRYD_SIGNALS_H
#define FERRY_RUNTIME_FERRYD_SIGNALS_H

#include <stdbool.h>

enum ferry_request {
    FERRY_REQUEST_STOP = 1,   /* SIGTERM, SIGINT */
    FERRY_REQUEST_STATE = 2,  /* SIGUSR1 */
    FERRY_REQUEST_REOPEN = 4, /* SIGHUP */
    FERRY_REQUEST_DRAIN = 8,  /* SIGUSR2 */
};

/* Each request raises an edge in the epoll set `events`. `last_words` is called at most once, from
 * a fatal signal or a failed assertion, after the cause has been logged. */
int ferry_signals_catch(int events, void (*last_words)(void));
/* Returns the requests made since the last call. */
unsigned ferry_signals_take(void);

#endif
