/* The keys that a campaign draws: every row of the scenario's tables, the proxy's settings among
 * them, but those of [run] and [finding]. A row that is added there is drawn with no change here.
 */
#ifndef FERRY_TOOLS_FUZZ_KEYS_H
#define FERRY_TOOLS_FUZZ_KEYS_H

#include <stdbool.h>
#include <stdint.h>

#include "harness/scenario_keys.h"
#include "os/random.h"

enum {
    FERRY_FUZZ_KEYS_MAX = 256
};

struct ferry_fuzz_key {
    const struct ferry_field *field;
    enum ferry_section section;
    uint32_t index;             /* In ferry_fuzz_keys. */
    uint64_t initial;           /* Its default, if it is a number. */
    char name[FERRY_NAME_SIZE]; /* "proxy.pool_size" */
};

struct ferry_fuzz_keys {
    uint32_t count;
    struct ferry_fuzz_key keys[FERRY_FUZZ_KEYS_MAX];
};

/* A zeroed struct is empty. */
struct ferry_key_set {
    bool has[FERRY_FUZZ_KEYS_MAX];
};

const struct ferry_fuzz_keys *ferry_fuzz_keys(void);

#define FERRY_EACH_KEY(key)                                                       \
    for (const struct ferry_fuzz_key *key = ferry_fuzz_keys()->keys,              \
                                     *key##_end = key + ferry_fuzz_keys()->count; \
         key < key##_end; key++)

/* By "section.key" or "key", as a user may spell it. NULL if there is none, in which case every
 * name was offered to `nearest`, which may be NULL. */
const struct ferry_fuzz_key *ferry_fuzz_key_find(const char *name, struct ferry_nearest *nearest);
/* Takes the first from a list of keys, without their sections and set apart by spaces. NULL at its
 * end. */
const struct ferry_fuzz_key *ferry_fuzz_key_next(const char **names);

/* A key of [proxy] or [device] has a value for all hosts, which is copy 0, and one in each
 * override. Any other has only copy 0. */
uint32_t ferry_key_copies(const struct ferry_fuzz_key *key, const struct ferry_scenario *scenario);
void *ferry_key_object(const struct ferry_fuzz_key *key, struct ferry_scenario *scenario,
                       uint32_t copy);
/* Sets every copy to copy 0 of `from`. */
void ferry_key_copy(const struct ferry_fuzz_key *key, const struct ferry_scenario *from,
                    struct ferry_scenario *to);

/* A number, or a range of sizes, for which these two stand for its upper end. */
bool ferry_key_is_quantity(const struct ferry_fuzz_key *key);
uint64_t ferry_key_get(const struct ferry_fuzz_key *key, const struct ferry_scenario *scenario,
                       uint32_t copy);
void ferry_key_put(const struct ferry_fuzz_key *key, struct ferry_scenario *scenario, uint32_t copy,
                   uint64_t value);

/* From `least` to `most`, with weight on the ends, and on powers of two and their neighbours. */
uint64_t ferry_draw_between(struct ferry_random *random, uint64_t least, uint64_t most);
/* Any value that the key's row allows, with such weights, and weight on its default. */
void ferry_key_draw(const struct ferry_fuzz_key *key, struct ferry_scenario *scenario,
                    uint32_t copy, struct ferry_random *random);
/* Gives the other copies the value of copy 0. */
void ferry_key_spread(const struct ferry_fuzz_key *key, struct ferry_scenario *scenario);

#endif
