/* Finding a job's key. It is a secret, so no message repeats it. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/memory.h"
#include "os/random.h"
#include "runtime/libferry/context.h"
#include "settings/value.h"

enum {
    SECRET_SIZE_MAX = 4096,
    SECRET_CHARACTERS_MIN = 16,
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && value[0] ? value : NULL;
}

int ferry_job_key_from_environment(uint64_t *key, struct ferry_error *error)
{
    const char *text = variable("FERRY_JOB_KEY");

    *key = 0;
    if (text && ferry_quantity_parse(FERRY_QUANTITY_COUNT, text, key, error) < 0)
        return ferry_fail_within(error, -EINVAL, "FERRY_JOB_KEY");
    return 0;
}

/* Takes only letters and digits, so that an editor's line ends make no difference. Returns how
 * many.
 */
static size_t absorb(uint64_t *key, const char *text)
{
    size_t count = 0;

    for (; *text; text++) {
        const int character = (unsigned char)*text;

        if (!isascii(character) || !isalnum(character))
            continue;
        *key = ferry_random_mix(*key + (uint64_t)(character | ' '));
        count++;
    }
    *key = ferry_random_mix(*key + count);
    return count;
}

/* All ranks may come here at once, on several machines. A link is atomic on NFS too, and whoever
 * loses reads the winner's file. */
static int create_secret(const char *path, struct ferry_error *error)
{
    char draft[PATH_MAX + 8];
    uint64_t words[2];

    if (!ferry_random_secret(&words[0]) || !ferry_random_secret(&words[1]))
        return ferry_fail(error, -EIO, "cannot read /dev/urandom");
    snprintf(draft, sizeof(draft), "%s.XXXXXX", path);
    const int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0)
        return ferry_fail_errno(error, "cannot create %s", path);
    const bool made = dprintf(file, "%016" PRIx64 "%016" PRIx64 "\n", words[0], words[1]) > 0 &&
                      fsync(file) == 0 && (link(draft, path) == 0 || errno == EEXIST);
    const int result = made ? 0 : ferry_fail_errno(error, "cannot create %s", path);
    close(file);
    unlink(draft);
    return result;
}

static int absorb_secret(uint64_t *key, struct ferry_error *error)
{
    const char *home = variable("HOME");
    char path[PATH_MAX];
    struct ferry_text text = {0};
    struct stat status;

    if (!home)
        return ferry_fail(error, -ENOENT, "HOME is not set");
    snprintf(path, sizeof(path), "%s/.ferry-secret", home);
    int result = access(path, F_OK) == 0 ? 0 : create_secret(path, error);
    if (result < 0)
        return result;
    if (stat(path, &status) != 0)
        return ferry_fail_errno(error, "%s", path);
    if (!S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
        status.st_mode & (S_IRWXG | S_IRWXO))
        return ferry_fail(error, -EACCES, "%s is not a file that only you can use; remove it",
                          path);
    result = ferry_file_read(path, SECRET_SIZE_MAX, &text, error);
    if (result == 0 && absorb(key, ferry_text_string(&text)) < SECRET_CHARACTERS_MIN)
        result = ferry_fail(error, -EINVAL, "%s has fewer than %d letters and digits; remove it",
                            path, SECRET_CHARACTERS_MIN);
    ferry_text_free(&text);
    return result;
}

/* Only what every rank of the job has alike. An mpirun inside a Slurm job starts its remote ranks
 * through a step of its own, so there the step's number will not do. */
static void absorb_job_name(uint64_t *key)
{
    static const char *const names[] = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMI_JOBID",
                                        "I_MPI_HYDRA_UUID"};
    const bool under_mpirun = variable("MPI_LOCALNRANKS") || variable("OMPI_COMM_WORLD_SIZE");

    for (size_t i = 0; i < FERRY_COUNT_OF(names); i++)
        absorb(key, variable(names[i]) ? variable(names[i]) : "");
    if (!under_mpirun && variable("SLURM_STEP_ID"))
        absorb(key, variable("SLURM_STEP_ID"));
}

int ferry_job_key(uint64_t *key)
{
    struct ferry_error *error = ferry_thread_error();
    /* mpirun draws this for each job. Under srun, Open MPI makes it of the job's public number. */
    const char *drawn =
        variable("OMPI_COMM_WORLD_SIZE") ? variable("OMPI_MCA_orte_precondition_transports") : NULL;
    uint64_t found = 0;

    if (!key)
        return ferry_fail(error, -EINVAL, "the place for the key is NULL");
    int result = ferry_job_key_from_environment(&found, error);
    if (result < 0)
        return result;
    if (found == 0 && drawn) {
        absorb(&found, drawn);
    } else if (found == 0) {
        result = absorb_secret(&found, error);
        absorb_job_name(&found);
    }
    if (result < 0)
        return ferry_fail_within(error, result, "no job key, which ferry mpirun would give");
    *key = found ? found : 1;
    return 0;
}
