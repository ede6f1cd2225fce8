/* The bus conformance suite on the shim: as it is, with DMA late and out of order, and through a
 * bus whose fences lie, which the suite must catch. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "harness/conformance/scif_rig.h"

static void run_case(void **state)
{
    struct ferry_scif_rig rig;
    struct ferry_case_result result;

    ferry_scif_rig_init(&rig, FERRY_SCIF_SHIM);
    ferry_bus_suite_run(*(const size_t *)*state, &rig.base, &result);
    if (result.verdict != FERRY_CASE_PASSED)
        fail_msg("%s", result.message);
}

static int run_suite(const char *name)
{
    const size_t count = ferry_bus_suite_size();
    struct CMUnitTest tests[count];
    size_t indices[count];

    for (size_t i = 0; i < count; i++) {
        indices[i] = i;
        tests[i] = (struct CMUnitTest){ferry_bus_suite_name(i), run_case, NULL, NULL, &indices[i]};
    }
    return _cmocka_run_group_tests(name, tests, count, NULL, NULL);
}

static struct ferry_scif_rig honest_rig;
static struct ferry_bus_ops lying_ops;
static uint64_t last_ticket;

static int note_ticket(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint64_t ticket)
{
    (void)bus;
    (void)endpoint;
    last_ticket = ticket;
    return 0;
}

static uint64_t pass_at_once(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    (void)bus;
    (void)endpoint;
    return last_ticket;
}

static int listen_and_lie(struct ferry_bus_rig *rig, struct ferry_bus **proxy,
                          struct ferry_error *error)
{
    assert_int_equal(honest_rig.base.listen(rig, proxy, error), 0);
    lying_ops = *(*proxy)->ops;
    lying_ops.fence = note_ticket;
    lying_ops.fenced = pass_at_once;
    (*proxy)->ops = &lying_ops;
    last_ticket = 0;
    return 0;
}

static void test_suite_catches_fences_that_do_not_wait(void **state)
{
    size_t failures = 0;

    (void)state;
    ferry_scif_rig_init(&honest_rig, FERRY_SCIF_SHIM);
    struct ferry_scif_rig rig = honest_rig;
    rig.base.listen = listen_and_lie;
    for (size_t i = 0; i < ferry_bus_suite_size(); i++) {
        struct ferry_case_result result;

        ferry_bus_suite_run(i, &rig.base, &result);
        failures += result.verdict == FERRY_CASE_FAILED;
    }
    assert_true(failures > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_suite_catches_fences_that_do_not_wait)};
    int failures = run_suite("shim");

    setenv("FERRY_SCIF_SEED", "1", 1);
    failures += run_suite("shim, reordering");
    return failures + cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
