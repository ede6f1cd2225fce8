/* The report as text and as JUnit, and the phrases of all its views. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/output/junit.h"
#include "os/clock.h"
#include "os/memory.h"
#include "tools/validate/report.h"

enum {
    MATRIX_NODES_MAX = 12, /* More do not fit a terminal. */
    NODES_NAMED_MAX = 8,
    SLOW_PAIRS_SHOWN = 32,
};

FERRY_PRINTF(2, 3) static void extend(struct ferry_phrase *phrase, const char *format, ...)
{
    const size_t used = strlen(phrase->text);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(phrase->text + used, sizeof(phrase->text) - used, format, arguments);
    va_end(arguments);
}

struct ferry_phrase ferry_report_node_name(const json_t *report, uint64_t node)
{
    const char *host = ferry_member_text(ferry_report_node(report, (uint32_t)node), "host");
    struct ferry_phrase name = {""};

    extend(&name, "node %" PRIu64, node);
    if (*host)
        extend(&name, " (%s)", host);
    return name;
}

struct ferry_phrase ferry_report_check_title(const json_t *check)
{
    const size_t count = ferry_member_size(check, "nodes");
    struct ferry_phrase title = {""};

    extend(&title, "%s", ferry_member_text(check, "name"));
    if (count)
        extend(&title, count == 1 ? " on node" : " on nodes");
    for (size_t i = 0; i < count && i < NODES_NAMED_MAX; i++)
        extend(&title, "%s %d", i ? "," : "",
               (int)json_integer_value(ferry_member_item(check, "nodes", i)));
    if (count > NODES_NAMED_MAX)
        extend(&title, " and %zu more", count - NODES_NAMED_MAX);
    return title;
}

struct ferry_phrase ferry_report_fabric(const json_t *node)
{
    const json_t *fabric = json_object_get(node, "fabric");
    struct ferry_phrase phrase = {""};

    if (json_object_get(fabric, "name"))
        extend(&phrase, "%s %s (%s)", ferry_member_text(fabric, "name"),
               ferry_member_text(fabric, "device"), ferry_member_text(fabric, "kind"));
    else
        extend(&phrase, "no fabric");
    return phrase;
}

struct ferry_phrase ferry_report_bus(const json_t *node)
{
    const json_t *bus = json_object_get(node, "bus");
    struct ferry_phrase phrase = {""};

    if (ferry_member_flag(bus, "hardware"))
        extend(&phrase, "real SCIF (cards: %" PRIu64 ")", ferry_member_count(bus, "cards"));
    else
        extend(&phrase, json_object_get(bus, "name") ? "emulated SCIF" : "no SCIF");
    return phrase;
}

static struct ferry_phrase speed_of(const json_t *pair)
{
    const double megabytes = ferry_member_real(pair, "bytes_per_s") / 1e6;
    struct ferry_phrase phrase = {""};

    extend(&phrase, "%.*f MB/s, %.1f us", megabytes < 10 ? 2 : 0, megabytes,
           ferry_member_real(pair, "latency_ns") / 1e3);
    return phrase;
}

static bool is_worse(const json_t *pair, const json_t *other)
{
    const int flags = ferry_member_flag(pair, "slow") + ferry_member_flag(pair, "past_limit");
    const int others = ferry_member_flag(other, "slow") + ferry_member_flag(other, "past_limit");

    if (!other || flags != others)
        return flags >= others;
    return ferry_member_count(pair, "bytes_per_s") < ferry_member_count(other, "bytes_per_s");
}

const json_t **ferry_report_matrix(const json_t *report)
{
    const size_t nodes = ferry_member_size(report, "nodes");
    const json_t **matrix = calloc(nodes * nodes + 1, sizeof(const json_t *));

    for (size_t i = 0; matrix && i < ferry_member_size(report, "pairs"); i++) {
        const json_t *pair = ferry_member_item(report, "pairs", i);
        const uint64_t from = ferry_member_count(pair, "from");
        const uint64_t to = ferry_member_count(pair, "to");

        if (from < nodes && to < nodes && is_worse(pair, matrix[from * nodes + to]))
            matrix[from * nodes + to] = pair;
    }
    return matrix;
}

static void add_nodes(const json_t *report, struct ferry_text *text)
{
    ferry_text_add(text, "\nNodes\n");
    for (uint32_t i = 0; i < ferry_member_size(report, "nodes"); i++) {
        const json_t *node = ferry_report_node(report, i);

        ferry_text_printf(text, "  %-8s %s", ferry_member_text(node, "state"),
                          ferry_report_node_name(report, i).text);
        if (json_object_get(node, "cause"))
            ferry_text_printf(text, " %s", ferry_member_text(node, "cause"));
        else if (json_object_get(node, "fabric"))
            ferry_text_printf(text, ": %s, %s", ferry_report_fabric(node).text,
                              ferry_report_bus(node).text);
        ferry_text_add(text, "\n");
    }
}

