/* Live bytes are a list of extents in address order. An index of the first extent in each of a few
 * thousand cells, with a two-level bitmap of the cells in use, finds a place in it at once. */
#include "harness/overlap.h"

#include <errno.h>
#include <string.h>

#include "util/bytes.h"

enum {
    CELLS_MAX = 64 * 64,
    CELL_SHIFT_MIN = 6,
    BLOCK_EXTENTS = 32,
};

enum state {
    FILLING,
    STAGED,
    DRAINING,
};

struct pool_extent {
    struct pool_extent *next;
    struct pool_extent *previous;
    uint32_t start;
    uint32_t end;
    uint64_t time_ns; /* Of the transfer that put it in its state, as is the mover. */
    enum ferry_overlap_mover mover;
    uint8_t state;
    bool forgiven;
};

struct block {
    struct block *next;
    struct pool_extent extents[BLOCK_EXTENTS];
};

struct ferry_overlap {
    uint64_t failures;
    struct ferry_allocator *allocator;
    struct block *blocks;
    struct pool_extent *spares;
    struct pool_extent *latest; /* Filled, unless it is gone. */
    struct pool_extent ends;    /* Closes the ring of extents; it starts and ends beyond any. */
    uint32_t size;
    uint32_t shift;
    bool relaxed;
    uint64_t summary; /* A bit for each word of `used` that is not 0. */
    uint64_t used[CELLS_MAX / 64];
    struct pool_extent *first[]; /* That starts in each cell in use. */
};

static size_t footprint(uint32_t size, uint32_t shift)
{
    return sizeof(struct ferry_overlap) + ((size >> shift) + 1) * sizeof(struct pool_extent *);
}

int ferry_overlap_open(struct ferry_allocator *allocator, uint64_t pool_size,
                       struct ferry_overlap **opened)
{
    uint32_t shift = CELL_SHIFT_MIN;
    struct ferry_overlap *overlap;

    while (pool_size >> shift >= CELLS_MAX)
        shift++;
    overlap =
        allocator->allocate(allocator, footprint((uint32_t)pool_size, shift), FERRY_ALLOCATE_STATE);
    if (!overlap)
        return -ENOMEM;
    overlap->allocator = allocator;
    overlap->size = (uint32_t)pool_size;
    overlap->shift = shift;
    overlap->ends.next = &overlap->ends;
    overlap->ends.previous = &overlap->ends;
    overlap->ends.start = UINT32_MAX;
    overlap->ends.end = UINT32_MAX;
    *opened = overlap;
    return 0;
}

void ferry_overlap_close(struct ferry_overlap *overlap)
{
    struct ferry_allocator *allocator = overlap->allocator;

    while (overlap->blocks) {
        struct block *block = overlap->blocks;

        overlap->blocks = block->next;
        allocator->release(allocator, block, sizeof(*block), FERRY_ALLOCATE_STATE);
    }
    allocator->release(allocator, overlap, footprint(overlap->size, overlap->shift),
                       FERRY_ALLOCATE_STATE);
}

static __attribute__((noinline)) bool add_spares(struct ferry_overlap *overlap)
{
    struct block *block =
        overlap->allocator->allocate(overlap->allocator, sizeof(*block), FERRY_ALLOCATE_STATE);

    if (!block)
        return false;
    block->next = overlap->blocks;
    overlap->blocks = block;
    for (uint32_t i = 0; i < BLOCK_EXTENTS; i++) {
        block->extents[i].next = overlap->spares;
        overlap->spares = &block->extents[i];
    }
    return true;
}

/* The first extent that ends after `offset`; it may be `ends`. */
static inline struct pool_extent *find(struct ferry_overlap *overlap, uint32_t offset)
{
    const uint32_t cell = offset >> overlap->shift;
    struct pool_extent *extent = overlap->first[cell];

    if (!extent) {
        uint32_t word = cell / 64;
        uint64_t bits = overlap->used[word] & ((UINT64_C(1) << (cell % 64)) - 1);

        if (!bits) {
            const uint64_t earlier = overlap->summary & ((UINT64_C(1) << word) - 1);

            if (!earlier)
                return overlap->ends.next;
            word = 63 - (uint32_t)__builtin_clzll(earlier);
            bits = overlap->used[word];
        }
        extent = overlap->first[word * 64 + 63 - (uint32_t)__builtin_clzll(bits)];
    } else if (extent->start > offset && extent->previous != &overlap->ends) {
        extent = extent->previous;
    }
    while (extent->end <= offset)
        extent = extent->next;
    return extent;
}

