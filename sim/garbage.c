/* Damage of two sorts. Any datagram may be cut short or given another version or job key, which a
 * core must treat as a loss. And a hostile actor sends garbage that may well parse: from then on it
 * is tainted, nothing about its ranks is judged, and they are soon killed. All others must be
 * unharmed. It never forges its own address, since the ranks of a job trust each other that far. */
#include "core/protocol/command.h"
#include "core/protocol/wire.h"
#include "sim/audit/format.h"
#include "sim/world.h"
#include "util/bytes.h"

#define FAR_OFFSET (UINT64_C(1) << 40)

enum {
    /* A datagram begins with a version, a type, the job key and the sender's address. */
    TYPE_AT = 1,
    KEY_AT = 2,
    KEY_SIZE = 8,
    AFTER_SENDER = KEY_AT + KEY_SIZE + (int)sizeof(struct ferry_address),

    HEADER_SIZE = 64, /* Most damage goes to the first bytes, where the fields are. */
    /* A greeting's flag, service and cookie. The rest, address and private data, names its sender.
     */
    GREETING_HEAD = 9,
    ENTRY_BYTE_FIELDS = 3, /* Kind, flags and status. */
    ENTRY_FIELDS = 6,      /* Words, from those up to the length. */
    COMMAND_HEAD = 8,      /* Type and handle; for a post, the operation, fence and flags. */
    REPORT_HANDLE_AT = 2,
    REPORT_BODY_AT = 6,
    WELCOME_DEPTHS_AT = 54,
    GRACE_NS = 400000,
};

static void make_hostile(struct sim_world *world, bool on_bus, uint32_t index)
{
    struct ferry_random random =
        ferry_random_stream(world->machine.seed, SIM_STREAM_HOSTILE, 2 * index + on_bus);
    const uint32_t first = ferry_random_below(&random, world->rank_count);

    world->machine.odds.garbage = FERRY_CERTAIN / (4U << ferry_random_below(&random, 6));
    for (uint32_t i = 0; i < world->rank_count; i++) {
        struct sim_actor *rank = &world->actors[(first + i) % world->rank_count];

        if (!on_bus && rank->role != FERRY_ROLE_HOST && ferry_random_below(&random, 6) == 0) {
            sim_proxy_of(rank)->process.hostile |= FERRY_SIM_PART_ENDPOINT;
            return;
        }
        if (!on_bus) {
            (rank->role == FERRY_ROLE_FAR ? sim_proxy_of(rank) : rank)->process.hostile |=
                FERRY_SIM_PART_ADAPTER;
            return;
        }
        if (rank->role != FERRY_ROLE_HOST) {
            rank->process.hostile |= FERRY_SIM_PART_ENDPOINT;
            return;
        }
    }
}

void ferry_sim_garbage_init(struct sim_world *world)
{
    for (uint32_t i = 0; i < world->scenario->faults.garbage_ranks; i++)
        make_hostile(world, true, i);
    for (uint32_t i = 0; i < world->scenario->faults.garbage_peers; i++)
        make_hostile(world, false, i);
    /* Else nearly all of it would hit the set-up, and end the run there. */
    if (ferry_random_mix(world->machine.seed) >> 63) {
        world->late_garbage = world->machine.odds.garbage;
        world->machine.odds.garbage = 0;
    }
}

static void kill_rank(struct ferry_sim_timer *timer)
{
    struct sim_actor *rank = FERRY_CONTAINER(timer, struct sim_actor, mark_failed);

    ferry_sim_journal(rank->world, "%s, which garbage has touched, is killed", rank->process.name);
    ferry_sim_progress_trouble(rank->world, sim_now(rank->world));
    ferry_sim_actor_crash(rank);
}

static void taint_rank(struct sim_actor *rank)
{
    struct sim_world *world = rank->world;

    if (rank->tainted || rank->state == SIM_ACTOR_GONE)
        return;
    rank->tainted = true;
    ferry_sim_expect_failures(rank, FERRY_NEVER);
    for (uint32_t peer = 0; peer < world->rank_count; peer++) {
        if (peer != rank->id.number)
            ferry_team_distrust(world->team, rank->id.number, peer);
    }
    rank->mark_failed.fire = kill_rank;
    ferry_sim_timer_set(&world->machine.scheduler, &rank->mark_failed, sim_now(world) + GRACE_NS);
}

static void taint(struct sim_actor *actor)
{
    struct sim_world *world = actor->world;

    if (actor->tainted)
        return;
    ferry_sim_observe(actor, FERRY_SIM_FAULT, FERRY_SIM_NO_OPERATION, "sends garbage");
    for (uint32_t i = 0; i < world->actor_count; i++) {
        struct sim_actor *other = &world->actors[i];

        if (!world->garbage)
            ferry_sim_pools_each(other, ferry_overlap_relax);
        if (!other->id.proxy && sim_serves(actor, other))
            taint_rank(other);
    }
    actor->tainted = true;
    world->garbage = true;
}

