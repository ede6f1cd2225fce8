#include "tools/mpirun/launch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/memory.h"
#include "os/process.h"
#include "os/random.h"

enum {
    EVERY_MPI = FERRY_MPI_ANY | FERRY_MPI_OPEN_MPI_5,
    EITHER_OPEN_MPI = FERRY_MPI_OPEN_MPI | FERRY_MPI_OPEN_MPI_5,
    NOT_FOUND = 127,
};

/* Those that are not forced keep a value that the user has given. */
static const struct variable {
    const char *name;
    const char *value;
    unsigned kinds;
    bool forced;
} variables[] = {
    {"FI_PROVIDER", "ferry", EVERY_MPI, true},
    {"FI_OFI_RXM_USE_SRX", "0", EVERY_MPI, true},
    /* rxm's protocol for middling sizes reports MPI_ERR_TRUNCATE falsely, over any provider. */
    {"FI_OFI_RXM_SAR_LIMIT", "16384", EVERY_MPI, false},

    /* With no other transport, a failure of ferry's cannot become a slow run over TCP. */
    {"OMPI_MCA_pml", "cm", EITHER_OPEN_MPI, true},
    {"OMPI_MCA_mtl", "ofi", EITHER_OPEN_MPI, true},
    {"OMPI_MCA_mtl_ofi_provider_include", "ferry", EITHER_OPEN_MPI, true},
    /* The provider gives way itself, and knows better when. */
    {"OMPI_MCA_mpi_yield_when_idle", "0", EITHER_OPEN_MPI, false},
    {"OMPI_MCA_coll", "^hcoll,ucc", EITHER_OPEN_MPI, false},
    {"OMPI_MCA_btl", "self", FERRY_MPI_OPEN_MPI, true},
    {"OMPI_MCA_osc", "sm,pt2pt", FERRY_MPI_OPEN_MPI, true},
    {"OMPI_MCA_btl", "self,ofi", FERRY_MPI_OPEN_MPI_5, true},
    {"OMPI_MCA_osc", "sm,rdma", FERRY_MPI_OPEN_MPI_5, true},

    {"MPIR_CVAR_CH4_NETMOD", "ofi", FERRY_MPI_MPICH, true},
    {"MPIR_CVAR_NOLOCAL", "1", FERRY_MPI_MPICH, false},

    {"I_MPI_FABRICS", "ofi", FERRY_MPI_INTEL, false},
    {"I_MPI_OFI_PROVIDER", "ferry", FERRY_MPI_INTEL, true},
    /* Its own libfabric puts rxm only over providers that it knows by name. */
    {"I_MPI_OFI_LIBRARY_INTERNAL", "0", FERRY_MPI_INTEL, true},
};

static int ask_version(const char *launcher, char *answer, size_t size)
{
    int output;
    char rest[256];
    const pid_t child = ferry_process_start(FERRY_PROCESS_PIPE, &output);

    if (child == 0) {
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        execlp(launcher, launcher, "--version", (char *)NULL);
        _exit(NOT_FOUND);
    }
    FILE *stream = child < 0 ? NULL : fdopen(output, "r");
    if (!stream)
        return -1;
    answer[fread(answer, 1, size - 1, stream)] = '\0';
    while (fread(rest, 1, sizeof(rest), stream) > 0)
        continue;
    fclose(stream);
    const int status = ferry_process_wait(child);
    return WIFEXITED(status) && WEXITSTATUS(status) == NOT_FOUND ? -1 : 0;
}

int ferry_mpi_identify(const char *launcher, struct ferry_mpi *mpi, struct ferry_error *error)
{
    char answer[1024];

    if (ask_version(launcher, answer, sizeof(answer)) < 0)
        return ferry_fail(error, -ENOENT,
                          "cannot run %s; put an MPI on PATH, or name its launcher with --launcher",
                          launcher);
    const char *open_mpi = strstr(answer, "(Open MPI)");

    mpi->launcher = launcher;
    if (open_mpi || strstr(answer, "(OpenRTE)"))
        mpi->kind = open_mpi && strtol(open_mpi + strlen("(Open MPI)"), NULL, 10) >= 5
                        ? FERRY_MPI_OPEN_MPI_5
                        : FERRY_MPI_OPEN_MPI;
    else if (strstr(answer, "Intel(R) MPI"))
        mpi->kind = FERRY_MPI_INTEL;
    else
        mpi->kind = strstr(answer, "HYDRA") ? FERRY_MPI_MPICH : FERRY_MPI_ANY;
    answer[strcspn(answer, "\n")] = '\0';
    ferry_string_copy(mpi->version, sizeof(mpi->version),
                      mpi->kind == FERRY_MPI_MPICH ? "MPICH's Hydra" : answer);
    return 0;
}

