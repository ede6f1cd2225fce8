#include <errno.h>
#include <string.h>

#include "sim/world.h"

enum {
    FAILED_CALLS_MIN = 8, /* Failures stop after this many and two for each rank, so set-up ends. */
};

static bool name_operation(const struct ferry_operation_namer *namer, uint64_t from, uint64_t to,
                           uint32_t index, uint32_t *id)
{
    const struct sim_world *world = FERRY_CONTAINER(namer, const struct sim_world, namer);

    for (uint64_t age = 1; age <= world->post_count && age - 1 <= world->post_mask; age++) {
        const struct sim_post *post = &world->posts[(world->post_count - age) & world->post_mask];

        if (post->sequence == index && post->from == from && post->to == to) {
            *id = post->id;
            return true;
        }
    }
    return false;
}

static struct ferry_sim_place place_of(const struct ferry_sim_end *end, uint32_t *operation)
{
    struct ferry_sim_place place = {sim_actor_of(end->process)->id, false, false, 0};

    if (end->area) {
        const struct sim_whereabouts where = ferry_sim_locate_bytes(end);

        place.pooled = true;
        place.inbound = where.inbound;
        place.offset = (uint64_t)(end->bytes - end->area->start);
        if (where.operation != FERRY_SIM_NO_OPERATION)
            *operation = where.operation;
    }
    return place;
}

static void moved(struct ferry_sim_machine *machine, const struct ferry_sim_copy *copy)
{
    static const enum ferry_sim_transfer_kind kinds[] = {
        [FERRY_SIM_COPY_FETCH] = FERRY_SIM_FETCH,
        [FERRY_SIM_COPY_DELIVER] = FERRY_SIM_DELIVER,
        [FERRY_SIM_COPY_WRITE] = FERRY_SIM_WRITE,
        [FERRY_SIM_COPY_READ] = FERRY_SIM_READ,
        [FERRY_SIM_COPY_DATAGRAM] = FERRY_SIM_DATAGRAM,
        [FERRY_SIM_COPY_MESSAGE] = FERRY_SIM_MESSAGE,
    };
    struct ferry_sim_observer *observer = sim_world_of(machine)->observer;
    const bool inward = copy->kind == FERRY_SIM_COPY_FETCH || copy->kind == FERRY_SIM_COPY_READ;
    struct ferry_sim_transfer transfer = {
        .kind = kinds[copy->kind],
        .posted_ns = copy->posted_ns,
        .ended_ns = ferry_sim_now(machine),
        .length = copy->length,
        .operation = FERRY_SIM_NO_OPERATION,
        .immediate = copy->kind == FERRY_SIM_COPY_WRITE && copy->immediate,
    };

    transfer.from = place_of(inward ? &copy->remote : &copy->local, &transfer.operation);
    transfer.to = place_of(inward ? &copy->local : &copy->remote, &transfer.operation);
    observer->transfer(observer, &transfer);
}

static struct sim_blame blame_qp(struct sim_actor *actor, uint32_t qp_number)
{
    const struct sim_whereabouts where = ferry_sim_locate_qp(actor, qp_number);
    const struct sim_blame blame = {actor, where.found, {where.from, where.to}, false};

    return blame;
}

static void misuse(struct ferry_sim_machine *machine, struct ferry_sim_process *process,
                   const char *rule, const char *message)
{
    const struct sim_blame blame = {sim_actor_of(process), false, {0, 0}, false};

    ferry_sim_find(sim_world_of(machine), &blame, FERRY_FINDING_MISUSE, rule, "%s %s.",
                   process->name, message);
}

static void exhausted(struct ferry_sim_machine *machine)
{
    ferry_sim_give_up(sim_world_of(machine), -ENOMEM);
}

static void call_failed(struct sim_actor *actor, const char *call)
{
    struct sim_world *world = actor->world;

    ferry_sim_journal(world, "fault: a call to %s fails in %s", call, actor->process.name);
    ferry_sim_observe(actor, FERRY_SIM_FAULT, FERRY_SIM_NO_OPERATION, "a call fails");
    world->failed_allocation |= strcmp(call, ferry_sim_action_word(FERRY_SIM_DO_ALLOCATE)) == 0;
    ferry_sim_expect_after_failed_call(actor,
                                       strcmp(call, ferry_sim_action_word(FERRY_SIM_DO_QP)) == 0);
    if (++world->failed_calls == FAILED_CALLS_MIN + 2 * world->rank_count) {
        world->machine.odds.allocation_failure = 0;
        world->machine.odds.device_failure = 0;
    }
}

