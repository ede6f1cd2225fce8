#include "space.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "endpoint.h"
#include "system.h"
#include "views.h"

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

static bool same_piece(const struct shim_piece *a, const struct shim_piece *b)
{
    return a->serial == b->serial && a->offset == b->offset &&
           memcmp(&a->extent, &b->extent, sizeof(a->extent)) == 0;
}

static void unmap_entry(const struct shim_entry *entry)
{
    pthread_mutex_lock(&shim_memory_lock);
    shim_view_put(&entry->piece.extent);
    pthread_mutex_unlock(&shim_memory_lock);
}

/* The index of the first entry that starts at `offset` or later. */
static size_t first_from(const struct shim_space *space, uint64_t offset)
{
    size_t low = 0;

    for (size_t high = space->count; low < high;) {
        const size_t middle = low + (high - low) / 2;

        if (space->entries[middle].piece.offset < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int make_slots(struct shim_space *space, size_t count)
{
    if (count <= space->slot_count)
        return 0;
    uint64_t *grown = reallocarray(space->slot_offsets, 2 * count, sizeof(*grown));
    if (grown == NULL)
        return -ENOMEM;
    space->slot_offsets = grown;
    while (space->slot_count < 2 * count)
        grown[space->slot_count++] = 0;
    return 0;
}

static struct shim_entry *entry_of_slot(const struct shim_space *space, uint32_t slot)
{
    const uint64_t offset = space->slot_offsets[slot];

    for (size_t i = first_from(space, offset);
         i < space->count && space->entries[i].piece.offset == offset; i++) {
        if (space->entries[i].slot == slot)
            return &space->entries[i];
    }
    return NULL;
}

static void remove_entry(struct shim_endpoint *endpoint, struct shim_space *space,
                         struct shim_entry *entry)
{
    if (entry->memory) {
        shim_engine_drain(&endpoint->engine);
        unmap_entry(entry);
    }
    space->retired_count -= entry->piece.retired != 0;
    if (entry->piece.offset >= SHIM_FIRST_AUTOMATIC_OFFSET)
        space->packed_until = shim_min(space->packed_until, entry->piece.offset);
    space->count--;
    memmove(entry, entry + 1, (size_t)(space->entries + space->count - entry) * sizeof(*entry));
}

static int insert_entry(struct shim_space *space, uint32_t slot, const struct shim_piece *piece)
{
    const size_t index = first_from(space, piece->offset);

    if (space->count == space->capacity) {
        const size_t capacity = 2 * space->capacity + 4;
        struct shim_entry *grown = reallocarray(space->entries, capacity, sizeof(*grown));

        if (grown == NULL)
            return -ENOMEM;
        space->entries = grown;
        space->capacity = capacity;
    }
    memmove(&space->entries[index + 1], &space->entries[index],
            (space->count++ - index) * sizeof(*space->entries));
    space->entries[index] = (struct shim_entry){*piece, slot, NULL};
    space->slot_offsets[slot] = piece->offset;
    space->retired_count += piece->retired != 0;
    return 0;
}

static int update_slot(struct shim_endpoint *endpoint, struct shim_space *space, uint32_t slot)
{
    struct shim_piece piece;

    if (make_slots(space, slot + 1) < 0)
        return -ENOMEM;
    struct shim_entry *entry = entry_of_slot(space, slot);
    const bool used = read_slot(&space->half->pieces[slot], &piece);

    if (entry && used && same_piece(&entry->piece, &piece)) {
        space->retired_count += (size_t)(piece.retired != 0) - (entry->piece.retired != 0);
        entry->piece = piece;
        return 0;
    }
    if (entry)
        remove_entry(endpoint, space, entry);
    return used ? insert_entry(space, slot, &piece) : 0;
}

static int rebuild(struct shim_endpoint *endpoint, struct shim_space *space)
{
    const size_t slots = shim_min(SHIM_LOAD(space->half->slots_used), SHIM_PIECES_MAX);
    struct shim_entry *entries =
        make_slots(space, slots) == 0 ? calloc(slots + 1, sizeof(*entries)) : NULL;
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

        if (same_piece(&fresh->piece, &old->piece)) {
            fresh->memory = old->memory;
        } else if (old->memory) {
            shim_engine_drain(&endpoint->engine);
            unmap_entry(old);
        }
    }
    free(space->entries);
    space->entries = entries;
    space->capacity = slots + 1;
    space->count = space->retired_count = space->packed_until = 0;
    for (size_t slot = 0; slot < slots; slot++) {
        if (entries[slot].piece.serial == 0)
            continue;
        space->slot_offsets[slot] = entries[slot].piece.offset;
        space->retired_count += entries[slot].piece.retired != 0;
        entries[space->count++] = entries[slot];
    }
    qsort(entries, space->count, sizeof(*entries), by_offset);
    return 0;
}

/* Whether the end may have written over changes that this process has yet to read. */
static bool fell_behind(const struct shim_space *space)
{
    return SHIM_LOAD(space->half->version) - space->version >= SHIM_CHANGES_KEPT;
}

int shim_space_refresh(struct shim_endpoint *endpoint, struct shim_space *space)
{
    const uint64_t version = SHIM_LOAD(space->half->version);
    const bool replays = version - space->version < SHIM_CHANGES_KEPT;
    int result = 0;

    if (version == space->version)
        return 0;
    for (uint64_t at = space->version; replays && result == 0 && at != version; at++)
        result =
            update_slot(endpoint, space,
                        SHIM_LOAD(space->half->changes[at % SHIM_CHANGES_KEPT]) % SHIM_PIECES_MAX);
    if (result == 0 && (!replays || fell_behind(space)))
        result = rebuild(endpoint, space);
    if (result == 0)
        space->version = version;
    return result;
}

size_t shim_space_index(const struct shim_space *space, uint64_t offset)
{
    const size_t index = first_from(space, offset);

    return index > 0 && shim_entry_end(&space->entries[index - 1]) > offset ? index - 1 : index;
}

int shim_space_find(const struct shim_space *space, int64_t offset, uint64_t length,
                    uint32_t rights, struct shim_entry **first)
{
    bool permitted = true;

    if (offset < 0 || length > INT64_MAX)
        return -ENXIO;
    const size_t low = shim_space_index(space, (uint64_t)offset);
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
    pthread_mutex_lock(&shim_memory_lock);
    entry->memory = shim_view_get(file, extent);
    pthread_mutex_unlock(&shim_memory_lock);
    return entry->memory ? 0 : -ENOMEM;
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
            unmap_entry(&space->entries[i]);
    }
    free(space->slot_offsets);
    free(space->entries);
}
