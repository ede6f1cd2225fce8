#include "runtime/ferryd/notices.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/protocol/names.h"
#include "core/protocol/wire.h"
#include "os/clock.h"
#include "runtime/devices.h"
#include "runtime/ferryd/log.h"

enum {
    FLOODS_MAX = 32, /* Of each kind. Further ones share one more, which has only a sum. */
    LINES_MAX = 8,
    LINE_SIZE = 640,
};

static const struct {
    const char *what;
    uint32_t lines; /* Of one flood; 0 is no limit. */
} kinds[FERRY_NOTICE_KIND_COUNT] = {
    [FERRY_NOTICE_RANK_CAME] = {"a rank came", 0},
    [FERRY_NOTICE_RANK_LEFT] = {"a rank left", 0},
    [FERRY_NOTICE_RANK_LOST] = {"a rank was lost", LINES_MAX},
    [FERRY_NOTICE_RANK_REFUSED] = {"a rank was refused", LINES_MAX},
    [FERRY_NOTICE_BAD_COMMAND] = {"a rank broke the protocol, and was dropped", LINES_MAX},
    [FERRY_NOTICE_REGION_REFUSED] = {"a region was refused", LINES_MAX},
    [FERRY_NOTICE_CHANNEL_FAILED] = {"a connection failed", LINES_MAX},
    [FERRY_NOTICE_MESSAGES_FAILED] = {"messages failed", LINES_MAX},
    [FERRY_NOTICE_LINK_FAILED] = {"a link failed", LINES_MAX},
    [FERRY_NOTICE_WRONG_KEY] = {"a peer was refused", 1},
    [FERRY_NOTICE_WRONG_VERSION] = {"a peer was refused", 1},
};

struct channel_end {
    uint64_t peer_label;
    uint32_t rank;
    bool initiator;
};

/* Notices of one kind, status, job and peer core. It lasts until a period passes with no sum. */
struct flood {
    uint64_t key;
    uint64_t due_ns; /* 0 if the place is free. */
    enum ferry_log_level level;
    uint32_t lines;
    uint64_t unlogged[2]; /* By `initiator`: a connection may fail in both directions. */
    uint32_t lone_count;
    struct channel_end lone[LINES_MAX]; /* Logged, and their other direction has not come. */
    char last[LINE_SIZE];
};

static struct flood floods[FERRY_NOTICE_KIND_COUNT][FLOODS_MAX + 1];
static uint64_t next_due_ns = UINT64_MAX;

struct ferry_card_name ferry_card_name(uint16_t node)
{
    struct ferry_card_name name = {"host"};

    if (node)
        snprintf(name.text, sizeof(name.text), "mic%u", node - 1U);
    return name;
}

static void add(char *line, const char *format, ...) FERRY_PRINTF(2, 3);
static void add(char *line, const char *format, ...)
{
    const size_t length = strlen(line);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line + length, LINE_SIZE - length, format, arguments);
    va_end(arguments);
}

static void add_cause(char *line, const struct ferry_notice *notice)
{
    const bool has_status = notice->kind >= FERRY_NOTICE_CHANNEL_FAILED || !notice->cause[0];

    if (notice->kind == FERRY_NOTICE_WRONG_KEY)
        add(line, ": its job key is not %s",
            notice->rank ? "that of the rank it wrote to" : "that of any job here");
    else if (notice->kind == FERRY_NOTICE_WRONG_VERSION)
        add(line,
            ": it speaks wire version %u, and this ferryd speaks version %d, so run one release of "
            "ferry on every node",
            notice->version, FERRY_WIRE_VERSION);
    else if (notice->status == FERRY_NO_RESOURCES)
        add(line, ": ran out of %s", ferry_resource_text(notice->resource));
    else if (notice->status != FERRY_OK && has_status)
        add(line, ": %s", ferry_status_text(notice->status));
    if (notice->cause[0])
        add(line, ": %s", notice->cause);
    if (notice->connections)
        add(line, ", with %u connection%s open", notice->connections,
            notice->connections == 1 ? "" : "s");
}

static void add_own_end(char *line, const struct ferry_notice *notice, const char *adapter)
{
    add(line, "; here: host %s", ferry_host_name());
    if (adapter[0])
        add(line, ", adapter %s", adapter);
    if (notice->job != UINT32_MAX || notice->job_name[0])
        add(line, ", job");
    if (notice->job != UINT32_MAX)
        add(line, " %u", notice->job);
    if (notice->job_name[0])
        add(line, " \"%s\"", notice->job_name);
    /* A rank that has not said a sound HELLO has only a card. */
    if (notice->rank && notice->process)
        add(line, ", label %" PRIu64 ", process %u", notice->label, notice->process);
    if (notice->rank)
        add(line, ", card %s", ferry_card_name(notice->node).text);
}

static void describe(char *line, const struct ferry_notice *notice, const char *adapter)
{
    ferry_string_copy(line, LINE_SIZE, kinds[notice->kind].what);
    add_cause(line, notice);
    add_own_end(line, notice, adapter);
    if (!notice->peer)
        return;
    add(line, "; peer: ");
    if (notice->peer_host[0])
        add(line, "host %s, ", notice->peer_host);
    if (notice->has_peer_label)
        add(line, "label %" PRIu64 ", ", notice->peer_label);
    add(line, "address %s", ferry_address_describe(notice->peer).text);
}

