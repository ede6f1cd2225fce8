/* Scenarios as INI text. Bad input is a negative errno, with file, line and cause in `error`; the
 * scenario then holds nothing. On success the caller frees it. */
#ifndef FERRY_HARNESS_SCENARIO_FILE_H
#define FERRY_HARNESS_SCENARIO_FILE_H

#include <stdbool.h>
#include <stdint.h>

#include "harness/scenario.h"
#include "os/error.h"
#include "os/text.h"

/* What overrides the file, later ones winning. */
struct ferry_scenario_changes {
    const struct ferry_settings *config; /* NULL, or the proxy settings that it was given apply. */
    bool environment;                    /* FERRY_* applies, unless the scenario is a finding. */
    const char *const *sets;             /* "section.key=value" */
    uint32_t set_count;
    struct ferry_text *notes; /* NULL, or gets a line for each thing that a user should know. */
    /* NULL, or gets the origin of each setting of the proxy, by row of the table. */
    struct ferry_origin *origins;
};

/* Reads the file, applies `changes` (may be NULL), and checks the result, memory included. A NULL
 * `path` starts from the defaults. */
int ferry_scenario_load(const char *path, const struct ferry_scenario_changes *changes,
                        struct ferry_scenario *scenario, struct ferry_error *error);

/* The same from text, which `name` stands for in messages. It does not check memory. */
int ferry_scenario_parse(const char *name, const struct ferry_text *text,
                         const struct ferry_scenario_changes *changes,
                         struct ferry_scenario *scenario, struct ferry_error *error);

/* Appends INI that reads back as the same scenario, with every setting in force. */
void ferry_scenario_write(const struct ferry_scenario *scenario, struct ferry_text *text);

/* Writes that to a file, in one step. */
int ferry_scenario_save(const struct ferry_scenario *scenario, const char *path,
                        struct ferry_error *error);

/* Makes the scenario a finding of this build. */
void ferry_scenario_set_finding(struct ferry_scenario *scenario,
                                const struct ferry_finding *finding);

#endif
