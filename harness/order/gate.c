#include "harness/order/gate.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/protocol/command.h"
#include "harness/snapshot.h"
#include "os/clock.h"
#include "util/list.h"

#define PATIENCE_NS (4 * FERRY_SECOND) /* For one step; below the default stall_timeout. */
#define LOOK_EVERY_NS (200 * FERRY_MICROSECOND)
/* What the last step began gets this long to happen, before all that was held follows it. */
#define LINGER_NS (20 * FERRY_MILLISECOND)

/* A fabric event, or a message if it has an endpoint. */
struct held {
    struct ferry_list node;
    struct ferry_input input;
    bool ordered; /* If not, it waits for the gate to open. */
    bool announced;
    struct ferry_fabric_event event;
    struct ferry_bus_endpoint *endpoint;
    uint32_t length;
    uint8_t message[FERRY_BUS_MESSAGE_MAX];
};

struct fence {
    struct ferry_bus_endpoint *endpoint;
    uint64_t shown;
};

struct ferry_gate {
    struct ferry_fabric_ops fabric_ops;
    struct ferry_bus_ops bus_ops;
    const struct ferry_fabric_ops *fabric_below;
    const struct ferry_bus_ops *bus_below;
    struct ferry_bus *bus;
    const struct ferry_core *core;
    struct ferry_script *script;
    uint32_t host;
    bool open;
    uint32_t turn_end; /* While the core takes a turn in: the step after it. Else 0. */
    uint32_t runs_in_turn;
    struct ferry_list waiting;
    struct ferry_list released;
    struct fence fences[FERRY_SCRIPT_RANKS_MAX];
};

static struct ferry_gate *gate_of_fabric(const struct ferry_fabric *fabric)
{
    return FERRY_CONTAINER(fabric->ops, struct ferry_gate, fabric_ops);
}

static struct ferry_gate *gate_of_bus(const struct ferry_bus *bus)
{
    return FERRY_CONTAINER(bus->ops, struct ferry_gate, bus_ops);
}

static struct held *held_at(struct ferry_list *node)
{
    return FERRY_CONTAINER(node, struct held, node);
}

static void forget(struct held *held)
{
    ferry_list_remove(&held->node);
    free(held);
}

static void open_gate(struct ferry_gate *gate)
{
    if (gate->script->next < gate->script->count)
        gate->script->abandoned = true;
    gate->open = true;
    ferry_list_splice(&gate->released, &gate->waiting);
}

static void hold(struct ferry_gate *gate, const struct held *arrival)
{
    struct held *held = malloc(sizeof(*held));

    if (!held)
        abort(); /* To drop an input would make a false finding. */
    *held = *arrival;
    held->node.next = NULL;
    ferry_list_append(gate->open ? &gate->released : &gate->waiting, &held->node);
    if (!gate->script->moved_ns)
        gate->script->moved_ns = ferry_clock_ns();
}

/* NULL finds fabric events. */
static struct held *first_released(struct ferry_gate *gate,
                                   const struct ferry_bus_endpoint *endpoint)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): `forget` unlinks what it frees. */
    FERRY_LIST_EACH(node, &gate->released) {
        if (held_at(node)->endpoint == endpoint)
            return held_at(node);
    }
    return NULL;
}

static bool is_failure(const struct ferry_fabric_event *event)
{
    return event->status != FERRY_FABRIC_OK || event->kind == FERRY_FABRIC_QP_BROKEN ||
           event->kind == FERRY_FABRIC_QP_DRAINED || event->kind == FERRY_FABRIC_DEVICE_LOST;
}

static uint32_t poll_fabric(struct ferry_fabric *fabric, struct ferry_fabric_event *events,
                            uint32_t capacity)
{
    struct ferry_gate *gate = gate_of_fabric(fabric);
    struct held arrival = {.ordered = true};
    struct held *held;
    uint32_t count = 0;

    while (count < capacity && !gate->open && gate->fabric_below->poll(fabric, &arrival.event, 1)) {
        if (is_failure(&arrival.event))
            open_gate(gate);
        if (gate->open ||
            ferry_input_from_event(gate->script, gate->core, &arrival.event, &arrival.input))
            hold(gate, &arrival);
        else
            events[count++] = arrival.event;
    }
    while (count < capacity && (held = first_released(gate, NULL))) {
        events[count++] = held->event;
        forget(held);
    }
    if (count < capacity && gate->open)
        count += gate->fabric_below->poll(fabric, events + count, capacity - count);
    return count;
}

