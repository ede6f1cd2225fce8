#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/bytes.h"
#include "os/memory.h"
#include "sim/world.h"

#define AT_START UINT64_MAX

enum {
    SET_UP_NS = 100000,   /* Roughly how long ranks take to attach and connect. */
    IN_FLIGHT_NS = 30000, /* And an operation to complete. */
    OPERATOR_NS = 500000, /* After which a party that lost its device is started again. */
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

struct sim_strike {
    struct ferry_sim_timer timer;
    enum kind kind;
    struct sim_party *party; /* Of a link: the rank whose operations it carries, */
    struct sim_party *peer;  /* and the other. */
    uint64_t operation;
    uint64_t number;
    bool waiting;
};

/* Which end of the channel is cut, and whether it notices, ride in the low bits of the delay. */
static void break_link(struct sim_strike *strike)
{
    struct sim_world *world = strike->party->world;
    const uint32_t from = strike->party->id.number;
    const uint32_t to = strike->peer->id.number;
    struct sim_party *end = strike->number & 2 ? strike->peer : strike->party;
    struct sim_whereabouts where;

    if (end->role == FERRY_ROLE_FAR || (end->role == FERRY_ROLE_NEAR && end == strike->party))
        end = sim_proxy_of(end);
    where = ferry_sim_locate_channel(end, from, to);
    if (!where.found || !ferry_sim_adapter_cut(end->adapter, where.qp_number, strike->number & 1))
        return;
    ferry_sim_journal(world, "fault: the link of rank %u -> %u breaks, at queue pair %u of %s",
                      from, to, where.qp_number, end->process.name);
    ferry_sim_observe(end, FERRY_SIM_FAULT, FERRY_SIM_NO_OPERATION, "a link breaks");
    ferry_sim_excuse_link(world, from, to);
}

static void announce(struct sim_party *party, const char *what)
{
    ferry_sim_journal(party->world, "fault: %s %s", party->process.name, what);
    ferry_sim_observe(party, FERRY_SIM_FAULT, FERRY_SIM_NO_OPERATION, what);
}

static void stop_rank(struct sim_party *rank, uint64_t duration_ns)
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
        ferry_sim_excuse(rank, FERRY_NEVER);
    else if (duration_ns > world->times.shortest_timeout_ns / 4)
        ferry_sim_excuse(rank, until_ns);
    ferry_sim_party_stop(rank, duration_ns);
}

static void operator_arrives(struct ferry_sim_timer *timer)
{
    ferry_sim_party_recover(FERRY_CONTAINER(timer, struct sim_party, doom));
}

static void lose_device(struct sim_party *party)
{
    struct sim_world *world = party->world;

    announce(party, "loses its adapter");
    ferry_sim_excuse(party, sim_now(world) + OPERATOR_NS);
    ferry_sim_adapter_lose(party->adapter);
    if (!ferry_sim_timer_pending(&party->doom)) {
        party->doom.fire = operator_arrives;
        ferry_sim_timer_set(&world->machine.scheduler, &party->doom, sim_now(world) + OPERATOR_NS);
    }
}

static void fire(struct ferry_sim_timer *timer)
{
    struct sim_strike *strike = FERRY_CONTAINER(timer, struct sim_strike, timer);
    struct sim_party *party = strike->party;
    struct sim_world *world = party->world;

    if (party->state == SIM_PARTY_GONE || party->hung)
        return;
    ferry_sim_note(&world->machine, &party->process, SIM_NOTED_STRIKE, strike->kind);
    if (strike->kind == LINK_BREAK) {
        break_link(strike);
    } else if (strike->kind == STOP) {
        stop_rank(party, strike->number);
    } else if (strike->kind == CRASH) {
        announce(party, "crashes");
        ferry_sim_excuse(party, party->id.proxy ? sim_now(world) : FERRY_NEVER);
        ferry_sim_party_crash(party);
    } else if (strike->kind == LOSE_CARD && party->bus) {
        announce(party, "loses its card");
        ferry_sim_excuse(party, sim_now(world));
        ferry_sim_bus_sever(party->bus);
    } else if (strike->kind == LOSE_DEVICE && party->adapter) {
        lose_device(party);
    }
}

static void set_off(struct sim_world *world, struct sim_strike *strike)
{
    ferry_sim_timer_set(&world->machine.scheduler, &strike->timer,
                        sim_now(world) + (strike->kind == STOP ? 0 : strike->number));
}

void ferry_sim_strikes_posted(struct sim_world *world, uint64_t operation)
{
    for (uint32_t i = 0; i < world->strike_count; i++) {
        struct sim_strike *strike = &world->strikes[i];

        if (strike->waiting && strike->operation == operation) {
            strike->waiting = false;
            world->strikes_waiting--;
            set_off(world, strike);
        }
    }
}

void ferry_sim_strikes_cancel(struct sim_world *world)
{
    for (uint32_t i = 0; i < world->strike_count; i++)
        ferry_sim_timer_cancel(&world->machine.scheduler, &world->strikes[i].timer);
}

static void write_name(const struct sim_strike *strike, char name[FERRY_SIM_NAME_MAX])
{
    const struct ferry_sim_party *id = &strike->party->id;
    char who[24];
    char when[24] = "start";

    if (strike->peer)
        (void)snprintf(who, sizeof(who), "r%u-r%u", id->number, strike->peer->id.number);
    else
        (void)snprintf(who, sizeof(who), "%s%u", id->proxy ? "proxy" : "rank", id->number);
    if (strike->operation != AT_START)
        (void)snprintf(when, sizeof(when), "op%" PRIu64, strike->operation);
    (void)snprintf(name, FERRY_SIM_NAME_MAX, "%s.%s.%s", kind_names[strike->kind], who, when);
}

