/* Registers memory with the provider. */
#include "backends/ofi/objects.h"
#include "os/locked_memory.h"
#include "util/bytes.h"

enum {
    KEY_TRIES = 8
};

/* Keeps a registration out of the verbs provider's cache, where it would stay open to peers after
 * it is closed. It is libfabric's OFI_MR_NOCACHE, which no installed header has. */
#define VERBS_UNCACHED (UINT64_C(1) << 60)

int ferry_ofi_register(struct ofi_domain *domain, void *start, uint64_t length, uint64_t access,
                       bool guarded, struct fid_mr **mr)
{
    struct ofi_fabric *fabric = domain->fabric;
    const struct fi_domain_attr *attributes = fabric->provider.connected->domain_attr;
    const uint64_t bits = ferry_min64(8 * ferry_max64(attributes->mr_key_size, 1), OFI_KEY_BITS);
    const uint64_t flags = fabric->provider.is_verbs ? VERBS_UNCACHED : 0;
    int result = -FI_ENOKEY;

    ferry_ofi_delay_end(&fabric->delay);
    for (int tries = 0; tries < KEY_TRIES && result == -FI_ENOKEY; tries++) {
        const uint64_t key =
            ofi_key_with_guard(ferry_random_next(&fabric->secrets) >> (64 - bits), guarded);

        result = fi_mr_reg(domain->domain, start, length, access, 0, key, flags, mr, NULL);
    }
    if (result == -FI_ENOMEM && (attributes->mr_mode & FI_MR_ALLOCATED))
        ferry_locked_memory_warn("a region");
    return ofi_error(result);
}

uint64_t ferry_ofi_remote_base(const struct ofi_fabric *fabric, const void *start)
{
    return fabric->provider.connected->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)start
                                                                              : 0;
}
