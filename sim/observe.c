#include "sim/world.h"

const struct ferry_core *ferry_sim_actor_core(const struct sim_actor *actor)
{
    return actor->client ? ferry_client_core(actor->client) : actor->core;
}

void ferry_sim_actor_count(const struct sim_actor *actor)
{
    const struct ferry_core *core = ferry_sim_actor_core(actor);

    if (core)
        ferry_result_count(actor->world->result, ferry_core_counts(core)->counters,
                           ferry_core_counts(core)->marks);
}

void ferry_sim_observe(struct sim_actor *actor, enum ferry_sim_event_kind kind, uint32_t operation,
                       const char *text)
{
    struct ferry_sim_observer *observer = actor->world->observer;
    const struct ferry_sim_event event = {kind,
                                          actor->id,
                                          sim_now(actor->world),
                                          operation,
                                          text,
                                          ferry_sim_actor_core(actor),
                                          &actor->world->namer};

    if (observer->event)
        observer->event(observer, &event);
}
