/* JSON as every command prints it. A function that makes a value returns NULL if memory ran out,
 * which Jansson's own functions pass on. */
#ifndef FERRY_HARNESS_OUTPUT_JSON_H
#define FERRY_HARNESS_OUTPUT_JSON_H

#include <jansson.h>
#include <stdint.h>

#include "os/text.h"

/* Bytes that are not UTF-8 become U+FFFD. */
json_t *ferry_json_string(const char *string);
/* Past 2^63 - 1, which few readers can hold, it is a string of digits. */
json_t *ferry_json_number(uint64_t number);
json_t *ferry_json_seconds(uint64_t nanoseconds);

/* Both release `value`, and return 0 or -ENOMEM. */
int ferry_json_write(json_t *value, struct ferry_text *text);
/* To standard output. */
int ferry_json_print(json_t *value);

#endif
