/* The conformance suite must fail a fabric that breaks the interface. Each test spoils one call of
 * a real backend, and runs the case that is meant to notice. */
#include "../../check.h"
#include "backend.h"
#include "os/clock.h"
#include "os/memory.h"
#include "util/bytes.h"

struct defect {
    const char *name;
    const char *caught_by;
    void (*spoil_wr)(struct ferry_wr *wr);
    void (*spoil_event)(struct ferry_fabric_event *event);
    bool never_raised;
    bool one_domain;
};

static struct ferry_fabric_rig *honest;
static const struct ferry_fabric_ops *honest_ops;
static struct ferry_fabric_ops spoiled_ops;
static const struct defect *defect;
static struct ferry_fabric *opened[2];
static struct ferry_domain *only_domain[2];

static void shorten(struct ferry_wr *wr)
{
    wr->length -= wr->length > 1;
}

static void lengthen(struct ferry_wr *wr)
{
    wr->length++;
}

static void signal_everything(struct ferry_wr *wr)
{
    wr->flags |= FERRY_WR_SIGNALLED;
}

static void narrow_immediate(struct ferry_wr *wr)
{
    wr->immediate &= 0xffffff;
}

static void hide_failure(struct ferry_fabric_event *event)
{
    event->status = FERRY_FABRIC_OK;
}

static void misname_immediate(struct ferry_fabric_event *event)
{
    event->qp_number += event->kind == FERRY_FABRIC_IMMEDIATE;
}

static void count_header(struct ferry_fabric_event *event)
{
    event->length += 40;
}

static const struct defect defects[] = {
    {"a short write", "a_completed_write_is_in_place_and_changed_nothing_else",
     .spoil_wr = shorten},
    {"a long read", "a_completed_read_is_in_place_and_changed_nothing_else", .spoil_wr = lengthen},
    {"unsignalled work that reports", "only_signalled_work_reports_and_frees_the_slots_before_it",
     .spoil_wr = signal_everything},
    {"a narrow immediate", "ids_and_immediates_keep_every_bit", .spoil_wr = narrow_immediate},
    {"a hidden failure", "a_wrong_key_is_refused", .spoil_event = hide_failure},
    {"an immediate on the wrong queue pair", "connections_made_together_are_not_mixed_up",
     .spoil_event = misname_immediate},
    {"a length with its header", "a_datagram_may_go_to_its_sender", .spoil_event = count_header},
    {"a lost wake-up", "either_end_of_a_connection_may_post_first", .never_raised = true},
    {"domains that share keys", "a_key_of_another_domain_is_refused", .one_domain = true},
};

static int spoiled_post(struct ferry_fabric *fabric, struct ferry_qp *qp,
                        const struct ferry_wr *wrs, uint32_t count)
{
    struct ferry_wr copies[64];

    count = ferry_min32(count, FERRY_COUNT_OF(copies));
    for (uint32_t i = 0; i < count; i++) {
        copies[i] = wrs[i];
        defect->spoil_wr(&copies[i]);
    }
    return honest_ops->post(fabric, qp, copies, count);
}

static uint32_t spoiled_poll(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                             uint32_t capacity)
{
    const uint32_t count = honest_ops->poll(fabric, events, capacity);

    for (uint32_t i = 0; i < count; i++)
        defect->spoil_event(&events[i]);
    return count;
}

static int remember_domain(struct ferry_fabric *fabric, struct ferry_domain **domain)
{
    const int result = honest_ops->domain_create(fabric, domain);

    if (!only_domain[fabric == opened[1]])
        only_domain[fabric == opened[1]] = *domain;
    return result;
}

static int register_in_first_domain(struct ferry_fabric *fabric, struct ferry_domain *domain,
                                    uint8_t *start, uint64_t length, uint32_t access,
                                    struct ferry_memory **memory)
{
    (void)domain;
    return honest_ops->memory_register(fabric, only_domain[fabric == opened[1]], start, length,
                                       access, memory);
}

static int open_spoiled(struct ferry_fabric_rig *rig, unsigned side, struct ferry_fabric **fabric,
                        struct ferry_error *error)
{
    const int result = honest->open(rig, side, fabric, error);

    assert_int_equal(result, 0);
    opened[side] = *fabric;
    only_domain[side] = NULL;
    honest_ops = (*fabric)->ops;
    spoiled_ops = *honest_ops;
    if (defect->spoil_wr)
        spoiled_ops.post = spoiled_post;
    if (defect->spoil_event)
        spoiled_ops.poll = spoiled_poll;
    if (defect->one_domain) {
        spoiled_ops.domain_create = remember_domain;
        spoiled_ops.memory_register = register_in_first_domain;
    }
    (*fabric)->ops = &spoiled_ops;
    return result;
}

static bool never(struct ferry_fabric_rig *rig, struct ferry_fabric *fabric)
{
    (void)rig;
    (void)fabric;
    return false;
}

/* So that a wait which is meant to be in vain is short. */
static uint64_t hasty_now_ns(struct ferry_fabric_rig *rig)
{
    (void)rig;
    return 20 * ferry_clock_ns();
}

static void test_defect_is_caught(void **state)
{
    struct ferry_fabric_rig rig = *honest;
    struct ferry_case_result result;
    size_t index = 0;

    defect = *state;
    rig.open = open_spoiled;
    if (defect->never_raised) {
        rig.raised = never;
        rig.now_ns = hasty_now_ns;
    }
    while (strcmp(ferry_fabric_suite_name(index), defect->caught_by) != 0)
        assert_true(++index < ferry_fabric_suite_size());
    ferry_fabric_suite_run(index, &rig, &result);
    print_message("%s\n", result.message);
    assert_int_equal(result.verdict, FERRY_CASE_FAILED);
}

int main(int argc, char **argv)
{
    struct CMUnitTest tests[FERRY_COUNT_OF(defects)];

    honest = backend_rig(argc, argv);
    for (size_t i = 0; i < FERRY_COUNT_OF(defects); i++)
        tests[i] = (struct CMUnitTest){.name = defects[i].name,
                                       .test_func = test_defect_is_caught,
                                       .initial_state = (void *)&defects[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
