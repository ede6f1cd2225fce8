#include "rma.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "connect.h"
#include "pages.h"
#include "system.h"

enum {
    CACHE_LINE = 64,
    BODY_PARTS_MAX = 4,
    BOUNCE_SIZE = 1 << 20,
    RMA_FLAGS = SCIF_RMA_USECPU | SCIF_RMA_USECACHE | SCIF_RMA_SYNC | SCIF_RMA_ORDERED,
    INIT_FLAGS = SCIF_FENCE_INIT_SELF | SCIF_FENCE_INIT_PEER,
    SIGNAL_FLAGS = SCIF_SIGNAL_LOCAL | SCIF_SIGNAL_REMOTE,
    LOOPBACK_MARK = 0xdead,
    PEER_MARK = 1 << 30,
    /* Only the kernel knows of a death or a plain close(2). An endpoint that has made this many
     * transfers asks it only this often; scif_close is always seen at once. */
    BUSY_TRANSFERS = 64,
    TRUST_NS = 100000,
};

/* One side of a transfer, as it moves along. */
struct cursor {
    const struct shim_entry *entry; /* NULL for plain memory. */
    uint8_t *at;
    uint64_t left;
};

static bool is_host_loopback(const struct shim_endpoint *endpoint)
{
    return endpoint->machine.node == 0 && endpoint->peer.node == 0;
}

/* Takes the lock and a ticket, with both ends' windows up to date. Always followed by leave. */
static int enter(const struct shim_call *call, uint64_t *ticket)
{
    struct shim_endpoint *endpoint = call->endpoint;

    pthread_mutex_lock(&endpoint->lock);
    shim_connect_settle(call);
    *ticket = endpoint->state == SHIM_CONNECTED ? shim_engine_begin(&endpoint->engine) : 0;
    int result = shim_connection_state(call);
    if (result == 0 && *ticket == 0)
        result = -ENOTCONN;
    if (result < 0)
        return result;
    if (++endpoint->transfers > BUSY_TRANSFERS && !call->trusted) {
        SHIM_STORE(endpoint->trusted_until_ns, shim_now_ns() + TRUST_NS);
        SHIM_STORE(endpoint->trusted_descriptor, call->descriptor);
    }
    result = shim_space_refresh(endpoint, &endpoint->own_space);
    return result < 0 ? result : shim_space_refresh(endpoint, &endpoint->peer_space);
}

static void leave(struct shim_endpoint *endpoint, uint64_t ticket)
{
    if (ticket != 0)
        shim_engine_end(&endpoint->engine, ticket);
    pthread_mutex_unlock(&endpoint->lock);
}

static int open_cursor(struct shim_endpoint *endpoint, const struct shim_space *space,
                       int64_t offset, uint64_t length, uint32_t right, struct cursor *cursor)
{
    struct shim_entry *entry;

    const int result = shim_space_map(endpoint, space, offset, length, right, &entry);
    if (result == 0)
        *cursor = (struct cursor){entry, entry->memory + ((uint64_t)offset - entry->piece.offset),
                                  shim_entry_end(entry) - (uint64_t)offset};
    return result;
}

static uint64_t contiguous(struct cursor *cursor)
{
    if (cursor->left == 0 && cursor->entry) {
        cursor->entry++;
        cursor->at = cursor->entry->memory;
        cursor->left = cursor->entry->piece.extent.length;
    }
    return cursor->left;
}

/* Moves the next `length` bytes as `job` says: by `engine`, or at once if that is NULL. */
static void copy(struct cursor *to, struct cursor *from, uint64_t length, struct shim_job job,
                 struct shim_engine *engine)
{
    for (; length > 0; length -= job.length) {
        job.length = shim_min(length, shim_min(contiguous(to), contiguous(from)));
        job.to = to->at;
        job.from = from->at;
        if (engine)
            shim_engine_queue(engine, &job);
        else
            shim_job_run(&job);
        to->at += job.length;
        to->left -= job.length;
        from->at += job.length;
        from->left -= job.length;
    }
}

/* As the driver does: the processor copies the partial cache lines at both ends during the call,
 * and the body follows in any order. */
static void copy_late(struct shim_engine *engine, struct cursor *to, struct cursor *from,
                      uint64_t length, struct shim_job job)
{
    const uint64_t head = shim_min(length, -(uintptr_t)to->at % CACHE_LINE);
    uint64_t lines = (length - head) / CACHE_LINE;
    const uint64_t tail = (length - head) % CACHE_LINE;

    copy(to, from, head, job, NULL);
    for (int parts = BODY_PARTS_MAX; lines > 0; parts--) {
        const uint64_t part = parts == 1 ? lines : 1 + shim_engine_draw(engine, lines);

        copy(to, from, part * CACHE_LINE, job, engine);
        lines -= part;
    }
    copy(to, from, tail, job, NULL);
}

