#include "os/wait_set.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "os/descriptors.h"

static int open_descriptors(struct ferry_wait_set *set)
{
    int result;

    memset(set, 0, sizeof(*set));
    set->descriptor = epoll_create1(EPOLL_CLOEXEC);
    if (set->descriptor < 0)
        return -errno;
    set->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    result = set->bell < 0 ? -errno : ferry_wait_set_add(set, set->bell, NULL);
    if (result == 0)
        result = ferry_descriptor_make_private(set->descriptor);
    if (result == 0)
        result = ferry_descriptor_make_private(set->bell);
    if (result < 0)
        ferry_wait_set_close(set);
    return result;
}

int ferry_wait_set_open(struct ferry_wait_set *set)
{
    int result;

    ferry_forks_hold();
    result = open_descriptors(set);
    ferry_forks_release();
    return result;
}

void ferry_wait_set_close(struct ferry_wait_set *set)
{
    ferry_descriptor_forget(set->bell);
    ferry_descriptor_forget(set->descriptor);
    if (set->bell >= 0)
        close(set->bell);
    close(set->descriptor);
}

int ferry_wait_set_add(struct ferry_wait_set *set, int descriptor, struct ferry_wait_source *source)
{
    struct epoll_event event = {.events = EPOLLIN, .data = {.ptr = source}};

    return epoll_ctl(set->descriptor, EPOLL_CTL_ADD, descriptor, &event) == 0 ? 0 : -errno;
}

void ferry_wait_set_remove(struct ferry_wait_set *set, int descriptor)
{
    epoll_ctl(set->descriptor, EPOLL_CTL_DEL, descriptor, NULL);
}

void ferry_wait_set_dispatch(struct ferry_wait_set *set)
{
    struct epoll_event events[FERRY_WAIT_SET_BATCH];
    const int count = epoll_wait(set->descriptor, events, FERRY_WAIT_SET_BATCH, 0);

    for (int i = 0; i < count; i++) {
        struct ferry_wait_source *source = events[i].data.ptr;

        if (source)
            source->ready(source);
    }
}

bool ferry_wait_set_ticked(struct ferry_wait_set *set)
{
    struct timespec now;

    if (clock_gettime(CLOCK_MONOTONIC_COARSE, &now) != 0)
        return true;
    if (now.tv_nsec == set->tick.tv_nsec && now.tv_sec == set->tick.tv_sec)
        return false;
    set->tick = now;
    return true;
}

void ferry_wait_set_arm(struct ferry_wait_set *set)
{
    eventfd_t count;

    if (set->rung)
        eventfd_read(set->bell, &count);
    set->rung = false;
    set->armed = true;
}

void ferry_wait_set_raise(struct ferry_wait_set *set)
{
    if (!set->armed)
        return;
    set->armed = false;
    set->rung = eventfd_write(set->bell, 1) == 0;
}
