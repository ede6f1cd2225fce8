/* The keys of a scenario, as data. To add one, add a member to struct ferry_scenario, and its row
 * to scenario_keys.c. */
#ifndef FERRY_HARNESS_SCENARIO_KEYS_H
#define FERRY_HARNESS_SCENARIO_KEYS_H

#include "harness/scenario.h"
#include "settings/field.h"

enum {
    FERRY_SECTION_KEYS_MAX = 64
};

/* The sections whose keys are fixed; [host N], [operations] and [order] are not among them. */
enum ferry_section {
    FERRY_SECTION_RUN,
    FERRY_SECTION_CLUSTER,
    FERRY_SECTION_WORKLOAD,
    FERRY_SECTION_FAULTS,
    FERRY_SECTION_SCHEDULE,
    FERRY_SECTION_PROXY,
    FERRY_SECTION_DEVICE,
    FERRY_SECTION_FINDING,
    FERRY_SECTION_COUNT
};

const char *ferry_section_name(enum ferry_section section);
struct ferry_field_table ferry_section_keys(enum ferry_section section);

/* The object that the section's fields lie in. To put a key back to its default, copy it from that
 * of a scenario fresh from ferry_scenario_init. */
void *ferry_section_object(struct ferry_scenario *scenario, enum ferry_section section);
const void *ferry_section_view(const struct ferry_scenario *scenario, enum ferry_section section);

/* Whether a key of [faults] is drawn as the run goes, and so is off with `policy = listed`. The
 * rest are part of the operations. */
bool ferry_fault_is_drawn(const struct ferry_field *key);
/* The first such key that is not 0, or NULL. */
const struct ferry_field *ferry_scenario_drawn_fault(const struct ferry_scenario *scenario);

/* Of a struct ferry_scenario_operation: the kind that begins its line, and the details after it. */
extern const struct ferry_field ferry_operation_kind_key;
struct ferry_field_table ferry_operation_keys(void);

/* What the name of a departure may begin with, then NULL. sim/sim.h says what each means. */
extern const char *const ferry_departure_kinds[];

/* What ferry_scenario_check objected to; FERRY_AUTO where it does not apply. Its message names the
 * keys. */
struct ferry_scenario_blame {
    uint32_t host;
    uint32_t operation; /* A place in the list. */
};

int ferry_scenario_inspect(const struct ferry_scenario *scenario,
                           struct ferry_scenario_blame *blame, struct ferry_error *error);

#endif
