/* What the seed and [faults] make the adapters do. */
#include "tools/exec/session.h"

enum {
    LONGEST_DELAY_NS = 2000000,
    /* Real processes post far more slowly than simulated ones, so their bursts are this long. */
    BURST_NS = 1 << 20,
    BURSTS_EVERY = 4,       /* Seeds. */
    HEAD_LATE_NS = 5000000, /* Long enough for a process to see the tail alone. */
    LONG_SOURCE_LATE_NS = 500000,
    /* A counted fault strikes within so many posts, early ones being the likeliest. */
    STRIKE_WITHIN_BITS = 7,
    STREAM_LINK = 1,
    STREAM_DEVICE = 2,
};

static void stretch(struct ferry_sim_machine *machine, const struct ferry_sim_subject *subject,
                    struct ferry_sim_decision *decision)
{
    const struct ferry_exec_options *options = exec_process_of(subject->process)->session->options;

    if (subject->action != FERRY_SIM_DO_WORK)
        return;
    if (options->seed % BURSTS_EVERY == 0)
        decision->late += (uint32_t)-ferry_sim_now(machine) % BURST_NS;
    if (subject->copy && subject->copy->length > FERRY_VERBS_RECHECK_MAX)
        decision->late += LONG_SOURCE_LATE_NS;
    if (decision->tail_first && (options->profile.habits & FERRY_HCA_TAIL_FIRST))
        decision->late += HEAD_LATE_NS;
}

void exec_faults_init(struct exec_session *session)
{
    const struct ferry_faults *faults = &session->options->faults;

    session->machine.odds = (struct ferry_sim_odds){.policy = FERRY_SIM_UNIFORM,
                                                    .longest_delay_ns = LONGEST_DELAY_NS,
                                                    .delay = faults->delay,
                                                    .refusal = faults->post_fail,
                                                    .loss = faults->datagram_loss,
                                                    .duplicate = faults->datagram_duplicate,
                                                    .device_failure = faults->registration_fail};
    session->machine.watcher.decide = stretch;
}

static uint64_t draw_post(const struct exec_process *process, uint64_t stream, uint32_t index)
{
    struct ferry_random random = ferry_random_stream(process->session->options->seed,
                                                     stream << 32 | process->sim.number, index);
    const uint32_t bits = ferry_random_below(&random, STRIKE_WITHIN_BITS + 1);

    return 1 + ferry_random_below(&random, 1U << bits);
}

void exec_faults_aim(struct exec_object *qp)
{
    struct exec_process *process = qp->context->process;

    qp->qp.breaks_in = draw_post(process, STREAM_LINK, process->queue_pairs++);
}

bool exec_faults_strike(struct exec_object *qp)
{
    struct exec_process *process = qp->context->process;
    struct exec_session *session = process->session;
    const struct ferry_faults *faults = &session->options->faults;
    struct ferry_struck *struck = &session->outcome->struck;
    struct ferry_hca *adapter = session->adapters[qp->context->adapter_index];

    process->posted++;
    if (struck->link_breaks < faults->link_breaks && qp->qp.breaks_in && !--qp->qp.breaks_in)
        struck->link_breaks += ferry_hca_cut(adapter, qp->qp.number, process->posted % 2);
    if (struck->device_losses == faults->device_losses ||
        process->posted != draw_post(process, STREAM_DEVICE, 0))
        return false;
    struck->device_losses++;
    ferry_hca_lose(adapter);
    return true;
}
