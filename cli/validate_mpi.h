/* ferry validate --mpi */
#ifndef FERRY_CLI_VALIDATE_MPI_H
#define FERRY_CLI_VALIDATE_MPI_H

#include "cli/command.h"
#include "settings/settings.h"

enum ferry_exit ferry_validate_mpi(const struct ferry_arguments *arguments,
                                   const struct ferry_settings *settings);

#endif
