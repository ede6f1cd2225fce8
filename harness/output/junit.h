/* One JUnit test suite. */
#ifndef FERRY_HARNESS_OUTPUT_JUNIT_H
#define FERRY_HARNESS_OUTPUT_JUNIT_H

#include <stdint.h>

#include "os/error.h"
#include "os/text.h"

/* Its strings are plain text. Any but the first two may be NULL. */
struct ferry_junit_case {
    const char *group;
    const char *name;
    uint64_t wall_ns;
    const char *skipped; /* Why. */
    const char *failure; /* Its kind; NULL for a pass. */
    const char *message; /* Of a failure, in a line; */
    const char *detail;  /* and in full. For a pass, its output. */
};

/* Zero all but `name`. */
struct ferry_junit {
    const char *name;
    struct ferry_text properties;
    struct ferry_text cases;
    uint32_t tests;
    uint32_t failures;
    uint32_t skipped;
    uint64_t wall_ns;
};

void ferry_junit_add_property(struct ferry_junit *junit, const char *name, const char *value);
void ferry_junit_add_case(struct ferry_junit *junit, const struct ferry_junit_case *test);
/* Writes the file in one step, and frees the suite in any case. */
int ferry_junit_save(struct ferry_junit *junit, const char *path, struct ferry_error *error);

#endif
