#include "sim/fuzz/finding.h"

#include <string.h>

#include "harness/plan.h"
#include "harness/scenario_file.h"

uint64_t ferry_finding_operations(const struct ferry_scenario *scenario)
{
    struct ferry_plan plan;

    ferry_plan_init(&plan, scenario);
    return plan.count;
}

void ferry_finding_add_command(struct ferry_text *text, const char *path,
                               const struct ferry_runner *runner)
{
    ferry_text_add(text, path[0] == '-' ? "ferry run ./" : "ferry run ");
    ferry_text_add_shell_word(text, path);
    ferry_text_add(text, runner->flags);
}

static void add_lines(struct ferry_text *text, const char *prefix, const char *lines)
{
    while (*lines) {
        const size_t length = strcspn(lines, "\r\n");

        ferry_text_printf(text, "%s%.*s\n", prefix, (int)length, lines);
        lines += length + (lines[length] != '\0');
    }
}

void ferry_finding_tell(struct ferry_text *text, const struct ferry_finding *finding,
                        const char *explanation, const char *path,
                        const struct ferry_runner *runner)
{
    add_lines(text, "", finding->message);
    add_lines(text, "", explanation);
    ferry_text_add(text, "Replay it with: ");
    ferry_finding_add_command(text, path, runner);
    ferry_text_add(text, "\n");
}

void ferry_finding_write(const struct ferry_scenario *scenario, const char *explanation,
                         const char *path, const struct ferry_runner *runner,
                         struct ferry_text *text)
{
    struct ferry_text story = {0};

    ferry_finding_tell(&story, &scenario->finding, explanation, path, runner);
    ferry_scenario_write(scenario, text);
    ferry_text_add(text, "\n");
    add_lines(text, "; ", ferry_text_string(&story));
    text->failed |= story.failed;
    ferry_text_free(&story);
}