static void add(struct sim_world *world, const struct sim_strike *model)
{
    struct sim_strike *strike;
    char name[FERRY_SIM_NAME_MAX];

    for (strike = world->strikes; strike < world->strikes + world->strike_count; strike++) {
        if (strike->kind == model->kind && strike->party == model->party &&
            strike->peer == model->peer && strike->operation == model->operation)
            return;
    }
    world->strike_count++;
    *strike = *model;
    strike->timer.fire = fire;
    strike->number = ferry_min64(strike->number, FERRY_TIMEOUT_MAX_NS);
    strike->waiting = strike->operation != AT_START;
    if (strike->waiting)
        world->strikes_waiting++;
    else
        set_off(world, strike);
    if (world->observer->departure) {
        write_name(strike, name);
        world->observer->departure(world->observer, name, strike->number);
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

static bool read_who(struct sim_world *world, const char **text, struct sim_strike *strike)
{
    uint64_t first;
    uint64_t second;

    if (strike->kind == LINK_BREAK) {
        if (!read_numbered(text, ".r", &first) || !read_numbered(text, "-r", &second) ||
            first >= world->rank_count || second >= world->rank_count)
            return false;
        strike->party = &world->parties[first];
        strike->peer = &world->parties[second];
    } else if (read_numbered(text, ".rank", &first)) {
        strike->party = first < world->rank_count ? &world->parties[first] : NULL;
    } else if ((strike->kind == CRASH || strike->kind == LOSE_DEVICE) &&
               read_numbered(text, ".proxy", &first) && first < world->scenario->cluster.hosts) {
        strike->party = world->hosts[first].proxy;
    }
    return strike->party != NULL;
}

static void add_listed(struct sim_world *world, const struct ferry_departure *listed)
{
    const size_t length = strcspn(listed->name, ".");

    for (size_t kind = 0; kind < FERRY_COUNT_OF(kind_names); kind++) {
        struct sim_strike strike = {
            .kind = (enum kind)kind, .operation = AT_START, .number = listed->number};
        const char *rest = listed->name + length;

        if (strlen(kind_names[kind]) == length &&
            strncmp(listed->name, kind_names[kind], length) == 0 &&
            read_who(world, &rest, &strike) &&
            (strcmp(rest, ".start") == 0 ||
             (read_numbered(&rest, ".op", &strike.operation) && *rest == '\0')))
            add(world, &strike);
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
enum source {
    LINK_BREAKS,
    RANK_STOPS,
    RANK_HANGS,
    RANK_CRASHES,
    PROXY_CRASHES,
    CARD_LOSSES,
    DEVICE_LOSSES,
    SOURCE_COUNT,
};

/* That of the rank, or else the next host's that has one. */
static struct sim_party *proxy_near(const struct sim_party *rank)
{
    const struct sim_world *world = rank->world;
    const uint32_t hosts = world->scenario->cluster.hosts;
    struct sim_party *proxy = NULL;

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

static void add_drawn(struct sim_world *world, enum source source, uint32_t index)
{
    static const enum kind kinds[] = {LINK_BREAK, STOP, STOP, CRASH, CRASH, LOSE_CARD, LOSE_DEVICE};
    struct ferry_random random =
        ferry_random_stream(world->machine.seed, SIM_STREAM_STRIKE + source, index);
    const bool early = ferry_random_below(&random, 8) == 0 && source != LINK_BREAKS;
    const bool at_target = ferry_random_below(&random, 2) != 0;
    struct sim_strike strike = {.kind = kinds[source]};
    struct ferry_operation operation;

    draw_operation(world, ferry_random_next(&random), &operation);
    strike.operation = early ? AT_START : operation.id;
    strike.number = ferry_random_below(&random, early ? SET_UP_NS : IN_FLIGHT_NS);
    strike.party = &world->parties[at_target ? operation.to : operation.from];
    if (source == LINK_BREAKS) {
        strike.party = &world->parties[operation.from];
        strike.peer = &world->parties[operation.to];
    } else if (source == RANK_STOPS) {
        strike.number = draw_stop(world, &random);
    } else if (source == RANK_HANGS) {
        strike.number = 0;
    } else if (source == PROXY_CRASHES ||
               (source == DEVICE_LOSSES && strike.party->role == FERRY_ROLE_FAR)) {
        strike.party = proxy_near(strike.party);
    }
    if (strike.party)
        add(world, &strike);
}

void ferry_sim_strikes_init(struct sim_world *world)
{
    const struct ferry_scenario *scenario = world->scenario;
    const struct ferry_faults *faults = &scenario->faults;
    const uint32_t counts[SOURCE_COUNT] = {
        faults->link_breaks,   faults->rank_stops,  faults->rank_hangs,    faults->rank_crashes,
        faults->proxy_crashes, faults->card_losses, faults->device_losses,
    };
    size_t most = 1 + (size_t)scenario->order_count;

    for (enum source source = 0; source < SOURCE_COUNT; source++)
        most += counts[source];
    world->strikes = ferry_sim_note_memory(world, most * sizeof(*world->strikes));
    if (scenario->schedule.policy == FERRY_POLICY_LISTED) {
        for (uint32_t i = 0; i < scenario->order_count; i++)
            add_listed(world, &scenario->order[i]);
        return;
    }
    for (enum source source = 0; source < SOURCE_COUNT && world->plan.count; source++) {
        for (uint32_t i = 0; i < counts[source]; i++)
            add_drawn(world, source, i);
    }
}
