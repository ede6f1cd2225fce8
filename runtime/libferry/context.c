/* Opening and closing a context. */
#include "runtime/libferry/context.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/descriptor_limit.h"
#include "os/memory.h"
#include "os/random.h"

#define DISCONNECT_NS FERRY_SECOND
enum {
    DESCRIPTORS_TO_OPEN = 32 /* More than any role needs. */
};

const char *ferry_version(void)
{
    return FERRY_VERSION;
}

static int find_job_key(const struct ferry_options *options, uint64_t *key,
                        struct ferry_error *error)
{
    *key = options->job_key;
    if (*key == 0 && ferry_job_key_from_environment(key, error) < 0)
        return -EINVAL;
    if (*key == 0)
        return ferry_fail(error, -EINVAL,
                          "no job key; give all ranks of the job the same secret number, other "
                          "than 0, in FERRY_JOB_KEY or ferry_options.job_key");
    return 0;
}

/* What the operator knows the job by: its own word, or else its batch system's. */
static const char *find_job_name(void)
{
    static const char *const variables[] = {"FERRY_JOB_NAME", "SLURM_JOB_ID", "PBS_JOBID",
                                            "LSB_JOBID"};

    for (size_t i = 0; i < FERRY_COUNT_OF(variables); i++) {
        const char *name = getenv(variables[i]);

        if (name && name[0] != '\0')
            return name;
    }
    return NULL;
}

static int read_settings(const struct ferry_options *options, struct ferry_settings *settings,
                         struct ferry_error *error)
{
    ferry_settings_init(settings);
    int result = ferry_settings_read_environment(settings, error);
    for (size_t i = 0; result == 0 && options->settings && options->settings[i]; i++)
        result = ferry_settings_assign(settings, options->settings[i], error);
    return result < 0 ? result : ferry_settings_check(settings, error);
}

static int watch(struct ferry_context *context, int descriptor)
{
    struct epoll_event interest = {EPOLLIN, {0}};

    return epoll_ctl(context->descriptor, EPOLL_CTL_ADD, descriptor, &interest);
}

static int watch_devices(struct ferry_context *context, struct ferry_error *error)
{
    const int descriptors[] = {context->devices.bus ? context->devices.bus->descriptor : -1,
                               context->devices.fabric ? context->devices.fabric->descriptor : -1};

    ferry_forks_hold();
    context->descriptor = epoll_create1(EPOLL_CLOEXEC);
    context->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    bool watching = context->descriptor >= 0 && context->timer >= 0 &&
                    ferry_descriptor_make_private(context->descriptor) == 0 &&
                    ferry_descriptor_make_private(context->timer) == 0 &&
                    watch(context, context->timer) == 0;
    ferry_forks_release();
    for (size_t i = 0; watching && i < FERRY_COUNT_OF(descriptors); i++) {
        ferry_idle_watch(&context->idle, descriptors[i]);
        watching = descriptors[i] < 0 || watch(context, descriptors[i]) == 0;
    }
    return watching ? 0 : ferry_fail_errno(error, "cannot make the context's descriptor");
}

static bool is_answered(const struct ferry_context *context, const void *unused)
{
    (void)unused;
    return ferry_client_state(context->client) != -EINPROGRESS;
}

static int await_welcome(struct ferry_context *context, uint64_t timeout_ns,
                         struct ferry_error *error)
{
    int result = ferry_context_await(context, is_answered, NULL, ferry_clock_ns() + timeout_ns);

    if (result == 0)
        result = ferry_client_state(context->client);
    switch (result) {
    case 0:
        return 0;
    case -ETIMEDOUT:
        return ferry_fail(error, result,
                          "the proxy did not answer within attach_timeout; check that ferryd is "
                          "not stopped");
    case -ENOMEM:
        return ferry_fail(error, result,
                          "no room for the job's pools or this rank; lower pool_size, or raise the "
                          "locked-memory limit (ulimit -l) of %s",
                          context->devices.bus ? "ferryd" : "this process");
    case -ECONNREFUSED:
        return ferry_fail(error, result,
                          "ferryd is draining, and takes no new job; run the job on another node, "
                          "or after ferryd has been started again");
    case -EPROTO:
        return ferry_fail(error, result, "ferryd is of another version; use one release for both");
    default:
        return ferry_fail(error, result, "the proxy dropped this rank (%s); see ferryd's log",
                          strerror(-result));
    }
}

