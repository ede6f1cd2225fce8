#include "runtime/adapter_plan.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "runtime/devices.h"
#include "settings/value.h"

uint32_t ferry_card_number(const char *name)
{
    char *end;

    if (strncasecmp(name, "mic", 3) != 0 || !isdigit((unsigned char)name[3]))
        return FERRY_CARDS_MAX;
    const unsigned long number = strtoul(name + 3, &end, 10);
    return *end == '\0' && number < FERRY_CARDS_MAX ? (uint32_t)number : FERRY_CARDS_MAX;
}

/* Returns its index, or FERRY_PROXY_CORES_MAX if there is no room. */
static uint32_t add(struct ferry_adapter_plan *plan, const char *name, bool required)
{
    uint32_t index = 0;

    while (index < plan->count && strcmp(plan->adapters[index].name, name) != 0)
        index++;
    if (index == FERRY_PROXY_CORES_MAX)
        return index;
    plan->count += index == plan->count;
    ferry_string_copy(plan->adapters[index].name, FERRY_NAME_SIZE, name);
    plan->adapters[index].required |= required;
    return index;
}

/* Only a card that is known to be apart from the first adapter moves, since ranks on two adapters
 * can talk only if those are cabled to one fabric. */
static void add_nearest(const struct ferry_topology *topology,
                        const struct ferry_adapter_facts *best, struct ferry_adapter_plan *plan)
{
    for (uint32_t a = 0; a < topology->adapter_count; a++) {
        const struct ferry_adapter_facts *adapter = &topology->adapters[a];
        const uint32_t index = ferry_adapters_are_alike(adapter, best)
                                   ? add(plan, adapter->name, false)
                                   : FERRY_PROXY_CORES_MAX;

        for (uint32_t c = 0; index < FERRY_PROXY_CORES_MAX && c < topology->card_count; c++) {
            const struct ferry_card_facts *card = &topology->cards[c];
            const uint32_t number = ferry_card_number(card->name);

            if (number < FERRY_CARDS_MAX && plan->of_card[number] == 0 &&
                ferry_card_placement(topology, card, best) == FERRY_PLACED_APART &&
                ferry_card_placement(topology, card, adapter) == FERRY_PLACED_TOGETHER)
                plan->of_card[number] = index;
        }
    }
}

static int add_chosen(const char *card_devices, struct ferry_adapter_plan *plan,
                      struct ferry_error *error)
{
    bool named[FERRY_CARDS_MAX] = {false};
    char list[FERRY_PATH_SIZE];
    char *rest = NULL;

    ferry_string_copy(list, sizeof(list), card_devices);
    for (char *item = strtok_r(list, ",", &rest); item; item = strtok_r(NULL, ",", &rest)) {
        char *device = item;
        const char *card = ferry_trim(strsep(&device, ":"));
        const uint32_t number = ferry_card_number(card);

        if (number == FERRY_CARDS_MAX)
            return ferry_fail(error, -EINVAL, "'%s' is not a card from mic0 to mic%d", card,
                              FERRY_CARDS_MAX - 1);
        device = device ? ferry_trim(device) : NULL;
        if (!device || device[0] == '\0' || strpbrk(device, " \t") ||
            strlen(device) >= FERRY_NAME_SIZE)
            return ferry_fail(error, -EINVAL, "%s needs one adapter, as in %s:mlx4_0", card, card);
        if (named[number])
            return ferry_fail(error, -EINVAL, "%s is there twice", card);
        named[number] = true;
        plan->of_card[number] = add(plan, device, true);
        if (plan->of_card[number] == FERRY_PROXY_CORES_MAX)
            return ferry_fail(error, -EINVAL, "a proxy serves at most %d adapters",
                              FERRY_PROXY_CORES_MAX);
    }
    return 0;
}

int ferry_adapter_plan_make(const struct ferry_settings *settings,
                            const struct ferry_topology *topology, struct ferry_adapter_plan *plan,
                            struct ferry_error *error)
{
    const bool chooses =
        !settings->device[0] && ferry_fabric_choice_of(settings) == FERRY_USE_VERBS;
    const struct ferry_adapter_facts *best = chooses ? ferry_topology_adapter(topology, "") : NULL;

    memset(plan, 0, sizeof(*plan));
    add(plan, best ? best->name : settings->device, true);
    if (best)
        add_nearest(topology, best, plan);
    if (add_chosen(settings->card_devices, plan, error) < 0)
        return ferry_fail_within(error, -EINVAL, "card_devices");
    /* Alone it is the fabric's choice, which also knows of `port` and of what will not open. */
    if (best && plan->count == 1 && !settings->card_devices[0])
        plan->adapters[0].name[0] = '\0';
    return 0;
}

int ferry_adapter_plan_here(const struct ferry_settings *settings, struct ferry_adapter_plan *plan,
                            struct ferry_error *error)
{
    struct ferry_topology *topology = malloc(sizeof(*topology));

    if (!topology)
        return ferry_fail(error, -ENOMEM, "out of memory");
    ferry_topology_read("/sys", topology);
    const int result = ferry_adapter_plan_make(settings, topology, plan, error);
    free(topology);
    return result;
}

int ferry_planned_adapter_open(const struct ferry_settings *settings,
                               const struct ferry_planned_adapter *adapter,
                               struct ferry_fabric **fabric, struct ferry_error *error)
{
    struct ferry_settings own = *settings;

    ferry_string_copy(own.device, sizeof(own.device), adapter->name);
    return ferry_open_fabric(&own, fabric, error);
}
