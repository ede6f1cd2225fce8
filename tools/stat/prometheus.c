#include "tools/stat/prometheus.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "harness/output/json.h"
#include "os/memory.h"

/* A member of an object of the state, or of each item of a list. */
struct metric {
    const char *name; /* A counter's ends in _total. */
    const char *place;
    const char *member;
    const char *help;
};

static const struct metric metrics[] = {
    {"uptime_seconds", "proxy", "uptime_s", "Time since ferryd started."},
    {"allocated_bytes", "proxy", "allocated", "Memory that the cores hold."},
    {"draining", "proxy", "draining", "1 while ferryd takes no new job."},
    {"overlaps_total", "proxy", "overlaps", "Overlaps that ferryd --check found."},
    {"queue_pairs", "device", "queue_pairs", "Queue pairs of links."},
    {"work_requests_pending", "device", "work_requests", "Work requests on all queue pairs."},
    {"work_requests_limit", "device", "send_budget", "The most work requests that may be pending."},
    {"receives_reserved", "device", "receives_reserved", "Shared receives that links hold."},
    {"receives_limit", "device", "receive_depth", "Depth of the shared receive queues."},
    {"adapter_lost", "adapters", "lost", "1 if the adapter was lost."},
    {"job_ranks", "jobs", "ranks", "A job's ranks that are attached."},
    {"job_operations_total", "jobs", "operations", "Operations that a job's ranks posted."},
    {"job_posted_bytes_total", "jobs", "bytes_posted", "Bytes in those operations."},
    {"job_delivered_bytes_total", "jobs", "bytes_delivered", "Bytes put into a job's ranks."},
    {"job_failures_total", "jobs", "failures",
     "A job's channels, regions and messages that failed."},
    {"pool_size_bytes", "pools", "size", "Size of a job's pool."},
    {"pool_used_bytes", "pools", "used", "Bytes between a pool's tail and its head."},
    {"pool_waiters", "pools", "waiters", "Links that wait for a slice of a pool."},
};

static void declare(struct ferry_text *text, const char *name, const char *help)
{
    const char *suffix = strrchr(name, '_');

    ferry_text_printf(text, "# HELP ferry_%s %s\n# TYPE ferry_%s %s\n", name, help, name,
                      suffix && strcmp(suffix, "_total") == 0 ? "counter" : "gauge");
}

static void add_plain(struct ferry_text *text, const char *name, const char *help, uint64_t value)
{
    declare(text, name, help);
    ferry_text_printf(text, "ferry_%s %" PRIu64 "\n", name, value);
}

/* `lead` is the opening brace, or the comma. */
static void add_label(struct ferry_text *text, char lead, const char *name, const char *value)
{
    ferry_text_printf(text, "%c%s=\"", lead, name);
    for (; *value != '\0'; value++) {
        if (*value == '\n' || *value == '"' || *value == '\\')
            ferry_text_add(text, "\\");
        ferry_text_add_bytes(text, *value == '\n' ? "n" : value, 1);
    }
    ferry_text_add(text, "\"");
}

/* Prometheus keeps the label `job` for itself. */
static void add_labels(struct ferry_text *text, const json_t *state, const char *list,
                       const json_t *item)
{
    const bool is_adapter = strcmp(list, "adapters") == 0;
    const bool is_job = strcmp(list, "jobs") == 0;
    const json_t *adapter = is_adapter ? item
                                       : json_array_get(json_object_get(state, "adapters"),
                                                        ferry_member_count(item, "adapter"));

    add_label(text, '{', "adapter", ferry_member_text(adapter, "name"));
    if (!is_adapter)
        ferry_text_printf(text, ",job_number=\"%" PRIu64 "\"",
                          ferry_member_count(item, is_job ? "id" : "job"));
    if (is_job)
        add_label(text, ',', "job_name", ferry_member_text(item, "name"));
    else if (!is_adapter)
        add_label(text, ',', "direction", ferry_member_text(item, "direction"));
    ferry_text_add(text, "}");
}

static void add_value(struct ferry_text *text, const json_t *value)
{
    if (json_is_real(value))
        ferry_text_printf(text, " %.3f\n", json_real_value(value));
    else
        ferry_text_printf(text, " %" JSON_INTEGER_FORMAT "\n",
                          json_is_true(value) ? 1 : json_integer_value(value));
}

static void add_metric(struct ferry_text *text, const json_t *state, const struct metric *metric)
{
    const json_t *place = json_object_get(state, metric->place);
    const bool is_list = json_is_array(place);

    declare(text, metric->name, metric->help);
    for (size_t i = 0; i < (is_list ? json_array_size(place) : 1); i++) {
        const json_t *item = is_list ? json_array_get(place, i) : place;

        ferry_text_printf(text, "ferry_%s", metric->name);
        if (is_list)
            add_labels(text, state, metric->place, item);
        add_value(text, json_object_get(item, metric->member));
    }
}

static void add_info(struct ferry_text *text, const json_t *proxy)
{
    declare(text, "info", "Always 1. A bus of shim is emulated.");
    ferry_text_add(text, "ferry_info");
    add_label(text, '{', "build", ferry_member_text(proxy, "build"));
    add_label(text, ',', "fabric", ferry_member_text(proxy, "fabric"));
    add_label(text, ',', "bus", ferry_member_text(proxy, "bus"));
    ferry_text_add(text, "} 1\n");
}

void ferry_stat_prometheus(json_t *state, bool healthy, struct ferry_text *text)
{
    json_t *counters = json_object_get(state, "counters");

    add_plain(text, "up", "1 if ferryd answered.", state != NULL);
    add_plain(text, "healthy", "1 if ferry stat --health passes.", healthy);
    if (!state)
        return;
    add_info(text, json_object_get(state, "proxy"));
    add_plain(text, "ranks", "Ranks that are attached.", ferry_member_size(state, "ranks"));
    add_plain(text, "links", "Links of all jobs.", ferry_member_size(state, "links"));
    for (size_t i = 0; i < FERRY_COUNT_OF(metrics); i++)
        add_metric(text, state, &metrics[i]);
    for (void *at = json_object_iter(counters); at; at = json_object_iter_next(counters, at)) {
        char name[128];

        snprintf(name, sizeof(name), "%s_total", json_object_iter_key(at));
        add_plain(text, name, "The counter of that name in ferry stat.",
                  ferry_member_count(counters, json_object_iter_key(at)));
    }
}
