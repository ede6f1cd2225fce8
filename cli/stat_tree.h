/* ferryd's state as a tree. cli/ferryd/state.h describes the lines that it is made from. */
#ifndef FERRY_CLI_STAT_TREE_H
#define FERRY_CLI_STAT_TREE_H

#include <jansson.h>

#include "os/error.h"

/* A new tree, or NULL unless `lines` is a whole state. */
json_t *ferry_stat_parse(const char *lines);
/* The value at `key`, borrowed from `state`; NULL with a suggestion in `error`. */
json_t *ferry_stat_find(json_t *state, const char *key, struct ferry_error *error);
/* To standard output: a single value bare, and else one line for each value or list item. */
void ferry_stat_print(json_t *value, const char *key);

#endif
