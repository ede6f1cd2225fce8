#include "sim/device/scheduler.h"

#include <string.h>

enum {
    SLOT_MASK = FERRY_SIM_WHEEL_SLOTS - 1
};

static struct ferry_sim_timer *timer_of(struct ferry_list *link)
{
    return FERRY_CONTAINER(link, struct ferry_sim_timer, link);
}

/* A pairing heap, because it needs no memory of its own. `previous` leads to the sibling before, or
 * from a first child to its parent. */
static struct ferry_sim_timer *heap_meld(struct ferry_sim_timer *first,
                                         struct ferry_sim_timer *second)
{
    struct ferry_sim_timer *parent = first;
    struct ferry_sim_timer *child = second;

    if (!first || !second)
        return first ? first : second;
    if (second->tick < first->tick) {
        parent = second;
        child = first;
    }
    child->link.previous = &parent->link;
    child->link.next = NULL;
    if (parent->child) {
        child->link.next = &parent->child->link;
        parent->child->link.previous = &child->link;
    }
    parent->child = child;
    return parent;
}

static struct ferry_sim_timer *heap_meld_siblings(struct ferry_sim_timer *first)
{
    struct ferry_list *rest = first ? &first->link : NULL;
    struct ferry_list *pairs = NULL;
    struct ferry_sim_timer *root = NULL;

    while (rest) {
        struct ferry_list *left = rest;
        struct ferry_list *right = left->next;
        struct ferry_sim_timer *pair;

        rest = right ? right->next : NULL;
        pair = heap_meld(timer_of(left), right ? timer_of(right) : NULL);
        pair->link.next = pairs;
        pairs = &pair->link;
    }
    while (pairs) {
        struct ferry_sim_timer *pair = timer_of(pairs);

        pairs = pairs->next;
        root = heap_meld(pair, root);
    }
    return root;
}

static void heap_remove(struct ferry_sim_scheduler *scheduler, struct ferry_sim_timer *timer)
{
    struct ferry_sim_timer *orphans = heap_meld_siblings(timer->child);

    if (timer == scheduler->heap) {
        scheduler->heap = orphans;
    } else {
        struct ferry_sim_timer *before = timer_of(timer->link.previous);
        struct ferry_list *after = timer->link.next;

        if (before->child == timer)
            before->child = after ? timer_of(after) : NULL;
        else
            before->link.next = after;
        if (after)
            after->previous = &before->link;
        scheduler->heap = heap_meld(scheduler->heap, orphans);
    }
    timer->child = NULL;
}

static inline void wheel_remove(struct ferry_sim_scheduler *scheduler,
                                struct ferry_sim_timer *timer)
{
    struct ferry_list *before = timer->link.previous;
    struct ferry_list *after = timer->link.next;

    if (before == after) {
        const uint64_t slot = timer->tick & SLOT_MASK;

        scheduler->occupied[slot / 64] &= ~(UINT64_C(1) << (slot % 64));
        if (!scheduler->occupied[slot / 64])
            scheduler->summary &= ~(UINT64_C(1) << (slot / 64));
    } else {
        before->next = after;
        after->previous = before;
    }
}

static inline void unset(struct ferry_sim_scheduler *scheduler, struct ferry_sim_timer *timer)
{
    if (timer->place == FERRY_SIM_TIMER_NEAR)
        wheel_remove(scheduler, timer);
    else
        heap_remove(scheduler, timer);
    timer->place = FERRY_SIM_TIMER_IDLE;
    scheduler->pending--;
}

void ferry_sim_scheduler_init(struct ferry_sim_scheduler *scheduler)
{
    memset(scheduler, 0, offsetof(struct ferry_sim_scheduler, slots));
}

void ferry_sim_timer_cancel(struct ferry_sim_scheduler *scheduler, struct ferry_sim_timer *timer)
{
    if (ferry_sim_timer_pending(timer))
        unset(scheduler, timer);
}

static __attribute__((noinline)) void set_far(struct ferry_sim_scheduler *scheduler,
                                              struct ferry_sim_timer *timer)
{
    timer->place = FERRY_SIM_TIMER_FAR;
    scheduler->heap = heap_meld(scheduler->heap, timer);
}

static inline void set_idle(struct ferry_sim_scheduler *scheduler, struct ferry_sim_timer *timer,
                            uint64_t due_ns)
{
    const uint64_t due = due_ns > scheduler->now_ns ? due_ns : scheduler->now_ns;
    const uint64_t tick = (due + (1 << FERRY_SIM_TICK_SHIFT) - 1) >> FERRY_SIM_TICK_SHIFT;
    const uint64_t slot = tick & SLOT_MASK;
    const uint64_t bit = UINT64_C(1) << (slot % 64);
    struct ferry_list *head = &scheduler->slots[slot];
    struct ferry_list *last = head;

    scheduler->pending++;
    timer->tick = tick;
    if (tick - (scheduler->now_ns >> FERRY_SIM_TICK_SHIFT) >= FERRY_SIM_WHEEL_SLOTS) {
        set_far(scheduler, timer);
        return;
    }
    if (scheduler->occupied[slot / 64] & bit) {
        last = head->previous;
    } else {
        scheduler->occupied[slot / 64] |= bit;
        scheduler->summary |= UINT64_C(1) << (slot / 64);
    }
    timer->place = FERRY_SIM_TIMER_NEAR;
    timer->link.next = head;
    timer->link.previous = last;
    last->next = &timer->link;
    head->previous = &timer->link;
}

