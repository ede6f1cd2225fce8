/* What a campaign's runs had and did. Keys go by name, since builds differ in them. Plain data; a
 * zeroed struct is empty. */
#ifndef FERRY_TOOLS_FUZZ_EXPLORED_H
#define FERRY_TOOLS_FUZZ_EXPLORED_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "harness/result.h"
#include "harness/scenario.h"
#include "os/text.h"
#include "tools/fuzz/coverage.h"
#include "tools/fuzz/keys.h"

#define FERRY_EXPLORED_RANKS "cluster.ranks" /* No key, but the product of two. */

enum {
    FERRY_EXPLORED_WORDS_MAX = 16
};

struct ferry_explored_key {
    char name[FERRY_NAME_SIZE];
    uint64_t runs; /* In which it was not 0, or for a key that takes words, in all. */
    uint64_t least;
    uint64_t most;
    uint64_t injected;                        /* Of a fault that is a count: how many struck. */
    uint64_t words[FERRY_EXPLORED_WORDS_MAX]; /* The runs with each word; off and on for a flag. */
};

struct ferry_explored {
    uint32_t count;
    struct ferry_explored_key keys[FERRY_FUZZ_KEYS_MAX + 1];
    uint32_t edge_count;            /* 0 unless the build counts edges. */
    uint8_t edges[FERRY_EDGES_MAX]; /* Not 0 if it was reached. */
};

/* Afterwards `keys` is in the order of ferry_fuzz_keys, with the ranks last. */
void ferry_explored_note(struct ferry_explored *explored, const struct ferry_scenario *scenario,
                         const struct ferry_result *result, const struct ferry_coverage *coverage);
void ferry_explored_add(struct ferry_explored *total, const struct ferry_explored *part);
uint32_t ferry_explored_edges(const struct ferry_explored *explored);

/* For a campaign's record. Reading returns false for damage; NULL reads as empty. */
json_t *ferry_explored_store(const struct ferry_explored *explored);
bool ferry_explored_read(const json_t *json, struct ferry_explored *explored);

/* For users: sets `explored`, `choices`, `faults` and `coverage` in `object`. 0, or -1 if memory
 * ran out. */
int ferry_explored_publish(const struct ferry_explored *explored, json_t *object);
/* Appends "64 to 2GiB", "far 12%, near 88%" or "310 in 200 runs". */
void ferry_explored_describe(const struct ferry_explored_key *seen, struct ferry_text *text);
bool ferry_explored_is_fault(const struct ferry_explored_key *seen);
/* Whether it is a quantity that did not run at both ends of its legal range. */
bool ferry_explored_falls_short(const struct ferry_explored_key *seen);

#endif
