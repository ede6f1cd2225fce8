/* Lets an answer ride on the reply that follows it, as TCP's delayed acknowledgement does. An
 * answer is an immediate with no bytes, such as a lone tail.
 *
 * Sent at once, it makes three packets of each turn of a conversation: itself, the reply, and TCP's
 * acknowledgement of those two. So one answer may be held until the next post, or a poll
 * OFI_DELAY_MAX_NS later. If the caller has left, a thread sends it within two milliseconds. That
 * is done only while it has lately saved, or would have saved, more time than it lost.
 *
 * All calls come from the fabric's one thread. That may use the provider's connections only between
 * ferry_ofi_delay_lock and unlock, or after ferry_ofi_delay_end. */
#ifndef FERRY_BACKENDS_OFI_DELAY_H
#define FERRY_BACKENDS_OFI_DELAY_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    OFI_DELAY_MAX_NS = 50000
};

struct ofi_qp;

struct ofi_delay_ops {
    /* From either thread, with the lock held. Returns whether it went. */
    bool (*send)(struct ofi_qp *qp, uint32_t immediate);
    /* From the fabric's thread, if that could not send it either. */
    void (*fail)(struct ofi_qp *qp);
};

struct ofi_delay {
    const struct ofi_delay_ops *ops;
    uint64_t answer_ns;
    int32_t balance_ns;

    bool has_thread;
    pthread_t thread;
    pthread_mutex_t lock; /* Recursive. For the rest. */
    pthread_cond_t changed;
    struct ofi_qp *qp; /* Whose answer has had no reply yet, or NULL. */
    uint32_t immediate;
    bool held; /* It has not been sent. */
    uint32_t delays;
    bool closing;
};

void ferry_ofi_delay_init(struct ofi_delay *delay, const struct ofi_delay_ops *ops);
/* Ends the thread. */
void ferry_ofi_delay_close(struct ofi_delay *delay);
/* Sends what is held, and waits for no reply. Comes before a sleep too. */
void ferry_ofi_delay_end(struct ofi_delay *delay);

static inline void ferry_ofi_delay_lock(struct ofi_delay *delay)
{
    pthread_mutex_lock(&delay->lock);
}

static inline void ferry_ofi_delay_unlock(struct ofi_delay *delay)
{
    pthread_mutex_unlock(&delay->lock);
}

/* The rest need the lock. */

/* Sends an earlier answer. Returns whether this one is held; if not, the caller sends it. */
bool ferry_ofi_delay_answer(struct ofi_delay *delay, struct ofi_qp *qp, uint32_t immediate,
                            uint64_t now_ns);
/* Sends what is held. A caller that has made it ride on other work clears `held` instead. */
void ferry_ofi_delay_send(struct ofi_delay *delay);
/* Comes after posting anything but answers. */
void ferry_ofi_delay_reply(struct ofi_delay *delay, const struct ofi_qp *qp, uint64_t now_ns);
/* Gives up on a reply that is late. */
void ferry_ofi_delay_expire(struct ofi_delay *delay, uint64_t now_ns);

#endif