static __attribute__((noinline)) void set_again(struct ferry_sim_scheduler *scheduler,
                                                struct ferry_sim_timer *timer, uint64_t due_ns)
{
    unset(scheduler, timer);
    set_idle(scheduler, timer, due_ns);
}

void ferry_sim_timer_set(struct ferry_sim_scheduler *scheduler, struct ferry_sim_timer *timer,
                         uint64_t due_ns)
{
    if (ferry_sim_timer_pending(timer))
        set_again(scheduler, timer, due_ns);
    else
        set_idle(scheduler, timer, due_ns);
}

/* The first slot from now on that has a timer. False if the wheel is empty. */
static inline bool first_slot(const struct ferry_sim_scheduler *scheduler, uint64_t *word,
                              uint64_t *bit)
{
    const uint64_t from = (scheduler->now_ns >> FERRY_SIM_TICK_SHIFT) & SLOT_MASK;
    uint64_t bits = scheduler->occupied[from / 64] & (UINT64_MAX << (from % 64));

    *word = from / 64;
    if (!bits) {
        const uint64_t later = scheduler->summary & ((UINT64_MAX - 1) << *word);

        if (!scheduler->summary)
            return false;
        *word = (uint64_t)__builtin_ctzll(later ? later : scheduler->summary);
        bits = scheduler->occupied[*word];
    }
    *bit = (unsigned)__builtin_ctzll(bits);
    return true;
}

static inline bool heap_comes_first(const struct ferry_sim_scheduler *scheduler,
                                    const struct ferry_sim_timer *near)
{
    return scheduler->heap && scheduler->heap->tick <= near->tick;
}

static struct ferry_sim_timer *earliest(const struct ferry_sim_scheduler *scheduler)
{
    struct ferry_sim_timer *timer;
    uint64_t word;
    uint64_t bit;

    if (!first_slot(scheduler, &word, &bit))
        return scheduler->heap;
    timer = timer_of(scheduler->slots[word * 64 + bit].next);
    return heap_comes_first(scheduler, timer) ? scheduler->heap : timer;
}

/* As earliest, and takes it out. Quicker than unset, for it has the slot at hand. */
static inline struct ferry_sim_timer *take_earliest(struct ferry_sim_scheduler *scheduler)
{
    struct ferry_sim_timer *timer;
    uint64_t word;
    uint64_t bit;

    if (first_slot(scheduler, &word, &bit)) {
        struct ferry_list *head = &scheduler->slots[word * 64 + bit];

        timer = timer_of(head->next);
        if (__builtin_expect(!heap_comes_first(scheduler, timer), 1)) {
            if (timer->link.next != head) {
                head->next = timer->link.next;
                head->next->previous = head;
            } else if ((scheduler->occupied[word] ^= UINT64_C(1) << bit) == 0) {
                scheduler->summary ^= UINT64_C(1) << word;
            }
            return timer;
        }
    }
    timer = scheduler->heap;
    if (timer)
        heap_remove(scheduler, timer);
    return timer;
}

uint64_t ferry_sim_scheduler_next(const struct ferry_sim_scheduler *scheduler)
{
    const struct ferry_sim_timer *timer = earliest(scheduler);

    return timer ? ferry_sim_timer_due(timer) : UINT64_MAX;
}

bool ferry_sim_scheduler_step(struct ferry_sim_scheduler *scheduler)
{
    struct ferry_sim_timer *timer = take_earliest(scheduler);

    if (!timer)
        return false;
    timer->place = FERRY_SIM_TIMER_IDLE;
    scheduler->pending--;
    scheduler->now_ns = ferry_sim_timer_due(timer);
    scheduler->fired++;
    timer->fire(timer);
    return true;
}

void ferry_sim_scheduler_run(struct ferry_sim_scheduler *scheduler, uint64_t until_ns)
{
    const uint64_t last = until_ns >> FERRY_SIM_TICK_SHIFT;
    const struct ferry_sim_timer *timer;

    while ((timer = earliest(scheduler)) && timer->tick <= last)
        ferry_sim_scheduler_step(scheduler);
    if (scheduler->now_ns < last << FERRY_SIM_TICK_SHIFT)
        scheduler->now_ns = last << FERRY_SIM_TICK_SHIFT;
}