/* Near misses find more than noise does. */
static uint32_t spoil_word(struct ferry_random *random, uint32_t word)
{
    switch (ferry_random_below(random, 6)) {
    case 0:
        return word + 1;
    case 1:
        return word - 1;
    case 2:
        return word ? 0 : UINT32_MAX;
    case 3:
        return (word & ~UINT32_C(0xff)) | ferry_random_below(random, 16);
    case 4:
        return word ^ UINT32_C(1) << ferry_random_below(random, 32);
    default:
        return word + (2U << ferry_random_below(random, 12));
    }
}

static void spoil_bytes(struct ferry_random *random, uint8_t *bytes, uint32_t length)
{
    const uint32_t reach =
        ferry_random_below(random, 2) ? ferry_min32(length, HEADER_SIZE / 2) : length;
    const uint32_t at = ferry_random_below(random, ferry_min32(reach, 3 * HEADER_SIZE));
    const uint32_t count = ferry_min32(length - at, sizeof(uint32_t));
    uint8_t word[sizeof(uint32_t)] = {0};

    memcpy(word, bytes + at, count);
    ferry_store32(word, spoil_word(random, ferry_load32(word)));
    memcpy(bytes + at, word, count);
}

/* Mostly one of its counts, by a little. */
static uint32_t spoil_immediate(struct ferry_random *random, uint32_t immediate)
{
    static const uint32_t shifts[] = {0, FERRY_IMMEDIATE_TAIL_SHIFT, FERRY_IMMEDIATE_GRANT_SHIFT,
                                      FERRY_IMMEDIATE_REQUEST_SHIFT};
    const uint32_t way = ferry_random_below(random, 6);

    if (way < 4)
        return immediate + ((1 + ferry_random_below(random, 1U << ferry_random_below(random, 4)))
                            << shifts[way]);
    if (way == 4)
        return immediate & ~((uint32_t)FERRY_IMMEDIATE_COUNT_MAX << FERRY_IMMEDIATE_GRANT_SHIFT);
    return spoil_word(random, immediate);
}

/* Kinds, flags and counts are single bytes, which mean something only when small. */
static void spoil_byte(struct ferry_random *random, uint8_t *bytes, uint32_t length)
{
    const uint32_t at = ferry_random_below(random, length);

    bytes[at] = (uint8_t)ferry_random_below(random, 16);
}

/* One field and no other, so that the checks before its own are passed. */
static void spoil_entry_field(struct ferry_random *random, uint8_t *bytes)
{
    uint8_t *field = bytes + sizeof(uint32_t) * ferry_random_below(random, ENTRY_FIELDS);

    if (field == bytes || ferry_random_below(random, 4) == 0)
        spoil_byte(random, bytes, ENTRY_BYTE_FIELDS);
    else
        ferry_store32(field, spoil_word(random, ferry_load32(field)));
}

/* A rank may write anywhere in a region whose key it holds, so garbage that merely moves a write
 * within the region would harm others with no fault of the core's. It is moved out of bounds. */
static bool moves_within_rights(uint64_t offset, uint32_t total, uint64_t old_offset,
                                uint32_t old_total)
{
    return offset < FAR_OFFSET && !ferry_within(offset - old_offset, total, old_total);
}

static void spoil_entry(struct ferry_random *random, uint8_t *bytes)
{
    struct ferry_entry before;
    struct ferry_entry entry;

    ferry_entry_decode(bytes, &before);
    if (ferry_random_below(random, 3))
        spoil_entry_field(random, bytes);
    else
        spoil_bytes(random, bytes, FERRY_ENTRY_HEADER_SIZE);
    if (!ferry_entry_decode(bytes, &entry))
        return;
    if (ferry_entry_is_atomic(entry.kind) ||
        (entry.kind == FERRY_ENTRY_WRITE &&
         (before.kind != entry.kind ||
          moves_within_rights(entry.offset, entry.total, before.offset, before.total)))) {
        entry.offset |= FAR_OFFSET;
        ferry_entry_encode(&entry, bytes);
    }
}

static uint32_t before_name(uint32_t length, const struct ferry_blob *greeting)
{
    return length - (ferry_max32(greeting->length, GREETING_HEAD) - GREETING_HEAD);
}

static void spoil_command(struct ferry_random *random, uint8_t *bytes, uint32_t length)
{
    uint8_t encoded[FERRY_BUS_MESSAGE_MAX];
    struct ferry_command before = {0};
    struct ferry_command command;

    ferry_command_decode(bytes, length, &before);
    if (ferry_random_below(random, 4) == 0)
        spoil_byte(random, bytes, ferry_min32(length, COMMAND_HEAD));
    else if (before.type == FERRY_COMMAND_CONNECT)
        spoil_bytes(random, bytes, before_name(length, &before.payload));
    else
        spoil_bytes(random, bytes, length);
    if (!ferry_command_decode(bytes, length, &command) || command.type != FERRY_COMMAND_POST ||
        !ferry_op_has_key(command.op) || command.op == FERRY_OP_READ)
        return;
    if (ferry_op_is_atomic(command.op) || command.op != before.op ||
        moves_within_rights(command.offset, command.total, before.offset, before.total)) {
        command.offset |= FAR_OFFSET;
        memcpy(bytes, encoded, ferry_min32(length, ferry_command_encode(&command, encoded)));
    }
}

