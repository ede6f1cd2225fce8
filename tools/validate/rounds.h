/* A round-robin tournament: every two nodes meet once, and no node meets two in one round. */
#ifndef FERRY_TOOLS_VALIDATE_ROUNDS_H
#define FERRY_TOOLS_VALIDATE_ROUNDS_H

#include <stdint.h>

static inline uint32_t ferry_round_count(uint32_t nodes)
{
    return nodes - 1 + nodes % 2;
}

/* Whom `node` meets in that round: itself if it sits out, as one of an odd number does. */
static inline uint32_t ferry_round_partner(uint32_t nodes, uint32_t round, uint32_t node)
{
    const uint32_t circle = ferry_round_count(nodes);

    if (node == circle)
        return round;
    if (node == round)
        return circle < nodes ? circle : node;
    return (2 * round + circle - node) % circle;
}

#endif
