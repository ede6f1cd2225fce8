#include <errno.h>
#include <string.h>

#include "sim/device/bus_internal.h"
#include "util/assert.h"
#include "util/bytes.h"

enum {
    SHORT_MAX = 216 /* Nearly all messages; with its record, one fills four lines. */
};

static void raise_event(struct sim_endpoint *endpoint, enum ferry_bus_event_kind kind)
{
    struct ferry_sim_bus *bus = endpoint->bus;

    if (endpoint->closed)
        return;
    endpoint->events |= 1U << kind;
    ferry_list_append(&bus->eventful, &endpoint->event_link);
    if (bus->armed) {
        bus->armed = false;
        bus->raised = true;
        if (bus->process->signal)
            bus->process->signal(bus->process);
    }
}

static inline void raise_readable(struct sim_endpoint *endpoint)
{
    if (endpoint->listening) {
        endpoint->listening = false;
        raise_event(endpoint, FERRY_BUS_READABLE);
    }
}

static void messages_arrive(struct ferry_sim_timer *timer)
{
    struct sim_endpoint *endpoint = FERRY_CONTAINER(timer, struct sim_endpoint, arrival);
    struct ferry_sim_machine *machine = endpoint->bus->machine;
    struct sim_message *message = endpoint->in_transit;

    for (; message && message->due_ns <= ferry_sim_now(machine); message = message->next) {
        ferry_sim_note(machine, endpoint->bus->process, FERRY_SIM_COPY_MESSAGE, message->length);
        if (machine->watcher.moved) {
            const struct ferry_sim_copy copy = {.local.process = endpoint->peer->bus->process,
                                                .remote.process = endpoint->bus->process,
                                                .posted_ns = message->posted_ns,
                                                .length = message->length,
                                                .kind = FERRY_SIM_COPY_MESSAGE};

            machine->watcher.moved(machine, &copy);
        }
    }
    endpoint->in_transit = message;
    if (message)
        ferry_sim_timer_set(&machine->scheduler, timer, message->due_ns);
    raise_readable(endpoint);
}

static __attribute__((noinline)) void decide_message(struct sim_endpoint *endpoint,
                                                     struct sim_message *message, uint64_t due_ns)
{
    const struct ferry_sim_bus *bus = endpoint->bus;
    const struct ferry_sim_watcher *watcher = &bus->machine->watcher;
    const struct ferry_sim_subject subject = {bus == bus->listener ? FERRY_SIM_DO_EVENT
                                                                   : FERRY_SIM_DO_COMMAND,
                                              endpoint->connector, NULL, 0};
    struct ferry_sim_decision decision;

    ferry_sim_decide(&endpoint->entity, &subject, due_ns, &decision);
    message->due_ns = due_ns + decision.late;
    if (decision.garbled && watcher->garble)
        message->length = watcher->garble(endpoint->connector, subject.action, decision.garbled,
                                          message->bytes, message->length, NULL);
}

static int send_message(struct ferry_bus *interface, struct ferry_bus_endpoint *handle,
                        const uint8_t *bytes, uint32_t length)
{
    struct sim_endpoint *endpoint = sim_endpoint(interface, handle, "send");
    struct ferry_sim_bus *bus = sim_bus(interface);
    struct ferry_sim_machine *machine = bus->machine;
    const struct ferry_sim_bus_model *model = &bus->model;
    const uint64_t due_ns = ferry_sim_now(machine) + model->latency_ns;
    const bool is_long = length > SHORT_MAX;
    struct sim_message *message;
    struct sim_endpoint *peer;

    if (!endpoint)
        return -EINVAL;
    if (length - 1 >= FERRY_BUS_MESSAGE_MAX)
        return ferry_sim_misuse(bus->process, "bad length", "sent a bus message of %u bytes",
                                length);
    if (endpoint->reset)
        return -ECONNRESET;
    peer = endpoint->peer;
    if (peer->queued >= model->queue) {
        endpoint->wants_to_send = true;
        return -EAGAIN;
    }

    message =
        ferry_sim_stock_take(machine, &machine->messages[is_long],
                             sizeof(*message) + (is_long ? FERRY_BUS_MESSAGE_MAX : SHORT_MAX));
    message->is_long = is_long;
    message->next = NULL;
    message->posted_ns = ferry_sim_now(machine);
    message->length = length;
    memcpy(message->bytes, bytes, length);
    if (endpoint->entity.plain)
        message->due_ns = due_ns + ferry_sim_jitter(ferry_sim_entity_step(&endpoint->entity));
    else
        decide_message(endpoint, message, due_ns);
    if (peer->queued++)
        peer->newest->next = message;
    else
        peer->oldest = message;
    peer->newest = message;
    if (!peer->in_transit) {
        peer->in_transit = message;
        ferry_sim_timer_set(&machine->scheduler, &peer->arrival, message->due_ns);
    }
    return 0;
}