/* A third of all damage puts one field just outside its limits, so that only one check can tell. */
static bool overstep(enum ferry_sim_action action, uint32_t number, uint8_t *bytes, uint32_t length)
{
    struct ferry_random random = {~(uint64_t)number};
    struct audit_datagram datagram;
    struct audit_command command;
    struct audit_entry entry;
    struct audit_reader reader;

    if (ferry_random_below(&random, 3))
        return false;
    if (action == FERRY_SIM_DO_DATAGRAM)
        return audit_read_datagram(&reader, bytes, length, &datagram) &&
               audit_overstep(&reader, &random, bytes);
    if (action == FERRY_SIM_DO_COMMAND)
        return audit_read_command(&reader, bytes, length, &command) &&
               audit_overstep(&reader, &random, bytes);
    return length >= FERRY_ENTRY_HEADER_SIZE && audit_read_entry(&reader, bytes, &entry) &&
           audit_overstep(&reader, &random, bytes);
}

/* A rank has to believe its proxy, so a report is spoilt only in ways that it can tell. It must
 * then leave: to go on would be to wait for ever for what the report said. */
static uint32_t spoil_report(struct ferry_random *random, uint8_t *bytes, uint32_t length)
{
    const uint32_t unheard_of = UINT32_C(1) << (20 + ferry_random_below(random, 4));
    struct audit_report report;
    struct audit_reader reader;

    audit_read_report(&reader, bytes, length, &report);
    switch (ferry_random_below(random, 4)) {
    case 0:
        return 1 + ferry_random_below(random, length - 1);
    case 1:
        audit_overstep(&reader, random, bytes);
        return length;
    default:
        if (report.type == FERRY_REPORT_REQUEST)
            return length - 1;
        if (report.type == FERRY_REPORT_WELCOME)
            ferry_store32(bytes + WELCOME_DEPTHS_AT + 4 * ferry_random_below(random, 2),
                          unheard_of * 2);
        else if (report.type == FERRY_REPORT_DONE && ferry_random_below(random, 4))
            ferry_store32(bytes + REPORT_BODY_AT + 4 * ferry_random_below(random, 2), unheard_of);
        else
            ferry_store32(bytes + REPORT_HANDLE_AT, report.handle ^ unheard_of >> 6);
        return length;
    }
}

static uint32_t damage_datagram(struct ferry_random *random, uint8_t *bytes, uint32_t length)
{
    const uint8_t flip = (uint8_t)(1 + ferry_random_below(random, UINT8_MAX));

    switch (length < AFTER_SENDER ? 0 : ferry_random_below(random, 3)) {
    case 0:
        return ferry_random_below(random, length);
    case 1:
        bytes[0] ^= flip;
        return length;
    default:
        bytes[KEY_AT + ferry_random_below(random, KEY_SIZE)] ^= flip;
        return length;
    }
}

uint32_t ferry_sim_garble(struct ferry_sim_process *process, enum ferry_sim_action action,
                          uint32_t number, uint8_t *bytes, uint32_t length, uint32_t *immediate)
{
    struct sim_actor *actor = sim_actor_of(process);
    struct ferry_random random = {number};
    const uint32_t choice = ferry_random_below(&random, 8);

    if (action == FERRY_SIM_DO_EVENT) {
        ferry_sim_journal(actor->world, "fault: a report to %s is garbled", process->name);
        ferry_sim_expect_failures(actor, ferry_max64(sim_now(actor->world), actor->resume_ns));
        return spoil_report(&random, bytes, length);
    }
    if (action == FERRY_SIM_DO_DATAGRAM && (number % 2 == 0 || length <= AFTER_SENDER)) {
        ferry_sim_progress_trouble(actor->world, sim_now(actor->world));
        return overstep(action, number, bytes, length) ? length
                                                       : damage_datagram(&random, bytes, length);
    }
    ferry_sim_journal(actor->world, "fault: %s garbles a %s", process->name,
                      action == FERRY_SIM_DO_WORK ? "ring entry or an immediate"
                                                  : ferry_sim_action_word(action));
    taint(actor);
    ferry_sim_progress_trouble(actor->world, sim_now(actor->world));
    if (overstep(action, number, bytes, length))
        return length;
    if (immediate && (length < FERRY_ENTRY_HEADER_SIZE || choice < 2))
        *immediate = spoil_immediate(&random, *immediate);
    else if (action == FERRY_SIM_DO_COMMAND && choice == 0)
        return ferry_random_below(&random, 2) ? ferry_random_below(&random, length) : 0;
    else if (action == FERRY_SIM_DO_DATAGRAM && choice == 0)
        bytes[TYPE_AT] = (uint8_t)ferry_random_below(&random, 16);
    else if (action == FERRY_SIM_DO_DATAGRAM)
        spoil_bytes(&random, bytes + AFTER_SENDER, length - AFTER_SENDER);
    else if (action == FERRY_SIM_DO_COMMAND)
        spoil_command(&random, bytes, length);
    else
        spoil_entry(&random, bytes);
    return length;
}
