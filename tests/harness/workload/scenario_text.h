/* Scenarios written out in a test. */
#ifndef FERRY_TESTS_HARNESS_WORKLOAD_SCENARIO_TEXT_H
#define FERRY_TESTS_HARNESS_WORKLOAD_SCENARIO_TEXT_H

#include "../../check.h"
#include "harness/scenario_file.h"

static inline void parse_scenario(const char *ini, struct ferry_scenario *scenario)
{
    struct ferry_text text = {0};
    struct ferry_error error;

    ferry_text_add(&text, ini);
    if (ferry_scenario_parse("the test's scenario", &text, NULL, scenario, &error))
        fail_msg("%s", error.message);
    ferry_text_free(&text);
}

#endif
