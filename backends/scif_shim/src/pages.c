#include "pages.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "system.h"

enum {
    FRAMES_REACH = 16384, /* More than the shim and fork(2) put on the stack. */
    THREAD_BLOCK_SIZE = 4096,
    FROZEN_STEP_NS = 20000,
};

/* The one replacement under way. It is kept here because the stack and the heap may be part of it.
 */
static struct {
    int (*work)(void);
    struct shim_region region;
    int file;
    uint64_t offset;
    bool underfoot;
    bool freeze;
    int result;
    ucontext_t caller;
    ucontext_t aside;
    uint8_t stack[65536];
} job;

static uint64_t freezes; /* Odd while pages are read-only for a move. */
static __thread uint64_t freezes_seen __attribute__((tls_model("initial-exec")));
static struct sigaction program_fault_action;

/* Holds a thread that wrote to frozen pages until they are back. It stays installed, since a fault
 * may be delivered after the move is over; a fault that recurs is the program's own. */
static void on_fault(int number, siginfo_t *information, void *context)
{
    uint64_t now;

    while ((now = SHIM_LOAD(freezes)) % 2 == 1)
        shim_sleep_ns(FROZEN_STEP_NS);
    if (now != freezes_seen && information->si_code == SEGV_ACCERR) {
        freezes_seen = now;
    } else if (program_fault_action.sa_handler == SIG_DFL ||
               program_fault_action.sa_handler == SIG_IGN) {
        signal(number, SIG_DFL);
        raise(number);
    } else if (program_fault_action.sa_flags & SA_SIGINFO) {
        program_fault_action.sa_sigaction(number, information, context);
    } else {
        program_fault_action.sa_handler(number);
    }
}