static int receive_message(struct ferry_bus *interface, struct ferry_bus_endpoint *handle,
                           uint8_t *bytes)
{
    struct sim_endpoint *endpoint = sim_endpoint(interface, handle, "receive");
    struct sim_message *message;
    uint32_t length;

    if (!endpoint)
        return -EINVAL;
    message = endpoint->oldest;
    if (message == endpoint->in_transit) {
        if (!message && endpoint->reset)
            return -ECONNRESET;
        endpoint->listening = true;
        return -EAGAIN;
    }
    length = message->length;
    if (!length)
        return -EPROTO; /* Garbled to nothing: the framing is lost for good. */
    memcpy(bytes, message->bytes, length);
    endpoint->oldest = message->next;
    endpoint->queued--;
    ferry_sim_stock_give(&endpoint->bus->machine->messages[message->is_long], message);
    if (endpoint->peer->wants_to_send) {
        endpoint->peer->wants_to_send = false;
        raise_event(endpoint->peer, FERRY_BUS_WRITABLE);
    }
    return (int)length;
}

static void reset_end(struct sim_endpoint *endpoint)
{
    if (endpoint->reset)
        return;
    endpoint->reset = true;
    ferry_sim_dma_abort(endpoint);
    if (!endpoint->in_transit)
        raise_readable(endpoint);
}

static void disconnect(struct ferry_bus *interface, struct ferry_bus_endpoint *handle)
{
    struct sim_endpoint *endpoint = sim_endpoint(interface, handle, "disconnect");
    struct ferry_sim_machine *machine = sim_bus(interface)->machine;

    if (!endpoint)
        return;
    endpoint->closed = true;
    reset_end(endpoint);
    reset_end(endpoint->peer);
    ferry_sim_windows_close(endpoint);
    ferry_sim_timer_cancel(&machine->scheduler, &endpoint->arrival);
    while (endpoint->oldest) {
        struct sim_message *message = endpoint->oldest;

        endpoint->oldest = message->next;
        ferry_sim_stock_give(&machine->messages[message->is_long], message);
    }
    endpoint->bus->fences_unseen -= endpoint->fenced != endpoint->fenced_seen;
    ferry_list_remove(&endpoint->link);
    ferry_list_remove(&endpoint->event_link);
    if (!(endpoint->events & 1U << FERRY_BUS_ACCEPTED))
        endpoint->bus->process->objects--;
}

static uint32_t poll_events(struct ferry_bus *interface, struct ferry_bus_event *events,
                            uint32_t capacity)
{
    struct ferry_sim_bus *bus = sim_bus(interface);
    uint32_t count = 0;

    while (!ferry_list_empty(&bus->eventful) && count < capacity) {
        struct sim_endpoint *endpoint =
            FERRY_CONTAINER(bus->eventful.next, struct sim_endpoint, event_link);

        events[count].kind = (enum ferry_bus_event_kind)__builtin_ctz(endpoint->events);
        events[count].endpoint = &endpoint->base;
        bus->process->objects += events[count].kind == FERRY_BUS_ACCEPTED;
        count++;
        endpoint->events &= endpoint->events - 1;
        if (!endpoint->events)
            ferry_list_remove(&endpoint->event_link);
    }
    return count;
}

static void arm(struct ferry_bus *interface)
{
    struct ferry_sim_bus *bus = sim_bus(interface);

    bus->armed = true;
    bus->raised = false;
}

/* Endpoints that the user was never told of are the bus's to close. */
static void close_bus(struct ferry_bus *interface)
{
    struct ferry_sim_bus *bus = sim_bus(interface);

    bus->armed = false;
    FERRY_LIST_EACH(node, &bus->endpoints) {
        struct sim_endpoint *endpoint = FERRY_CONTAINER(node, struct sim_endpoint, link);

        if (endpoint->events & 1U << FERRY_BUS_ACCEPTED)
            disconnect(interface, &endpoint->base);
    }
    ferry_sim_bus_sever(bus);
}

