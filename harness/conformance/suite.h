/* What the conformance suites share: a case, its checks and its outcome.
 *
 * They use no test framework, because `ferry validate` runs them too. A failed check leaves the
 * case by longjmp, so a case keeps whatever must be released in a fixture that its suite owns. */
#ifndef FERRY_HARNESS_CONFORMANCE_SUITE_H
#define FERRY_HARNESS_CONFORMANCE_SUITE_H

#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>

enum ferry_case_verdict {
    FERRY_CASE_PASSED,
    FERRY_CASE_FAILED,
    FERRY_CASE_SKIPPED,
};

struct ferry_case_result {
    enum ferry_case_verdict verdict;
    char message[512]; /* Why it failed or was skipped. */
};

/* One run of one case. It is the first member of its suite's fixture. */
struct ferry_trial {
    struct ferry_case_result *result;
    jmp_buf escape;
};

struct ferry_case {
    const char *name;
    void (*run)(struct ferry_trial *trial);
};

/* A row of a table of cases, named after its function. */
/* clang-format off */
#define FERRY_CASE(function) {#function, function}
/* clang-format on */

/* Calls `step`, and returns whether it ran to its end. `trial->result` starts zeroed, as passed;
 * over several steps (set-up, case, tear-down) it keeps the first failure. */
bool ferry_trial_attempt(struct ferry_trial *trial, void (*step)(struct ferry_trial *trial));

void ferry_trial_fail(struct ferry_trial *trial, const char *file, int line, const char *format,
                      ...) __attribute__((noreturn, format(printf, 4, 5)));
void ferry_trial_skip(struct ferry_trial *trial, const char *reason) __attribute__((noreturn));
void ferry_trial_equal(struct ferry_trial *trial, const char *file, int line, const char *what,
                       int64_t actual, int64_t expected);

#define FERRY_FAIL(trial, ...) ferry_trial_fail(trial, __FILE__, __LINE__, __VA_ARGS__)
#define FERRY_REQUIRE(trial, condition) \
    ((condition) ? (void)0 : FERRY_FAIL(trial, "expected %s", #condition))
#define FERRY_REQUIRE_EQUAL(trial, actual, expected) \
    ferry_trial_equal(trial, __FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))

#endif
