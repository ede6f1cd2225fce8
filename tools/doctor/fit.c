#include "tools/doctor/fit.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/api/needs.h"
#include "os/descriptor_limit.h"
#include "os/file.h"
#include "os/locked_memory.h"
#include "os/memory.h"
#include "os/process.h"
#include "runtime/counted_memory.h"
#include "runtime/devices.h"
#include "util/bytes.h"
#include "util/list.h"

enum {
    SAMPLE_QUEUE_PAIRS = 8,
    STATUS_SIZE_MAX = 65536,
    /* ferryd's standard streams, log, lock, stat socket and its readers, signals and timer. */
    DAEMON_DESCRIPTORS = 17,
    DAEMON_BYTES = 2 << 20, /* Code and stack that only a ferryd at work touches. */
};

const struct ferry_need_words ferry_need_words[FERRY_NEED_COUNT] = {
    [FERRY_NEED_MEMORY] = {"memory", "memory", true,
                           "lower inline_size, pool_size or ring_entries, or use fewer ranks"},
    [FERRY_NEED_LOCKED_MEMORY] = {"locked_memory", "locked memory", true,
                                  FERRY_LOCKED_MEMORY_REMEDY},
    [FERRY_NEED_DESCRIPTORS] = {"descriptors", "descriptors", false, FERRY_DESCRIPTORS_REMEDY},
    [FERRY_NEED_QUEUE_PAIRS] = {"queue_pairs", "queue pairs", false,
                                "give the ranks the role far, or raise the driver's limit"},
    [FERRY_NEED_LINKS] = {"links", "links", false,
                          "raise receive_depth if the adapter allows, or use the role far"},
    [FERRY_NEED_CONNECTIONS] = {"connections", "connections of a rank", false,
                                "raise connection_limit"},
};

/* What this process holds, as the kernel counts it. */
struct usage {
    uint64_t resident;
    uint64_t locked;
    uint64_t descriptors;
};

/* A core like ferryd's, and what the job would add to it. */
struct trial {
    struct ferry_fabric *fabric;
    struct ferry_bus *bus;
    struct ferry_core *core;
    struct ferry_counted_memory own;
    struct ferry_counted_memory job;
    struct ferry_needs needs;
    struct usage start;
    struct usage with_bus;
    struct usage with_core;
    struct usage with_samples;
};

static uint64_t kibibytes_after(const struct ferry_text *status, const char *label)
{
    const char *found = strstr(ferry_text_string(status), label);

    return found ? strtoull(found + strlen(label), NULL, 10) * 1024 : 0;
}

static struct usage usage_now(void)
{
    struct ferry_text status = {0};
    struct usage usage = {0};
    DIR *descriptors = opendir("/proc/self/fd");

    while (descriptors && readdir(descriptors))
        usage.descriptors++;
    if (descriptors)
        closedir(descriptors);
    (void)ferry_file_read("/proc/self/status", STATUS_SIZE_MAX, &status, NULL);
    usage.resident = kibibytes_after(&status, "VmRSS:");
    /* Old kernels count what an adapter pins as locked. */
    usage.locked = kibibytes_after(&status, "VmPin:") + kibibytes_after(&status, "VmLck:");
    ferry_text_free(&status);
    return usage;
}

static uint64_t growth(uint64_t before, uint64_t after)
{
    return after > before ? after - before : 0;
}

static void count_allocation(struct ferry_needs *needs, uint64_t count, size_t size,
                             enum ferry_allocation kind)
{
    ferry_counted_memory_add(&FERRY_CONTAINER(needs, struct trial, needs)->job, count, size, kind);
}

/* Nothing is closed: the process ends next. */
static int open_trial(const struct ferry_settings *settings, const struct ferry_adapter_plan *plan,
                      struct trial *trial, struct ferry_error *error)
{
    struct ferry_settings own = *settings;

    own.scif_port = 0;
    ferry_counted_memory_init(&trial->own);
    trial->start = usage_now();
    int result = ferry_open_proxy_bus(&own, &trial->bus, error);
    trial->with_bus = usage_now();
    if (result == 0)
        result = ferry_planned_adapter_open(&own, &plan->adapters[0], &trial->fabric, error);
    if (result < 0)
        return result;

    const struct ferry_core_setup setup = {.config = &settings->core,
                                           .allocator = &trial->own.allocator,
                                           .fabric = trial->fabric,
                                           .bus = trial->bus};

    result = ferry_core_open(&setup, &trial->core);
    trial->with_core = usage_now();
    return result < 0 ? ferry_fail_to_start(error, result, &settings->core, trial->fabric) : 0;
}

/* Only the driver knows what a queue pair takes. */
static int make_samples(struct trial *trial, struct ferry_error *error)
{
    struct ferry_fabric *fabric = trial->fabric;
    struct ferry_domain *domain;
    struct ferry_qp *qp;
    int result = fabric->ops->domain_create(fabric, &domain);

    for (uint32_t i = 0; result == 0 && i < SAMPLE_QUEUE_PAIRS; i++)
        result = fabric->ops->qp_create(fabric, domain, trial->needs.send_depth, &qp);
    trial->with_samples = usage_now();
    return result < 0 ? ferry_fail(error, result, "cannot make a queue pair on %s: %s",
                                   fabric->device, strerror(-result))
                      : 0;
}