static const struct ferry_bus_ops bus_ops = {
    .send = send_message,
    .receive = receive_message,
    .window_open = ferry_sim_window_open,
    .window_close = ferry_sim_window_close,
    .dma = ferry_sim_dma,
    .fence = ferry_sim_fence,
    .fenced = ferry_sim_fenced,
    .put = ferry_sim_put,
    .get = ferry_sim_get,
    .disconnect = disconnect,
    .poll = poll_events,
    .arm = arm,
    .close = close_bus,
};

static struct ferry_sim_bus *bus_new(struct ferry_sim_process *process)
{
    struct ferry_sim_bus *bus = ferry_sim_allocate(process->machine, sizeof(*bus));

    bus->base.ops = &bus_ops;
    bus->base.descriptor = -1;
    bus->base.name = "sim";
    bus->machine = process->machine;
    bus->process = process;
    ferry_list_init(&bus->endpoints);
    ferry_list_init(&bus->eventful);
    return bus;
}

static struct sim_endpoint *endpoint_new(struct ferry_sim_bus *bus,
                                         struct ferry_sim_process *connector, uint16_t peer_node)
{
    struct sim_endpoint *endpoint = ferry_sim_allocate(bus->machine, sizeof(*endpoint));

    endpoint->base.peer_node = peer_node;
    endpoint->bus = bus;
    endpoint->connector = connector;
    endpoint->listening = true;
    endpoint->arrival.fire = messages_arrive;
    ferry_list_init(&endpoint->dmas);
    ferry_list_append(&bus->endpoints, &endpoint->link);
    ferry_sim_entity_init(&endpoint->entity, connector, FERRY_SIM_PART_ENDPOINT);
    return endpoint;
}

struct ferry_sim_bus *ferry_sim_bus_listen(struct ferry_sim_process *process,
                                           const struct ferry_sim_bus_model *model)
{
    struct ferry_sim_bus *bus = bus_new(process);

    bus->listener = bus;
    bus->model = *model;
    bus->cards = ferry_sim_allocate(bus->machine, FERRY_SIM_CARDS_MAX * sizeof(*bus->cards));
    for (int card = 0; card < FERRY_SIM_CARDS_MAX; card++) {
        ferry_sim_wire_init(&bus->cards[card][0], model->bandwidth);
        bus->cards[card][1] = bus->cards[card][0];
    }
    return bus;
}

struct ferry_sim_bus *ferry_sim_bus_connect(struct ferry_sim_process *process,
                                            struct ferry_sim_bus *listener, uint16_t node,
                                            struct ferry_bus_endpoint **endpoint)
{
    struct ferry_sim_bus *bus = bus_new(process);
    struct sim_endpoint *own = endpoint_new(bus, process, 0);
    struct sim_endpoint *accepted = endpoint_new(listener, process, node);

    FERRY_ASSERT(node >= 1 && node <= FERRY_SIM_CARDS_MAX);
    bus->listener = listener;
    bus->model = listener->model;
    for (int way = 0; way < 2; way++)
        accepted->wires[way] = own->wires[!way] = &listener->cards[node - 1][way];
    own->peer = accepted;
    accepted->peer = own;
    process->objects++;
    raise_event(accepted, FERRY_BUS_ACCEPTED);
    if (listener->severed)
        ferry_sim_bus_sever(bus);
    *endpoint = &own->base;
    return bus;
}

struct ferry_bus *ferry_sim_bus_interface(struct ferry_sim_bus *bus)
{
    return &bus->base;
}

struct ferry_sim_bus *ferry_sim_bus_of(struct ferry_bus *interface)
{
    return sim_bus(interface);
}

bool ferry_sim_bus_raised(const struct ferry_sim_bus *bus)
{
    return bus->raised;
}

void ferry_sim_bus_sever(struct ferry_sim_bus *bus)
{
    bus->severed = true;
    FERRY_LIST_EACH(node, &bus->endpoints) {
        struct sim_endpoint *endpoint = FERRY_CONTAINER(node, struct sim_endpoint, link);

        reset_end(endpoint);
        reset_end(endpoint->peer);
    }
}
