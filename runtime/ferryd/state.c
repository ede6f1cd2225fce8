#include "runtime/ferryd/state.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "os/build.h"
#include "os/clock.h"
#include "os/error.h"
#include "runtime/devices.h"
#include "runtime/ferryd/notices.h"

struct writer {
    struct ferry_visitor visitor;
    struct ferry_state_sink *sink;
    uint64_t now_ns;
    struct ferry_device_view device; /* The sum of those visited. */
    uint32_t adapter;
    uint32_t jobs;
    uint32_t pools;
    uint32_t slices;
    uint32_t ranks;
    uint32_t links;
    uint32_t channels;
    uint32_t idle_channels;
    uint32_t events;
    char line[1536];
    size_t length;
    bool first_field;
};

static void add(struct writer *writer, const char *format, ...) FERRY_PRINTF(2, 3);
static void add(struct writer *writer, const char *format, ...)
{
    const size_t room = sizeof(writer->line) - writer->length;
    va_list arguments;

    va_start(arguments, format);
    const int length = vsnprintf(writer->line + writer->length, room, format, arguments);
    va_end(arguments);
    writer->length += (size_t)length < room ? (size_t)length : room - 1;
}

static void send_line(struct writer *writer)
{
    writer->sink->line(writer->sink, writer->line);
    writer->length = 0;
}

static void name(struct writer *writer, const char *field)
{
    add(writer, "%s\"%s\": ", writer->first_field ? " {" : ", ", field);
    writer->first_field = false;
}

static void end_object(struct writer *writer)
{
    add(writer, "}");
    send_line(writer);
    writer->first_field = true;
}

/* As ferry_json_number: what a reader could not hold is a string. */
static void number(struct writer *writer, const char *field, uint64_t value)
{
    name(writer, field);
    add(writer, value > INT64_MAX ? "\"%" PRIu64 "\"" : "%" PRIu64, value);
}

static void flag(struct writer *writer, const char *field, bool value)
{
    name(writer, field);
    add(writer, "%s", value ? "true" : "false");
}

static void words(struct writer *writer, const char *field, const char *text)
{
    name(writer, field);
    add(writer, "\"");
    for (; *text != '\0'; text++)
        add(writer, *text < ' ' || *text > '~' || *text == '"' || *text == '\\' ? "\\u%04x" : "%c",
            (unsigned char)*text);
    add(writer, "\"");
}

static void age(struct writer *writer, const char *field, uint64_t since_ns)
{
    const uint64_t age_ns = writer->now_ns > since_ns ? writer->now_ns - since_ns : 0;

    name(writer, field);
    add(writer, "%" PRIu64 ".%06" PRIu64, age_ns / FERRY_SECOND,
        age_ns % FERRY_SECOND / FERRY_MICROSECOND);
}

static void ring(struct writer *writer, const char *field, const struct ferry_ring_view *view)
{
    name(writer, field);
    add(writer, "{\"depth\": %u, \"head\": %u, \"tail\": %u}", view->depth, view->head, view->tail);
}

static void counts(struct writer *writer, const char *group, const char *const *names,
                   const uint64_t *values, size_t count)
{
    add(writer, "%s {}", group);
    send_line(writer);
    for (size_t i = 0; i < count; i++) {
        if (values[i] == 0 && writer->sink->skips_zero_counts)
            continue;
        add(writer, "%s.%s %" PRIu64, group, names[i], values[i]);
        send_line(writer);
    }
}

/* Numbers of jobs, ranks, links and channels are each adapter's own. */
static void begin_item(struct writer *writer, const char *list, uint32_t *count)
{
    add(writer, "%s.%u", list, (*count)++);
    number(writer, "adapter", writer->adapter);
}

static void add_device(struct ferry_visitor *visitor, const struct ferry_device_view *device)
{
    struct ferry_device_view *sum = &((struct writer *)visitor)->device;

    if (!sum->wire_version) {
        *sum = *device;
        return;
    }
    sum->work_requests += device->work_requests;
    sum->send_budget += device->send_budget;
    sum->receives_posted += device->receives_posted;
    sum->receives_reserved += device->receives_reserved;
    sum->receive_depth += device->receive_depth;
    sum->packets += device->packets;
    sum->packets_free += device->packets_free;
    sum->packets_kept += device->packets_kept;
    sum->queue_pairs += device->queue_pairs;
}

static void write_device(struct writer *writer)
{
    const struct ferry_device_view *device = &writer->device;

    add(writer, "device");
    number(writer, "epoch", device->epoch);
    number(writer, "work_requests", device->work_requests);
    number(writer, "send_budget", device->send_budget);
    number(writer, "receives_posted", device->receives_posted);
    number(writer, "receives_reserved", device->receives_reserved);
    number(writer, "receive_depth", device->receive_depth);
    number(writer, "packets", device->packets);
    number(writer, "packets_free", device->packets_free);
    number(writer, "packets_kept", device->packets_kept);
    number(writer, "queue_pairs", device->queue_pairs);
    number(writer, "wire_version", device->wire_version);
    end_object(writer);
}