/* `installed` and `built` lead from this program's directory to the one that has `name`. */
static bool find_shipped(const char *installed, const char *built, const char *name,
                         char path[PATH_MAX])
{
    char program[PATH_MAX] = "";
    struct ferry_text guess = {0};
    bool found = false;

    if (readlink("/proc/self/exe", program, sizeof(program) - 1) < 0)
        return false;
    *strrchr(program, '/') = '\0';
    for (int i = 0; i < 2 && !found; i++) {
        ferry_text_clear(&guess);
        ferry_text_printf(&guess, "%s/%s/%s", program, i ? built : installed, name);
        found = realpath(ferry_text_string(&guess), path) != NULL;
    }
    ferry_text_free(&guess);
    return found;
}

int ferry_mpi_find_provider_directory(char path[PATH_MAX], struct ferry_error *error)
{
    if (!find_shipped(FERRY_BIN_TO_LIB, "../lib", "libfabric/libferry-fi.so", path))
        return ferry_fail(error, -ENOENT,
                          "this ferry has no libferry-fi.so; install libfabric's headers "
                          "(libfabric-dev) and build again");
    *strrchr(path, '/') = '\0';
    return 0;
}

int ferry_mpi_find_check_source(char path[PATH_MAX], struct ferry_error *error)
{
    return find_shipped(FERRY_BIN_TO_SHARE, "../share", "ferry/mpi-check.c", path)
               ? 0
               : ferry_fail(error, -ENOENT,
                            "share/ferry/mpi-check.c is missing; install ferry whole");
}

int ferry_mpi_find_ferryd(char path[PATH_MAX], struct ferry_error *error)
{
    return find_shipped(".", ".", "ferryd", path)
               ? 0
               : ferry_fail(error, -ENOENT, "ferryd is not beside ferry; install ferry whole");
}

static int export(const char *name, const char *value, struct ferry_text *script,
                  struct ferry_error *error)
{
    if (script) {
        ferry_text_printf(script, "export %s=", name);
        ferry_text_add_shell_word(script, value);
        ferry_text_add(script, "\n");
    }
    return setenv(name, value, 1) == 0 ? 0 : ferry_fail_errno(error, "cannot set %s", name);
}

/* Intel MPI's environment lists the providers of its own libfabric there, which suit no other. */
static int export_provider_path(enum ferry_mpi_kind kind, struct ferry_text *script,
                                struct ferry_error *error)
{
    const char *others = kind & FERRY_MPI_INTEL ? NULL : getenv("FI_PROVIDER_PATH");
    char directory[PATH_MAX];
    struct ferry_text path = {0};
    int result = ferry_mpi_find_provider_directory(directory, error);

    if (result < 0)
        return result;
    if (strchr(directory, ':'))
        return ferry_fail(error, -EINVAL, "libfabric cannot search %s, which has a colon",
                          directory);
    ferry_text_add(&path, directory);
    if (others && others[0] && strcmp(others, directory) != 0)
        ferry_text_printf(&path, ":%s", others);
    result = export("FI_PROVIDER_PATH", ferry_text_string(&path), script, error);
    ferry_text_free(&path);
    return result;
}

/* By its whole path, since the name alone finds Intel's. */
static int export_system_libfabric(struct ferry_text *script, struct ferry_error *error)
{
    const char *const places[] = {getenv("I_MPI_OFI_LIBRARY"), FERRY_LIBFABRIC,
                                  "/usr/lib64/libfabric.so.1",
                                  "/usr/lib/x86_64-linux-gnu/libfabric.so.1"};

    for (size_t i = 0; i < FERRY_COUNT_OF(places); i++) {
        if (places[i] && places[i][0] && (i == 0 || access(places[i], F_OK) == 0))
            return export("I_MPI_OFI_LIBRARY", places[i], script, error);
    }
    return ferry_fail(error, -ENOENT,
                      "Intel MPI needs the system's libfabric here; install it, or name its "
                      "libfabric.so.1 in I_MPI_OFI_LIBRARY");
}

int ferry_mpi_prepare(enum ferry_mpi_kind kind, struct ferry_text *script,
                      struct ferry_error *error)
{
    int result = export_provider_path(kind, script, error);

