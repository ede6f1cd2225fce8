/* A scenario while it is being read, with where each value came from. */
#ifndef FERRY_HARNESS_INI_LOADER_H
#define FERRY_HARNESS_INI_LOADER_H

#include "harness/scenario_keys.h"
#include "settings/ini/reader.h"

struct ferry_ini_position {
    enum ferry_source source;
    const char *name; /* Of the file, say. NULL for a value that was not given. */
    uint32_t line;    /* Or 0. */
    uint32_t order;   /* Later places have higher ones. */
};

/* A key of [host N], or with no `key` its heading. It applies once [proxy] and [device] are final.
 */
struct ferry_host_key {
    const struct ferry_field *key;
    enum ferry_section section;
    uint32_t host;
    uint64_t value;
    struct ferry_ini_position place;
};

struct ferry_places {
    struct ferry_ini_position *items;
    uint32_t capacity;
};

struct ferry_loader {
    struct ferry_ini_reader reader;
    struct ferry_scenario *scenario;
    struct ferry_ini_position here; /* Of the entry in hand. Only one from the file has a line. */
    struct ferry_ini_position keys[FERRY_SECTION_COUNT][FERRY_SECTION_KEYS_MAX];
    struct ferry_places operations; /* Beside the scenario's own arrays. */
    struct ferry_places order;
    struct ferry_host_key *host_keys;
    uint32_t host_key_count;
    uint32_t host_key_capacity;
};

/* Each returns 0 or a negative errno. The caller adds the place to the message. */
int ferry_loader_take(struct ferry_loader *loader, const struct ferry_ini_entry *entry,
                      struct ferry_error *error);
int ferry_loader_take_operation(struct ferry_loader *loader, const struct ferry_ini_entry *entry,
                                struct ferry_error *error);
int ferry_loader_take_departure(struct ferry_loader *loader, const struct ferry_ini_entry *entry,
                                struct ferry_error *error);

/* Refuses an id or a departure that is given twice, and sets `here` to the second. */
int ferry_loader_check_lists(struct ferry_loader *loader, struct ferry_error *error);

/* The first section that has a key of exactly this name, or FERRY_SECTION_COUNT. */
enum ferry_section ferry_section_of_key(const char *name);

#endif