static int start(struct ferry_context *context, const struct ferry_options *options,
                 struct ferry_error *error)
{
    struct ferry_client_setup setup = {.label = options->label,
                                       .process = (uint32_t)getpid(),
                                       .job_name = find_job_name(),
                                       .host = ferry_host_name(),
                                       .allocator = &ferry_system_allocator};
    struct ferry_settings settings;

    if ((unsigned)options->role > FERRY_ROLE_HOST)
        return ferry_fail(error, -EINVAL, "%d is not a role", (int)options->role);
    int result = find_job_key(options, &setup.job_key, error);
    if (result == 0)
        result = read_settings(options, &settings, error);
    if (result == 0)
        result = ferry_open_rank_devices(&settings, options->role, &context->devices, error);
    if (result != 0)
        return result;
    if (context->devices.role != options->role && settings.log_level >= FERRY_LOG_WARNING)
        fprintf(stderr, "libferry: %s\n", error->message);

    setup.role = context->devices.role;
    ferry_region_cache_configure(context, &settings);
    setup.secret = ferry_random_fresh();
    setup.epoch = ferry_fresh_epoch();
    setup.config = &settings.core;
    setup.bus = context->devices.bus;
    setup.proxy = context->devices.proxy;
    setup.fabric = context->devices.fabric;
    result = ferry_client_open(&setup, &context->client);
    if (result < 0)
        return ferry_fail_to_start(error, result, &settings.core, setup.fabric);
    ferry_idle_init(&context->idle, ferry_spin_ns(&settings));
    result = watch_devices(context, error);
    return result < 0 ? result : await_welcome(context, settings.attach_timeout_ns, error);
}

static void destroy(struct ferry_context *context, struct ferry_leftovers *leftovers)
{
    if (context->client)
        ferry_client_close(context->client, leftovers);
    ferry_close_rank_devices(&context->devices);
    ferry_context_forget_regions(context);
    ferry_descriptor_forget(context->descriptor);
    ferry_descriptor_forget(context->timer);
    if (context->descriptor >= 0)
        close(context->descriptor);
    if (context->timer >= 0)
        close(context->timer);
    free(context->kept);
    free(context);
}

int ferry_open(const struct ferry_options *options, struct ferry_context **context)
{
    static const struct ferry_options defaults;

    if (context == NULL)
        return ferry_fail(ferry_thread_error(), -EINVAL, "the place for the context is NULL");
    struct ferry_context *opened = calloc(1, sizeof(*opened));
    if (opened == NULL)
        return ferry_fail(ferry_thread_error(), -ENOMEM, "out of memory");
    opened->descriptor = -1;
    opened->timer = -1;
    opened->fork_generation = ferry_fork_generation;
    ferry_list_init(&opened->registrations);
    ferry_list_init(&opened->cache.entries);
    int result = start(opened, options ? options : &defaults, ferry_thread_error());
    if (result == 0) {
        *context = opened;
        return 0;
    }
    destroy(opened, NULL);
    /* A library that runs out of them seldom says so. */
    if (result != -EINVAL && !ferry_descriptors_left(DESCRIPTORS_TO_OPEN))
        result =
            ferry_fail_within(ferry_thread_error(), -EMFILE,
                              "too few file descriptors are left (" FERRY_DESCRIPTORS_REMEDY ")");
    return result;
}

static bool is_alone(const struct ferry_context *context, const void *unused)
{
    (void)unused;
    return ferry_client_connections(context->client) == 0;
}

int ferry_close(struct ferry_context *context)
{
    struct ferry_leftovers left = {0};

    if (!ferry_context_usable(context))
        return 0;
    /* Peers are told, so that they need not find out by a timeout. What that ends was left too. */
    const uint32_t connections = ferry_client_connections(context->client);
    const uint32_t kept = context->kept_count;
    uint32_t operations = 0;
    ferry_client_disconnect_all(context->client);
    (void)ferry_context_await(context, is_alone, NULL, ferry_clock_ns() + DISCONNECT_NS);
    for (uint32_t i = kept; i < context->kept_count; i++)
        operations += context->kept[i].kind == FERRY_EVENT_COMPLETION;
    const uint32_t cached = ferry_region_cache_free(&context->cache);
    destroy(context, &left);
    return (int)(left.regions - cached + connections + operations + left.work_requests);
}

void ferry_query(const struct ferry_context *context, struct ferry_capabilities *capabilities)
{
    if (ferry_context_usable(context) && capabilities)
        ferry_client_query(context->client, capabilities);
}

void ferry_address(const struct ferry_context *context, struct ferry_address *address)
{
    if (ferry_context_usable(context) && address)
        ferry_client_address(context->client, address);
}
