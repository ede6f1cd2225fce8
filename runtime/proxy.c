#include "runtime/proxy.h"

#include "os/clock.h"
#include "runtime/devices.h"
#include "runtime/idle.h"
#include "util/assert.h"
#include "util/bytes.h"

#define SHUT_DOWN_NS (2 * FERRY_SECOND)

struct running_core {
    const struct ferry_proxy_setup *setup;
    struct ferry_core *core;
    struct ferry_leftovers *leftovers;
    uint64_t give_up_ns;
    uint64_t activity;
};

/* The cores that are open, in order. */
struct proxy_loop {
    struct running_core cores[FERRY_PROXY_CORES_MAX];
    uint32_t count;
    struct ferry_idle idle;
};

static void watch_all(struct proxy_loop *loop)
{
    ferry_idle_init(&loop->idle, loop->cores[0].setup->spin_ns);
    for (uint32_t i = 0; i < loop->count; i++) {
        const struct ferry_proxy_setup *setup = loop->cores[i].setup;

        ferry_idle_watch(&loop->idle, setup->bus->descriptor);
        ferry_idle_watch(&loop->idle, setup->fabric->descriptor);
        ferry_idle_watch(&loop->idle, setup->owner->descriptor);
    }
}

static void close_core(struct proxy_loop *loop, uint32_t index)
{
    const struct running_core *running = &loop->cores[index];
    struct ferry_proxy_owner *owner = running->setup->owner;

    if (owner->closing)
        owner->closing(owner, running->core);
    ferry_core_close(running->core, running->leftovers);
    for (loop->count--; index < loop->count; index++)
        loop->cores[index] = loop->cores[index + 1];
}

/* Returns false once the core is to be closed. Lowers `*wake_ns` to when it must run again. */
static bool run_core(struct running_core *running, struct ferry_idle *idle, uint64_t now_ns,
                     uint64_t *wake_ns)
{
    struct ferry_proxy_owner *owner = running->setup->owner;
    struct ferry_core *core = running->core;
    const enum ferry_proxy_order order = owner->turn(owner, core, now_ns, wake_ns);

    if (order == FERRY_PROXY_ABANDON || now_ns >= running->give_up_ns)
        return false;
    if (order == FERRY_PROXY_SHUT_DOWN && running->give_up_ns == FERRY_NEVER) {
        ferry_core_shut_down(core);
        running->give_up_ns = now_ns + SHUT_DOWN_NS;
        *wake_ns = now_ns;
    }
    if (idle->armed)
        ferry_core_arm(core);

    const uint64_t deadline_ns = ferry_core_run(core, now_ns);

    *wake_ns = ferry_min64(*wake_ns, ferry_min64(deadline_ns, running->give_up_ns));
    if (ferry_core_activity(core) != running->activity) {
        running->activity = ferry_core_activity(core);
        ferry_idle_reset(idle, ferry_clock_ns());
    }
    return running->give_up_ns == FERRY_NEVER || !ferry_core_idle(core);
}

static void serve(struct proxy_loop *loop)
{
    watch_all(loop);
    while (loop->count) {
        const uint64_t now_ns = ferry_clock_ns();
        uint64_t wake_ns = FERRY_NEVER;
        uint32_t index = 0;

        ferry_idle_should_arm(&loop->idle, now_ns);
        while (index < loop->count && run_core(&loop->cores[index], &loop->idle, now_ns, &wake_ns))
            index++;
        if (index == loop->count) {
            ferry_idle_wait(&loop->idle, now_ns, wake_ns);
        } else {
            close_core(loop, index);
            watch_all(loop);
        }
    }
}

static int open_core(const struct ferry_proxy_setup *setup, struct ferry_core **core,
                     struct ferry_error *error)
{
    const struct ferry_core_setup core_setup = {
        .config = setup->config,
        .allocator = setup->allocator,
        .fabric = setup->fabric,
        .bus = setup->bus,
        .epoch = setup->epoch ? setup->epoch : ferry_fresh_epoch(),
        .host = ferry_host_name(),
        .observer = setup->observer,
    };
    const int result = ferry_core_open(&core_setup, core);

    return result < 0 ? ferry_fail_to_start(error, result, setup->config, setup->fabric) : 0;
}

int ferry_proxy_run_all(const struct ferry_proxy_setup *setups, uint32_t count,
                        struct ferry_leftovers *leftovers, struct ferry_error *error)
{
    struct proxy_loop loop = {.count = 0};

    FERRY_ASSERT(count >= 1 && count <= FERRY_PROXY_CORES_MAX);
    for (; loop.count < count; loop.count++) {
        struct running_core *running = &loop.cores[loop.count];
        const int result = open_core(&setups[loop.count], &running->core, error);

        if (result < 0) {
            while (loop.count)
                ferry_core_close(loop.cores[--loop.count].core, NULL);
            return result;
        }
        running->setup = &setups[loop.count];
        running->leftovers = &leftovers[loop.count];
        running->give_up_ns = FERRY_NEVER;
    }
    serve(&loop);
    return 0;
}

int ferry_proxy_run(const struct ferry_proxy_setup *setup, struct ferry_leftovers *leftovers,
                    struct ferry_error *error)
{
    struct ferry_leftovers unwanted;

    return ferry_proxy_run_all(setup, 1, leftovers ? leftovers : &unwanted, error);
}
