#include "window.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "connect.h"
#include "pages.h"
#include "system.h"

enum {
    ALL_RIGHTS = SCIF_PROT_READ | SCIF_PROT_WRITE
};

static int lock_windows(const struct shim_call *call)
{
    struct shim_endpoint *endpoint = call->endpoint;

    pthread_mutex_lock(&endpoint->lock);
    const int result = shim_connection_state(call);
    pthread_mutex_unlock(&endpoint->lock);
    if (result == 0) {
        shim_shared_mutex_lock(&endpoint->link.locks->windows);
        pthread_mutex_lock(&endpoint->lock);
    }
    return result;
}

static void unlock_windows(struct shim_endpoint *endpoint)
{
    pthread_mutex_unlock(&endpoint->lock);
    pthread_mutex_unlock(&endpoint->link.locks->windows);
}

static void announce(struct shim_half *own, uint32_t slot)
{
    SHIM_STORE(own->changes[own->version % SHIM_CHANGES_KEPT], slot);
    SHIM_ADD(own->version, 1);
}

static void free_slot(struct shim_half *own, uint32_t slot)
{
    SHIM_STORE(own->pieces[slot].serial, 0);
    own->first_free_slot = (uint32_t)shim_min(own->first_free_slot, slot);
    announce(own, slot);
}

/* Frees the offsets of unregistered pieces in the range that the peer does not have mapped. */
static int reap(struct shim_endpoint *endpoint, uint64_t start, uint64_t end)
{
    struct shim_space *space = &endpoint->own_space;

    const int result = shim_space_refresh(endpoint, space);
    if (result < 0 || space->retired_count == 0)
        return result;
    for (size_t i = shim_space_index(space, start);
         i < space->count && space->entries[i].piece.offset < end; i++) {
        const struct shim_entry *entry = &space->entries[i];

        if (!entry->piece.retired)
            continue;
        const struct shim_file *file = shim_space_file(endpoint, entry);
        if (file == NULL || !shim_file_locked(file, entry->piece.serial, 1))
            free_slot(endpoint->link.own, entry->slot);
    }
    return shim_space_refresh(endpoint, space);
}

static void retire(struct shim_endpoint *endpoint, uint64_t start, uint64_t end)
{
    const struct shim_space *space = &endpoint->own_space;

    for (size_t i = shim_space_index(space, start);
         i < space->count && space->entries[i].piece.offset < end; i++) {
        SHIM_STORE(endpoint->link.own->pieces[space->entries[i].slot].retired, 1);
        announce(endpoint->link.own, space->entries[i].slot);
    }
}

/* Takes back the pieces of a window that could not be made. */
static void withdraw(struct shim_half *own, uint64_t window_start)
{
    for (uint32_t slot = 0; slot < shim_min(own->slots_used, SHIM_PIECES_MAX); slot++) {
        if (own->pieces[slot].serial != 0 && own->pieces[slot].window_start == window_start &&
            !own->pieces[slot].retired)
            free_slot(own, slot);
    }
}

/* The lowest offset from `least` with `length` bytes free. */
static uint64_t first_fit(const struct shim_space *space, uint64_t least, uint64_t length)
{
    for (size_t i = shim_space_index(space, least);
         i < space->count && space->entries[i].piece.offset < least + length; i++)
        least = shim_entry_end(&space->entries[i]);
    return least;
}

static uint64_t automatic_offset(struct shim_space *space, uint64_t length)
{
    if (space->packed_until < SHIM_FIRST_AUTOMATIC_OFFSET)
        space->packed_until = SHIM_FIRST_AUTOMATIC_OFFSET;
    space->packed_until = first_fit(space, space->packed_until, SHIM_PAGE);
    return first_fit(space, space->packed_until, length);
}

static int send_file(struct shim_endpoint *endpoint, struct shim_file *file)
{
    if (shim_file_set_has(&endpoint->files_sent, file))
        return 0;
    int result = shim_file_set_add(&endpoint->files, file);
    if (result == 0)
        result = shim_send_descriptors(endpoint->link.courier, &file->descriptor, 1);
    return result == 0 ? shim_file_set_add(&endpoint->files_sent, file) : result;
}

static int share(struct shim_endpoint *endpoint, uint8_t *start, uint64_t length, bool writable,
                 struct shim_extents *extents)
{
    int result = -ENOMEM;

