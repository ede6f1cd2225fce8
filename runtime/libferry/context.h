/* A rank's context: the client, the devices under it, and the events that came while it waited. */
#ifndef FERRY_RUNTIME_LIBFERRY_CONTEXT_H
#define FERRY_RUNTIME_LIBFERRY_CONTEXT_H

#include "client/client.h"
#include "runtime/devices.h"
#include "runtime/idle.h"

struct ferry_context {
    struct ferry_client *client;
    struct ferry_rank_devices devices;
    struct ferry_idle idle;
    uint64_t activity;
    int descriptor; /* An epoll set of the devices and `timer`. */
    int timer;

    struct ferry_event *kept;
    uint32_t kept_first;
    uint32_t kept_count; /* Those before `kept_first` included. */
    uint32_t kept_capacity;
};

/* This thread's text for ferry_last_error. */
struct ferry_error *ferry_thread_error(void);

/* Makes progress until `done` is true of `subject`, keeping the events for ferry_poll. Returns 0,
 * -ETIMEDOUT at `deadline_ns`, or -ENOMEM. */
typedef bool ferry_condition(const struct ferry_context *context, const void *subject);
int ferry_context_await(struct ferry_context *context, ferry_condition *done, const void *subject,
                        uint64_t deadline_ns);

#endif
