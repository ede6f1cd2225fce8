#include "sim/audit/format.h"

#include <string.h>

enum {
    STATUS_MAX = 12,
    RESOURCE_MAX = 3,
    NAME_BYTES = 63,
    GREETING_BYTES = 128,
    INLINE_BYTES = 256,
    EAGER_BYTES = 428,
    CHUNK_BYTES_MIN = 441, /* What fills a datagram of 512 bytes. */
    BITMAP_BYTES = 128,
    DEPTH_MAX = 4096,
    ENTRY_BYTES = 64,
};

#define LENGTH_MAX (UINT64_C(1) << 31)
#define DAY_NS (UINT64_C(86400) * 1000000000)

static void begin(struct audit_reader *reader, const uint8_t *bytes, uint32_t length)
{
    reader->bytes = bytes;
    reader->length = length;
    reader->at = 0;
    reader->malformed = false;
    reader->limit_count = 0;
}

static bool end(const struct audit_reader *reader)
{
    return !reader->malformed && reader->at == reader->length;
}

/* NULL past the end. */
static const uint8_t *take(struct audit_reader *reader, uint32_t size)
{
    if (size > reader->length - reader->at) {
        reader->malformed = true;
        return NULL;
    }
    reader->at += size;
    return reader->bytes + reader->at - size;
}

static void copy(struct audit_reader *reader, uint8_t *into, uint32_t size)
{
    const uint8_t *bytes = take(reader, size);

    if (bytes)
        memcpy(into, bytes, size);
}

static uint64_t wide(struct audit_reader *reader, uint32_t size)
{
    const uint8_t *bytes = take(reader, size);
    uint64_t value = 0;

    for (uint32_t i = size; bytes && i-- > 0;)
        value = value << 8 | bytes[i];
    return value;
}

static uint32_t number(struct audit_reader *reader, uint32_t size)
{
    return (uint32_t)wide(reader, size);
}

static uint32_t limited(struct audit_reader *reader, uint32_t size, uint64_t least, uint64_t most)
{
    const struct audit_limit limit = {reader->at, size, least, most};
    const uint64_t value = wide(reader, size);

    if (!reader->malformed && reader->limit_count < AUDIT_LIMITS_MAX)
        reader->limits[reader->limit_count++] = limit;
    reader->malformed |= value < least || value > most;
    return (uint32_t)value;
}

static struct audit_bytes blob(struct audit_reader *reader, uint32_t least, uint32_t most)
{
    const uint32_t length = limited(reader, 2, least, most);

    return (struct audit_bytes){take(reader, length), length};
}

static uint64_t spans(struct audit_reader *reader)
{
    uint64_t total = 0;

    for (uint32_t count = limited(reader, 1, 0, 8); count && !reader->malformed; count--) {
        take(reader, 4);
        total += limited(reader, 4, 1, LENGTH_MAX - total);
        take(reader, 8);
    }
    return total;
}

static void read_post(struct audit_reader *reader, struct audit_command *command)
{
    const uint32_t op = command->op = limited(reader, 1, 0, FERRY_OP_RECEIVE);
    const bool atomic = op == FERRY_OP_FETCH_ADD || op == FERRY_OP_COMPARE_SWAP;

    command->fence = limited(reader, 1, 0, FERRY_FENCE_AUTO);
    command->flags = number(reader, 1);
    take(reader, 4);
    if (atomic || op == FERRY_OP_WRITE || op == FERRY_OP_WRITE_IMM || op == FERRY_OP_READ)
        take(reader, sizeof(struct ferry_key) + 8);
    if (atomic)
        take(reader, 16);
    if (command->flags & FERRY_COMMAND_INLINE) {
        command->total = blob(reader, 0, INLINE_BYTES).length;
        reader->malformed |= op > FERRY_OP_SEND;
    } else if (!atomic && op != FERRY_OP_FLUSH) {
        command->total = spans(reader);
    }
}

static void read_hello(struct audit_reader *reader, struct audit_command *command)
{
    command->other_version =
        limited(reader, 2, FERRY_BUS_VERSION, FERRY_BUS_VERSION) != FERRY_BUS_VERSION;
    if (command->other_version) {
        reader->malformed = reader->length < 7;
        reader->at = reader->length;
        return;
    }
    command->job_key = wide(reader, 8);
    command->label = wide(reader, 8);
    limited(reader, 4, 1, UINT32_MAX);
    limited(reader, 4, 1, UINT32_MAX);
    command->flags = number(reader, 1);
    limited(reader, 8, 0, DAY_NS);
    command->process = number(reader, 4);
    command->blob = blob(reader, 0, NAME_BYTES);
}

/* Neither its offsets on the bus nor its addresses may wrap. */
static void read_register(struct audit_reader *reader, struct audit_command *command)
{
    take(reader, 4);

    const uint64_t offset = wide(reader, 8);
    const uint64_t start = wide(reader, 8);

    command->window = offset;
    command->total = limited(reader, 8, 1, UINT64_MAX - (offset > start ? offset : start));
    take(reader, 4);
}

