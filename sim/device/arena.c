#include "sim/device/arena.h"

#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

#include "core/bytes.h"

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SANITIZED
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(SANITIZED)
#include <sanitizer/asan_interface.h>
#define POISON(memory, size) __asan_poison_memory_region(memory, size)
#define UNPOISON(memory, size) __asan_unpoison_memory_region(memory, size)
#else
#define POISON(memory, size) ((void)(memory), (void)(size))
#define UNPOISON(memory, size) ((void)(memory), (void)(size))
#endif

enum {
    PAGE = 4096,
    GAP = 64, /* Before each block; it holds the header. */
    CHUNK_SIZE = 8 << 20,
    LARGE_SIZE = 2 << 20,
    CHUNKS_KEPT = 8,
    QUARANTINE = 4, /* Blocks that a bin holds back, so that a stale pointer finds poison. */
    JUNK = 0xa5,
};

#define SEAL UINT64_C(0x6665727279626c6b)

struct ferry_arena_chunk {
    struct ferry_arena_chunk *next;
    size_t size;
    size_t used;
    size_t dirty; /* Beyond this and `used`, it is still as the system gave it. */
};

struct ferry_arena_block {
    uint64_t seal;
    struct ferry_arena_block *next;
    size_t size;
    enum ferry_allocation kind;
    bool taken;
};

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
    chunk->used = GAP;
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
    return kind == FERRY_ALLOCATE_POOL ? PAGE : GAP;
}

/* Fresh pages, which are zero and cost nothing until they are touched. */
static uint8_t *take_large(struct ferry_arena *arena, size_t size)
{
    const size_t mapped = ferry_round_up(size, PAGE) + 2 * (size_t)PAGE;
    struct ferry_arena_chunk *chunk = mapped > size ? chunk_map(mapped) : NULL;

    if (!chunk)
        return NULL;
#ifdef MADV_HUGEPAGE
    /* Mapped anew in each run, so page faults would be most of its cost. Only a hint. */
    (void)madvise(chunk, mapped, MADV_HUGEPAGE);
#endif
    chunk->next = arena->large;
    arena->large = chunk;
    POISON((uint8_t *)chunk + PAGE + size, mapped - PAGE - size);
    return (uint8_t *)chunk + PAGE;
}

static void give_large(struct ferry_arena *arena, const uint8_t *memory)
{
    struct ferry_arena_chunk **link = &arena->large;
    struct ferry_arena_chunk *chunk;

    while ((uint8_t *)*link + PAGE != memory)
        link = &(*link)->next;
    chunk = *link;
    *link = chunk->next;
    chunk->next = NULL;
    chunks_unmap(chunk);
}

static bool advance(struct ferry_arena *arena)
{
    struct ferry_arena_chunk **link = arena->current ? &arena->current->next : &arena->chunks;

    if (!*link) {
        *link = chunk_map(CHUNK_SIZE);
        if (!*link)
            return false;
        POISON((uint8_t *)*link + GAP, CHUNK_SIZE - GAP);
    }
    arena->current = *link;
    return true;
}

static uint8_t *take_fresh(struct ferry_arena *arena, size_t size, size_t alignment, bool *zero)
{
    for (;;) {
        struct ferry_arena_chunk *chunk = arena->current;

        if (chunk) {
            const size_t start = ferry_round_up(chunk->used + GAP, alignment);
            const size_t end = start + ferry_round_up(size, alignment);

            if (end + GAP <= chunk->size) {
                chunk->used = end;
                *zero = start >= chunk->dirty;
                return (uint8_t *)chunk + start;
            }
        }
        if (!advance(arena))
            return NULL;
    }
}

static struct ferry_arena_bin *bin_of(struct ferry_arena *arena, size_t size,
                                      enum ferry_allocation kind)
{
    return &arena->bins[((size + kind) * UINT64_C(0x9e3779b97f4a7c15)) >> 58];
}

static struct ferry_arena_block *bin_pop(struct ferry_arena_bin *bin)
{
    struct ferry_arena_block *block = bin->first;

    bin->first = header_read(block).next;
    bin->count--;
    return block;
}

static void bin_append(struct ferry_arena_bin *bin, struct ferry_arena_block *block)
{
    if (bin->count++) {
        struct ferry_arena_block last = header_read(bin->last);

        last.next = block;
        header_write(bin->last, &last);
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
    if (header.size == size && header.kind == kind)
        return (uint8_t *)block + GAP;
    bin_append(bin, block); /* Another size shares the bin; it gets its turn later. */
    return NULL;
}

void *ferry_arena_take(struct ferry_arena *arena, size_t size, enum ferry_allocation kind)
{
    const struct ferry_arena_block header = {SEAL, NULL, size, kind, true};
    uint8_t *memory;

    if (size >= LARGE_SIZE) {
        memory = take_large(arena, size);
    } else {
        const size_t owned = kind == FERRY_ALLOCATE_POOL ? ferry_round_up(size, PAGE) : size;
        bool zero = false;

        memory = take_used(arena, size, kind);
        if (!memory)
            memory = take_fresh(arena, size, alignment_of(kind), &zero);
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
        give_large(arena, memory);
        return FERRY_ARENA_OK;
    }
    /* Without a sanitizer, junk is what makes a stale pointer show. */
    if (kind == FERRY_ALLOCATE_STATE)
        memset(memory, JUNK, ferry_min64(size, 1024));
    POISON(memory, ferry_round_up(size, alignment_of(kind)));
    header.taken = false;
    header_write(block, &header);
    bin_append(bin_of(arena, size, kind), block);
    return FERRY_ARENA_OK;
}

void ferry_arena_reset(struct ferry_arena *arena)
{
    struct ferry_arena_chunk **link = &arena->chunks;

    for (uint32_t kept = 0; *link && kept < CHUNKS_KEPT; kept++) {
        POISON((uint8_t *)*link + GAP, (*link)->used - GAP);
        (*link)->dirty = ferry_max64((*link)->dirty, (*link)->used);
        (*link)->used = GAP;
        link = &(*link)->next;
    }
    chunks_unmap(*link);
    *link = NULL;
    chunks_unmap(arena->large);
    arena->large = NULL;
    arena->current = NULL;
    memset(arena->bins, 0, sizeof(arena->bins));
}

void ferry_arena_free(struct ferry_arena *arena)
{
    chunks_unmap(arena->chunks);
    chunks_unmap(arena->large);
    memset(arena, 0, sizeof(*arena));
}
