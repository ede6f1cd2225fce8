#include "runtime/ferryd/adapters.h"

#include "runtime/ferryd/log.h"

/* Its cards go to the first. */
static void leave_out(struct ferry_adapter_plan *plan, uint32_t index)
{
    for (uint32_t *own = plan->of_card; own < plan->of_card + FERRY_CARDS_MAX; own++)
        *own = *own == index ? 0 : *own - (*own > index);
    for (plan->count--; index < plan->count; index++)
        plan->adapters[index] = plan->adapters[index + 1];
}

int ferry_adapters_open(const struct ferry_settings *settings, struct ferry_state_source *source,
                        struct ferry_error *error)
{
    struct ferry_adapter_plan *plan = &source->plan;
    int result = ferry_adapter_plan_here(settings, plan, error);

    for (uint32_t i = 0; result == 0 && i < plan->count;) {
        const struct ferry_planned_adapter *planned = &plan->adapters[i];
        struct ferry_state_adapter *adapter = &source->adapters[i];

        result = ferry_planned_adapter_open(settings, planned, &adapter->fabric, error);
        if (result == 0) {
            adapter->name = planned->name[0] ? planned->name : adapter->fabric->device;
            i++;
        } else if (!planned->required) {
            ferry_log(FERRY_LOG_WARNING, "%s is not served: %s", planned->name, error->message);
            leave_out(plan, i);
            result = 0;
        }
    }
    if (result < 0)
        ferry_adapters_close(source);
    return result;
}

void ferry_adapters_close(struct ferry_state_source *source)
{
    for (uint32_t i = 0; i < FERRY_PROXY_CORES_MAX && source->adapters[i].fabric; i++) {
        source->adapters[i].fabric->ops->close(source->adapters[i].fabric);
        source->adapters[i].fabric = NULL;
    }
}
