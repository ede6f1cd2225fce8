/* Text that grows. A zeroed struct is empty. If memory runs out, the text keeps what it had, takes
 * no more, and says so in `failed`, so that a writer need check only once, at the end. */
#ifndef FERRY_OS_TEXT_H
#define FERRY_OS_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#include "os/error.h"

struct ferry_text {
    char *bytes; /* NULL, or ended by a NUL that `length` does not count. */
    size_t length;
    size_t capacity;
    bool failed;
};

/* Never NULL; valid until the text next changes. */
const char *ferry_text_string(const struct ferry_text *text);
void ferry_text_clear(struct ferry_text *text);
/* Leaves it empty and usable. */
void ferry_text_free(struct ferry_text *text);

/* All of these append. No argument may point into `text`. */
void ferry_text_add(struct ferry_text *text, const char *string);
void ferry_text_add_bytes(struct ferry_text *text, const char *bytes, size_t length);
void ferry_text_printf(struct ferry_text *text, const char *format, ...) FERRY_PRINTF(2, 3);
void ferry_text_vprintf(struct ferry_text *text, const char *format, va_list arguments)
    FERRY_PRINTF(2, 0);
/* Each of the lines, after `prefix` and with its end. */
void ferry_text_add_lines(struct ferry_text *text, const char *prefix, const char *lines);

/* A user's text, so that it stays text. */
/* As one word of a shell command, quoted only if it must be. */
void ferry_text_add_shell_word(struct ferry_text *text, const char *word);
/* As valid UTF-8, with U+FFFD for each byte that is not. */
void ferry_text_add_utf8(struct ferry_text *text, const char *string);
/* For XML or HTML, in an element or a quoted attribute. What XML forbids becomes U+FFFD. */
void ferry_text_add_markup(struct ferry_text *text, const char *string);

/* Copies as much of `string` as fits in `size` bytes with its NUL. False if it was cut short. */
bool ferry_string_copy(char *buffer, size_t size, const char *string);
bool ferry_string_starts_with(const char *string, const char *prefix);

#endif
