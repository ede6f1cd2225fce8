#include "cli/ferryd/check.h"

#include <string.h>

#include "core/list.h"
#include "harness/explain.h"
#include "harness/faults/fault_layer.h"
#include "os/text.h"

/* Stands between the loop and its owner, to learn the core. */
struct checker {
    struct ferry_clash_listener listener;
    struct ferry_proxy_owner owner;
    struct ferry_proxy_owner *real_owner;
    struct ferry_explain_subject subject;
    void (*report)(const char *explanation);
};

static enum ferry_proxy_order turn(struct ferry_proxy_owner *owner, const struct ferry_core *core,
                                   uint64_t now_ns, uint64_t *wake_ns)
{
    struct checker *checker = FERRY_CONTAINER(owner, struct checker, owner);

    checker->subject.core = core;
    return checker->real_owner->turn(checker->real_owner, core, now_ns, wake_ns);
}

static void closing(struct ferry_proxy_owner *owner, const struct ferry_core *core)
{
    struct ferry_proxy_owner *real_owner =
        FERRY_CONTAINER(owner, struct checker, owner)->real_owner;

    if (real_owner->closing)
        real_owner->closing(real_owner, core);
}

static void explain(struct ferry_clash_listener *listener, const uint8_t *pool,
                    const struct ferry_overlap_clash *clash)
{
    const struct checker *checker = FERRY_CONTAINER(listener, struct checker, listener);
    struct ferry_text text = {0};

    ferry_explain_overlap(&text, &checker->subject, pool, clash, true);
    checker->report(ferry_text_string(&text));
    ferry_text_free(&text);
}

int ferry_proxy_run_checked(const struct ferry_proxy_setup *setup,
                            void (*report)(const char *explanation),
                            struct ferry_leftovers *leftovers, struct ferry_error *error)
{
    struct checker checker = {.listener = {explain},
                              .owner = {turn, closing, setup->owner->descriptor},
                              .real_owner = setup->owner,
                              .subject = {.name = "ferryd"},
                              .report = report};
    const struct ferry_fault_setup layer_setup = {
        .devices = {setup->fabric, setup->bus, setup->allocator}, .listener = &checker.listener};
    struct ferry_fault_layer *layer = NULL;
    struct ferry_layer_devices wrapped;

    int result = ferry_fault_layer_open(&layer_setup, &layer, &wrapped);
    if (result < 0)
        return ferry_fail(error, result, "cannot start the checker: %s", strerror(-result));
    const struct ferry_proxy_setup checked = {setup->config, wrapped.allocator, wrapped.fabric,
                                              wrapped.bus,   &checker.owner,    setup->spin_ns};
    result = ferry_proxy_run(&checked, leftovers, error);
    ferry_fault_layer_close(layer);
    return result;
}
