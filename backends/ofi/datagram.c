/* Datagrams, on the udp provider. They are copied both ways, so it never holds a user's buffer. */
#include <stdlib.h>
#include <string.h>

#include "backends/ofi/objects.h"
#include "util/bytes.h"

enum {
    DROP_BATCH = 256 /* So that a flood cannot hold up a poll. */
};

struct ofi_route {
    struct ferry_route base;
    fi_addr_t handle;
};

/* Routes may outlive stop, so their table lasts from open to close. */
int ferry_ofi_datagrams_open(struct ofi_fabric *fabric)
{
    struct ofi_datagrams *datagrams = &fabric->datagrams;
    struct fi_info *info = fabric->provider.datagram;
    struct fi_av_attr attributes = {.type = FI_AV_TABLE};
    int result = ferry_ofi_library.fabric(info->fabric_attr, &datagrams->fabric, NULL);

    if (result == 0)
        result = fi_domain(datagrams->fabric, info, &datagrams->domain, NULL);
    return result ? result : fi_av_open(datagrams->domain, &attributes, &datagrams->routes, NULL);
}

void ferry_ofi_datagrams_close(struct ofi_fabric *fabric)
{
    OFI_CLOSE(fabric->datagrams.routes);
    OFI_CLOSE(fabric->datagrams.domain);
    OFI_CLOSE(fabric->datagrams.fabric);
}

static int post_landing(struct ofi_datagrams *datagrams)
{
    return (int)fi_recv(datagrams->endpoint, datagrams->landing, sizeof(datagrams->landing), NULL,
                        FI_ADDR_UNSPEC, NULL);
}

/* A burst that outruns the receives stays in the socket, while the user has some to post again. */
static void datagrams_ready(struct ferry_wait_source *source)
{
    struct ofi_fabric *fabric = FERRY_CONTAINER(source, struct ofi_fabric, datagrams.source);
    struct ofi_datagrams *datagrams = &fabric->datagrams;
    struct ofi_datagram_queue *queue = &datagrams->receives;
    struct fid *cq = &datagrams->cq->fid;
    uint32_t drops = queue->reported == queue->posted ? DROP_BATCH : 0;
    struct fi_cq_msg_entry entry;

    while ((queue->done != queue->posted || drops-- > 0) &&
           fi_cq_read(datagrams->cq, &entry, 1) == 1) {
        if (queue->done != queue->posted && entry.len <= fabric->base.limits.datagram_size) {
            struct ofi_datagram_slot *slot = &queue->slots[queue->done++ & queue->mask];

            memcpy(slot->buffer, datagrams->landing, entry.len);
            slot->length = (uint32_t)entry.len;
        }
        /* Between a completion and the next receive, this cannot take a datagram in. */
        fi_trywait(datagrams->fabric, &cq, 1);
        post_landing(datagrams);
    }
}

static bool create_queue(struct ofi_datagram_queue *queue, uint32_t depth)
{
    memset(queue, 0, sizeof(*queue));
    queue->mask = ferry_power_of_two(depth) - 1;
    queue->slots = calloc(queue->mask + 1, sizeof(queue->slots[0]));
    return queue->slots != NULL;
}

static int adopt_socket(const struct ofi_fabric *fabric, const union ofi_socket *address)
{
    const struct ofi_socket_query query = {OFI_SOCKET_DATAGRAM, address, NULL};
    const int result = ferry_ofi_find_socket(ofi_next_descriptor(fabric), &query);

    return result < 0 ? result : 0;
}

int ferry_ofi_datagrams_start(struct ofi_fabric *fabric, uint32_t depth,
                              struct ferry_fabric_address *self)
{
    struct ofi_datagrams *datagrams = &fabric->datagrams;
    struct fi_cq_attr attributes = {.size = 8, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    union ofi_socket address;
    size_t size = sizeof(address);
    int result;

