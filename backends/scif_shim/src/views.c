#include "views.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    BUCKET_BITS = 14
};

struct view {
    struct view *next;
    struct shim_extent extent;
    uint8_t *memory;
    uint32_t references;
};

static struct view *buckets[1 << BUCKET_BITS];

/* Where the extent's view is, or would be added. */
static struct view **find(const struct shim_extent *extent)
{
    const uint64_t key = extent->inode + (extent->offset >> 12) + (extent->offset >> 40 << 20);
    struct view **link = &buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];

    while (*link && memcmp(&(*link)->extent, extent, sizeof(*extent)) != 0)
        link = &(*link)->next;
    return link;
}

static struct view *create(const struct shim_file *file, const struct shim_extent *extent)
{
    struct view *view = calloc(1, sizeof(*view));

    if (view == NULL)
        return NULL;
    view->extent = *extent;
    view->memory = mmap(NULL, extent->length, PROT_READ | (file->writable ? PROT_WRITE : 0),
                        MAP_SHARED, file->descriptor, (off_t)extent->offset);
    if (view->memory == MAP_FAILED) {
        free(view);
        return NULL;
    }
    madvise(view->memory, extent->length, MADV_DONTFORK);
    return view;
}

uint8_t *shim_view_get(const struct shim_file *file, const struct shim_extent *extent)
{
    struct view **link = find(extent);

    if (*link == NULL && (*link = create(file, extent)) == NULL)
        return NULL;
    (*link)->references++;
    return (*link)->memory;
}

void shim_view_put(const struct shim_extent *extent)
{
    struct view **link = find(extent);
    struct view *view = *link;

    if (view == NULL || --view->references > 0)
        return;
    *link = view->next;
    munmap(view->memory, extent->length);
    free(view);
}

void shim_views_forget(void)
{
    for (size_t i = 0; i < sizeof(buckets) / sizeof(buckets[0]); i++) {
        while (buckets[i]) {
            struct view *view = buckets[i];

            buckets[i] = view->next;
            free(view);
        }
    }
}