/* When it comes relative to the script is chance, so it comes after. */
static bool tears_down(const uint8_t *message, uint32_t length)
{
    struct ferry_command command;

    return ferry_command_decode(message, length, &command) &&
           (command.type == FERRY_COMMAND_CLOSE || command.type == FERRY_COMMAND_DEREGISTER);
}

static int receive(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint8_t *message)
{
    struct ferry_gate *gate = gate_of_bus(bus);
    struct held *held = first_released(gate, endpoint);
    struct held arrival = {.endpoint = endpoint};

    if (held) {
        const uint32_t length = held->length;

        memcpy(message, held->message, length);
        forget(held);
        return (int)length;
    }
    for (;;) {
        const int length = gate->bus_below->receive(bus, endpoint, message);

        if (length <= 0 || gate->open)
            return length;
        arrival.length = (uint32_t)length;
        arrival.ordered = ferry_input_from_message(gate->script, gate->core, endpoint, message,
                                                   arrival.length, &arrival.input);
        if (!arrival.ordered && !tears_down(message, arrival.length))
            return length;
        memcpy(arrival.message, message, arrival.length);
        hold(gate, &arrival);
    }
}

static uint32_t poll_bus(struct ferry_bus *bus, struct ferry_bus_event *events, uint32_t capacity)
{
    struct ferry_gate *gate = gate_of_bus(bus);
    uint32_t count = 0;

    FERRY_LIST_EACH(node, &gate->released) {
        struct held *held = held_at(node);

        if (!held->endpoint || held->announced || count == capacity)
            continue;
        held->announced = true;
        if (count == 0 || events[count - 1].endpoint != held->endpoint)
            events[count++] = (struct ferry_bus_event){FERRY_BUS_READABLE, held->endpoint};
    }
    return count < capacity ? count + gate->bus_below->poll(bus, events + count, capacity - count)
                            : count;
}

static uint64_t fenced(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    struct ferry_gate *gate = gate_of_bus(bus);
    struct ferry_input input;

    if (gate->open || !ferry_input_from_fence(gate->core, endpoint, 0, &input) ||
        input.rank >= FERRY_SCRIPT_RANKS_MAX)
        return gate->bus_below->fenced(bus, endpoint);
    gate->fences[input.rank].endpoint = endpoint;
    return gate->fences[input.rank].shown;
}

static void disconnect(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    struct ferry_gate *gate = gate_of_bus(bus);
    struct held *held;

    if (gate->script->moved_ns)
        open_gate(gate);
    while ((held = first_released(gate, endpoint)))
        forget(held);
    gate->bus_below->disconnect(bus, endpoint);
}

/* The input that `place` others precede in the queue of `wanted`, or NULL. */
static struct held *find_waiting(struct ferry_gate *gate, const struct ferry_input *wanted,
                                 uint32_t place)
{
    FERRY_LIST_EACH(node, &gate->waiting) {
        struct held *held = held_at(node);

        if (held->ordered && ferry_input_same_queue(&held->input, wanted) && place-- == 0)
            return held;
    }
    return NULL;
}

/* A link opens on the word of its queue pair, which is held, and of its peer, which is not. */
static bool would_open(const struct ferry_gate *gate, const struct held *held)
{
    struct ferry_link_view link;

    return ferry_snapshot_link(gate->core, held->event.qp_number, &link) && link.peer_ready;
}

/* Opens the gate if something else has come in its place. */
static bool has_come(struct ferry_gate *gate, const struct ferry_step *first,
                     const struct ferry_step *step)
{
    const struct ferry_input *wanted = &step->input;
    uint32_t place = 0;

    if (wanted->kind == FERRY_INPUT_FENCE) {
        struct ferry_bus_endpoint *endpoint = gate->fences[wanted->rank].endpoint;

        return endpoint && gate->bus_below->fenced(gate->bus, endpoint) >= wanted->value;
    }
    for (; first < step; first++)
        place += ferry_input_same_queue(&first->input, wanted);

    const struct held *held = find_waiting(gate, wanted, place);
    if (held && held->input.value != wanted->value)
        open_gate(gate);
    return held && !gate->open &&
           (wanted->kind != FERRY_INPUT_LINK_OPENS || would_open(gate, held));
}

