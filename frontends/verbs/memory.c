/* Protection domains and memory regions. The adapter reaches a process's memory by address, and
 * pins nothing, so a fork needs no care; memory that is unmapped under it does. */
#include <dlfcn.h>
#include <sys/mman.h>

#include "frontends/verbs/context.h"
#include "frontends/verbs/pages.h"

FERRY_EXPORT int ibv_dontfork_range(void *address, size_t length);
FERRY_EXPORT int ibv_dofork_range(void *address, size_t length);

static bool ever_registered;

FERRY_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    dropin_enter(__func__);
    return ferry_ibv_alloc_pd(context);
}

FERRY_EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
    dropin_enter(__func__);
    return ferry_ibv_dealloc_pd(pd);
}

static struct ibv_mr *register_memory(struct ibv_pd *pd, void *address, size_t length,
                                      uint64_t iova, unsigned int access)
{
    if (access & IBV_ACCESS_ON_DEMAND) {
        ferry_verbs_unsupported("ibv_reg_mr", "on-demand paging");
        return NULL;
    }
    if (!dropin_can_pin(address, length, access & IBV_ACCESS_LOCAL_WRITE)) {
        errno = EFAULT;
        return NULL;
    }
    __atomic_store_n(&ever_registered, true, __ATOMIC_RELAXED);
    dropin_enter("ibv_reg_mr");
    return ferry_ibv_reg_mr(pd, address, length, iova,
                            access & ~(unsigned)(IBV_ACCESS_OPTIONAL_RANGE | IBV_ACCESS_HUGETLB));
}

FERRY_EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
    return register_memory(pd, address, length, (uintptr_t)address, (unsigned)access);
}

FERRY_EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length,
                                            uint64_t iova, int access)
{
    return register_memory(pd, address, length, iova, (unsigned)access);
}

FERRY_EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length,
                                             uint64_t iova, unsigned int access)
{
    return register_memory(pd, address, length, iova, access);
}

FERRY_EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
    dropin_enter(__func__);
    /* free() unmaps a large block without passing through munmap below. */
    dropin_call.number = mr->length && !dropin_is_mapped(mr->addr, mr->length);
    return ferry_ibv_dereg_mr(mr);
}

FERRY_EXPORT int munmap(void *address, size_t length)
{
    static int (*next)(void *, size_t);

    if (!next)
        next = (int (*)(void *, size_t))dlsym(RTLD_NEXT, "munmap");
    if (__atomic_load_n(&ever_registered, __ATOMIC_RELAXED) && ferry_verbs_can_call()) {
        struct ferry_verbs_message message = {.call = FERRY_VERBS_UNMAP,
                                              .range = {(uintptr_t)address, length}};

        ferry_verbs_call(__func__, &message, NULL);
    }
    return next(address, length);
}

FERRY_EXPORT int ibv_fork_init(void)
{
    return 0;
}

FERRY_EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

int ibv_dontfork_range(void *address, size_t length)
{
    (void)address;
    (void)length;
    return 0;
}

int ibv_dofork_range(void *address, size_t length)
{
    return ibv_dontfork_range(address, length);
}
