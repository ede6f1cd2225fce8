/* The scenarios and findings of a validation. All are read before anything runs. */
#ifndef FERRY_TOOLS_VALIDATE_SUBJECTS_H
#define FERRY_TOOLS_VALIDATE_SUBJECTS_H

#include "harness/scenario_file.h"
#include "tools/validate/validation.h"

/* Adds a file that the user gave, or every .ini in a directory. */
int ferry_subjects_add(struct ferry_validation *validation, const char *path,
                       const struct ferry_scenario_changes *changes, struct ferry_error *error);
/* Adds the scenarios, or the findings, that came with this program. */
int ferry_subjects_add_shipped(struct ferry_validation *validation, enum ferry_part part,
                               const struct ferry_scenario_changes *changes,
                               struct ferry_error *error);
void ferry_subjects_free(struct ferry_validation *validation);

#endif
