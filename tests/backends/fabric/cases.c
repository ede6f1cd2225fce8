#include "cases.h"

#include <stdlib.h>

#include "../../check.h"

enum {
    CASES_MAX = 16
};

static struct ferry_fabric_rig *chosen_rig;

static void run_case(void **state)
{
    struct ferry_case_result result;

    ferry_fabric_case_run(*state, chosen_rig, true, &result);
    if (result.verdict != FERRY_CASE_PASSED)
        fail_msg("%s", result.message);
}

int cases_run(const struct ferry_case *cases, struct ferry_fabric_rig *rig, int argc, char **argv)
{
    static struct CMUnitTest tests[CASES_MAX];
    static struct ferry_case rows[CASES_MAX];
    size_t count = 0;

    chosen_rig = rig;
    ferry_fabric_rig_use_real_time(rig);
    for (; cases[count].name; count++) {
        if (count == CASES_MAX)
            abort();
        rows[count] = cases[count];
        tests[count] = (struct CMUnitTest){
            .name = rows[count].name, .test_func = run_case, .initial_state = &rows[count]};
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return _cmocka_run_group_tests(argv[0], tests, count, NULL, NULL) != 0;
}
