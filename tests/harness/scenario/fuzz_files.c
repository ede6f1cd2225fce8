/* Any bytes, as a scenario and as a settings file: each is refused with a message, or else is
 * written back as text that reads the same. */
#include <string.h>

#include "harness/scenario_file.h"
#include "settings/ini/settings_file.h"
#include "util/assert.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

/* Each is false if `input` is refused. */
static bool rewrite_scenario(const struct ferry_text *input, struct ferry_text *output,
                             struct ferry_error *error)
{
    struct ferry_scenario scenario;

    if (ferry_scenario_parse("input", input, NULL, &scenario, error))
        return false;
    ferry_scenario_write(&scenario, output);
    ferry_scenario_free(&scenario);
    return true;
}

static bool rewrite_settings(const struct ferry_text *input, struct ferry_text *output,
                             struct ferry_error *error)
{
    struct ferry_settings settings;
    struct ferry_text notes = {0};

    ferry_settings_init(&settings);
    const int status = ferry_settings_parse(&settings, "input", input, &notes, error);
    ferry_text_free(&notes);
    if (!status)
        ferry_settings_write(&settings, output);
    return !status;
}

static void check(bool (*rewrite)(const struct ferry_text *, struct ferry_text *,
                                  struct ferry_error *),
                  const struct ferry_text *input)
{
    struct ferry_text once = {0};
    struct ferry_text twice = {0};
    struct ferry_error error = {""};

    if (rewrite(input, &once, &error)) {
        const bool readable = rewrite(&once, &twice, &error);
        FERRY_ASSERT(readable);
        FERRY_ASSERT(strcmp(ferry_text_string(&once), ferry_text_string(&twice)) == 0);
    } else {
        FERRY_ASSERT(strncmp(error.message, "input:", strlen("input:")) == 0);
    }
    ferry_text_free(&once);
    ferry_text_free(&twice);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    struct ferry_text input = {0};

    ferry_text_add_bytes(&input, (const char *)bytes, length);
    check(rewrite_scenario, &input);
    check(rewrite_settings, &input);
    ferry_text_free(&input);
    return 0;
}
