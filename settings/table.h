/* The table of settings. Offsets are in struct ferry_settings. */
#ifndef FERRY_SETTINGS_TABLE_H
#define FERRY_SETTINGS_TABLE_H

#include "settings/field.h"
#include "settings/settings.h"

struct ferry_field_table ferry_settings_table(void);
/* Its first rows: those of the core, whose offsets are good in a struct ferry_config too. */
struct ferry_field_table ferry_core_settings_table(void);

static inline const struct ferry_origin *ferry_setting_origin(const struct ferry_settings *settings,
                                                              const struct ferry_field *field)
{
    return &settings->origins[field - ferry_settings_table().fields];
}

/* Appends "default", "FILE:LINE", "FERRY_NAME" or "flag". */
void ferry_setting_describe_origin(const struct ferry_settings *settings,
                                   const struct ferry_field *field, struct ferry_text *text);

/* Writes "FERRY_POOL_SIZE" for pool_size. */
void ferry_setting_variable(const struct ferry_field *field, char variable[FERRY_NAME_SIZE]);

/* Takes that one variable, if it is set and not empty. */
int ferry_settings_read_variable(struct ferry_settings *settings, const struct ferry_field *field,
                                 struct ferry_error *error);

/* As ferry_config_problem, with the values concerned. Returns 0 or -EINVAL. */
int ferry_config_check(const struct ferry_config *config, struct ferry_error *error);

#endif
