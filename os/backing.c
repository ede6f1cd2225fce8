#include "os/backing.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "os/mappings.h"
#include "util/bytes.h"
#include "util/hash.h"

/* Of an entry in /proc/self/pagemap. */
#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_FRAME ((UINT64_C(1) << 55) - 1)

/* PROCMAP_QUERY, of Linux 6.11. */
struct area_query {
    uint64_t size, flags, address;
    uint64_t start, end, rights, page_size, offset, inode;
    uint32_t device[2];
    uint64_t names[3];
};
#define QUERY_AREA _IOWR('f', 17, struct area_query)

enum {
    AREA_SHARED = 8,
    FRAMES_PER_READ = 512,
};

struct files_seen {
    uintptr_t reached; /* All below this is in the digest. */
    uint64_t digest;
    uint64_t last;
};

void ferry_backing_open(struct ferry_backing *backing, enum ferry_backing_kind kind)
{
    backing->kind = kind;
    backing->descriptor =
        kind == FERRY_BACKING_NOTHING
            ? -1
            : open(kind == FERRY_BACKING_FILES ? "/proc/self/maps" : "/proc/self/pagemap",
                   O_RDONLY | O_CLOEXEC);
}

void ferry_backing_close(struct ferry_backing *backing)
{
    if (backing->kind != FERRY_BACKING_CLOSED && backing->descriptor >= 0)
        close(backing->descriptor);
    backing->kind = FERRY_BACKING_CLOSED;
}

static uint64_t digest_frames(int pagemap, uintptr_t start, uintptr_t end)
{
    uint64_t entries[FRAMES_PER_READ];
    uint64_t digest = 0;

    for (uint64_t page = start / FERRY_PAGE_SIZE; page < end / FERRY_PAGE_SIZE;) {
        const size_t count = ferry_min64(end / FERRY_PAGE_SIZE - page, FRAMES_PER_READ);
        const size_t size = count * sizeof(*entries);

        if (pread(pagemap, entries, size, (off_t)(page * sizeof(*entries))) != (ssize_t)size)
            return 0;
        for (size_t i = 0; i < count; i++) {
            if (!(entries[i] & PAGE_PRESENT) || !(entries[i] & PAGE_FRAME))
                return 0;
            digest = ferry_hash_mix(digest, entries[i] & PAGE_FRAME);
        }
        page += count;
    }
    return digest;
}

/* Where the kernel happens to split a mapping makes no difference. */
static void see_mapping(const struct ferry_mapping *mapping, void *context)
{
    struct files_seen *seen = context;
    const uint64_t file = ferry_hash_mix(ferry_hash_mix(0, mapping->device), mapping->inode);
    const uint64_t place = ferry_hash_mix(file, mapping->offset - seen->reached);

    if ((uintptr_t)mapping->start != seen->reached || !mapping->shared)
        return;
    if (place != seen->last)
        seen->digest = ferry_hash_mix(ferry_hash_mix(seen->digest, place), seen->reached);
    seen->last = place;
    seen->reached += mapping->length;
}

static uint64_t digest_files(int maps, uint8_t *start, size_t length)
{
    const uintptr_t end = (uintptr_t)start + length;
    struct files_seen seen = {.reached = (uintptr_t)start};

    while (seen.reached < end) {
        struct area_query area = {.size = sizeof(area), .address = seen.reached};
        uint8_t *rest = start + (seen.reached - (uintptr_t)start);

        if (ioctl(maps, QUERY_AREA, &area) != 0) {
            if (errno != ENOENT)
                (void)ferry_mappings_visit(rest, end - seen.reached, see_mapping, &seen);
            break;
        }
        if (!(area.rights & AREA_SHARED))
            break;
        see_mapping(&(struct ferry_mapping){.start = rest,
                                            .length = ferry_min64(area.end, end) - seen.reached,
                                            .shared = true,
                                            .device = makedev(area.device[0], area.device[1]),
                                            .inode = area.inode,
                                            .offset = area.offset + (seen.reached - area.start)},
                    &seen);
    }
    return seen.reached == end ? seen.digest : 0;
}

uint64_t ferry_backing_digest(const struct ferry_backing *backing, const void *start, size_t length)
{
    const size_t lead = (uintptr_t)start % FERRY_PAGE_SIZE;
    const size_t whole = ferry_round_up(lead + length, FERRY_PAGE_SIZE);
    uint8_t *first = (uint8_t *)start - lead;

    if (backing->descriptor < 0)
        return backing->kind == FERRY_BACKING_NOTHING;
    return backing->kind == FERRY_BACKING_FILES
               ? digest_files(backing->descriptor, first, whole)
               : digest_frames(backing->descriptor, (uintptr_t)first, (uintptr_t)first + whole);
}
