#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "sim/world.h"
#include "util/bytes.h"

#define AT_START UINT64_MAX

enum {
    SET_UP_NS = 100000,   /* Roughly how long ranks take to attach and connect. */
    IN_FLIGHT_NS = 30000, /* And an operation to complete. */
    OPERATOR_NS = 500000, /* After which an actor that lost its device is started again. */
    RANKED_OPERATIONS_MAX = 1 << 16,
};

enum kind {
    LINK_BREAK,
    CRASH,
    LOSE_CARD,
    LOSE_DEVICE,
    STOP,
};

static const char *const kind_names[] = {"link_break", "crash", "lose_card", "lose_device", "stop"};

struct sim_injection {
    struct ferry_sim_timer timer;
    enum kind kind;
    struct sim_actor *actor; /* Of a link: the rank whose operations it carries, */
    struct sim_actor *peer;  /* and the other. */
    uint64_t operation;
    uint64_t number;
    bool waiting;
    bool struck;
};

/* Which end of the channel is cut, and whether it notices, ride in the low bits of the delay. */
static bool break_link(struct sim_injection *injection)
{
    struct sim_world *world = injection->actor->world;
    const uint32_t from = injection->actor->id.number;
    const uint32_t to = injection->peer->id.number;
    struct sim_actor *end = injection->number & 2 ? injection->peer : injection->actor;
    struct sim_whereabouts where;

    if (end->role == FERRY_ROLE_FAR || (end->role == FERRY_ROLE_NEAR && end == injection->actor))
        end = sim_proxy_of(end);
    where = ferry_sim_locate_channel(end, from, to);
    if (!where.found ||
        !ferry_sim_adapter_cut(end->adapter, where.qp_number, injection->number & 1))
        return false;
    ferry_sim_journal(world, "fault: the link of rank %u -> %u breaks, at queue pair %u of %s",
                      from, to, where.qp_number, end->process.name);
    ferry_sim_observe(end, FERRY_SIM_FAULT, FERRY_SIM_NO_OPERATION, "a link breaks");
    ferry_sim_expect_link_failures(world, from, to);
    return true;
}

static void announce(struct sim_actor *actor, const char *what)
{
    ferry_sim_journal(actor->world, "fault: %s %s", actor->process.name, what);
    ferry_sim_observe(actor, FERRY_SIM_FAULT, FERRY_SIM_NO_OPERATION, what);
}

static void stop_rank(struct sim_actor *rank, uint64_t duration_ns)
{
    struct sim_world *world = rank->world;
    const uint64_t until_ns = sim_now(world) + duration_ns;
    char time[FERRY_TIME_TEXT_MAX];
    char what[2 * FERRY_TIME_TEXT_MAX];

    (void)snprintf(what, sizeof(what), "stops for %s",
                   duration_ns ? ferry_explain_time(time, duration_ns) : "good");
    announce(rank, what);
    ferry_sim_progress_trouble(world, until_ns);
    if (!duration_ns)
        ferry_sim_expect_failures(rank, FERRY_NEVER);
    else if (duration_ns > world->times.shortest_timeout_ns / 4)
        ferry_sim_expect_setup_failures(rank, until_ns); /* It loses no connection that it has. */
    ferry_sim_actor_stop(rank, duration_ns);
}

/* A link outlasts a stop that is shorter than stall_timeout. A connect need not. */
static void stop_proxy(struct sim_actor *proxy, uint64_t duration_ns)
{
    struct sim_world *world = proxy->world;
    const uint64_t until_ns = sim_now(world) + duration_ns;
    char time[FERRY_TIME_TEXT_MAX];
    char what[2 * FERRY_TIME_TEXT_MAX];

    (void)snprintf(what, sizeof(what), "stops for %s", ferry_explain_time(time, duration_ns));
    announce(proxy, what);
    ferry_sim_progress_trouble(world, until_ns);
    proxy->stopped_ns += duration_ns;
    if (proxy->stopped_ns > world->times.harmless_stop_ns)
        ferry_sim_expect_failures(proxy, until_ns);
    else if (proxy->stopped_ns > world->times.shortest_timeout_ns / 4)
        ferry_sim_expect_setup_failures(proxy, until_ns);
    ferry_sim_actor_stop(proxy, duration_ns);
}

static void operator_arrives(struct ferry_sim_timer *timer)
{
    ferry_sim_actor_recover(FERRY_CONTAINER(timer, struct sim_actor, mark_failed));
}

