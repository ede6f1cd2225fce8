#include "core/protocol/wire.h"

#include "core/api/config.h"
#include "core/protocol/command.h"
#include "core/protocol/text.h"

enum {
    CHUNK_SIZE_MIN = FERRY_DATAGRAM_SIZE_MIN - FERRY_CHUNK_HEADER_SIZE
};

FERRY_CODER void code_entry(struct ferry_codec *codec, struct ferry_entry *entry)
{
    ferry_code8(codec, &entry->kind);
    ferry_code8(codec, &entry->flags);
    ferry_code8(codec, &entry->status);
    ferry_code8(codec, &entry->version);
    ferry_code32(codec, &entry->sequence);
    ferry_code32(codec, &entry->operation);
    ferry_code32(codec, &entry->total);
    ferry_code32(codec, &entry->position);
    ferry_code32(codec, &entry->length);
    ferry_code32(codec, &entry->immediate);
    ferry_code32(codec, &entry->region);
    ferry_code64(codec, &entry->offset);
    ferry_code64(codec, &entry->source);
    ferry_code64(codec, &entry->key);
    ferry_code32(codec, &entry->check);
    ferry_code32(codec, &entry->channel);
}

void ferry_entry_encode(struct ferry_entry *entry, uint8_t *bytes)
{
    struct ferry_codec codec = ferry_codec_writer(bytes);

    code_entry(&codec, entry);
}

static bool control_is_sound(const struct ferry_entry *entry)
{
    if (entry->kind > FERRY_ENTRY_SKIP || entry->length > FERRY_GREETING_MAX)
        return false;
    if (entry->kind == FERRY_ENTRY_ERROR)
        return entry->status == FERRY_REMOTE_ACCESS || entry->status == FERRY_TOO_LONG;
    return entry->kind != FERRY_ENTRY_CLOSE ||
           (entry->status && entry->status < FERRY_STATUS_COUNT &&
            entry->immediate < FERRY_RESOURCE_COUNT);
}

bool ferry_entry_decode(const uint8_t *bytes, struct ferry_entry *entry)
{
    struct ferry_codec codec = ferry_codec_reader(bytes, FERRY_ENTRY_HEADER_SIZE);

    code_entry(&codec, entry);
    if (entry->version != FERRY_WIRE_VERSION || entry->total > FERRY_LENGTH_MAX)
        return false;
    if (ferry_entry_is_control(entry->kind))
        return control_is_sound(entry);
    if (!ferry_within(entry->position, entry->length, entry->total))
        return false;
    if (entry->flags & FERRY_ENTRY_PLACED)
        return entry->kind == FERRY_ENTRY_WRITE && entry->position == entry->total;
    if (ferry_entry_has_data(entry->kind))
        return entry->length > 0 || entry->total == 0;
    return entry->kind && entry->length == 0;
}

static bool in_range(uint32_t value, uint32_t least, uint32_t most)
{
    return value - least <= most - least;
}

FERRY_CODER void code_params(struct ferry_codec *codec, struct ferry_params *params)
{
    ferry_code8(codec, &params->flags);
    ferry_code8(codec, &params->reads);
    ferry_code16(codec, &params->ring_entries);
    ferry_code16(codec, &params->inline_size);
    ferry_code16(codec, &params->credit_window);
    ferry_code16(codec, &params->mtu);
    ferry_code32(codec, &params->segment_size);
    ferry_code32(codec, &params->first_sequence);
    ferry_code64(codec, &params->label);
    ferry_code64(codec, &params->ring_address);
    ferry_code64(codec, &params->ring_key);
    ferry_code_bytes(codec, params->qp.bytes, sizeof(params->qp.bytes));
    ferry_code_bytes(codec, params->keepalive_qp.bytes, sizeof(params->keepalive_qp.bytes));
    ferry_code_require(
        codec, params->reads > 0 &&
                   in_range(params->ring_entries, FERRY_RING_ENTRIES_MIN, FERRY_RING_ENTRIES_MAX) &&
                   params->inline_size <= FERRY_INLINE_SIZE_MAX &&
                   in_range(params->credit_window, 1, FERRY_CREDIT_WINDOW_MAX) &&
                   in_range(params->mtu, FERRY_DATAGRAM_SIZE_MIN, FERRY_DATAGRAM_SIZE_MAX) &&
                   params->mtu == ferry_power_of_two(params->mtu) &&
                   in_range(params->segment_size, FERRY_SLICE_ALIGNMENT, FERRY_SEGMENT_SIZE_MAX));
}

