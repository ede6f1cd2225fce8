/* JSON as every command prints it. A function that makes a value returns NULL if memory ran out,
 * which Jansson's own functions pass on. */
#ifndef FERRY_HARNESS_OUTPUT_JSON_H
#define FERRY_HARNESS_OUTPUT_JSON_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "os/text.h"

/* Bytes that are not UTF-8 become U+FFFD. */
json_t *ferry_json_string(const char *string);
/* Past 2^63 - 1, which few readers can hold, it is a string of digits. */
json_t *ferry_json_number(uint64_t number);
json_t *ferry_json_seconds(uint64_t nanoseconds);

/* Members of an object, which may be NULL. What is not there reads as "", 0 or false. */
const char *ferry_member_text(const json_t *object, const char *key);
bool ferry_member_is(const json_t *object, const char *key, const char *text);
uint64_t ferry_member_count(const json_t *object, const char *key);
double ferry_member_real(const json_t *object, const char *key);
bool ferry_member_flag(const json_t *object, const char *key);
/* Of a member that is an array. */
size_t ferry_member_size(const json_t *object, const char *key);
json_t *ferry_member_item(const json_t *object, const char *key, size_t index);

/* Both release `value`, and return 0 or -ENOMEM. */
int ferry_json_write(json_t *value, struct ferry_text *text);
/* To standard output. */
int ferry_json_print(json_t *value);

#endif
