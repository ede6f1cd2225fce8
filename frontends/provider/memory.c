/* Registration. A key is a short key, and a peer names bytes by their address here. */
#include <stdlib.h>

#include "frontends/provider/objects.h"

/* In the key that rxm asks for, when it registers a buffer for a transfer of its own. */
#define RXM_OWN_KEY (UINT64_C(1) << 31)

static int close_memory(struct fid *fid)
{
    struct provider_memory *memory = FERRY_CONTAINER(fid, struct provider_memory, fid.fid);
    struct provider_fabric *fabric = memory->domain->fabric;
    struct ferry_region *region = memory->region;
    int result = 0;

    provider_lock(fabric);
    ferry_list_remove(&memory->node);
    /* The reader's word that it has all can overtake the write's own completion. */
    while (memory->writes > 0)
        provider_progress(fabric, 1);
    if (region)
        result = memory->acquired ? ferry_region_release(fabric->context, region)
                                  : ferry_deregister(fabric->context, region);
    provider_unlock(fabric);
    if (result < 0)
        return result;
    __sync_sub_and_fetch(&memory->domain->children, 1);
    free(memory);
    return 0;
}

static struct fi_ops object_ops = {
    .size = sizeof(struct fi_ops),
    .close = close_memory,
    PROVIDER_ABSENT(fi_ops, bind),
    PROVIDER_ABSENT(fi_ops, control),
    PROVIDER_ABSENT(fi_ops, ops_open),
};

static uint32_t access_of(uint64_t access)
{
    return (access & (FI_RECV | FI_READ) ? FERRY_ACCESS_LOCAL_WRITE : 0U) |
           (access & FI_REMOTE_READ ? FERRY_ACCESS_REMOTE_READ : 0U) |
           (access & FI_REMOTE_WRITE ? FERRY_ACCESS_REMOTE_WRITE : 0U);
}

static int add_region(struct provider_memory *memory, const struct iovec *range, uint64_t rights)
{
    struct provider_fabric *fabric = memory->domain->fabric;

    /* An empty window of MPI's still needs a key of its own, though one that opens nothing. */
    if (range->iov_len == 0) {
        memory->fid.key = (uint64_t)++fabric->empty_regions << 32;
        return 0;
    }
    memory->takes_pulls = memory->acquired && fabric->role == FERRY_ROLE_HOST && rights == FI_READ;
    memory->access = access_of(rights | (memory->takes_pulls ? FI_REMOTE_WRITE : 0));
    const int result = (memory->acquired ? ferry_region_acquire : ferry_register)(
        fabric->context, range->iov_base, range->iov_len, memory->access, &memory->region);

    if (result < 0) {
        provider_say(fabric, "%s", ferry_last_error());
        return result;
    }
    memory->fid.key = ferry_region_short_key(memory->region);
    memory->length = range->iov_len;
    memory->start = (uintptr_t)range->iov_base;
    if (fabric->role == FERRY_ROLE_FAR || !(rights & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
        return 0;
    ferry_list_append(&fabric->exposed_memory, &memory->node);
    if (rights & FI_REMOTE_WRITE)
        (void)provider_keys_open(fabric);
    return 0;
}

/* Only rxm's own registrations are cached. A user's key is unique, and dies when it is closed. */
static int register_attributes(struct fid *fid, const struct fi_mr_attr *attributes, uint64_t flags,
                               struct fid_mr **opened)
{
    static const struct iovec nothing;
    struct provider_domain *domain = FERRY_CONTAINER(fid, struct provider_domain, fid.fid);

    (void)flags;
    if (attributes->iov_count > 1)
        return -FI_EINVAL;
    struct provider_memory *memory = malloc(sizeof(*memory));
    if (!memory)
        return -FI_ENOMEM;
    *memory = (struct provider_memory){.fid.fid = {FI_CLASS_MR, attributes->context, &object_ops},
                                       .fid.mem_desc = memory,
                                       .domain = domain,
                                       .acquired = domain->fabric->under_rxm &&
                                                   attributes->requested_key & RXM_OWN_KEY};
    provider_lock(domain->fabric);
    const int result = add_region(memory, attributes->iov_count ? attributes->mr_iov : &nothing,
                                  attributes->access);
    provider_unlock(domain->fabric);
    if (result < 0) {
        free(memory);
        return result;
    }
    __sync_add_and_fetch(&domain->children, 1);
    *opened = &memory->fid;
    return 0;
}

static int register_vector(struct fid *fid, const struct iovec *ranges, size_t count,
                           uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
                           struct fid_mr **opened, void *context)
{
    const struct fi_mr_attr attributes = {.mr_iov = ranges,
                                          .iov_count = count,
                                          .access = access,
                                          .offset = offset,
                                          .requested_key = key,
                                          .context = context};

    return register_attributes(fid, &attributes, flags, opened);
}

static int register_buffer(struct fid *fid, const void *start, size_t length, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **opened,
                           void *context)
{
    return register_vector(fid, &(struct iovec){(void *)start, length}, 1, access, offset, key,
                           flags, opened, context);
}

struct fi_ops_mr provider_memory_ops = {
    .size = sizeof(struct fi_ops_mr),
    .reg = register_buffer,
    .regv = register_vector,
    .regattr = register_attributes,
};