bool audit_read_command(struct audit_reader *reader, const uint8_t *bytes, uint32_t length,
                        struct audit_command *command)
{
    begin(reader, bytes, length);
    *command = (struct audit_command){.type = limited(reader, 1, 1, FERRY_COMMAND_MESSAGE_CANCEL)};
    command->handle = number(reader, 4);
    switch (command->type) {
    case FERRY_COMMAND_HELLO:
        read_hello(reader, command);
        break;
    case FERRY_COMMAND_REGISTER:
        read_register(reader, command);
        break;
    case FERRY_COMMAND_CONNECT:
        take(reader, sizeof(struct ferry_address));
        command->blob = blob(reader, 0, GREETING_BYTES);
        break;
    case FERRY_COMMAND_ACCEPT:
    case FERRY_COMMAND_REJECT:
        take(reader, 4);
        command->status = limited(reader, 1, command->type == FERRY_COMMAND_REJECT, STATUS_MAX);
        limited(reader, 1, 0, RESOURCE_MAX);
        command->blob = blob(reader, 0, GREETING_BYTES);
        break;
    case FERRY_COMMAND_POST:
        read_post(reader, command);
        break;
    case FERRY_COMMAND_MESSAGE_SEND:
    case FERRY_COMMAND_MESSAGE_RECEIVE:
        take(reader, 1 + 8 + sizeof(struct ferry_address));
        command->total = spans(reader);
        break;
    default:
        break;
    }
    return end(reader);
}

bool audit_read_report(struct audit_reader *reader, const uint8_t *bytes, uint32_t length,
                       struct audit_report *report)
{
    static const uint8_t bodies[] = {
        [FERRY_REPORT_REGISTERED] = 32,
        [FERRY_REPORT_DONE] = 8,
        [FERRY_REPORT_IMMEDIATE] = 8,
        [FERRY_REPORT_RECEIVED] = 8,
        [FERRY_REPORT_CLOSED] = 4,
        [FERRY_REPORT_MESSAGE_SENT] = 8,
        [FERRY_REPORT_MESSAGE_RECEIVED] = 52,
    };

    begin(reader, bytes, length);
    *report = (struct audit_report){.type = limited(reader, 1, 1, FERRY_REPORT_MESSAGE_RECEIVED)};
    report->status = limited(reader, 1, 0, STATUS_MAX);
    report->handle = number(reader, 4);
    if (reader->malformed)
        return false;
    if (report->type == FERRY_REPORT_WELCOME) {
        take(reader, 36);
        report->rank = number(reader, 4);
        report->inline_size = number(reader, 4);
        take(reader, 4);
        report->queue_depth = number(reader, 4);
        report->message_depth = number(reader, 4);
        take(reader, 8);
    } else if (report->type == FERRY_REPORT_DONE) {
        take(reader, 4);
        report->finished = number(reader, 4);
    } else if (report->type == FERRY_REPORT_CLOSED) {
        take(reader, 4);
        report->resource = number(reader, 4);
    }
    take(reader, bodies[report->type]);
    if (report->type == FERRY_REPORT_REQUEST || report->type == FERRY_REPORT_OPENED ||
        report->type == FERRY_REPORT_CLOSED)
        blob(reader, 0, GREETING_BYTES);
    return end(reader);
}

static void read_params(struct audit_reader *reader, struct audit_params *params)
{
    params->flags = number(reader, 1);
    params->reads = limited(reader, 1, 1, UINT8_MAX);
    params->ring_entries = limited(reader, 2, 2, DEPTH_MAX);
    params->inline_size = limited(reader, 2, 0, INLINE_BYTES);
    params->credit_window = limited(reader, 2, 1, 512);
    params->mtu = limited(reader, 2, 512, 4096);
    reader->malformed |= (params->mtu & (params->mtu - 1)) != 0;
    params->segment_size = limited(reader, 4, 64, 8 << 20);
    params->first_sequence = number(reader, 4);
    params->label = wide(reader, 8);
    take(reader, 8);
    params->ring_key = wide(reader, 8);
    copy(reader, params->qp.bytes, sizeof(params->qp.bytes));
    copy(reader, params->keepalive_qp.bytes, sizeof(params->keepalive_qp.bytes));
}

static void read_about_link(struct audit_reader *reader, struct audit_datagram *datagram)
{
    const bool handshake = datagram->type <= FERRY_DATAGRAM_REPLY;
    const bool closing =
        datagram->type == FERRY_DATAGRAM_CLOSE || datagram->type == FERRY_DATAGRAM_CLOSED;

    datagram->to_link = number(reader, 4);
    datagram->from_link = limited(reader, 4, handshake, UINT32_MAX);
    datagram->generation = number(reader, 4);
    take(reader, 1);
    if (handshake) {
        read_params(reader, &datagram->params);
        datagram->blob = blob(reader, 0, NAME_BYTES);
    } else if (closing) {
        datagram->status = limited(reader, 1, 1, STATUS_MAX);
        limited(reader, 1, 0, RESOURCE_MAX);
    }
    take(reader, handshake || closing ? 16 : datagram->type == FERRY_DATAGRAM_ALIVE);
}

