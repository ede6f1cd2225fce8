#include "tokens.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "system.h"

#define TOKEN_PATIENCE_NS (20 * SHIM_MILLISECOND)

void shim_tokens_send(int socket, size_t count)
{
    static const uint8_t tokens[SHIM_BALLAST_SIZE];

    (void)send(socket, tokens, count, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* New tokens may be a moment behind the bytes. If their sender is stopped, they stay owed. */
void shim_tokens_take(struct shim_stream *stream, int socket, uint32_t more)
{
    uint8_t tokens[SHIM_BALLAST_SIZE + 2];
    uint32_t owed = stream->tokens_owed + more;
    const uint64_t deadline_ns = more > 0 ? shim_now_ns() + TOKEN_PATIENCE_NS : 0;

    while (owed > 0) {
        const ssize_t taken = recv(socket, tokens, shim_min(owed, sizeof(tokens)), MSG_DONTWAIT);

        if (taken > 0)
            owed -= (uint32_t)taken;
        else if (taken == 0 || errno != EAGAIN ||
                 shim_wait(socket, POLLIN, deadline_ns, false) == 0)
            break;
    }
    stream->tokens_owed = owed;
}
