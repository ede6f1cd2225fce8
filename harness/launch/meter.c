/* A rank that measures in place of running a workload. Each of the two leads in turn: it times
 * round trips, then a stream of writes, whose bytes the other checks afterwards. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/client.h"
#include "core/assert.h"
#include "core/bytes.h"
#include "harness/launch/player.h"
#include "os/clock.h"
#include "os/memory.h"
#include "runtime/devices.h"
#include "runtime/idle.h"

enum {
    SERVICE = 1,
    EVENTS_AT_ONCE = 32,
    PING_SIZE = 8,
    PING = 0, /* The two immediates. */
    TURN_ENDS = 1,
    TRIPS_LEAST = 9,
    TRIPS_MOST = 4096,
};

#define TALLY_INTERVAL_NS (250 * FERRY_MILLISECOND)

struct greeting {
    struct ferry_address address;
    struct ferry_key key;
};

struct meter {
    struct player *player;
    struct ferry_rank_devices devices;
    struct ferry_client *client;
    struct ferry_idle idle;
    /* In slots of `size` bytes: the source, one for pings, and `window` targets. */
    uint8_t *memory;
    uint64_t size;
    uint32_t window;
    struct ferry_region *region;
    struct ferry_connection *connection;
    struct greeting peer;
    bool greeted;
    bool connected;
    bool failed;
    bool done;
    const char *stage;
    uint64_t posted;
    uint64_t completed;
    uint64_t bytes;
    uint64_t pings;     /* That have arrived, */
    uint64_t own_pings; /* and how many of them were answers. */
    bool turn_ended;
    uint64_t tally_ns;
    uint64_t trips_ns[TRIPS_MOST];
};

static size_t memory_size(const struct meter *meter)
{
    return (size_t)meter->size * (2 + meter->window);
}

static uint8_t pattern(uint32_t rank, uint64_t index)
{
    return (uint8_t)(ferry_random_mix(index / 8 * 2 + rank) >> index % 8 * 8);
}

static void fail(struct meter *meter, enum ferry_finding_kind kind, const char *checker,
                 const char *cause)
{
    struct ferry_finding finding = {0};

    if (meter->failed || meter->done)
        return;
    meter->failed = true;
    ferry_finding_report(&finding, kind, checker, "%s, while it %s: %s", meter->player->name,
                         meter->stage, cause);
    player_say_finding(meter->player, &finding, kind == FERRY_FINDING_COMPLETION,
                       !meter->player->party.number, "");
}

static void require(struct meter *meter, int status)
{
    if (status)
        fail(meter, FERRY_FINDING_COMPLETION, "failed operation", strerror(-status));
}

static int take_frame(struct player *player, struct ferry_frame *frame)
{
    struct meter *meter = player->meter;

    if (frame->kind != FERRY_FRAME_NOTE || frame->length != sizeof(meter->peer))
        return -EPROTO;
    memcpy(&meter->peer, frame->body, sizeof(meter->peer));
    meter->greeted = true;
    return 0;
}

static void describe(struct player *player, struct ferry_text *text)
{
    ferry_text_printf(text, "%s %s\n", player->name, player->meter->stage);
}

static void tally(struct meter *meter, uint64_t now_ns)
{
    const uint64_t numbers[] = {meter->posted, meter->completed, meter->bytes, now_ns, 0,
                                meter->done};

    meter->tally_ns = now_ns + TALLY_INTERVAL_NS;
    ferry_channel_begin(&meter->player->channel, FERRY_FRAME_TALLY, 0);
    for (size_t i = 0; i < FERRY_COUNT_OF(numbers); i++)
        ferry_channel_add_number(&meter->player->channel, numbers[i]);
}

static void take_event(struct meter *meter, const struct ferry_event *event)
{
    if (event->status != FERRY_OK) {
        fail(meter, FERRY_FINDING_COMPLETION, "failed operation", ferry_status_text(event->status));
    } else if (event->kind == FERRY_EVENT_COMPLETION) {
        meter->completed++;
        meter->bytes += event->length;
    } else if (event->kind == FERRY_EVENT_IMMEDIATE) {
        meter->pings += event->immediate == PING;
        meter->turn_ended |= event->immediate == TURN_ENDS;
    } else if (event->kind == FERRY_EVENT_CONNECT_REQUEST) {
        meter->connection = event->connection;
        require(meter, ferry_client_accept(meter->client, event->connection, NULL, 0, 0));
    } else if (event->kind == FERRY_EVENT_CONNECTED) {
        meter->connected = true;
    }
}

static bool is_over(const struct meter *meter)
{
    return meter->player->finishing || meter->player->orphaned;
}

/* What a caller may be waiting for, other than an event. */
static int settling(const struct meter *meter)
{
    return meter->region ? ferry_region_state(meter->region) : ferry_client_state(meter->client);
}

