/* Control messages. All have the same fields, of which each kind uses a few. */
#include "harness/calls/state.h"
#include "util/codec.h"

static void code_control(struct ferry_codec *codec, struct calls_control *control)
{
    struct ferry_operation *operation = &control->operation;
    uint8_t late = operation->late_receive;

    ferry_code8(codec, &control->kind);
    ferry_code8(codec, &control->active);
    ferry_code8(codec, &control->twist);
    ferry_code8(codec, &control->status);
    ferry_code32(codec, &control->connection);
    ferry_code32(codec, &control->number);
    ferry_code32(codec, &control->causes);
    ferry_code64(codec, &control->offset);
    ferry_code64(codec, &control->base);
    ferry_code64(codec, &control->length);
    ferry_code64(codec, &operation->id);
    ferry_code64(codec, &operation->bits);
    ferry_code32(codec, &operation->size);
    ferry_code16(codec, &operation->from);
    ferry_code16(codec, &operation->to);
    ferry_code8(codec, &operation->op);
    ferry_code8(codec, &operation->fence);
    ferry_code8(codec, &operation->buffers);
    ferry_code8(codec, &operation->target_offset);
    ferry_code8(codec, &late);
    ferry_code_bytes(codec, control->key.bytes, sizeof(control->key.bytes));
    ferry_code_bytes(codec, control->address.bytes, sizeof(control->address.bytes));
    operation->late_receive = late;
}

void calls_tell(struct ferry_calls *calls, const struct calls_pair *pair,
                const struct calls_connection *connection, struct calls_control *control)
{
    uint8_t bytes[FERRY_CONTROL_MAX];
    struct ferry_codec codec = ferry_codec_writer(bytes);

    if (pair->gone)
        return;
    control->active = connection && connection->active;
    control->connection = connection ? connection->number : 0;
    control->address = calls->address;
    code_control(&codec, control);
    calls_moved(calls);
    calls->host->send(calls->host, calls->rank, pair->peer, bytes, codec.at);
}

bool calls_control_decode(const uint8_t *bytes, uint32_t length, struct calls_control *control)
{
    struct ferry_codec codec = ferry_codec_reader(bytes, length);
    const struct ferry_operation *operation = &control->operation;

    *control = (struct calls_control){0};
    code_control(&codec, control);
    return ferry_codec_whole(&codec) && control->kind >= CALLS_OFFER &&
           control->kind <= CALLS_LEAVING && control->twist < TWIST_COUNT &&
           control->status <= FERRY_DISCONNECTED && operation->op <= FERRY_OP_MESSAGE_SEND &&
           operation->size <= FERRY_OPERATION_SIZE_MAX && operation->buffers <= FERRY_BUFFERS_MAX &&
           operation->target_offset < FERRY_SLICE_ALIGNMENT;
}