/* Those that are findings, unless garbage accounts for them. */
static void judge_incident(struct sim_world *world, const struct ferry_sim_incident_report *report)
{
    struct sim_actor *actor = sim_actor_of(report->process);
    const struct sim_blame on_bus = {actor, false, {0, 0}, false};
    const struct sim_blame on_qp = blame_qp(actor, report->qp_number);
    const char *name = report->process->name;
    const char *other = report->other ? report->other->name : "nobody";

    switch (report->incident) {
    case FERRY_SIM_NOT_READY:
        ferry_sim_find(world, &on_qp, FERRY_FINDING_MISUSE, "receiver not ready",
                       "Credits are on, yet an immediate from %s found no receive in the shared "
                       "queue of %s, on its queue pair %u.",
                       other, name, report->qp_number);
    case FERRY_SIM_TOO_MANY_READS:
        ferry_sim_find(
            world, &on_qp, FERRY_FINDING_MISUSE, "read limit",
            "%s has more RDMA reads pending on queue pair %u than max_reads, which is %u.", name,
            report->qp_number, actor->config->max_reads);
    case FERRY_SIM_PATH_MISMATCH:
        ferry_sim_find(world, &on_qp, FERRY_FINDING_MISUSE, "path mismatch",
                       "%s connected queue pair %u to %s, but the two ends differ in MTU or read "
                       "limit, or are not a passive end followed by an active one.",
                       name, report->qp_number, other);
    case FERRY_SIM_PEER_NOT_READY:
        ferry_sim_find(world, &on_qp, FERRY_FINDING_MISUSE, "peer not connected",
                       "%s posted to queue pair %u before %s had connected the other end.", name,
                       report->qp_number, other);
    case FERRY_SIM_OUTSIDE_WINDOW:
        ferry_sim_find(
            world, &on_bus, FERRY_FINDING_MISUSE, "outside the windows",
            "A bus %s between %s and %s names bytes that no window holds, or that it may "
            "not write.",
            report->call, name, other);
    default:
        ferry_sim_find(world, &on_bus, FERRY_FINDING_CORRUPTION, "beyond a region",
                       "A bus %s between %s and %s reaches bytes that share a page with a region "
                       "or pool but are no part of it.",
                       report->call, name, other);
    }
}

static bool incident(struct ferry_sim_machine *machine,
                     const struct ferry_sim_incident_report *report)
{
    struct sim_world *world = sim_world_of(machine);
    struct sim_actor *actor = sim_actor_of(report->process);

    switch (report->incident) {
    case FERRY_SIM_CALL_FAILED:
        call_failed(actor, report->call);
        return true;
    case FERRY_SIM_QP_FAILING:
        ferry_sim_pools_each(actor, ferry_overlap_forgive);
        return true;
    case FERRY_SIM_TOO_MANY_READS:
        judge_incident(world, report);
        break;
    case FERRY_SIM_DATAGRAM_DROPPED:
        break;
    case FERRY_SIM_REMOTE_ACCESS:
        ferry_sim_journal(world, "%s, queue pair %u: %s refuses a key, range or right",
                          actor->process.name, report->qp_number, report->other->name);
        break;
    case FERRY_SIM_UNREACHABLE:
        ferry_sim_journal(world, "%s, queue pair %u: retries run out", actor->process.name,
                          report->qp_number);
        break;
    case FERRY_SIM_NOT_READY:
        if (world->times.credits && !world->garbage)
            judge_incident(world, report);
        /* Without credits, running out of retries is how a connection is meant to fail. */
        if (sim_actor_of(report->other)->config->rnr_retries != FERRY_RETRY_FOREVER)
            ferry_sim_expect_failures(actor, sim_now(world));
        break;
    default:
        if (!actor->tainted && !sim_actor_of(report->other)->tainted)
            judge_incident(world, report);
        return false;
    }
    ferry_sim_progress_trouble(world, sim_now(world));
    return true;
}

