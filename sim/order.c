#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "os/memory.h"
#include "sim/world.h"

/* A name: a subject's without its number, with how many it has had; or with it, and its decision.
 */
struct entry {
    struct entry *next;
    uint32_t count;
    struct ferry_sim_decision decision;
    char name[FERRY_SIM_NAME_MAX];
};

struct sim_order {
    bool listed;
    uint32_t count;
    uint32_t bucket_count;
    struct entry **buckets;
};

static const struct {
    const char *name;
    size_t offset;
} departures[] = {
#define X(name) {#name, offsetof(struct ferry_sim_decision, name)},
    FERRY_SIM_DEPARTURES(X)
#undef X
};

static uint32_t *field(struct ferry_sim_decision *decision, size_t departure)
{
    return (uint32_t *)(void *)((char *)decision + departures[departure].offset);
}

static struct entry **bucket_of(const struct sim_order *order, const char *name)
{
    return &order->buckets[XXH64(name, strlen(name), 0) & (order->bucket_count - 1)];
}

static struct entry *find(const struct sim_order *order, const char *name)
{
    struct entry *entry = *bucket_of(order, name);

    while (entry && strcmp(entry->name, name) != 0)
        entry = entry->next;
    return entry;
}

static void link_entry(struct sim_order *order, struct entry *entry)
{
    struct entry **bucket = bucket_of(order, entry->name);

    entry->next = *bucket;
    *bucket = entry;
}

static void grow(struct sim_world *world)
{
    struct sim_order *order = world->order;
    struct entry **buckets = order->buckets;
    const uint32_t count = order->bucket_count;

    order->bucket_count = count ? 4 * count : 256;
    order->buckets = ferry_sim_note_memory(world, order->bucket_count * sizeof(struct entry *));
    for (uint32_t i = 0; i < count; i++) {
        while (buckets[i]) {
            struct entry *entry = buckets[i];

            buckets[i] = entry->next;
            link_entry(order, entry);
        }
    }
}

static struct entry *find_or_add(struct sim_world *world, const char *name)
{
    struct entry *entry = find(world->order, name);

    if (entry)
        return entry;
    if (world->order->count++ == world->order->bucket_count)
        grow(world);
    entry = ferry_sim_note_memory(world, sizeof(*entry));
    ferry_string_copy(entry->name, sizeof(entry->name), name);
    link_entry(world->order, entry);
    return entry;
}

static void add_listed(struct sim_world *world, const struct ferry_departure *listed)
{
    for (size_t i = 0; i < FERRY_COUNT_OF(departures); i++) {
        const size_t length = strlen(departures[i].name);

        if (strncmp(listed->name, departures[i].name, length) == 0 && listed->name[length] == '.')
            *field(&find_or_add(world, listed->name + length + 1)->decision, i) =
                listed->number < UINT32_MAX ? (uint32_t)listed->number : UINT32_MAX;
    }
}

void ferry_sim_order_init(struct sim_world *world)
{
    const struct ferry_scenario *scenario = world->scenario;

    if (!world->machine.watcher.decide)
        return;
    world->order = ferry_sim_note_memory(world, sizeof(*world->order));
    grow(world);
    for (uint32_t i = 0; i < scenario->order_count; i++)
        add_listed(world, &scenario->order[i]);
    world->order->listed = world->order->count != 0;
}

static bool name_transfer(char *name, const struct ferry_sim_subject *subject)
{
    static const char *const words[] = {
        [FERRY_SIM_COPY_FETCH] = "fetch",
        [FERRY_SIM_COPY_DELIVER] = "deliver",
        [FERRY_SIM_COPY_WRITE] = "write",
        [FERRY_SIM_COPY_READ] = "read",
    };
    const struct ferry_sim_copy *copy = subject->copy;
    struct sim_whereabouts where;

    if (copy->local.area) {
        where = ferry_sim_locate_bytes(&copy->local);
        if (where.operation != FERRY_SIM_NO_OPERATION)
            return snprintf(name, FERRY_SIM_NAME_MAX, "%s.op%u", words[copy->kind],
                            where.operation) > 0;
    }
    if (subject->action != FERRY_SIM_DO_WORK)
        return false;
    where = ferry_sim_locate_qp(sim_actor_of(subject->process), subject->qp_number);
    return where.found &&
           snprintf(name, FERRY_SIM_NAME_MAX, "request.r%u-r%u", where.from, where.to) > 0;
}

static void name_subject(struct sim_world *world, const struct ferry_sim_subject *subject,
                         char name[FERRY_SIM_NAME_MAX])
{
    const struct ferry_sim_actor *id = &sim_actor_of(subject->process)->id;
    size_t length;
    uint32_t number;

    if (!subject->copy || !name_transfer(name, subject))
        (void)snprintf(name, FERRY_SIM_NAME_MAX, "%s.%s%u", ferry_sim_action_word(subject->action),
                       id->proxy ? "proxy" : "rank", id->number);
    number = find_or_add(world, name)->count++;
    length = strlen(name);
    (void)snprintf(name + length, FERRY_SIM_NAME_MAX - length, ".%u", number);
}

void ferry_sim_order_decide(struct sim_world *world, const struct ferry_sim_subject *subject,
                            struct ferry_sim_decision *decision)
{
    struct ferry_sim_observer *observer = world->observer;
    char name[FERRY_SIM_NAME_MAX];

    /* Naming searches the core, and a list of faults that strike once needs none. */
    if (!world->order->listed && (!observer->departure || observer->only_listed))
        return;
    name_subject(world, subject, name);
    if (world->order->listed) {
        const struct entry *entry = find(world->order, name);

        if (entry)
            *decision = entry->decision;
    }
    for (size_t i = 0; observer->departure && i < FERRY_COUNT_OF(departures); i++) {
        char whole[2 * FERRY_SIM_NAME_MAX];

        if (!*field(decision, i))
            continue;
        (void)snprintf(whole, sizeof(whole), "%s.%s", departures[i].name, name);
        observer->departure(observer, whole, *field(decision, i));
    }
}
