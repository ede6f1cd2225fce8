/* Memory and its registration. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "os/mappings.h"
#include "os/memory.h"
#include "os/pinned.h"
#include "runtime/libferry/context.h"

enum {
    LENT_MAX = 16
};

struct registration {
    struct ferry_hash_node node; /* Its key is the region's address, mixed one to one. */
    struct ferry_list link;
    struct ferry_pinned pinned;
};

/* Read-only shared mappings that are writable for the moment. */
struct write_rights {
    struct ferry_mapping mappings[LENT_MAX];
    uint32_t count;
    bool refused;
};

/* Pages of their own: a DMA engine likes their alignment, and a window on them holds nothing else.
 */
void *ferry_alloc(size_t size)
{
    return ferry_system_allocator.allocate(&ferry_system_allocator, size, FERRY_ALLOCATE_BUFFERS);
}

void ferry_free(void *memory, size_t size)
{
    if (memory)
        ferry_system_allocator.release(&ferry_system_allocator, memory, size,
                                       FERRY_ALLOCATE_BUFFERS);
}

static struct registration *find(const struct ferry_context *context,
                                 const struct ferry_region *region)
{
    struct ferry_hash_node *node = ferry_hash_find(&context->registrations_by_region,
                                                   ferry_hash_mix(0, (uintptr_t)region), NULL);

    return node ? FERRY_CONTAINER(node, struct registration, node) : NULL;
}

bool ferry_context_has_region(const struct ferry_context *context,
                              const struct ferry_region *region)
{
    return find(context, region) != NULL;
}

static void forget(struct ferry_context *context, struct registration *registration)
{
    ferry_pinned_remove(&registration->pinned);
    ferry_hash_remove(&context->registrations_by_region, &registration->node);
    ferry_list_remove(&registration->link);
    free(registration);
}

void ferry_context_forget_regions(struct ferry_context *context)
{
    FERRY_LIST_EACH(link, &context->registrations)
        forget(context, FERRY_CONTAINER(link, struct registration, link));
    ferry_hash_free(&context->registrations_by_region, &ferry_system_allocator);
}

static bool has_settled(const struct ferry_context *context, const void *region)
{
    (void)context;
    return ferry_region_state(region) != -EINPROGRESS;
}

static int end_region(struct ferry_context *context, struct ferry_region *region)
{
    ferry_client_deregister(context->client, region);
    const int result = ferry_context_await(context, has_settled, region, FERRY_NEVER);
    if (result == 0)
        ferry_client_forget(context->client, region);
    return result;
}

int ferry_deregister(struct ferry_context *context, struct ferry_region *region)
{
    struct registration *registration =
        ferry_context_usable(context) ? find(context, region) : NULL;

    if (!registration)
        return -EINVAL;
    const int result = end_region(context, region);
    if (result == 0)
        forget(context, registration);
    return result;
}

static int make_region(struct ferry_context *context, void *address, size_t length, uint32_t access,
                       struct ferry_region **region)
{
    int result = ferry_client_register(context->client, address, length, access, region);

    if (result < 0)
        return result;
    result = ferry_context_await(context, has_settled, *region, FERRY_NEVER);
    if (result == 0)
        result = ferry_region_state(*region);
    if (result < 0)
        (void)end_region(context, *region);
    return result;
}

static void allow_writing(const struct ferry_mapping *mapping, void *argument)
{
    struct write_rights *rights = argument;

    if (!mapping->shared || mapping->protection & PROT_WRITE)
        return;
    if (rights->count < LENT_MAX &&
        mprotect(mapping->start, mapping->length, mapping->protection | PROT_WRITE) == 0)
        rights->mappings[rights->count++] = *mapping;
    else
        rights->refused = true;
}

/* Before Linux 6.2 an adapter pins every page as if to write it, which fails on a read-only shared
 * mapping. A window of the SCIF shim is one. Returns `error` if that was not the cause. */
static int retry_read_only(struct ferry_context *context, void *address, size_t length,
                           uint32_t access, int error, struct ferry_region **region)
{
    const size_t lead = (uintptr_t)address % FERRY_PAGE_SIZE;
    struct write_rights rights = {.count = 0};

    (void)ferry_mappings_visit((uint8_t *)address - lead, lead + length, allow_writing, &rights);
    if (rights.refused)
        error = -EACCES;
    else if (rights.count > 0)
        error = make_region(context, address, length, access, region);
    for (uint32_t i = 0; i < rights.count; i++)
        mprotect(rights.mappings[i].start, rights.mappings[i].length,
                 rights.mappings[i].protection);
    return error;
}

/* The shim's windows are shared memory, which a fork leaves alone. But on an old kernel libibverbs
 * withholds those from the child too, which has to be undone. */
static bool fork_would_move_pages(const struct ferry_rank_devices *devices)
{
    return (devices->bus && strcmp(devices->bus->name, "shim") != 0) ||
           (devices->fabric && ferry_fork_moves_pinned_pages());
}

static int add_region(struct ferry_context *context, void *address, size_t length, uint32_t access,
                      struct ferry_pinned *pinned, struct ferry_region **region)
{
    const bool written = access & ~(uint32_t)FERRY_ACCESS_REMOTE_READ;
    int result = 0;

    /* A bus checks this as it opens its window. A fabric need not, and the core touches it too. */
    if (!context->devices.bus && !ferry_mapped_with(address, length, written))
        return -EFAULT;
    if (fork_would_move_pages(&context->devices))
        result = ferry_pinned_add(address, length, pinned);
    if (result < 0)
        return result;
    result = make_region(context, address, length, access, region);
    if (result == -ENOMEM && !written && context->devices.fabric)
        result = retry_read_only(context, address, length, access, result, region);
    if (result < 0)
        ferry_pinned_remove(pinned);
    return result;
}

static const char *why_not_registered(int code)
{
    switch (code) {
    case -EINVAL:
        return "an argument is NULL, the range is empty or wraps, the access has unknown bits, or "
               "the context is another process's";
    case -EFAULT:
        return "it is not all mapped, or it is read-only and the access would write it";
    case -EACCES:
        return "this kernel cannot pin a shared mapping of a read-only file; use MAP_PRIVATE";
    case -ENOMEM:
        return "out of memory; the locked-memory limit (ulimit -l) may be too low";
    case -ECONNRESET:
        return "the proxy is gone; close the context and open another";
    default:
        return strerror(-code);
    }
}

int ferry_register(struct ferry_context *context, void *address, size_t length, uint32_t access,
                   struct ferry_region **region)
{
    struct registration *registration = NULL;
    struct ferry_region *made = NULL;
    int result = -EINVAL;

    if (ferry_context_usable(context) && region && address && length > 0 &&
        length <= UINTPTR_MAX - (uintptr_t)address && !(access & ~(uint32_t)FERRY_ACCESS_ALL)) {
        registration = calloc(1, sizeof(*registration));
        result = registration
                     ? add_region(context, address, length, access, &registration->pinned, &made)
                     : -ENOMEM;
    }
    if (result < 0) {
        free(registration);
        return ferry_fail(ferry_thread_error(), result, "cannot register %zu bytes at %p: %s",
                          length, address, why_not_registered(result));
    }
    ferry_hash_add(&context->registrations_by_region, &ferry_system_allocator, &registration->node,
                   ferry_hash_mix(0, (uintptr_t)made));
    ferry_list_append(&context->registrations, &registration->link);
    *region = made;
    return 0;
}
