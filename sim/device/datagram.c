#include <errno.h>
#include <string.h>

#include "core/bytes.h"
#include "sim/device/adapter_internal.h"

/* An adapter's address is two words: this one, and its number. */
enum {
    ADDRESS_MAGIC = 0x64616973,
    ADDRESS_USED = 8,
    SEND_NS = 200,
    HEADER_JUNK = 0xee,
    OLD_ROUTES_KEPT = 32, /* Before one is used again, so that a stale handle shows. */
};

/* A datagram on its way. */
struct sim_packet {
    struct ferry_sim_timer timer;
    struct ferry_list link; /* Among the replays of its address. */
    struct ferry_sim_adapter *source;
    struct ferry_sim_fate fate;
    uint64_t posted_ns;
    uint32_t address;
    uint32_t length;
    uint8_t bytes[FERRY_DATAGRAM_SIZE_MAX];
};

static struct ferry_sim_adapter *adapter_at(const struct ferry_sim_machine *machine,
                                            uint32_t address)
{
    return address < machine->address_count ? machine->adapters[address] : NULL;
}

static void drop(struct sim_packet *packet)
{
    struct ferry_sim_adapter *source = packet->source;
    const struct ferry_sim_adapter *target = adapter_at(source->machine, packet->address);
    const struct ferry_sim_incident_report report = {FERRY_SIM_DATAGRAM_DROPPED, source->process,
                                                     target ? target->process : NULL, 0, NULL};

    ferry_sim_stock_give(&source->machine->packets, packet);
    ferry_sim_incident(&report);
}

static void arrive(struct ferry_sim_timer *timer)
{
    struct sim_packet *packet = FERRY_CONTAINER(timer, struct sim_packet, timer);
    struct ferry_sim_machine *machine = packet->source->machine;
    struct ferry_sim_adapter *target = adapter_at(machine, packet->address);
    struct ferry_sim_copy copy = {
        .posted_ns = packet->posted_ns, .length = packet->length, .kind = FERRY_SIM_COPY_DATAGRAM};
    struct sim_completion *receive;

    /* One that is larger than the port's MTU never gets there. */
    if (!target || target->severed || !target->datagram_receives.first ||
        packet->length > target->base.limits.datagram_size) {
        drop(packet);
        return;
    }
    receive = sim_queue_pop(&target->datagram_receives);
    memset(receive->buffer, HEADER_JUNK, target->base.limits.datagram_header);
    memcpy(receive->buffer + target->base.limits.datagram_header, packet->bytes, packet->length);
    receive->event.length = packet->length;
    copy.local.process = packet->source->process;
    copy.remote.process = target->process;
    ferry_sim_stock_give(&machine->packets, packet);
    ferry_sim_moved(machine, &copy);
    sim_adapter_report(target, receive);
}

static struct sim_packet *packet_new(struct ferry_sim_machine *machine)
{
    struct sim_packet *packet = ferry_sim_stock_take(machine, &machine->packets, sizeof(*packet));

    packet->timer.fire = arrive;
    return packet;
}

static struct sim_packet *packet_clone(const struct sim_packet *packet)
{
    struct sim_packet *clone = packet_new(packet->source->machine);

    memcpy(&clone->source, &packet->source,
           offsetof(struct sim_packet, bytes) - offsetof(struct sim_packet, source) +
               packet->length);
    return clone;
}

/* Sends again those whose turn has come, now that another datagram is going to `target`. */
static void replay(struct ferry_sim_adapter *target, uint64_t due_ns)
{
    FERRY_LIST_EACH(node, &target->replays) {
        struct sim_packet *stale = FERRY_CONTAINER(node, struct sim_packet, link);

        if (--stale->fate.replayed == 0) {
            ferry_list_remove(node);
            ferry_sim_timer_set(&target->machine->scheduler, &stale->timer, due_ns);
        }
    }
}

static void launch(struct sim_packet *packet, const uint8_t *bytes)
{
    struct ferry_sim_adapter *source = packet->source;
    struct ferry_sim_machine *machine = source->machine;
    struct ferry_sim_adapter *target = adapter_at(machine, packet->address);
    const struct ferry_sim_fate *fate = &packet->fate;
    const uint64_t due_ns =
        ferry_sim_wire_book(&source->port->out, ferry_sim_now(machine), packet->length) +
        source->port->latency_ns + fate->late;

    if (packet->length)
        memcpy(packet->bytes, bytes, packet->length);
    if (target) {
        replay(target, due_ns);
        if (fate->replayed)
            ferry_list_append(&target->replays, &packet_clone(packet)->link);
    }
    if (fate->doubled)
        ferry_sim_timer_set(&machine->scheduler, &packet_clone(packet)->timer,
                            due_ns + fate->doubled);
    if (fate->lost) {
        drop(packet);
        return;
    }
    if (fate->garbled && machine->watcher.garble)
        packet->length =
            machine->watcher.garble(source->process, FERRY_SIM_DO_DATAGRAM, fate->garbled,
                                    packet->bytes, packet->length, NULL);
    ferry_sim_timer_set(&machine->scheduler, &packet->timer, due_ns);
}

