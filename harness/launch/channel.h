/* Frames between a coordinator and one of its processes, over any byte stream.
 *
 * A frame is a 32-bit length of its body, a 16-bit kind and a 16-bit rank. A body is 64-bit numbers
 * and strings that end with NUL, in the order given below. All is little-endian. */
#ifndef FERRY_HARNESS_LAUNCH_CHANNEL_H
#define FERRY_HARNESS_LAUNCH_CHANNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "os/text.h"

enum {
    FERRY_CHANNEL_VERSION = 1,
    FERRY_FRAME_BODY_MAX = 16 << 20,
};

enum ferry_frame_kind {
    /* To a process. The first five are its run configuration. */
    FERRY_FRAME_VERSION,
    FERRY_FRAME_SETTING,    /* "name=value" */
    FERRY_FRAME_KEY,        /* Of the scenario: section, name, value. */
    FERRY_FRAME_OPERATION,  /* Its id, its kind, and each of ferry_operation_keys(). */
    FERRY_FRAME_START,      /* The rank or host; whether it is listed; the rest of its cue. */
    FERRY_FRAME_GONE,       /* That rank; whether it is dead, or only stopped. */
    FERRY_FRAME_FIND_LINK,  /* A random number, to choose a queue pair by. */
    FERRY_FRAME_BREAK_LINK, /* Its number. */
    FERRY_FRAME_DESCRIBE,
    FERRY_FRAME_FINISH,
    /* Both ways: the rank that it is for, or from, and a workload's control message. */
    FERRY_FRAME_CONTROL,
    /* From a process. */
    FERRY_FRAME_READY,       /* Its SCIF port, and the names of its fabric, device and bus. */
    FERRY_FRAME_UNAVAILABLE, /* An errno, and the cause. */
    FERRY_FRAME_TALLY,       /* Posted, completed, bytes, progress, digest, whether it is done. */
    /* The peer; kind, whether a fault may explain it, checker, message and explanation. */
    FERRY_FRAME_FINDING,
    FERRY_FRAME_LINK,  /* Whether there is one; its queue pair's number, and its two ranks. */
    FERRY_FRAME_STATE, /* The answer to DESCRIBE: text. */
    FERRY_FRAME_COUNT, /* Whether it is a mark, its name, and its value. */
    FERRY_FRAME_END,   /* Before STATE: one end of a channel, as ends.c has it. */
    FERRY_FRAME_SPEED, /* A meter's bandwidth and latency. */
    FERRY_FRAME_BYE,
};

struct ferry_control_channel {
    int input;
    int output;
    struct ferry_text received;
    size_t taken;
    struct ferry_text unsent;
    size_t sent;
    size_t open_frame; /* Where the frame being written begins. */
};

/* Valid until the channel next receives. Reading past its end gives 0 or "", and sets `broken`. */
struct ferry_frame {
    enum ferry_frame_kind kind;
    uint32_t rank;
    const uint8_t *body; /* What has not been read of it. */
    uint32_t length;
    bool broken;
};

/* Makes the descriptors non-blocking. They stay the caller's. */
void ferry_channel_open(struct ferry_control_channel *channel, int input, int output);
void ferry_channel_close(struct ferry_control_channel *channel);

/* Begins a frame, which the next three add to. Nothing is sent before a flush. */
void ferry_channel_begin(struct ferry_control_channel *channel, enum ferry_frame_kind kind,
                         uint32_t rank);
void ferry_channel_add_bytes(struct ferry_control_channel *channel, const void *bytes,
                             size_t length);
void ferry_channel_add_number(struct ferry_control_channel *channel, uint64_t number);
void ferry_channel_add_string(struct ferry_control_channel *channel, const char *string);

/* Returns 0 if all is sent, -EAGAIN if some is left, or another negative errno. */
int ferry_channel_flush(struct ferry_control_channel *channel);
/* The same, but waits for room, for as long as the other end exists. */
int ferry_channel_drain(struct ferry_control_channel *channel);

/* Reads what has come, without waiting. Returns 0, -EAGAIN if nothing has, -ECONNRESET at the end
 * of the stream, or another negative errno. */
int ferry_channel_receive(struct ferry_control_channel *channel);
/* Returns 0, -EAGAIN if no whole frame has been received, or -EPROTO. */
int ferry_channel_next(struct ferry_control_channel *channel, struct ferry_frame *frame);

uint64_t ferry_frame_number(struct ferry_frame *frame);
const char *ferry_frame_string(struct ferry_frame *frame);

#endif
