#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "sim/world.h"

enum {
    CORES_SHOWN = 4,
    RANKS_SHOWN = 8,
};

void ferry_sim_journal(struct sim_world *world, const char *format, ...)
{
    char *line = world->journal[world->journal_count % SIM_JOURNAL_LINES];
    char time[FERRY_TIME_TEXT_MAX];
    va_list arguments;
    int used;

    if (world->brief)
        return;
    world->journal_count++;
    used = snprintf(line, SIM_JOURNAL_WIDTH, "  %11s  ", ferry_explain_time(time, sim_now(world)));
    va_start(arguments, format);
    (void)vsnprintf(line + used, (size_t)(SIM_JOURNAL_WIDTH - used), format, arguments);
    va_end(arguments);
}

static void add_journal(struct ferry_text *text, const struct sim_world *world)
{
    const uint32_t count = world->journal_count;

    if (!count)
        return;
    ferry_text_printf(text, "%s and mishaps:\n",
                      count > SIM_JOURNAL_LINES ? "The latest faults" : "Faults");
    for (uint32_t i = count > SIM_JOURNAL_LINES ? count - SIM_JOURNAL_LINES : 0; i < count; i++)
        ferry_text_printf(text, "%s\n", world->journal[i % SIM_JOURNAL_LINES]);
    ferry_text_add(text, "\n");
}

static bool is_waiting(const struct sim_actor *rank)
{
    return rank->workload && rank->state != SIM_ACTOR_GONE && !rank->hung &&
           ferry_workload_phase(rank->workload) != FERRY_WORKLOAD_DONE;
}

static void add_waits(struct ferry_text *text, const struct sim_world *world)
{
    uint32_t waiting = 0;

    for (uint32_t rank = 0; rank < world->rank_count; rank++) {
        const struct sim_actor *actor = &world->actors[rank];
        char lines[1024];

        if (!is_waiting(actor) || waiting++ >= RANKS_SHOWN)
            continue;
        if (waiting == 1)
            ferry_text_add(text, "What the ranks wait for:\n");
        ferry_workload_describe(actor->workload, lines, sizeof(lines));
        ferry_text_add_lines(text, "  ", lines);
    }
    if (waiting > RANKS_SHOWN)
        ferry_text_printf(text, "  ... %u more ranks\n", waiting - RANKS_SHOWN);
    if (waiting)
        ferry_text_add(text, "\n");
}

struct busyness {
    struct ferry_visitor visitor;
    uint32_t score;
};

static void weigh_pool(struct ferry_visitor *visitor, const struct ferry_pool_view *pool)
{
    ((struct busyness *)visitor)->score |= pool->slices || pool->waiters ? 2 : 0;
}

static void weigh_channel(struct ferry_visitor *visitor, const struct ferry_channel_view *channel)
{
    ((struct busyness *)visitor)->score |=
        channel->operations || channel->out_awaits[0] || channel->in_awaits[0] ? 2 : 1;
}

/* How much the actor has to do with the finding: from 0, nothing, to 3. */
static uint32_t relevance(const struct sim_actor *actor, const struct sim_blame *blame)
{
    const struct sim_world *world = actor->world;
    const struct ferry_core *core = ferry_sim_actor_core(actor);
    struct busyness busyness = {{.pool = weigh_pool, .channel = weigh_channel}, 0};

    if (!core)
        return 0;
    if (actor == blame->actor)
        return 3;
    for (int end = 0; blame->connection && end < 2; end++) {
        if (blame->ranks[end] < world->rank_count &&
            sim_serves(actor, &world->actors[blame->ranks[end]]))
            return 2;
    }
    if (!blame->everyone)
        return 0;
    ferry_core_visit(core, &busyness.visitor);
    if (world->ranks_left)
        return ferry_core_idle(core) ? 0 : 2;
    return busyness.score >= 2 ? 2 : 1;
}