/* The cores that would have ranks. */
static uint32_t count_busy_cores(const struct ferry_topology *topology,
                                 const struct ferry_adapter_plan *plan)
{
    uint32_t used = 0;

    for (uint32_t i = 0; i < topology->card_count; i++)
        used |= 1U << ferry_adapter_of_card(plan, ferry_card_number(topology->cards[i].name));
    return used ? (uint32_t)__builtin_popcount(used) : 1;
}

static void add_up_needs(const struct trial *trial, uint64_t cores, uint64_t busy_cores,
                         struct ferry_fit *fit)
{
    const struct ferry_rank_cost rank = ferry_scif_rank_cost(trial->bus);
    const struct usage *core = &trial->with_core;
    const struct usage *samples = &trial->with_samples;
    const uint64_t queue_pairs = busy_cores * trial->needs.queue_pairs;
    const uint64_t ranks = fit->job.ranks_per_host;
    const bool pins = !trial->fabric->limits.in_software;

    fit->allocated = cores * trial->own.bytes + busy_cores * trial->job.bytes;
    fit->needs[FERRY_NEED_MEMORY] =
        DAEMON_BYTES + core->resident + fit->allocated + ranks * rank.bytes +
        queue_pairs * growth(core->resident, samples->resident) / SAMPLE_QUEUE_PAIRS;
    fit->needs[FERRY_NEED_LOCKED_MEMORY] =
        cores * core->locked + (pins ? busy_cores * trial->job.device_bytes : 0) +
        queue_pairs * growth(core->locked, samples->locked) / SAMPLE_QUEUE_PAIRS;
    /* In software a queue pair is a socket, once it is connected. */
    fit->needs[FERRY_NEED_DESCRIPTORS] =
        DAEMON_DESCRIPTORS + growth(trial->start.descriptors, trial->with_bus.descriptors) +
        cores * growth(trial->with_bus.descriptors, samples->descriptors) +
        ranks * rank.descriptors + FERRY_SCIF_DESCRIPTORS_KEPT + (pins ? 0 : queue_pairs);
    /* And one for datagrams. */
    fit->needs[FERRY_NEED_QUEUE_PAIRS] =
        trial->needs.queue_pairs + trial->needs.rank_queue_pairs + 1;
    fit->needs[FERRY_NEED_LINKS] = trial->needs.links;
    fit->needs[FERRY_NEED_CONNECTIONS] = fit->job.hosts * ranks - 1;
}

/* ferryd raises its limits as far as it may, and so has this process. */
static void find_limits(const struct ferry_settings *settings, const struct trial *trial,
                        struct ferry_fit *fit)
{
    const uint32_t queue_pairs = trial->fabric->limits.queue_pairs;

    fit->has[FERRY_NEED_MEMORY] = ferry_memory_available();
    fit->has[FERRY_NEED_LOCKED_MEMORY] = geteuid() == 0 ? UINT64_MAX : ferry_locked_memory_limit();
    fit->has[FERRY_NEED_DESCRIPTORS] = (uint64_t)sysconf(_SC_OPEN_MAX);
    fit->has[FERRY_NEED_QUEUE_PAIRS] = queue_pairs ? queue_pairs : UINT64_MAX;
    fit->has[FERRY_NEED_LINKS] = trial->needs.links_max;
    fit->has[FERRY_NEED_CONNECTIONS] = settings->core.connection_limit;
}

static int try_job(const struct ferry_settings *settings, const struct ferry_topology *topology,
                   const struct ferry_adapter_plan *plan, struct ferry_fit *fit)
{
    const struct ferry_job_size *job = &fit->job;
    const uint32_t busy_cores = ferry_min32(count_busy_cores(topology, plan), job->ranks_per_host);
    const struct ferry_job_shape shape = {
        .ranks = (job->ranks_per_host + busy_cores - 1) / busy_cores,
        .all_ranks = job->hosts * job->ranks_per_host,
        .proxies = job->hosts * busy_cores,
        .near = job->near,
    };
    struct trial trial = {.needs = {.allocates = count_allocation}};

    ferry_limit_raise(RLIMIT_NOFILE);
    ferry_limit_raise(RLIMIT_MEMLOCK);
    int result = open_trial(settings, plan, &trial, &fit->error);
    if (result < 0)
        return result;
    ferry_core_needs(trial.core, &shape, &trial.needs);
    result = make_samples(&trial, &fit->error);
    add_up_needs(&trial, plan->count, busy_cores, fit);
    find_limits(settings, &trial, fit);
    return result;
}

struct fit_request {
    const struct ferry_settings *settings;
    const struct ferry_topology *topology;
    const struct ferry_adapter_plan *plan;
    struct ferry_fit fit;
};

static void run_request(void *data)
{
    struct fit_request *request = data;

    request->fit.known =
        try_job(request->settings, request->topology, request->plan, &request->fit) == 0;
}

void ferry_fit_work_out(const struct ferry_settings *settings,
                        const struct ferry_topology *topology,
                        const struct ferry_adapter_plan *plan, struct ferry_fit *fit)
{
    struct fit_request request = {settings, topology, plan, {.job = fit->job}};
    const int result = ferry_process_call(run_request, &request, sizeof(request));

    *fit = request.fit;
    if (result < 0)
        ferry_fail(&fit->error, result, "cannot try the devices: %s",
                   result == -EIO ? "that ended in a crash" : strerror(-result));
}
