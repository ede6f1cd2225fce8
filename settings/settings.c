#include "settings/settings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "settings/table.h"

void ferry_settings_init(struct ferry_settings *settings)
{
    const struct ferry_field_table table = ferry_settings_table();

    memset(settings, 0, sizeof(*settings));
    for (size_t i = 0; i < table.count; i++)
        ferry_field_reset(&table.fields[i], settings);
    settings->core = ferry_config_default;
}

int ferry_settings_set(struct ferry_settings *settings, const char *name, const char *value,
                       struct ferry_origin origin, struct ferry_error *error)
{
    const struct ferry_field_table table = ferry_settings_table();
    struct ferry_nearest nearest = {.typed = name};
    const struct ferry_field *field = ferry_field_find(table, name, &nearest);

    if (!field)
        return ferry_nearest_fail(&nearest, "setting", "`ferry config` lists them all", error);
    if (ferry_field_parse(field, value, settings, error))
        return -EINVAL;
    settings->origins[field - table.fields] = origin;
    return 0;
}

int ferry_settings_assign(struct ferry_settings *settings, const char *assignment,
                          struct ferry_error *error)
{
    const struct ferry_origin origin = {.source = FERRY_FROM_FLAG};
    const char *equals = strchr(assignment, '=');
    char name[2 * FERRY_NAME_SIZE];

    if (!equals)
        return ferry_fail(error, -EINVAL, "'%.80s' is not of the form name=value", assignment);
    snprintf(name, sizeof(name), "%.*s", (int)(equals - assignment), assignment);
    return ferry_settings_set(settings, ferry_trim(name), equals + 1, origin, error);
}

void ferry_setting_variable(const struct ferry_field *field, char variable[FERRY_NAME_SIZE])
{
    snprintf(variable, FERRY_NAME_SIZE, "FERRY_%s", field->name);
    for (; *variable; variable++) {
        if (*variable >= 'a' && *variable <= 'z')
            *variable = (char)(*variable - 'a' + 'A');
    }
}

int ferry_settings_read_variable(struct ferry_settings *settings, const struct ferry_field *field,
                                 struct ferry_error *error)
{
    const struct ferry_origin origin = {.source = FERRY_FROM_ENVIRONMENT};
    char variable[FERRY_NAME_SIZE];

    ferry_setting_variable(field, variable);
    const char *value = getenv(variable);
    if (value && value[0] && ferry_settings_set(settings, field->name, value, origin, error))
        return ferry_fail_within(error, -EINVAL, "%s in the environment", variable);
    return 0;
}

int ferry_settings_read_environment(struct ferry_settings *settings, struct ferry_error *error)
{
    const struct ferry_field_table table = ferry_settings_table();
    struct ferry_settings changed = *settings;

    for (size_t i = 0; i < table.count; i++) {
        if (ferry_settings_read_variable(&changed, &table.fields[i], error))
            return -EINVAL;
    }
    *settings = changed;
    return 0;
}

void ferry_setting_describe_origin(const struct ferry_settings *settings,
                                   const struct ferry_field *field, struct ferry_text *text)
{
    const struct ferry_origin *origin = ferry_setting_origin(settings, field);
    char variable[FERRY_NAME_SIZE];

    switch (origin->source) {
    case FERRY_FROM_DEFAULT:
        ferry_text_add(text, "default");
        break;
    case FERRY_FROM_FILE:
        ferry_text_printf(text, "%s:%u", settings->file, origin->line);
        break;
    case FERRY_FROM_ENVIRONMENT:
        ferry_setting_variable(field, variable);
        ferry_text_printf(text, "environment %s", variable);
        break;
    case FERRY_FROM_FLAG:
        ferry_text_add(text, "flag");
        break;
    }
}

/* Says the core's objection with the values that it names, and their origins if they are known. */
static int check_core(const struct ferry_config *config, const struct ferry_settings *origins,
                      struct ferry_error *error)
{
    const struct ferry_field_table table = ferry_core_settings_table();
    const char *problem = ferry_config_problem(config);
    struct ferry_text values = {0};

    if (!problem)
        return 0;
    for (size_t i = 0; i < table.count; i++) {
        if (!ferry_field_mentioned(&table.fields[i], problem))
            continue;
        ferry_text_printf(&values, "%s%s = ", values.length ? "; " : "", table.fields[i].name);
        ferry_field_format(&table.fields[i], config, &values);
        if (origins) {
            ferry_text_add(&values, ", from ");
            ferry_setting_describe_origin(origins, &table.fields[i], &values);
        }
    }
    ferry_fail(error, -EINVAL, "%s (%s)", problem, ferry_text_string(&values));
    ferry_text_free(&values);
    return -EINVAL;
}

int ferry_config_check(const struct ferry_config *config, struct ferry_error *error)
{
    return check_core(config, NULL, error);
}

int ferry_settings_check(const struct ferry_settings *settings, struct ferry_error *error)
{
    return check_core(&settings->core, settings, error);
}

static void write_line(const struct ferry_field *field, const struct ferry_settings *settings,
                       struct ferry_text *text)
{
    ferry_text_printf(text, "%s=", field->name);
    ferry_field_format(field, settings, text);
    ferry_text_add(text, "\n");
}

void ferry_settings_write(const struct ferry_settings *settings, struct ferry_text *text)
{
    const struct ferry_field_table table = ferry_settings_table();

    for (size_t i = 0; i < table.count; i++)
        write_line(&table.fields[i], settings, text);
}

void ferry_settings_export(const struct ferry_settings *settings, struct ferry_text *text)
{
    const struct ferry_field_table table = ferry_settings_table();
    const size_t core_count = ferry_core_settings_table().count;
    struct ferry_settings defaults;

    ferry_settings_init(&defaults);
    for (size_t i = 0; i < table.count; i++) {
        if (i < core_count || settings->origins[i].source != FERRY_FROM_DEFAULT ||
            !ferry_field_equal(&table.fields[i], settings, &defaults))
            write_line(&table.fields[i], settings, text);
    }
}

enum ferry_source ferry_settings_source(const struct ferry_settings *settings, const char *name)
{
    return ferry_setting_origin(settings, ferry_field_find(ferry_settings_table(), name, NULL))
        ->source;
}
