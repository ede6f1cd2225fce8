/* The bytes go through a ring in the link, which holds exactly as many as SCIF's. The socket
 * carries only tokens that make plain poll(2) tell the truth: one byte while the ring is not empty,
 * and while it is full, ballast with one more byte behind it. The sender adds them, and the
 * receiver removes as many, at the changes of `used` that each of them causes. */
#include "stream.h"

#include <string.h>

#include "connect.h"
#include "pages.h"
#include "system.h"
#include "tokens.h"

static uint32_t used(const struct shim_stream *stream)
{
    return (uint32_t)shim_min(SHIM_LOAD(stream->used), SHIM_STREAM_CAPACITY);
}

static uint32_t put(struct shim_stream *stream, int socket, const uint8_t *bytes, uint32_t length)
{
    const uint32_t count = (uint32_t)shim_min(length, SHIM_STREAM_CAPACITY - used(stream));
    const uint32_t head = SHIM_LOAD(stream->head) % SHIM_STREAM_SIZE;
    const size_t first = shim_min(count, SHIM_STREAM_SIZE - head);

    if (count == 0)
        return 0;
    memcpy(stream->bytes + head, bytes, first);
    memcpy(stream->bytes, bytes + first, count - first);
    stream->head = head + count;
    const uint32_t after = SHIM_ADD(stream->used, count);
    if (after == count)
        shim_tokens_send(socket, 1);
    if (after == SHIM_STREAM_CAPACITY) {
        shim_tokens_send(socket, SHIM_BALLAST_SIZE);
        shim_tokens_send(socket, 1);
    }
    return count;
}

static uint32_t get(struct shim_stream *stream, int socket, uint8_t *bytes, uint32_t length)
{
    const uint32_t count = (uint32_t)shim_min(length, used(stream));
    const uint32_t tail = SHIM_LOAD(stream->tail) % SHIM_STREAM_SIZE;
    const size_t first = shim_min(count, SHIM_STREAM_SIZE - tail);
    uint32_t tokens = 0;

    if (count > 0) {
        memcpy(bytes, stream->bytes + tail, first);
        memcpy(bytes + first, stream->bytes, count - first);
        stream->tail = tail + count;
        const uint32_t after = SHIM_ADD(stream->used, -count);
        tokens = (after == 0 ? 1U : 0) +
                 (after + count == SHIM_STREAM_CAPACITY ? SHIM_BALLAST_SIZE + 1U : 0);
    }
    shim_tokens_take(stream, socket, tokens);
    return count;
}

static int state_of(const struct shim_call *call)
{
    pthread_mutex_lock(&call->endpoint->lock);
    const int result = shim_connection_state(call);
    pthread_mutex_unlock(&call->endpoint->lock);
    return result;
}

/* A signal cuts short a call that has moved something, whatever its handler asked for. */
static int block(struct shim_call *call, short event, bool moved)
{
    char token;

    shim_call_hold(call);
    /* Here the kernel itself applies SA_RESTART, unless the program set O_NONBLOCK. */
    if (event == POLLIN && !moved) {
        if (recv(call->descriptor, &token, 1, MSG_PEEK) >= 0 || errno == ECONNRESET)
            return state_of(call);
        if (errno != EAGAIN)
            return -errno;
    }
    const int result = shim_wait(call->descriptor, event, SHIM_NEVER, !moved);
    if (result < 0)
        return result;
    return result & POLLNVAL ? -EBADF : state_of(call);
}

int shim_stream_send(struct shim_call *call, const uint8_t *bytes, uint32_t length, bool wait)
{
    const struct shim_link *link = &call->endpoint->link;
    uint32_t done = 0;

    int result = state_of(call);
    if (result < 0)
        return result;
    if (!shim_pages_accessible(bytes, wait ? length : shim_min(length, SHIM_STREAM_CAPACITY),
                               false))
        return -EFAULT;
    shim_shared_mutex_lock(&link->locks->send);
    do {
        done += put(&link->own->out, call->descriptor, bytes + done, length - done);
    } while (wait && done < length && (result = block(call, POLLOUT, done > 0)) == 0);
    pthread_mutex_unlock(&link->locks->send);
    return done > 0 ? (int)done : result;
}

int shim_stream_receive(struct shim_call *call, uint8_t *bytes, uint32_t length, bool wait)
{
    const struct shim_link *link = &call->endpoint->link;
    uint32_t done = 0;

    int result = state_of(call);
    if (result == -ENOTCONN)
        return result;
    if (!shim_pages_accessible(bytes, wait ? length : shim_min(length, SHIM_STREAM_CAPACITY), true))
        return -EFAULT;
    shim_shared_mutex_lock(&link->locks->receive);
    /* The ring is read once more after the peer is seen to be gone, so that nothing is lost. */
    for (;;) {
        done += get(&link->peer->out, call->descriptor, bytes + done, length - done);
        if (!wait || done == length || result < 0)
            break;
        result = block(call, POLLIN, done > 0);
    }
    pthread_mutex_unlock(&link->locks->receive);
    return done > 0 ? (int)done : result;
}

int shim_stream_events(const struct shim_call *call)
{
    const struct shim_link *link = &call->endpoint->link;

    if (SHIM_LOAD(link->peer->out.tokens_owed) > 0 &&
        shim_shared_mutex_try(&link->locks->receive)) {
        shim_tokens_take(&link->peer->out, call->descriptor, 0);
        pthread_mutex_unlock(&link->locks->receive);
    }
    return (used(&link->peer->out) > 0 ? POLLIN : 0) |
           (used(&link->own->out) < SHIM_STREAM_CAPACITY ? POLLOUT : 0);
}
