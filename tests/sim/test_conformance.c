/* Both conformance suites on the simulated devices, under every policy and quirk. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "sim/rig/rig.h"

enum {
    VARIANTS = 16
};

static struct ferry_sim_rig rig;

static void prepare(uint32_t variant)
{
    ferry_sim_rig_init(&rig, variant, (enum ferry_sim_policy)((variant + variant / 4) % 4));
    rig.quirks = variant & FERRY_SIM_QUIRK_ALL;
    if (variant % 3 == 1) {
        rig.machine.odds.delay = FERRY_CERTAIN / 10;
        rig.machine.odds.refusal = FERRY_CERTAIN / 10;
    }
    if (variant % 5 == 2) {
        rig.limits.inline_size = 0;
        rig.limits.datagram_header = 0;
    }
}

static void judge(uint32_t variant, struct ferry_case_result *result)
{
    ferry_sim_rig_close(&rig, result);
    if (result->verdict == FERRY_CASE_FAILED ||
        (result->verdict == FERRY_CASE_SKIPPED && variant == 0))
        fail_msg("variant %u: %s", variant, result->message);
}

static void run_fabric_case(void **state)
{
    for (uint32_t variant = 0; variant < VARIANTS; variant++) {
        struct ferry_case_result result;

        prepare(variant);
        ferry_fabric_suite_run(*(const size_t *)*state, &rig.fabric_rig, &result);
        judge(variant, &result);
    }
}

static void run_bus_case(void **state)
{
    for (uint32_t variant = 0; variant < VARIANTS; variant++) {
        struct ferry_case_result result;

        prepare(variant);
        ferry_bus_suite_run(*(const size_t *)*state, &rig.bus_rig, &result);
        judge(variant, &result);
    }
}

static int run_suite(const char *name, size_t count, const char *(*name_of)(size_t index),
                     CMUnitTestFunction run)
{
    struct CMUnitTest tests[count];
    size_t indices[count];

    for (size_t i = 0; i < count; i++) {
        indices[i] = i;
        tests[i] = (struct CMUnitTest){name_of(i), run, NULL, NULL, &indices[i]};
    }
    return _cmocka_run_group_tests(name, tests, count, NULL, NULL);
}

int main(void)
{
    const int failures =
        run_suite("fabric", ferry_fabric_suite_size(), ferry_fabric_suite_name, run_fabric_case);

    return failures +
               run_suite("bus", ferry_bus_suite_size(), ferry_bus_suite_name, run_bus_case) !=
           0;
}