FERRY_CODER void code_link_body(struct ferry_codec *codec, struct ferry_datagram *datagram)
{
    ferry_code32(codec, &datagram->to_link);
    ferry_code32(codec, &datagram->from_link);
    ferry_code32(codec, &datagram->generation);
    ferry_code8(codec, &datagram->active);
    switch (datagram->type) {
    case FERRY_DATAGRAM_REQUEST:
    case FERRY_DATAGRAM_REPLY:
        ferry_code_require(codec, datagram->from_link != 0);
        code_params(codec, &datagram->params);
        ferry_code_blob(codec, &datagram->payload, FERRY_NAME_MAX);
        break;
    case FERRY_DATAGRAM_CLOSE:
    case FERRY_DATAGRAM_CLOSED:
        ferry_code8(codec, &datagram->status);
        ferry_code8(codec, &datagram->resource);
        ferry_code_require(codec, in_range(datagram->status, 1, FERRY_STATUS_COUNT - 1) &&
                                      datagram->resource < FERRY_RESOURCE_COUNT);
        break;
    case FERRY_DATAGRAM_ALIVE:
        ferry_code8(codec, &datagram->working);
        return;
    default:
        return;
    }
    for (uint32_t side = 0; side < FERRY_SIDES; side++) {
        ferry_code32(codec, &datagram->heads[side]);
        ferry_code32(codec, &datagram->tails[side]);
    }
}

FERRY_CODER void code_message_body(struct ferry_codec *codec, struct ferry_datagram *datagram)
{
    ferry_code32(codec, &datagram->sequence);
    switch (datagram->type) {
    case FERRY_DATAGRAM_OFFER:
        ferry_code64(codec, &datagram->tag);
        ferry_code32(codec, &datagram->length);
        ferry_code16(codec, &datagram->chunk_size);
        ferry_code16(codec, &datagram->depth);
        ferry_code32(codec, &datagram->token);
        ferry_code_blob(codec, &datagram->payload, FERRY_EAGER_SIZE);
        ferry_code_require(codec, in_range(datagram->depth, 1, FERRY_QUEUE_DEPTH_MAX));
        ferry_code_require(
            codec, datagram->length <= FERRY_LENGTH_MAX && datagram->chunk_size >= CHUNK_SIZE_MIN &&
                       datagram->payload.length ==
                           (datagram->length > FERRY_EAGER_SIZE ? 0 : datagram->length));
        break;
    case FERRY_DATAGRAM_CHUNK:
        ferry_code32(codec, &datagram->chunk);
        ferry_code16(codec, &datagram->round);
        ferry_code8(codec, &datagram->burst);
        ferry_code_blob(codec, &datagram->payload, FERRY_DATAGRAM_SIZE_MAX);
        break;
    case FERRY_DATAGRAM_POLL:
        ferry_code16(codec, &datagram->round);
        break;
    case FERRY_DATAGRAM_STATE:
        ferry_code8(codec, &datagram->state);
        ferry_code32(codec, &datagram->token);
        ferry_code32(codec, &datagram->memory_ms);
        ferry_code_require(codec, datagram->state <= FERRY_MESSAGE_TOKEN);
        break;
    case FERRY_DATAGRAM_GO:
        ferry_code32(codec, &datagram->chunk);
        ferry_code16(codec, &datagram->round);
        ferry_code16(codec, &datagram->chunk_size);
        ferry_code8(codec, &datagram->burst);
        ferry_code_blob(codec, &datagram->payload, FERRY_CHUNK_WINDOW / 8);
        ferry_code_require(codec, datagram->burst > 0 && datagram->chunk_size >= CHUNK_SIZE_MIN &&
                                      datagram->payload.length == FERRY_CHUNK_WINDOW / 8);
        break;
    default:
        break;
    }
}

FERRY_CODER void code_datagram(struct ferry_codec *codec, struct ferry_datagram *datagram)
{
    uint8_t version = FERRY_WIRE_VERSION;

    ferry_code8(codec, &version);
    ferry_code8(codec, &datagram->type);
    ferry_code64(codec, &datagram->job_key);
    ferry_code_bytes(codec, datagram->from.bytes, sizeof(datagram->from.bytes));
    ferry_code32(codec, &datagram->to_core);
    ferry_code32(codec, &datagram->to_rank);
    if (!ferry_code_require(codec, in_range(datagram->type, 1, FERRY_DATAGRAM_GONE)))
        return;
    if (datagram->type < FERRY_DATAGRAM_OFFER)
        code_link_body(codec, datagram);
    else
        code_message_body(codec, datagram);
}

uint32_t ferry_datagram_encode(struct ferry_datagram *datagram, uint8_t *bytes)
{
    struct ferry_codec codec = ferry_codec_writer(bytes);

    code_datagram(&codec, datagram);
    return codec.at;
}

enum ferry_decoding ferry_datagram_decode(const uint8_t *bytes, uint32_t length,
                                          struct ferry_datagram *datagram)
{
    struct ferry_codec codec = ferry_codec_reader(bytes, length);

    if (length > 0 && bytes[0] != FERRY_WIRE_VERSION)
        return FERRY_OTHER_VERSION;
    memset(datagram, 0, sizeof(*datagram));
    code_datagram(&codec, datagram);
    return ferry_codec_whole(&codec) ? FERRY_DECODED : FERRY_MALFORMED;
}
