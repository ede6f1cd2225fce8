#include "backends/ofi/delay.h"

#include <time.h>

#include "backends/ofi/stream.h"
#include "os/thread.h"
#include "util/bytes.h"

enum {
    TICK_NS = 1000000,
    SAVING_NS = 5000, /* Of two packets. */
    BALANCE_MAX_NS = 2 * TICK_NS,
};

/* It ticks for as long as there are delays, since waking it for each would cost more than they
 * save. */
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
        nanosleep(&tick, NULL);
        pthread_mutex_lock(&delay->lock);
        ferry_ofi_stream_cork(delay->corked, false);
    }
    pthread_mutex_unlock(&delay->lock);
    return NULL;
}

static void set_corked(struct ofi_delay *delay, int socket)
{
    ferry_ofi_stream_cork(delay->socket, socket >= 0);
    pthread_mutex_lock(&delay->lock);
    delay->corked = socket;
    delay->delays++;
    pthread_mutex_unlock(&delay->lock);
    pthread_cond_signal(&delay->changed);
}

void ferry_ofi_delay_init(struct ofi_delay *delay)
{
    *delay = (struct ofi_delay){.socket = -1,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .corked = -1};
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

static void end_wait(struct ofi_delay *delay, int32_t gain_ns)
{
    const int32_t balance_ns = delay->balance_ns + gain_ns;

    if (delay->corked >= 0)
        set_corked(delay, -1);
    delay->socket = -1;
    if (balance_ns > BALANCE_MAX_NS)
        delay->balance_ns = BALANCE_MAX_NS;
    else
        delay->balance_ns = balance_ns < -BALANCE_MAX_NS ? -BALANCE_MAX_NS : balance_ns;
}

void ferry_ofi_delay_end(struct ofi_delay *delay)
{
    if (delay->socket >= 0)
        end_wait(delay, -OFI_DELAY_MAX_NS);
}

void ferry_ofi_delay_expire(struct ofi_delay *delay, uint64_t now_ns)
{
    const uint64_t waited_ns = now_ns - delay->answer_ns;

    if (delay->socket >= 0 && waited_ns > OFI_DELAY_MAX_NS)
        end_wait(delay, -(int32_t)ferry_min64(waited_ns, TICK_NS));
}

void ferry_ofi_delay_answer(struct ofi_delay *delay, int socket, uint64_t now_ns)
{
    ferry_ofi_delay_expire(delay, now_ns);
    if (socket == delay->socket)
        return;
    ferry_ofi_delay_end(delay);
    delay->socket = socket;
    delay->answer_ns = now_ns;
    if (socket < 0 || delay->balance_ns < OFI_DELAY_MAX_NS)
        return;
    if (!delay->has_thread)
        delay->has_thread = ferry_thread_start_joinable(watch, delay, &delay->thread) == 0;
    if (delay->has_thread)
        set_corked(delay, socket);
}

void ferry_ofi_delay_reply(struct ofi_delay *delay, int socket, uint64_t now_ns)
{
    ferry_ofi_delay_expire(delay, now_ns);
    if (delay->socket >= 0)
        end_wait(delay, socket == delay->socket ? SAVING_NS : -OFI_DELAY_MAX_NS);
}
