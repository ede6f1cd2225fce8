#include "runtime/proxy.h"

#include "core/bytes.h"
#include "os/clock.h"
#include "runtime/devices.h"
#include "runtime/idle.h"

#define SHUT_DOWN_NS (2 * FERRY_SECOND)

static void serve(const struct ferry_proxy_setup *setup, struct ferry_core *core)
{
    uint64_t give_up_ns = FERRY_NEVER;
    uint64_t activity = 0;
    struct ferry_idle idle;

    ferry_idle_init(&idle, setup->spin_ns);
    ferry_idle_watch(&idle, setup->bus->descriptor);
    ferry_idle_watch(&idle, setup->fabric->descriptor);
    ferry_idle_watch(&idle, setup->owner->descriptor);
    for (;;) {
        const uint64_t now_ns = ferry_clock_ns();
        uint64_t wake_ns = give_up_ns;
        const enum ferry_proxy_order order =
            setup->owner->turn(setup->owner, core, now_ns, &wake_ns);

        if (order == FERRY_PROXY_ABANDON || now_ns >= give_up_ns)
            return;
        if (order == FERRY_PROXY_SHUT_DOWN && give_up_ns == FERRY_NEVER) {
            ferry_core_shut_down(core);
            give_up_ns = now_ns + SHUT_DOWN_NS;
            wake_ns = now_ns;
        }
        if (ferry_idle_should_arm(&idle, now_ns))
            ferry_core_arm(core);
        wake_ns = ferry_min64(wake_ns, ferry_core_run(core, now_ns));
        if (give_up_ns != FERRY_NEVER && ferry_core_idle(core))
            return;
        if (ferry_core_activity(core) != activity) {
            activity = ferry_core_activity(core);
            ferry_idle_reset(&idle, ferry_clock_ns());
        }
        ferry_idle_wait(&idle, now_ns, wake_ns);
    }
}

int ferry_proxy_run(const struct ferry_proxy_setup *setup, struct ferry_leftovers *leftovers,
                    struct ferry_error *error)
{
    const struct ferry_core_setup core_setup = {setup->config, setup->allocator, setup->fabric,
                                                setup->bus, ferry_fresh_epoch()};
    struct ferry_core *core = NULL;

    const int result = ferry_core_open(&core_setup, &core);
    if (result < 0)
        return ferry_fail_to_start(error, result, setup->config, setup->fabric);
    serve(setup, core);
    if (setup->owner->closing)
        setup->owner->closing(setup->owner, core);
    ferry_core_close(core, leftovers);
    return 0;
}
