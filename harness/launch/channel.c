#include "harness/launch/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/bytes.h"

enum {
    HEADER_SIZE = 8,
    READ_SIZE = 16384,
};

static void never_block(int descriptor)
{
    (void)fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK);
}

void ferry_channel_open(struct ferry_control_channel *channel, int input, int output)
{
    memset(channel, 0, sizeof(*channel));
    channel->input = input;
    channel->output = output;
    never_block(input);
    if (output != input)
        never_block(output);
}

void ferry_channel_close(struct ferry_control_channel *channel)
{
    ferry_text_free(&channel->received);
    ferry_text_free(&channel->unsent);
}

void ferry_channel_begin(struct ferry_control_channel *channel, enum ferry_frame_kind kind,
                         uint32_t rank)
{
    uint8_t header[HEADER_SIZE];

    ferry_store32(header, 0);
    ferry_store16(header + 4, (uint16_t)kind);
    ferry_store16(header + 6, (uint16_t)rank);
    channel->open_frame = channel->unsent.length;
    ferry_text_add_bytes(&channel->unsent, (const char *)header, sizeof(header));
}

void ferry_channel_add_bytes(struct ferry_control_channel *channel, const void *bytes,
                             size_t length)
{
    struct ferry_text *unsent = &channel->unsent;

    ferry_text_add_bytes(unsent, bytes, length);
    if (!unsent->failed)
        ferry_store32((uint8_t *)unsent->bytes + channel->open_frame,
                      (uint32_t)(unsent->length - channel->open_frame - HEADER_SIZE));
}

void ferry_channel_add_number(struct ferry_control_channel *channel, uint64_t number)
{
    uint8_t bytes[sizeof(number)];

    ferry_store64(bytes, number);
    ferry_channel_add_bytes(channel, bytes, sizeof(bytes));
}

void ferry_channel_add_string(struct ferry_control_channel *channel, const char *string)
{
    ferry_channel_add_bytes(channel, string, strlen(string) + 1);
}

int ferry_channel_flush(struct ferry_control_channel *channel)
{
    struct ferry_text *unsent = &channel->unsent;

    if (unsent->failed)
        return -ENOMEM;
    while (channel->sent < unsent->length) {
        const char *bytes = unsent->bytes + channel->sent;
        const size_t length = unsent->length - channel->sent;
        ssize_t done = send(channel->output, bytes, length, MSG_NOSIGNAL);

        if (done < 0 && errno == ENOTSOCK)
            done = write(channel->output, bytes, length);
        if (done < 0 && errno != EINTR)
            return -errno;
        channel->sent += done > 0 ? (size_t)done : 0;
    }
    ferry_text_clear(unsent);
    channel->sent = 0;
    return 0;
}

int ferry_channel_drain(struct ferry_control_channel *channel)
{
    struct pollfd room = {channel->output, POLLOUT, 0};
    int error;

    while ((error = ferry_channel_flush(channel)) == -EAGAIN)
        (void)poll(&room, 1, -1);
    return error;
}

int ferry_channel_receive(struct ferry_control_channel *channel)
{
    struct ferry_text *received = &channel->received;
    char bytes[READ_SIZE];
    const ssize_t length = read(channel->input, bytes, sizeof(bytes));

    if (length == 0)
        return -ECONNRESET;
    if (length < 0)
        return errno == EINTR ? -EAGAIN : -errno;
    if (channel->taken) {
        received->length -= channel->taken;
        memmove(received->bytes, received->bytes + channel->taken, received->length + 1);
        channel->taken = 0;
    }
    ferry_text_add_bytes(received, bytes, (size_t)length);
    return received->failed ? -ENOMEM : 0;
}

int ferry_channel_next(struct ferry_control_channel *channel, struct ferry_frame *frame)
{
    const size_t left = channel->received.length - channel->taken;

    if (left < HEADER_SIZE)
        return -EAGAIN;
    const uint8_t *header = (const uint8_t *)channel->received.bytes + channel->taken;
    const uint32_t length = ferry_load32(header);

    if (length > FERRY_FRAME_BODY_MAX || ferry_load16(header + 4) > FERRY_FRAME_BYE)
        return -EPROTO;
    if (left - HEADER_SIZE < length)
        return -EAGAIN;
    frame->kind = ferry_load16(header + 4);
    frame->rank = ferry_load16(header + 6);
    frame->body = header + HEADER_SIZE;
    frame->length = length;
    frame->broken = false;
    channel->taken += HEADER_SIZE + length;
    return 0;
}

static const uint8_t *take(struct ferry_frame *frame, size_t length)
{
    const uint8_t *bytes = frame->body;

    if (length > frame->length) {
        frame->broken = true;
        return NULL;
    }
    frame->body += length;
    frame->length -= (uint32_t)length;
    return bytes;
}

uint64_t ferry_frame_number(struct ferry_frame *frame)
{
    const uint8_t *bytes = take(frame, sizeof(uint64_t));

    return bytes ? ferry_load64(bytes) : 0;
}

const char *ferry_frame_string(struct ferry_frame *frame)
{
    const uint8_t *bytes = take(frame, strnlen((const char *)frame->body, frame->length) + 1);

    return bytes ? (const char *)bytes : "";
}
