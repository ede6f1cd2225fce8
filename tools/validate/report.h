/* The report of a validation. It is kept as the JSON that docs/validation.md describes, so that a
 * copy can be kept on another node; text, JUnit and HTML are views of that. */
#ifndef FERRY_TOOLS_VALIDATE_REPORT_H
#define FERRY_TOOLS_VALIDATE_REPORT_H

#include <stdbool.h>

#include "harness/output/json.h"
#include "os/error.h"

json_t *ferry_report_new(const char *launcher, uint32_t nodes);
json_t *ferry_report_node(const json_t *report, uint32_t node);
/* `state` is "missing" or "lost", and `cause` follows the node's name in a sentence. */
void ferry_report_lose_node(json_t *report, uint32_t node, const char *state, const char *cause);
/* Appends `value` to that list; or with "", takes its members as the report's. */
void ferry_report_record(json_t *report, const char *list, json_t *value);

/* A zeroed struct has no limits. */
struct ferry_pair_limits {
    uint64_t bandwidth_least;
    uint64_t latency_most_ns;
};

/* The medians of an array of pairs. */
struct ferry_pair_norm {
    double bandwidth;
    double latency_ns;
};

struct ferry_pair_norm ferry_pairs_norm(const json_t *pairs);
/* Sets "slow": whether it has less than half the norm's bandwidth or more than twice its
 * latency, or is past a limit; and "past_limit". */
void ferry_pair_judge(json_t *pair, const struct ferry_pair_norm *norm,
                      const struct ferry_pair_limits *limits);
/* A new array of the cards that are slow to, or from, several peers and most of those they met. */
json_t *ferry_pairs_blame(const json_t *pairs);

struct ferry_report_outputs {
    bool json;         /* In place of text, on standard output. */
    const char *junit; /* Paths, or NULL. */
    const char *html;
};

/* Adds the verdict, the summary and the time taken. Returns the exit status for them. */
enum ferry_exit ferry_report_conclude(json_t *report);
/* Concludes it, and writes it out. */
enum ferry_exit ferry_report_publish(json_t *report, const struct ferry_report_outputs *outputs);

/* The views, and the phrases that they share. */
struct ferry_phrase {
    char text[320];
};

struct ferry_phrase ferry_report_node_name(const json_t *report, uint64_t node);
struct ferry_phrase ferry_report_check_title(const json_t *check);
struct ferry_phrase ferry_report_fabric(const json_t *node);
struct ferry_phrase ferry_report_bus(const json_t *node);
/* Element `from * nodes + to` is that pair, on its worst card, or NULL. The caller frees the
 * array; NULL if there is no memory. */
const json_t **ferry_report_matrix(const json_t *report);

/* Appends a line for each slow card, and for the first slow pairs that no slow card explains. */
void ferry_report_add_slow(const json_t *report, struct ferry_text *text);
void ferry_report_text(const json_t *report, struct ferry_text *text);
int ferry_report_save_junit(const json_t *report, const char *path, struct ferry_error *error);
int ferry_report_save_html(const json_t *report, const char *path, struct ferry_error *error);

#endif