static void sends_fall_due(struct ferry_sim_timer *timer)
{
    struct ferry_sim_adapter *adapter =
        FERRY_CONTAINER(timer, struct ferry_sim_adapter, datagram_timer);
    struct ferry_sim_scheduler *scheduler = &adapter->machine->scheduler;
    struct sim_completion *send;

    while ((send = adapter->datagram_sends.first) && send->due_ns <= scheduler->now_ns) {
        sim_queue_pop(&adapter->datagram_sends);
        if (send->packet)
            launch(send->packet, send->buffer);
        sim_adapter_report(adapter, send);
    }
    if (send)
        ferry_sim_timer_set(scheduler, timer, send->due_ns);
}

void ferry_sim_datagrams_start(struct ferry_sim_adapter *adapter, struct ferry_fabric_address *self)
{
    adapter->datagram_timer.fire = sends_fall_due;
    memset(self, 0, sizeof(*self));
    ferry_store32(self->bytes, ADDRESS_MAGIC);
    ferry_store32(self->bytes + 4, adapter->address);
}

void ferry_sim_datagrams_flush(struct ferry_sim_adapter *adapter)
{
    struct sim_completion *posted;

    ferry_sim_timer_cancel(&adapter->machine->scheduler, &adapter->datagram_timer);
    while ((posted = sim_queue_pop(&adapter->datagram_sends))) {
        if (posted->packet)
            drop(posted->packet);
        posted->event.status = FERRY_FABRIC_FLUSHED;
        sim_adapter_report(adapter, posted);
    }
    while ((posted = sim_queue_pop(&adapter->datagram_receives))) {
        posted->event.status = FERRY_FABRIC_FLUSHED;
        sim_adapter_report(adapter, posted);
    }
}

int ferry_sim_route_create(struct ferry_fabric *fabric, const struct ferry_fabric_address *address,
                           struct ferry_route **created)
{
    static const uint8_t padding[FERRY_FABRIC_ADDRESS_SIZE - ADDRESS_USED];
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct sim_route *route;

    if (ferry_sim_adapter_check_started(adapter, "route_create") != 0 ||
        ferry_load32(address->bytes) != ADDRESS_MAGIC ||
        memcmp(address->bytes + ADDRESS_USED, padding, sizeof(padding)) != 0)
        return -EINVAL;
    if (adapter->lost)
        return -ENODEV;
    if (ferry_sim_call_fails(adapter->process, FERRY_SIM_DO_ROUTE))
        return -ENOMEM;
    if (adapter->old_route_count > OLD_ROUTES_KEPT) {
        adapter->old_route_count--;
        route = FERRY_CONTAINER(ferry_list_pop(&adapter->old_routes), struct sim_route, link);
    } else {
        route = ferry_sim_allocate(adapter->machine, sizeof(*route));
    }
    route->base.address = *address;
    route->adapter = adapter;
    route->address = ferry_load32(address->bytes + 4);
    adapter->process->objects++;
    *created = &route->base;
    return 0;
}

void ferry_sim_route_destroy(struct ferry_fabric *fabric, struct ferry_route *handle)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct sim_route *route = FERRY_CONTAINER(handle, struct sim_route, base);

    if (route->adapter != adapter) {
        ferry_sim_misuse(adapter->process, "stale handle", "destroyed a route twice");
    } else if (route->users) {
        ferry_sim_misuse(adapter->process, "route in use",
                         "destroyed a route before %u datagrams sent on it had been reported",
                         route->users);
    } else {
        route->adapter = NULL;
        ferry_list_append(&adapter->old_routes, &route->link);
        adapter->old_route_count++;
        adapter->process->objects--;
    }
}

