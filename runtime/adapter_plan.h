/* Which of a host's adapters a proxy serves, and which of them each card uses. */
#ifndef FERRY_RUNTIME_ADAPTER_PLAN_H
#define FERRY_RUNTIME_ADAPTER_PLAN_H

#include "runtime/proxy.h"
#include "runtime/topology.h"
#include "settings/settings.h"

struct ferry_planned_adapter {
    char name[FERRY_NAME_SIZE]; /* For the setting `device`; "" leaves the choice to the fabric. */
    bool required;              /* The first, or one that the settings name. */
};

struct ferry_adapter_plan {
    uint32_t count; /* From 1. */
    struct ferry_planned_adapter adapters[FERRY_PROXY_CORES_MAX];
    uint32_t of_card[FERRY_CARDS_MAX]; /* By N of micN. A card that nobody knows has the first. */
};

/* With no `device` on verbs, it takes every adapter that can be expected to reach the same peers as
 * the best one, and gives each card one on its own socket if there is one. Returns -EINVAL if
 * card_devices is malformed, or names too many adapters. */
int ferry_adapter_plan_make(const struct ferry_settings *settings,
                            const struct ferry_topology *topology, struct ferry_adapter_plan *plan,
                            struct ferry_error *error);
/* The same for this machine. May also return -ENOMEM. */
int ferry_adapter_plan_here(const struct ferry_settings *settings, struct ferry_adapter_plan *plan,
                            struct ferry_error *error);

/* Its index in the plan. `card` may be any number. */
static inline uint32_t ferry_adapter_of_card(const struct ferry_adapter_plan *plan, uint32_t card)
{
    return card < FERRY_CARDS_MAX ? plan->of_card[card] : 0;
}

/* N of "micN", or FERRY_CARDS_MAX if the name is not that of a card within the limit. */
uint32_t ferry_card_number(const char *name);

/* Opens the fabric of one of them. As ferry_open_fabric. */
int ferry_planned_adapter_open(const struct ferry_settings *settings,
                               const struct ferry_planned_adapter *adapter,
                               struct ferry_fabric **fabric, struct ferry_error *error);

#endif
