/* What posting (post.c) and running (work.c) of work requests share. */
#ifndef FERRY_SIM_DEVICE_WORK_H
#define FERRY_SIM_DEVICE_WORK_H

#include "sim/device/adapter_internal.h"

static inline bool sim_work_is_read(const struct sim_work *work)
{
    return work->copy.kind == FERRY_SIM_COPY_READ;
}

/* An early piece moves, and an overtaken read steps aside, as soon as the work is first in line. */
static inline bool sim_work_starts_at_once(const struct sim_work *work)
{
    return work->odd && !work->tried && (work->pieces.early_length || work->overtaken);
}

static inline void sim_qp_tell(const struct sim_qp *qp, enum ferry_sim_incident incident,
                               const struct sim_qp *other)
{
    const struct ferry_sim_incident_report report = {incident, qp->adapter->process,
                                                     other ? other->adapter->process : NULL,
                                                     qp->base.number, NULL};

    ferry_sim_incident(&report);
}

#endif
