#include "tools/stat/health.h"

#include <string.h>

#include "harness/output/json.h"

static void add_reason(struct ferry_text *reasons, const char *format, ...) FERRY_PRINTF(2, 3);
static void add_reason(struct ferry_text *reasons, const char *format, ...)
{
    va_list arguments;

    ferry_text_add(reasons, reasons->length ? "; " : "");
    va_start(arguments, format);
    ferry_text_vprintf(reasons, format, arguments);
    va_end(arguments);
}

/* A port that is down raises no error until something is sent, so an idle ferryd cannot tell. */
static void judge_adapters(const json_t *state, const struct ferry_topology *topology,
                           struct ferry_text *reasons)
{
    const json_t *adapters = json_object_get(state, "adapters");

    for (size_t i = 0; i < json_array_size(adapters); i++) {
        const json_t *adapter = json_array_get(adapters, i);
        const char *name = ferry_member_text(adapter, "name");
        const struct ferry_adapter_facts *facts =
            name[0] ? ferry_topology_adapter(topology, name) : NULL;

        if (ferry_member_flag(adapter, "lost"))
            add_reason(reasons, "the adapter %s was lost", name);
        else if (facts && !ferry_adapter_is_up(facts))
            add_reason(reasons, "the adapter %s has no active port", name);
    }
}

static void judge_cards(const struct ferry_topology *topology, struct ferry_text *reasons)
{
    for (uint32_t i = 0; i < topology->card_count; i++) {
        if (strcmp(topology->cards[i].state, "online") != 0)
            add_reason(reasons, "%s is '%s', not online", topology->cards[i].name,
                       topology->cards[i].state);
    }
}

bool ferry_stat_health(const json_t *state, const struct ferry_topology *topology,
                       struct ferry_text *line)
{
    const json_t *proxy = json_object_get(state, "proxy");
    const char *short_of = ferry_member_text(proxy, "short_of");
    struct ferry_text reasons = {0};

    judge_adapters(state, topology, &reasons);
    if (strcmp(ferry_member_text(proxy, "bus"), "scif") == 0)
        judge_cards(topology, &reasons);
    if (ferry_member_flag(proxy, "draining"))
        add_reason(&reasons, "it is draining");
    if (ferry_member_count(proxy, "overlaps"))
        add_reason(&reasons, "the checker found an overlap");
    if (short_of[0])
        add_reason(&reasons, "even a job alone ran out of %s", short_of);

    const bool fit = reasons.length == 0 && !reasons.failed;

    if (fit)
        ferry_text_printf(line, "ferryd ok: adapters %zu, jobs %zu, ranks %zu, links %zu\n",
                          ferry_member_size(state, "adapters"), ferry_member_size(state, "jobs"),
                          ferry_member_size(state, "ranks"), ferry_member_size(state, "links"));
    else
        ferry_text_printf(line, "ferryd unfit: %s\n", ferry_text_string(&reasons));
    ferry_text_free(&reasons);
    return fit;
}
