/* Bus commands in any order and with any arguments, against a real core on simulated devices. The
 * rank is its own peer. Whatever it says, the core must end idle, with nothing left. */
#include <stdlib.h>

#include "core/api/core.h"
#include "core/protocol/command.h"
#include "os/memory.h"
#include "sim/rig/rig.h"

enum {
    BYTES_PER_COMMAND = 8,
    COMMANDS_MAX = 48,
    STEPS_PER_COMMAND = 16,
    STEPS_TO_END = 10000,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct ferry_sim_rig sim;
static struct ferry_core *core;
static struct ferry_bus *bus;
static struct ferry_bus_endpoint *endpoint;
static struct ferry_command known; /* What the core has told the rank, which it could not guess. */
static uint8_t memory[FERRY_BUS_PAGE_SIZE] __attribute__((aligned(FERRY_BUS_PAGE_SIZE)));

static void step(void)
{
    ferry_core_run(core, sim.bus_rig.now_ns(&sim.bus_rig));
    sim.bus_rig.pause(&sim.bus_rig);
}

static void say(struct ferry_command *command)
{
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];
    struct ferry_report report;
    int length;

    bus->ops->send(bus, endpoint, bytes, ferry_command_encode(command, bytes));
    for (uint32_t i = 0; i < STEPS_PER_COMMAND; i++)
        step();
    while ((length = bus->ops->receive(bus, endpoint, bytes)) > 0) {
        if (!ferry_report_decode(bytes, (uint32_t)length, &report))
            abort();
        if (report.type == FERRY_REPORT_WELCOME)
            known.peer = report.address;
        else if (report.type == FERRY_REPORT_REGISTERED)
            known.key = report.key;
        else if (report.type == FERRY_REPORT_REQUEST)
            known.request = report.handle;
    }
}

static void say_drawn(const uint8_t *drawn)
{
    struct ferry_command command = known;

    command.type =
        (uint8_t)(FERRY_COMMAND_REGISTER + drawn[0] % (FERRY_COMMAND_MESSAGE_CANCEL - 1));
    command.handle = drawn[1] % 4;
    command.op = drawn[2] % 8;
    command.fence = drawn[2] / 8 % 4;
    command.flags = drawn[2] / 32;
    command.status = drawn[3] % FERRY_STATUS_COUNT;
    command.access = drawn[3] ^ (uint32_t)FERRY_ACCESS_ALL;
    command.offset =
        (command.type == FERRY_COMMAND_REGISTER ? known.offset : 0) + drawn[4] * UINT64_C(20);
    command.length = 1 + drawn[5] * UINT64_C(20);
    command.span_count = drawn[6] % 3;
    command.payload = (struct ferry_blob){memory, drawn[7] / 4};
    for (uint32_t i = 0; i < command.span_count; i++)
        command.spans[i] = (struct ferry_span){drawn[6] / 64, 1 + drawn[7] * 4U, drawn[5]};
    say(&command);
}

static void open_core(bool shortcut)
{
    struct ferry_config config = ferry_config_default;
    struct ferry_core_setup setup = {.config = &config, .allocator = &ferry_system_allocator};

    config.pool_size = 512;
    config.segment_size = 256;
    config.ring_entries = config.datagram_depth = config.packet_block = config.credit_window = 2;
    config.same_host_shortcut = shortcut;
    config.connect_timeout_ns = UINT64_C(100000000);
    ferry_sim_rig_init(&sim, 1, FERRY_SIM_IN_ORDER);
    sim.misuse_expected = true;
    sim.fabric_rig.open(&sim.fabric_rig, 0, &setup.fabric, NULL);
    sim.bus_rig.listen(&sim.bus_rig, &setup.bus, NULL);
    if (ferry_core_open(&setup, &core))
        abort();
    sim.bus_rig.attach(&sim.bus_rig, setup.bus, &bus, &endpoint, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* REGISTER, CONNECT and ACCEPT, so that the input starts from a channel that works. */
    static const uint8_t prelude[][BYTES_PER_COMMAND] = {{0, 0, 0, 0, 0, 200}, {2, 0}, {3, 1}};
    static const struct ferry_leftovers nothing;
    struct ferry_leftovers left;
    struct ferry_bus_window *window;

    open_core(size % 2);
    if (bus->ops->window_open(bus, endpoint, memory, sizeof(memory), true, &window))
        abort();
    known = (struct ferry_command){.type = FERRY_COMMAND_HELLO,
                                   .version = FERRY_BUS_VERSION,
                                   .queue_depth = 4,
                                   .message_depth = 3,
                                   .offset = window->offset};
    say(&known);
    for (size_t i = 0; i < FERRY_COUNT_OF(prelude); i++)
        say_drawn(prelude[i]);
    for (size_t i = 0; i < size / BYTES_PER_COMMAND && i < COMMANDS_MAX; i++)
        say_drawn(data + i * BYTES_PER_COMMAND);
    bus->ops->disconnect(bus, endpoint);
    for (uint32_t i = 0; i < STEPS_TO_END && !ferry_core_idle(core); i++)
        step();
    ferry_core_close(core, &left);
    if (memcmp(&left, &nothing, sizeof(left)) != 0)
        abort();
    ferry_sim_rig_close(&sim, NULL);
    return 0;
}
