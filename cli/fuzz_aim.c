#include "cli/fuzz_aim.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/inputs.h"

static bool is_option(const struct ferry_argument *argument, const char *name)
{
    return strcmp(argument->option->name, name) == 0;
}

/* The first `length` bytes of `text`, trimmed. */
static const char *cut_name(const char *text, size_t length, char name[FERRY_NAME_SIZE])
{
    snprintf(name, FERRY_NAME_SIZE, "%.*s", (int)length, text);
    return ferry_trim(name);
}

/* The key that a --set gives a value, or NULL. */
static const struct ferry_fuzz_key *key_set_by(const struct ferry_argument *argument)
{
    const char *equals = is_option(argument, "set") ? strchr(argument->text, '=') : NULL;
    char name[FERRY_NAME_SIZE];

    if (!equals)
        return NULL;
    return ferry_fuzz_key_find(cut_name(argument->text, (size_t)(equals - argument->text), name),
                               NULL);
}

/* A key, or a section for all of its keys. */
static int free_keys(const char *name, struct ferry_aim *aim, struct ferry_error *error)
{
    struct ferry_nearest nearest = {.typed = name};
    const struct ferry_fuzz_key *named = ferry_fuzz_key_find(name, &nearest);
    bool found = false;

    FERRY_EACH_KEY(key) {
        if (key == named || ferry_name_equal(name, ferry_section_name(key->section))) {
            aim->held.has[key->index] = false;
            found = true;
        }
    }
    if (found)
        return 0;
    ferry_nearest_fail(&nearest, "key", "`ferry help scenario` lists them all", error);
    return ferry_fail_within(error, -EINVAL, "--vary");
}

static int vary(const struct ferry_arguments *arguments, struct ferry_aim *aim,
                struct ferry_error *error)
{
    FERRY_EACH_KEY(key)
        aim->held.has[key->index] = true;
    for (uint32_t i = 0; i < arguments->given_count; i++) {
        const char *list = arguments->given[i].text;
        char name[FERRY_NAME_SIZE];

        for (bool more = is_option(&arguments->given[i], "vary"); more; more = *list++ == ',') {
            const size_t length = strcspn(list, ",");

            if (free_keys(cut_name(list, length, name), aim, error))
                return -EINVAL;
            list += length;
        }
    }
    /* What is set by name is held, even in a section that varies. */
    for (uint32_t i = 0; i < arguments->given_count; i++) {
        const struct ferry_fuzz_key *key = key_set_by(&arguments->given[i]);

        if (key)
            aim->held.has[key->index] = true;
    }
    return 0;
}

static int hold(const struct ferry_arguments *arguments, struct ferry_scenario *scenario,
                const struct ferry_settings *settings, struct ferry_aim *aim,
                struct ferry_error *error)
{
    const struct ferry_field *first_setting = ferry_section_keys(FERRY_SECTION_PROXY).fields;

    if (ferry_argument_given(arguments, "vary"))
        return ferry_fail(error, -EINVAL,
                          "--vary needs a SCENARIO: without one, every key that is not set varies");
    if (scenario->listed || scenario->order_count || scenario->override_count)
        return ferry_fail(error, -EINVAL,
                          "--set of a host, an operation or an order needs a SCENARIO");
    FERRY_EACH_KEY(key) {
        if (key->section == FERRY_SECTION_PROXY &&
            settings->origins[key->field - first_setting].source != FERRY_FROM_DEFAULT)
            aim->held.has[key->index] = true;
    }
    for (uint32_t i = 0; i < arguments->given_count; i++) {
        const struct ferry_fuzz_key *key = key_set_by(&arguments->given[i]);

        if (!key)
            continue;
        if (ferry_field_parse(key->field, strchr(arguments->given[i].text, '=') + 1,
                              ferry_key_object(key, scenario, 0), error))
            return ferry_fail_within(error, -EINVAL, "--set %s", arguments->given[i].text);
        aim->held.has[key->index] = true;
    }
    FERRY_EACH_KEY(key) {
        if (aim->held.has[key->index])
            aim->base = scenario;
    }
    return 0;
}

/* A value that is held need not suit the defaults of the keys that are drawn, so the scenario is
 * loaded and checked without those. */
static enum ferry_exit load_rest(const struct ferry_arguments *arguments,
                                 struct ferry_scenario *scenario, struct ferry_settings *settings)
{
    struct ferry_arguments rest = *arguments;

    rest.given = calloc(arguments->given_count + 1, sizeof(*rest.given));
    rest.given_count = 0;
    if (!rest.given)
        return ferry_command_fail(arguments, FERRY_EXIT_UNAVAILABLE, "out of memory");
    for (uint32_t i = 0; i < arguments->given_count; i++) {
        if (!key_set_by(&arguments->given[i]))
            rest.given[rest.given_count++] = arguments->given[i];
    }

    const enum ferry_exit status = ferry_load_scenario(&rest, NULL, scenario, settings);
    free(rest.given);
    return status;
}

enum ferry_exit ferry_load_aim(const struct ferry_arguments *arguments,
                               struct ferry_scenario *scenario, struct ferry_settings *settings,
                               struct ferry_aim *aim)
{
    const bool given = arguments->operand_count != 0;
    const enum ferry_exit status =
        given ? ferry_load_scenario(arguments, arguments->operands[0], scenario, settings)
              : load_rest(arguments, scenario, settings);
    struct ferry_error error;

    *aim = (struct ferry_aim){.base = given ? scenario : NULL, .given = given};
    if (status != FERRY_EXIT_PASS)
        return status;
    if (given ? vary(arguments, aim, &error) : hold(arguments, scenario, settings, aim, &error)) {
        ferry_scenario_free(scenario);
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    }
    return FERRY_EXIT_PASS;
}
