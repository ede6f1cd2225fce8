/* What `ferry fuzz` holds and what it draws, from SCENARIO, --config, --set, FERRY_* and --vary. */
#ifndef FERRY_CLI_FUZZ_AIM_H
#define FERRY_CLI_FUZZ_AIM_H

#include "cli/command.h"
#include "settings/settings.h"
#include "tools/fuzz/draw.h"

/* As ferry_load_scenario. `aim` borrows `scenario`, which the caller frees; its `real` and `memory`
 * are left to the caller. */
enum ferry_exit ferry_load_aim(const struct ferry_arguments *arguments,
                               struct ferry_scenario *scenario, struct ferry_settings *settings,
                               struct ferry_aim *aim);

#endif