static void read_offer(struct audit_reader *reader, struct audit_datagram *datagram)
{
    take(reader, 8);

    const uint32_t length = limited(reader, 4, 0, LENGTH_MAX);
    const uint32_t carried = length <= EAGER_BYTES ? length : 0;

    limited(reader, 2, CHUNK_BYTES_MIN, UINT16_MAX);
    limited(reader, 2, 1, DEPTH_MAX);
    take(reader, 4);
    datagram->blob = blob(reader, carried, carried);
}

static void read_about_message(struct audit_reader *reader, struct audit_datagram *datagram)
{
    datagram->sequence = number(reader, 4);
    switch (datagram->type) {
    case FERRY_DATAGRAM_OFFER:
        read_offer(reader, datagram);
        break;
    case FERRY_DATAGRAM_CHUNK:
        datagram->chunk = number(reader, 4);
        take(reader, 3);
        datagram->blob = blob(reader, 0, 4096);
        break;
    case FERRY_DATAGRAM_POLL:
        take(reader, 2);
        break;
    case FERRY_DATAGRAM_STATE:
        datagram->status = limited(reader, 1, 0, FERRY_MESSAGE_TOKEN);
        take(reader, 8);
        break;
    case FERRY_DATAGRAM_GO:
        take(reader, 6);
        limited(reader, 2, CHUNK_BYTES_MIN, UINT16_MAX);
        datagram->chunk = limited(reader, 1, 1, UINT8_MAX);
        blob(reader, BITMAP_BYTES, BITMAP_BYTES);
        break;
    default:
        break;
    }
}

bool audit_read_datagram(struct audit_reader *reader, const uint8_t *bytes, uint32_t length,
                         struct audit_datagram *datagram)
{
    begin(reader, bytes, length);
    *datagram = (struct audit_datagram){.type = 0};
    limited(reader, 1, FERRY_WIRE_VERSION, FERRY_WIRE_VERSION);
    datagram->type = limited(reader, 1, 1, FERRY_DATAGRAM_GONE);
    datagram->job_key = wide(reader, 8);
    copy(reader, datagram->from.bytes, sizeof(datagram->from.bytes));
    datagram->to = wide(reader, 8);
    if (datagram->type < FERRY_DATAGRAM_OFFER)
        read_about_link(reader, datagram);
    else
        read_about_message(reader, datagram);
    return end(reader);
}

bool audit_read_entry(struct audit_reader *reader, const uint8_t *bytes, struct audit_entry *entry)
{
    begin(reader, bytes, ENTRY_BYTES);

    const uint32_t kind = entry->kind = limited(reader, 1, 1, FERRY_ENTRY_SKIP);
    const bool control = kind >= FERRY_ENTRY_CONNECT;
    const bool data =
        kind == FERRY_ENTRY_WRITE || kind == FERRY_ENTRY_SEND || kind == FERRY_ENTRY_ANSWER;

    entry->flags = number(reader, 1);
    entry->placed = !control && entry->flags & FERRY_ENTRY_PLACED;
    if (kind == FERRY_ENTRY_ERROR)
        limited(reader, 1, FERRY_REMOTE_ACCESS, FERRY_TOO_LONG);
    else if (kind == FERRY_ENTRY_CLOSE)
        limited(reader, 1, 1, STATUS_MAX);
    else
        take(reader, 1);
    limited(reader, 1, FERRY_WIRE_VERSION, FERRY_WIRE_VERSION);
    entry->sequence = number(reader, 4);
    entry->operation = number(reader, 4);
    entry->total = limited(reader, 4, 0, LENGTH_MAX);
    entry->position = control ? number(reader, 4)
                              : limited(reader, 4, entry->placed ? entry->total : 0, entry->total);
    entry->length = limited(reader, 4, data && !entry->placed && entry->total,
                            control ? GREETING_BYTES
                            : data  ? entry->total - entry->position
                                    : 0);
    limited(reader, 4, 0, kind == FERRY_ENTRY_CLOSE ? RESOURCE_MAX : UINT32_MAX);
    take(reader, 28);
    entry->check = number(reader, 4);
    entry->channel = number(reader, 4);
    return end(reader) && (!entry->placed || kind == FERRY_ENTRY_WRITE);
}

bool audit_overstep(const struct audit_reader *reader, struct ferry_random *random, uint8_t *bytes)
{
    const uint32_t first = ferry_random_below(random, reader->limit_count);

    for (uint32_t i = 0; i < reader->limit_count; i++) {
        const struct audit_limit *limit = &reader->limits[(first + i) % reader->limit_count];
        const bool has_above = limit->most < UINT64_MAX >> (64 - 8 * limit->size);
        const bool below = limit->least && (!has_above || ferry_random_below(random, 2));
        const uint64_t value = below ? limit->least - 1 : limit->most + 1;

        if (!below && !has_above)
            continue;
        for (uint32_t byte = 0; byte < limit->size; byte++)
            bytes[limit->at + byte] = (uint8_t)(value >> 8 * byte);
        return true;
    }
    return false;
}
