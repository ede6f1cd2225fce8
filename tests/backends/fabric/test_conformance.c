/* The fabric conformance suite on a real backend. */
#include <stdlib.h>

#include "../../check.h"
#include "backend.h"

enum {
    CASES_MAX = 128
};

static struct ferry_fabric_rig *rig;

static void run_case(void **state)
{
    struct ferry_case_result result;

    ferry_fabric_suite_run(*(const size_t *)*state, rig, &result);
    if (result.verdict == FERRY_CASE_FAILED)
        fail_msg("%s", result.message);
    if (result.verdict == FERRY_CASE_SKIPPED) {
        print_message("%s\n", result.message);
        skip();
    }
}

int main(int argc, char **argv)
{
    static struct CMUnitTest tests[CASES_MAX];
    static size_t indices[CASES_MAX];
    const size_t count = ferry_fabric_suite_size();

    rig = backend_rig(argc, argv);
    if (count > CASES_MAX)
        abort();
    for (size_t i = 0; i < count; i++) {
        indices[i] = i;
        tests[i].name = ferry_fabric_suite_name(i);
        tests[i].test_func = run_case;
        tests[i].initial_state = &indices[i];
    }
    return _cmocka_run_group_tests("fabric conformance", tests, count, NULL, NULL) != 0;
}
