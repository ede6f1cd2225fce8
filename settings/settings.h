/* Every setting of a proxy or a rank. One table (table.c) gives each its name, type, unit, range,
 * default and help. Later sources win: defaults, a file, the FERRY_* environment, flags.
 *
 * Needs no INI or JSON library, since libferry uses it on cards; settings/ini/settings_file.h reads
 * files. Failure is -EINVAL, with the cause in `error`, and changes no value. */
#ifndef FERRY_SETTINGS_SETTINGS_H
#define FERRY_SETTINGS_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

#include "core/api/config.h"
#include "os/error.h"
#include "os/text.h"
#include "settings/field.h"

enum {
    FERRY_SETTINGS_MAX = 96, /* Rows in the table. */
    FERRY_NAME_SIZE = 64,
    FERRY_PATH_SIZE = 512,
    FERRY_SCIF_PORT_DEFAULT = 2068,
    FERRY_SCIF_PORT_MPXYD = 68,
};

enum ferry_fabric_choice {
    FERRY_USE_ANY_FABRIC, /* For `ferry run` the simulator; else verbs, or a named provider. */
    FERRY_USE_SIM,
    FERRY_USE_VERBS,
    FERRY_USE_OFI,
};

enum ferry_bus_choice {
    FERRY_USE_ANY_BUS, /* The shim only if the machine has no card and no real SCIF. */
    FERRY_USE_SHIM,
    FERRY_USE_SCIF, /* Never the shim. */
};

enum ferry_log_level {
    FERRY_LOG_ERROR,
    FERRY_LOG_WARNING,
    FERRY_LOG_INFO,
    FERRY_LOG_DEBUG,
};

enum ferry_source {
    FERRY_FROM_DEFAULT,
    FERRY_FROM_FILE,
    FERRY_FROM_ENVIRONMENT,
    FERRY_FROM_FLAG,
};

struct ferry_origin {
    enum ferry_source source;
    uint32_t line; /* In the file. */
};

/* Plain data: copy it freely. An empty string leaves the choice to ferry. */
struct ferry_settings {
    struct ferry_config core;

    enum ferry_fabric_choice fabric;
    char provider[FERRY_NAME_SIZE]; /* Of libfabric. */
    char device[FERRY_NAME_SIZE];
    char card_devices[FERRY_PATH_SIZE]; /* "mic0:mlx4_1, mic1:mlx4_0" */
    uint32_t port;                      /* Of the adapter, from 1; or FERRY_AUTO. */
    uint32_t gid_index;                 /* Or FERRY_AUTO. */
    uint32_t pkey; /* The partition key itself; FERRY_AUTO takes the port's first. */
    uint32_t service_level;
    uint32_t fabric_inline_size;        /* Most inline bytes to ask of the adapter. */
    char bind_address[FERRY_NAME_SIZE]; /* For providers that use IP. */

    enum ferry_bus_choice bus;
    uint32_t scif_port;
    uint32_t scif_backlog;
    uint64_t attach_timeout_ns; /* How long a rank waits for its proxy. */
    uint64_t spin_ns;           /* How long to keep polling after work, before sleeping. */
    bool busy_poll;             /* Never sleep. */

    char log_file[FERRY_PATH_SIZE]; /* Or "stdout" or "stderr". */
    enum ferry_log_level log_level;
    bool log_counters; /* Log the counters when a rank leaves. */
    char lock_file[FERRY_PATH_SIZE];
    char stat_socket[FERRY_PATH_SIZE];
    uint64_t device_timeout_ns; /* How long ferryd waits for its devices. */
    bool pin;                   /* Keep ferryd on one CPU: */
    uint32_t cpu;               /* this one, or with FERRY_AUTO one near the adapter. */
    bool check;                 /* Run the overlap checker in service. */
    uint32_t inject_delay;      /* Chances of ferryd's harmless faults, in millionths. */
    uint32_t inject_post_fail;
    uint64_t inject_seed; /* 0 draws one. */

    uint64_t registration_cache; /* Bytes that a rank keeps registered for ferry_region_acquire. */

    char file[FERRY_PATH_SIZE];                      /* The one that was read, or "". */
    struct ferry_origin origins[FERRY_SETTINGS_MAX]; /* By row of the table. */
};

void ferry_settings_init(struct ferry_settings *settings);

/* Names ignore case, and `-` is `_`. An unknown name's error suggests the nearest. */
int ferry_settings_set(struct ferry_settings *settings, const char *name, const char *value,
                       struct ferry_origin origin, struct ferry_error *error);
/* The same from "name=value", as a flag. */
int ferry_settings_assign(struct ferry_settings *settings, const char *assignment,
                          struct ferry_error *error);
/* Takes FERRY_POOL_SIZE for pool_size, and so on. An empty variable counts as unset. */
int ferry_settings_read_environment(struct ferry_settings *settings, struct ferry_error *error);

/* Call after the last source: refuses values that cannot go together, saying where each is from. */
int ferry_settings_check(const struct ferry_settings *settings, struct ferry_error *error);

/* Appends one "name=value" line for every setting, as ferry_settings_assign takes it. */
void ferry_settings_write(const struct ferry_settings *settings, struct ferry_text *text);
/* The same for another process, without the machine's settings that were left to their defaults, so
 * that there too they count as not given. */
void ferry_settings_export(const struct ferry_settings *settings, struct ferry_text *text);

/* Where the setting called `name`, which must exist, came from. */
enum ferry_source ferry_settings_source(const struct ferry_settings *settings, const char *name);

#endif