static void decide(struct ferry_sim_machine *machine, const struct ferry_sim_subject *subject,
                   struct ferry_sim_decision *decision)
{
    ferry_sim_order_decide(sim_world_of(machine), subject, decision);
}

static struct sim_world *world_of_owner(struct ferry_team_owner *owner)
{
    return FERRY_CONTAINER(owner, struct sim_world, owner);
}

static void wake_rank(struct ferry_team_owner *owner, uint32_t rank)
{
    ferry_sim_actor_wake(&world_of_owner(owner)->actors[rank]);
}

static void violate(struct ferry_team_owner *owner, const struct ferry_violation *violation)
{
    struct sim_world *world = world_of_owner(owner);
    const struct sim_blame blame = {NULL, true, {violation->rank, violation->peer}, false};

    if (!world->actors[violation->rank].tainted)
        ferry_sim_find(world, &blame,
                       violation->corruption ? FERRY_FINDING_CORRUPTION : FERRY_FINDING_COMPLETION,
                       violation->checker, "%s", violation->message);
}

static bool expected(struct ferry_team_owner *owner, const struct ferry_violation *violation)
{
    return ferry_sim_failure_expected(world_of_owner(owner), violation);
}

static __attribute__((noinline)) void pass_on(struct sim_world *world,
                                              enum ferry_workload_event event,
                                              const struct ferry_operation *operation,
                                              enum ferry_status status)
{
    struct sim_actor *rank = &world->actors[operation->from];

    if (event == FERRY_WORKLOAD_POSTED) {
        ferry_sim_injections_posted(world, operation->id);
        ferry_sim_observe(rank, FERRY_SIM_POSTED, (uint32_t)operation->id,
                          ferry_op_name(operation->op));
    } else if (event == FERRY_WORKLOAD_COMPLETED) {
        ferry_sim_observe(rank, FERRY_SIM_COMPLETED, (uint32_t)operation->id,
                          ferry_status_text(status));
    }
}

static void observe_workload(struct ferry_team_owner *owner, enum ferry_workload_event event,
                             const struct ferry_operation *operation, uint32_t sequence,
                             enum ferry_status status)
{
    struct sim_world *world = world_of_owner(owner);
    const uint32_t id = (uint32_t)operation->id;

    if (event == FERRY_WORKLOAD_POSTED) {
        const struct sim_post post = {id, sequence, operation->from, operation->to};

        if (!world->first_post_ns)
            world->first_post_ns = sim_now(world);
        if (operation->op != FERRY_OP_MESSAGE_SEND)
            world->posts[world->post_count++ & world->post_mask] = post;
    } else if (event == FERRY_WORKLOAD_COMPLETED) {
        if (!world->last_completion_ns)
            world->machine.odds.garbage |= world->late_garbage;
        world->last_completion_ns = sim_now(world);
    }
    if (world->injections_waiting || world->observer->event)
        pass_on(world, event, operation, status);
    /* The id says which ranks it concerns. */
    ferry_sim_note(&world->machine, &world->actors->process,
                   (uint8_t)(SIM_NOTED_OPERATION + event + 4 * status), id);
}

static void expect_timeout(struct ferry_team_owner *owner, uint64_t after_ns)
{
    struct sim_world *world = world_of_owner(owner);

    ferry_sim_progress_trouble(world, sim_now(world) + after_ns);
}

void ferry_sim_watch_init(struct sim_world *world, struct ferry_sim_watcher *watcher)
{
    const struct ferry_team_owner owner = {wake_rank, violate, expected, observe_workload,
                                           expect_timeout};

    memset(watcher, 0, sizeof(*watcher));
    watcher->misuse = misuse;
    watcher->exhausted = exhausted;
    watcher->incident = incident;
    watcher->garble = ferry_sim_garble;
    watcher->area = ferry_sim_pool_at;
    watcher->begin = ferry_sim_pool_begin;
    watcher->touch = ferry_sim_pool_touch;
    watcher->end = ferry_sim_pool_end;
    if (world->observer->transfer)
        watcher->moved = moved;
    if (world->observer->departure || world->scenario->order_count)
        watcher->decide = decide;
    world->owner = owner;
    world->namer.name = name_operation;
}
