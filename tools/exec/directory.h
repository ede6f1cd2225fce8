/* The private directory of a run: its socket, a sysfs with the adapters, and links to the drop-in
 * libraries, whose own path may hold what LD_PRELOAD cannot. */
#ifndef FERRY_TOOLS_EXEC_DIRECTORY_H
#define FERRY_TOOLS_EXEC_DIRECTORY_H

#include "os/error.h"
#include "sim/device/hca/hca.h"

enum {
    EXEC_DIRECTORY_SIZE = 96 /* A socket's path is short. */
};

struct exec_directory {
    char path[EXEC_DIRECTORY_SIZE];
    int listener; /* Does not block. */
};

/* These return 0 or a negative errno. Remove it even if the first fails. */
int exec_directory_make(struct exec_directory *directory, struct ferry_error *error);
int exec_directory_add_adapter(const struct exec_directory *directory, uint32_t index,
                               struct ferry_hca *adapter, struct ferry_sim_process *asker,
                               struct ferry_error *error);
/* Makes or removes the file listening/PORT, for scripts that wait for a server of librdmacm. */
void exec_directory_mark_port(const struct exec_directory *directory, uint16_t port,
                              bool listening);
void exec_directory_remove(struct exec_directory *directory);

/* Sets this process's environment so that what it runs finds the adapters. */
void exec_directory_export(const struct exec_directory *directory);

#endif
