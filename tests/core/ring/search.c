#include "search.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "os/memory.h"

enum {
    TABLE_SIZE = 1 << 22,
    STATES_MAX = TABLE_SIZE / 2,
    PATH_MAX_SHOWN = 32,
};

struct node {
    struct ring_state state;
    uint32_t parent;
    int32_t move; /* A length that was taken, or the complement of an index that was released. */
};

struct search {
    const struct ring_rule *rule;
    struct node *nodes;
    uint32_t capacity;
    uint32_t *table; /* Numbers of nodes, from 1. */
    struct ring_outcome outcome;
};

static uint32_t judge_newest(const struct ring_rule *rule, const struct ring_step *step)
{
    const struct ring_slice *newest = &step->after.slices[step->after.count - 1];
    const uint32_t end = (uint32_t)newest->offset + newest->length;
    uint32_t faults = 0;

    if (end > rule->size)
        faults |= RING_OUTSIDE;
    if (newest->offset % RING_ALIGNMENT)
        faults |= RING_MISALIGNED;
    for (const struct ring_slice *old = step->after.slices; old < newest; old++) {
        if (!old->released && old->offset < end && newest->offset < old->offset + old->length)
            faults |= RING_OVERLAP | step->cause;
    }
    return faults;
}

uint32_t ring_take(const struct ring_rule *rule, struct ring_state *state, uint32_t length)
{
    struct ring_step step = {*state, 0, 0};

    rule->take(rule, length, &step);
    if (step.after.count > state->count) {
        step.faults |= judge_newest(rule, &step);
        if (step.after.slices[state->count].length != length)
            step.faults |= RING_ACCOUNTS;
    } else if (memcmp(&step.after, state, sizeof(*state)) != 0) {
        step.faults |= RING_ACCOUNTS;
    } else if (!state->count) {
        step.faults |= RING_EMPTY_REFUSES;
    }
    *state = step.after;
    return step.faults;
}

uint32_t ring_release(const struct ring_rule *rule, struct ring_state *state, uint32_t index)
{
    struct ring_step step = {*state, 0, 0};
    uint32_t passed = 0;

    rule->release(rule, index, &step);
    /* The tail passes the leading run of released slices, no more and no less. */
    while (passed < state->count && (passed == index || state->slices[passed].released))
        passed++;
    if (step.after.count != state->count - passed)
        step.faults |= RING_ACCOUNTS;
    *state = step.after;
    return step.faults;
}

static void add(struct search *search, const struct node *node)
{
    size_t place = XXH3_64bits(&node->state, sizeof(node->state)) % TABLE_SIZE;

    for (; search->table[place]; place = (place + 1) % TABLE_SIZE) {
        const struct ring_state *known = &search->nodes[search->table[place] - 1].state;
        if (memcmp(known, &node->state, sizeof(*known)) == 0)
            return;
    }
    struct node *nodes =
        ferry_array_grow(search->nodes, sizeof(*node), search->outcome.states, &search->capacity);
    if (!nodes || search->outcome.states == STATES_MAX) {
        fputs("the search has no room for more states\n", stderr);
        abort();
    }
    search->nodes = nodes;
    nodes[search->outcome.states++] = *node;
    search->table[place] = search->outcome.states;
}

static void print_way(const struct search *search, const struct node *node, uint32_t faults)
{
    int32_t moves[PATH_MAX_SHOWN];
    uint32_t count = 0;

    for (; node != search->nodes && count < PATH_MAX_SHOWN; node = &search->nodes[node->parent])
        moves[count++] = node->move;
    printf("  faults %#05x after", faults);
    while (count--)
        printf(moves[count] > 0 ? " take %d;" : " release #%d;",
               moves[count] > 0 ? moves[count] : ~moves[count]);
    putchar('\n');
}

static void try_move(struct search *search, uint32_t parent, int32_t move)
{
    struct node node = {search->nodes[parent].state, parent, move};
    const uint32_t faults = move > 0 ? ring_take(search->rule, &node.state, (uint32_t)move)
                                     : ring_release(search->rule, &node.state, (uint32_t)~move);

    search->outcome.steps++;
    if (faults & ~search->outcome.faults)
        print_way(search, &node, faults);
    search->outcome.faults |= faults;
    if (!faults && memcmp(&node.state, &search->nodes[parent].state, sizeof(node.state)) != 0)
        add(search, &node);
}

static bool is_tried(const struct ring_rule *rule, uint32_t length)
{
    return rule->every_length || (length + 1) % RING_ALIGNMENT <= 2 || length + 1 >= rule->size ||
           (rule->size - length) % RING_ALIGNMENT == 0;
}

struct ring_outcome ring_search(const struct ring_rule *rule)
{
    struct search search = {.rule = rule, .table = calloc(TABLE_SIZE, sizeof(uint32_t))};
    const struct node fresh = {.parent = 0};

    if (!search.table)
        abort();
    add(&search, &fresh);
    for (uint32_t next = 0; next < search.outcome.states; next++) {
        for (uint32_t length = 1; length <= rule->size; length++) {
            if (is_tried(rule, length))
                try_move(&search, next, (int32_t)length);
        }
        for (int32_t index = 0; index < search.nodes[next].state.count; index++) {
            if (!search.nodes[next].state.slices[index].released)
                try_move(&search, next, ~index);
        }
    }
    printf("  %u bytes, %u slots: %u states, %llu steps\n", rule->size, rule->slots,
           search.outcome.states, (unsigned long long)search.outcome.steps);
    free(search.nodes);
    free(search.table);
    return search.outcome;
}