static void log_misaligned(const struct shim_endpoint *endpoint, const struct cursor *to,
                           const struct cursor *from, uint64_t length)
{
    const char *path = getenv("FERRY_SCIF_MISALIGNED_LOG");
    const int log = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666) : -1;

    if (log < 0)
        return;
    dprintf(log, "node %u: %" PRIu64 " bytes from offset %u to offset %u of a cache line\n",
            endpoint->machine.node, length, (unsigned)((uintptr_t)from->at % CACHE_LINE),
            (unsigned)((uintptr_t)to->at % CACHE_LINE));
    close(log);
}

/* The DMA engine cannot join ends that differ in their offset within a cache line, so the driver
 * has the caller copy every byte through a bounce buffer. This pays for that copy. The bytes still
 * land as late as those of any transfer, which is all that a program may count on. */
static void charge_if_misaligned(struct shim_endpoint *endpoint,
                                 const struct shim_transfer *transfer, const struct cursor *to,
                                 struct cursor from)
{
    if (((uintptr_t)to->at - (uintptr_t)from.at) % CACHE_LINE == 0 ||
        (transfer->flags & SCIF_RMA_USECPU) || is_host_loopback(endpoint))
        return;
    log_misaligned(endpoint, to, &from, transfer->length);
    if (endpoint->bounce == NULL)
        endpoint->bounce = malloc(BOUNCE_SIZE);
    for (uint64_t done = 0; endpoint->bounce && done < transfer->length; done += BOUNCE_SIZE) {
        struct cursor bounce = {NULL, endpoint->bounce, BOUNCE_SIZE};

        copy(&bounce, &from, shim_min(transfer->length - done, BOUNCE_SIZE), (struct shim_job){0},
             NULL);
    }
}

static void start_transfer(struct shim_endpoint *endpoint, const struct shim_transfer *transfer,
                           struct cursor *to, struct cursor *from, uint64_t ticket)
{
    const bool late = endpoint->machine.reorders && !is_host_loopback(endpoint) &&
                      !(transfer->flags & (SCIF_RMA_USECPU | SCIF_RMA_SYNC));
    struct shim_job job = {.ticket = ticket};
    uint64_t last_line = 0;

    charge_if_misaligned(endpoint, transfer, to, *from);
    SHIM_STORE(endpoint->link.own->copied, ticket);
    if (transfer->flags & SCIF_RMA_ORDERED)
        last_line =
            shim_min(transfer->length, ((uintptr_t)to->at + transfer->length - 1) % CACHE_LINE + 1);
    if (late)
        copy_late(&endpoint->engine, to, from, transfer->length - last_line, job);
    else
        copy(to, from, transfer->length - last_line, job, NULL);
    job.in_order = true;
    copy(to, from, last_line, job, late ? &endpoint->engine : NULL);
}

int shim_transfer(struct shim_call *call, const struct shim_transfer *transfer)
{
    struct shim_endpoint *endpoint = call->endpoint;
    const uint64_t length = transfer->length;
    struct cursor local = {NULL, transfer->address, length};
    struct cursor peer;
    uint64_t ticket;

    int result = enter(call, &ticket);
    if (result == 0 &&
        (length == 0 || (transfer->flags != 0 && !(transfer->flags & RMA_FLAGS)) ||
         shim_wraps(transfer->peer_offset, length) || shim_wraps(transfer->local_offset, length)))
        result = -EINVAL;
    if (result == 0)
        result = open_cursor(endpoint, &endpoint->peer_space, transfer->peer_offset, length,
                             transfer->to_peer ? SCIF_PROT_WRITE : SCIF_PROT_READ, &peer);
    if (result == 0 && !transfer->by_address)
        result = open_cursor(endpoint, &endpoint->own_space, transfer->local_offset, length,
                             transfer->to_peer ? SCIF_PROT_READ : SCIF_PROT_WRITE, &local);
    else if (result == 0 && !shim_pages_accessible(transfer->address, length, !transfer->to_peer))
        result = -EFAULT;
    if (result == 0)
        start_transfer(endpoint, transfer, transfer->to_peer ? &peer : &local,
                       transfer->to_peer ? &local : &peer, ticket);
    leave(endpoint, ticket);
    return result;
}

