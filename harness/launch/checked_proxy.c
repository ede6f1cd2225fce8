#include "harness/launch/checked_proxy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/explain.h"
#include "harness/faults/fault_layer.h"
#include "os/text.h"
#include "util/list.h"

/* Stands between the loop and its owner, to learn the core. */
struct checker {
    struct ferry_clash_listener listener;
    struct ferry_proxy_owner owner;
    struct ferry_proxy_owner *real_owner;
    struct ferry_faults faults;
    struct ferry_fault_layer *layer;
    struct ferry_explain_subject subject;
    void (*report)(const char *explanation);
};

static enum ferry_proxy_order turn(struct ferry_proxy_owner *owner, const struct ferry_core *core,
                                   uint64_t now_ns, uint64_t *wake_ns)
{
    struct checker *checker = FERRY_CONTAINER(owner, struct checker, owner);

    if (!checker->subject.core)
        ferry_fault_layer_begin(checker->layer, core);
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

int ferry_checked_proxy_wrap(struct ferry_proxy_setup *setup, const struct ferry_settings *settings,
                             void (*report)(const char *explanation), struct ferry_error *error)
{
    struct checker *checker = malloc(sizeof(*checker));
    struct ferry_layer_devices wrapped;

    if (!checker)
        return ferry_fail(error, -ENOMEM, "no memory for the fault layer");
    *checker = (struct checker){
        .listener = {explain},
        .owner = {turn, closing, setup->owner->descriptor},
        .real_owner = setup->owner,
        .faults = {.delay = settings->inject_delay, .post_fail = settings->inject_post_fail},
        .subject = {.name = "ferryd"},
        .report = report,
    };
    const struct ferry_fault_setup layer_setup = {
        .devices = {setup->fabric, setup->bus, setup->allocator},
        .faults = settings->inject_delay || settings->inject_post_fail ? &checker->faults : NULL,
        .seed = settings->inject_seed,
        .listener = settings->check ? &checker->listener : NULL,
    };
    const int result = ferry_fault_layer_open(&layer_setup, &checker->layer, &wrapped);

    if (result < 0) {
        free(checker);
        return ferry_fail(error, result, "cannot start the fault layer: %s", strerror(-result));
    }
    setup->allocator = wrapped.allocator;
    setup->fabric = wrapped.fabric;
    setup->bus = wrapped.bus;
    setup->owner = &checker->owner;
    return 0;
}

void ferry_checked_proxy_unwrap(const struct ferry_proxy_setup *setup)
{
    struct checker *checker = FERRY_CONTAINER(setup->owner, struct checker, owner);

    ferry_fault_layer_close(checker->layer);
    free(checker);
}
