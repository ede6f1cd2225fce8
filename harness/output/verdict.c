#include "harness/output/verdict.h"

#include <inttypes.h>
#include <stdio.h>

#include "os/build.h"
#include "os/clock.h"

enum {
    LINE_WIDTH = 100,
    LABEL_WIDTH = 13
};

static void describe_finding(const struct ferry_result *result, const char *replay,
                             struct ferry_text *text)
{
    const struct ferry_text *explanation = &result->explanation;

    ferry_text_printf(text, "%s\n", result->finding.message);
    if (explanation->length)
        ferry_text_printf(text, "%s%s%s", explanation->bytes[0] == '\n' ? "" : "\n",
                          explanation->bytes,
                          explanation->bytes[explanation->length - 1] == '\n' ? "" : "\n");
    ferry_text_printf(text, "\nReplay it with: %s", replay);
}

static double seconds(uint64_t nanoseconds)
{
    return (double)nanoseconds / (double)FERRY_SECOND;
}

static void add_counters(const struct ferry_result *result, struct ferry_text *text)
{
    size_t column = 0;

    for (size_t i = 0; i < FERRY_COUNTER_COUNT; i++) {
        char item[2 * FERRY_NAME_SIZE];
        if (!result->counters[i])
            continue;
        const size_t length = (size_t)snprintf(item, sizeof(item), " %s=%" PRIu64,
                                               ferry_counter_names[i], result->counters[i]);
        if (!column || column + length > LINE_WIDTH) {
            ferry_text_printf(text, "%-*s", LABEL_WIDTH + (column != 0),
                              column ? "\n" : "  counters");
            column = LABEL_WIDTH;
        }
        ferry_text_add(text, item);
        column += length;
    }
    if (column)
        ferry_text_add(text, "\n");
}

void ferry_verdict_text(const struct ferry_result *result, const char *name, const char *replay,
                        struct ferry_text *text)
{
    if (ferry_result_passed(result))
        ferry_text_printf(text, "%s: %s\n", ferry_result_verdict(result), name);
    else
        ferry_text_printf(text, "finding (%s): %s\n",
                          ferry_finding_kind_names[result->finding.kind], name);
    ferry_text_printf(text, "  backend     fabric %s, device %s, bus %s\n", result->fabric,
                      result->device, result->bus);
    ferry_text_printf(text, "  seed        %" PRIu64 ", digest %016" PRIx64 "\n", result->seed,
                      result->digest);
    ferry_text_printf(
        text, "  operations  %" PRIu64 " posted, %" PRIu64 " completed, %" PRIu64 " failed\n",
        result->ops.posted, result->ops.completed, result->ops.failed);
    ferry_text_printf(text, "  moved       %" PRIu64 " bytes; the run took %.3f s\n", result->bytes,
                      seconds(result->wall_ns));
    if (result->busy_ns)
        ferry_text_printf(
            text, "  simulated   %.3f ms from first post to last completion, %.3f GB/s\n",
            1000 * seconds(result->busy_ns), (double)result->bytes / (double)result->busy_ns);
    if (result->order.note[0])
        ferry_text_printf(text, "  order       %s: %s\n",
                          result->order.reached ? "reached" : "NOT reached", result->order.note);
    add_counters(result, text);
    if (result->untested[0])
        ferry_text_printf(text, "\nThis is no pass: %s.\n", result->untested);
    if (!ferry_result_passed(result)) {
        ferry_text_add(text, "\n");
        describe_finding(result, replay, text);
        ferry_text_add(text, "\n");
    }
}

static json_t *named_counts(const char *const *names, const uint64_t *counts, size_t count)
{
    json_t *object = json_object();

    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, names[i], ferry_json_number(counts[i]));
    return object;
}

