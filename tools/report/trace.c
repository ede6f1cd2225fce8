/* Each actor is a process. Operations and transfers overlap freely, so they are async spans. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "harness/output/json.h"
#include "os/build.h"
#include "os/file.h"
#include "tools/report/report.h"

enum {
    TRACE_FORMAT = 1,
    RUN_PID = 1,
    FIRST_PROXY_PID = 1000,
    FIRST_RANK_PID = 2000,
    NAME_SIZE = 64,
};

/* Releases the value. */
static void add_json(struct ferry_text *text, json_t *value)
{
    char *line = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(15));

    if (line)
        ferry_text_add(text, line);
    else
        text->failed = true;
    free(line);
    json_decref(value);
}

static int pid_of(struct ferry_sim_actor actor)
{
    return (actor.proxy ? FIRST_PROXY_PID : FIRST_RANK_PID) + (int)actor.number;
}

static const char *name_actor(struct ferry_sim_actor actor, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, "%s %u", actor.proxy ? "proxy" : "rank", actor.number);
    return name;
}

static json_t *event_of(const char *phase, const char *name, int pid, uint64_t time_ns,
                        json_t *args)
{
    return json_pack("{ss so si si sf so*}", "ph", phase, "name", ferry_json_string(name), "pid",
                     pid, "tid", pid, "ts", (double)time_ns / 1000, "args", args);
}

static void add_event(struct ferry_text *text, json_t *event)
{
    ferry_text_add(text, ",\n");
    add_json(text, event);
}

static void add_span_end(struct ferry_text *text, const char *category, uint64_t id, json_t *event)
{
    char digits[NAME_SIZE];

    snprintf(digits, sizeof(digits), "0x%" PRIx64, id);
    json_object_set_new(event, "cat", json_string(category));
    json_object_set_new(event, "id2", json_pack("{ss}", "local", digits));
    add_event(text, event);
}

static void add_transfer(struct ferry_text *text, const struct ferry_recorded_step *step)
{
    const struct ferry_sim_transfer *transfer = &step->transfer;
    const bool pulled = transfer->kind == FERRY_SIM_FETCH || transfer->kind == FERRY_SIM_READ;
    const int pid = pid_of(pulled ? transfer->to.actor : transfer->from.actor);
    const char *name = ferry_transfer_words(transfer);
    char from[NAME_SIZE];
    char to[NAME_SIZE];
    json_t *args =
        json_pack("{ss ss sI}", "from", name_actor(transfer->from.actor, from), "to",
                  name_actor(transfer->to.actor, to), "bytes", (json_int_t)transfer->length);

    if (transfer->operation != FERRY_SIM_NO_OPERATION)
        json_object_set_new(args, "op", ferry_json_number(transfer->operation));
    if (transfer->from.pooled)
        json_object_set_new(args, "from_offset", ferry_json_number(transfer->from.offset));
    if (transfer->to.pooled)
        json_object_set_new(args, "to_offset", ferry_json_number(transfer->to.offset));
    add_span_end(text, "transfer", step->number,
                 event_of("b", name, pid, transfer->posted_ns, args));
    add_span_end(text, "transfer", step->number,
                 event_of("e", name, pid, transfer->ended_ns, NULL));
}

static void add_step(struct ferry_text *text, const struct ferry_recorded_step *step)
{
    const struct ferry_sim_transfer *at = &step->transfer;
    const int pid = pid_of(at->from.actor);
    char name[NAME_SIZE];

    switch (step->kind) {
    case FERRY_STEP_TRANSFER:
        add_transfer(text, step);
        break;
    case FERRY_STEP_POSTED:
        add_span_end(
            text, "operation", at->operation,
            event_of("b", "operation", pid, at->ended_ns,
                     json_pack("{sI ss}", "op", (json_int_t)at->operation, "kind", step->text)));
        break;
    case FERRY_STEP_COMPLETED:
        add_span_end(
            text, "operation", at->operation,
            event_of("e", "operation", pid, at->ended_ns, json_pack("{ss}", "status", step->text)));
        break;
    case FERRY_STEP_POOL:
        snprintf(name, sizeof(name), "%s pool, job %u", at->from.inbound ? "in" : "out", step->job);
        add_event(text, event_of("C", name, pid, at->ended_ns,
                                 json_pack("{sI}", "bytes", (json_int_t)at->length)));
        break;
    default:
        snprintf(name, sizeof(name), "%s: %s", step->kind == FERRY_STEP_FAULT ? "fault" : "finding",
                 step->text);
        add_event(text, event_of("i", name, pid, at->ended_ns, NULL));
    }
}

static void add_actors(struct ferry_text *text, bool proxy, uint32_t count)
{
    for (struct ferry_sim_actor actor = {proxy, 0}; actor.number < count; actor.number++) {
        char name[NAME_SIZE];
        add_event(text, event_of("M", "process_name", pid_of(actor), 0,
                                 json_pack("{ss}", "name", name_actor(actor, name))));
    }
}

int ferry_report_trace(const struct ferry_run_story *story, const char *path,
                       struct ferry_error *error)
{
    const struct ferry_steps none = {NULL, 0, 0};
    const struct ferry_steps *steps = story->recording ? &story->recording->all : &none;
    const struct ferry_result *result = story->result;
    const uint64_t duration_ns = story->recording ? result->virtual_ns : result->wall_ns;
    struct ferry_text text = {0};

    if (story->recording && story->recording->failed)
        return ferry_fail(error, -ENOMEM, "%s: memory ran out while recording the run", path);
    ferry_text_add(&text, "{\"traceEvents\":[\n");
    add_json(&text, event_of("M", "process_name", RUN_PID, 0, json_pack("{ss}", "name", "run")));

    json_t *run = event_of(
        "X", story->name, RUN_PID, 0,
        json_pack("{so}", "verdict",
                  ferry_json_string(ferry_result_passed(result) ? ferry_result_verdict(result)
                                                                : result->finding.message)));
    json_object_set_new(run, "dur", json_real((double)duration_ns / 1000));
    add_event(&text, run);
    if (story->recording) {
        add_actors(&text, true, story->scenario->cluster.hosts);
        add_actors(&text, false, ferry_scenario_ranks(story->scenario));
    }
    for (uint32_t age = ferry_steps_kept(steps); age > 0; age--)
        add_step(&text, ferry_steps_at(steps, age - 1));

    ferry_text_add(&text, "\n],\"displayTimeUnit\":\"ns\",\"otherData\":");
    add_json(&text, json_pack("{si ss so so}", "format", TRACE_FORMAT, "build", ferry_build_id,
                              "replay", ferry_json_string(story->replay), "steps_dropped",
                              ferry_json_number(steps->count - ferry_steps_kept(steps))));
    ferry_text_add(&text, "}\n");

    const int status = ferry_file_write(path, &text, error);
    ferry_text_free(&text);
    return status;
}
