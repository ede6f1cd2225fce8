/* Both conformance suites on the simulated devices, under every policy and quirk; and the fabric's
 * on the verbs backend, with every profile. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "sim/rig/rig.h"

enum {
    VARIANTS = 16,
    EVERY_SITE = FERRY_HCA_VIRTUAL_FUNCTION | FERRY_HCA_LIMITED_MEMBER | FERRY_HCA_ROCE_V1_ONLY |
                 FERRY_HCA_NO_ADDRESS_YET,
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

static void run_verbs_case(void **state)
{
    for (uint32_t variant = 0; variant < 2 * FERRY_HCA_PROFILE_COUNT; variant++) {
        struct ferry_case_result result;

        prepare(variant);
        rig.verbs.profile = &ferry_hca_profiles[variant % FERRY_HCA_PROFILE_COUNT];
        rig.verbs.habits = FERRY_HCA_TAIL_FIRST;
        rig.verbs.site = variant < FERRY_HCA_PROFILE_COUNT ? 0 : EVERY_SITE;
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
    const size_t size = ferry_fabric_suite_size();
    int failures = run_suite("fabric", size, ferry_fabric_suite_name, run_fabric_case);

    if (HAVE_VERBS)
        failures += run_suite("verbs", size, ferry_fabric_suite_name, run_verbs_case);
    failures += run_suite("bus", ferry_bus_suite_size(), ferry_bus_suite_name, run_bus_case);
    return failures != 0;
}
