/* Draws scenarios: tight ones by their traits, then some of their keys over the whole legal range,
 * and last fitted to what a run may cost. */
#ifndef FERRY_TOOLS_FUZZ_DRAW_H
#define FERRY_TOOLS_FUZZ_DRAW_H

#include <stdbool.h>
#include <stdint.h>

#include "harness/scenario.h"
#include "os/error.h"
#include "os/random.h"
#include "tools/fuzz/keys.h"

enum {
    FERRY_RECIPE_HOSTS_MAX = 3
};

/* What a campaign may draw. */
struct ferry_aim {
    const struct ferry_scenario *base; /* Has the values that are held. NULL if none is. */
    struct ferry_key_set held;
    bool given; /* `base` is the user's scenario, whose lists and hosts are held too. */
    bool real;  /* For real processes. */
    struct ferry_memory_need memory; /* The most for one run. */
};

/* A drawn scenario as plain data, which may be copied and shared between processes. */
struct ferry_recipe {
    struct ferry_scenario keys; /* Its arrays are empty. */
    uint32_t host_count;
    struct ferry_host_override hosts[FERRY_RECIPE_HOSTS_MAX];
};

struct ferry_draw_request {
    uint64_t cost_ns;                  /* As in tools/fuzz/cost.h, beyond what held keys cost. */
    bool large;                        /* It is to use most of that. */
    uint64_t turn;                     /* Counts the large ones. */
    const struct ferry_recipe *parent; /* To change a little; NULL to start afresh. */
    const struct ferry_fuzz_key *key;  /* NULL, or one to give this value if at all possible. */
    uint64_t value;
};

/* Whether any key is left to draw, besides the seed. */
bool ferry_aim_draws(const struct ferry_aim *aim);

/* Returns 0, -ENOMEM, or -EINVAL if no legal scenario has the values that are held. The seed is
 * below 2^48, so that every JSON reader keeps it whole. */
int ferry_recipe_draw(const struct ferry_aim *aim, const struct ferry_draw_request *request,
                      struct ferry_random *random, struct ferry_recipe *recipe,
                      struct ferry_error *error);

/* Makes its scenario, which the caller frees. Returns 0 or -ENOMEM. */
int ferry_recipe_make(const struct ferry_aim *aim, const struct ferry_recipe *recipe,
                      struct ferry_scenario *scenario);
/* The inverse. */
void ferry_recipe_take(const struct ferry_scenario *scenario, struct ferry_recipe *recipe);

/* One for real processes, with nothing held. The caller frees it. Returns 0 or -ENOMEM. */
int ferry_draw_for_processes(struct ferry_random *random, struct ferry_scenario *scenario);

#endif