    pthread_mutex_lock(&shim_memory_lock);
    if (endpoint->arena == NULL) {
        struct shim_file *arena = shim_arena_create();

        if (arena && shim_file_set_add(&endpoint->files, arena) == 0)
            endpoint->arena = arena;
    }
    if (endpoint->arena)
        result = shim_pages_share(start, length, writable, endpoint->arena, extents);
    for (size_t i = 0; result == 0 && i < extents->count; i++)
        result = send_file(endpoint, shim_file_find(&extents->items[i]));
    pthread_mutex_unlock(&shim_memory_lock);
    return result;
}

static int publish(struct shim_endpoint *endpoint, struct shim_piece piece,
                   const struct shim_extents *extents)
{
    struct shim_half *own = endpoint->link.own;
    uint32_t slot = own->first_free_slot;

    for (size_t i = 0; i < extents->count; i++) {
        while (slot < SHIM_PIECES_MAX && own->pieces[slot].serial != 0)
            slot++;
        if (slot >= SHIM_PIECES_MAX)
            return -ENOMEM;
        piece.extent = extents->items[i];
        own->pieces[slot] = piece;
        /* The serial comes last: it is what makes the slot count. */
        SHIM_STORE(own->pieces[slot].serial, own->first_serial + ++own->serials_used);
        if (slot >= own->slots_used)
            SHIM_STORE(own->slots_used, slot + 1);
        own->first_free_slot = slot + 1;
        announce(own, slot);
        piece.offset += piece.extent.length;
    }
    return shim_space_refresh(endpoint, &endpoint->own_space);
}

static int add_window(struct shim_endpoint *endpoint, uint8_t *start, uint64_t length,
                      uint64_t offset, uint32_t rights)
{
    const struct shim_piece piece = {
        .offset = offset, .window_start = offset, .window_end = offset + length, .rights = rights};
    struct shim_extents extents = {0};
    struct shim_entry *first;

    int result = share(endpoint, start, length, rights & SCIF_PROT_WRITE, &extents);
    if (result == 0)
        result = publish(endpoint, piece, &extents);
    /* This mapping is what holds the pages, whatever becomes of the caller's. */
    if (result == 0)
        result = shim_space_map(endpoint, &endpoint->own_space, (int64_t)offset, length, 0, &first);
    if (result < 0)
        withdraw(endpoint->link.own, offset);
    free(extents.items);
    return result;
}

int64_t shim_register(struct shim_call *call, uint8_t *start, uint64_t length, int64_t offset,
                      int rights, int flags)
{
    struct shim_endpoint *endpoint = call->endpoint;
    const bool fixed = flags & SCIF_MAP_FIXED;

    if (((uintptr_t)start | length) % SHIM_PAGE != 0 || length == 0 || (rights & ~ALL_RIGHTS) ||
        (flags & ~SCIF_MAP_FIXED) ||
        (fixed && (offset < 0 || (uint64_t)offset % SHIM_PAGE != 0 || shim_wraps(offset, length))))
        return -EINVAL;
    int result = lock_windows(call);
    if (result < 0)
        return result;
    result = reap(endpoint, 0, UINT64_MAX);
    const uint64_t place = fixed ? first_fit(&endpoint->own_space, (uint64_t)offset, length)
                                 : automatic_offset(&endpoint->own_space, length);
    if (fixed && (place != (uint64_t)offset || place + length > SHIM_FIRST_AUTOMATIC_OFFSET))
        result = -EADDRINUSE;
    else if (shim_wraps((int64_t)place, length))
        result = -ENOMEM;
    if (result == 0)
        result = add_window(endpoint, start, length, place, (uint32_t)rights);
    unlock_windows(endpoint);
    return result < 0 ? result : (int64_t)place;
}

int shim_unregister(struct shim_call *call, int64_t offset, uint64_t length)
{
    struct shim_endpoint *endpoint = call->endpoint;
    const struct shim_space *space = &endpoint->own_space;
    const uint64_t end = (uint64_t)offset + length;
    struct shim_entry *first;
    struct shim_entry *last;

    if (((uint64_t)offset | length) % SHIM_PAGE != 0 || length == 0 || shim_wraps(offset, length))
        return -EINVAL;
    int result = lock_windows(call);
    if (result < 0)
        return result;
    result = shim_space_refresh(endpoint, &endpoint->own_space);
    if (result == 0)
        result = shim_space_find(space, offset, length, 0, &first);
    if (result == 0)
        result = shim_space_find(space, (int64_t)end - 1, 1, 0, &last);
    if (result == 0 && last->piece.window_end != end)
        result = -ENXIO;
    if (result == 0) {
        const uint64_t start = first->piece.window_start;

        retire(endpoint, start, end);
        /* The peer may be waiting for this end's engine, which needs the lock. */
        pthread_mutex_unlock(&endpoint->lock);
        shim_link_quiesce(&endpoint->link);
        pthread_mutex_lock(&endpoint->lock);
        (void)reap(endpoint, start, end);
    }
    unlock_windows(endpoint);
    return result;
}

