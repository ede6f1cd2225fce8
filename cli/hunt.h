/* What `ferry fuzz` and `ferry shrink` share. */
#ifndef FERRY_CLI_HUNT_H
#define FERRY_CLI_HUNT_H

#include <signal.h>

#include "cli/command.h"
#include "os/clock.h"
#include "settings/settings.h"
#include "tools/run/trial.h"

#define FERRY_SHRINK_DEFAULT_NS (8 * FERRY_SECOND)

/* Runs scenarios where the command line says. */
struct ferry_chosen_runner {
    struct ferry_runner runner;
    struct ferry_settings settings;
    struct ferry_text flags;
};

/* `settings` is filled in already. The caller frees `flags`. */
void ferry_choose_runner(const struct ferry_arguments *arguments,
                         struct ferry_chosen_runner *chosen);

/* From now on SIGINT and SIGTERM set the flag that this returns. A second one ends the process. */
const volatile sig_atomic_t *ferry_catch_interrupts(void);

#endif