static json_t *finding_json(const struct ferry_result *result, const char *replay)
{
    struct ferry_text message = {0};
    json_t *finding = json_object();

    describe_finding(result, replay, &message);
    json_object_set_new(finding, "kind",
                        json_string(ferry_finding_kind_names[result->finding.kind]));
    json_object_set_new(finding, "checker", ferry_json_string(result->finding.checker));
    json_object_set_new(finding, "summary", ferry_json_string(result->finding.message));
    json_object_set_new(finding, "message", ferry_json_string(ferry_text_string(&message)));
    ferry_text_free(&message);
    return finding;
}

static json_t *simulated_json(const struct ferry_result *result)
{
    const double rate = result->busy_ns ? (double)result->bytes / seconds(result->busy_ns) : 0;

    return json_pack("{so so sf so so so}", "virtual_s", ferry_json_seconds(result->virtual_ns),
                     "busy_s", ferry_json_seconds(result->busy_ns), "bytes_per_s", rate,
                     "datagrams", ferry_json_number(result->datagrams), "misaligned_dmas",
                     ferry_json_number(result->misaligned_dmas), "events",
                     ferry_json_number(result->events));
}

json_t *ferry_verdict_json(const struct ferry_result *result, const char *name, const char *replay)
{
    json_t *object = json_pack("{si ss}", "format", FERRY_RESULT_FORMAT, "verdict",
                               ferry_result_verdict(result));
    char digest[17];

    snprintf(digest, sizeof(digest), "%016" PRIx64, result->digest);
    if (result->untested[0])
        json_object_set_new(object, "reason", ferry_json_string(result->untested));
    json_object_set_new(object, "scenario", ferry_json_string(name));
    json_object_set_new(object, "build", json_string(ferry_build_id));
    json_object_set_new(object, "fabric", ferry_json_string(result->fabric));
    json_object_set_new(object, "device", ferry_json_string(result->device));
    json_object_set_new(object, "bus", ferry_json_string(result->bus));
    json_object_set_new(object, "seed", ferry_json_number(result->seed));
    json_object_set_new(object, "digest", json_string(digest));
    json_object_set_new(object, "ops",
                        json_pack("{so so so}", "posted", ferry_json_number(result->ops.posted),
                                  "completed", ferry_json_number(result->ops.completed), "failed",
                                  ferry_json_number(result->ops.failed)));
    json_object_set_new(object, "bytes", ferry_json_number(result->bytes));
    json_object_set_new(object, "wall_s", ferry_json_seconds(result->wall_ns));
    if (result->order.note[0])
        json_object_set_new(object, "order",
                            json_pack("{sb so}", "reached", result->order.reached, "note",
                                      ferry_json_string(result->order.note)));
    if (result->virtual_ns)
        json_object_set_new(object, "simulated", simulated_json(result));
    json_object_set_new(object, "counters",
                        named_counts(ferry_counter_names, result->counters, FERRY_COUNTER_COUNT));
    json_object_set_new(object, "marks",
                        named_counts(ferry_mark_names, result->marks, FERRY_MARK_COUNT));
    if (!ferry_result_passed(result))
        json_object_set_new(object, "finding", finding_json(result, replay));
    return object;
}

static const char *failure_of(const struct ferry_result *result)
{
    if (!ferry_result_passed(result))
        return ferry_finding_kind_names[result->finding.kind];
    return result->untested[0] ? ferry_result_verdict(result) : NULL;
}

void ferry_verdict_junit(const struct ferry_result *result, const char *name, const char *replay,
                         struct ferry_junit *junit)
{
    struct ferry_text detail = {0};
    char group[2 * FERRY_NAME_SIZE];

    snprintf(group, sizeof(group), "ferry.%s", result->fabric);
    ferry_verdict_text(result, name, replay, &detail);
    const struct ferry_junit_case test = {
        .group = group,
        .name = name,
        .wall_ns = result->wall_ns,
        .failure = failure_of(result),
        .message = result->untested[0] ? result->untested : result->finding.message,
        .detail = ferry_text_string(&detail),
    };
    ferry_junit_add_case(junit, &test);
    ferry_text_free(&detail);
}
