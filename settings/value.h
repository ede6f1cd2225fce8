/* Numbers and words as people write them. Nothing is guessed: text that could mean two things, does
 * not fit, or would lose digits is -EINVAL, and `error` then says why without repeating the text.
 * The locale plays no part. */
#ifndef FERRY_SETTINGS_VALUE_H
#define FERRY_SETTINGS_VALUE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "os/error.h"

enum ferry_quantity {
    FERRY_QUANTITY_COUNT,    /* 42, 0x2a */
    FERRY_QUANTITY_SIZE,     /* Bytes: 64, 128K, 128 kb, 1.5MiB; all powers of 1024. */
    FERRY_QUANTITY_DURATION, /* Nanoseconds: 0, 20us, 1.5s, 10m, 1h. */
    FERRY_QUANTITY_CHANCE,   /* Millionths: 0.05, 5%. */
    FERRY_QUANTITY_RATE,     /* Bytes a second: 6GB/s and 56Gbit/s count in thousands. */
};

int ferry_quantity_parse(enum ferry_quantity quantity, const char *text, uint64_t *value,
                         struct ferry_error *error);
/* The same, but a number without a unit counts in `bare_unit`s. */
int ferry_quantity_parse_in(enum ferry_quantity quantity, uint64_t bare_unit, const char *text,
                            uint64_t *value, struct ferry_error *error);

/* Returned by value, so that ferry_quantity_format(...).text can be an argument of printf. */
struct ferry_quantity_text {
    char text[32];
};

/* Exact, in the largest unit that allows it; it parses back to the same value. */
struct ferry_quantity_text ferry_quantity_format(enum ferry_quantity quantity, uint64_t value);

/* Compares without regard to case, taking `-` and space for `_`. */
bool ferry_name_equal(const char *left, const char *right);

/* Finds what a mistyped name was meant to be. Zero all but `typed`, then offer each candidate. */
struct ferry_nearest {
    const char *typed;
    const char *best; /* NULL while none is near. */
    size_t distance;
};

/* True if `candidate` became the best. */
bool ferry_nearest_offer(struct ferry_nearest *nearest, const char *candidate);
/* Says "unknown WHAT 'typed'; did you mean 'best'?", or else gives `hint`. Returns -EINVAL. */
int ferry_nearest_fail(const struct ferry_nearest *nearest, const char *what, const char *hint,
                       struct ferry_error *error);

/* Cuts white space off both ends, in place. */
char *ferry_trim(char *text);
/* Takes off one pair of quotes, in place. Between double ones, \n, \" and \\ are escapes. */
char *ferry_unquote(char *text);

#endif
