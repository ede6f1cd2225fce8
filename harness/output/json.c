#include "harness/output/json.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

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
