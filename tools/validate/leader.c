#include "tools/validate/leader.h"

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
    return !leader->halted && ferry_node_set_is_whole(&leader->node_set);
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
    struct ferry_node_set *node_set = &leader->node_set;
    json_t *nodes = json_array();

    ferry_node_set_pump(node_set, false);
    const bool cut = !ferry_node_set_is_whole(node_set) && strcmp(check->verdict, "pass") != 0;
    const char *why = ferry_interruption ? "the job was interrupted" : "a node was lost";

    for (uint32_t i = 0; check->placement && i < check->placement->count; i++)
        json_array_append_new(nodes, json_integer(check->placement->nodes[i]));
    json_t *entry = json_pack("{ss so so ss so so}", "part", check->part, "name",
                              ferry_json_string(check->name), "nodes", nodes, "verdict",
                              cut ? "stopped" : check->verdict, "message",
                              ferry_json_string(cut ? why : check->message), "wall_s",
                              ferry_json_seconds(ferry_clock_ns() - leader->began_ns));

    if (check->detail && *check->detail && !cut)
        json_object_set_new(entry, "detail", ferry_json_string(check->detail));
    if (check->run)
        json_object_set(entry, "run", check->run);
    ferry_node_set_record(node_set, "checks", entry);
    leader->halted |=
        strcmp(check->verdict, "unavailable") == 0 || ferry_member_size(node_set->report, "held");
}