/* Takes a spare, which there must be, and puts it before `after`. */
static inline struct pool_extent *insert(struct ferry_overlap *overlap, struct pool_extent *after,
                                         uint32_t start, uint32_t end)
{
    struct pool_extent *extent = overlap->spares;
    const uint32_t cell = start >> overlap->shift;

    overlap->spares = extent->next;
    extent->start = start;
    extent->end = end;
    extent->next = after;
    extent->previous = after->previous;
    after->previous->next = extent;
    after->previous = extent;
    if (!overlap->first[cell] || overlap->first[cell] == after) {
        overlap->first[cell] = extent;
        overlap->used[cell / 64] |= UINT64_C(1) << (cell % 64);
        overlap->summary |= UINT64_C(1) << (cell / 64);
    }
    return extent;
}

/* Returns the next. */
static inline struct pool_extent *erase(struct ferry_overlap *overlap, struct pool_extent *extent)
{
    struct pool_extent *next = extent->next;
    const uint32_t cell = extent->start >> overlap->shift;

    if (overlap->first[cell] == extent) {
        if (next->start >> overlap->shift == cell) {
            overlap->first[cell] = next;
        } else {
            overlap->first[cell] = NULL;
            overlap->used[cell / 64] &= ~(UINT64_C(1) << (cell % 64));
            if (!overlap->used[cell / 64])
                overlap->summary &= ~(UINT64_C(1) << (cell / 64));
        }
    }
    if (overlap->latest == extent)
        overlap->latest = NULL;
    extent->previous->next = next;
    next->previous = extent->previous;
    extent->next = overlap->spares;
    overlap->spares = extent;
    return next;
}

/* Cuts it in two at `offset`, and returns the upper part. */
static __attribute__((noinline)) struct pool_extent *
split(struct ferry_overlap *overlap, struct pool_extent *extent, uint32_t offset)
{
    struct pool_extent *upper = insert(overlap, extent->next, offset, extent->end);

    upper->time_ns = extent->time_ns;
    upper->mover = extent->mover;
    upper->state = extent->state;
    upper->forgiven = extent->forgiven;
    extent->end = offset;
    return upper;
}

static __attribute__((noinline)) int report(const struct ferry_overlap_use *use,
                                            enum ferry_overlap_fault fault,
                                            const struct pool_extent *earlier, uint32_t start,
                                            uint32_t end, struct ferry_overlap_clash *clash)
{
    memset(clash, 0, sizeof(*clash));
    clash->fault = fault;
    clash->later = *use;
    if (earlier) {
        clash->earlier.time_ns = earlier->time_ns;
        clash->earlier.offset = earlier->start;
        clash->earlier.length = earlier->end - earlier->start;
        clash->earlier.mover = earlier->mover;
        clash->earlier.fills = earlier->state != DRAINING;
        start = ferry_max32(start, earlier->start);
        end = ferry_min32(end, earlier->end);
    }
    clash->offset = start;
    clash->length = end - start;
    return -EEXIST;
}

static __attribute__((noinline)) int judge(const struct ferry_overlap *overlap,
                                           const struct pool_extent *extent,
                                           const struct ferry_overlap_use *use,
                                           struct ferry_overlap_clash *clash)
{
    static const enum ferry_overlap_fault faults[] = {
        [FILLING] = FERRY_OVERLAP_BEING_FILLED,
        [STAGED] = FERRY_OVERLAP_UNREAD,
        [DRAINING] = FERRY_OVERLAP_BEING_READ,
    };
    const bool needs_staged = !use->fills && !overlap->relaxed;
    const uint32_t end = use->offset + use->length;
    uint32_t covered = use->offset;

    for (; extent->start < end; extent = extent->next) {
        if (needs_staged && extent->start > covered)
            break;
        if (extent->state != STAGED || (use->fills && !extent->forgiven))
            return report(use, faults[extent->state], extent, use->offset, end, clash);
        covered = extent->end;
    }
    if (needs_staged && covered < end)
        return report(use, FERRY_OVERLAP_NOT_STAGED, NULL, covered, ferry_min32(end, extent->start),
                      clash);
    return 0;
}

/* Removes all within the range, and returns the first extent after it. */
static __attribute__((noinline)) struct pool_extent *
clear(struct ferry_overlap *overlap, struct pool_extent *extent, uint32_t start, uint32_t end)
{
    if (extent->start < start)
        extent = split(overlap, extent, start);
    while (extent->start < end) {
        if (extent->end > end)
            split(overlap, extent, end);
        extent = erase(overlap, extent);
    }
    return extent;
}

static inline void hand_over(const struct ferry_overlap *overlap, struct pool_extent *extent,
                             const struct ferry_overlap_use *use, enum state state)
{
    extent->time_ns = use->time_ns;
    extent->mover = use->mover;
    extent->state = (uint8_t)state;
    extent->forgiven = overlap->relaxed;
}

static __attribute__((noinline)) int begin_with_care(struct ferry_overlap *overlap,
                                                     const struct ferry_overlap_use *use,
                                                     struct ferry_overlap_clash *clash)
{
    const uint32_t end = use->offset + use->length;
    struct pool_extent *extent;

