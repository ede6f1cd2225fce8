/* libfabric is loaded only when it is used. Libraries that distributions link it with spend 0.2 s
 * in their constructors and take over fatal signals, which no other run of ferry should suffer. */
#include "backends/ofi/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backends/ofi/ofi_fabric.h"
#include "os/memory.h"
#include "os/pinned.h"

struct ferry_ofi_library ferry_ofi_library;

static struct ferry_error load_error;
static int load_result;
static pid_t starter;

static void *open_library(void)
{
    static const int taken[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM};
    struct sigaction actions[FERRY_COUNT_OF(taken)];
    void *library;

    for (size_t i = 0; i < FERRY_COUNT_OF(taken); i++)
        sigaction(taken[i], NULL, &actions[i]);
    library = dlopen("libfabric.so.1", RTLD_NOW);
    for (size_t i = 0; i < FERRY_COUNT_OF(taken); i++)
        sigaction(taken[i], &actions[i], NULL);
    return library;
}

#define FIND(library, name) \
    (ferry_ofi_library.name = (__typeof__(fi_##name) *)dlsym(library, "fi_" #name))

/* The verbs provider leaves this to its user. It keeps our rings and its queues where the adapter
 * has them. */
static void guard_against_forks(void *library)
{
    int (*const fork_init)(void) = (int (*)(void))dlsym(library, "ibv_fork_init");

    if (fork_init && ferry_fork_moves_pinned_pages())
        fork_init();
}

static void load(void)
{
    void *library;

    /* Our registrations bypass the cache, so spare the process its watch over every unmapping. */
    setenv("FI_MR_CACHE_MAX_COUNT", "0", 1);
    library = open_library();
    if (!library || !FIND(library, getinfo) || !FIND(library, freeinfo) ||
        !FIND(library, dupinfo) || !FIND(library, fabric) || !FIND(library, strerror)) {
        load_result = ferry_fail(&load_error, -ENOENT,
                                 "cannot load libfabric: %s: install it (libfabric1 on Debian), or "
                                 "add its directory to LD_LIBRARY_PATH",
                                 dlerror());
    } else {
        guard_against_forks(library);
    }
}

/* The first query starts every provider, which takes as long as loading. */
static void start(void)
{
    struct fi_info *providers = NULL;

    starter = getpid();
    if (ferry_ofi_library.getinfo(OFI_API_VERSION, NULL, NULL, FI_PROV_ATTR_ONLY, NULL,
                                  &providers) == 0)
        ferry_ofi_library.freeinfo(providers);
}

static int load_once(struct ferry_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return load_result < 0 ? ferry_fail(error, load_result, "%s", load_error.message) : 0;
}

int ferry_ofi_library_start(struct ferry_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const int result = load_once(error);

    if (result == 0)
        pthread_once(&once, start);
    return result;
}

bool ferry_ofi_library_is_inherited(void)
{
    return starter != getpid();
}

int ferry_ofi_preload(const char *provider, struct ferry_error *error)
{
    const bool tcp = !provider || !provider[0] || strcmp(provider, "tcp") == 0;

    return tcp ? ferry_ofi_library_start(error) : load_once(error);
}