static void lose_device(struct sim_actor *actor)
{
    struct sim_world *world = actor->world;

    announce(actor, "loses its adapter");
    ferry_sim_expect_failures(actor, sim_now(world) + OPERATOR_NS);
    world->lost_device = true;
    ferry_sim_adapter_lose(actor->adapter);
    if (!ferry_sim_timer_pending(&actor->mark_failed)) {
        actor->mark_failed.fire = operator_arrives;
        ferry_sim_timer_set(&world->machine.scheduler, &actor->mark_failed,
                            sim_now(world) + OPERATOR_NS);
    }
}

/* Takes every rank that is attached from the card of `one`. */
static void lose_card(const struct sim_actor *one)
{
    struct sim_world *world = one->world;
    const uint32_t count = world->scenario->cluster.ranks_per_host;
    const uint32_t card = ferry_scenario_card_of(world->scenario, one->id.number);

    for (uint32_t number = one->host * count; number < (one->host + 1) * count; number++) {
        struct sim_actor *rank = &world->actors[number];

        if (!rank->bus || ferry_scenario_card_of(world->scenario, number) != card)
            continue;
        announce(rank, "loses its card");
        ferry_sim_expect_failures(rank, sim_now(world));
        ferry_sim_bus_sever(rank->bus);
    }
}

static void fire(struct ferry_sim_timer *timer)
{
    struct sim_injection *injection = FERRY_CONTAINER(timer, struct sim_injection, timer);
    struct sim_actor *actor = injection->actor;
    struct sim_world *world = actor->world;

    if (actor->state == SIM_ACTOR_GONE || actor->hung)
        return;
    ferry_sim_note(&world->machine, &actor->process, SIM_NOTED_INJECTION, injection->kind);
    injection->struck = true;
    if (injection->kind == LINK_BREAK) {
        injection->struck = break_link(injection);
    } else if (injection->kind == STOP && actor->id.proxy) {
        injection->struck = actor->state == SIM_ACTOR_UP && injection->number;
        if (injection->struck)
            stop_proxy(actor, injection->number);
    } else if (injection->kind == STOP) {
        stop_rank(actor, injection->number);
    } else if (injection->kind == CRASH) {
        announce(actor, "crashes");
        ferry_sim_expect_failures(actor, actor->id.proxy ? sim_now(world) : FERRY_NEVER);
        ferry_sim_actor_crash(actor);
    } else if (injection->kind == LOSE_CARD && actor->bus) {
        lose_card(actor);
    } else if (injection->kind == LOSE_DEVICE && actor->adapter) {
        lose_device(actor);
    } else {
        injection->struck = false;
    }
}

static void set_off(struct sim_world *world, struct sim_injection *injection)
{
    ferry_sim_timer_set(&world->machine.scheduler, &injection->timer,
                        sim_now(world) + (injection->kind == STOP ? 0 : injection->number));
}

void ferry_sim_injections_posted(struct sim_world *world, uint64_t operation)
{
    for (uint32_t i = 0; i < world->injection_count; i++) {
        struct sim_injection *injection = &world->injections[i];

        if (injection->waiting && injection->operation == operation) {
            injection->waiting = false;
            world->injections_waiting--;
            set_off(world, injection);
        }
    }
}

static void write_name(const struct sim_injection *injection, char name[FERRY_SIM_NAME_MAX])
{
    const struct ferry_sim_actor *id = &injection->actor->id;
    char who[24];
    char when[24] = "start";

    if (injection->peer)
        (void)snprintf(who, sizeof(who), "r%u-r%u", id->number, injection->peer->id.number);
    else
        (void)snprintf(who, sizeof(who), "%s%u", id->proxy ? "proxy" : "rank", id->number);
    if (injection->operation != AT_START)
        (void)snprintf(when, sizeof(when), "op%" PRIu64, injection->operation);
    (void)snprintf(name, FERRY_SIM_NAME_MAX, "%s.%s.%s", kind_names[injection->kind], who, when);
}

static uint32_t *count_of(const struct sim_injection *injection, struct ferry_struck *struck)
{
    switch (injection->kind) {
    case LINK_BREAK:
        return &struck->link_breaks;
    case CRASH:
        return injection->actor->id.proxy ? &struck->proxy_crashes : &struck->rank_crashes;
    case LOSE_CARD:
        return &struck->card_losses;
    case LOSE_DEVICE:
        return &struck->device_losses;
    default:
        if (injection->actor->id.proxy)
            return &struck->proxy_stops;
        return injection->number ? &struck->rank_stops : &struck->rank_hangs;
    }
}

