#include <errno.h>
#include <string.h>

#include "sim/device/fabric/objects.h"
#include "util/bytes.h"

/* An adapter's address is two words: this one, and its number. */
enum {
    ADDRESS_MAGIC = 0x64616973,
    ADDRESS_USED = 8,
    OLD_ROUTES_KEPT = 32, /* Before one is used again, so that a stale handle shows. */
};

struct sim_route {
    struct ferry_route base;
    struct sim_fabric *fabric; /* NULL once destroyed. */
    struct ferry_list link;    /* Among the destroyed. */
    struct hca_route route;
    uint32_t users;
};

/* What a send or a receive holds until it is polled. Its address is the adapter's id for it. */
struct sim_datagram {
    uint64_t id;
    struct sim_route *route;
    struct hca_memory *memory;
};

void ferry_sim_datagrams_open(struct sim_fabric *fabric)
{
    struct hca_qp *qp = &fabric->datagram_qp;

    ferry_list_init(&fabric->old_routes);
    qp->send_cq = &fabric->cq;
    qp->receive_cq = &fabric->cq;
    qp->receives = &fabric->datagram_receives;
    qp->datagrams = true;
    ferry_hca_qp_add(&fabric->context, qp);
    qp->number = 0;
}

void ferry_sim_datagrams_start(struct sim_fabric *fabric, struct ferry_fabric_address *self)
{
    ferry_hca_qp_prepare(&fabric->datagram_qp);
    fabric->datagram_qp.state = FERRY_HCA_RTS;
    memset(self, 0, sizeof(*self));
    ferry_store32(self->bytes, ADDRESS_MAGIC);
    ferry_store32(self->bytes + 4, fabric->base.hca->address);
}

void ferry_sim_datagram_polled(struct sim_fabric *fabric, const struct hca_completion *completion,
                               struct ferry_fabric_event *event)
{
    struct sim_datagram *datagram = (void *)hca_pointer(completion->entry.id);

    event->id = datagram->id;
    fabric->promised--;
    if (datagram->memory)
        datagram->memory->users--;
    if (datagram->route) {
        datagram->route->users--;
        ferry_hca_retire(completion->qp, completion->work);
    } else {
        fabric->datagram_receives.taken--;
        if (event->status == FERRY_FABRIC_OK)
            event->length = completion->entry.length - fabric->base.hca->header_size;
    }
    ferry_sim_stock_give(&fabric->datagrams, datagram);
}

int ferry_sim_route_create(struct ferry_fabric *base, const struct ferry_fabric_address *address,
                           struct ferry_route **created)
{
    static const uint8_t padding[FERRY_FABRIC_ADDRESS_SIZE - ADDRESS_USED];
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct sim_route *route;

    if (ferry_sim_fabric_check_started(fabric, "route_create") != 0 ||
        ferry_load32(address->bytes) != ADDRESS_MAGIC ||
        memcmp(address->bytes + ADDRESS_USED, padding, sizeof(padding)) != 0)
        return -EINVAL;
    if (fabric->base.hca->lost)
        return -ENODEV;
    if (ferry_sim_call_fails(fabric->context.process, FERRY_SIM_DO_ROUTE))
        return -ENOMEM;
    if (fabric->old_route_count > OLD_ROUTES_KEPT) {
        fabric->old_route_count--;
        route = FERRY_CONTAINER(ferry_list_pop(&fabric->old_routes), struct sim_route, link);
    } else {
        route = ferry_sim_allocate(fabric->context.machine, sizeof(*route));
    }
    route->base.address = *address;
    route->fabric = fabric;
    route->route.address = ferry_load32(address->bytes + 4);
    fabric->context.process->objects++;
    *created = &route->base;
    return 0;
}

void ferry_sim_route_destroy(struct ferry_fabric *base, struct ferry_route *handle)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct ferry_sim_process *process = fabric->context.process;
    struct sim_route *route = FERRY_CONTAINER(handle, struct sim_route, base);

    if (route->fabric != fabric) {
        ferry_sim_misuse(process, FERRY_HCA_RULE_STALE_HANDLE, "destroyed a route twice");
    } else if (route->users) {
        ferry_sim_misuse(process, "route in use",
                         "destroyed a route before %u datagrams sent on it had been reported",
                         route->users);
    } else {
        route->fabric = NULL;
        ferry_list_append(&fabric->old_routes, &route->link);
        fabric->old_route_count++;
        process->objects--;
    }
}

