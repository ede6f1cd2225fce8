/* The one way from the drop-in libraries to `ferry exec`. Any thread may call; none is cancelled
 * inside a call. A forked child gets a connection of its own. */
#ifndef FERRY_FRONTENDS_VERBS_CALL_H
#define FERRY_FRONTENDS_VERBS_CALL_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

#include "frontends/verbs/protocol.h"

#define FERRY_EXPORT __attribute__((visibility("default")))

/* What goes with a message. */
struct ferry_verbs_extra {
    const void *request;
    size_t request_size;
    void *answer;
    size_t answer_size;
    int descriptor; /* Out: one that came with the answer, which the caller owns; or -1. */
};

/* Replaces `message` with its answer. `name` is the function that the program called, and `extra`
 * may be NULL. Returns 0, or a positive errno that is also in errno: EIO if `ferry exec` has gone.
 */
FERRY_EXPORT int ferry_verbs_call(const char *name, struct ferry_verbs_message *message,
                                  struct ferry_verbs_extra *extra);

/* Waits as read(2) would until an event queue is not empty. Returns 0, or -1 with errno. Another
 * thread may still take the event first. */
FERRY_EXPORT int ferry_verbs_await(int queue);

/* Has `ferry exec` name a call, or with `what` one use of it. Returns EOPNOTSUPP, as above. */
FERRY_EXPORT int ferry_verbs_unsupported(const char *name, const char *what);

/* Changes in a forked child. */
uint32_t ferry_verbs_generation(void);
/* Whether this very process is connected, and this thread is in no call. Safe anywhere. */
bool ferry_verbs_can_call(void);
/* NULL until the first call. */
struct ferry_verbs_page *ferry_verbs_page(void);

/* For the two ways in which verbs fail. */
static inline int ferry_verbs_errno(int code)
{
    errno = code;
    return code;
}

static inline int ferry_verbs_minus_one(int code)
{
    if (code)
        errno = code;
    return code ? -1 : 0;
}

#endif
