/* Groups of keys that are drawn together, because corners lie where several of them meet: a ring
 * that fills needs a deep queue, a wide window and enough work. Swarm testing: each trait first
 * draws which operations, roles, faults or quirks exist at all, and only then how much of each. */
#ifndef FERRY_TOOLS_FUZZ_TRAITS_H
#define FERRY_TOOLS_FUZZ_TRAITS_H

#include <stdbool.h>
#include <stddef.h>

#include "harness/scenario.h"
#include "os/random.h"

struct ferry_draft {
    struct ferry_scenario *scenario;
    struct ferry_random *random;
    /* For real processes: few of them and much work, since starting them is what takes time, and
     * only such faults as can be injected there. */
    bool real;
    bool out_of_memory;
};

struct ferry_trait {
    void (*draw)(struct ferry_draft *draft);
    const char *keys; /* Those that it decides, as ferry_fuzz_key_next takes them. */
};

/* Together they make a small, tight run. Each may depend on those before it. The last has no
 * `draw`. */
extern const struct ferry_trait ferry_traits[];

/* Makes such a run large in one way or two. The ways take turns, since few runs are large. What it
 * leaves may be far too large, and needs fitting. */
void ferry_traits_enlarge(struct ferry_draft *draft, double cost_ns, uint64_t turn);

#endif
