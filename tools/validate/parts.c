/* The order in which node 0 carries out the parts of a validation. */
#include <stdio.h>

#include "tools/validate/leader.h"

static void check_all(struct ferry_leader *leader)
{
    const struct ferry_validation *validation = leader->validation;

    ferry_leader_begin(leader, "waiting for %u nodes", validation->seat.size);
    ferry_node_set_muster(&leader->node_set);
    if (ferry_leader_goes_on(leader))
        ferry_leader_survey(leader);
    if (validation->parts[FERRY_PART_CONFORMANCE])
        ferry_leader_check_conformance(leader);
    for (uint32_t i = 0; i < validation->subject_count && ferry_leader_goes_on(leader); i++)
        ferry_leader_check_subject(leader, &validation->subjects[i]);
    for (enum ferry_part part = FERRY_PART_SCENARIOS; part <= FERRY_PART_FINDINGS; part++) {
        if (validation->parts[part] && ferry_leader_goes_on(leader))
            ferry_leader_check_part_was_tested(leader, part);
    }
    if (validation->parts[FERRY_PART_PAIRS] && ferry_leader_goes_on(leader))
        ferry_leader_check_pairs(leader);
    if (validation->parts[FERRY_PART_SOAK] && ferry_leader_goes_on(leader))
        ferry_leader_soak(leader);
    ferry_leader_begin(leader, "%s", "");
}

enum ferry_exit ferry_validation_lead(const struct ferry_validation *validation)
{
    struct ferry_leader leader = {.validation = validation};
    struct ferry_node_set *node_set = &leader.node_set;
    enum ferry_exit status = FERRY_EXIT_UNAVAILABLE;
    struct ferry_error error;

    if (ferry_node_set_open(node_set, validation, &error)) {
        fprintf(stderr, "ferry validate: %s\n", error.message);
    } else {
        check_all(&leader);
        ferry_node_set_pump(node_set, false);
        json_object_set_new(node_set->report, "interrupted", json_boolean(ferry_interruption));
        status = ferry_report_publish(node_set->report, &validation->outputs);
        while (ferry_member_size(node_set->report, "held") && ferry_node_set_is_whole(node_set))
            ferry_node_set_pump(node_set, true);
    }
    ferry_node_set_close(node_set, status);
    return status;
}
