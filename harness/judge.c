#include "harness/judge.h"

#include <stdio.h>

#include "harness/plan.h"
#include "harness/scenario_keys.h"
#include "os/memory.h"

static uint32_t count_planned(const struct ferry_plan *plan, enum ferry_operation_fault fault)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < plan->fault_count; i++)
        count += plan->faults[i].fault == fault;
    return count;
}

static uint32_t count_on_cards(const struct ferry_scenario *scenario)
{
    uint32_t count = 0;

    for (uint32_t rank = 0; rank < ferry_scenario_ranks(scenario); rank++)
        count += ferry_scenario_role_of(scenario, rank) != FERRY_ROLE_HOST;
    return count;
}

static void judge_faults(const struct ferry_scenario *scenario, const struct ferry_plan *plan,
                         struct ferry_result *result)
{
    static const char on_card[] = "it needs a far or near rank, and work in flight";
    static const char in_flight[] = "it needs work in flight";
    static const char suitable[] = "no operation of the workload suits it";
    const struct ferry_faults *asked = &scenario->faults;
    const struct ferry_struck *struck = &result->struck;
    const struct {
        const char *key;
        uint32_t asked;
        uint32_t happened;
        const char *need;
    } faults[] = {
        {"link_breaks", asked->link_breaks, struck->link_breaks,
         "it needs work in flight on the fabric"},
        {"rank_stops", asked->rank_stops, struck->rank_stops, in_flight},
        {"rank_hangs", asked->rank_hangs, struck->rank_hangs, in_flight},
        {"rank_crashes", asked->rank_crashes, struck->rank_crashes, in_flight},
        {"proxy_crashes", asked->proxy_crashes, struck->proxy_crashes, on_card},
        {"proxy_stops", asked->proxy_stops, struck->proxy_stops, on_card},
        {"card_losses", asked->card_losses, struck->card_losses, on_card},
        {"device_losses", asked->device_losses, struck->device_losses, in_flight},
        {"garbage_ranks", asked->garbage_ranks, count_on_cards(scenario), on_card},
        {"deregistrations", asked->deregistrations, count_planned(plan, FERRY_OPERATION_DEREGISTER),
         suitable},
        {"disconnects", asked->disconnects, count_planned(plan, FERRY_OPERATION_DISCONNECT),
         suitable},
        {"bad_keys", asked->bad_keys, count_planned(plan, FERRY_OPERATION_BAD_KEY), suitable},
        {"short_receives", asked->short_receives,
         count_planned(plan, FERRY_OPERATION_SHORT_RECEIVE), suitable},
    };

    for (size_t i = 0; i < FERRY_COUNT_OF(faults) && !result->untested[0]; i++) {
        if (faults[i].asked && !faults[i].happened)
            (void)snprintf(result->untested, sizeof(result->untested),
                           "faults.%s is %u, and none happened: %s", faults[i].key, faults[i].asked,
                           faults[i].need);
    }
}

static const struct ferry_field *find_switched_off(const struct ferry_scenario *scenario)
{
    return scenario->schedule.policy == FERRY_POLICY_LISTED ? ferry_scenario_drawn_fault(scenario)
                                                            : NULL;
}

void ferry_judge_run(const struct ferry_scenario *scenario, struct ferry_result *result)
{
    const bool finding = scenario->finding.kind != FERRY_FINDING_NONE;
    const struct ferry_field *off = finding ? NULL : find_switched_off(scenario);
    struct ferry_plan plan;

    if (!ferry_result_passed(result))
        return;
    if (off) {
        (void)snprintf(result->untested, sizeof(result->untested),
                       "policy = listed switches faults.%s off; with any other policy, [faults] "
                       "and [order] both apply",
                       off->name);
    } else if (result->order.note[0] && !result->order.reached &&
               !(finding && result->order.begun)) {
        (void)snprintf(result->untested, sizeof(result->untested), "its order was not reached: %s",
                       result->order.note);
    } else if (!finding && !result->ops.posted) {
        ferry_string_copy(result->untested, sizeof(result->untested), "no operation was posted");
    } else if (!finding) {
        ferry_plan_init(&plan, scenario);
        judge_faults(scenario, &plan, result);
    }
}

bool ferry_judge_leftovers(const struct ferry_leftovers *left, char list[FERRY_REASON_SIZE])
{
    if (!(left->ranks | left->regions | left->channels | left->slices | left->receives_reserved |
          left->work_requests | left->packets))
        return false;
    (void)snprintf(list, FERRY_REASON_SIZE,
                   "%u ranks, %u regions, %u channels, %u slices, %u receives, %u work requests "
                   "and %u packets",
                   left->ranks, left->regions, left->channels, left->slices,
                   left->receives_reserved, left->work_requests, left->packets);
    return true;
}

/* Beyond this, thirty tries of a round trip all fail too often to be called a finding. */
bool ferry_judge_loss_is_heavy(const struct ferry_faults *faults)
{
    return faults->datagram_loss + faults->packet_corrupt > FERRY_CERTAIN / 100 * 35;
}
