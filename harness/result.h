/* What came of one run of a scenario, on any backend. */
#ifndef FERRY_HARNESS_RESULT_H
#define FERRY_HARNESS_RESULT_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/counters.h"
#include "os/error.h"
#include "os/text.h"
#include "settings/settings.h"

/* The version of what `ferry run --json` prints. */
enum {
    FERRY_RESULT_FORMAT = 1
};

enum {
    FERRY_MESSAGE_SIZE = 1024,
    FERRY_REASON_SIZE = 384,
};

enum ferry_finding_kind {
    FERRY_FINDING_NONE, /* The verdict is "pass" or "untested". */
    FERRY_FINDING_OVERLAP,
    FERRY_FINDING_CORRUPTION,
    FERRY_FINDING_COMPLETION,
    FERRY_FINDING_STALL,
    FERRY_FINDING_LEAK,
    FERRY_FINDING_MISUSE,
    FERRY_FINDING_CRASH,
    FERRY_FINDING_KIND_COUNT,
};

/* "none", "overlap" and so on, then NULL. */
extern const char *const ferry_finding_kind_names[FERRY_FINDING_KIND_COUNT + 1];

/* Plain data, so that it can cross a pipe. */
struct ferry_finding {
    enum ferry_finding_kind kind;
    char checker[FERRY_NAME_SIZE];    /* The rule that was broken, in a few fixed words. */
    char message[FERRY_MESSAGE_SIZE]; /* What happened, in a sentence or two. */
};

/* How many of each counted fault of [faults] found something to strike. */
struct ferry_struck {
    uint32_t link_breaks;
    uint32_t rank_stops;
    uint32_t rank_hangs;
    uint32_t rank_crashes;
    uint32_t proxy_crashes;
    uint32_t proxy_stops;
    uint32_t card_losses;
    uint32_t device_losses;
};

/* A zeroed struct is a pass with nothing done. All but `explanation` is plain data. */
struct ferry_result {
    struct ferry_finding finding;
    struct ferry_text explanation; /* Lines that follow the message: last events, pools, rings. */

    /* Why a run with no finding proves nothing, or "". harness/judge.h fills it in. */
    char untested[FERRY_REASON_SIZE];
    struct ferry_struck struck;

    char fabric[FERRY_NAME_SIZE];
    char device[FERRY_NAME_SIZE];
    char bus[FERRY_NAME_SIZE];
    uint64_t seed;
    uint64_t digest; /* Of the whole event history. */
    struct {
        uint64_t posted; /* completed + failed */
        uint64_t completed;
        uint64_t failed;
    } ops;
    struct {
        bool reached;
        bool begun;                     /* In the simulator, some of it took effect. */
        char note[4 * FERRY_NAME_SIZE]; /* How far it got; "" unless a listed order passed. */
    } order;
    uint64_t bytes;
    uint64_t wall_ns;
    uint64_t virtual_ns;                    /* In the simulator: the whole run, */
    uint64_t busy_ns;                       /* from the first post to the last completion, */
    uint64_t datagrams;                     /* the datagrams sent, */
    uint64_t misaligned_dmas;               /* the DMAs that took the bounce path, */
    uint64_t events;                        /* and the events scheduled. */
    uint64_t counters[FERRY_COUNTER_COUNT]; /* Sums over all cores. */
    uint64_t marks[FERRY_MARK_COUNT];
};

/* No checker objected. Whether that proves anything is for ferry_result_verdict to say. */
static inline bool ferry_result_passed(const struct ferry_result *result)
{
    return result->finding.kind == FERRY_FINDING_NONE;
}

/* "finding", "untested" or "pass". */
const char *ferry_result_verdict(const struct ferry_result *result);

/* Records a finding, unless there is one: later ones are mostly its echoes. True if it did. */
bool ferry_finding_report(struct ferry_finding *finding, enum ferry_finding_kind kind,
                          const char *checker, const char *format, ...) FERRY_PRINTF(4, 5);

/* Adds one core's counters and marks, as ferry_device_view has them. */
void ferry_result_count(struct ferry_result *result, const uint64_t *counters,
                        const uint64_t *marks);
void ferry_result_name_backend(struct ferry_result *result, const char *fabric, const char *device,
                               const char *bus);
/* Frees the explanation, and zeroes all. */
void ferry_result_free(struct ferry_result *result);

/* Hears, many times a second, how many of a run's operations have completed. Embed this in a struct
 * of your own. */
struct ferry_progress {
    void (*show)(struct ferry_progress *progress, uint64_t completed, uint64_t planned);
};

#endif
