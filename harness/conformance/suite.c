#include "harness/conformance/suite.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool ferry_trial_attempt(struct ferry_trial *trial, void (*step)(struct ferry_trial *trial))
{
    if (setjmp(trial->escape) != 0)
        return false;
    step(trial);
    return true;
}

void ferry_trial_fail(struct ferry_trial *trial, const char *file, int line, const char *format,
                      ...)
{
    struct ferry_case_result *result = trial->result;

    if (result->verdict != FERRY_CASE_FAILED) {
        const char *slash = strrchr(file, '/');
        const int used = snprintf(result->message, sizeof(result->message),
                                  "%.64s:%d: ", slash ? slash + 1 : file, line);
        va_list arguments;

        va_start(arguments, format);
        (void)vsnprintf(result->message + used, sizeof(result->message) - (size_t)used, format,
                        arguments);
        va_end(arguments);
        result->verdict = FERRY_CASE_FAILED;
    }
    longjmp(trial->escape, 1);
}

void ferry_trial_skip(struct ferry_trial *trial, const char *reason)
{
    struct ferry_case_result *result = trial->result;

    if (result->verdict == FERRY_CASE_PASSED) {
        (void)snprintf(result->message, sizeof(result->message), "%s", reason);
        result->verdict = FERRY_CASE_SKIPPED;
    }
    longjmp(trial->escape, 1);
}

void ferry_trial_equal(struct ferry_trial *trial, const char *file, int line, const char *what,
                       int64_t actual, int64_t expected)
{
    if (actual != expected)
        ferry_trial_fail(trial, file, line, "%s is %" PRId64 ", not %" PRId64, what, actual,
                         expected);
}
