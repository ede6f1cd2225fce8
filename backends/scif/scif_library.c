#include "backends/scif/scif_library.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "os/descriptors.h"
#include "os/memory.h"
#include "os/text.h"

#define SONAME "libscif.so.0"

/* From the directory of the program or of libferry: installed, then in the build tree. */
static const char *const shim_directories[] = {
    "ferry", ("../" FERRY_LIBDIR "/ferry"), "../lib/ferry", "../lib", "../../lib",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ferry_scif_library system_library;
static struct ferry_scif_library shim_library;

static bool is_loaded(const struct ferry_scif_library *library)
{
    return library->path[0] != '\0';
}

/* A real endpoint is a device; the shim's is a socket. */
static int try_endpoint(struct ferry_scif_library *library, const char *path,
                        struct ferry_error *error)
{
    struct stat status;
    const scif_epd_t endpoint = library->scif_open();

    if (endpoint < 0)
        return ferry_fail(error, -ENODEV, "%s cannot open an endpoint (%s)", path, strerror(errno));
    library->emulated = fstat(endpoint, &status) == 0 && S_ISSOCK(status.st_mode);
    library->scif_close(endpoint);
    return 0;
}

static int load(const char *path, struct ferry_scif_library *library, struct ferry_error *error)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const char *missing = NULL;
    struct link_map *map;

    if (handle == NULL)
        return ferry_fail(error, -ENOENT, "%s", dlerror());
#define X(name)                                                                            \
    library->scif_##name = (__typeof__(library->scif_##name))dlsym(handle, "scif_" #name); \
    missing = library->scif_##name ? missing : "scif_" #name;
    FERRY_SCIF_CALLS(X)
#undef X
    const int result = missing ? ferry_fail(error, -ENOENT, "%s lacks %s", path, missing)
                               : try_endpoint(library, path, error);
    if (result < 0) {
        dlclose(handle);
        return result;
    }
    ferry_forks_wrap_handlers();
    if (dlinfo(handle, RTLD_DI_LINKMAP, (void *)&map) != 0 || !realpath(map->l_name, library->path))
        ferry_string_copy(library->path, sizeof(library->path), path);
    return 0;
}

/* The directory of the file that this code is in. */
static bool own_directory(char directory[PATH_MAX])
{
    struct link_map *map = NULL;
    Dl_info information;

    const bool in_library = dladdr1(&lock, &information, (void **)&map, RTLD_DL_LINKMAP) && map &&
                            map->l_name[0] != '\0';
    if (realpath(in_library ? map->l_name : "/proc/self/exe", directory) == NULL)
        return false;
    *strrchr(directory, '/') = '\0';
    return true;
}

/* Leaves `result` and `error` alone unless there is such a file. */
static void try_shim(const char *base, const char *directory, int *result,
                     struct ferry_error *error)
{
    struct ferry_scif_library candidate = {0};
    char path[PATH_MAX];

    if (*result != -ENOENT ||
        snprintf(path, sizeof(path), "%s/%s/" SONAME, base, directory) >= (int)sizeof(path) ||
        access(path, F_OK) != 0)
        return;
    *result = load(path, &candidate, error);
    if (*result == 0 && candidate.emulated)
        shim_library = candidate;
    else if (*result == 0)
        *result = ferry_fail(error, -ENOENT, "%s is the real library", path);
}

static int load_shim(struct ferry_error *error)
{
    char base[PATH_MAX] = "";
    const bool located = own_directory(base);
    int result =
        ferry_fail(error, -ENOENT, "it is neither in %s/../" FERRY_LIBDIR "/ferry nor in %s", base,
                   FERRY_FULL_LIBDIR "/ferry");

    for (size_t i = 0; located && i < FERRY_COUNT_OF(shim_directories); i++)
        try_shim(base, shim_directories[i], &result, error);
    try_shim(FERRY_FULL_LIBDIR, "ferry", &result, error);
    return result;
}

static int choose(enum ferry_scif_choice choice, const struct ferry_scif_library **library,
                  struct ferry_error *error)
{
    struct ferry_error system_error;
    struct ferry_error shim_error;

    /* This comes first in any case: once the shim is loaded, the soname finds only the shim. */
    const int system =
        is_loaded(&system_library) ? 0 : load(SONAME, &system_library, &system_error);
    if (system == 0 &&
        choice != (system_library.emulated ? FERRY_SCIF_HARDWARE : FERRY_SCIF_SHIM)) {
        *library = &system_library;
        return 0;
    }
    if (choice == FERRY_SCIF_HARDWARE)
        return ferry_fail(error, system == 0 ? -ENODEV : system,
                          "no SCIF hardware: %s. Install and start Intel MPSS, and put its libscif "
                          "on the library path; or emulate the bus with --bus shim",
                          system == 0 ? "the only " SONAME " is the shim" : system_error.message);

    const int shim = is_loaded(&shim_library) ? 0 : load_shim(&shim_error);
    if (shim == 0) {
        *library = &shim_library;
        return 0;
    }
    if (shim != -ENOENT)
        return ferry_fail(error, shim, "the SCIF shim failed: %s. Check the FERRY_SCIF_* variables",
                          shim_error.message);
    if (choice == FERRY_SCIF_SHIM)
        return ferry_fail(error, shim,
                          "no SCIF shim: %s. Install ferry with its shim, or put the directory of "
                          "its " SONAME " on LD_LIBRARY_PATH",
                          shim_error.message);
    return ferry_fail(error, system,
                      "no libscif (%s) and no shim (%s). Install and start Intel MPSS, or put the "
                      "directory of the shim's " SONAME " on LD_LIBRARY_PATH",
                      system_error.message, shim_error.message);
}

int ferry_scif_load(enum ferry_scif_choice choice, const struct ferry_scif_library **library,
                    struct ferry_error *error)
{
    pthread_mutex_lock(&lock);
    const int result = choose(choice, library, error);
    pthread_mutex_unlock(&lock);
    return result;
}

int ferry_scif_probe(enum ferry_scif_choice choice, struct ferry_scif_machine *machine,
                     struct ferry_error *error)
{
    const struct ferry_scif_library *library = NULL;

    const int result = ferry_scif_load(choice, &library, error);
    if (library == NULL)
        return result;
    const int count =
        library->scif_get_nodeIDs(machine->nodes, FERRY_SCIF_NODES_MAX, &machine->self);
    if (count < 0)
        return ferry_fail(error, -ENODEV, "%s cannot list the nodes (%s)", library->path,
                          strerror(errno));
    machine->emulated = library->emulated;
    machine->library = library->path;
    machine->node_count = count < FERRY_SCIF_NODES_MAX ? (uint32_t)count : FERRY_SCIF_NODES_MAX;
    return 0;
}