static int check_send(struct sim_fabric *fabric, const struct sim_route *route,
                      const uint8_t *bytes, uint32_t length, const struct hca_memory *memory)
{
    struct ferry_sim_process *process = fabric->context.process;
    const struct ferry_fabric_limits *limits = &fabric->base.fabric.limits;
    const uint32_t most =
        memory ? limits->datagram_size : ferry_min32(limits->inline_size, limits->datagram_size);

    if (ferry_sim_fabric_check_started(fabric, "datagram_send") != 0)
        return -EINVAL;
    if (route->fabric != fabric)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_STALE_HANDLE,
                                "sent a datagram on a destroyed route");
    if (length > most)
        return ferry_sim_misuse(process, "datagram too long",
                                "sent %s datagram of %u bytes on a device that takes %u",
                                memory ? "a" : "an inline", length, most);
    if (fabric->datagram_qp.taken == fabric->queues.datagram_depth)
        return ferry_sim_misuse(process, "datagram queue overrun",
                                "sent a datagram with all %u slots of the queue taken",
                                fabric->queues.datagram_depth);
    return memory ? ferry_sim_memory_check(fabric, memory, NULL, bytes, length, 0) : 0;
}

static struct sim_datagram *datagram_new(struct sim_fabric *fabric, uint64_t id,
                                         struct sim_route *route, struct hca_memory *memory)
{
    struct sim_datagram *datagram =
        ferry_sim_stock_take(fabric->context.machine, &fabric->datagrams, sizeof(*datagram));

    *datagram = (struct sim_datagram){id, route, memory};
    return datagram;
}

int ferry_sim_datagram_send(struct ferry_fabric *base, const struct ferry_route *handle,
                            uint64_t id, const uint8_t *bytes, uint32_t length,
                            const struct ferry_memory *registered)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct sim_route *route = FERRY_CONTAINER(handle, struct sim_route, base);
    struct hca_memory *memory = sim_memory_of(registered);
    struct ferry_hca_send send = {
        .opcode = FERRY_HCA_SEND,
        .flags = FERRY_HCA_SIGNALLED | (memory ? 0U : FERRY_HCA_INLINE),
        .remote_qp = fabric->datagram_qp.wire_number,
        .piece_count = 1,
        .inline_length = length,
    };
    struct ferry_hca_piece piece = {0, 0, 0};
    struct sim_datagram *datagram;

    if (check_send(fabric, route, bytes, length, memory) != 0)
        return -EINVAL;
    if (fabric->base.hca->lost || fabric->base.hca->severed)
        return -ENODEV;
    if (sim_promise(fabric, 1) != 0)
        return -EINVAL;
    datagram = datagram_new(fabric, id, route, memory);
    send.id = (uintptr_t)datagram;
    if (memory)
        piece = (struct ferry_hca_piece){(uintptr_t)bytes, length, memory->local_key};
    if (!ferry_hca_request_post(&fabric->datagram_qp, &send, &piece, bytes, &route->route)) {
        ferry_sim_stock_give(&fabric->datagrams, datagram);
        fabric->promised--;
        return -EAGAIN;
    }
    if (memory)
        memory->users++;
    route->users++;
    return 0;
}

int ferry_sim_datagram_receive(struct ferry_fabric *base, uint64_t id, uint8_t *buffer,
                               uint32_t length, const struct ferry_memory *registered)
{
    struct sim_fabric *fabric = sim_fabric_of(base);
    struct ferry_sim_process *process = fabric->context.process;
    struct hca_memory *memory = sim_memory_of(registered);
    const uint32_t least = base->limits.datagram_header + base->limits.datagram_size;
    struct ferry_hca_receive receive = {.piece_count = 1};
    struct ferry_hca_piece piece;

    if (ferry_sim_fabric_check_started(fabric, "datagram_receive") != 0 ||
        ferry_sim_memory_check(fabric, memory, NULL, buffer, length, FERRY_HCA_LOCAL_WRITE) != 0)
        return -EINVAL;
    if (length < least)
        return ferry_sim_misuse(process, FERRY_HCA_RULE_SHORT_RECEIVE,
                                "posted a datagram receive of %u bytes where %u may arrive", length,
                                least);
    if (fabric->datagram_receives.taken == fabric->queues.datagram_depth)
        return ferry_sim_misuse(process, "datagram queue overrun",
                                "posted a datagram receive with all %u slots of the queue taken",
                                fabric->queues.datagram_depth);
    if (fabric->base.hca->lost)
        return -ENODEV;
    if (sim_promise(fabric, 1) != 0)
        return -EINVAL;
    receive.id = (uintptr_t)datagram_new(fabric, id, NULL, memory);
    piece = (struct ferry_hca_piece){(uintptr_t)buffer, length, memory->local_key};
    memory->users++;
    ferry_hca_receive_add(process->machine, &fabric->datagram_receives, &receive, &piece);
    if (fabric->datagram_qp.state == FERRY_HCA_ERROR)
        ferry_hca_qp_flush(&fabric->datagram_qp);
    return 0;
}