static void add_checks(const json_t *report, struct ferry_text *text)
{
    for (size_t i = 0; i < ferry_member_size(report, "checks"); i++) {
        const json_t *check = ferry_member_item(report, "checks", i);

        ferry_text_printf(text, "%s  %-8s %s: %s (%.1f s)\n", i ? "" : "\nChecks\n",
                          ferry_member_text(check, "verdict"), ferry_report_check_title(check).text,
                          ferry_member_text(check, "message"), ferry_member_real(check, "wall_s"));
    }
}

static void add_matrix(const json_t *report, struct ferry_text *text)
{
    const size_t nodes = ferry_member_size(report, "nodes");
    const json_t **matrix = ferry_report_matrix(report);

    text->failed |= !matrix;
    ferry_text_add(text, "\nMB/s and latency in us, from each row's node to each column's, on the "
                         "worst card\n     ");
    for (size_t to = 0; to < nodes; to++)
        ferry_text_printf(text, " %15zu", to);
    for (size_t cell = 0; matrix && cell < nodes * nodes; cell++) {
        if (cell % nodes == 0)
            ferry_text_printf(text, "\n  %3zu", cell / nodes);
        if (matrix[cell])
            ferry_text_printf(text, " %7.0f %7.1f",
                              ferry_member_real(matrix[cell], "bytes_per_s") / 1e6,
                              ferry_member_real(matrix[cell], "latency_ns") / 1e3);
        else
            ferry_text_printf(text, " %15s", "-");
    }
    ferry_text_add(text, "\n");
    free((void *)matrix);
}

static bool touches(const json_t *pair, const json_t *card)
{
    const uint64_t node = ferry_member_count(card, "node");
    const uint64_t number = ferry_member_count(card, "card");

    return (ferry_member_count(pair, "from") == node &&
            ferry_member_count(pair, "from_card") == number) ||
           (ferry_member_count(pair, "to") == node &&
            ferry_member_count(pair, "to_card") == number);
}

static void add_slow_card(const json_t *report, const json_t *card, struct ferry_text *text)
{
    const json_t *worst = NULL;

    for (size_t i = 0; i < ferry_member_size(report, "pairs"); i++) {
        const json_t *pair = ferry_member_item(report, "pairs", i);

        if (touches(pair, card) && is_worse(pair, worst))
            worst = pair;
    }
    ferry_text_printf(text,
                      "  slow: %s card %" PRIu64 ", with %" PRIu64 " of its %" PRIu64
                      " peers; at worst %s\n",
                      ferry_report_node_name(report, ferry_member_count(card, "node")).text,
                      ferry_member_count(card, "card"), ferry_member_count(card, "slow_peers"),
                      ferry_member_count(card, "peers"), speed_of(worst).text);
}

void ferry_report_add_slow(const json_t *report, struct ferry_text *text)
{
    const size_t cards = ferry_member_size(report, "slow_cards");
    size_t unexplained = 0;

    for (size_t c = 0; c < cards; c++)
        add_slow_card(report, ferry_member_item(report, "slow_cards", c), text);
    for (size_t i = 0; i < ferry_member_size(report, "pairs"); i++) {
        const json_t *pair = ferry_member_item(report, "pairs", i);
        bool shown = ferry_member_flag(pair, "slow");

        for (size_t c = 0; shown && c < cards; c++)
            shown = !touches(pair, ferry_member_item(report, "slow_cards", c));
        if (shown && unexplained++ < SLOW_PAIRS_SHOWN)
            ferry_text_printf(text, "  slow: %s card %" PRIu64 " to %s card %" PRIu64 ": %s\n",
                              ferry_report_node_name(report, ferry_member_count(pair, "from")).text,
                              ferry_member_count(pair, "from_card"),
                              ferry_report_node_name(report, ferry_member_count(pair, "to")).text,
                              ferry_member_count(pair, "to_card"), speed_of(pair).text);
    }
    if (unexplained > SLOW_PAIRS_SHOWN)
        ferry_text_printf(text, "  and %zu more slow pairs, which --report and --json have\n",
                          unexplained - SLOW_PAIRS_SHOWN);
}

static void add_pairs(const json_t *report, struct ferry_text *text)
{
    const size_t count = ferry_member_size(report, "pairs");

    if (count && ferry_member_size(report, "nodes") <= MATRIX_NODES_MAX)
        add_matrix(report, text);
    else if (count)
        ferry_text_add(text, "\nThe matrix of pairs is too wide; --report and --json have it.\n");
    ferry_report_add_slow(report, text);
}

