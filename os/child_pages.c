/* The child runs before its handler does, on the stack and in the C library's locks. So a fault
 * also puts its copies in place, and the forking frames are on copies from the start. */
#include "os/child_pages.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/mappings.h"

/* Whole pages include a sanitizer's red zones. */
#if defined(__SANITIZE_ADDRESS__) || defined(__clang__)
#define UNCHECKED __attribute__((no_sanitize_address))
#else
#define UNCHECKED
#endif

enum {
    PAGE = FERRY_PAGE_SIZE,
    FRAME_PAGES = 3, /* Those round the frame of fork(3). */
    MOVE = MREMAP_MAYMOVE | MREMAP_FIXED,
};

/* In the page before the copy. */
struct copy {
    struct copy *next;
    uint8_t *home;
    size_t length;
};

/* A stack page that has been set aside, with a copy in its place. */
struct stand_in {
    uint8_t *home;
    uint8_t *before; /* What it held then. The page itself follows. */
};

/* On a page of its own, with the calls that a fault needs: the program's table of them may be
 * among the missing pages. */
static struct __attribute__((aligned(PAGE))) {
    struct copy *copies;
    struct stand_in stand_ins[FRAME_PAGES];
    bool catching;
    pid_t parent;
    pid_t (*get_pid)(void);
    void *(*remap)(void *from, size_t length, size_t new_length, int flags, ...);
    struct sigaction program_action;
} state;

static uint8_t *map_pages(size_t length, int protection)
{
    void *pages = mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return pages == MAP_FAILED ? NULL : pages;
}

static UNCHECKED void copy_pages(uint8_t *to, const uint8_t *from, size_t length)
{
    for (size_t i = 0; i < length / sizeof(uint64_t); i++)
        ((uint64_t *)to)[i] = ((const volatile uint64_t *)from)[i];
}

void ferry_child_pages_add(uint8_t *start, size_t length, int protection)
{
    struct copy *copy = (struct copy *)map_pages(PAGE + length, protection | PROT_READ);

    if (!copy)
        return;
    *copy = (struct copy){state.copies, start, length};
    copy_pages((uint8_t *)copy + PAGE, start, length);
    state.copies = copy;
}

static bool has_stand_in(const uint8_t *page)
{
    for (int i = 0; i < FRAME_PAGES; i++)
        if (state.stand_ins[i].home == page)
            return true;
    return false;
}

static void place_copies(void)
{
    for (struct copy *copy = state.copies; copy; copy = copy->next) {
        for (size_t at = 0, end = 0; at < copy->length; at = end += PAGE) {
            while (end < copy->length && !has_stand_in(copy->home + end))
                end += PAGE;
            if (at < end)
                state.remap((uint8_t *)copy + PAGE + at, end - at, end - at, MOVE, copy->home + at);
        }
        copy->length = 0;
    }
}

static void stop_catching(void)
{
    if (state.catching)
        sigaction(SIGSEGV, &state.program_action, NULL);
    state.catching = false;
}

/* A fault that is the program's own recurs, and then finds the program's handler. */
static void on_fault(int number)
{
    (void)number;
    if (state.get_pid() != state.parent)
        place_copies();
    stop_catching();
}

static bool is_copied(const uint8_t *page)
{
    for (const struct copy *copy = state.copies; copy; copy = copy->next)
        if ((uintptr_t)page - (uintptr_t)copy->home < copy->length)
            return true;
    return false;
}

static void set_aside(struct stand_in *stand_in, uint8_t *home)
{
    uint8_t *pages = is_copied(home) ? map_pages(3 * (size_t)PAGE, PROT_READ | PROT_WRITE) : NULL;

    if (!pages)
        return;
    uint8_t *aside = pages + PAGE;
    uint8_t *copy = aside + PAGE;
    copy_pages(pages, home, PAGE);
    copy_pages(copy, pages, PAGE);
    if (mremap(home, PAGE, PAGE, MOVE, aside) == MAP_FAILED) {
        munmap(pages, 3 * (size_t)PAGE);
        return;
    }
    mremap(copy, PAGE, PAGE, MOVE, home);
    *stand_in = (struct stand_in){home, pages};
}

/* A device may have written the page meanwhile, so only the bytes that this thread changed move. */
static UNCHECKED void put_back(struct stand_in *stand_in)
{
    const volatile uint8_t *now = stand_in->home;
    volatile uint8_t *aside = stand_in->before + PAGE;

    for (size_t i = 0; i < PAGE; i++)
        if (now[i] != stand_in->before[i])
            aside[i] = now[i];
    mremap(stand_in->before + PAGE, PAGE, PAGE, MOVE, stand_in->home);
    munmap(stand_in->before, PAGE);
    stand_in->home = NULL;
}

/* Sets the pages round `frame` aside, or with NULL puts them back. */
static __attribute__((noinline)) void exchange(uint8_t *frame)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (int i = 0; i < FRAME_PAGES; i++) {
        if (frame)
            set_aside(&state.stand_ins[i],
                      frame - (uintptr_t)frame % PAGE + (ptrdiff_t)(i - 1) * PAGE);
        else if (state.stand_ins[i].home)
            put_back(&state.stand_ins[i]);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Nothing may write those pages meanwhile, so it is done from further down the stack. */
static UNCHECKED __attribute__((noinline)) void exchange_from_below(uint8_t *frame)
{
    volatile uint8_t gap[FRAME_PAGES * PAGE];

    gap[0] = 0;
    exchange(frame);
    (void)gap[0];
}

void ferry_child_pages_before_fork(void)
{
    struct sigaction action = {.sa_flags = SA_RESTART};

    if (!state.copies)
        return;
    state.parent = getpid();
    state.get_pid = getpid;
    state.remap = mremap;
    action.sa_handler = on_fault;
    state.catching = sigaction(SIGSEGV, &action, &state.program_action) == 0;
    exchange_from_below(__builtin_frame_address(0));
}

static void free_copies(void)
{
    while (state.copies) {
        struct copy *copy = state.copies;

        state.copies = copy->next;
        munmap(copy, PAGE + copy->length);
    }
}

void ferry_child_pages_in_parent(void)
{
    if (!state.copies)
        return;
    exchange_from_below(NULL);
    stop_catching();
    free_copies();
}

void ferry_child_pages_in_child(void)
{
    place_copies();
    stop_catching();
    free_copies();
    for (int i = 0; i < FRAME_PAGES; i++) {
        if (state.stand_ins[i].home)
            munmap(state.stand_ins[i].before, PAGE);
        state.stand_ins[i].home = NULL;
    }
}