static void write_job(struct ferry_visitor *visitor, const struct ferry_job_view *job)
{
    struct writer *writer = (struct writer *)visitor;

    begin_item(writer, "jobs", &writer->jobs);
    number(writer, "id", job->id);
    words(writer, "name", job->name);
    number(writer, "ranks", job->ranks);
    number(writer, "operations", job->traffic.operations);
    number(writer, "bytes_posted", job->traffic.bytes_posted);
    number(writer, "bytes_delivered", job->traffic.bytes_delivered);
    number(writer, "failures", job->traffic.failures);
    end_object(writer);
}

static void write_pool(struct ferry_visitor *visitor, const struct ferry_pool_view *pool)
{
    struct writer *writer = (struct writer *)visitor;

    begin_item(writer, "pools", &writer->pools);
    number(writer, "job", pool->job);
    words(writer, "direction", pool->inbound ? "in" : "out");
    number(writer, "size", pool->size);
    number(writer, "used", pool->used);
    number(writer, "head", pool->head);
    number(writer, "tail", pool->tail);
    number(writer, "waiters", pool->waiters);
    number(writer, "slice_count", pool->slices);
    name(writer, "slices");
    add(writer, "[]");
    end_object(writer);
    writer->slices = 0;
}

static void write_slice(struct ferry_visitor *visitor, const struct ferry_slice_view *slice)
{
    struct writer *writer = (struct writer *)visitor;

    if (writer->slices == FERRY_STATE_SLICES_MAX)
        return;
    add(writer, "pools.%u.slices.%u", writer->pools - 1, writer->slices++);
    number(writer, "offset", slice->offset);
    number(writer, "length", slice->length);
    flag(writer, "released", slice->released);
    if (!slice->released) {
        number(writer, "channel", slice->channel);
        number(writer, "operation", slice->operation);
        age(writer, "age_s", slice->taken_ns);
    }
    end_object(writer);
}

static void write_rank(struct ferry_visitor *visitor, const struct ferry_rank_view *rank)
{
    struct writer *writer = (struct writer *)visitor;

    begin_item(writer, "ranks", &writer->ranks);
    number(writer, "id", rank->id);
    number(writer, "job", rank->job);
    words(writer, "job_name", rank->job_name);
    number(writer, "label", rank->label);
    number(writer, "process", rank->process);
    words(writer, "card", ferry_card_name(rank->node).text);
    number(writer, "node", rank->node);
    flag(writer, "closing", rank->closing);
    flag(writer, "blocked", rank->blocked);
    number(writer, "regions", rank->regions);
    number(writer, "channels", rank->channels);
    number(writer, "messages", rank->messages);
    number(writer, "unexpected", rank->unexpected);
    number(writer, "fences_pending", rank->fences_pending);
    end_object(writer);
}

static void write_link(struct ferry_visitor *visitor, const struct ferry_link_view *link)
{
    struct writer *writer = (struct writer *)visitor;

    begin_item(writer, "links", &writer->links);
    number(writer, "id", link->id);
    number(writer, "job", link->job);
    words(writer, "job_name", link->job_name);
    words(writer, "peer_host", link->peer_host);
    words(writer, "peer_address", ferry_address_describe(link->peer).text);
    words(writer, "peer", link->local ? "self" : link->peer_embedded ? "rank" : "proxy");
    number(writer, "peer_label", link->peer_label);
    words(writer, "state", link->state);
    number(writer, "qp_number", link->qp_number);
    number(writer, "queue_pairs", link->queue_pairs);
    number(writer, "restarts", link->restarts);
    number(writer, "channels", link->channels);
    number(writer, "credit_window", link->initiating.credit_window);
    number(writer, "work_requests", link->work_requests);
    number(writer, "reads_pending", link->reads_pending);
    end_object(writer);
}

static void write_channel(struct ferry_visitor *visitor, const struct ferry_channel_view *channel)
{
    struct writer *writer = (struct writer *)visitor;

    if (!channel->operations && !channel->out_awaits[0] && !channel->in_awaits[0] &&
        writer->idle_channels++ >= FERRY_STATE_IDLE_MAX)
        return;
    begin_item(writer, "connections", &writer->channels);
    number(writer, "channel", channel->id);
    number(writer, "peer_channel", channel->peer_id);
    number(writer, "rank", channel->rank);
    number(writer, "job", channel->job);
    number(writer, "label", channel->label);
    number(writer, "process", channel->process);
    words(writer, "peer_host", channel->peer_host);
    number(writer, "peer_label", channel->peer_label);
    words(writer, "end", channel->initiator ? "initiator" : "target");
    words(writer, "state", channel->state);
    words(writer, "route", channel->route);
    number(writer, "link", channel->link);
    number(writer, "qp_number", channel->qp_number);
    ring(writer, "out_ring", &channel->out);
    ring(writer, "in_ring", &channel->in);
    number(writer, "credit_window", channel->credit_window);
    number(writer, "credits", channel->credits);
    number(writer, "credits_owed", channel->credits_owed);
    number(writer, "work_requests", channel->work_requests);
    number(writer, "reads_pending", channel->reads_pending);
    number(writer, "receives", channel->receives);
    number(writer, "operations", channel->operations);
    number(writer, "oldest_operation", channel->oldest_operation);
    words(writer, "oldest_kind", channel->oldest_kind);
    age(writer, "oldest_age_s", channel->oldest_kind[0] ? channel->oldest_ns : writer->now_ns);
    words(writer, "out_awaits", channel->out_awaits);
    words(writer, "in_awaits", channel->in_awaits);
    end_object(writer);
}

