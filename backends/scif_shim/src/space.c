#include "space.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "endpoint.h"
#include "system.h"

/* False if the slot is free, is changing, or holds nonsense. */
static bool read_slot(const struct shim_piece *slot, struct shim_piece *piece)
{
    const uint64_t serial = SHIM_LOAD(slot->serial);

    *piece = *slot;
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return serial != 0 && serial == piece->serial && serial == SHIM_LOAD(slot->serial) &&
           (piece->offset | piece->extent.offset | piece->extent.length) % SHIM_PAGE == 0 &&
           piece->extent.length > 0 && piece->extent.length <= SHIM_LOT_SIZE &&
           piece->offset <= INT64_MAX && piece->extent.offset <= INT64_MAX;
}

static int by_offset(const void *left, const void *right)
{
    const uint64_t a = ((const struct shim_entry *)left)->piece.offset;
    const uint64_t b = ((const struct shim_entry *)right)->piece.offset;

    return (a > b) - (a < b);
}

int shim_space_refresh(struct shim_endpoint *endpoint, struct shim_space *space)
{
    const uint64_t version = SHIM_LOAD(space->half->version);

    if (version == space->version)
        return 0;
    const size_t slots = shim_min(SHIM_LOAD(space->half->slots_used), SHIM_PIECES_MAX);
    struct shim_entry *entries = calloc(slots + 1, sizeof(*entries));
    if (entries == NULL)
        return -ENOMEM;
    for (uint32_t slot = 0; slot < slots; slot++) {
        entries[slot].slot = slot;
        if (!read_slot(&space->half->pieces[slot], &entries[slot].piece))
            entries[slot].piece.serial = 0;
    }
    for (size_t i = 0; i < space->count; i++) {
        const struct shim_entry *old = &space->entries[i];
        struct shim_entry *fresh = &entries[shim_min(old->slot, slots)];

        if (fresh->piece.serial == old->piece.serial &&
            fresh->piece.extent.length == old->piece.extent.length) {
            fresh->memory = old->memory;
        } else if (old->memory) {
            shim_engine_drain(&endpoint->engine);
            munmap(old->memory, old->piece.extent.length);
        }
    }
    free(space->entries);
    space->entries = entries;
    space->count = 0;
    for (size_t slot = 0; slot < slots; slot++) {
        if (entries[slot].piece.serial != 0)
            entries[space->count++] = entries[slot];
    }
    qsort(entries, space->count, sizeof(*entries), by_offset);
    space->version = version;
    return 0;
}

int shim_space_find(const struct shim_space *space, int64_t offset, uint64_t length,
                    uint32_t rights, struct shim_entry **first)
{
    size_t low = 0;
    size_t high = space->count;
    bool permitted = true;

    if (offset < 0 || length > INT64_MAX)
        return -ENXIO;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;

        if (shim_entry_end(&space->entries[middle]) <= (uint64_t)offset)
            low = middle + 1;
        else
            high = middle;
    }
    for (uint64_t at = (uint64_t)offset, i = low; at < (uint64_t)offset + length; i++) {
        if (i == space->count)
            return -ENXIO;
        const struct shim_entry *entry = &space->entries[i];
        if (entry->piece.retired || at >= shim_entry_end(entry) ||
            (i == low ? entry->piece.offset > at : entry->piece.offset != at))
            return -ENXIO;
        permitted &= (entry->piece.rights & rights) == rights;
        at = shim_entry_end(entry);
    }
    *first = &space->entries[low];
    return permitted ? 0 : -EPERM;
}

struct shim_file *shim_space_file(struct shim_endpoint *endpoint, const struct shim_entry *entry)
{
    int descriptor;

    pthread_mutex_lock(&shim_memory_lock);
    while (shim_receive_descriptors(endpoint->link.courier, &descriptor, 1) == 0) {
        struct shim_file *received = shim_file_adopt(descriptor);

        if (received)
            (void)shim_file_set_add(&endpoint->files, received);
    }
    /* Only files of this connection: the peer cannot name its way into another's. */
    struct shim_file *file = shim_file_find(&entry->piece.extent);
    if (!shim_file_set_has(&endpoint->files, file))
        file = NULL;
    pthread_mutex_unlock(&shim_memory_lock);
    return file;
}

static int map_entry(struct shim_endpoint *endpoint, struct shim_entry *entry)
{
    const struct shim_extent *extent = &entry->piece.extent;
    const struct shim_file *file = shim_space_file(endpoint, entry);
    struct stat status;

    if (file == NULL)
        return -ENOMEM;
    if (fstat(file->descriptor, &status) != 0 ||
        extent->offset + extent->length - SHIM_PAGE >= (uint64_t)status.st_size ||
        (!file->writable && (entry->piece.rights & SCIF_PROT_WRITE)))
        return -EFAULT;
    uint8_t *memory = mmap(NULL, extent->length, PROT_READ | (file->writable ? PROT_WRITE : 0),
                           MAP_SHARED, file->descriptor, (off_t)extent->offset);
    if (memory == MAP_FAILED)
        return -ENOMEM;
    madvise(memory, extent->length, MADV_DONTFORK);
    entry->memory = memory;
    return 0;
}

int shim_space_map(struct shim_endpoint *endpoint, const struct shim_space *space, int64_t offset,
                   uint64_t length, uint32_t rights, struct shim_entry **first)
{
    int result = shim_space_find(space, offset, length, rights, first);

    if (result < 0)
        return result;
    for (struct shim_entry *entry = *first;; entry++) {
        if (entry->memory == NULL && (result = map_entry(endpoint, entry)) < 0)
            return result;
        if (shim_entry_end(entry) >= (uint64_t)offset + length)
            return 0;
    }
}

void shim_space_forget_mappings(struct shim_space *space)
{
    for (size_t i = 0; i < space->count; i++)
        space->entries[i].memory = NULL;
}

void shim_space_free(struct shim_space *space)
{
    for (size_t i = 0; i < space->count; i++) {
        if (space->entries[i].memory)
            munmap(space->entries[i].memory, space->entries[i].piece.extent.length);
    }
    free(space->entries);
}
