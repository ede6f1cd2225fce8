#include "tools/stat/tree.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "os/text.h"
#include "settings/value.h"

enum {
    PATH_SIZE = 256
};

/* NULL if `parent` has no such child. */
static json_t *child_of(json_t *parent, const char *name)
{
    if (json_is_array(parent) && name[strspn(name, "0123456789")] == '\0')
        return json_array_get(parent, strtoul(name, NULL, 10));
    return json_object_get(parent, name);
}

/* Takes `value` over. */
static bool insert(json_t *parent, char *path, json_t *value)
{
    for (char *dot; (dot = strchr(path, '.')) != NULL; path = dot + 1) {
        *dot = '\0';
        parent = child_of(parent, path);
    }
    return (json_is_array(parent) ? json_array_append_new(parent, value)
                                  : json_object_set_new(parent, path, value)) == 0;
}

json_t *ferry_stat_parse(const char *lines)
{
    json_t *state = json_object();

    for (const char *end; (end = strchr(lines, '\n')) != NULL; lines = end + 1) {
        const size_t length = strcspn(lines, " \n");
        char path[PATH_SIZE];

        if (strcmp(lines, "end\n") == 0)
            return state;
        snprintf(path, sizeof(path), "%.*s", (int)length, lines);
        if (!insert(
                state, path,
                json_loadb(lines + length, (size_t)(end - lines) - length, JSON_DECODE_ANY, NULL)))
            break;
    }
    json_decref(state);
    return NULL;
}

static void explain_absence(json_t *state, json_t *parent, const char *name,
                            struct ferry_error *error)
{
    json_t *const places[] = {parent, parent == state ? json_object_get(state, "counters") : NULL};
    struct ferry_nearest nearest = {.typed = name};
    struct ferry_text hint = {0};

    for (size_t i = 0; i < 2; i++) {
        for (void *at = json_object_iter(places[i]); at;
             at = json_object_iter_next(places[i], at)) {
            ferry_nearest_offer(&nearest, json_object_iter_key(at));
            if (i == 0)
                ferry_text_printf(&hint, "%s%s", hint.length ? ", " : "there are ",
                                  json_object_iter_key(at));
        }
    }
    if (json_is_array(parent))
        ferry_text_printf(&hint, "the list has %zu items, numbered from 0",
                          json_array_size(parent));
    else if (!json_is_object(parent))
        ferry_text_add(&hint, "what comes before it is a single value");
    ferry_nearest_fail(&nearest, "key", ferry_text_string(&hint), error);
    ferry_text_free(&hint);
}

enum ferry_state_extent ferry_stat_extent(const char *key)
{
    static const char *const in_whole_only[] = {"", "pools", "connections", "history",
                                                "idle_connections_left_out"};

    key += strspn(key, "./");
    const size_t length = strcspn(key, "./");
    for (size_t i = 0; i < FERRY_COUNT_OF(in_whole_only); i++) {
        if (strlen(in_whole_only[i]) == length && strncmp(key, in_whole_only[i], length) == 0)
            return FERRY_STATE_WHOLE;
    }
    return FERRY_STATE_SUMMARY;
}

json_t *ferry_stat_find(json_t *state, const char *key, struct ferry_error *error)
{
    json_t *value = state;

    while (*(key += strspn(key, "./")) != '\0') {
        const size_t length = strcspn(key, "./");
        char name[PATH_SIZE];

        snprintf(name, sizeof(name), "%.*s", (int)length, key);
        json_t *child = child_of(value, name);
        if (child == NULL && value == state)
            child = json_object_get(json_object_get(state, "counters"), name);
        if (child == NULL) {
            explain_absence(state, value, name, error);
            return NULL;
        }
        value = child;
        key += length;
    }
    return value;
}

static void print_scalar(const json_t *value, bool quoted)
{
    const char *text = json_string_value(value);

    if (text && !(quoted && (text[0] == '\0' || strchr(text, ' '))))
        fputs(text, stdout);
    else if (json_is_real(value))
        printf("%.6f", json_real_value(value));
    else
        json_dumpf(value, stdout, JSON_ENCODE_ANY);
}

/* All but the lists in it, as " name=value". The tree is only a few levels deep. */
static void print_fields(json_t *object, const char *prefix) // NOLINT(misc-no-recursion)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        json_t *value = json_object_iter_value(at);
        char name[PATH_SIZE];

        snprintf(name, sizeof(name), "%s%s%s", prefix, prefix[0] ? "." : "",
                 json_object_iter_key(at));
        if (json_is_object(value)) {
            print_fields(value, name);
        } else if (!json_is_array(value)) {
            printf(" %s=", name);
            print_scalar(value, true);
        }
    }
}

static void print_tree(json_t *value, const char *path,
                       bool lists_only) // NOLINT(misc-no-recursion)
{
    char below[PATH_SIZE];

    for (size_t i = 0; i < json_array_size(value); i++) {
        snprintf(below, sizeof(below), "%s.%zu", path, i);
        fputs(below, stdout);
        print_fields(json_array_get(value, i), "");
        putchar('\n');
        print_tree(json_array_get(value, i), below, true);
    }
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        json_t *child = json_object_iter_value(at);

        snprintf(below, sizeof(below), "%s%s%s", path, path[0] ? "." : "",
                 json_object_iter_key(at));
        if (strcmp(below, "marks") == 0 || strcmp(below, "history") == 0)
            continue;
        if (json_is_array(child) || json_is_object(child)) {
            print_tree(child, below, lists_only);
        } else if (!lists_only) {
            printf("%-36s ", below);
            print_scalar(child, false);
            putchar('\n');
        }
    }
}

void ferry_stat_print(json_t *value, const char *key)
{
    if (json_is_array(value) || json_is_object(value)) {
        print_tree(value, key, false);
    } else {
        print_scalar(value, false);
        putchar('\n');
    }
}
