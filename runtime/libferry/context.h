/* A rank's context: the client, the devices under it, and the events that came while it waited. */
#ifndef FERRY_RUNTIME_LIBFERRY_CONTEXT_H
#define FERRY_RUNTIME_LIBFERRY_CONTEXT_H

#include "core/client/client.h"
#include "os/backing.h"
#include "os/descriptors.h"
#include "runtime/devices.h"
#include "runtime/idle.h"
#include "util/hash.h"
#include "util/list.h"

/* The regions of ferry_region_acquire that may be kept. */
struct ferry_region_cache {
    struct ferry_list entries; /* Most recently acquired first. */
    uint64_t limit;            /* Of `idle_bytes`. */
    uint64_t idle_bytes;
    uint32_t idle_count;
    enum ferry_backing_kind backing_kind;
    struct ferry_backing backing; /* Opened at first use. */
};

struct ferry_context {
    struct ferry_client *client;
    struct ferry_rank_devices devices;
    struct ferry_idle idle;
    uint64_t activity;
    int descriptor; /* An epoll set of the devices and `timer`. */
    int timer;
    unsigned fork_generation;

    struct ferry_list registrations;
    struct ferry_hash registrations_by_region;
    struct ferry_region_cache cache;

    struct ferry_event *kept;
    uint32_t kept_first;
    uint32_t kept_count; /* Those before `kept_first` included. */
    uint32_t kept_capacity;
};

/* False for NULL, and in a forked child, which has neither its descriptors nor its pools. */
static inline bool ferry_context_usable(const struct ferry_context *context)
{
    return context && context->fork_generation == ferry_fork_generation;
}

/* Whether `region`, which is not read, is registered with this context. */
bool ferry_context_has_region(const struct ferry_context *context,
                              const struct ferry_region *region);
/* Once the client is closed. */
void ferry_context_forget_regions(struct ferry_context *context);

/* Once the devices are open. */
void ferry_region_cache_configure(struct ferry_context *context,
                                  const struct ferry_settings *settings);
/* Frees the records, and leaves the regions to the client. Returns how many were idle. */
uint32_t ferry_region_cache_free(struct ferry_region_cache *cache);

/* FERRY_JOB_KEY, or 0 if it is not set. -EINVAL if it is no number. */
int ferry_job_key_from_environment(uint64_t *key, struct ferry_error *error);

/* This thread's text for ferry_last_error. */
struct ferry_error *ferry_thread_error(void);

/* Makes progress until `done` is true of `subject`, keeping the events for ferry_poll. Returns 0,
 * -ETIMEDOUT at `deadline_ns`, or -ENOMEM. */
typedef bool ferry_condition(const struct ferry_context *context, const void *subject);
int ferry_context_await(struct ferry_context *context, ferry_condition *done, const void *subject,
                        uint64_t deadline_ns);

#endif
