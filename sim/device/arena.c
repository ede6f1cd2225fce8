#include "sim/device/arena.h"

#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

#include "util/bytes.h"

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SANITIZED
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(SANITIZED)
#include <sanitizer/asan_interface.h>
#define POISON(memory, size) __asan_poison_memory_region(memory, size)
#define UNPOISON(memory, size) __asan_unpoison_memory_region(memory, size)
#define LEAST_GAP 64
#else
#define POISON(memory, size) ((void)(memory), (void)(size))
#define UNPOISON(memory, size) ((void)(memory), (void)(size))
#define LEAST_GAP 8
#endif

enum {
    PAGE = 4096,
    LINE = 64,
    GAP = LEAST_GAP, /* Before each block; it begins with the header. */
    SPARSE_SIZE = 2 * PAGE,
    CHUNK_SIZE = 8 << 20,
    LARGE_SIZE = 2 << 20,
    CHUNKS_KEPT = 8,
    QUARANTINE = 4, /* Blocks that a bin holds back, so that a stale pointer finds poison. */
    JUNK = 0xa5,
    JUNK_SIZE = 1024,
    SEAL = 0x1b6c6b,
    SIZE_BITS = 40,
};

struct ferry_arena_chunk {
    struct ferry_arena_chunk *next;
    struct ferry_arena_chunk **referrer; /* Of a large block: what points at it. */
    size_t size;
    size_t used;
    size_t dirty; /* Beyond this and `used`, it is still as the system gave it. */
};

struct ferry_arena_block {
    uint64_t seal : 21; /* First, where an overflow of the block before meets it. */
    uint64_t taken : 1;
    uint64_t kind : 2;
    uint64_t size : SIZE_BITS;
};

typedef char the_header_fits[sizeof(struct ferry_arena_block) <= GAP ? 1 : -1];

static struct ferry_arena_block header_read(struct ferry_arena_block *block)
{
    struct ferry_arena_block header;

    UNPOISON(block, GAP);
    header = *block;
    POISON(block, GAP);
    return header;
}

static void header_write(struct ferry_arena_block *block, const struct ferry_arena_block *header)
{
    UNPOISON(block, GAP);
    *block = *header;
    POISON(block, GAP);
}

static struct ferry_arena_chunk *chunk_map(size_t size)
{
    struct ferry_arena_chunk *chunk =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (chunk == MAP_FAILED)
        return NULL;
    chunk->size = size;
    chunk->used = LINE;
    return chunk;
}

static void chunks_unmap(struct ferry_arena_chunk *chunk)
{
    while (chunk) {
        struct ferry_arena_chunk *next = chunk->next;

        UNPOISON(chunk, chunk->size);
        munmap(chunk, chunk->size);
        chunk = next;
    }
}

static size_t alignment_of(enum ferry_allocation kind)
{
    return kind == FERRY_ALLOCATE_POOL ? PAGE : LINE;
}

/* What a block may grow to, without reaching the next one's header. */
static size_t capacity_of(size_t size, enum ferry_allocation kind)
{
    return kind == FERRY_ALLOCATE_POOL ? ferry_round_up(size, PAGE)
                                       : ferry_round_up(size + GAP, LINE) - GAP;
}

