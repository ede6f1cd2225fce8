/* rxm retries a failed connect without end, and tells nobody of messages that a broken connection
 * lost. Either would leave a job hanging with no word of why. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "frontends/provider/objects.h"

/* If a peer has died, its launcher ends the job within this, and names the right rank. */
#define LAUNCHER_GRACE_NS (5 * PROVIDER_SECOND)
#define SILENCE_NOTED_NS (300 * PROVIDER_SECOND)

enum {
    ATTEMPTS_MAX = 3,
    EXIT_UNAVAILABLE = 3,
};

struct failed_peer {
    struct ferry_list node;
    struct ferry_address address;
    enum ferry_status status;
    enum ferry_resource resource;
    uint32_t attempts;
    uint64_t note_ns;
};

static struct failed_peer *find(const struct provider_fabric *fabric,
                                const struct ferry_address *address)
{
    FERRY_LIST_EACH(node, &fabric->failed_peers) {
        struct failed_peer *peer = FERRY_CONTAINER(node, struct failed_peer, node);

        if (memcmp(&peer->address, address, sizeof(*address)) == 0)
            return peer;
    }
    return NULL;
}

static void forget(struct failed_peer *peer)
{
    ferry_list_remove(&peer->node);
    free(peer);
}

void *provider_must_have(const struct provider_fabric *fabric, void *memory)
{
    if (!memory) {
        provider_say(fabric, "out of memory");
        _exit(EXIT_UNAVAILABLE);
    }
    return memory;
}

void provider_note_connect(struct provider_fabric *fabric, const struct ferry_address *address,
                           const struct ferry_event *event)
{
    struct failed_peer *peer = find(fabric, address);

    if (event->status == FERRY_OK || event->status == FERRY_REJECTED ||
        event->status == FERRY_DISCONNECTED || !fabric->under_rxm) {
        if (peer)
            forget(peer);
        return;
    }
    if (!peer) {
        peer = provider_must_have(fabric, calloc(1, sizeof(*peer)));
        peer->address = *address;
        peer->note_ns = provider_clock_ns() + SILENCE_NOTED_NS;
        ferry_list_append(&fabric->failed_peers, &peer->node);
    }
    peer->status = event->status;
    peer->resource = (enum ferry_resource)event->value;
    /* A rank may compute for as long as it likes before it answers. */
    peer->attempts += event->status != FERRY_TIMED_OUT;
    if (event->status == FERRY_TIMED_OUT && provider_clock_ns() >= peer->note_ns) {
        provider_say(fabric, "a peer has not answered a connect for five minutes: it is computing, "
                             "or the fabric does not reach it; still trying");
        peer->note_ns = UINT64_MAX;
    }
}

int provider_check_peer(struct provider_fabric *fabric, const struct ferry_address *address)
{
    struct failed_peer *peer = find(fabric, address);

    if (!peer || peer->attempts < ATTEMPTS_MAX)
        return 0;
    const enum ferry_status status = peer->status;

    if (status == FERRY_NO_RESOURCES)
        provider_say(fabric, "cannot connect to a peer: ran out of %s",
                     ferry_resource_text(peer->resource));
    else
        provider_say(fabric, "cannot connect to a peer: %s", ferry_status_text(status));
    forget(peer);
    return -provider_error_of(status);
}

void provider_note_loss(struct provider_fabric *fabric, enum ferry_status status)
{
    if (!fabric->under_rxm || (fabric->loss && status != FERRY_PROXY_LOST))
        return;
    fabric->loss = status;
    fabric->exit_ns = provider_clock_ns() + (status == FERRY_PROXY_LOST ? 0 : LAUNCHER_GRACE_NS);
}

/* An error in rxm's CQ would belong to no request, and Open MPI crashes on such a one. */
void provider_exit_if_due(const struct provider_fabric *fabric)
{
    if (!fabric->loss || provider_clock_ns() < fabric->exit_ns)
        return;
    if (fabric->loss == FERRY_PROXY_LOST)
        provider_say(fabric, "ferryd has gone, so this rank ends; see ferryd's log");
    else
        provider_say(fabric, "messages to a peer were lost, so this rank ends: %s",
                     ferry_status_text(fabric->loss));
    _exit(EXIT_UNAVAILABLE);
}

void provider_failures_free(struct provider_fabric *fabric)
{
    FERRY_LIST_EACH(node, &fabric->failed_peers)
        free(FERRY_CONTAINER(node, struct failed_peer, node));
}