/* As in mpxyd, the lowest level has all that went wrong. */
static enum ferry_log_level level_of(const struct ferry_notice *notice)
{
    if (!kinds[notice->kind].lines)
        return FERRY_LOG_INFO;
    /* A near or host rank that is done just exits, which breaks the link to it. */
    if (notice->kind == FERRY_NOTICE_LINK_FAILED && notice->peer_embedded && !notice->connections)
        return FERRY_LOG_DEBUG;
    /* The program's own choice: an MPI rejects one of every two connects that cross. */
    if (notice->kind == FERRY_NOTICE_CHANNEL_FAILED && notice->status == FERRY_REJECTED)
        return FERRY_LOG_INFO;
    return FERRY_LOG_ERROR;
}

static uint64_t key_of(const struct ferry_notice *notice, const char *adapter)
{
    uint64_t key = ferry_hash_mix((uintptr_t)adapter, notice->job);

    key = ferry_hash_mix(key, (uint64_t)notice->status << 32 | notice->version);
    if (notice->peer) {
        const struct ferry_address core = ferry_address_of_core(notice->peer);

        key = ferry_hash_mix(key, ferry_address_hash(&core));
    }
    return key;
}

static struct flood *flood_of(enum ferry_notice_kind kind, uint64_t key, uint64_t now_ns)
{
    struct flood *const shared = &floods[kind][FLOODS_MAX];
    struct flood *place = shared;

    for (struct flood *flood = floods[kind]; flood < shared; flood++) {
        if (flood->due_ns && flood->key == key)
            return flood;
        if (!flood->due_ns && place == shared)
            place = flood;
    }
    if (!place->due_ns) {
        *place = (struct flood){.key = key,
                                .due_ns = now_ns + FERRY_NOTICE_PERIOD_NS,
                                .lines = place == shared ? 0 : kinds[kind].lines};
        next_due_ns = ferry_min64(next_due_ns, place->due_ns);
    }
    return place;
}

/* Whether this is the other direction of a connection that has had its line. */
static bool pairs_up(struct flood *flood, const struct ferry_notice *notice)
{
    for (uint32_t i = 0; i < flood->lone_count; i++) {
        const struct channel_end *end = &flood->lone[i];

        if (end->rank == notice->rank && end->peer_label == notice->peer_label &&
            end->initiator != notice->initiator) {
            flood->lone[i] = flood->lone[--flood->lone_count];
            return true;
        }
    }
    return false;
}

void ferry_notice_log(const struct ferry_notice *notice, const char *adapter, uint64_t now_ns)
{
    const enum ferry_log_level level = level_of(notice);
    char line[LINE_SIZE];

    if (!kinds[notice->kind].lines || level == FERRY_LOG_DEBUG) {
        describe(line, notice, adapter);
        ferry_log_text(level, line);
        return;
    }

    struct flood *flood = flood_of(notice->kind, key_of(notice, adapter), now_ns);

    if (pairs_up(flood, notice))
        return;
    describe(flood->last, notice, adapter);
    /* The last place is shared, and its sum is as urgent as any of its lines. */
    if (!(flood->unlogged[0] | flood->unlogged[1]) || level == FERRY_LOG_ERROR)
        flood->level = level;
    if (!flood->lines) {
        flood->unlogged[notice->initiator]++;
        return;
    }
    flood->lines--;
    if (notice->kind == FERRY_NOTICE_CHANNEL_FAILED)
        flood->lone[flood->lone_count++] =
            (struct channel_end){notice->peer_label, notice->rank, notice->initiator};
    ferry_log_text(level, flood->last);
}

static void sum_up(struct flood *flood, uint64_t now_ns)
{
    const uint64_t count = ferry_max64(flood->unlogged[0], flood->unlogged[1]);

    if (count)
        ferry_log(flood->level, "%" PRIu64 " more in %" PRIu64 " s, the last of them: %s", count,
                  FERRY_NOTICE_PERIOD_NS / FERRY_SECOND, flood->last);
    flood->unlogged[0] = flood->unlogged[1] = 0;
    flood->due_ns = count && now_ns != UINT64_MAX ? now_ns + FERRY_NOTICE_PERIOD_NS : 0;
}

uint64_t ferry_notices_sum_up(uint64_t now_ns)
{
    if (now_ns < next_due_ns)
        return next_due_ns;
    next_due_ns = UINT64_MAX;
    for (uint32_t kind = 0; kind < FERRY_NOTICE_KIND_COUNT; kind++) {
        for (struct flood *flood = floods[kind]; flood <= &floods[kind][FLOODS_MAX]; flood++) {
            if (flood->due_ns && flood->due_ns <= now_ns)
                sum_up(flood, now_ns);
            if (flood->due_ns)
                next_due_ns = ferry_min64(next_due_ns, flood->due_ns);
        }
    }
    return next_due_ns;
}