static void add_cores(struct ferry_text *text, const struct sim_world *world,
                      const struct sim_blame *blame)
{
    const struct ferry_explain_focus focus = {.connection = blame->connection &&
                                                            blame->ranks[0] != blame->ranks[1],
                                              .ranks = {blame->ranks[0], blame->ranks[1]}};
    uint32_t shown = 0;

    for (uint32_t wanted = 3; wanted > 0 && (wanted > 1 || shown < 2); wanted--) {
        for (uint32_t i = 0; i < world->actor_count && shown < CORES_SHOWN; i++) {
            /* Proxies first. */
            const struct sim_actor *actor =
                &world->actors[(i + world->rank_count) % world->actor_count];
            const struct ferry_explain_subject subject = {ferry_sim_actor_core(actor),
                                                          actor->process.name, &world->namer};

            if (relevance(actor, blame) != wanted)
                continue;
            if (shown++)
                ferry_text_add(text, "\n");
            ferry_explain_core(text, &subject, &focus);
        }
    }
}

void ferry_sim_explain(struct sim_world *world, const struct sim_blame *blame)
{
    struct ferry_text *text = &world->result->explanation;

    if (world->brief)
        return;
    ferry_text_clear(text);
    add_journal(text, world);
    if (blame->everyone)
        add_waits(text, world);
    if (blame->everyone || blame->connection)
        add_cores(text, world, blame);
    else if (blame->actor && ferry_sim_actor_core(blame->actor))
        ferry_explain_core(text,
                           &(struct ferry_explain_subject){ferry_sim_actor_core(blame->actor),
                                                           blame->actor->process.name,
                                                           &world->namer},
                           NULL);
}

void ferry_sim_conclude(struct sim_world *world, struct sim_actor *actor)
{
    struct ferry_finding *finding = &world->result->finding;

    finding->message[0] = (char)toupper((unsigned char)finding->message[0]);
    for (uint32_t i = 0; i < world->actor_count; i++)
        ferry_sim_actor_count(&world->actors[i]);
    if (world->actor_count)
        ferry_sim_observe(actor ? actor : &world->actors[0], FERRY_SIM_FINDING,
                          FERRY_SIM_NO_OPERATION, finding->checker);
    siglongjmp(world->escape, 1);
}

void ferry_sim_give_up(struct sim_world *world, int error)
{
    world->error = error;
    siglongjmp(world->escape, 1);
}

void ferry_sim_find(struct sim_world *world, const struct sim_blame *blame,
                    enum ferry_finding_kind kind, const char *checker, const char *format, ...)
{
    char message[FERRY_MESSAGE_SIZE];
    struct sim_actor *actor = blame->actor;
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    /* A second finding means that looking at the broken core has failed too. */
    if (!ferry_finding_report(&world->result->finding, kind, checker, "%s", message))
        siglongjmp(world->escape, 1);
    ferry_sim_explain(world, blame);
    if (!actor && blame->connection && blame->ranks[0] < world->rank_count)
        actor = &world->actors[blame->ranks[0]];
    ferry_sim_conclude(world, actor);
}

void ferry_sim_find_overlap(struct ferry_sim_area *pool, const struct ferry_overlap_clash *clash)
{
    static const char *const checkers[] = {
        [FERRY_OVERLAP_BEING_FILLED] = "live bytes reused",
        [FERRY_OVERLAP_UNREAD] = "live bytes reused",
        [FERRY_OVERLAP_BEING_READ] = "live bytes reused",
        [FERRY_OVERLAP_NOT_STAGED] = "read of bytes not staged",
        [FERRY_OVERLAP_OUTSIDE] = "outside the pool",
    };
    struct sim_actor *actor = pool->actor;
    struct sim_world *world = actor->world;
    const struct ferry_explain_subject subject = {actor->core, actor->process.name, &world->namer};
    const bool premature = !clash->later.fills && clash->fault != FERRY_OVERLAP_OUTSIDE;
    struct ferry_text *explanation = &world->result->explanation;
    struct ferry_text text = {NULL, 0, 0, false};
    const char *words;
    size_t length;

    if (world->observer->clash)
        world->observer->clash(world->observer, pool->start, clash);
    ferry_explain_overlap(&text, &subject, pool->start, clash, world->brief);
    words = ferry_text_string(&text);
    length = strcspn(words, "\n");
    ferry_finding_report(&world->result->finding, FERRY_FINDING_OVERLAP,
                         checkers[premature ? FERRY_OVERLAP_NOT_STAGED : clash->fault], "%.*s",
                         (int)length, words);
    ferry_text_clear(explanation);
    add_journal(explanation, world);
    ferry_text_add(explanation, words + length + (words[length] != '\0'));
    ferry_text_free(&text);
    ferry_sim_conclude(world, actor);
}
