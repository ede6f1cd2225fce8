#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/shrink/distributions.h"
#include "tools/shrink/edits.h"

#define GONE UINT32_MAX

enum {
    MERGED_RANKS_MAX = 16 /* Among more, there are too many pairs to try. */
};

/* The new number of each rank and host, or GONE. */
struct renumbering {
    uint32_t ranks[FERRY_RANKS_MAX];
    uint32_t hosts[FERRY_HOSTS_MAX];
};

/* Names are words joined by '.' and '-', of which rankR, rR and proxyH name an actor. */
static bool rename_word(const struct renumbering *renumbering, const char *word, size_t length,
                        struct ferry_text *name)
{
    const size_t letters = strcspn(word, "0123456789.-");
    const bool rank = (letters == 1 || letters == 4) && strncmp(word, "rank", letters) == 0;
    const bool proxy = letters == 5 && strncmp(word, "proxy", letters) == 0;

    if (letters == length || (!rank && !proxy)) {
        ferry_text_add_bytes(name, word, length);
        return true;
    }
    const unsigned long old = strtoul(word + letters, NULL, 10);
    if (old >= (rank ? FERRY_RANKS_MAX : FERRY_HOSTS_MAX))
        return false;

    const uint32_t number = rank ? renumbering->ranks[old] : renumbering->hosts[old];
    ferry_text_printf(name, "%.*s%u", (int)letters, word, number);
    return number != GONE;
}

static bool rename_departure(const struct renumbering *renumbering,
                             struct ferry_departure *departure)
{
    struct ferry_text name = {0};
    bool kept = true;

    for (const char *word = departure->name; *word && kept;) {
        const size_t length = strcspn(word, ".-");

        kept = rename_word(renumbering, word, length, &name);
        word += length;
        if (*word)
            ferry_text_add_bytes(&name, word++, 1);
    }
    kept = kept && !name.failed &&
           ferry_string_copy(departure->name, sizeof(departure->name), ferry_text_string(&name));
    ferry_text_free(&name);
    return kept;
}

static void renumber(struct ferry_scenario *scenario, const struct renumbering *renumbering)
{
    uint32_t kept = 0;

    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        scenario->operations[i].from = renumbering->ranks[scenario->operations[i].from];
        scenario->operations[i].to = renumbering->ranks[scenario->operations[i].to];
    }
    for (uint32_t i = 0; i < scenario->order_count; i++) {
        if (rename_departure(renumbering, &scenario->order[i]))
            scenario->order[kept++] = scenario->order[i];
    }
    scenario->order_count = kept;
    kept = 0;
    for (uint32_t i = 0; i < scenario->override_count; i++) {
        scenario->overrides[i].host = renumbering->hosts[scenario->overrides[i].host];
        if (scenario->overrides[i].host != GONE)
            scenario->overrides[kept++] = scenario->overrides[i];
    }
    scenario->override_count = kept;
}

static void find_busy(const struct ferry_scenario *scenario, bool busy[FERRY_RANKS_MAX])
{
    memset(busy, 0, ferry_scenario_ranks(scenario) * sizeof(*busy));
    for (uint32_t i = 0; i < scenario->operation_count; i++)
        busy[scenario->operations[i].from] = busy[scenario->operations[i].to] = true;
    if (scenario->operation_count == 0)
        busy[0] = busy[ferry_scenario_ranks(scenario) - 1] = true;
}

/* Hosts with no busy rank go, and the others keep as many places as the fullest needs. */
static enum ferry_edit drop_idle(struct ferry_scenario *scenario)
{
    const struct ferry_cluster old = scenario->cluster;
    struct ferry_cluster next = {.role = FERRY_CLUSTER_FAR, .jobs = old.jobs};
    uint32_t filled[FERRY_HOSTS_MAX] = {0};
    struct renumbering renumbering;
    bool busy[FERRY_RANKS_MAX];