void ferry_sim_injections_cancel(struct sim_world *world)
{
    char name[FERRY_SIM_NAME_MAX];

    for (uint32_t i = 0; i < world->injection_count; i++) {
        struct sim_injection *injection = &world->injections[i];

        ferry_sim_timer_cancel(&world->machine.scheduler, &injection->timer);
        *count_of(injection, &world->result->struck) += injection->struck;
        if (!injection->struck && world->observer->missed) {
            write_name(injection, name);
            world->observer->missed(world->observer, name);
        }
    }
}

static void add(struct sim_world *world, const struct sim_injection *model)
{
    struct sim_injection *injection;
    char name[FERRY_SIM_NAME_MAX];

    for (injection = world->injections; injection < world->injections + world->injection_count;
         injection++) {
        if (injection->kind == model->kind && injection->actor == model->actor &&
            injection->peer == model->peer && injection->operation == model->operation)
            return;
    }
    world->injection_count++;
    *injection = *model;
    injection->timer.fire = fire;
    injection->number = ferry_min64(injection->number, FERRY_TIMEOUT_MAX_NS);
    injection->waiting = injection->operation != AT_START;
    if (injection->waiting)
        world->injections_waiting++;
    else
        set_off(world, injection);
    if (world->observer->departure) {
        write_name(injection, name);
        world->observer->departure(world->observer, name, injection->number);
    }
}

/* Reads `word` and a number, and moves past them. */
static bool read_numbered(const char **text, const char *word, uint64_t *number)
{
    const size_t length = strlen(word);
    char *end;

    if (strncmp(*text, word, length) != 0 || (*text)[length] < '0' || (*text)[length] > '9')
        return false;
    *number = strtoull(*text + length, &end, 10);
    *text = end;
    return true;
}

static bool read_who(struct sim_world *world, const char **text, struct sim_injection *injection)
{
    uint64_t first;
    uint64_t second;

    if (injection->kind == LINK_BREAK) {
        if (!read_numbered(text, ".r", &first) || !read_numbered(text, "-r", &second) ||
            first >= world->rank_count || second >= world->rank_count)
            return false;
        injection->actor = &world->actors[first];
        injection->peer = &world->actors[second];
    } else if (read_numbered(text, ".rank", &first)) {
        injection->actor = first < world->rank_count ? &world->actors[first] : NULL;
    } else if (injection->kind != LOSE_CARD && read_numbered(text, ".proxy", &first) &&
               first < world->scenario->cluster.hosts) {
        injection->actor = world->hosts[first].proxy;
    }
    return injection->actor != NULL;
}

static void add_listed(struct sim_world *world, const struct ferry_departure *listed)
{
    const size_t length = strcspn(listed->name, ".");

    for (size_t kind = 0; kind < FERRY_COUNT_OF(kind_names); kind++) {
        struct sim_injection injection = {
            .kind = (enum kind)kind, .operation = AT_START, .number = listed->number};
        const char *rest = listed->name + length;

        if (strlen(kind_names[kind]) == length &&
            strncmp(listed->name, kind_names[kind], length) == 0 &&
            read_who(world, &rest, &injection) &&
            (strcmp(rest, ".start") == 0 ||
             (read_numbered(&rest, ".op", &injection.operation) && *rest == '\0')))
            add(world, &injection);
    }
}

/* The one whose id hashes lowest, so that taking others out of the plan does not move the fault. */
static void draw_operation(const struct sim_world *world, uint64_t salt,
                           struct ferry_operation *operation)
{
    const struct ferry_scenario *scenario = world->scenario;
    const uint64_t count = world->plan.count;
    uint64_t chosen = salt % count;
    uint64_t lowest = UINT64_MAX;

    for (uint64_t i = 0; count <= RANKED_OPERATIONS_MAX && i < count; i++) {
        const uint64_t hash =
            ferry_random_mix(salt + (scenario->listed ? scenario->operations[i].id : i));

        if (hash < lowest) {
            lowest = hash;
            chosen = i;
        }
    }
    ferry_plan_operation(&world->plan, chosen, operation);
}