/* Polls once, and waits if nothing happened. Returns whether to go on. */
static bool pump(struct meter *meter)
{
    struct ferry_event events[EVENTS_AT_ONCE];
    const uint64_t now_ns = ferry_clock_ns();
    const int before = settling(meter);

    if (ferry_idle_should_arm(&meter->idle, now_ns))
        ferry_client_arm(meter->client);
    const uint32_t count = ferry_client_poll(meter->client, now_ns, events, EVENTS_AT_ONCE);

    for (uint32_t i = 0; i < count; i++)
        take_event(meter, &events[i]);
    if (count && now_ns >= meter->tally_ns)
        tally(meter, now_ns);
    if (count || settling(meter) != before || player_listen(meter->player))
        ferry_idle_reset(&meter->idle, now_ns);
    player_flush(meter->player);
    ferry_idle_wait(&meter->idle, now_ns, ferry_client_deadline(meter->client));
    return !meter->failed && !is_over(meter);
}

static bool settle(struct meter *meter, const char *stage)
{
    meter->stage = stage;
    while (settling(meter) == -EINPROGRESS)
        if (!pump(meter))
            return false;
    require(meter, settling(meter));
    return !meter->failed;
}

static bool await_flag(struct meter *meter, const bool *flag, const char *stage)
{
    meter->stage = stage;
    while (!*flag)
        if (!pump(meter))
            return false;
    return true;
}

static bool await_count(struct meter *meter, const uint64_t *count, uint64_t wanted)
{
    while (*count < wanted)
        if (!pump(meter))
            return false;
    return true;
}

static bool post(struct meter *meter, enum ferry_op op, uint64_t length, uint64_t slot,
                 uint32_t immediate)
{
    const struct ferry_buffer buffer = {meter->memory, (size_t)length, meter->region};
    const struct ferry_work work = {.op = op,
                                    .buffer_count = length > 0,
                                    .buffers = &buffer,
                                    .key = &meter->peer.key,
                                    .offset = slot * meter->size,
                                    .immediate = immediate};
    int status;

    while ((status = ferry_client_post(meter->client, meter->connection, &work)) == -EAGAIN)
        if (!pump(meter))
            return false;
    require(meter, status);
    meter->posted += !status;
    ferry_client_push(meter->client, ferry_clock_ns());
    return !status;
}

static bool ping(struct meter *meter, uint32_t immediate)
{
    return post(meter, FERRY_OP_WRITE_IMM, PING_SIZE, 1, immediate);
}

static bool flush(struct meter *meter)
{
    return post(meter, FERRY_OP_FLUSH, 0, 0, 0) &&
           await_count(meter, &meter->completed, meter->posted);
}

static bool meet(struct meter *meter)
{
    const uint32_t rank = meter->player->party.number;
    struct greeting own;

    if (!settle(meter, "waits for its proxy's welcome"))
        return false;
    /* Before registering, so that the proxy knows of it by the time the peer does. */
    require(meter, ferry_client_listen(meter->client, SERVICE));
    require(meter, ferry_client_register(meter->client, meter->memory, memory_size(meter),
                                         FERRY_ACCESS_ALL, &meter->region));
    if (!settle(meter, "registers its memory"))
        return false;
    ferry_client_address(meter->client, &own.address);
    ferry_region_key(meter->region, &own.key);
    ferry_channel_begin(&meter->player->channel, FERRY_FRAME_NOTE, !rank);
    ferry_channel_add_bytes(&meter->player->channel, &own, sizeof(own));
    if (!await_flag(meter, &meter->greeted, "waits for the peer's address"))
        return false;
    if (rank == 0)
        require(meter, ferry_client_connect(meter->client, &meter->peer.address, SERVICE, NULL, 0,
                                            0, &meter->connection));
    return await_flag(meter, &meter->connected, "connects");
}