static void release(struct ferry_gate *gate, const struct ferry_input *input)
{
    if (input->kind == FERRY_INPUT_FENCE) {
        gate->fences[input->rank].shown = input->value;
        return;
    }
    struct held *held = find_waiting(gate, input, 0);
    ferry_list_remove(&held->node);
    ferry_list_append(&gate->released, &held->node);
}

/* A core does something else with two inputs at once than with one and then the other. */
static void begin_turn(struct ferry_gate *gate, uint32_t next)
{
    const struct ferry_step *first = &gate->script->steps[next];
    const struct ferry_step *end = first;

    do {
        gate->script->missed = (uint32_t)(end - gate->script->steps);
        if (!has_come(gate, first, end))
            return;
    } while (!end++->ends_turn);
    for (const struct ferry_step *step = first; step < end; step++)
        release(gate, &step->input);
    gate->turn_end = (uint32_t)(end - gate->script->steps);
    gate->runs_in_turn = 0;
}

void ferry_gate_turn(struct ferry_gate *gate, const struct ferry_core *core, uint64_t now_ns,
                     uint64_t *wake_ns)
{
    struct ferry_script *script = gate->script;

    gate->core = core;
    /* The second run finishes what the first left over. */
    if (gate->turn_end && ferry_list_empty(&gate->released) && ++gate->runs_in_turn == 2) {
        script->moved_ns = now_ns;
        __sync_synchronize(); /* Whoever sees the new step must not find the old time. */
        script->next = gate->turn_end;
        gate->turn_end = 0;
    }
    const uint32_t next = script->next;
    __sync_synchronize();
    const uint64_t moved_ns = script->moved_ns;
    const uint64_t limit_ns = next < script->count ? PATIENCE_NS : LINGER_NS;

    if (!gate->open && !gate->turn_end) {
        if (script->abandoned || (moved_ns && now_ns > moved_ns + limit_ns))
            open_gate(gate);
        else if (next < script->count && script->steps[next].host == gate->host)
            begin_turn(gate, next);
    }
    if (gate->turn_end || !ferry_list_empty(&gate->released))
        *wake_ns = now_ns;
    else if (!gate->open && *wake_ns > now_ns + LOOK_EVERY_NS)
        *wake_ns = now_ns + LOOK_EVERY_NS;
}

static void lower(uint32_t *limit, uint32_t most)
{
    *limit = *limit < most ? *limit : most;
}

int ferry_gate_open(struct ferry_script *script, uint32_t host,
                    const struct ferry_device_model *device, struct ferry_fabric *fabric,
                    struct ferry_bus *bus, struct ferry_gate **result)
{
    struct ferry_gate *gate = calloc(1, sizeof(*gate));

    if (!gate)
        return -ENOMEM;
    gate->script = script;
    gate->host = host;
    gate->open = script->count == 0;
    ferry_list_init(&gate->waiting);
    ferry_list_init(&gate->released);

    gate->fabric_below = fabric->ops;
    gate->fabric_ops = *fabric->ops;
    gate->fabric_ops.poll = poll_fabric;
    fabric->ops = &gate->fabric_ops;
    lower(&fabric->limits.send_depth, device->max_send_depth);
    lower(&fabric->limits.reads, device->max_qp_reads);
    lower(&fabric->limits.receives, device->max_receives);
    lower(&fabric->limits.completions, device->max_completions);
    lower(&fabric->limits.transfer_size, device->max_transfer);

    gate->bus = bus;
    gate->bus_below = bus->ops;
    gate->bus_ops = *bus->ops;
    gate->bus_ops.receive = receive;
    gate->bus_ops.poll = poll_bus;
    gate->bus_ops.fenced = fenced;
    gate->bus_ops.disconnect = disconnect;
    bus->ops = &gate->bus_ops;
    *result = gate;
    return 0;
}
