/* Deregistration with work in flight. One end registers an operation's buffer as a region of its
 * own, and deregisters it soon after the post. From then on nobody may touch it. */
#include <errno.h>
#include <string.h>

#include "harness/workload/state.h"

enum {
    DELAY_SCALES = 8,
    RETRY_NS = 100000,
};

uint64_t workload_delay(const struct ferry_workload *workload, const struct step *step)
{
    const uint64_t bits = step->operation.bits;
    const uint64_t most =
        workload->plan->scenario->workload.late_by_ns >> choose(bits, CHOICE_SCALE, DELAY_SCALES);

    return workload->now_ns + most * choose(bits, CHOICE_DELAY, 1024) / 1024;
}

static void report_refusal(struct ferry_workload *workload, struct loan *loan, int error)
{
    workload_report(workload, VERDICT_SETUP_FAILURE, "registration", NULL, NULL,
                    "registering memory failed: %s", strerror(-error));
    loan->due_ns = workload->now_ns + RETRY_NS;
}

static void begin(struct ferry_workload *workload, struct lane *lane, enum end end)
{
    struct loan *loan = &lane->loan;
    const struct ferry_buffer span = workload_slot_span(lane, lane_step(lane, loan->index), end);
    const int error = ferry_client_register(workload->client, span.address, span.length,
                                            FERRY_ACCESS_ALL, &loan->region);

    if (error)
        report_refusal(workload, loan, error);
    else
        loan->state = LOAN_REGISTERING;
}

static void settle(struct ferry_workload *workload, struct link *link, struct loan *loan,
                   enum end end)
{
    const int state = ferry_region_state(loan->region);

    if (state == -EINPROGRESS)
        return;
    if (state) {
        report_refusal(workload, loan, state);
        ferry_client_deregister(workload->client, loan->region);
        loan->state = LOAN_REFUSED;
        return;
    }
    loan->state = LOAN_HELD;
    if (end == END_TARGET && link->state == LINK_OPEN) {
        workload_note(workload, link, NOTE_LOAN, 0);
        workload_target_progress(workload, link);
    }
}

/* Notes whether the bytes had arrived, and wipes them, so that any later touch shows. */
static void reclaim(struct ferry_workload *workload, struct link *link, struct lane *lane,
                    enum end end)
{
    struct loan *loan = &lane->loan;
    struct step *step = lane_step(lane, loan->index);

    if (!link->muted && (end == END_TARGET ||
                         (loan->index >= link->out.completed && loan->index < link->out.posted))) {
        if (workload_slot_holds(lane, loan->index, end))
            step->flags |= STEP_WHOLE;
        workload_slot_wipe(lane, step, end);
        step->flags |= STEP_UNTOUCHED;
    }
    loan->state = end == END_SOURCE ? LOAN_NONE : LOAN_RETURNED;
    if (end == END_TARGET)
        workload_target_progress(workload, link);
}

static bool is_over(const struct ferry_workload *workload, const struct link *link,
                    struct lane *lane, enum end end)
{
    struct loan *loan = &lane->loan;
    const struct step *step = lane_step(lane, loan->index);

    if (link->state != LINK_OPEN)
        return true;
    if (loan->state != LOAN_USED || (end == END_TARGET && step->operation.op == FERRY_OP_SEND &&
                                     link->in.receiving <= loan->index))
        return false;
    if (loan->due_ns == FERRY_NEVER)
        loan->due_ns = workload_delay(workload, step);
    return workload->now_ns >= loan->due_ns;
}

void workload_loan_advance(struct ferry_workload *workload, struct link *link, enum end end)
{
    struct lane *lane = end == END_SOURCE ? &link->out.lane : &link->in.lane;
    struct loan *loan = &lane->loan;

    if (loan->state == LOAN_WANTED && link->state == LINK_OPEN && workload->now_ns >= loan->due_ns)
        begin(workload, lane, end);
    if (loan->state == LOAN_REGISTERING)
        settle(workload, link, loan, end);
    if ((loan->state == LOAN_HELD || loan->state == LOAN_USED) &&
        is_over(workload, link, lane, end)) {
        ferry_client_deregister(workload->client, loan->region);
        loan->state = LOAN_RETURNING;
    }
    if ((loan->state == LOAN_REFUSED || loan->state == LOAN_RETURNING) &&
        ferry_region_state(loan->region) == -ENOENT) {
        ferry_client_forget(workload->client, loan->region);
        loan->region = NULL;
        if (loan->state == LOAN_REFUSED)
            loan->state = LOAN_WANTED;
        else
            reclaim(workload, link, lane, end);
        workload_schedule(workload, link);
    }
    if (loan->state == LOAN_WANTED && link->state == LINK_OPEN)
        workload_watch(workload, link, loan->due_ns);
    else if (loan->region)
        workload_watch(workload, link, loan->state == LOAN_USED ? loan->due_ns : FERRY_NEVER);
}
