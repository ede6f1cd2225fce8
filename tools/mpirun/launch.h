/* Starting an MPI job through ferry: what each MPI and its libfabric have to be told. */
#ifndef FERRY_TOOLS_MPIRUN_LAUNCH_H
#define FERRY_TOOLS_MPIRUN_LAUNCH_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "os/error.h"
#include "os/text.h"

enum ferry_mpi_kind {
    FERRY_MPI_OPEN_MPI = 1,
    FERRY_MPI_OPEN_MPI_5 = 2, /* Or later. */
    FERRY_MPI_MPICH = 4,
    FERRY_MPI_INTEL = 8,
    /* Such as srun, which starts programs of any MPI, and passes the whole environment on. */
    FERRY_MPI_ANY = FERRY_MPI_OPEN_MPI | FERRY_MPI_MPICH | FERRY_MPI_INTEL,
};

struct ferry_mpi {
    const char *launcher;
    enum ferry_mpi_kind kind;
    char version[128]; /* Its first line about itself. */
};

/* Asks the launcher what it is. -ENOENT if it cannot be run. */
int ferry_mpi_identify(const char *launcher, struct ferry_mpi *mpi, struct ferry_error *error);

/* The whole path of a file that is built and installed with this program; -ENOENT if it is missing.
 */
int ferry_mpi_find_provider_directory(char path[PATH_MAX], struct ferry_error *error);
int ferry_mpi_find_check_source(char path[PATH_MAX], struct ferry_error *error);
int ferry_mpi_find_ferryd(char path[PATH_MAX], struct ferry_error *error);

/* Sets this process's environment up for that kind of MPI, but for the job's key. If `script` is
 * not NULL, it gets the same as lines for a shell. */
int ferry_mpi_prepare(enum ferry_mpi_kind kind, struct ferry_text *script,
                      struct ferry_error *error);
/* Puts a fresh key in FERRY_JOB_KEY. */
int ferry_mpi_draw_key(struct ferry_error *error);

/* -EINVAL if the launcher's arguments, which end with NULL, would take the job another way. */
int ferry_mpi_check_arguments(char *const *arguments, struct ferry_error *error);

/* A command line, as execvp takes it. A zeroed one is empty. */
struct ferry_words {
    char **words;
    size_t count;
    bool failed; /* For want of memory. */
};

void ferry_words_add(struct ferry_words *words, const char *word);
void ferry_words_free(struct ferry_words *words);

/* The launcher with `arguments`, and with what makes it pass the environment to other machines. */
void ferry_mpi_command(const struct ferry_mpi *mpi, char *const *arguments,
                       struct ferry_words *command);

#endif