static int compare_times(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left;
    const uint64_t b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

static bool time_trips(struct meter *meter, uint64_t duration_ns, uint64_t *latency_ns)
{
    uint64_t now_ns = ferry_clock_ns();
    const uint64_t end_ns = now_ns + duration_ns;
    uint32_t trips = 0;

    meter->stage = "times round trips";
    while (trips < TRIPS_LEAST || (trips < TRIPS_MOST && now_ns < end_ns)) {
        const uint64_t start_ns = now_ns;
        const uint64_t pings = meter->pings;

        if (!ping(meter, PING) || !await_count(meter, &meter->pings, pings + 1))
            return false;
        now_ns = ferry_clock_ns();
        meter->own_pings++;
        meter->trips_ns[trips++] = now_ns - start_ns;
    }
    qsort(meter->trips_ns, trips, sizeof(*meter->trips_ns), compare_times);
    *latency_ns = meter->trips_ns[trips / 2] / 2;
    return flush(meter);
}

/* At least one write for each slot. */
static bool stream(struct meter *meter, uint64_t duration_ns, uint64_t *bandwidth)
{
    const uint64_t start_ns = ferry_clock_ns();
    const uint64_t before = meter->completed;
    uint64_t writes = 0;

    FERRY_ASSERT(meter->window > 0);
    for (; writes < meter->window || ferry_clock_ns() - start_ns < duration_ns; writes++) {
        if (writes >= meter->window &&
            !await_count(meter, &meter->completed, before + writes - meter->window + 1))
            return false;
        if (!post(meter, FERRY_OP_WRITE, meter->size, 2 + writes % meter->window, 0))
            return false;
    }
    if (!flush(meter))
        return false;
    *bandwidth = (uint64_t)((double)(writes * meter->size) * (double)FERRY_SECOND /
                            (double)(ferry_clock_ns() - start_ns));
    return true;
}

static bool lead(struct meter *meter)
{
    const uint64_t duration_ns = meter->player->cue.meter_ns;
    struct ferry_speed speed;

    if (!time_trips(meter, duration_ns / 4, &speed.latency_ns))
        return false;
    meter->stage = "streams writes";
    /* The first pass only warms up. */
    if (!stream(meter, 0, &speed.bandwidth) ||
        !stream(meter, duration_ns - duration_ns / 4, &speed.bandwidth))
        return false;
    ferry_channel_begin(&meter->player->channel, FERRY_FRAME_SPEED, 0);
    ferry_channel_add_number(&meter->player->channel, speed.bandwidth);
    ferry_channel_add_number(&meter->player->channel, speed.latency_ns);
    return ping(meter, TURN_ENDS);
}

static bool follow(struct meter *meter)
{
    const uint8_t *first = meter->memory + 2 * meter->size;
    uint64_t answered = meter->own_pings;
    bool sound = true;

    meter->stage = "answers its peer";
    while (!meter->turn_ended) {
        const bool owed = answered < meter->pings;

        answered += owed;
        if (!(owed ? ping(meter, PING) : pump(meter)))
            return false;
    }
    for (uint64_t i = 0; i < meter->size; i++)
        sound &= first[i] == pattern(!meter->player->party.number, i);
    for (uint32_t slot = 1; slot < meter->window; slot++)
        sound &= memcmp(first, first + slot * meter->size, (size_t)meter->size) == 0;
    if (!sound)
        fail(meter, FERRY_FINDING_CORRUPTION, "payload", "the stream left wrong bytes");
    return sound;
}

static void measure(struct meter *meter)
{
    const bool first = meter->player->party.number == 0;

    ferry_idle_init(&meter->idle, ferry_spin_ns(&meter->player->settings));
    ferry_idle_watch(&meter->idle, meter->player->channel.input);
    ferry_idle_watch(&meter->idle, meter->devices.bus ? meter->devices.bus->descriptor : -1);
    ferry_idle_watch(&meter->idle, meter->devices.fabric ? meter->devices.fabric->descriptor : -1);
    for (uint64_t i = 0; i < meter->size; i++)
        meter->memory[i] = pattern(!first, i);
    if (meet(meter) && (first ? lead(meter) && follow(meter) : follow(meter) && lead(meter)) &&
        flush(meter)) {
        meter->stage = "is done";
        meter->done = true;
        tally(meter, ferry_clock_ns());
    }
    while (!is_over(meter))
        pump(meter);
}

static int attach_and_measure(struct meter *meter, struct ferry_error *error)
{
    struct player *player = meter->player;
    const struct ferry_layer_devices devices = {meter->devices.fabric, meter->devices.bus, NULL};
    const struct ferry_client_setup setup = {
        .role = meter->devices.role,
        .job_key = player->cue.secret | 1,
        .label = player->party.number,
        .epoch = ferry_fresh_epoch(),
        .config = &player->settings.core,
        .allocator = &ferry_system_allocator,
        .bus = devices.bus,
        .proxy = meter->devices.proxy,
        .fabric = devices.fabric,
    };
    const int status = ferry_client_open(&setup, &meter->client);

    if (status)
        return ferry_fail_to_start(error, status, setup.config, setup.fabric);
    player->core = ferry_client_core(meter->client);
    player_say_ready(player, &devices, 0);
    measure(meter);
    player_part_with_core(player);
    ferry_client_close(meter->client, NULL);
    return 0;
}

int player_measure(struct player *player, struct ferry_error *error)
{
    struct ferry_allocator *allocator = &ferry_system_allocator;
    struct meter meter = {.player = player,
                          .size = ferry_max64(player->scenario.workload.size.most, PING_SIZE),
                          .window = player->scenario.workload.window};

    meter.memory = allocator->allocate(allocator, memory_size(&meter), FERRY_ALLOCATE_POOL);
    if (!meter.memory)
        return ferry_fail(error, -ENOMEM, "there is no memory for its buffers");
    player->meter = &meter;
    player->take_frame = take_frame;
    player->describe = describe;
    int status = ferry_open_rank_devices(
        &player->settings, ferry_scenario_role_of(&player->scenario, player->party.number),
        &meter.devices, error);

    if (!status) {
        status = attach_and_measure(&meter, error);
        ferry_close_rank_devices(&meter.devices);
    }
    player->meter = NULL;
    allocator->release(allocator, meter.memory, memory_size(&meter), FERRY_ALLOCATE_POOL);
    return status;
}
