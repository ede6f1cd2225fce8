#include "os/pinned.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include "os/child_pages.h"
#include "os/mappings.h"
#include "os/memory.h"

enum {
    CHUNK_PAGES = 512,
    CHUNK_SIZE = CHUNK_PAGES * FERRY_PAGE_SIZE,
    ALWAYS_COPIED_PAGES = 4096, /* Too few to ask how much memory is left. */
};

struct page {
    uint32_t ranges;
    uint32_t ends; /* Of those ranges, here. Other data may share such a page. */
};

struct chunk {
    uintptr_t start;
    uint32_t pinned_pages;
    struct page pages[CHUNK_PAGES];
};

/* On a page of its own, which no caller can pin: a child needs it before it has its copies. */
static struct __attribute__((aligned(FERRY_PAGE_SIZE))) {
    pthread_mutex_t lock;
    struct chunk **chunks; /* In order of address. */
    uint32_t count;
    uint32_t capacity;
    uint64_t pinned_pages;
    int handlers_error;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

bool ferry_fork_moves_pinned_pages(void)
{
    struct utsname system;
    char *rest;

    if (uname(&system) != 0)
        return true;
    const unsigned long major_number = strtoul(system.release, &rest, 10);
    const unsigned long minor_number = *rest == '.' ? strtoul(rest + 1, NULL, 10) : 0;
    return major_number < 5 || (major_number == 5 && minor_number < 12);
}

static uint8_t *bytes_at(uintptr_t address)
{
    return (uint8_t *)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* Of the first chunk that ends after `address`. */
static uint32_t chunk_index(uintptr_t address)
{
    uint32_t low = 0;

    for (uint32_t high = table.count; low < high;) {
        const uint32_t middle = low + (high - low) / 2;

        if (table.chunks[middle]->start + CHUNK_SIZE <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct page *page_in(struct chunk *chunk, uintptr_t address)
{
    return &chunk->pages[(address - chunk->start) / FERRY_PAGE_SIZE];
}

static int add_chunks(const struct ferry_pinned *range)
{
    uint32_t index = chunk_index(range->start);

    for (uintptr_t start = range->start - range->start % CHUNK_SIZE; start < range->end;
         start += CHUNK_SIZE, index++) {
        if (index < table.count && table.chunks[index]->start == start)
            continue;
        struct chunk **chunks =
            ferry_array_grow(table.chunks, sizeof(struct chunk *), table.count, &table.capacity);
        if (!chunks)
            return -ENOMEM;
        table.chunks = chunks;
        struct chunk *chunk = calloc(1, sizeof(*chunk));
        if (!chunk)
            return -ENOMEM;
        chunk->start = start;
        memmove(&chunks[index + 1], &chunks[index],
                (table.count++ - index) * sizeof(struct chunk *));
        chunks[index] = chunk;
    }
    return 0;
}

static void drop_empty_chunks(const struct ferry_pinned *range)
{
    uint32_t kept = chunk_index(range->start);
    uint32_t next = kept;

    for (; next < table.count && table.chunks[next]->start < range->end; next++) {
        if (table.chunks[next]->pinned_pages > 0)
            table.chunks[kept++] = table.chunks[next];
        else
            free(table.chunks[next]);
    }
    if (kept == next)
        return;
    memmove(&table.chunks[kept], &table.chunks[next],
            (table.count - next) * sizeof(struct chunk *));
    table.count -= next - kept;
}

/* `change` is 1 or -1. The range's chunks are all there. */
static void count_range(const struct ferry_pinned *range, int change)
{
    uint32_t index = chunk_index(range->start);

    for (uintptr_t at = range->start; at < range->end; at += FERRY_PAGE_SIZE) {
        index += at == table.chunks[index]->start + CHUNK_SIZE;
        struct chunk *chunk = table.chunks[index];
        struct page *page = page_in(chunk, at);

        if (page->ranges == (change > 0 ? 0U : 1U)) {
            chunk->pinned_pages += (uint32_t)change;
            table.pinned_pages += (uint64_t)(int64_t)change;
        }
        page->ranges += (uint32_t)change;
        if (at == range->start || at + FERRY_PAGE_SIZE == range->end)
            page->ends += (uint32_t)change;
    }
}

/* The first run of pinned pages within `range`, or of those that hold an end. Empty if none. */
static struct ferry_pinned first_run(struct ferry_pinned range, bool only_ends)
{
    struct ferry_pinned run = {range.end, range.end};

    for (uint32_t i = chunk_index(range.start); i < table.count; i++) {
        struct chunk *chunk = table.chunks[i];
        uintptr_t at = chunk->start > range.start ? chunk->start : range.start;

        for (; at < chunk->start + CHUNK_SIZE; at += FERRY_PAGE_SIZE) {
            const struct page *page = page_in(chunk, at);
            const bool begun = run.start < run.end;

            if (at >= range.end || (begun && at != run.end))
                return run;
            if (only_ends ? page->ends : page->ranges)
                run = (struct ferry_pinned){begun ? run.start : at, at + FERRY_PAGE_SIZE};
        }
    }
    return run;
}

/* libibverbs may have given pages back that another range still needs, so it advises both ways. */
static void advise(struct ferry_pinned range)
{
    while (range.start < range.end) {
        const struct ferry_pinned run = first_run(range, false);

        if (range.start < run.start)
            madvise(bytes_at(range.start), run.start - range.start, MADV_DOFORK);
        if (run.start < run.end)
            madvise(bytes_at(run.start), run.end - run.start, MADV_DONTFORK);
        range.start = run.end;
    }
}

static void copy_for_child(const struct ferry_mapping *mapping, void *only_ends)
{
    struct ferry_pinned range = {(uintptr_t)mapping->start,
                                 (uintptr_t)mapping->start + mapping->length};
    /* The parent cannot leave these pages by writing to them. */
    const bool inherited = mapping->shared || !(mapping->protection & PROT_WRITE);

    while (range.start < range.end) {
        const struct ferry_pinned run = first_run(range, !inherited && *(bool *)only_ends);

        if (run.start < run.end && inherited)
            madvise(bytes_at(run.start), run.end - run.start, MADV_DOFORK);
        else if (run.start < run.end)
            ferry_child_pages_add(bytes_at(run.start), run.end - run.start, mapping->protection);
        range.start = run.end;
    }
}

static void before_fork(void)
{
    const int saved_errno = errno;

    pthread_mutex_lock(&table.lock);
    if (table.count > 0) {
        /* Rather than exhaust memory, leave the child without the insides of the buffers. */
        bool only_ends = table.pinned_pages > ALWAYS_COPIED_PAGES &&
                         table.pinned_pages * FERRY_PAGE_SIZE > ferry_memory_available() / 2;

        (void)ferry_mappings_visit(NULL, SIZE_MAX, copy_for_child, &only_ends);
    }
    ferry_child_pages_before_fork();
    errno = saved_errno;
}

static void in_parent(void)
{
    const int saved_errno = errno;

    ferry_child_pages_in_parent();
    for (struct ferry_pinned run = first_run((struct ferry_pinned){0, UINTPTR_MAX}, false);
         run.start < run.end; run = first_run((struct ferry_pinned){run.end, UINTPTR_MAX}, false))
        madvise(bytes_at(run.start), run.end - run.start, MADV_DONTFORK);
    pthread_mutex_unlock(&table.lock);
    errno = saved_errno;
}

static void in_child(void)
{
    ferry_child_pages_in_child();
    /* Not freed: if there were other threads, the child may not use its heap. */
    table.count = 0;
    table.pinned_pages = 0;
    pthread_mutex_unlock(&table.lock);
}

/* Handlers that are installed later run before the copies are made, so they may use the heap. */
static __attribute__((constructor)) void install_handlers(void)
{
    table.handlers_error = pthread_atfork(before_fork, in_parent, in_child);
}

static int withhold(uintptr_t start, size_t length, uintptr_t page_size, struct ferry_pinned *range)
{
    range->start = start - start % page_size;
    range->end = start + length + (page_size - 1) - (start + length - 1) % page_size;
    return madvise(bytes_at(range->start), range->end - range->start, MADV_DONTFORK) == 0 ? 0
                                                                                          : -errno;
}

int ferry_pinned_add(const void *start, size_t length, struct ferry_pinned *pinned)
{
    struct ferry_pinned range;
    int result;

    if (table.handlers_error)
        return -ENOMEM;
    if (length > INTPTR_MAX || (uintptr_t)start > INTPTR_MAX - length)
        return -EFAULT;
    pthread_mutex_lock(&table.lock);
    result = withhold((uintptr_t)start, length, FERRY_PAGE_SIZE, &range);
    if (result == -EINVAL)
        result = withhold((uintptr_t)start, length, FERRY_HUGE_PAGE_SIZE, &range);
    if (result == 0)
        result = add_chunks(&range);
    else
        result = result == -EAGAIN ? -ENOMEM : -EFAULT;
    if (result == 0) {
        count_range(&range, 1);
        *pinned = range;
    } else {
        advise(range);
        drop_empty_chunks(&range);
    }
    pthread_mutex_unlock(&table.lock);
    return result;
}

void ferry_pinned_remove(const struct ferry_pinned *pinned)
{
    if (pinned->start == pinned->end)
        return;
    pthread_mutex_lock(&table.lock);
    count_range(pinned, -1);
    advise(*pinned);
    drop_empty_chunks(pinned);
    pthread_mutex_unlock(&table.lock);
}
