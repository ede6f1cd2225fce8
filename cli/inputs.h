/* Settings and scenarios as the command line gives them. Each function prints its own notes and
 * errors, and returns FERRY_EXIT_PASS or the status to exit with. */
#ifndef FERRY_CLI_INPUTS_H
#define FERRY_CLI_INPUTS_H

#include "cli/command.h"
#include "harness/scenario.h"
#include "settings/settings.h"

/* clang-format off */
/* Rows for a command's options. */
#define FERRY_BACKEND_OPTIONS \
    {.name = "fabric", .value = "NAME", .kind = FERRY_OPTION_SETTING, \
     .help = "sim, verbs or ofi"}, \
    {.name = "bus", .value = "NAME", .kind = FERRY_OPTION_SETTING, \
     .help = "shim or scif; scif insists on hardware"}, \
    {.name = "provider", .value = "NAME", .kind = FERRY_OPTION_SETTING, \
     .help = "the libfabric provider, such as tcp"}, \
    {.name = "device", .value = "NAME", .kind = FERRY_OPTION_SETTING, \
     .help = "the adapter, such as mlx4_0"}
#define FERRY_CONFIG_OPTION \
    {.name = "config", .value = "FILE", .kind = FERRY_OPTION_TEXT, \
     .help = "take settings from this file, which may be an mpxyd.conf"}
#define FERRY_SET_OPTION \
    {.name = "set", .value = "NAME=VALUE", .kind = FERRY_OPTION_LIST, \
     .help = "override a setting; may be repeated"}
#define FERRY_SET_KEY_OPTION \
    {.name = "set", .value = "SECTION.KEY=VALUE", .kind = FERRY_OPTION_LIST, \
     .help = "override a key of the scenario, or with no section a setting; may be repeated"}
#define FERRY_JSON_OPTION {.name = "json", .help = "print one JSON object"}
/* clang-format on */

/* Whether a --set is for the machine (a device, a port), and so no part of a scenario. */
bool ferry_sets_machine(const char *assignment);

/* The defaults, then `path` (NULL takes --config, if given), the environment, and last --set and
 * the options of kind SETTING. */
enum ferry_exit ferry_load_settings(const struct ferry_arguments *arguments, const char *path,
                                    struct ferry_settings *settings);

/* Settles a fabric that is auto, as below. Returns -EINVAL for options that do not go with it. */
int ferry_choose_fabric(const struct ferry_arguments *arguments, struct ferry_settings *settings,
                        struct ferry_error *error);

/* The scenario at `path` (NULL: the defaults) under --config, the environment and --set; --seed is
 * left to the caller, who also frees the scenario. `settings` gets the machine's settings, with the
 * scenario's [proxy] as its core. Its fabric is never auto: that becomes the simulator, unless
 * --provider, --device or --bus asks for a real one. */
enum ferry_exit ferry_load_scenario(const struct ferry_arguments *arguments, const char *path,
                                    struct ferry_scenario *scenario,
                                    struct ferry_settings *settings);

#endif
