/* Memory, time and chance; and the calls that have nothing to do, since nothing forks or is locked.
 */
#include <errno.h>
#include <string.h>

#include "sim/verbs/host.h"

enum {
    SIZE_ROOM = 16 /* Before a block from calloc. */
};

struct sim_verbs *ferry_simulated_host;

static void *allocate(struct ferry_allocator *allocator, size_t size, enum ferry_allocation kind)
{
    struct sim_verbs *host = ferry_simulated_host;
    struct ferry_sim_machine *machine = host->process->machine;
    void *memory;

    (void)allocator;
    if (ferry_sim_call_fails(host->process, FERRY_SIM_DO_ALLOCATE)) {
        errno = ENOMEM;
        return NULL;
    }
    memory = ferry_arena_take(machine->arena, size, kind);
    if (!memory)
        machine->watcher.exhausted(machine);
    host->heap_blocks++;
    return memory;
}

static void release(struct ferry_allocator *allocator, void *memory, size_t size,
                    enum ferry_allocation kind)
{
    struct sim_verbs *host = ferry_simulated_host;

    (void)allocator;
    if (kind != FERRY_ALLOCATE_STATE && ferry_sim_adapter_holds(&host->base, memory, size))
        ferry_sim_misuse(host->process, "freed while registered",
                         "freed %zu bytes of its verbs backend that the adapter could still reach",
                         size);
    else if (ferry_arena_give(host->process->machine->arena, memory, size, kind) != FERRY_ARENA_OK)
        ferry_sim_misuse(host->process, "bad free",
                         "freed memory of its verbs backend twice, or overran it");
    host->heap_blocks--;
}

struct ferry_allocator ferry_simulated_allocator = {allocate, release};

void *ferry_simulated_calloc(size_t count, size_t size)
{
    const size_t total = SIZE_ROOM + count * size;
    uint8_t *block = allocate(NULL, total, FERRY_ALLOCATE_STATE);

    if (!block)
        return NULL;
    memcpy(block, &total, sizeof(total));
    return block + SIZE_ROOM;
}

void ferry_simulated_free(void *memory)
{
    size_t total;

    if (!memory)
        return;
    memcpy(&total, (uint8_t *)memory - SIZE_ROOM, sizeof(total));
    release(NULL, (uint8_t *)memory - SIZE_ROOM, total, FERRY_ALLOCATE_STATE);
}

/* A real one is never 0. */
uint64_t ferry_simulated_clock_ns(void)
{
    return ferry_sim_now(ferry_simulated_host->process->machine) + 1;
}

uint64_t ferry_simulated_random_fresh(void)
{
    return ferry_random_next(&ferry_simulated_host->entity.random);
}

bool ferry_simulated_fork_moves_pinned_pages(void)
{
    return ferry_simulated_host->kernel & FERRY_SIM_FORK_MOVES_PAGES;
}

uint64_t ferry_simulated_locked_memory_limit(void)
{
    return UINT64_MAX;
}

void ferry_simulated_locked_memory_warn(const char *what)
{
    (void)what;
}

/* The backend warns once in the life of the program, which no run may depend on. */
void ferry_simulated_warn(const char *format, ...)
{
    (void)format;
}

int ferry_simulated_descriptor_make_private(int descriptor)
{
    (void)descriptor;
    return 0;
}

int ferry_simulated_device_make_private(int descriptor)
{
    return ferry_simulated_descriptor_make_private(descriptor);
}

void ferry_simulated_descriptor_forget(int descriptor)
{
    (void)descriptor;
}

void ferry_simulated_forks_hold(void)
{
}

void ferry_simulated_forks_release(void)
{
}
