#include "harness/result.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *const ferry_finding_kind_names[FERRY_FINDING_KIND_COUNT + 1] = {
    "none", "overlap", "corruption", "completion", "stall", "leak", "misuse", "crash", NULL,
};

const char *ferry_result_verdict(const struct ferry_result *result)
{
    if (!ferry_result_passed(result))
        return "finding";
    return result->untested[0] ? "untested" : "pass";
}

bool ferry_finding_report(struct ferry_finding *finding, enum ferry_finding_kind kind,
                          const char *checker, const char *format, ...)
{
    va_list arguments;

    if (finding->kind != FERRY_FINDING_NONE)
        return false;
    finding->kind = kind;
    ferry_string_copy(finding->checker, sizeof(finding->checker), checker);
    va_start(arguments, format);
    vsnprintf(finding->message, sizeof(finding->message), format, arguments);
    va_end(arguments);
    return true;
}

void ferry_result_count(struct ferry_result *result, const uint64_t *counters,
                        const uint64_t *marks)
{
    for (size_t i = 0; i < FERRY_COUNTER_COUNT; i++)
        result->counters[i] += counters[i];
    for (size_t i = 0; i < FERRY_MARK_COUNT; i++)
        result->marks[i] += marks[i];
}

void ferry_result_name_backend(struct ferry_result *result, const char *fabric, const char *device,
                               const char *bus)
{
    ferry_string_copy(result->fabric, sizeof(result->fabric), fabric);
    ferry_string_copy(result->device, sizeof(result->device), device);
    ferry_string_copy(result->bus, sizeof(result->bus), bus);
}

void ferry_result_free(struct ferry_result *result)
{
    ferry_text_free(&result->explanation);
    memset(result, 0, sizeof(*result));
}