    if (!ferry_within(use->offset, use->length, overlap->size))
        return report(use, FERRY_OVERLAP_OUTSIDE, NULL, use->offset, end, clash);
    if ((!overlap->spares || !overlap->spares->next) && !add_spares(overlap))
        return -ENOMEM;
    extent = find(overlap, use->offset);
    if (judge(overlap, extent, use, clash) != 0)
        return -EEXIST;
    extent = insert(overlap, clear(overlap, extent, use->offset, end), use->offset, end);
    hand_over(overlap, extent, use, use->fills ? FILLING : DRAINING);
    return 0;
}

/* The extent that is exactly this range, in this state, or NULL. */
static inline struct pool_extent *find_exactly(const struct ferry_overlap *overlap,
                                               const struct ferry_overlap_use *use,
                                               enum state state)
{
    struct pool_extent *extent =
        use->offset < overlap->size ? overlap->first[use->offset >> overlap->shift] : NULL;

    if (!extent)
        return NULL;
    while (extent->start < use->offset)
        extent = extent->next;
    return extent->start == use->offset && extent->end - use->offset == use->length &&
                   extent->state == state
               ? extent
               : NULL;
}

/* In a ring, a fill mostly goes just after the latest. */
static inline int begin_fill(struct ferry_overlap *overlap, const struct ferry_overlap_use *use,
                             struct ferry_overlap_clash *clash)
{
    const uint64_t end = (uint64_t)use->offset + use->length;
    struct pool_extent *after;

    if (end > overlap->size || !overlap->spares)
        return begin_with_care(overlap, use, clash);
    after = overlap->latest && overlap->latest->end <= use->offset ? overlap->latest->next : NULL;
    if (!after || after->start < end) {
        after = find(overlap, use->offset);
        if (after->start < end)
            return begin_with_care(overlap, use, clash);
    }
    overlap->latest = insert(overlap, after, use->offset, (uint32_t)end);
    hand_over(overlap, overlap->latest, use, FILLING);
    return 0;
}

int ferry_overlap_begin(struct ferry_overlap *overlap, const struct ferry_overlap_use *use,
                        struct ferry_overlap_clash *clash)
{
    struct pool_extent *extent;

    if (use->fills)
        return begin_fill(overlap, use, clash);
    extent = find_exactly(overlap, use, STAGED);
    if (!extent)
        return begin_with_care(overlap, use, clash);
    hand_over(overlap, extent, use, DRAINING);
    return 0;
}

void ferry_overlap_end(struct ferry_overlap *overlap, const struct ferry_overlap_use *use,
                       bool completed)
{
    struct pool_extent *extent = find_exactly(overlap, use, use->fills ? FILLING : DRAINING);

    if (!extent)
        return;
    if ((!use->fills && completed) || overlap->relaxed) {
        erase(overlap, extent);
    } else {
        /* What a broken transfer left may yet be read by one that was already on its way. */
        extent->state = STAGED;
        extent->forgiven |= !completed;
    }
}

static __attribute__((noinline)) int begin_and_end(struct ferry_overlap *overlap,
                                                   const struct ferry_overlap_use *use,
                                                   struct ferry_overlap_clash *clash)
{
    const int error = ferry_overlap_begin(overlap, use, clash);

    if (!error)
        ferry_overlap_end(overlap, use, true);
    return error;
}

int ferry_overlap_touch(struct ferry_overlap *overlap, const struct ferry_overlap_use *use,
                        struct ferry_overlap_clash *clash)
{
    struct pool_extent *extent = use->fills ? NULL : find_exactly(overlap, use, STAGED);

    if (!extent)
        return begin_and_end(overlap, use, clash);
    erase(overlap, extent);
    return 0;
}

__attribute__((cold)) void ferry_overlap_forgive(struct ferry_overlap *overlap)
{
    for (struct pool_extent *extent = overlap->ends.next; extent != &overlap->ends;
         extent = extent->next)
        extent->forgiven = true;
}

void ferry_overlap_follow(struct ferry_overlap *overlap, uint64_t failures)
{
    if (__builtin_expect(failures == overlap->failures, 1))
        return;
    ferry_overlap_forgive(overlap);
    overlap->failures = failures;
}

void ferry_overlap_relax(struct ferry_overlap *overlap)
{
    overlap->relaxed = true;
    ferry_overlap_forgive(overlap);
}

uint64_t ferry_overlap_live(const struct ferry_overlap *overlap)
{
    uint64_t live = 0;

    for (const struct pool_extent *extent = overlap->ends.next; extent != &overlap->ends;
         extent = extent->next) {
        if (!extent->forgiven)
            live += extent->end - extent->start;
    }
    return live;
}
