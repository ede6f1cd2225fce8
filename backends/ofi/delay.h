/* Lets an answer share a packet with the reply that follows it, as TCP's delayed acknowledgement
 * does. An answer is an immediate with no bytes, such as a lone tail.
 *
 * Sent at once, it makes three packets of each turn of a conversation: itself, the reply, and TCP's
 * acknowledgement of those two. So an answer may be left in its corked socket until the next post,
 * or a poll OFI_DELAY_MAX_NS later. If the caller has left, a thread sends it within a millisecond.
 * That is done only while it has lately saved, or would have saved, more time than it lost.
 *
 * All calls come from the fabric's one thread. */
#ifndef FERRY_BACKENDS_OFI_DELAY_H
#define FERRY_BACKENDS_OFI_DELAY_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    OFI_DELAY_MAX_NS = 50000
};

struct ofi_delay {
    int socket; /* Whose answer has had no reply yet, or -1. */
    uint64_t answer_ns;
    int32_t balance_ns;

    bool has_thread;
    pthread_t thread;
    pthread_mutex_t lock; /* For writing the rest, and for the thread to read it. */
    pthread_cond_t changed;
    int corked; /* `socket`, or -1. */
    uint32_t delays;
    bool closing;
};

void ferry_ofi_delay_init(struct ofi_delay *delay);
/* Ends the thread. */
void ferry_ofi_delay_close(struct ofi_delay *delay);

/* Comes before posting answers alone. */
void ferry_ofi_delay_answer(struct ofi_delay *delay, int socket, uint64_t now_ns);
/* Comes after posting anything else. */
void ferry_ofi_delay_reply(struct ofi_delay *delay, int socket, uint64_t now_ns);
/* Gives up on a reply that is late. */
void ferry_ofi_delay_expire(struct ofi_delay *delay, uint64_t now_ns);
/* Gives up on any. Comes before a sleep, and before a socket is closed. */
void ferry_ofi_delay_end(struct ofi_delay *delay);

#endif
