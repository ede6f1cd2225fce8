#include "cli/inputs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/scenario_file.h"
#include "os/text.h"
#include "settings/ini/settings_file.h"
#include "settings/table.h"

static bool is_set(const struct ferry_argument *argument)
{
    return strcmp(argument->option->name, "set") == 0;
}

bool ferry_sets_machine(const char *assignment)
{
    char name[FERRY_NAME_SIZE];

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(assignment, "="), assignment);
    const char *trimmed = ferry_trim(name);
    return ferry_field_find(ferry_settings_table(), trimmed, NULL) &&
           !ferry_field_find(ferry_core_settings_table(), trimmed, NULL);
}

static int apply_flags(const struct ferry_arguments *arguments, bool machine_only,
                       struct ferry_settings *settings, struct ferry_error *error)
{
    const struct ferry_origin origin = {.source = FERRY_FROM_FLAG};

    for (uint32_t i = 0; i < arguments->given_count; i++) {
        const struct ferry_argument *argument = &arguments->given[i];
        const char *name = argument->option->name;
        const char *text = argument->text;
        int status = 0;

        if (argument->option->kind == FERRY_OPTION_SETTING) {
            status = ferry_settings_set(settings, name, text, origin, error);
        } else if (is_set(argument) && (!machine_only || ferry_sets_machine(text))) {
            if (ferry_string_starts_with(text, "proxy."))
                text += strlen("proxy.");
            status = ferry_settings_assign(settings, text, error);
        }
        if (status)
            return ferry_fail_within(error, status, "--%s", name);
    }
    return 0;
}

static enum ferry_exit conclude(const struct ferry_arguments *arguments, int status,
                                struct ferry_text *notes, const struct ferry_error *error)
{
    if (!status)
        ferry_command_note(arguments, notes);
    ferry_text_free(notes);
    return status ? ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error->message)
                  : FERRY_EXIT_PASS;
}

enum ferry_exit ferry_load_settings(const struct ferry_arguments *arguments, const char *path,
                                    struct ferry_settings *settings)
{
    struct ferry_text notes = {0};
    struct ferry_error error;

    ferry_settings_init(settings);
    if (!path)
        path = ferry_argument_text(arguments, "config");
    const bool refused = (path && ferry_settings_read_file(settings, path, &notes, &error)) ||
                         ferry_settings_read_environment(settings, &error) ||
                         apply_flags(arguments, false, settings, &error) ||
                         ferry_settings_check(settings, &error);
    return conclude(arguments, refused, &notes, &error);
}

int ferry_choose_fabric(const struct ferry_arguments *arguments, struct ferry_settings *settings,
                        struct ferry_error *error)
{
    const bool provider = ferry_argument_given(arguments, "provider");
    const bool device = ferry_argument_given(arguments, "device");
    const bool bus = ferry_argument_given(arguments, "bus");

    if (settings->fabric == FERRY_USE_ANY_FABRIC && provider)
        settings->fabric = FERRY_USE_OFI;
    if (settings->fabric == FERRY_USE_ANY_FABRIC)
        settings->fabric = device || bus ? FERRY_USE_VERBS : FERRY_USE_SIM;
    if (provider && settings->fabric != FERRY_USE_OFI)
        return ferry_fail(error, -EINVAL, "--provider goes with --fabric ofi");
    if (settings->fabric == FERRY_USE_SIM && (device || (bus && settings->bus == FERRY_USE_SCIF)))
        return ferry_fail(
            error, -EINVAL,
            "the simulator has its own adapter and bus; --%s goes with --fabric verbs or ofi",
            device ? "device" : "bus scif");
    return 0;
}

/* A finding replays as it was found: the environment may say where the devices are, but not which
 * fabric to use. The scenario has already dealt with the settings of the proxy. */
static int load_machine(const struct ferry_arguments *arguments,
                        const struct ferry_scenario *scenario, struct ferry_settings *settings,
                        struct ferry_error *error)
{
    const struct ferry_field_table table = ferry_settings_table();
    const bool finding = scenario->finding.kind != FERRY_FINDING_NONE;

    settings->core = scenario->proxy;
    for (size_t i = ferry_core_settings_table().count; i < table.count; i++) {
        if (finding && strcmp(table.fields[i].name, "fabric") == 0)
            continue;
        if (ferry_settings_read_variable(settings, &table.fields[i], error))
            return -EINVAL;
    }
    if (apply_flags(arguments, true, settings, error))
        return -EINVAL;
    return ferry_choose_fabric(arguments, settings, error);
}

enum ferry_exit ferry_load_scenario(const struct ferry_arguments *arguments, const char *path,
                                    struct ferry_scenario *scenario,
                                    struct ferry_settings *settings)
{
    const char *config_path = ferry_argument_text(arguments, "config");
    const char **sets = calloc(arguments->given_count + 1, sizeof(*sets));
    struct ferry_text notes = {0};
    struct ferry_error error;
    struct ferry_scenario_changes changes = {.config = settings,
                                             .origins = settings->origins,
                                             .environment = true,
                                             .sets = sets,
                                             .notes = &notes};

    memset(scenario, 0, sizeof(*scenario));
    if (!sets)
        return ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "out of memory");
    for (uint32_t i = 0; i < arguments->given_count; i++) {
        if (is_set(&arguments->given[i]) && !ferry_sets_machine(arguments->given[i].text))
            sets[changes.set_count++] = arguments->given[i].text;
    }
    ferry_settings_init(settings);
    const bool refused =
        (config_path && ferry_settings_read_file(settings, config_path, &notes, &error)) ||
        ferry_scenario_load(path, &changes, scenario, &error) ||
        load_machine(arguments, scenario, settings, &error);
    if (refused)
        ferry_scenario_free(scenario);
    free(sets);
    return conclude(arguments, refused, &notes, &error);
}
