#include "cli/ferryd/state.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "os/build.h"
#include "os/clock.h"
#include "os/error.h"

struct writer {
    struct ferry_visitor visitor;
    struct ferry_state_sink *sink;
    uint64_t now_ns;
    uint32_t pools;
    uint32_t slices;
    uint32_t ranks;
    uint32_t channels;
    uint32_t events;
    char line[1024];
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

static void write_device(struct ferry_visitor *visitor, const struct ferry_device_view *device)
{
    static const char *const lists[] = {"pools", "ranks", "connections", "history"};
    struct writer *writer = (struct writer *)visitor;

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
    end_object(writer);
    counts(writer, "counters", ferry_counter_names, device->counters, FERRY_COUNTER_COUNT);
    counts(writer, "marks", ferry_mark_names, device->marks, FERRY_MARK_COUNT);
    for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++) {
        add(writer, "%s []", lists[i]);
        send_line(writer);
    }
}

static void write_pool(struct ferry_visitor *visitor, const struct ferry_pool_view *pool)
{
    struct writer *writer = (struct writer *)visitor;

    add(writer, "pools.%u", writer->pools++);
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

    add(writer, "ranks.%u", writer->ranks++);
    number(writer, "id", rank->id);
    number(writer, "job", rank->job);
    number(writer, "label", rank->label);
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

static void write_channel(struct ferry_visitor *visitor, const struct ferry_channel_view *channel)
{
    struct writer *writer = (struct writer *)visitor;

    add(writer, "connections.%u", writer->channels++);
    number(writer, "channel", channel->id);
    number(writer, "peer_channel", channel->peer_id);
    number(writer, "rank", channel->rank);
    number(writer, "label", channel->label);
    number(writer, "peer_label", channel->peer_label);
    words(writer, "end", channel->initiator ? "initiator" : "target");
    words(writer, "state", channel->state);
    words(writer, "route", channel->route);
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

    add(writer, "history.%u", writer->events++);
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

void ferry_state_write(const struct ferry_state_source *source, struct ferry_state_sink *sink)
{
    struct writer writer = {
        .visitor = {write_device, write_pool, write_slice, write_rank, write_channel, write_event},
        .sink = sink,
        .now_ns = ferry_clock_ns(),
        .first_field = true,
    };

    add(&writer, "format %d", FERRY_STATE_FORMAT);
    send_line(&writer);
    add(&writer, "proxy");
    words(&writer, "build", ferry_build_id);
    number(&writer, "pid", (uint64_t)getpid());
    age(&writer, "uptime_s", source->started_ns);
    words(&writer, "fabric", source->fabric->name);
    words(&writer, "device", source->fabric->device);
    words(&writer, "bus", source->bus->name);
    number(&writer, "scif_port", source->scif_port);
    flag(&writer, "check", source->checking);
    number(&writer, "overlaps", source->overlaps);
    end_object(&writer);
    ferry_core_visit(source->core, &writer.visitor);
    sink->line(sink, "end");
}