/* The counts of [faults], in the order of their streams. */
enum fault_source {
    LINK_BREAKS,
    RANK_STOPS,
    RANK_HANGS,
    RANK_CRASHES,
    PROXY_CRASHES,
    CARD_LOSSES,
    DEVICE_LOSSES,
    PROXY_STOPS,
    SOURCE_COUNT,
};

/* That of the rank, or else the next host's that has one. */
static struct sim_actor *proxy_near(const struct sim_actor *rank)
{
    const struct sim_world *world = rank->world;
    const uint32_t hosts = world->scenario->cluster.hosts;
    struct sim_actor *proxy = NULL;

    for (uint32_t i = 0; !proxy && i < hosts; i++)
        proxy = world->hosts[(rank->host + i) % hosts].proxy;
    return proxy;
}

/* Most stops are too short to be noticed; the rest may outlast any timeout. */
static uint64_t draw_stop(const struct sim_world *world, struct ferry_random *random)
{
    const uint64_t longest_ns = ferry_random_below(random, 4) ? world->times.shortest_timeout_ns / 8
                                                              : world->times.aftermath_ns;
    const uint32_t halvings = ferry_random_below(random, 2) ? ferry_random_below(random, 14) : 0;

    return 1 + (ferry_random_between(random, 0, longest_ns) >> halvings);
}

/* Half of them are about as long as a link can bear, or well beyond that. */
static uint64_t draw_proxy_stop(const struct sim_world *world, struct ferry_random *random)
{
    const uint64_t harmless_ns = world->times.harmless_stop_ns;

    if (harmless_ns == FERRY_NEVER || ferry_random_below(random, 2))
        return draw_stop(world, random);
    return 1 + (ferry_random_below(random, 2) ? harmless_ns - harmless_ns / 16 : 3 * harmless_ns);
}

static void add_drawn(struct sim_world *world, enum fault_source source, uint32_t index)
{
    static const enum kind kinds[] = {LINK_BREAK, STOP,      STOP,        CRASH,
                                      CRASH,      LOSE_CARD, LOSE_DEVICE, STOP};
    struct ferry_random random =
        ferry_random_stream(world->machine.seed, SIM_STREAM_INJECTION + source, index);
    const bool early = ferry_random_below(&random, 8) == 0 && source != LINK_BREAKS;
    const bool at_target = ferry_random_below(&random, 2) != 0;
    struct sim_injection injection = {.kind = kinds[source]};
    struct ferry_operation operation;

    draw_operation(world, ferry_random_next(&random), &operation);
    injection.operation = early ? AT_START : operation.id;
    injection.number = ferry_random_below(&random, early ? SET_UP_NS : IN_FLIGHT_NS);
    injection.actor = &world->actors[at_target ? operation.to : operation.from];
    if (source == LINK_BREAKS) {
        injection.actor = &world->actors[operation.from];
        injection.peer = &world->actors[operation.to];
    } else if (source == RANK_STOPS) {
        injection.number = draw_stop(world, &random);
    } else if (source == PROXY_STOPS) {
        injection.actor = proxy_near(injection.actor);
        injection.number = draw_proxy_stop(world, &random);
    } else if (source == RANK_HANGS) {
        injection.number = 0;
    } else if (source == PROXY_CRASHES ||
               (source == DEVICE_LOSSES && injection.actor->role == FERRY_ROLE_FAR)) {
        injection.actor = proxy_near(injection.actor);
    }
    if (injection.actor)
        add(world, &injection);
}

void ferry_sim_injections_init(struct sim_world *world)
{
    const struct ferry_scenario *scenario = world->scenario;
    const struct ferry_faults *faults = &scenario->faults;
    const uint32_t counts[SOURCE_COUNT] = {
        faults->link_breaks,   faults->rank_stops,  faults->rank_hangs,    faults->rank_crashes,
        faults->proxy_crashes, faults->card_losses, faults->device_losses, faults->proxy_stops,
    };
    size_t most = 1 + (size_t)scenario->order_count;

    for (enum fault_source source = 0; source < SOURCE_COUNT; source++)
        most += counts[source];
    world->injections = ferry_sim_note_memory(world, most * sizeof(*world->injections));
    for (uint32_t i = 0; i < scenario->order_count; i++)
        add_listed(world, &scenario->order[i]);
    if (scenario->schedule.policy == FERRY_POLICY_LISTED)
        return;
    for (enum fault_source source = 0; source < SOURCE_COUNT && world->plan.count; source++) {
        for (uint32_t i = 0; i < counts[source]; i++)
            add_drawn(world, source, i);
    }
}
