#include "tools/run/finding.h"

#include <string.h>

#include "harness/plan.h"
#include "harness/scenario_file.h"

enum {
    EXPLANATION_LINES = 24 /* In a file, so that all of it fits on two screens. */
};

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

void ferry_finding_tell(struct ferry_text *text, const struct ferry_finding *finding,
                        const char *explanation, const char *path,
                        const struct ferry_runner *runner)
{
    ferry_text_add_lines(text, "", finding->message);
    ferry_text_add_lines(text, "", explanation);
    ferry_text_add(text, "Replay it with: ");
    ferry_finding_add_command(text, path, runner);
    ferry_text_add(text, "\n");
}

static void add_start(struct ferry_text *text, const char *explanation)
{
    const char *end = explanation;

    for (uint32_t line = 0; line < EXPLANATION_LINES && strchr(end, '\n'); line++)
        end = strchr(end, '\n') + 1;
    ferry_text_add_bytes(text, explanation, (size_t)(end - explanation));
    ferry_text_add(text, strchr(end, '\n') ? "... and more, which a replay prints.\n" : end);
}

void ferry_finding_write(const struct ferry_scenario *scenario, const char *explanation,
                         const char *path, const struct ferry_runner *runner,
                         struct ferry_text *text)
{
    struct ferry_text start = {0};
    struct ferry_text story = {0};

    /* What a replay cannot be relied on to print again is kept whole. */
    if (runner->real || scenario->finding.kind == FERRY_FINDING_CRASH)
        ferry_text_add(&start, explanation);
    else
        add_start(&start, explanation);
    ferry_finding_tell(&story, &scenario->finding, ferry_text_string(&start), path, runner);
    ferry_scenario_write(scenario, text);
    ferry_text_add(text, "\n");
    ferry_text_add_lines(text, "; ", ferry_text_string(&story));
    text->failed |= story.failed;
    ferry_text_free(&story);
    ferry_text_free(&start);
}
