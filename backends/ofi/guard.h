/* Lets deregistration stop a transfer that has begun, on providers that move bytes in software.
 *
 * Such a provider checks a key when a transfer starts, and then keeps a bare pointer: closing the
 * registration does not stop it, and nothing says that it is under way. So each queue pair has a
 * small board on which its peer shows what it is using, and deregistration closes the connections
 * whose boards show the key.
 *
 * A mark with the key is placed before a write's header is sent, so a stream may pause anywhere.
 * The write has two pieces, placed in order: its bytes, and then a blank over the mark, or the
 * mark of a write that follows at once. A reader posts its list of keys before the first read of a
 * key and after the last.
 *
 * Memory that outlives its queue pairs needs none of this, and its key says so. */
#ifndef FERRY_BACKENDS_OFI_GUARD_H
#define FERRY_BACKENDS_OFI_GUARD_H

#include <stdbool.h>
#include <stdint.h>

enum {
    OFI_MARK_SIZE = 8,
    OFI_KEY_BITS = 48, /* As many as a mark holds. */
    OFI_READ_KEYS = 8, /* Regions that one queue pair reads at once; further reads wait. */
    OFI_GUARDED_PIECES = 2,
    OFI_GUARD_INJECT_SIZE = OFI_READ_KEYS * OFI_MARK_SIZE,
};

struct ofi_mark {
    uint8_t bytes[OFI_MARK_SIZE];
};

/* Written by the peer. */
struct ofi_board {
    struct ofi_mark writing;
    struct ofi_mark reading[OFI_READ_KEYS];
};

/* The reader's side. */
struct ofi_read_list {
    struct ofi_mark keys[OFI_READ_KEYS];
    uint32_t reads[OFI_READ_KEYS];
    bool changed; /* Since the peer's board was last written. */
};

static inline uint64_t ofi_key_with_guard(uint64_t key, bool guarded)
{
    return (key & ~UINT64_C(1)) | !guarded;
}

static inline bool ofi_key_is_guarded(uint64_t key)
{
    return !(key & 1);
}

struct ofi_mark ferry_ofi_mark(uint64_t key);
bool ferry_ofi_board_shows_write(const struct ofi_board *board, uint64_t key);
bool ferry_ofi_board_shows_read(const struct ofi_board *board, uint64_t key);

/* Counts one read of `key`. Returns its place in the list, or -EAGAIN. */
int ferry_ofi_read_list_add(struct ofi_read_list *list, uint64_t key);
void ferry_ofi_read_list_remove(struct ofi_read_list *list, uint32_t place);

#endif