static void catch_faults(void)
{
    const struct sigaction action = {.sa_sigaction = on_fault,
                                     .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    struct sigaction current;

    if (sigaction(SIGSEGV, NULL, &current) == 0 && current.sa_sigaction != on_fault) {
        program_fault_action = current;
        sigaction(SIGSEGV, &action, NULL);
    }
}

static bool has_other_threads(void)
{
    struct stat status;

    return stat("/proc/self/task", &status) != 0 || status.st_nlink > 3;
}

static bool overlaps(const struct shim_region *region, uintptr_t start, uintptr_t end)
{
    return (uintptr_t)region->start < end &&
           start < (uintptr_t)region->start + region->extent.length;
}

static bool holds_thread_block(const struct shim_region *region)
{
    const uintptr_t block = (uintptr_t)pthread_self();

    return overlaps(region, block, block + THREAD_BLOCK_SIZE);
}

bool shim_pages_underfoot(const struct shim_region *region)
{
    const uintptr_t frame = (uintptr_t)__builtin_frame_address(0);

    return overlaps(region, frame - FRAMES_REACH, frame + SHIM_PAGE) || holds_thread_block(region);
}

/* Whole pages include a sanitizer's red zones, so they are read only by these two and the kernel.
 */
__attribute__((no_sanitize_address)) static bool is_zero(const uint8_t *page)
{
    const volatile uint64_t *words = (const volatile uint64_t *)page;

    for (size_t i = 0; i < SHIM_PAGE / sizeof(*words); i++) {
        if (words[i] != 0)
            return false;
    }
    return true;
}

__attribute__((no_sanitize_address)) static void copy_pages(uint8_t *to, const uint8_t *from,
                                                            uint64_t length)
{
    for (size_t i = 0; i < length / sizeof(uint64_t); i++)
        ((uint64_t *)to)[i] = ((const volatile uint64_t *)from)[i];
}

/* Pages of zeros are left as holes, so that untouched memory stays free. */
static int write_pages(void)
{
    const uint64_t length = job.region.extent.length;

    for (uint64_t at = 0; at < length;) {
        uint64_t end = at;

        while (end < length && (job.underfoot || !is_zero(job.region.start + end)))
            end += SHIM_PAGE;
        while (at < end) {
            const long written =
                syscall(SYS_pwrite64, job.file, job.region.start + at, end - at, job.offset + at);
            if (written <= 0)
                return -ENOMEM;
            at += (uint64_t)written;
        }
        at += SHIM_PAGE;
    }
    return 0;
}

static int move(void)
{
    const struct shim_region *region = &job.region;

    if (job.freeze) {
        SHIM_ADD(freezes, 1);
        mprotect(region->start, region->extent.length, region->protection & ~PROT_WRITE);
    }
    int result = write_pages();
    if (result == 0 && mmap(region->start, region->extent.length, region->protection,
                            MAP_SHARED | MAP_FIXED, job.file, (off_t)job.offset) == MAP_FAILED)
        result = -ENOMEM;
    if (job.freeze) {
        if (result < 0)
            mprotect(region->start, region->extent.length, region->protection);
        SHIM_ADD(freezes, 1);
    }
    return result;
}

static int make_private(void)
{
    const uint64_t length = job.region.extent.length;
    uint8_t *copy = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (copy == MAP_FAILED)
        return -ENOMEM;
    mprotect(job.region.start, length, job.region.protection | PROT_READ);
    if (job.underfoot)
        copy_pages(copy, job.region.start, length);
    /* Reading a hole would fill it. */
    for (uint64_t at = 0; !job.underfoot && at < length;) {
        const off_t data = lseek(job.file, (off_t)(job.offset + at), SEEK_DATA);

        if (data < 0 || (uint64_t)data - job.offset >= length)
            break;
        const uint64_t from = (uint64_t)data - job.offset;
        at = shim_min((uint64_t)lseek(job.file, data, SEEK_HOLE) - job.offset, length);
        copy_pages(copy + from, job.region.start + from, at - from);
    }
    mprotect(copy, length, job.region.protection);
    if (mremap(copy, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, job.region.start) == MAP_FAILED)
        return -ENOMEM;
    return 0;
}

static void do_job(void)
{
    job.result = job.work();
}

/* Nothing of this thread may write the region meanwhile: neither a handler nor its own frames. */
static int replace(int (*work)(void), const struct shim_region *region, int file, uint64_t offset)
{
    sigset_t all;
    sigset_t before;

    job.work = work;
    job.region = *region;
    job.file = file;
    job.offset = offset;
    job.underfoot = shim_pages_underfoot(region);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (job.underfoot) {
        getcontext(&job.aside);
        job.aside.uc_stack = (stack_t){.ss_sp = job.stack, .ss_size = sizeof(job.stack)};
        job.aside.uc_link = &job.caller;
        makecontext(&job.aside, do_job, 0);
        swapcontext(&job.caller, &job.aside);
    } else {
        do_job();
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return job.result;
}

int shim_pages_move(const struct shim_region *region, int file, uint64_t offset)
{
    /* The kernel kills a thread whose control block it cannot write. */
    job.freeze =
        (region->protection & PROT_WRITE) && !holds_thread_block(region) && has_other_threads();
    if (job.freeze)
        catch_faults();
    return replace(move, region, file, offset);
}

int shim_pages_make_private(const struct shim_region *region, int file)
{
    return replace(make_private, region, file, region->extent.offset);
}

bool shim_pages_accessible(const void *address, size_t length, bool write)
{
    if (shim_accessible(address, length, write))
        return true;
    pthread_mutex_lock(&shim_memory_lock);
    const bool accessible = shim_accessible(address, length, write);
    pthread_mutex_unlock(&shim_memory_lock);
    return accessible;
}

/* Shared memory that had to be moved keeps its other mappings in this process. */
static int move_aliases(const struct shim_maps *maps, const struct shim_extent *old, int file,
                        uint64_t offset)
{
    for (size_t i = 0; i < maps->count; i++) {
        const struct shim_region *alias = &maps->regions[i];
        const uint64_t first = alias->extent.offset;
        const uint64_t from = first > old->offset ? first : old->offset;
        const uint64_t to = shim_min(first + alias->extent.length, old->offset + old->length);

        if (alias->shared && alias->extent.inode == old->inode &&
            alias->extent.device == old->device && from < to &&
            mmap(alias->start + (from - first), to - from, alias->protection,
                 MAP_SHARED | MAP_FIXED, file, (off_t)(offset + from - old->offset)) == MAP_FAILED)
            return -ENOMEM;
    }
    return 0;
}

/* Appends the extent for `part`, which lies within `whole`. Returns 1 if `maps` is now stale. */
static int share_part(const struct shim_maps *maps, const struct shim_region *whole,
                      const struct shim_region *part, struct shim_file *arena,
                      struct shim_extents *extents)
{
    struct shim_extent *items = reallocarray(extents->items, extents->count + 1, sizeof(*items));
    uint64_t offset;

    if (items == NULL)
        return -ENOMEM;
    extents->items = items;
    if (whole->shared && shim_file_of_region(whole)) {
        items[extents->count++] = part->extent;
        return 0;
    }
    int result = shim_arena_take_lot(arena, part->shared, &offset);
    if (result == 0)
        result = shim_pages_move(part, arena->descriptor, offset);
    if (result == 0 && part->shared)
        result = move_aliases(maps, &part->extent, arena->descriptor, offset);
    if (result < 0)
        return result;
    items[extents->count++] =
        (struct shim_extent){arena->device, arena->inode, offset, part->extent.length};
    return part->shared;
}

/* Returns the index of the region that holds `start`, if the whole range has `rights`. */
static ssize_t find_range(const struct shim_maps *maps, uintptr_t start, uintptr_t end, int rights)
{
    ssize_t first = -EFAULT;

    for (size_t i = 0; i < maps->count && start < end; i++) {
        const struct shim_region *region = &maps->regions[i];

        if (!overlaps(region, start, start + 1))
            continue;
        if ((region->protection & rights) != rights)
            return -EFAULT;
        if (first < 0)
            first = (ssize_t)i;
        start = (uintptr_t)region->start + region->extent.length;
    }
    return start < end ? -EFAULT : first;
}

/* Shared memory that is new to the shim needs its path, and perhaps its aliases. */
static int read_maps_for(struct shim_maps *maps, uintptr_t start, uintptr_t end)
{
    if (shim_maps_read_range(maps, start, end) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < maps->count; i++) {
        if (maps->regions[i].shared && !shim_file_find(&maps->regions[i].extent)) {
            shim_maps_free(maps);
            return shim_maps_read(maps);
        }
    }
    return 0;
}

int shim_pages_share(uint8_t *start, uint64_t length, bool writable, struct shim_file *arena,
                     struct shim_extents *extents)
{
    const uintptr_t end = (uintptr_t)start + length;
    int result = 0;

    if (end < length)
        return -EFAULT;
    shim_files_collect_if_due(length);
    while (result >= 0 && (uintptr_t)start < end) {
        struct shim_maps maps;

        if (read_maps_for(&maps, (uintptr_t)start, end) < 0)
            return -ENOMEM;
        ssize_t index =
            find_range(&maps, (uintptr_t)start, end, PROT_READ | (writable ? PROT_WRITE : 0));
        result = index < 0 ? (int)index : length > SHIM_LOT_SIZE ? -ENOMEM : 0;
        while (result == 0 && (uintptr_t)start < end) {
            const struct shim_region *whole = &maps.regions[index++];
            const uint64_t lead = (uint64_t)(start - whole->start);
            struct shim_region part = *whole;

            part.start = start;
            part.extent.offset += lead;
            part.extent.length = shim_min(whole->extent.length - lead, end - (uintptr_t)start);
            result = share_part(&maps, whole, &part, arena, extents);
            start += part.extent.length;
        }
        shim_maps_free(&maps);
    }
    return result < 0 ? result : 0;
}
