/* When exchanges are next looked at. */
#include "harness/workload/state.h"

enum {
    DELAY_SCALES = 8
};

void workload_schedule_peer(struct ferry_workload *workload, uint32_t peer)
{
    for (struct exchange *exchange = workload_first_exchange(workload, peer); exchange;
         exchange = workload_next_exchange(workload, exchange))
        workload_schedule(workload, exchange);
}

void workload_schedule_stopped(struct ferry_workload *workload)
{
    if (!workload->stopped_exchanges || !workload_only_stopped_left(workload))
        return;
    for (uint32_t i = 0; i < workload->exchange_count; i++) {
        if (workload->exchanges[i].state != EXCHANGE_CLOSED)
            workload_schedule(workload, &workload->exchanges[i]);
    }
}

void workload_stop_taking_turns(struct ferry_workload *workload, const struct exchange *exchange)
{
    if (workload->takes_turns)
        workload_schedule_peer(workload, exchange->peer);
    workload->takes_turns = false;
}

uint64_t workload_delay(const struct ferry_workload *workload, const struct step *step)
{
    const uint64_t bits = step->operation.bits;
    const uint64_t most =
        workload->plan->scenario->workload.late_by_ns >> choose(bits, CHOICE_SCALE, DELAY_SCALES);

    return workload->now_ns + most * choose(bits, CHOICE_DELAY, 1024) / 1024;
}
