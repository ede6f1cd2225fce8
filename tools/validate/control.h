/* The connection between the leader and an agent. Each message is a JSON object, named by "say".
 *
 *   to the leader   hello    node, size, build, host, pid, cpus, settings
 *                   started  ticket, pid
 *                   ended    ticket, status (waitpid's)
 *                   leaving  signal
 *   to an agent     welcome; or refuse, with why
 *                   start    ticket, work, and what tools/validate/work.h lists
 *                   signal   ticket, signal
 *                   record   list, value: node 1 keeps a copy of the report
 *                   end      status
 *   both ways       beat */
#ifndef FERRY_TOOLS_VALIDATE_CONTROL_H
#define FERRY_TOOLS_VALIDATE_CONTROL_H

#include <poll.h>
#include <signal.h>

#include "harness/launch/channel.h"
#include "harness/output/json.h"

struct ferry_control {
    struct ferry_control_channel channel;
    bool open;
    uint64_t deadline_ns; /* The longest silence. */
    uint64_t heard_ns;
    uint64_t beat_ns;
};

/* Takes the socket over. */
void ferry_control_open(struct ferry_control *line, int socket, uint64_t deadline_ns);
void ferry_control_close(struct ferry_control *line);

/* Both release `fields`, which may be NULL. A closed line drops the message. */
void ferry_control_say(struct ferry_control *line, const char *word, json_t *fields);
/* Waits a little for a last message to be sent and taken, and closes the line. */
void ferry_control_part(struct ferry_control *line, const char *word, json_t *fields);

/* Sends a beat if one is due, and says what to poll for. Call it every FERRY_CONTROL_TICK_MS. */
struct pollfd ferry_control_tend(struct ferry_control *line);
enum {
    FERRY_CONTROL_TICK_MS = 100
};

/* Gives the next message, which the caller releases. -EAGAIN if there is none yet, -ETIMEDOUT after
 * too long a silence, or another negative errno once the line is broken. */
int ferry_control_hear(struct ferry_control *line, json_t **message);
bool ferry_message_says(const json_t *message, const char *word);
/* Why a line failed with `status`, to follow a node's name. */
void ferry_control_explain(const struct ferry_control *line, int status, struct ferry_error *error);

/* For a process that an agent started: one line on its own socket. Releases `value`. */
void ferry_control_answer(int socket, json_t *value);

/* The signal that asked this process to end, or 0; once ferry_catch_interruptions was called. */
extern volatile sig_atomic_t ferry_interruption;
void ferry_catch_interruptions(void);

#endif