static int check_send(struct ferry_sim_adapter *adapter, const struct sim_route *route,
                      const uint8_t *bytes, uint32_t length, const struct ferry_memory *memory)
{
    const struct ferry_fabric_limits *limits = &adapter->base.limits;
    const uint32_t most =
        memory ? limits->datagram_size : ferry_min32(limits->inline_size, limits->datagram_size);

    if (ferry_sim_adapter_check_started(adapter, "datagram_send") != 0)
        return -EINVAL;
    if (route->adapter != adapter)
        return ferry_sim_misuse(adapter->process, "stale handle",
                                "sent a datagram on a destroyed route");
    if (length > most)
        return ferry_sim_misuse(adapter->process, "datagram too long",
                                "sent %s datagram of %u bytes on a device that takes %u",
                                memory ? "a" : "an inline", length, most);
    if (adapter->datagram_sends_taken == adapter->queues.datagram_depth)
        return ferry_sim_misuse(adapter->process, "datagram queue overrun",
                                "sent a datagram with all %u slots of the queue taken",
                                adapter->queues.datagram_depth);
    return memory ? ferry_sim_memory_check(adapter, memory, NULL, bytes, length, 0) : 0;
}

int ferry_sim_datagram_send(struct ferry_fabric *fabric, const struct ferry_route *handle,
                            uint64_t id, const uint8_t *bytes, uint32_t length,
                            const struct ferry_memory *memory)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    struct ferry_sim_machine *machine = adapter->machine;
    struct ferry_sim_gate *gate = &adapter->datagram_gate;
    const struct ferry_sim_subject subject = {FERRY_SIM_DO_DATAGRAM, adapter->process, NULL, 0};
    struct sim_route *route = (struct sim_route *)handle;
    const uint64_t now_ns = ferry_sim_now(machine);
    struct sim_completion *send;
    struct sim_packet *packet;

    if (check_send(adapter, route, bytes, length, memory) != 0)
        return -EINVAL;
    if (adapter->lost || adapter->severed)
        return -ENODEV;
    if (!ferry_sim_gate_pass(gate, &adapter->datagram_entity, &subject, adapter->process))
        return -EAGAIN;
    if (sim_adapter_promise(adapter, 1) != 0)
        return -EINVAL;

    packet = packet_new(machine);
    packet->source = adapter;
    packet->fate = gate->fate;
    packet->posted_ns = now_ns;
    packet->address = route->address;
    packet->length = length;
    send = sim_completion_new(adapter, FERRY_FABRIC_DATAGRAM_SENT);
    send->event.id = id;
    send->route = route;
    send->memory = (struct sim_memory *)memory;
    send->buffer = (uint8_t *)bytes;
    send->due_ns = now_ns + SEND_NS + gate->fate.late_report;
    /* The buffer is read as late as may be, unless the answer is to beat the report. */
    send->packet = memory && !gate->fate.late_report ? packet : NULL;
    if (!send->packet)
        launch(packet, bytes);
    if (memory)
        send->memory->users++;
    route->users++;
    adapter->datagram_sends_taken++;
    machine->datagrams++;
    if (!adapter->datagram_sends.first)
        ferry_sim_timer_set(&machine->scheduler, &adapter->datagram_timer, send->due_ns);
    sim_queue_append(&adapter->datagram_sends, send);
    return 0;
}

int ferry_sim_datagram_receive(struct ferry_fabric *fabric, uint64_t id, uint8_t *buffer,
                               uint32_t length, const struct ferry_memory *memory)
{
    struct ferry_sim_adapter *adapter = sim_adapter(fabric);
    const uint32_t least = fabric->limits.datagram_header + fabric->limits.datagram_size;
    struct sim_completion *receive;

    if (ferry_sim_adapter_check_started(adapter, "datagram_receive") != 0 ||
        ferry_sim_memory_check(adapter, memory, NULL, buffer, length, FERRY_MEMORY_LOCAL_WRITE) !=
            0)
        return -EINVAL;
    if (length < least)
        return ferry_sim_misuse(adapter->process, "receive buffer too short",
                                "posted a datagram receive of %u bytes where %u may arrive", length,
                                least);
    if (adapter->datagram_receives_taken == adapter->queues.datagram_depth)
        return ferry_sim_misuse(adapter->process, "datagram queue overrun",
                                "posted a datagram receive with all %u slots of the queue taken",
                                adapter->queues.datagram_depth);
    if (adapter->lost)
        return -ENODEV;
    if (sim_adapter_promise(adapter, 1) != 0)
        return -EINVAL;
    receive = sim_completion_new(adapter, FERRY_FABRIC_DATAGRAM_RECEIVED);
    receive->event.id = id;
    receive->memory = (struct sim_memory *)memory;
    receive->memory->users++;
    receive->buffer = buffer;
    adapter->datagram_receives_taken++;
    sim_queue_append(&adapter->datagram_receives, receive);
    return 0;
}
