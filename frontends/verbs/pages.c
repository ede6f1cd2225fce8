#include "frontends/verbs/pages.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>
#define XXH_INLINE_ALL /* So that no library comes along into every process. */
#include <xxhash.h>

#include "frontends/verbs/protocol.h"

static size_t within_page(const void *address)
{
    return (uintptr_t)address % (size_t)getpagesize();
}

bool dropin_is_mapped(void *address, size_t length)
{
    const size_t before = within_page(address);

    return msync((char *)address - before, length + before, MS_ASYNC) == 0;
}

bool dropin_can_pin(void *address, size_t length, bool writable)
{
    const size_t before = within_page(address);
    const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

    if (!length || madvise((char *)address - before, length + before, advice) == 0)
        return true;
    /* Linux before 5.14 knows neither advice, whatever the range. */
    return errno == EINVAL && madvise(NULL, 0, advice) != 0 && dropin_is_mapped(address, length);
}

void dropin_watch_source(struct ferry_hca_send *send, const struct ferry_hca_piece *pieces)
{
    XXH3_state_t state;
    uint64_t length = 0;

    if (send->opcode > FERRY_HCA_SEND_IMMEDIATE || (send->flags & FERRY_HCA_INLINE) ||
        send->piece_count > FERRY_HCA_PIECES_MAX)
        return;
    XXH3_INITSTATE(&state);
    XXH3_64bits_reset(&state);
    for (uint32_t i = 0; i < send->piece_count; i++) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carries addresses as numbers. */
        void *bytes = (void *)(uintptr_t)pieces[i].address;

        /* The adapter will have its own word for this. */
        if (!dropin_can_pin(bytes, pieces[i].length, false))
            return;
        XXH3_64bits_update(&state, bytes, pieces[i].length);
        length += pieces[i].length;
    }
    send->checksum = XXH3_64bits_digest(&state);
    send->flags |= FERRY_HCA_CHECK_WHEN_READ;
    if (length <= FERRY_VERBS_RECHECK_MAX)
        send->flags |= FERRY_HCA_CHECK_WHEN_POLLED;
}
