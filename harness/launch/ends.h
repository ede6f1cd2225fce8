/* Pairs the two ends of each channel, which different processes hold, to explain a finding. */
#ifndef FERRY_HARNESS_LAUNCH_ENDS_H
#define FERRY_HARNESS_LAUNCH_ENDS_H

#include "core/api/view.h"
#include "harness/launch/channel.h"

/* A zeroed struct is empty. */
struct ferry_ends {
    struct ferry_end *items;
    uint32_t count;
    uint32_t capacity;
};

/* Adds a FERRY_FRAME_END for each end that the core has. */
void ferry_ends_send(struct ferry_control_channel *channel, const struct ferry_core *core,
                     uint64_t now_ns);
/* `holder` names the process that has the end. Without memory, the end is left out. */
void ferry_ends_add(struct ferry_ends *ends, const char *holder,
                    const struct ferry_channel_view *view, uint64_t age_ns);
void ferry_ends_take(struct ferry_ends *ends, const char *holder, struct ferry_frame *frame);
/* Appends the oldest operation and what it awaits, then the channels, busiest first. */
void ferry_ends_explain(struct ferry_ends *ends, struct ferry_text *text);
void ferry_ends_free(struct ferry_ends *ends);

#endif
