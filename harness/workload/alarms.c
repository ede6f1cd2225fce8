/* Exchanges that wait for a time, in a binary heap, so that a step does not look at them all. */
#include "harness/workload/state.h"

static void put(struct ferry_workload *workload, uint32_t place, struct alarm alarm)
{
    workload->alarms[place] = alarm;
    alarm.exchange->out.stream.extras->alarm = place + 1;
}

void workload_alarm_set(struct ferry_workload *workload, struct exchange *exchange, uint64_t due_ns)
{
    const struct alarm *alarms = workload->alarms;
    const uint32_t known = exchange->out.stream.extras->alarm;

    if (known && alarms[known - 1].due_ns <= due_ns)
        return;
    uint32_t place = known ? known - 1 : workload->alarm_count++;

    for (; place && alarms[(place - 1) / 2].due_ns > due_ns; place = (place - 1) / 2)
        put(workload, place, alarms[(place - 1) / 2]);
    put(workload, place, (struct alarm){due_ns, exchange});
}

static struct exchange *pop(struct ferry_workload *workload)
{
    const struct alarm *alarms = workload->alarms;
    struct exchange *first = alarms[0].exchange;
    const uint32_t count = --workload->alarm_count;
    uint32_t place = 0;

    for (uint32_t child = 1; child < count; child = 2 * place + 1) {
        child += child + 1 < count && alarms[child + 1].due_ns < alarms[child].due_ns;
        if (alarms[count].due_ns <= alarms[child].due_ns)
            break;
        put(workload, place, alarms[child]);
        place = child;
    }
    put(workload, place, alarms[count]);
    first->out.stream.extras->alarm = 0;
    return first;
}

void workload_alarms_ring(struct ferry_workload *workload)
{
    while (workload->alarm_count && workload->alarms[0].due_ns <= workload->now_ns)
        ferry_list_append(&workload->due, &pop(workload)->due);
}