static void lock_range(int file, uint64_t start, uint64_t length)
{
    const struct flock lock = {.l_type = F_RDLCK, .l_start = (off_t)start, .l_len = (off_t)length};

    fcntl(file, F_OFD_SETLK, &lock);
}

/* The mapping gets an open file of its own, whose locks last exactly as long as it does, however it
 * is unmapped. They tell the owner that the piece and its lot are in use. */
static int map_piece(struct shim_endpoint *endpoint, const struct shim_entry *entry, uint64_t from,
                     uint64_t length, uint8_t *address, int protection)
{
    const struct shim_file *file = shim_space_file(endpoint, entry);
    const uint64_t file_offset = entry->piece.extent.offset + (from - entry->piece.offset);

    if (file == NULL)
        return -ENOMEM;
    const int own = shim_reopen(file->descriptor, file->writable);
    if (own >= 0) {
        lock_range(own, entry->piece.serial, 1);
        /* Only an arena is sealed so; a program's own file may have locks of its own. */
        if (fcntl(own, F_GET_SEALS) == (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
            lock_range(own, file_offset, length);
    }
    const void *mapped = mmap(address, length, protection, MAP_SHARED | MAP_FIXED,
                              own >= 0 ? own : file->descriptor, (off_t)file_offset);
    if (own >= 0)
        close(own);
    return mapped == MAP_FAILED ? -ENOMEM : 0;
}

static int map_range(const struct shim_call *call, void **address, uint64_t length, int protection,
                     int flags, int64_t offset)
{
    struct shim_endpoint *endpoint = call->endpoint;
    struct shim_entry *entry;

    int result = shim_space_refresh(endpoint, &endpoint->peer_space);
    if (result == 0)
        result = shim_space_find(&endpoint->peer_space, offset, length,
                                 (uint32_t)protection & ALL_RIGHTS, &entry);
    if (result < 0)
        return result;
    uint8_t *start = mmap(*address, length, PROT_NONE,
                          MAP_PRIVATE | MAP_ANONYMOUS | (flags & SCIF_MAP_FIXED), -1, 0);
    if (start == MAP_FAILED)
        return -errno;
    for (uint64_t done = 0; result == 0 && done < length; entry++) {
        const uint64_t from = (uint64_t)offset + done;
        const uint64_t part = shim_min(length - done, shim_entry_end(entry) - from);

        result = map_piece(endpoint, entry, from, part, start + done, protection);
        done += part;
    }
    if (result < 0) {
        munmap(start, length);
        return result;
    }
    madvise(start, length, MADV_DONTFORK);
    if (endpoint->mapping_hold < 0)
        SHIM_STORE(endpoint->mapping_hold, fcntl(call->descriptor, F_DUPFD_CLOEXEC, 0));
    *address = start;
    return 0;
}

int shim_mmap(struct shim_call *call, void **address, uint64_t length, int protection, int flags,
              int64_t offset)
{
    struct shim_endpoint *endpoint = call->endpoint;

    if (length == 0 || (uint64_t)offset % SHIM_PAGE != 0 ||
        ((flags & SCIF_MAP_FIXED) && (uintptr_t)*address % SHIM_PAGE != 0))
        return -EINVAL;
    if (length > INT64_MAX)
        return -ENOMEM;
    pthread_mutex_lock(&endpoint->lock);
    int result = shim_connection_state(call);
    if (result == 0) {
        const uint64_t ticket = shim_engine_begin(&endpoint->engine);

        result = map_range(call, address, (length + SHIM_PAGE - 1) / SHIM_PAGE * SHIM_PAGE,
                           protection, flags, offset);
        shim_engine_end(&endpoint->engine, ticket);
    }
    pthread_mutex_unlock(&endpoint->lock);
    return result;
}