static const struct shim_half *marked_half(const struct shim_endpoint *endpoint, bool peer)
{
    return peer ? endpoint->link.peer : endpoint->link.own;
}

int shim_fence_mark(struct shim_call *call, int flags, int *mark)
{
    struct shim_endpoint *endpoint = call->endpoint;
    const bool peer = flags == SCIF_FENCE_INIT_PEER;
    uint64_t ticket;

    int result = enter(call, &ticket);
    leave(endpoint, ticket);
    if (result == 0 && !peer && flags != SCIF_FENCE_INIT_SELF)
        result = -EINVAL;
    if (result < 0)
        return result;
    if (!shim_pages_accessible(mark, sizeof(*mark), true))
        return -EFAULT;
    const uint64_t started = SHIM_LOAD(marked_half(endpoint, peer)->started);
    *mark = is_host_loopback(endpoint) ? LOOPBACK_MARK
                                       : (int)(started % PEER_MARK) | (peer ? PEER_MARK : 0);
    return 0;
}

int shim_fence_wait(struct shim_call *call, int mark)
{
    struct shim_endpoint *endpoint = call->endpoint;
    uint64_t ticket;

    const int result = enter(call, &ticket);
    leave(endpoint, ticket);
    if (result < 0)
        return result;
    if (is_host_loopback(endpoint))
        return mark == LOOPBACK_MARK ? 0 : -EINVAL;
    /* A mark is the low bits of a ticket that has been given out. */
    const struct shim_half *half = marked_half(endpoint, mark & PEER_MARK);
    const uint64_t started = SHIM_LOAD(half->started);
    const uint64_t since = (started - (uint32_t)mark) % PEER_MARK;
    return shim_link_await(&endpoint->link, half, started - shim_min(since, started));
}

static int queue_signal(struct shim_endpoint *endpoint, const struct shim_space *space,
                        struct shim_signal signal, bool after_peer, struct shim_job job)
{
    struct shim_entry *entry;

    const int result =
        shim_space_map(endpoint, space, signal.offset, sizeof(job.value), SCIF_PROT_WRITE, &entry);
    if (result < 0)
        return result == -EPERM && after_peer ? -ENXIO : result;
    const uint64_t offset = (uint64_t)signal.offset;
    const uint64_t first = shim_min(sizeof(job.value), shim_entry_end(entry) - offset);
    if (offset + sizeof(job.value) > entry->piece.window_end)
        return -ENXIO;

    const bool at_once =
        endpoint->engine.count == 0 && SHIM_LOAD(endpoint->link.peer->finished) >= job.peer_ticket;
    /* A word can straddle two pieces of its window. */
    for (uint64_t done = 0; done < sizeof(job.value); done += job.length, entry++) {
        job.to = entry->memory + (offset + done - entry->piece.offset);
        job.length = done == 0 ? first : sizeof(job.value) - first;
        job.value = signal.value >> (8 * done);
        if (at_once)
            shim_job_run(&job);
        else
            shim_engine_queue(&endpoint->engine, &job);
    }
    return 0;
}

int shim_fence_signal(struct shim_call *call, struct shim_signal local, struct shim_signal remote,
                      int flags)
{
    struct shim_endpoint *endpoint = call->endpoint;
    const bool after_peer = (flags & INIT_FLAGS) == SCIF_FENCE_INIT_PEER;
    struct shim_job job = {.in_order = true};

    int result = enter(call, &job.ticket);
    if (result == 0 && ((!after_peer && (flags & INIT_FLAGS) != SCIF_FENCE_INIT_SELF) ||
                        !(flags & SIGNAL_FLAGS) || (flags & ~(INIT_FLAGS | SIGNAL_FLAGS)) ||
                        ((flags & SCIF_SIGNAL_LOCAL) && local.offset % 4 != 0) ||
                        ((flags & SCIF_SIGNAL_REMOTE) && remote.offset % 4 != 0)))
        result = -EINVAL;
    if (result == 0 && after_peer && !is_host_loopback(endpoint))
        job.peer_ticket = SHIM_LOAD(endpoint->link.peer->copied);
    if (result == 0 && (flags & SCIF_SIGNAL_LOCAL))
        result = queue_signal(endpoint, &endpoint->own_space, local, after_peer, job);
    if (result == 0 && (flags & SCIF_SIGNAL_REMOTE))
        result = queue_signal(endpoint, &endpoint->peer_space, remote, after_peer, job);
    leave(endpoint, job.ticket);
    return result;
}
