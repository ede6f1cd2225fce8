#include "settings/table.h"

#include "core/api/fabric.h"
#include "os/clock.h"
#include "os/memory.h"
#include "os/random.h"

/* The core's defaults are those of ferry_config_default. */
#define CORE(key) .name = #key, FERRY_MEMBER(struct ferry_settings, core.key)
#define CORE_TIME(key) .name = #key, FERRY_MEMBER(struct ferry_settings, core.key##_ns)
#define KEY(key) .name = #key, FERRY_MEMBER(struct ferry_settings, key)
#define KEY_TIME(key) .name = #key, FERRY_MEMBER(struct ferry_settings, key##_ns)
#define COUNT(from, to, of) FERRY_RANGE(COUNT, from, to), .unit = (of)
#define TIME(from) FERRY_RANGE(DURATION, from, FERRY_TIMEOUT_MAX_NS)
#define FLAG .type = FERRY_FIELD_FLAG
#define TEXT .type = FERRY_FIELD_TEXT

static const char *const fabrics[] = {"auto", "sim", "verbs", "ofi", NULL};
static const char *const buses[] = {"auto", "shim", "scif", NULL};
static const char *const log_levels[] = {"error", "warning", "info", "debug", NULL};

static const struct ferry_field fields[] = {
    {CORE(pool_size), FERRY_RANGE(SIZE, FERRY_SLICE_ALIGNMENT, FERRY_POOL_SIZE_MAX),
     .help = "Size of each job's out pool, and of its in pool."},
    {CORE(segment_size), FERRY_RANGE(SIZE, FERRY_SLICE_ALIGNMENT, FERRY_SEGMENT_SIZE_MAX),
     .help = "Operations are cut into segments of at most this. No larger than the pool."},
    {CORE(ring_entries), COUNT(FERRY_RING_ENTRIES_MIN, FERRY_RING_ENTRIES_MAX, "entries"),
     .help = "Depth of each of a link's rings."},
    {CORE(max_reads), COUNT(1, FERRY_DEPTH_MAX, "reads"),
     .help = "RDMA reads pending in one direction of a link."},
    {CORE(inline_size), FERRY_RANGE(SIZE, 0, FERRY_INLINE_SIZE_MAX),
     .help = "Payloads up to this ride in commands and ring entries, and take no slice."},
    {CORE(signal_every), COUNT(1, FERRY_DEPTH_MAX, "work requests"),
     .help = "Most work requests for one completion from the adapter."},
    {CORE(credit_window), COUNT(0, FERRY_CREDIT_WINDOW_MAX, "credits"),
     .help = "Immediates that a ring may send without a grant. 0 turns credits off."},
    {CORE(credit_soft_percent), COUNT(2, 99, "percent"),
     .help = "With this share of the window left, ask for a grant on the next message."},
    {CORE(credit_hard_percent), COUNT(1, 98, "percent"),
     .help = "With this share left, ask at once. Below the soft share."},
    {CORE(same_host_shortcut), FLAG,
     .help = "Move data between ranks of one host over the bus alone, without the adapter."},
    {CORE(eager_completion), FLAG,
     .help = "Complete a write or send once its source may be reused. Only a flush then promises "
             "that the bytes have arrived. Each rank chooses for itself; ferryd ignores it."},
    {CORE(queue_depth), COUNT(1, FERRY_QUEUE_DEPTH_MAX, "operations"),
     .help = "Operations, and receives, that a rank may have pending on a connection."},
    {CORE(send_depth), COUNT(2, FERRY_DEPTH_MAX, "work requests"),
     .help = "Depth of a queue pair's send queue."},
    {CORE(send_budget), COUNT(2, FERRY_DEPTH_MAX, "work requests"),
     .help = "Work requests pending on all queue pairs together."},
    {CORE(receive_depth), COUNT(2, FERRY_DEPTH_MAX, "receives"),
     .help =
         "Depth of the shared receive queue. Each link reserves 4 for each credit of its window."},
    {CORE(datagram_depth), COUNT(1, FERRY_DEPTH_MAX, "datagrams"),
     .help = "Datagram receives kept posted, and datagram sends in flight."},
    {CORE(packet_block), COUNT(1, FERRY_DEPTH_MAX, "buffers"),
     .help = "Packet buffers added at a time."},
    {CORE(packet_limit), COUNT(2, FERRY_DEPTH_MAX, "buffers"),
     .help = "Packet buffers in all. Above the datagram depth."},
    {CORE(message_depth), COUNT(1, FERRY_QUEUE_DEPTH_MAX, "messages"),
     .help = "Message sends, and message receives, that a rank may have pending."},
    {CORE(unexpected_limit), COUNT(0, FERRY_QUEUE_DEPTH_MAX, "messages"),
     .help = "Messages held for a rank that has not yet asked for them. Of more, the sender keeps "
             "the bytes."},
    {CORE(connection_limit), COUNT(1, FERRY_DEPTH_MAX, "connections"),
     .help = "Connections, and message peers, of one rank."},
    {CORE(mtu), FERRY_RANGE(SIZE, 0, FERRY_DATAGRAM_SIZE_MAX),
     .help = "512, 1024, 2048 or 4096. 0 takes the port's."},
    {CORE_TIME(stall_timeout), TIME(0),
     .help = "Fail a link whose peer proxy has not answered for this long: 1ms or more. 0 never "
             "does."},
    {CORE_TIME(connect_timeout), TIME(FERRY_TIMEOUT_MIN_NS),
     .help = "Deadline of a connect, and of a message to a silent peer. Each rank may set its own "
             "for connects."},
    {CORE_TIME(keepalive), TIME(FERRY_TIMEOUT_MIN_NS),
     .help = "How often an idle link checks that its peer exists."},
    {CORE_TIME(link_timeout), TIME(0), .help = "How long the adapter waits before it retries."},
    {CORE(link_retries), COUNT(0, 7, "retries"), .help = "How often the adapter retries."},
    {CORE_TIME(rnr_delay), TIME(0),
     .help = "How long the adapter waits after finding a receiver not ready."},
    {CORE(rnr_retries), COUNT(0, 7, "retries"),
     .help = "How often it then tries again. 7 is without end."},
    {CORE_TIME(poll_interval), TIME(1),
     .help = "How soon to look again at a fence or a refused post, which raise no event."},
    {CORE(history_depth), COUNT(0, FERRY_DEPTH_MAX, "events"),
     .help = "Last events kept for diagnosis."},
    {CORE(first_sequence), COUNT(0, UINT32_MAX, NULL),
     .help = "Where sequence numbers begin. Campaigns start them just short of wrapping."},

    {KEY(fabric), FERRY_WORDS(CHOICE, fabrics),
     .help = "Host to host. With auto, ferry run takes the simulator; ferryd and libferry take "
             "verbs, or ofi if a provider is named."},
    {KEY(provider), TEXT, .help = "The libfabric provider, such as tcp or verbs."},
    {KEY(device), TEXT,
     .help = "The adapter, such as mlx4_0. Empty takes one that is up; ferryd takes all that are "
             "up and of the best kind."},
    {KEY(card_devices), TEXT,
     .help = "The adapter that ferryd uses for a card, as in mic0:mlx4_1,mic1:mlx4_0. Other cards "
             "use device, or else the nearest."},
    {KEY(port), COUNT(1, 254, NULL), FERRY_OR_AUTO, .help = "The adapter's port."},
    {KEY(gid_index), COUNT(0, 255, NULL), FERRY_OR_AUTO,
     .help = "Which of the port's GIDs to use."},
    {KEY(pkey), COUNT(1, 0xffff, NULL), FERRY_OR_AUTO, .hexadecimal = true,
     .help = "The partition key. With auto, the port's first, full memberships before limited."},
    {KEY(service_level), COUNT(0, 15, NULL), .help = "The InfiniBand service level."},
    {KEY(fabric_inline_size), FERRY_RANGE(SIZE, 0, 1024), .initial = 256,
     .help = "Most inline data to ask of the adapter."},
    {KEY(bind_address), TEXT, .help = "The local address, for providers that use IP."},

    {KEY(bus), FERRY_WORDS(CHOICE, buses),
     .help = "Card to host. With auto, the shim only on a machine that has no card and no real "
             "SCIF; scif never settles for the shim."},
    {KEY(scif_port), COUNT(0, 65535, NULL), .initial = FERRY_SCIF_PORT_DEFAULT,
     .help = "The SCIF port that ferryd listens on. Those below 1024 need root. A rank that is "
             "given none also tries 68, mpxyd's."},
    {KEY(scif_backlog), COUNT(1, 65535, "ranks"), .initial = 240,
     .help = "Ranks that may be waiting to be accepted."},
    {KEY_TIME(attach_timeout), TIME(FERRY_TIMEOUT_MIN_NS), .initial = 10 * FERRY_SECOND,
     .help = "How long a rank waits for its proxy."},
    {KEY_TIME(spin), TIME(0), .initial = 200 * FERRY_MICROSECOND,
     .help = "How long to keep polling after work; up to 8 times that while sleeps are as short."},
    {KEY(busy_poll), FLAG, .help = "Never sleep."},
    {KEY(registration_cache), FERRY_RANGE(SIZE, 0, UINT64_C(1) << 40), .initial = 64 << 20,
     .help = "Memory that a rank keeps registered between MPI's large messages. 0 keeps none."},

    {KEY(log_file), TEXT,
     .help = "Where ferryd logs: a path, stdout or stderr. Empty lets ferryd choose."},
    {KEY(log_level), FERRY_WORDS(CHOICE, log_levels), .initial = FERRY_LOG_INFO,
     .help = "The least urgent lines that ferryd logs."},
    {KEY(log_counters), FLAG, .help = "Log the counters whenever a rank leaves."},
    {KEY(lock_file), TEXT, .help = "Holds ferryd's process id. Empty lets ferryd choose."},
    {KEY(stat_socket), TEXT, .help = "Where ferry stat finds ferryd. Empty lets both choose."},
    {KEY_TIME(device_timeout), TIME(0),
     .help = "How long ferryd waits at its start for the adapter, its address and the cards' "
             "driver. The systemd unit sets 5m."},
    {KEY(pin), FLAG, .help = "Keep ferryd on one CPU."},
    {KEY(cpu), COUNT(0, 1023, NULL), FERRY_OR_AUTO,
     .help = "The CPU to keep it on. With auto, one near the adapter."},
    {KEY(check), FLAG, .help = "Run the overlap checker in service."},
    {KEY(inject_delay), FERRY_RANGE(CHANCE, 0, FERRY_CERTAIN),
     .help = "For tests: the chance that ferryd holds a completion back, for up to 2ms."},
    {KEY(inject_post_fail), FERRY_RANGE(CHANCE, 0, FERRY_CERTAIN / 10 * 9),
     .help = "For tests: the chance that one of ferryd's posts is told to try again."},
    {KEY(inject_seed), COUNT(0, UINT32_MAX, NULL),
     .help = "Seeds those two faults. With 0, ferryd draws one and logs it."},
};

typedef char every_row_has_an_origin[FERRY_COUNT_OF(fields) <= FERRY_SETTINGS_MAX ? 1 : -1];
typedef char the_core_comes_first[offsetof(struct ferry_settings, core) == 0 ? 1 : -1];

struct ferry_field_table ferry_settings_table(void)
{
    return (struct ferry_field_table){fields, FERRY_COUNT_OF(fields)};
}

struct ferry_field_table ferry_core_settings_table(void)
{
    struct ferry_field_table table = {fields, 0};

    while (fields[table.count].offset < sizeof(struct ferry_config))
        table.count++;
    return table;
}
