#include "core/protocol/command.h"

#include "core/api/config.h"
#include "core/protocol/text.h"

enum {
    POST_FLAGS_AT = 7 /* After the type, the handle, the operation and the fence. */
};

FERRY_CODER void code_status(struct ferry_codec *codec, uint8_t *status)
{
    ferry_code8(codec, status);
    ferry_code_require(codec, codec->failed || *status < FERRY_STATUS_COUNT);
}

FERRY_CODER void code_spans(struct ferry_codec *codec, struct ferry_command *command)
{
    uint64_t total = 0;

    ferry_code8(codec, &command->span_count);
    if (codec->failed || !ferry_code_require(codec, command->span_count <= FERRY_BUFFERS_MAX) ||
        !ferry_code_room(codec, command->span_count * (uint32_t)FERRY_SPAN_SIZE))
        return;
    for (uint32_t i = 0; i < command->span_count; i++) {
        struct ferry_span *span = &command->spans[i];

        ferry_code32(codec, &span->region);
        ferry_code32(codec, &span->length);
        ferry_code64(codec, &span->offset);
        ferry_code_require(codec, span->length > 0);
        total += span->length;
    }
    if (!codec->writing && ferry_code_require(codec, total <= FERRY_LENGTH_MAX))
        command->total = (uint32_t)total;
}

FERRY_CODER void code_post(struct ferry_codec *codec, struct ferry_command *command)
{
    ferry_code8(codec, &command->op);
    ferry_code8(codec, &command->fence);
    ferry_code8(codec, &command->flags);
    ferry_code32(codec, &command->immediate);
    if (codec->failed || !ferry_code_require(codec, command->op <= FERRY_OP_RECEIVE &&
                                                        command->fence <= FERRY_FENCE_AUTO))
        return;
    if (ferry_op_has_key(command->op)) {
        ferry_code_bytes(codec, command->key.bytes, sizeof(command->key.bytes));
        ferry_code64(codec, &command->offset);
    }
    if (ferry_op_is_atomic(command->op)) {
        ferry_code64(codec, &command->operand);
        ferry_code64(codec, &command->compare);
    }
    if (command->flags & FERRY_COMMAND_INLINE) {
        ferry_code_blob(codec, &command->payload, FERRY_INLINE_SIZE_MAX);
        if (ferry_code_require(codec, ferry_op_pushes(command->op)) && !codec->writing)
            command->total = command->payload.length;
    } else if (ferry_op_has_buffers(command->op)) {
        code_spans(codec, command);
    }
}

FERRY_CODER void code_hello(struct ferry_codec *codec, struct ferry_command *command)
{
    ferry_code16(codec, &command->version);
    if (!codec->writing && !codec->failed && command->version != FERRY_BUS_VERSION) {
        codec->at = codec->size; /* The rest is not ours to judge. */
        return;
    }
    ferry_code64(codec, &command->job_key);
    ferry_code64(codec, &command->label);
    ferry_code32(codec, &command->queue_depth);
    ferry_code32(codec, &command->message_depth);
    ferry_code8(codec, &command->flags);
    ferry_code64(codec, &command->connect_timeout_ns);
    ferry_code32(codec, &command->process);
    ferry_code_blob(codec, &command->payload, FERRY_NAME_MAX);
    ferry_code_require(codec,
                       codec->failed || (command->queue_depth && command->message_depth &&
                                         command->connect_timeout_ns <= FERRY_TIMEOUT_MAX_NS));
}

