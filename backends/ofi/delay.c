#include "backends/ofi/delay.h"

#include <time.h>

#include "os/thread.h"
#include "util/bytes.h"

enum {
    TICK_NS = 1000000,
    SAVING_NS = 5000, /* Of two packets. */
    BALANCE_MAX_NS = 2 * TICK_NS,
};

/* It ticks for as long as there are delays, since waking it for each would cost more than they
 * save. It never waits for the lock, which would cost the caller a system call. */
static void *watch(void *argument)
{
    static const struct timespec tick = {0, TICK_NS};
    struct ofi_delay *delay = argument;
    uint32_t delays = 0;

    pthread_mutex_lock(&delay->lock);
    while (!delay->closing) {
        if (delays == delay->delays) {
            pthread_cond_wait(&delay->changed, &delay->lock);
            continue;
        }
        delays = delay->delays;
        pthread_mutex_unlock(&delay->lock);
        do
            nanosleep(&tick, NULL);
        while (pthread_mutex_trylock(&delay->lock) != 0);
        if (delay->held)
            delay->held = !delay->ops->send(delay->qp, delay->immediate);
    }
    pthread_mutex_unlock(&delay->lock);
    return NULL;
}

void ferry_ofi_delay_init(struct ofi_delay *delay, const struct ofi_delay_ops *ops)
{
    *delay = (struct ofi_delay){.ops = ops,
                                .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
                                .changed = PTHREAD_COND_INITIALIZER};
}

void ferry_ofi_delay_close(struct ofi_delay *delay)
{
    if (!delay->has_thread)
        return;
    pthread_mutex_lock(&delay->lock);
    delay->closing = true;
    pthread_mutex_unlock(&delay->lock);
    pthread_cond_signal(&delay->changed);
    pthread_join(delay->thread, NULL);
    delay->has_thread = false;
}

void ferry_ofi_delay_send(struct ofi_delay *delay)
{
    if (delay->held && !delay->ops->send(delay->qp, delay->immediate))
        delay->ops->fail(delay->qp);
    delay->held = false;
}

static void end_wait(struct ofi_delay *delay, int32_t gain_ns)
{
    const int32_t balance_ns = delay->balance_ns + gain_ns;

    ferry_ofi_delay_send(delay);
    delay->qp = NULL;
    if (balance_ns > BALANCE_MAX_NS)
        delay->balance_ns = BALANCE_MAX_NS;
    else
        delay->balance_ns = balance_ns < -BALANCE_MAX_NS ? -BALANCE_MAX_NS : balance_ns;
}

void ferry_ofi_delay_end(struct ofi_delay *delay)
{
    ferry_ofi_delay_lock(delay);
    if (delay->qp)
        end_wait(delay, -OFI_DELAY_MAX_NS);
    ferry_ofi_delay_unlock(delay);
}

void ferry_ofi_delay_expire(struct ofi_delay *delay, uint64_t now_ns)
{
    const uint64_t waited_ns = now_ns - delay->answer_ns;

    if (delay->qp && waited_ns > OFI_DELAY_MAX_NS)
        end_wait(delay, -(int32_t)ferry_min64(waited_ns, TICK_NS));
}

bool ferry_ofi_delay_answer(struct ofi_delay *delay, struct ofi_qp *qp, uint32_t immediate,
                            uint64_t now_ns)
{
    ferry_ofi_delay_expire(delay, now_ns);
    ferry_ofi_delay_send(delay);
    if (qp != delay->qp) {
        ferry_ofi_delay_end(delay);
        delay->qp = qp;
        delay->answer_ns = now_ns;
    }
    if (delay->balance_ns < OFI_DELAY_MAX_NS)
        return false;
    if (!delay->has_thread)
        delay->has_thread = ferry_thread_start_joinable(watch, delay, &delay->thread) == 0;
    delay->immediate = immediate;
    delay->held = delay->has_thread;
    delay->delays++;
    pthread_cond_signal(&delay->changed);
    return delay->held;
}

void ferry_ofi_delay_reply(struct ofi_delay *delay, const struct ofi_qp *qp, uint64_t now_ns)
{
    ferry_ofi_delay_expire(delay, now_ns);
    if (delay->qp)
        end_wait(delay, qp == delay->qp ? SAVING_NS : -OFI_DELAY_MAX_NS);
}
