/* `ferry stat` and findings look at a core at any moment, so some runs do too, at moments that the
 * seed picks. A look must not crash, and it leaves no trace in the run or its digest. */
#include "sim/audit/audit.h"
#include "sim/world.h"

enum {
    RUNS_PER_INSPECTED_RUN = 32,
    INSPECTIONS = 4,
    GAP_BITS = 8,
};

static void plan_next(struct sim_inspector *inspector)
{
    const uint32_t longest = 2U << ferry_random_below(&inspector->random, GAP_BITS);

    inspector->turns_left = 1 + ferry_random_below(&inspector->random, longest);
}

void ferry_sim_inspector_init(struct sim_world *world)
{
    struct sim_inspector *inspector = &world->inspector;

    inspector->random = ferry_random_stream(world->machine.seed, SIM_STREAM_INSPECTOR, 0);
    if (ferry_random_below(&inspector->random, RUNS_PER_INSPECTED_RUN) == 0)
        plan_next(inspector);
    world->audited = ferry_sim_audit_suits(world);
    inspector->attends = world->audited || inspector->turns_left;
}

static void look(struct sim_actor *actor)
{
    struct sim_world *world = actor->world;
    /* A far rank has no core of its own. */
    const struct sim_actor *owner =
        ferry_sim_actor_core(actor) || !sim_proxy_of(actor) ? actor : sim_proxy_of(actor);
    const struct ferry_explain_subject subject = {ferry_sim_actor_core(owner), owner->process.name,
                                                  &world->namer};
    struct ferry_text text = {NULL, 0, 0, false};

    if (subject.core)
        ferry_explain_core(&text, &subject, NULL);
    ferry_text_free(&text);
    if (++world->inspector.done < INSPECTIONS)
        plan_next(&world->inspector);
}

void ferry_sim_inspect(struct sim_actor *actor)
{
    struct sim_inspector *inspector = &actor->world->inspector;

    if (actor->audit)
        ferry_sim_audit_ran(actor);
    if (inspector->turns_left && --inspector->turns_left == 0)
        look(actor);
    inspector->attends = actor->world->audited || inspector->turns_left;
}
