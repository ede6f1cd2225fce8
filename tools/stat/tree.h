/* ferryd's state as a tree. runtime/ferryd/state.h describes the lines that it is made from. */
#ifndef FERRY_TOOLS_STAT_TREE_H
#define FERRY_TOOLS_STAT_TREE_H

#include <jansson.h>

#include "os/error.h"
#include "runtime/ferryd/state.h"

/* A new tree, or NULL unless `lines` is a whole state. */
json_t *ferry_stat_parse(const char *lines);
/* How much of the state to ask for, to find `key` in it. */
enum ferry_state_extent ferry_stat_extent(const char *key);
/* The value at `key`, borrowed from `state`; NULL with a suggestion in `error`. */
json_t *ferry_stat_find(json_t *state, const char *key, struct ferry_error *error);
/* To standard output: a single value bare, and else one line for each value or list item. */
void ferry_stat_print(json_t *value, const char *key);

#endif
