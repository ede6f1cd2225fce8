#include "cli/validate/leader.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "os/clock.h"

#define CLEAR_LINE "\r\033[K"

const char *const ferry_part_names[FERRY_PART_COUNT] = {"conformance", "scenarios", "findings",
                                                        "pairs", "soak"};

bool ferry_leader_goes_on(const struct ferry_leader *leader)
{
    return !leader->halted && ferry_fleet_is_whole(&leader->fleet);
}

void ferry_leader_begin(struct ferry_leader *leader, const char *format, ...)
{
    char words[64];
    va_list arguments;

    leader->began_ns = ferry_clock_ns();
    if (!isatty(STDERR_FILENO))
        return;
    va_start(arguments, format);
    vsnprintf(words, sizeof(words), format, arguments);
    va_end(arguments);
    fprintf(stderr, CLEAR_LINE "%s", words);
}

void ferry_leader_record(struct ferry_leader *leader, const struct ferry_check *check)
{
    struct ferry_fleet *fleet = &leader->fleet;
    json_t *nodes = json_array();

    ferry_fleet_pump(fleet, false);
    const bool cut = !ferry_fleet_is_whole(fleet) && strcmp(check->verdict, "pass") != 0;
    const char *why = ferry_interruption ? "the job was interrupted" : "a node was lost";

    for (uint32_t i = 0; check->lineup && i < check->lineup->count; i++)
        json_array_append_new(nodes, json_integer(check->lineup->nodes[i]));
    json_t *entry = json_pack("{ss so so ss so so}", "part", check->part, "name",
                              ferry_json_string(check->name), "nodes", nodes, "verdict",
                              cut ? "stopped" : check->verdict, "message",
                              ferry_json_string(cut ? why : check->message), "wall_s",
                              ferry_json_seconds(ferry_clock_ns() - leader->began_ns));

    if (check->detail && *check->detail && !cut)
        json_object_set_new(entry, "detail", ferry_json_string(check->detail));
    if (check->run)
        json_object_set(entry, "run", check->run);
    ferry_fleet_record(fleet, "checks", entry);
    leader->halted |=
        strcmp(check->verdict, "unavailable") == 0 || ferry_member_size(fleet->report, "held");
}

static void check_all(struct ferry_leader *leader)
{
    const struct ferry_validation *validation = leader->validation;

    ferry_leader_begin(leader, "waiting for %u nodes", validation->seat.size);
    ferry_fleet_muster(&leader->fleet);
    if (ferry_leader_goes_on(leader))
        ferry_leader_survey(leader);
    if (validation->parts[FERRY_PART_CONFORMANCE])
        ferry_leader_check_conformance(leader);
    for (uint32_t i = 0; i < validation->subject_count && ferry_leader_goes_on(leader); i++)
        ferry_leader_check_subject(leader, &validation->subjects[i]);
    if (validation->parts[FERRY_PART_PAIRS] && ferry_leader_goes_on(leader))
        ferry_leader_check_pairs(leader);
    if (validation->parts[FERRY_PART_SOAK] && ferry_leader_goes_on(leader))
        ferry_leader_soak(leader);
    ferry_leader_begin(leader, "%s", "");
}

enum ferry_exit ferry_validation_lead(const struct ferry_validation *validation)
{
    struct ferry_leader leader = {.validation = validation};
    struct ferry_fleet *fleet = &leader.fleet;
    enum ferry_exit status = FERRY_EXIT_UNAVAILABLE;
    struct ferry_error error;

    if (ferry_fleet_open(fleet, validation, &error)) {
        fprintf(stderr, "ferry validate: %s\n", error.message);
    } else {
        check_all(&leader);
        ferry_fleet_pump(fleet, false);
        json_object_set_new(fleet->report, "interrupted", json_boolean(ferry_interruption));
        status = ferry_report_publish(fleet->report, &validation->outputs);
        while (ferry_member_size(fleet->report, "held") && ferry_fleet_is_whole(fleet))
            ferry_fleet_pump(fleet, true);
    }
    ferry_fleet_close(fleet, status);
    return status;
}
