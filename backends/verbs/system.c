#include "backends/verbs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/descriptors.h"
#include "util/list.h"

int ferry_verbs_watch(struct ferry_wait_set *waits, int descriptor,
                      struct ferry_wait_source *source)
{
    if (fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK) != 0)
        return -errno;
    return ferry_wait_set_add(waits, descriptor, source);
}

static void clear_timer(struct ferry_wait_source *source)
{
    uint64_t expiries;

    (void)!read(FERRY_CONTAINER(source, struct verbs_timer, source)->descriptor, &expiries,
                sizeof(expiries));
}

int ferry_verbs_timer_open(struct verbs_timer *timer, struct ferry_wait_set *waits)
{
    int result;

    timer->source.ready = clear_timer;
    timer->descriptor = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (timer->descriptor < 0)
        return -errno;
    result = ferry_descriptor_make_private(timer->descriptor);
    if (result == 0)
        result = ferry_verbs_watch(waits, timer->descriptor, &timer->source);
    if (result < 0)
        ferry_verbs_timer_close(timer);
    return result;
}

void ferry_verbs_timer_close(struct verbs_timer *timer)
{
    ferry_descriptor_forget(timer->descriptor);
    close(timer->descriptor);
}

void ferry_verbs_timer_set(struct verbs_timer *timer, uint64_t deadline_ns)
{
    const struct itimerspec setting = {
        {0, 0}, {(time_t)(deadline_ns / FERRY_SECOND), (long)(deadline_ns % FERRY_SECOND)}};

    timerfd_settime(timer->descriptor, TFD_TIMER_ABSTIME, &setting, NULL);
}

/* The classic calls do not give a GID's type. Kernels without this file have only version 1. */
bool ferry_verbs_gid_is_roce_v2(struct ibv_context *context, uint8_t port, int index)
{
    char text[IBV_SYSFS_PATH_MAX + 64];
    FILE *file;
    bool found;

    (void)snprintf(text, sizeof(text), "%s/ports/%u/gid_attrs/types/%d",
                   context->device->ibdev_path, port, index);
    file = fopen(text, "re");
    if (!file)
        return false;
    found = fgets(text, sizeof(text), file) && strstr(text, "v2");
    (void)fclose(file);
    return found;
}
