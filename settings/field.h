/* A field describes one member of a struct to people: its name, type, unit, range, default and
 * help. Tables of fields drive the parsing, printing and documentation of settings and scenarios.
 * `object` is always the struct that the field's offset is in. */
#ifndef FERRY_SETTINGS_FIELD_H
#define FERRY_SETTINGS_FIELD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "os/error.h"
#include "os/text.h"
#include "settings/value.h"
#include "util/assert.h"

/* The value of a number that is set to "auto". */
#define FERRY_AUTO UINT32_MAX

enum {
    FERRY_VALUE_SIZE = 8192 /* Of a value as text, with its NUL. */
};

enum ferry_field_type {
    /* Integers of 4 or 8 bytes. */
    FERRY_FIELD_COUNT = FERRY_QUANTITY_COUNT,
    FERRY_FIELD_SIZE = FERRY_QUANTITY_SIZE,
    FERRY_FIELD_DURATION = FERRY_QUANTITY_DURATION,
    FERRY_FIELD_CHANCE = FERRY_QUANTITY_CHANCE,
    FERRY_FIELD_RATE = FERRY_QUANTITY_RATE,
    FERRY_FIELD_FLAG,    /* A bool, or an integer that is 0 or 1. */
    FERRY_FIELD_CHOICE,  /* An enum: the index of one of `words`. */
    FERRY_FIELD_CHOICES, /* A bit for each of `words`; at least one. */
    /* The rest are not single numbers. */
    FERRY_FIELD_TEXT,       /* An array of char. */
    FERRY_FIELD_SIZE_RANGE, /* Two uint64_t, the least and the most. */
    FERRY_FIELD_SEQUENCE,   /* A uint32_t count, then up to `most` uint8_t indices of `words`. */
};

struct ferry_field {
    const char *name;
    const char *help;         /* Whole sentences. */
    const char *unit;         /* Of a count, or NULL. */
    const char *const *words; /* Ends with NULL. */
    size_t offset;
    size_t size;
    uint64_t least;
    uint64_t most;
    uint64_t initial;
    enum ferry_field_type type;
    bool automatic; /* May be FERRY_AUTO. */
    bool hexadecimal;
};

/* Parts of a row. */
#define FERRY_MEMBER(object, member) \
    .offset = offsetof(object, member), .size = sizeof(((object *)0)->member)
#define FERRY_RANGE(kind, from, to) .type = FERRY_FIELD_##kind, .least = (from), .most = (to)
#define FERRY_WORDS(kind, list) .type = FERRY_FIELD_##kind, .words = (list)
#define FERRY_OR_AUTO .automatic = true, .initial = FERRY_AUTO

struct ferry_field_table {
    const struct ferry_field *fields;
    size_t count;
};

/* NULL if there is none, in which case every name was offered to `nearest`, which may be NULL. */
const struct ferry_field *ferry_field_find(struct ferry_field_table table, const char *name,
                                           struct ferry_nearest *nearest);
/* Whether the field's name is a word of `sentence`. */
bool ferry_field_mentioned(const struct ferry_field *field, const char *sentence);

static inline bool ferry_field_is_number(const struct ferry_field *field)
{
    return field->type < FERRY_FIELD_TEXT;
}

/* For numbers only. */
static inline uint64_t ferry_field_get(const struct ferry_field *field, const void *object)
{
    const void *place = (const char *)object + field->offset;

    switch (field->size) {
    case sizeof(bool):
        return *(const bool *)place;
    case sizeof(uint32_t):
        return *(const uint32_t *)place;
    default:
        FERRY_ASSERT(field->size == sizeof(uint64_t));
        return *(const uint64_t *)place;
    }
}

void ferry_field_put(const struct ferry_field *field, void *object, uint64_t value);

/* Sets it to `initial`, or empties it. */
void ferry_field_reset(const struct ferry_field *field, void *object);
void ferry_field_copy(const struct ferry_field *field, const void *from, void *to);
bool ferry_field_equal(const struct ferry_field *field, const void *left, const void *right);

/* Both return 0, or -EINVAL with "NAME = VALUE: CAUSE". A failed parse changes nothing. `text` may
 * be quoted. */
int ferry_field_parse(const struct ferry_field *field, const char *text, void *object,
                      struct ferry_error *error);
int ferry_field_check(const struct ferry_field *field, const void *object,
                      struct ferry_error *error);

/* Appends the value, on one line, as ferry_field_parse takes it. */
void ferry_field_format(const struct ferry_field *field, const void *object,
                        struct ferry_text *text);
/* Appends the values it may have: "64 to 2GiB", "far, near or host". */
void ferry_field_describe_range(const struct ferry_field *field, struct ferry_text *text);
/* "size", "time" and so on. */
const char *ferry_field_type_name(const struct ferry_field *field);

#endif