    for (size_t i = 0; result == 0 && i < FERRY_COUNT_OF(variables); i++) {
        const struct variable *variable = &variables[i];
        const char *given = variable->forced ? NULL : getenv(variable->name);

        if (variable->kinds & kind)
            result =
                export(variable->name, given && given[0] ? given : variable->value, script, error);
    }
    /* A launcher of any MPI may well not be starting Intel's. */
    if (result == 0 && kind & FERRY_MPI_INTEL && export_system_libfabric(script, error) < 0 &&
        kind == FERRY_MPI_INTEL)
        return -ENOENT;
    /* Open MPI refuses to have both kinds of list. */
    unsetenv("OMPI_MCA_mtl_ofi_provider_exclude");
    return result;
}

int ferry_mpi_draw_key(struct ferry_error *error)
{
    char text[32];
    uint64_t key = 0;

    while (key == 0) {
        if (!ferry_random_secret(&key))
            return ferry_fail(error, -EIO, "cannot read /dev/urandom for the job's key");
    }
    snprintf(text, sizeof(text), "%" PRIu64, key);
    return export("FERRY_JOB_KEY", text, NULL, error);
}

static bool is_one_of(const char *word, const char *const *options)
{
    if (word[0] != '-')
        return false;
    for (word += 1 + (word[1] == '-'); *options; options++) {
        if (strcmp(word, *options) == 0)
            return true;
    }
    return false;
}

/* "--mca NAME VALUE", "-x NAME=VALUE", and "-genv NAME VALUE" or NAME=VALUE. */
int ferry_mpi_check_arguments(char *const *arguments, struct ferry_error *error)
{
    static const char *const parameters[] = {"mca", "gmca", NULL};
    static const char *const exports[] = {"x", "genv", "env", NULL};
    static const char *const choosers[][2] = {{"pml", "cm"},
                                              {"mtl", "ofi"},
                                              {"FI_PROVIDER", "ferry"},
                                              {"I_MPI_OFI_PROVIDER", "ferry"},
                                              {"MPIR_CVAR_CH4_NETMOD", "ofi"}};

    for (; arguments[0] && arguments[1]; arguments++) {
        const char *name = arguments[1];
        const size_t length = strcspn(name, "=");
        const char *value = name[length] ? name + length + 1 : arguments[2];

        if (!value || !(is_one_of(arguments[0], parameters) || is_one_of(arguments[0], exports)) ||
            (!name[length] && strcmp(arguments[0], "-x") == 0))
            continue;
        for (size_t i = 0; i < FERRY_COUNT_OF(choosers); i++) {
            if (strlen(choosers[i][0]) == length && strncmp(name, choosers[i][0], length) == 0 &&
                !ferry_string_starts_with(value, choosers[i][1]))
                return ferry_fail(error, -EINVAL,
                                  "%s %s = %s would take the job past ferry; leave it out",
                                  arguments[0], choosers[i][0], value);
        }
    }
    return 0;
}

void ferry_words_add(struct ferry_words *words, const char *word)
{
    char **grown =
        words->failed ? NULL : realloc(words->words, (words->count + 2) * sizeof(*grown));

    words->words = grown ? grown : words->words;
    words->failed = !grown || !(grown[words->count] = strdup(word));
    if (!words->failed)
        grown[++words->count] = NULL;
}

void ferry_words_free(struct ferry_words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->words[i]);
    free(words->words);
    *words = (struct ferry_words){0};
}

/* By name only, so that the key is on no command line. */
static void forward_environment(struct ferry_words *command)
{
    for (char **entry = environ; *entry; entry++) {
        char name[128];

        if (!ferry_string_starts_with(*entry, "FERRY_") && !ferry_string_starts_with(*entry, "FI_"))
            continue;
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(*entry, "="), *entry);
        ferry_words_add(command, "-x");
        ferry_words_add(command, name);
    }
}

/* Open MPI passes on only its own variables, and takes -x anew for each program of a job. */
void ferry_mpi_command(const struct ferry_mpi *mpi, char *const *arguments,
                       struct ferry_words *command)
{
    const bool forwards = mpi->kind == FERRY_MPI_OPEN_MPI || mpi->kind == FERRY_MPI_OPEN_MPI_5;

    ferry_words_add(command, mpi->launcher);
    if (forwards)
        forward_environment(command);
    for (; *arguments; arguments++) {
        ferry_words_add(command, *arguments);
        if (forwards && strcmp(*arguments, ":") == 0)
            forward_environment(command);
    }
}