FERRY_CODER void code_command(struct ferry_codec *codec, struct ferry_command *command)
{
    ferry_code8(codec, &command->type);
    ferry_code32(codec, &command->handle);
    if (codec->failed)
        return;
    switch (command->type) {
    case FERRY_COMMAND_POST:
        code_post(codec, command);
        break;
    case FERRY_COMMAND_HELLO:
        code_hello(codec, command);
        break;
    case FERRY_COMMAND_REGISTER:
        ferry_code32(codec, &command->access);
        ferry_code64(codec, &command->offset);
        ferry_code64(codec, &command->start);
        ferry_code64(codec, &command->length);
        ferry_code32(codec, &command->secret);
        break;
    case FERRY_COMMAND_CONNECT:
        ferry_code_bytes(codec, command->peer.bytes, sizeof(command->peer.bytes));
        ferry_code_blob(codec, &command->payload, FERRY_GREETING_MAX);
        break;
    case FERRY_COMMAND_ACCEPT:
    case FERRY_COMMAND_REJECT:
        ferry_code32(codec, &command->request);
        code_status(codec, &command->status);
        ferry_code8(codec, &command->resource);
        ferry_code_require(codec, codec->failed || command->resource < FERRY_RESOURCE_COUNT);
        ferry_code_blob(codec, &command->payload, FERRY_GREETING_MAX);
        break;
    case FERRY_COMMAND_MESSAGE_SEND:
    case FERRY_COMMAND_MESSAGE_RECEIVE:
        ferry_code8(codec, &command->flags);
        ferry_code64(codec, &command->tag);
        ferry_code_bytes(codec, command->peer.bytes, sizeof(command->peer.bytes));
        code_spans(codec, command);
        break;
    case FERRY_COMMAND_DEREGISTER:
    case FERRY_COMMAND_CLOSE:
    case FERRY_COMMAND_MESSAGE_CANCEL:
        break;
    default:
        ferry_code_require(codec, false);
    }
}

uint32_t ferry_command_encode(struct ferry_command *command, uint8_t *bytes)
{
    struct ferry_codec codec = ferry_codec_writer(bytes);

    code_command(&codec, command);
    return codec.at;
}

bool ferry_command_decode(const uint8_t *bytes, uint32_t length, struct ferry_command *command)
{
    struct ferry_codec codec = ferry_codec_reader(bytes, length);

    command->span_count = 0;
    command->total = 0;
    code_command(&codec, command);
    return ferry_codec_whole(&codec);
}

void ferry_post_set_shared(uint8_t *bytes, bool shared)
{
    bytes[POST_FLAGS_AT] = (uint8_t)((bytes[POST_FLAGS_AT] & ~FERRY_COMMAND_SHARED) |
                                     (shared ? FERRY_COMMAND_SHARED : 0));
}

FERRY_CODER void code_report(struct ferry_codec *codec, struct ferry_report *report)
{
    ferry_code8(codec, &report->type);
    code_status(codec, &report->status);
    ferry_code32(codec, &report->handle);
    if (codec->failed)
        return;
    switch (report->type) {
    case FERRY_REPORT_DONE:
        ferry_code32(codec, &report->completed);
        ferry_code32(codec, &report->finished);
        ferry_code64(codec, &report->value);
        break;
    case FERRY_REPORT_IMMEDIATE:
    case FERRY_REPORT_RECEIVED:
        ferry_code32(codec, &report->length);
        ferry_code32(codec, &report->immediate);
        break;
    case FERRY_REPORT_WELCOME:
        ferry_code_bytes(codec, report->address.bytes, sizeof(report->address.bytes));
        ferry_code32(codec, &report->inline_size);
        ferry_code32(codec, &report->segment_size);
        ferry_code32(codec, &report->queue_depth);
        ferry_code32(codec, &report->message_depth);
        ferry_code64(codec, &report->value);
        break;
    case FERRY_REPORT_REGISTERED:
        ferry_code_bytes(codec, report->key.bytes, sizeof(report->key.bytes));
        break;
    case FERRY_REPORT_CLOSED:
        ferry_code32(codec, &report->completed);
        ferry_code64(codec, &report->value);
        /* fall through */
    case FERRY_REPORT_REQUEST:
    case FERRY_REPORT_OPENED:
        ferry_code_blob(codec, &report->greeting, FERRY_GREETING_MAX);
        break;
    case FERRY_REPORT_MESSAGE_RECEIVED:
        ferry_code32(codec, &report->length);
        ferry_code64(codec, &report->value);
        ferry_code_bytes(codec, report->address.bytes, sizeof(report->address.bytes));
        break;
    case FERRY_REPORT_MESSAGE_SENT:
        ferry_code64(codec, &report->value);
        break;
    case FERRY_REPORT_DEREGISTERED:
        break;
    default:
        ferry_code_require(codec, false);
    }
}

uint32_t ferry_report_encode(struct ferry_report *report, uint8_t *bytes)
{
    struct ferry_codec codec = ferry_codec_writer(bytes);

    code_report(&codec, report);
    return codec.at;
}

bool ferry_report_decode(const uint8_t *bytes, uint32_t length, struct ferry_report *report)
{
    struct ferry_codec codec = ferry_codec_reader(bytes, length);

    code_report(&codec, report);
    return ferry_codec_whole(&codec);
}