    datagrams->depth = depth;
    datagrams->source.ready = datagrams_ready;
    if (!create_queue(&datagrams->sends, depth) || !create_queue(&datagrams->receives, depth))
        return -ENOMEM;
    result = fi_cq_open(datagrams->domain, &attributes, &datagrams->cq, NULL);
    if (result == 0)
        result = ferry_ofi_watch(fabric, &datagrams->cq->fid, &datagrams->source);
    if (result == 0)
        result =
            fi_endpoint(datagrams->domain, fabric->provider.datagram, &datagrams->endpoint, NULL);
    if (result == 0)
        result = fi_ep_bind(datagrams->endpoint, &datagrams->routes->fid, 0);
    if (result == 0)
        result = fi_ep_bind(datagrams->endpoint, &datagrams->cq->fid, FI_TRANSMIT | FI_RECV);
    if (result == 0)
        result = fi_enable(datagrams->endpoint);
    if (result == 0)
        result = fi_getname(&datagrams->endpoint->fid, &address, &size);
    if (result == 0)
        result = adopt_socket(fabric, &address);
    if (result == 0)
        result = post_landing(datagrams);
    if (result < 0)
        return ofi_error(result);
    ferry_ofi_address_write(&address, self);
    return 0;
}

void ferry_ofi_datagrams_stop(struct ofi_fabric *fabric)
{
    struct ofi_datagrams *datagrams = &fabric->datagrams;

    OFI_CLOSE(datagrams->endpoint);
    if (datagrams->cq)
        ferry_ofi_unwatch(fabric, &datagrams->cq->fid);
    OFI_CLOSE(datagrams->cq);
    free(datagrams->sends.slots);
    free(datagrams->receives.slots);
    datagrams->sends.slots = NULL;
    datagrams->receives.slots = NULL;
}

int ferry_ofi_route_create(struct ferry_fabric *base, const struct ferry_fabric_address *address,
                           struct ferry_route **created)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    union ofi_socket socket;
    struct ofi_route *route;
    const int result = ferry_ofi_address_read(&fabric->provider.address, address, &socket);

    if (result < 0)
        return result;
    route = calloc(1, sizeof(*route));
    if (!route ||
        fi_av_insert(fabric->datagrams.routes, &socket, 1, &route->handle, 0, NULL) != 1) {
        free(route);
        return -ENOMEM;
    }
    route->base.address = *address;
    *created = &route->base;
    return 0;
}

void ferry_ofi_route_destroy(struct ferry_fabric *base, struct ferry_route *route_base)
{
    struct ofi_route *route = FERRY_CONTAINER(route_base, struct ofi_route, base);

    fi_av_remove(ofi_fabric_of(base)->datagrams.routes, &route->handle, 1, 0);
    free(route);
}

int ferry_ofi_datagram_send(struct ferry_fabric *base, const struct ferry_route *route_base,
                            uint64_t id, const uint8_t *bytes, uint32_t length,
                            const struct ferry_memory *memory)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    struct ofi_datagram_queue *queue = &fabric->datagrams.sends;
    struct ofi_datagram_slot *slot = &queue->slots[queue->done & queue->mask];
    ssize_t result;

    if (length > (memory ? base->limits.datagram_size : base->limits.inline_size))
        return -EMSGSIZE;
    if (queue->done - queue->reported == fabric->datagrams.depth)
        return -EAGAIN;
    result = fi_inject(fabric->datagrams.endpoint, bytes, length,
                       FERRY_CONTAINER(route_base, const struct ofi_route, base)->handle);
    if (result == -FI_EAGAIN)
        return -EAGAIN;
    slot->id = id;
    slot->status = result == 0 ? FERRY_FABRIC_OK : FERRY_FABRIC_FAILED;
    queue->done++;
    ferry_wait_set_raise(&fabric->waits);
    return 0;
}

int ferry_ofi_datagram_receive(struct ferry_fabric *base, uint64_t id, uint8_t *buffer,
                               uint32_t length, const struct ferry_memory *memory)
{
    struct ofi_datagrams *datagrams = &ofi_fabric_of(base)->datagrams;
    struct ofi_datagram_queue *queue = &datagrams->receives;
    struct ofi_datagram_slot *slot = &queue->slots[queue->posted & queue->mask];

    (void)memory;
    if (length < base->limits.datagram_size)
        return -EINVAL;
    if (queue->posted - queue->reported == datagrams->depth)
        return -EAGAIN;
    slot->id = id;
    slot->buffer = buffer;
    queue->posted++;
    return 0;
}
