/* ferry config */
#include <errno.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "harness/output/json.h"
#include "os/file.h"
#include "settings/ini/settings_file.h"
#include "settings/table.h"

enum {
    CONFIG_FORMAT = 1
};

static json_t *value_as_json(const struct ferry_field *field, const struct ferry_settings *settings)
{
    if (field->type == FERRY_FIELD_TEXT)
        return ferry_json_string((const char *)settings + field->offset);

    const uint64_t value = ferry_field_get(field, settings);
    if (field->automatic && value == FERRY_AUTO)
        return json_string("auto");
    switch (field->type) {
    case FERRY_FIELD_FLAG:
        return json_boolean(value);
    case FERRY_FIELD_CHOICE:
        return json_string(field->words[value]);
    case FERRY_FIELD_DURATION:
        return ferry_json_seconds(value);
    default:
        return ferry_json_number(value);
    }
}

static enum ferry_exit print_json(const struct ferry_arguments *arguments,
                                  const struct ferry_settings *settings)
{
    const struct ferry_field_table table = ferry_settings_table();
    json_t *object = json_pack("{si}", "format", CONFIG_FORMAT);

    for (size_t i = 0; i < table.count; i++)
        json_object_set_new(object, table.fields[i].name,
                            value_as_json(&table.fields[i], settings));
    if (ferry_json_print(object))
        return ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "out of memory");
    return FERRY_EXIT_PASS;
}

/* As a settings file, with each origin in a comment. */
static void print_text(const struct ferry_settings *settings)
{
    const struct ferry_field_table table = ferry_settings_table();
    struct ferry_text value = {0};
    struct ferry_text origin = {0};

    for (size_t i = 0; i < table.count; i++) {
        ferry_text_clear(&value);
        ferry_text_clear(&origin);
        ferry_field_format(&table.fields[i], settings, &value);
        ferry_setting_describe_origin(settings, &table.fields[i], &origin);
        printf("%-19s = %-10s ; %s\n", table.fields[i].name, ferry_text_string(&value),
               ferry_text_string(&origin));
    }
    ferry_text_free(&value);
    ferry_text_free(&origin);
}

/* A scenario is told from a settings file by its sections. A pipe cannot be read twice. */
static bool is_scenario(const char *path)
{
    struct ferry_settings scratch;

    ferry_settings_init(&scratch);
    return path && ferry_file_is_regular(path) &&
           ferry_settings_read_file(&scratch, path, NULL, NULL) == -ENOTSUP;
}

static enum ferry_exit load(const struct ferry_arguments *arguments, const char *path,
                            struct ferry_settings *settings)
{
    struct ferry_scenario scenario;

    if (!is_scenario(path))
        return ferry_load_settings(arguments, path, settings);
    const enum ferry_exit status = ferry_load_scenario(arguments, path, &scenario, settings);
    ferry_string_copy(settings->file, sizeof(settings->file), path);
    ferry_scenario_free(&scenario);
    return status;
}

static enum ferry_exit config(const struct ferry_arguments *arguments)
{
    const char *path = arguments->operand_count ? arguments->operands[0] : NULL;
    struct ferry_settings settings;

    const enum ferry_exit status = load(arguments, path, &settings);
    if (status != FERRY_EXIT_PASS)
        return status;
    if (ferry_argument_given(arguments, "json"))
        return print_json(arguments, &settings);
    print_text(&settings);
    return FERRY_EXIT_PASS;
}

static const struct ferry_option options[] = {
    FERRY_BACKEND_OPTIONS,
    FERRY_SET_OPTION,
    {.name = "json", .help = "print one flat object, with sizes in bytes and times in seconds"},
    {0},
};

const struct ferry_cli_command ferry_config_command = {
    .name = "ferry config",
    .operands = "[FILE]",
    .summary = "print every setting in force, and where it came from",
    .description =
        "Prints every setting in force. Later sources win: the defaults, FILE, the FERRY_* "
        "environment, flags. The output is itself a settings file.\n"
        "FILE may be a settings file, an mpxyd.conf or a scenario. Options of "
        "mpxyd that have no effect are noted on standard error, each with the reason.",
    .examples = "ferry config\n"
                "ferry config /etc/mpxyd.conf --json\n"
                "FERRY_POOL_SIZE=64M ferry config --set segment_size=256K >ferry.conf",
    .options = options,
    .operands_most = 1,
    .run = config,
};
