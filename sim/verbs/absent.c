#include <errno.h>

#include "sim/verbs/verbs.h"

int ferry_sim_verbs_open(const struct ferry_sim_verbs_setup *setup,
                         struct ferry_sim_adapter **adapter)
{
    (void)setup;
    (void)adapter;
    return -ENOSYS;
}
