/* Regions that stay registered between uses. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/libferry/context.h"
#include "util/bytes.h"

enum {
    IDLE_MAX = 512, /* Finding an entry walks the list. */
    /* Checking a region costs by its length, so it serves no range that is much shorter. */
    WIDENING_MAX = 4,
};

struct cached_region {
    struct ferry_list node;
    struct ferry_region *region;
    uint8_t *start;
    size_t length;
    uint64_t digest; /* Of its pages; 0 once they were seen to be others. */
    uint32_t access;
    uint32_t users;
};

void ferry_region_cache_configure(struct ferry_context *context,
                                  const struct ferry_settings *settings)
{
    const struct ferry_bus *bus = context->devices.bus;
    const bool on_sockets = ferry_fabric_choice_of(settings) == FERRY_USE_OFI &&
                            (!settings->provider[0] || strcmp(settings->provider, "tcp") == 0);

    context->cache.limit = settings->registration_cache;
    if (bus && strcmp(bus->name, "shim") == 0)
        context->cache.backing_kind = FERRY_BACKING_FILES;
    else
        context->cache.backing_kind =
            !bus && on_sockets ? FERRY_BACKING_NOTHING : FERRY_BACKING_FRAMES;
}

static void count_idle(struct ferry_region_cache *cache, const struct cached_region *entry,
                       bool idle)
{
    cache->idle_bytes += idle ? entry->length : -entry->length;
    cache->idle_count += idle ? 1U : -1U;
}

static void evict(struct ferry_context *context, struct cached_region *entry)
{
    count_idle(&context->cache, entry, false);
    (void)ferry_deregister(context, entry->region);
    ferry_list_remove(&entry->node);
    free(entry);
}

/* The least recently used go first. */
static void shrink_to(struct ferry_context *context, uint64_t bytes)
{
    struct ferry_region_cache *cache = &context->cache;
    struct ferry_list *node = cache->entries.previous;

    while (cache->idle_bytes > bytes || cache->idle_count > IDLE_MAX) {
        struct cached_region *entry = FERRY_CONTAINER(node, struct cached_region, node);

        node = node->previous;
        if (entry->users == 0)
            evict(context, entry);
    }
}

static bool serves(const struct cached_region *entry, const void *address, size_t length,
                   uint32_t access)
{
    /* The direct route needs a whole key, whose offsets count from the region's start. */
    if (access & FERRY_ACCESS_REMOTE_WRITE && address != entry->start)
        return false;
    return entry->access == access && entry->digest && entry->length / WIDENING_MAX <= length &&
           ferry_within((uintptr_t)address - (uintptr_t)entry->start, length, entry->length);
}

static struct cached_region *find(struct ferry_context *context, const void *address, size_t length,
                                  uint32_t access)
{
    struct ferry_region_cache *cache = &context->cache;

    FERRY_LIST_EACH(node, &cache->entries) {
        struct cached_region *entry = FERRY_CONTAINER(node, struct cached_region, node);

        if (!serves(entry, address, length, access))
            continue;
        if (entry->digest == ferry_backing_digest(&cache->backing, entry->start, entry->length))
            return entry;
        entry->digest = 0;
        if (entry->users == 0)
            evict(context, entry);
    }
    return NULL;
}

/* A region whose pages cannot be told is left out, and so deregistered when it is released. */
static void remember(struct ferry_context *context, const struct cached_region *made)
{
    struct ferry_region_cache *cache = &context->cache;

    if (cache->backing.kind == FERRY_BACKING_CLOSED)
        ferry_backing_open(&cache->backing, cache->backing_kind);
    const uint64_t digest = ferry_backing_digest(&cache->backing, made->start, made->length);
    struct cached_region *entry = digest ? malloc(sizeof(*entry)) : NULL;

    if (!entry)
        return;
    *entry = *made;
    entry->digest = digest;
    ferry_list_prepend(&cache->entries, &entry->node);
}

int ferry_region_acquire(struct ferry_context *context, void *address, size_t length,
                         uint32_t access, struct ferry_region **region)
{
    if (!ferry_context_usable(context) || !region)
        return ferry_register(context, address, length, access, region);

    struct ferry_region_cache *cache = &context->cache;
    const bool may_keep = length > 0 && length <= cache->limit;
    struct cached_region *entry = may_keep ? find(context, address, length, access) : NULL;

    if (entry) {
        if (entry->users++ == 0)
            count_idle(cache, entry, false);
        ferry_list_prepend(&cache->entries, &entry->node);
        *region = entry->region;
        return 0;
    }
    int result = ferry_register(context, address, length, access, region);
    if (result == -ENOMEM && cache->idle_count > 0) {
        shrink_to(context, 0);
        result = ferry_register(context, address, length, access, region);
    }
    if (result == 0 && may_keep)
        remember(context, &(struct cached_region){.region = *region,
                                                  .start = address,
                                                  .length = length,
                                                  .access = access,
                                                  .users = 1});
    return result;
}

int ferry_region_release(struct ferry_context *context, struct ferry_region *region)
{
    if (!ferry_context_usable(context))
        return -EINVAL;
    FERRY_LIST_EACH(node, &context->cache.entries) {
        struct cached_region *entry = FERRY_CONTAINER(node, struct cached_region, node);

        if (entry->region != region)
            continue;
        if (entry->users == 0)
            return -EINVAL;
        if (--entry->users > 0)
            return 0;
        count_idle(&context->cache, entry, true);
        if (entry->digest == 0)
            evict(context, entry);
        shrink_to(context, context->cache.limit);
        return 0;
    }
    return ferry_deregister(context, region);
}

uint32_t ferry_region_cache_free(struct ferry_region_cache *cache)
{
    FERRY_LIST_EACH(node, &cache->entries)
        free(FERRY_CONTAINER(node, struct cached_region, node));
    ferry_backing_close(&cache->backing);
    return cache->idle_count;
}
