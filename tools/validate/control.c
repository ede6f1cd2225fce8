#include "tools/validate/control.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/file.h"
#include "settings/value.h"
#include "tools/validate/report.h"
#include "util/bytes.h"

#define PARTING_NS (500 * FERRY_MILLISECOND)

volatile sig_atomic_t ferry_interruption;

static void note_interruption(int signal_number)
{
    ferry_interruption = signal_number;
}

void ferry_catch_interruptions(void)
{
    const struct sigaction action = {.sa_handler = note_interruption, .sa_flags = SA_RESTART};

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

void ferry_control_open(struct ferry_control *line, int socket, uint64_t deadline_ns)
{
    *line = (struct ferry_control){
        .open = true, .deadline_ns = deadline_ns, .heard_ns = ferry_clock_ns()};
    ferry_channel_open(&line->channel, socket, socket);
}

void ferry_control_close(struct ferry_control *line)
{
    if (!line->open)
        return;
    close(line->channel.input);
    ferry_channel_close(&line->channel);
    line->open = false;
}

void ferry_control_say(struct ferry_control *line, const char *word, json_t *fields)
{
    json_t *message = fields ? fields : json_object();

    json_object_set_new(message, "say", json_string(word));
    char *text = line->open ? json_dumps(message, JSON_COMPACT | JSON_PRESERVE_ORDER) : NULL;

    if (text) {
        ferry_channel_begin(&line->channel, FERRY_FRAME_CONTROL, 0);
        ferry_channel_add_string(&line->channel, text);
        ferry_channel_flush(&line->channel);
    }
    free(text);
    json_decref(message);
}

/* Closing with input unread would reset the connection, and might lose the message. */
void ferry_control_part(struct ferry_control *line, const char *word, json_t *fields)
{
    const uint64_t end_ns = ferry_clock_ns() + PARTING_NS;
    int status = 0;

    ferry_control_say(line, word, fields);
    while (line->open && (!status || status == -EAGAIN) && ferry_clock_ns() < end_ns) {
        const bool unsent = ferry_channel_flush(&line->channel) == -EAGAIN;
        struct pollfd ready = {line->channel.input, unsent ? POLLIN | POLLOUT : POLLIN, 0};

        poll(&ready, 1, FERRY_CONTROL_TICK_MS);
        status = ferry_channel_receive(&line->channel);
    }
    ferry_control_close(line);
}

struct pollfd ferry_control_tend(struct ferry_control *line)
{
    const uint64_t now_ns = ferry_clock_ns();

    if (!line->open)
        return (struct pollfd){-1, 0, 0};
    if (now_ns >= line->beat_ns) {
        line->beat_ns = now_ns + ferry_min64(line->deadline_ns / 8, FERRY_SECOND);
        ferry_control_say(line, "beat", NULL);
    }
    const bool unsent = ferry_channel_flush(&line->channel) == -EAGAIN;

    return (struct pollfd){line->channel.input, unsent ? POLLIN | POLLOUT : POLLIN, 0};
}

int ferry_control_hear(struct ferry_control *line, json_t **message)
{
    struct ferry_frame frame;
    int status;

    while ((status = ferry_channel_next(&line->channel, &frame)) == -EAGAIN) {
        status = ferry_channel_receive(&line->channel);
        if (status == -EAGAIN && ferry_clock_ns() - line->heard_ns > line->deadline_ns)
            return -ETIMEDOUT;
        if (status)
            return status;
        line->heard_ns = ferry_clock_ns();
    }
    if (status)
        return status;
    *message = json_loads(ferry_frame_string(&frame), 0, NULL);
    return *message ? 0 : -EPROTO;
}

void ferry_control_answer(int socket, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_PRESERVE_ORDER);

    if (text && ferry_write_all(socket, text, strlen(text)) == 0)
        ferry_write_all(socket, "\n", 1);
    free(text);
    json_decref(value);
}

bool ferry_message_says(const json_t *message, const char *word)
{
    return ferry_member_is(message, "say", word);
}

void ferry_control_explain(const struct ferry_control *line, int status, struct ferry_error *error)
{
    if (status == -ETIMEDOUT)
        ferry_fail(error, status, "has not answered for %s",
                   ferry_quantity_format(FERRY_QUANTITY_DURATION, line->deadline_ns).text);
    else if (status == -ECONNRESET)
        ferry_fail(error, status, "died: its connection closed");
    else
        ferry_fail(error, status, "was cut off: %s", strerror(-status));
}
