#include <inttypes.h>

#include "harness/scenario_file.h"
#include "harness/scenario_keys.h"
#include "os/build.h"
#include "os/file.h"

static void write_key(const struct ferry_field *key, const void *object, struct ferry_text *text)
{
    ferry_text_printf(text, "%s = ", key->name);
    ferry_field_format(key, object, text);
    ferry_text_add(text, "\n");
}

/* Defaults may change, so they are written too; but what is off when absent will stay so. */
static bool goes_without_saying(enum ferry_section section, const struct ferry_field *key,
                                const void *object)
{
    if (key->type == FERRY_FIELD_TEXT)
        return !((const char *)object)[key->offset];
    if (key->type == FERRY_FIELD_SEQUENCE)
        return !*(const uint32_t *)((const char *)object + key->offset);
    if (section == FERRY_SECTION_PROXY || section == FERRY_SECTION_DEVICE)
        return false;
    if (key->automatic)
        return ferry_field_get(key, object) == FERRY_AUTO;
    if (section == FERRY_SECTION_FAULTS || section == FERRY_SECTION_FINDING ||
        key->type == FERRY_FIELD_CHANCE)
        return !key->initial && !ferry_field_get(key, object);
    return false;
}

static void write_section(const struct ferry_scenario *scenario, enum ferry_section section,
                          struct ferry_text *text)
{
    const struct ferry_field_table keys = ferry_section_keys(section);
    const void *object = ferry_section_view(scenario, section);
    bool headed = false;

    for (size_t i = 0; i < keys.count; i++) {
        if (goes_without_saying(section, &keys.fields[i], object))
            continue;
        if (!headed)
            ferry_text_printf(text, "%s[%s]\n", section == FERRY_SECTION_RUN ? "" : "\n",
                              ferry_section_name(section));
        headed = true;
        write_key(&keys.fields[i], object, text);
    }
}

static void write_differences(enum ferry_section section, const void *common, const void *own,
                              struct ferry_text *text)
{
    const struct ferry_field_table keys = ferry_section_keys(section);

    for (size_t i = 0; i < keys.count; i++) {
        if (!ferry_field_equal(&keys.fields[i], common, own))
            write_key(&keys.fields[i], own, text);
    }
}

static void write_operation(const struct ferry_scenario_operation *operation,
                            struct ferry_text *text)
{
    const struct ferry_field_table keys = ferry_operation_keys();

    ferry_text_printf(text, "%u = ", operation->id);
    ferry_field_format(&ferry_operation_kind_key, operation, text);
    for (size_t i = 0; i < keys.count; i++) {
        const struct ferry_field *key = &keys.fields[i];
        if ((key->automatic || key->type == FERRY_FIELD_CHOICE) &&
            ferry_field_get(key, operation) == key->initial)
            continue;
        ferry_text_printf(text, " %s=", key->name);
        ferry_field_format(key, operation, text);
    }
    ferry_text_add(text, "\n");
}

void ferry_scenario_write(const struct ferry_scenario *scenario, struct ferry_text *text)
{
    write_section(scenario, FERRY_SECTION_RUN, text);
    write_section(scenario, FERRY_SECTION_CLUSTER, text);

    if (scenario->listed)
        ferry_text_add(text, "\n[operations]\n");
    for (uint32_t i = 0; i < scenario->operation_count; i++)
        write_operation(&scenario->operations[i], text);
    if (scenario->order_count)
        ferry_text_add(text, "\n[order]\n");
    for (uint32_t i = 0; i < scenario->order_count; i++)
        ferry_text_printf(text, "%s = %" PRIu64 "\n", scenario->order[i].name,
                          scenario->order[i].number);

    for (enum ferry_section section = FERRY_SECTION_WORKLOAD; section <= FERRY_SECTION_DEVICE;
         section++)
        write_section(scenario, section, text);
    for (uint32_t i = 0; i < scenario->override_count; i++) {
        const struct ferry_host_override *override = &scenario->overrides[i];
        ferry_text_printf(text, "\n[host %u]\n", override->host);
        write_differences(FERRY_SECTION_PROXY, &scenario->proxy, &override->proxy, text);
        write_differences(FERRY_SECTION_DEVICE, &scenario->device, &override->device, text);
    }
    write_section(scenario, FERRY_SECTION_FINDING, text);
}

int ferry_scenario_save(const struct ferry_scenario *scenario, const char *path,
                        struct ferry_error *error)
{
    struct ferry_text text = {0};

    ferry_scenario_write(scenario, &text);
    const int status = ferry_file_write(path, &text, error);
    ferry_text_free(&text);
    return status;
}

void ferry_scenario_set_finding(struct ferry_scenario *scenario,
                                const struct ferry_finding *finding)
{
    scenario->finding = *finding;
    scenario->run.format = FERRY_SCENARIO_FORMAT;
    ferry_string_copy(scenario->run.build, sizeof(scenario->run.build), ferry_build_id);
}
