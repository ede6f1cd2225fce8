/* Settings files: ferry's own, of "name = value" lines with or without a [proxy] heading, and
 * mpxyd.conf, of "name value" lines. One file may mix them.
 *
 * Failure is a negative errno, with file, line and cause in `error`, and changes nothing. `notes`
 * may be NULL; it gets a line for each option that has no effect, or is not taken as it stands.
 * Call ferry_settings_check after the last source. */
#ifndef FERRY_SETTINGS_INI_SETTINGS_FILE_H
#define FERRY_SETTINGS_INI_SETTINGS_FILE_H

#include "os/error.h"
#include "os/text.h"
#include "settings/settings.h"

enum {
    FERRY_SETTINGS_FILE_MAX = 1 << 20
};

/* -ENOTSUP if the file has a section other than [proxy], as a scenario does. */
int ferry_settings_read_file(struct ferry_settings *settings, const char *path,
                             struct ferry_text *notes, struct ferry_error *error);
/* The same from text, which `name` stands for in messages. */
int ferry_settings_parse(struct ferry_settings *settings, const char *name,
                         const struct ferry_text *text, struct ferry_text *notes,
                         struct ferry_error *error);

#endif