/* Only a hint. A huge page is quicker, but resident as a whole once any of it is touched. */
static void advise(struct ferry_arena_chunk *chunk, bool huge)
{
#ifdef MADV_HUGEPAGE
    (void)madvise(chunk, chunk->size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#else
    (void)chunk;
    (void)huge;
#endif
}

/* Fresh pages, which are zero and cost nothing until they are touched. */
static uint8_t *take_large(struct ferry_arena *arena, size_t size)
{
    const size_t mapped = ferry_round_up(size, PAGE) + 2 * (size_t)PAGE;
    struct ferry_arena_chunk *chunk = size >> SIZE_BITS ? NULL : chunk_map(mapped);

    if (!chunk)
        return NULL;
    advise(chunk, false);
    chunk->next = arena->large;
    chunk->referrer = &arena->large;
    if (chunk->next)
        chunk->next->referrer = &chunk->next;
    arena->large = chunk;
    POISON((uint8_t *)chunk + PAGE + size, mapped - PAGE - size);
    return (uint8_t *)chunk + PAGE;
}

static void give_large(uint8_t *memory)
{
    struct ferry_arena_chunk *chunk = (void *)(memory - PAGE);

    *chunk->referrer = chunk->next;
    if (chunk->next)
        chunk->next->referrer = chunk->referrer;
    chunk->next = NULL;
    chunks_unmap(chunk);
}

/* Large zeroed blocks are tables and stores, of which a run may touch little. */
static bool is_sparse(size_t size, enum ferry_allocation kind)
{
    return kind == FERRY_ALLOCATE_STATE && size >= SPARSE_SIZE;
}

static bool advance(struct ferry_arena_chunks *chunks, bool dense)
{
    struct ferry_arena_chunk **link = chunks->current ? &chunks->current->next : &chunks->first;

    if (!*link) {
        *link = chunk_map(CHUNK_SIZE);
        if (!*link)
            return false;
        POISON((uint8_t *)*link + LINE, CHUNK_SIZE - LINE);
        /* A run that needs a second would spend much of its time on page faults and TLB misses. */
        advise(*link, dense && chunks->current);
    }
    chunks->current = *link;
    return true;
}

static uint8_t *take_fresh(struct ferry_arena *arena, size_t size, enum ferry_allocation kind,
                           bool *zero)
{
    const bool dense = !is_sparse(size, kind);
    struct ferry_arena_chunks *chunks = dense ? &arena->dense : &arena->sparse;

    for (;;) {
        struct ferry_arena_chunk *chunk = chunks->current;

        if (chunk) {
            const size_t start = ferry_round_up(chunk->used + GAP, alignment_of(kind));
            const size_t end = start + capacity_of(size, kind);

            if (end + GAP <= chunk->size) {
                chunk->used = end;
                *zero = start >= chunk->dirty;
                return (uint8_t *)chunk + start;
            }
        }
        if (!advance(chunks, dense))
            return NULL;
    }
}

/* Small blocks of state have a bin for each capacity. The rest share the other half. */
static struct ferry_arena_bin *bin_of(struct ferry_arena *arena, size_t size,
                                      enum ferry_allocation kind)
{
    const size_t lines = capacity_of(size, kind) / LINE;
    const size_t half = FERRY_ARENA_BINS / 2;

    if (kind == FERRY_ALLOCATE_STATE && lines < half)
        return &arena->bins[lines];
    return &arena->bins[half + ((4 * lines + kind) * UINT64_C(0x9e3779b97f4a7c15) >> 32) % half];
}

/* A block in a bin points to the next with its last word, which is mostly beyond its size. */
static struct ferry_arena_block **next_of(struct ferry_arena_block *block)
{
    const struct ferry_arena_block header = header_read(block);

    return (struct ferry_arena_block **)(void *)((uint8_t *)block + GAP +
                                                 capacity_of(header.size, header.kind)) -
           1;
}

static struct ferry_arena_block *bin_pop(struct ferry_arena_bin *bin)
{
    struct ferry_arena_block *block = bin->first;
    struct ferry_arena_block **next = next_of(block);

    UNPOISON(next, sizeof(void *));
    bin->first = *next;
    memset((void *)next, JUNK, sizeof(void *));
    POISON(next, sizeof(void *));
    bin->count--;
    return block;
}

static void bin_append(struct ferry_arena_bin *bin, struct ferry_arena_block *block)
{
    if (bin->count++) {
        struct ferry_arena_block **next = next_of(bin->last);

        UNPOISON(next, sizeof(void *));
        *next = block;
        POISON(next, sizeof(void *));
    } else {
        bin->first = block;
    }
    bin->last = block;
}

static uint8_t *take_used(struct ferry_arena *arena, size_t size, enum ferry_allocation kind)
{
    struct ferry_arena_bin *bin = bin_of(arena, size, kind);
    struct ferry_arena_block *block;
    struct ferry_arena_block header;

    if (bin->count <= QUARANTINE)
        return NULL;
    block = bin_pop(bin);
    header = header_read(block);
    if (header.kind == kind && capacity_of(header.size, kind) == capacity_of(size, kind))
        return (uint8_t *)block + GAP;
    bin_append(bin, block); /* Another size shares the bin; it gets its turn later. */
    return NULL;
}

void *ferry_arena_take(struct ferry_arena *arena, size_t size, enum ferry_allocation kind)
{
    const struct ferry_arena_block header = {SEAL, true, kind & 3,
                                             size & ((UINT64_C(1) << SIZE_BITS) - 1)};
    uint8_t *memory;

    if (size >= LARGE_SIZE) {
        memory = take_large(arena, size);
    } else {
        const size_t owned = kind == FERRY_ALLOCATE_POOL ? ferry_round_up(size, PAGE) : size;
        bool zero = false;

        memory = take_used(arena, size, kind);
        if (!memory)
            memory = take_fresh(arena, size, kind, &zero);
        if (memory) {
            UNPOISON(memory, owned);
            if (!zero || kind != FERRY_ALLOCATE_STATE)
                memset(memory, kind == FERRY_ALLOCATE_STATE ? 0 : JUNK, owned);
        }
    }
    if (memory)
        header_write((struct ferry_arena_block *)(void *)(memory - GAP), &header);
    return memory;
}

/* In a large run, tables that were outgrown add up. */
static void drop_pages(uint8_t *memory, size_t size)
{
    const size_t lead = ferry_round_up((uintptr_t)memory + JUNK_SIZE, PAGE) - (uintptr_t)memory;

    if (size >= lead + PAGE)
        (void)madvise(memory + lead, (size - lead) / PAGE * PAGE, MADV_DONTNEED);
}

enum ferry_arena_verdict ferry_arena_give(struct ferry_arena *arena, void *memory, size_t size,
                                          enum ferry_allocation kind)
{
    struct ferry_arena_block *block = (void *)((uint8_t *)memory - GAP);
    struct ferry_arena_block header = header_read(block);

    if (header.seal != SEAL)
        return FERRY_ARENA_DAMAGED;
    if (!header.taken)
        return FERRY_ARENA_NOT_TAKEN;
    if (header.size != size || header.kind != kind)
        return FERRY_ARENA_MISMATCH;
    if (size >= LARGE_SIZE) {
        give_large(memory);
        return FERRY_ARENA_OK;
    }
    /* Without a sanitizer, junk is what makes a stale pointer show. */
    if (kind == FERRY_ALLOCATE_STATE)
        memset(memory, JUNK, ferry_min64(size, JUNK_SIZE));
    if (is_sparse(size, kind) && arena->sparse.current != arena->sparse.first)
        drop_pages(memory, size);
    POISON(memory, capacity_of(size, kind));
    header.taken = false;
    header_write(block, &header);
    bin_append(bin_of(arena, size, kind), block);
    return FERRY_ARENA_OK;
}

static void reset_chunks(struct ferry_arena_chunks *chunks)
{
    struct ferry_arena_chunk **link = &chunks->first;

    for (uint32_t kept = 0; *link && kept < CHUNKS_KEPT; kept++) {
        POISON((uint8_t *)*link + LINE, (*link)->used - LINE);
        (*link)->dirty = ferry_max64((*link)->dirty, (*link)->used);
        (*link)->used = LINE;
        link = &(*link)->next;
    }
    chunks_unmap(*link);
    *link = NULL;
    chunks->current = NULL;
}

void ferry_arena_reset(struct ferry_arena *arena)
{
    reset_chunks(&arena->dense);
    reset_chunks(&arena->sparse);
    chunks_unmap(arena->large);
    arena->large = NULL;
    memset(arena->bins, 0, sizeof(arena->bins));
}

void ferry_arena_free(struct ferry_arena *arena)
{
    chunks_unmap(arena->dense.first);
    chunks_unmap(arena->sparse.first);
    chunks_unmap(arena->large);
    memset(arena, 0, sizeof(*arena));
}
