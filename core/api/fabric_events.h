/* For a fabric's poll: the caller's array of events, as it is being filled. */
#ifndef FERRY_CORE_API_FABRIC_EVENTS_H
#define FERRY_CORE_API_FABRIC_EVENTS_H

#include "core/api/fabric.h"

struct ferry_fabric_events {
    struct ferry_fabric_event *events;
    uint32_t count;
    uint32_t capacity;
};

static inline bool ferry_events_have_room(const struct ferry_fabric_events *output)
{
    return output->count < output->capacity;
}

/* There must be room. The event's other fields are zero. */
static inline struct ferry_fabric_event *ferry_events_add(struct ferry_fabric_events *output,
                                                          enum ferry_fabric_event_kind kind,
                                                          uint32_t qp_number)
{
    struct ferry_fabric_event *event = &output->events[output->count++];

    *event = (struct ferry_fabric_event){.kind = kind, .qp_number = qp_number};
    return event;
}

#endif
