#include <sys/eventfd.h>
#include <unistd.h>

#include "../check.h"
#include "os/clock.h"
#include "runtime/idle.h"

#define SPIN_NS UINT64_C(1000)
#define LONGEST_NS (FERRY_IDLE_STRETCH_MAX * SPIN_NS)

static void assert_spins_for(struct ferry_idle *idle, uint64_t from_ns, uint64_t spin_ns)
{
    assert_false(ferry_idle_should_arm(idle, from_ns + spin_ns - 1));
    assert_true(ferry_idle_should_arm(idle, from_ns + spin_ns));
}

static void test_short_sleeps_stretch_the_spin_and_a_long_one_restores_it(void **state)
{
    static const uint64_t stretches[] = {2, 4, 8, 8};
    struct ferry_idle idle;
    uint64_t now_ns = 5000;

    (void)state;
    ferry_idle_init(&idle, SPIN_NS);
    ferry_idle_reset(&idle, now_ns);
    assert_spins_for(&idle, now_ns, SPIN_NS);
    for (size_t i = 0; i < sizeof(stretches) / sizeof(stretches[0]); i++) {
        now_ns += LONGEST_NS - 1;
        ferry_idle_woken(&idle, now_ns);
        assert_spins_for(&idle, now_ns, stretches[i] * SPIN_NS);
    }
    now_ns += LONGEST_NS;
    ferry_idle_woken(&idle, now_ns);
    assert_spins_for(&idle, now_ns, SPIN_NS);
}

static void test_no_spin_is_never_stretched(void **state)
{
    struct ferry_idle idle;

    (void)state;
    ferry_idle_init(&idle, 0);
    ferry_idle_woken(&idle, 0);
    assert_true(ferry_idle_should_arm(&idle, 0));
}

static void test_readable_descriptor_starts_the_spin_anew(void **state)
{
    const int readable = eventfd(1, EFD_CLOEXEC);
    const uint64_t now_ns = ferry_clock_ns();
    struct ferry_idle idle;

    (void)state;
    assert_true(readable >= 0);
    ferry_idle_init(&idle, SPIN_NS);
    ferry_idle_watch(&idle, readable);
    assert_true(ferry_idle_should_arm(&idle, now_ns));
    ferry_idle_wait(&idle, now_ns, now_ns + 10 * FERRY_SECOND);
    assert_in_range(idle.active_ns, now_ns, ferry_clock_ns());
    assert_spins_for(&idle, idle.active_ns, SPIN_NS);
    close(readable);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_short_sleeps_stretch_the_spin_and_a_long_one_restores_it),
        cmocka_unit_test(test_no_spin_is_never_stretched),
        cmocka_unit_test(test_readable_descriptor_starts_the_spin_anew),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
