/* Reads INI text as people save it: UTF-8 or UTF-16, with or without a BOM, any line ends,
 * indentation, comments of any length, `=` or `:`. A comment begins with `;` or `#`, at the start
 * of a line or after white space outside quotes. */
#ifndef FERRY_SETTINGS_INI_READER_H
#define FERRY_SETTINGS_INI_READER_H

#include <stdbool.h>
#include <stdint.h>

#include "os/error.h"
#include "os/text.h"

/* A section's heading, or a key. The strings last only for the callback. */
struct ferry_ini_entry {
    uint32_t line;
    const char *section; /* "" before the first heading. */
    const char *name;    /* NULL for a heading. */
    const char *value;   /* Still in its quotes, if it has any. */
    bool spaced;         /* Written "name value", as mpxyd has it. */
};

/* Embed this in a struct of your own. */
struct ferry_ini_reader {
    /* Returns 0, or a negative errno with its cause, which ends the reading. */
    int (*take)(struct ferry_ini_reader *reader, const struct ferry_ini_entry *entry,
                struct ferry_error *error);
    bool spaced; /* Whether "name value" is allowed. */
};

/* Every error begins with "NAME:LINE: ", or "NAME: " for text that is empty or binary. */
int ferry_ini_read(const char *name, const struct ferry_text *text, struct ferry_ini_reader *reader,
                   struct ferry_error *error);

#endif