static void write_event(struct ferry_visitor *visitor, const struct ferry_history_event *event)
{
    struct writer *writer = (struct writer *)visitor;

    begin_item(writer, "history", &writer->events);
    age(writer, "age_s", event->time_ns);
    words(writer, "event", ferry_history_words(event->kind));
    number(writer, "job", event->job);
    number(writer, "channel", event->channel);
    number(writer, "operation", event->operation);
    number(writer, "offset", event->offset);
    number(writer, "length", event->length);
    number(writer, "pool_tail", event->pool_tail);
    end_object(writer);
}

struct ferry_counts ferry_state_counts(const struct ferry_state_source *source)
{
    struct ferry_counts sum = {{0}, {0}};

    for (uint32_t a = 0; a < source->plan.count; a++) {
        const struct ferry_state_adapter *adapter = &source->adapters[a];
        const struct ferry_counts *own =
            adapter->core ? ferry_core_counts(adapter->core) : &adapter->last_counts;

        for (size_t i = 0; i < FERRY_COUNTER_COUNT; i++)
            sum.counters[i] += own->counters[i];
        for (size_t i = 0; i < FERRY_MARK_COUNT; i++)
            sum.marks[i] += own->marks[i];
    }
    return sum;
}

static void write_proxy(struct writer *writer, const struct ferry_state_source *source)
{
    add(writer, "proxy");
    words(writer, "build", ferry_build_id);
    words(writer, "host", ferry_host_name());
    number(writer, "pid", (uint64_t)getpid());
    age(writer, "uptime_s", source->started_ns);
    words(writer, "fabric", source->adapters[0].fabric->name);
    words(writer, "device", source->adapters[0].fabric->device);
    words(writer, "bus", source->bus->name);
    number(writer, "scif_port", source->scif_port);
    flag(writer, "check", source->checking);
    number(writer, "overlaps", source->overlaps);
    number(writer, "allocated", source->memory.bytes);
    number(writer, "allocated_peak", source->memory.peak);
    flag(writer, "draining", source->draining);
    words(writer, "short_of", source->short_of);
    end_object(writer);
}

static void visit_all(struct writer *writer, const struct ferry_state_source *source)
{
    for (writer->adapter = 0; writer->adapter < source->plan.count; writer->adapter++) {
        if (source->adapters[writer->adapter].core)
            ferry_core_visit(source->adapters[writer->adapter].core, &writer->visitor);
    }
}

static void write_lists(struct writer *writer, const struct ferry_state_source *source,
                        enum ferry_state_extent extent)
{
    static const char *const lists[] = {"adapters", "jobs",        "pools",  "ranks",
                                        "links",    "connections", "history"};

    for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++) {
        add(writer, "%s []", lists[i]);
        send_line(writer);
    }
    for (uint32_t i = 0; i < source->plan.count; i++) {
        add(writer, "adapters.%u", i);
        words(writer, "name", source->adapters[i].name);
        flag(writer, "lost", source->adapters[i].lost);
        end_object(writer);
    }
    writer->visitor = (struct ferry_visitor){
        .job = write_job, .pool = write_pool, .rank = write_rank, .link = write_link};
    if (extent == FERRY_STATE_WHOLE) {
        writer->visitor.slice = write_slice;
        writer->visitor.channel = write_channel;
        writer->visitor.history = write_event;
    }
    visit_all(writer, source);
    if (writer->idle_channels > FERRY_STATE_IDLE_MAX) {
        add(writer, "idle_connections_left_out %u", writer->idle_channels - FERRY_STATE_IDLE_MAX);
        send_line(writer);
    }
}

void ferry_state_write(const struct ferry_state_source *source, enum ferry_state_extent extent,
                       struct ferry_state_sink *sink)
{
    const struct ferry_counts sums = ferry_state_counts(source);
    struct writer writer = {
        .visitor = {.device = add_device},
        .sink = sink,
        .now_ns = ferry_clock_ns(),
        .first_field = true,
    };

    add(&writer, "format %d", FERRY_STATE_FORMAT);
    send_line(&writer);
    write_proxy(&writer, source);
    visit_all(&writer, source);
    write_device(&writer);
    counts(&writer, "counters", ferry_counter_names, sums.counters, FERRY_COUNTER_COUNT);
    counts(&writer, "marks", ferry_mark_names, sums.marks, FERRY_MARK_COUNT);
    write_lists(&writer, source, extent);
    sink->line(sink, "end");
}
