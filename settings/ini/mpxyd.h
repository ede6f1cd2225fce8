/* The options of mpxyd.conf, and what ferry makes of each. */
#ifndef FERRY_SETTINGS_INI_MPXYD_H
#define FERRY_SETTINGS_INI_MPXYD_H

#include <stdint.h>

#include "settings/field.h"
#include "settings/ini/reader.h"
#include "settings/settings.h"

enum {
    FERRY_MPXYD_OPTIONS = 32
};

/* One file's worth. Zero all but `settings`, `file` and `notes`, which may be NULL. */
struct ferry_mpxyd_reading {
    struct ferry_settings *settings;
    const char *file;
    struct ferry_text *notes;
    uint32_t lines[FERRY_MPXYD_OPTIONS]; /* Where each option was given, or 0. */
    uint64_t request_timeout_ns;
    uint64_t tries;
};

struct ferry_mpxyd_option {
    const char *name;
    const char *setting; /* That it sets; NULL if it has no effect. */
    const char *remark;  /* How it is honoured, if not as it is; or why it has no effect. */
    uint64_t unit;       /* Of a bare number, if not 1. */
    /* NULL, or turns the option's number into the setting's. */
    uint64_t (*convert)(struct ferry_mpxyd_reading *reading, uint32_t line, uint64_t number);
};

extern const struct ferry_mpxyd_option ferry_mpxyd_options[FERRY_MPXYD_OPTIONS];

/* NULL if there is none. */
const struct ferry_mpxyd_option *ferry_mpxyd_find(const char *name);

/* Returns 0, or -EINVAL for a value that mpxyd would have read as 0, or that cannot work. */
int ferry_mpxyd_apply(struct ferry_mpxyd_reading *reading, const struct ferry_mpxyd_option *option,
                      const struct ferry_ini_entry *entry, struct ferry_error *error);

/* Adds "FILE:LINE: ..." to the notes. */
void ferry_mpxyd_note(const struct ferry_mpxyd_reading *reading, uint32_t line, const char *format,
                      ...) FERRY_PRINTF(3, 4);

#endif