static void add_details(const json_t *report, struct ferry_text *text)
{
    for (size_t i = 0; i < ferry_member_size(report, "checks"); i++) {
        const json_t *check = ferry_member_item(report, "checks", i);
        const char *detail = ferry_member_text(check, "detail");

        if (*detail && !ferry_member_is(check, "verdict", "pass"))
            ferry_text_printf(text, "\n== %s\n%s%s", ferry_report_check_title(check).text, detail,
                              detail[strlen(detail) - 1] == '\n' ? "" : "\n");
    }
    for (size_t i = 0; i < ferry_member_size(report, "held"); i++) {
        const json_t *held = ferry_member_item(report, "held", i);

        ferry_text_printf(text, "%s  %s %" PRIu64 " on %s: gdb -p %" PRIu64 "\n",
                          i ? "" : "\nHeld, stopped, until this command is interrupted\n",
                          ferry_member_text(held, "process"), ferry_member_count(held, "number"),
                          ferry_report_node_name(report, ferry_member_count(held, "node")).text,
                          ferry_member_count(held, "pid"));
    }
}

void ferry_report_text(const json_t *report, struct ferry_text *text)
{
    ferry_text_printf(text, "ferry validate %s, %s, %.1f s\n", ferry_member_text(report, "build"),
                      ferry_member_text(report, "started"), ferry_member_real(report, "wall_s"));
    if (json_object_get(report, "fabric"))
        ferry_text_printf(text, "  fabric   %s, %s\n", ferry_member_text(report, "fabric"),
                          ferry_member_text(report, "fabric_reason"));
    if (json_object_get(report, "ran_on"))
        ferry_text_printf(text, "  ran on   %s\n", ferry_member_text(report, "ran_on"));
    ferry_text_printf(text, "  launcher %s\n", ferry_member_text(report, "launcher"));
    add_nodes(report, text);
    add_checks(report, text);
    add_pairs(report, text);
    add_details(report, text);
    ferry_text_printf(text, "\n%s: %s\n", ferry_member_text(report, "verdict"),
                      ferry_member_text(report, "summary"));
}

static void add_node_case(struct ferry_junit *junit, const json_t *report, uint32_t number)
{
    const json_t *node = ferry_report_node(report, number);
    const struct ferry_phrase name = ferry_report_node_name(report, number);
    struct ferry_phrase detail = {""};

    extend(&detail, "%s, %s", ferry_report_fabric(node).text, ferry_report_bus(node).text);
    const struct ferry_junit_case test = {
        .group = "ferry.validate.nodes",
        .name = name.text,
        .skipped = ferry_member_is(node, "state", "unknown") ? "node 0 never told of it" : NULL,
        .failure = json_object_get(node, "cause") ? ferry_member_text(node, "state") : NULL,
        .message = ferry_member_text(node, "cause"),
        .detail = json_object_get(node, "fabric") ? detail.text : NULL,
    };

    ferry_junit_add_case(junit, &test);
}

static void add_check_case(struct ferry_junit *junit, const json_t *check)
{
    const struct ferry_phrase title = ferry_report_check_title(check);
    const bool skipped = ferry_member_is(check, "verdict", "skipped");
    const char *message = ferry_member_text(check, "message");
    const char *detail = ferry_member_text(check, "detail");
    struct ferry_phrase group = {"ferry.validate."};

    extend(&group, "%s", ferry_member_text(check, "part"));
    const struct ferry_junit_case test = {
        .group = group.text,
        .name = title.text,
        .wall_ns = (uint64_t)(ferry_member_real(check, "wall_s") * (double)FERRY_SECOND),
        .skipped = skipped ? message : NULL,
        .failure = skipped || ferry_member_is(check, "verdict", "pass")
                       ? NULL
                       : ferry_member_text(check, "verdict"),
        .message = message,
        .detail = *detail ? detail : message,
    };

    ferry_junit_add_case(junit, &test);
}

int ferry_report_save_junit(const json_t *report, const char *path, struct ferry_error *error)
{
    static const char *const facts[] = {"build",    "verdict", "summary",
                                        "launcher", "fabric",  "ran_on"};
    struct ferry_junit junit = {.name = "ferry validate"};

    for (size_t i = 0; i < FERRY_COUNT_OF(facts); i++)
        ferry_junit_add_property(&junit, facts[i], ferry_member_text(report, facts[i]));
    for (uint32_t i = 0; i < ferry_member_size(report, "nodes"); i++)
        add_node_case(&junit, report, i);
    for (size_t i = 0; i < ferry_member_size(report, "checks"); i++)
        add_check_case(&junit, ferry_member_item(report, "checks", i));
    /* No check stands for those that were never begun. */
    if (ferry_member_flag(report, "interrupted"))
        ferry_junit_add_case(&junit, &(struct ferry_junit_case){.group = "ferry.validate",
                                                                .name = "ran to its end",
                                                                .failure = "interrupted",
                                                                .message = "it was interrupted"});
    return ferry_junit_save(&junit, path, error);
}
