#include "backend.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../check.h"
#if HAVE_OFI
#include "backends/ofi/library.h"
#include "backends/ofi/ofi_fabric.h"
#endif
#if HAVE_VERBS
#include "backends/verbs/verbs_fabric.h"
#endif

static const char *provider; /* NULL for verbs. */

/* The verbs provider of libfabric 1.17 keeps the id of a request that is rejected. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:rdma_get_cm_event\n";
}

static int open_backend(struct ferry_fabric_rig *rig, unsigned side, struct ferry_fabric **fabric,
                        struct ferry_error *error)
{
    (void)rig;
    (void)side;
#if HAVE_OFI
    if (provider)
        return ferry_ofi_open(&(struct ferry_ofi_options){.provider = provider}, fabric, error);
#endif
#if HAVE_VERBS
    if (!provider)
        return ferry_verbs_open(
            &(struct ferry_verbs_options){.gid_index = FERRY_VERBS_ANY_GID, .inline_size = 128},
            fabric, error);
#endif
    return ferry_fail(error, -ENOSYS, "this build lacks the backend");
}

/* As a program does that uses libfabric itself, and leaves its registration cache on. */
static void start_libfabric(void)
{
#if HAVE_OFI
    void *library = dlopen("libfabric.so.1", RTLD_NOW);
    struct fi_info *providers;

    unsetenv("FI_MR_CACHE_MAX_COUNT");
    if (!library || ((__typeof__(fi_getinfo) *)dlsym(library, "fi_getinfo"))(
                        OFI_API_VERSION, NULL, NULL, 0, NULL, &providers) != 0)
        exit(FERRY_EXIT_UNAVAILABLE);
    ((__typeof__(fi_freeinfo) *)dlsym(library, "fi_freeinfo"))(providers);
#endif
}

struct ferry_fabric_rig *backend_rig(int argc, char **argv)
{
    static struct ferry_fabric_rig rig = {.open = open_backend};
    int used = 2;

    if (argc >= 3 && strcmp(argv[1], "ofi") == 0) {
        provider = argv[used++];
    } else if (argc >= 3 && strcmp(argv[1], "ofi-started") == 0) {
        provider = argv[used++];
        start_libfabric();
    } else if (argc < 2 || strcmp(argv[1], "verbs") != 0) {
        (void)fprintf(stderr, "usage: %s verbs|ofi PROVIDER|ofi-started PROVIDER [PATTERN]\n",
                      argv[0]);
        exit(FERRY_EXIT_BAD_INPUT);
    }
    if (argc > used)
        cmocka_set_test_filter(argv[used]);
    rig.traits = ferry_fabric_traits(provider ? "ofi" : "verbs");
    ferry_fabric_rig_use_real_time(&rig);
    return &rig;
}
