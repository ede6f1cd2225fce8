/* Polling and waiting. */
#include <errno.h>
#include <string.h>
#include <sys/timerfd.h>

#include "os/clock.h"
#include "os/memory.h"
#include "runtime/libferry/context.h"
#include "util/bytes.h"

enum {
    KEEP_BATCH = 16
};

static uint32_t kept_waiting(const struct ferry_context *context)
{
    return context->kept_count - context->kept_first;
}

/* A connection must outlive its last event until the caller has seen that and polled again. */
static int keep_events(struct ferry_context *context, uint64_t now_ns)
{
    while (context->kept_capacity - context->kept_count < KEEP_BATCH) {
        struct ferry_event *grown = ferry_array_grow(
            context->kept, sizeof(*grown), context->kept_capacity, &context->kept_capacity);
        if (grown == NULL)
            return -ENOMEM;
        context->kept = grown;
    }
    ferry_client_keep_ended(context->client, true);
    const uint32_t count =
        ferry_client_poll(context->client, now_ns, context->kept + context->kept_count, KEEP_BATCH);
    ferry_client_keep_ended(context->client, false);
    context->kept_count += count;
    return (int)count;
}

static int poll_at(struct ferry_context *context, uint64_t now_ns, struct ferry_event *events,
                   uint32_t capacity)
{
    if (kept_waiting(context) == 0)
        return (int)ferry_client_poll(context->client, now_ns, events, capacity);

    const uint32_t count = ferry_min32(capacity, kept_waiting(context));
    ferry_client_push(context->client, now_ns);
    if (count > 0)
        memcpy(events, context->kept + context->kept_first, count * sizeof(*events));
    context->kept_first += count;
    if (kept_waiting(context) == 0)
        context->kept_first = context->kept_count = 0;
    return (int)count;
}

static void arm_if_idle(struct ferry_context *context, uint64_t now_ns)
{
    if (ferry_idle_should_arm(&context->idle, now_ns))
        ferry_client_arm(context->client);
}

static void rest(struct ferry_context *context, uint64_t now_ns, uint64_t deadline_ns)
{
    const struct ferry_core *core = ferry_client_core(context->client);

    /* An embedded core works for its peers too, which raises no event here. */
    if (core && ferry_core_activity(core) != context->activity) {
        context->activity = ferry_core_activity(core);
        ferry_idle_reset(&context->idle, now_ns);
    }
    ferry_idle_wait(&context->idle, now_ns,
                    ferry_min64(deadline_ns, ferry_client_deadline(context->client)));
}

static uint64_t deadline_after(uint64_t now_ns, int timeout_ms)
{
    return timeout_ms < 0 ? FERRY_NEVER : now_ns + (uint64_t)timeout_ms * FERRY_MILLISECOND;
}

int ferry_context_await(struct ferry_context *context, ferry_condition *done, const void *subject,
                        uint64_t deadline_ns)
{
    uint64_t now_ns = ferry_clock_ns();

    for (ferry_idle_reset(&context->idle, now_ns);; now_ns = ferry_clock_ns()) {
        arm_if_idle(context, now_ns);
        const int count = keep_events(context, now_ns);
        if (done(context, subject))
            return 0;
        if (count < 0 || now_ns >= deadline_ns)
            return count < 0 ? count : -ETIMEDOUT;
        if (count > 0)
            ferry_idle_reset(&context->idle, now_ns);
        rest(context, now_ns, deadline_ns);
    }
}

int ferry_poll(struct ferry_context *context, struct ferry_event *events, int capacity)
{
    if (!ferry_context_usable(context) || capacity < 0 || (capacity > 0 && !events))
        return -EINVAL;
    const int count = poll_at(context, ferry_clock_ns(), events, (uint32_t)capacity);
    (void)ferry_client_take_room(context->client);
    return count;
}

int ferry_wait(struct ferry_context *context, struct ferry_event *events, int capacity,
               int timeout_ms)
{
    uint64_t now_ns = ferry_clock_ns();
    const uint64_t deadline_ns = deadline_after(now_ns, timeout_ms);

    if (!ferry_context_usable(context) || capacity <= 0 || !events)
        return -EINVAL;
    for (ferry_idle_reset(&context->idle, now_ns);; now_ns = ferry_clock_ns()) {
        arm_if_idle(context, now_ns);
        const int count = poll_at(context, now_ns, events, (uint32_t)capacity);
        if (ferry_client_take_room(context->client) || count > 0 || now_ns >= deadline_ns)
            return count;
        rest(context, now_ns, deadline_ns);
    }
}

static bool is_flushed(const struct ferry_context *context, const void *unused)
{
    (void)unused;
    return ferry_client_flushed(context->client);
}

int ferry_flush_all(struct ferry_context *context, int timeout_ms)
{
    if (!ferry_context_usable(context))
        return -EINVAL;
    return ferry_context_await(context, is_flushed, NULL,
                               deadline_after(ferry_clock_ns(), timeout_ms));
}

int ferry_arm(struct ferry_context *context)
{
    const uint64_t now_ns = ferry_clock_ns();
    struct itimerspec timer = {{0, 0}, {0, 0}};

    if (!ferry_context_usable(context))
        return -EINVAL;
    if (kept_waiting(context) > 0)
        return -EAGAIN;
    ferry_client_arm(context->client);
    const int count = keep_events(context, now_ns);
    const uint64_t deadline_ns = ferry_client_deadline(context->client);
    if (ferry_client_take_room(context->client) || count != 0 || deadline_ns <= now_ns)
        return -EAGAIN;
    /* Setting the timer also clears it. */
    if (deadline_ns != FERRY_NEVER)
        timer.it_value = (struct timespec){(time_t)(deadline_ns / FERRY_SECOND),
                                           (long)(deadline_ns % FERRY_SECOND)};
    return timerfd_settime(context->timer, TFD_TIMER_ABSTIME, &timer, NULL) == 0 ? 0 : -errno;
}

int ferry_descriptor(const struct ferry_context *context)
{
    return ferry_context_usable(context) ? context->descriptor : -EINVAL;
}
