#include "harness/output/json.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/clock.h"

/* The most that every decimal survives, so that 0.1 prints as 0.1. */
enum {
    REAL_DIGITS = 15
};

json_t *ferry_json_string(const char *string)
{
    struct ferry_text valid = {0};

    ferry_text_add_utf8(&valid, string);
    json_t *value = valid.failed ? NULL : json_string(ferry_text_string(&valid));
    ferry_text_free(&valid);
    return value;
}

json_t *ferry_json_number(uint64_t number)
{
    char digits[24];

    if (number <= INT64_MAX)
        return json_integer((json_int_t)number);
    snprintf(digits, sizeof(digits), "%" PRIu64, number);
    return json_string(digits);
}

json_t *ferry_json_seconds(uint64_t nanoseconds)
{
    return json_real((double)nanoseconds / (double)FERRY_SECOND);
}

int ferry_json_write(json_t *value, struct ferry_text *text)
{
    char *dump =
        json_dumps(value, JSON_INDENT(2) | JSON_PRESERVE_ORDER | JSON_REAL_PRECISION(REAL_DIGITS));

    json_decref(value);
    if (!dump)
        return -ENOMEM;
    ferry_text_printf(text, "%s\n", dump);
    free(dump);
    return text->failed ? -ENOMEM : 0;
}

int ferry_json_print(json_t *value)
{
    struct ferry_text text = {0};
    const int status = ferry_json_write(value, &text);

    fputs(ferry_text_string(&text), stdout);
    ferry_text_free(&text);
    return status;
}

const char *ferry_member_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

bool ferry_member_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(ferry_member_text(object, key), text) == 0;
}

uint64_t ferry_member_count(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

double ferry_member_real(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

bool ferry_member_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

size_t ferry_member_size(const json_t *object, const char *key)
{
    return json_array_size(json_object_get(object, key));
}

json_t *ferry_member_item(const json_t *object, const char *key, size_t index)
{
    return json_array_get(json_object_get(object, key), index);
}