    memset(&renumbering, 0xff, sizeof(renumbering));
    find_busy(scenario, busy);
    for (uint32_t rank = 0; rank < ferry_scenario_ranks(scenario); rank++) {
        const uint32_t host = ferry_scenario_host_of(scenario, rank);

        if (!busy[rank])
            continue;
        if (filled[host] == 0)
            renumbering.hosts[host] = next.hosts++;
        renumbering.ranks[rank] = filled[host]++;
        if (filled[host] > next.ranks_per_host)
            next.ranks_per_host = filled[host];
    }
    if ((next.hosts == old.hosts && next.ranks_per_host == old.ranks_per_host) ||
        next.hosts * next.ranks_per_host > FERRY_ROLES_MAX)
        return FERRY_EDIT_SKIPPED;
    next.cards_per_host = ferry_least(old.cards_per_host, next.ranks_per_host);

    for (uint32_t rank = 0; rank < ferry_scenario_ranks(scenario); rank++) {
        if (!busy[rank])
            continue;
        renumbering.ranks[rank] +=
            renumbering.hosts[ferry_scenario_host_of(scenario, rank)] * next.ranks_per_host;
        next.roles[renumbering.ranks[rank]] = (uint8_t)ferry_scenario_role_of(scenario, rank);
        if (next.roles[renumbering.ranks[rank]] != FERRY_CLUSTER_FAR)
            next.role_count = next.hosts * next.ranks_per_host;
    }
    renumber(scenario, &renumbering);
    scenario->cluster = next;
    return FERRY_EDIT_MADE;
}

static enum ferry_edit merge(struct ferry_scenario *scenario, uint32_t leaver, uint32_t heir)
{
    bool busy[FERRY_RANKS_MAX];

    find_busy(scenario, busy);
    if (leaver == heir || !busy[leaver] || !busy[heir] || scenario->operation_count == 0)
        return FERRY_EDIT_SKIPPED;
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        struct ferry_scenario_operation *operation = &scenario->operations[i];

        operation->from = operation->from == leaver ? heir : operation->from;
        operation->to = operation->to == leaver ? heir : operation->to;
        if (operation->from == operation->to)
            return FERRY_EDIT_SKIPPED;
    }
    return FERRY_EDIT_MADE;
}

static enum ferry_edit make_far(struct ferry_scenario *scenario, uint32_t chosen)
{
    struct ferry_cluster *cluster = &scenario->cluster;
    const uint32_t ranks = ferry_scenario_ranks(scenario);
    const bool changes = ferry_scenario_role_of(scenario, chosen) != FERRY_ROLE_FAR;
    bool all_far = true;

    for (uint32_t rank = 0; rank < ranks; rank++) {
        cluster->roles[rank] =
            (uint8_t)(rank == chosen ? FERRY_ROLE_FAR : ferry_scenario_role_of(scenario, rank));
        all_far = all_far && cluster->roles[rank] == FERRY_CLUSTER_FAR;
    }
    const bool tidies = all_far && cluster->role_count;
    cluster->role = FERRY_CLUSTER_FAR;
    cluster->role_count = all_far ? 0 : ranks;
    return changes || tidies ? FERRY_EDIT_MADE : FERRY_EDIT_SKIPPED;
}

static enum ferry_edit drop_cards(struct ferry_scenario *scenario)
{
    if (scenario->cluster.cards_per_host == 1)
        return FERRY_EDIT_SKIPPED;
    scenario->cluster.cards_per_host /= 2;
    return FERRY_EDIT_MADE;
}

enum ferry_edit ferry_edit_ranks(struct ferry_scenario *scenario, uint32_t number)
{
    const uint32_t ranks = ferry_scenario_ranks(scenario);
    const uint32_t pairs = ranks <= MERGED_RANKS_MAX ? ranks * ranks : 0;

    if (!scenario->listed)
        return FERRY_EDIT_ENDED;
    if (number-- == 0) {
        const bool several = scenario->cluster.jobs > 1;

        scenario->cluster.jobs = 1;
        return several ? FERRY_EDIT_MADE : FERRY_EDIT_SKIPPED;
    }
    if (number < pairs)
        return merge(scenario, ranks - 1 - number / ranks, number % ranks);
    number -= pairs;
    if (number-- == 0)
        return drop_idle(scenario);
    if (number-- == 0)
        return drop_cards(scenario);
    if (number >= ranks || ranks > FERRY_ROLES_MAX)
        return FERRY_EDIT_ENDED;
    return make_far(scenario, number);
}
