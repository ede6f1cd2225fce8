#include "harness/launch/run_config.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>

#include "harness/scenario_keys.h"
#include "os/memory.h"

static void send_settings(struct ferry_control_channel *channel,
                          const struct ferry_settings *settings)
{
    struct ferry_text lines = {0};

    ferry_settings_export(settings, &lines);
    channel->unsent.failed |= lines.failed;
    for (const char *line = ferry_text_string(&lines); *line;) {
        const size_t length = strcspn(line, "\n");

        ferry_channel_begin(channel, FERRY_FRAME_SETTING, 0);
        ferry_channel_add_bytes(channel, line, length);
        ferry_channel_add_string(channel, "");
        line += length + (line[length] != '\0');
    }
    ferry_text_free(&lines);
}

static void send_section(struct ferry_control_channel *channel,
                         const struct ferry_scenario *scenario, enum ferry_section section)
{
    const struct ferry_field_table keys = ferry_section_keys(section);
    struct ferry_text value = {0};

    for (size_t i = 0; i < keys.count; i++) {
        ferry_text_clear(&value);
        ferry_field_format(&keys.fields[i], ferry_section_view(scenario, section), &value);
        ferry_channel_begin(channel, FERRY_FRAME_KEY, 0);
        ferry_channel_add_number(channel, section);
        ferry_channel_add_string(channel, keys.fields[i].name);
        ferry_channel_add_string(channel, ferry_text_string(&value));
    }
    channel->unsent.failed |= value.failed;
    ferry_text_free(&value);
}

static void send_operation(struct ferry_control_channel *channel,
                           const struct ferry_scenario_operation *operation)
{
    const struct ferry_field_table keys = ferry_operation_keys();

    ferry_channel_begin(channel, FERRY_FRAME_OPERATION, 0);
    ferry_channel_add_number(channel, operation->id);
    ferry_channel_add_number(channel, operation->op);
    for (size_t i = 0; i < keys.count; i++)
        ferry_channel_add_number(channel, ferry_field_get(&keys.fields[i], operation));
}

void ferry_run_config_send(struct ferry_control_channel *channel,
                           const struct ferry_settings *settings,
                           const struct ferry_scenario *scenario, const struct ferry_cue *cue)
{
    static const enum ferry_section sections[] = {FERRY_SECTION_RUN, FERRY_SECTION_CLUSTER,
                                                  FERRY_SECTION_WORKLOAD, FERRY_SECTION_FAULTS,
                                                  FERRY_SECTION_PROXY};

    ferry_channel_begin(channel, FERRY_FRAME_VERSION, 0);
    ferry_channel_add_number(channel, FERRY_CHANNEL_VERSION);
    send_settings(channel, settings);
    for (size_t i = 0; i < FERRY_COUNT_OF(sections); i++)
        send_section(channel, scenario, sections[i]);
    for (uint32_t i = 0; i < scenario->operation_count; i++)
        send_operation(channel, &scenario->operations[i]);
    ferry_channel_begin(channel, FERRY_FRAME_START, cue->number);
    ferry_channel_add_number(channel, scenario->listed);
    ferry_channel_add_number(channel, cue->secret);
    ferry_channel_add_number(channel, cue->seed);
    ferry_channel_add_number(channel, cue->meter_ns);
}

static int take_key(struct ferry_frame *frame, struct ferry_scenario *scenario,
                    struct ferry_error *error)
{
    const uint64_t section = ferry_frame_number(frame);
    const char *name = ferry_frame_string(frame);
    const char *value = ferry_frame_string(frame);

    if (section >= FERRY_SECTION_COUNT)
        return ferry_fail(error, -EPROTO, "no section has the number %" PRIu64, section);
    const struct ferry_field *field =
        ferry_field_find(ferry_section_keys((enum ferry_section)section), name, NULL);

    if (!field)
        return ferry_fail(error, -EPROTO, "this build has no key '%s'", name);
    return ferry_field_parse(field, value,
                             ferry_section_object(scenario, (enum ferry_section)section), error);
}

static int take_operation(struct ferry_frame *frame, struct ferry_scenario *scenario,
                          struct ferry_error *error)
{
    const struct ferry_field_table keys = ferry_operation_keys();
    struct ferry_scenario_operation *operation = ferry_scenario_add_operation(scenario);

    if (!operation)
        return ferry_fail(error, -ENOMEM, "there is no memory for its operations");
    operation->id = (uint32_t)ferry_frame_number(frame);
    operation->op = (enum ferry_op)ferry_frame_number(frame);
    for (size_t i = 0; i < keys.count; i++)
        ferry_field_put(&keys.fields[i], operation, ferry_frame_number(frame));
    return 0;
}

static int await_frame(struct ferry_control_channel *channel, struct ferry_frame *frame,
                       struct ferry_error *error)
{
    struct pollfd input = {channel->input, POLLIN, 0};
    int status;

    while ((status = ferry_channel_next(channel, frame)) == -EAGAIN) {
        (void)poll(&input, 1, -1);
        status = ferry_channel_receive(channel);
        if (status && status != -EAGAIN)
            return ferry_fail(error, status, "it ended early");
    }
    return status ? ferry_fail(error, status, "it is not one") : 0;
}

static int take_frame(struct ferry_frame *frame, struct ferry_settings *settings,
                      struct ferry_scenario *scenario, struct ferry_cue *cue,
                      struct ferry_error *error)
{
    switch (frame->kind) {
    case FERRY_FRAME_VERSION:
        if (ferry_frame_number(frame) != FERRY_CHANNEL_VERSION)
            return ferry_fail(error, -EPROTO, "it is from another version of ferry");
        return 0;
    case FERRY_FRAME_SETTING:
        return ferry_settings_assign(settings, ferry_frame_string(frame), error);
    case FERRY_FRAME_KEY:
        return take_key(frame, scenario, error);
    case FERRY_FRAME_OPERATION:
        return take_operation(frame, scenario, error);
    case FERRY_FRAME_START:
        cue->number = frame->rank;
        scenario->listed = ferry_frame_number(frame);
        cue->secret = ferry_frame_number(frame);
        cue->seed = ferry_frame_number(frame);
        cue->meter_ns = ferry_frame_number(frame);
        if (cue->number >= ferry_scenario_ranks(scenario))
            return ferry_fail(error, -EPROTO, "it has no rank %u", cue->number);
        return ferry_scenario_check(scenario, error);
    default:
        return ferry_fail(error, -EPROTO, "it is not one");
    }
}

int ferry_run_config_await(struct ferry_control_channel *channel, struct ferry_settings *settings,
                           struct ferry_scenario *scenario, struct ferry_cue *cue,
                           struct ferry_error *error)
{
    struct ferry_frame frame;
    int status;

    ferry_settings_init(settings);
    ferry_scenario_init(scenario);
    do {
        status = await_frame(channel, &frame, error);
        if (!status)
            status = take_frame(&frame, settings, scenario, cue, error);
        if (!status && frame.broken)
            status = ferry_fail(error, -EPROTO, "a frame is cut short");
    } while (!status && frame.kind != FERRY_FRAME_START);
    return status ? ferry_fail_within(error, status, "the run's configuration") : 0;
}
