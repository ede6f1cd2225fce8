/* Where an operation's bytes are, what they should be, and whether they are. */
#include <string.h>

#include "harness/workload/state.h"
#include "util/assert.h"

/* A wrong byte. */
struct flaw {
    const uint8_t *place;
    int64_t position; /* From the operation's first byte. */
    uint8_t expected;
};

void workload_stream_look_ahead(const struct ferry_directory *directory, struct stream *stream,
                                struct ferry_plan_cursor *cursor)
{
    struct ferry_operation next;

    do {
        stream->has_next = ferry_plan_next(directory->plan, cursor, &next);
        if (directory->successors && stream->has_next)
            cursor->index = directory->successors[cursor->index - 1];
    } while (stream->has_next && (next.op == FERRY_OP_MESSAGE_SEND) != stream->messages);
    if (stream->has_next)
        stream_step(stream, stream->drawn)->operation = next;
    stream->plan_index = cursor->index;
}

static bool can_overlap(const struct ferry_operation *operation)
{
    return operation->size && operation->fault == FERRY_OPERATION_SOUND &&
           operation->op != FERRY_OP_SEND && operation->op != FERRY_OP_MESSAGE_SEND;
}

bool workload_stream_chain_grows(const struct stream *stream)
{
    if (!stream->has_next || !stream_next(stream)->overlapping || stream->drawn == stream->first)
        return false;
    const struct step *last = stream_step(stream, stream->drawn - 1);

    return last->depth + 1U < ferry_min32(CHAIN_MAX, stream->slots) &&
           can_overlap(stream_next(stream)) && can_overlap(&last->operation) && !is_contended(last);
}

/* A read that begins a chain counts as writing: its target was filled beforehand. */
static bool writes(const struct step *step)
{
    return step->operation.op != FERRY_OP_READ || step->depth == 0;
}

static bool covers(const struct step *step, uint32_t position)
{
    return writes(step) && position - step->start < step->operation.size;
}

/* The last step up to `index` in its chain that writes that byte of the slot, or NULL. Lowers
 * `*end` to where the answer changes. */
static const struct step *last_writer(const struct stream *stream, uint32_t index,
                                      uint32_t position, uint32_t *end)
{
    for (;; index--) {
        const struct step *step = stream_step(stream, index);

        if (covers(step, position)) {
            *end = ferry_min32(*end, step->start + step->operation.size);
            return step;
        }
        if (writes(step) && step->start > position)
            *end = ferry_min32(*end, step->start);
        if (step->depth == 0)
            return NULL;
    }
}

static uint8_t written_byte(const struct step *writer, uint32_t position)
{
    if (!writer)
        return FERRY_GUARD_BYTE;
    if (is_atomic(writer))
        return ((const uint8_t *)&writer->after)[position - writer->start];
    return ferry_payload_byte(writer->operation.bits, position - writer->start);
}

static uint32_t written_match(const struct step *writer, uint32_t position, const uint8_t *bytes,
                              uint32_t length)
{
    uint32_t done = 0;

    if (!writer)
        return (uint32_t)ferry_guard_match(bytes, length);
    if (!is_atomic(writer))
        return (uint32_t)ferry_payload_match(bytes, length, writer->operation.bits,
                                             position - writer->start);
    while (done < length && bytes[done] == written_byte(writer, position + done))
        done++;
    return done;
}

uint64_t workload_atomic_operand(const struct step *step)
{
    return 1 + choose(step->operation.bits, CHOICE_OPERAND, ADDEND_MAX);
}

static void predict_atomic(const struct stream *stream, struct step *step)
{
    uint8_t bytes[sizeof(uint64_t)];

    for (uint32_t i = 0; i < sizeof(bytes); i++) {
        uint32_t end = UINT32_MAX;

        bytes[i] = written_byte(last_writer(stream, stream->drawn - 1, step->start + i, &end),
                                step->start + i);
    }
    memcpy(&step->before, bytes, sizeof(bytes));
    if (step->operation.op == FERRY_OP_FETCH_ADD)
        step->after = step->before + step->operation.bits;
    else
        step->after =
            choose(step->operation.bits, CHOICE_VARIANT, 4) ? step->operation.bits : step->before;
}

__attribute__((noinline)) static void join_chain(const struct stream *stream, struct step *step)
{
    const struct step *last = stream_step(stream, stream->drawn - 1);
    const uint64_t bits = step->operation.bits;
    uint32_t start = last->start;

    if (bits & 1) {
        start += choose(bits, CHOICE_START, last->operation.size);
        if (!is_atomic(step))
            start -= ferry_min32(start, choose(bits, CHOICE_REACH, step->operation.size));
    }
    step->start = ferry_min32(start, stream->room - step->operation.size);
    step->target_slot = last->target_slot;
    step->depth = (uint8_t)(last->depth + 1);
    if (is_atomic(step)) {
        step->start &= ~UINT32_C(7);
        predict_atomic(stream, step);
    }
}

struct step *workload_stream_draw(const struct ferry_directory *directory, struct stream *stream)
{
    struct step *step = stream_step(stream, stream->drawn);
    const bool joins = step->operation.overlapping && workload_stream_chain_grows(stream);
    struct ferry_plan_cursor cursor = {stream->plan_index, step->operation.from,
                                       step->operation.to};

    step->start = step->operation.target_offset;
    step->sequence = 0;
    step->own_slot = stream->next_slot;
    step->target_slot = stream->next_slot;
    step->depth = 0;
    step->flags = 0;
    if (joins)
        join_chain(stream, step);
    if (++stream->next_slot == stream->slots)
        stream->next_slot = 0;
    stream->drawn++;
    workload_stream_look_ahead(directory, stream, &cursor);
    return step;
}

void workload_stream_rewind(const struct ferry_directory *directory, struct stream *stream,
                            uint32_t index)
{
    if (index != stream->drawn) {
        const struct ferry_operation *again = &stream_step(stream, index)->operation;
        struct ferry_plan_cursor cursor = {ferry_plan_index_of(directory->plan, again), again->from,
                                           again->to};

        stream->drawn = index;
        workload_stream_look_ahead(directory, stream, &cursor);
    }
    stream->ready = index;
    stream->landed = index;
    stream->first = index;
    stream->next_slot = 0;
    stream->extras->borrowed.state = BORROWED_NONE;
}

static bool is_received(const struct step *step)
{
    return step->operation.op == FERRY_OP_SEND || step->operation.op == FERRY_OP_MESSAGE_SEND;
}

static inline uint8_t *first_byte(const struct stream *stream, const struct step *step,
                                  enum end end)
{
    if (end == END_SOURCE)
        return stream->area + stream_slot_offset(stream, step->own_slot) +
               step->operation.source_offset;
    return stream->area + stream_slot_offset(stream, step->target_slot) + step->start;
}

static uint32_t receive_capacity(const struct ferry_operation *operation)
{
    const uint32_t slack = choose(operation->bits, CHOICE_SLACK, 2 * SLACK_MAX);

    if (operation->fault == FERRY_OPERATION_SHORT_RECEIVE)
        return operation->size - 1 - (slack < SLACK_MAX ? 0 : slack % operation->size);
    return operation->size + (slack < SLACK_MAX ? 0 : slack - SLACK_MAX);
}

/* Cuts `length` bytes into buffers, any of which may be empty, with guard bytes between them. They
 * lie in reverse order, so that running off the end of one does not reach the next. */
static uint32_t scatter(uint8_t *first, uint32_t length, uint32_t count, uint64_t seed,
                        struct ferry_buffer *buffers)
{
    struct ferry_random random = {seed};

    FERRY_ASSERT(count >= 1 && count <= FERRY_BUFFERS_MAX);
    for (uint32_t left = count; left > 1; left--) {
        const uint64_t draw = ferry_random_next(&random);
        const uint64_t most = ferry_min64(length, 2 * (uint64_t)length / left + 1);
        const uint32_t piece = (uint32_t)(((draw >> 32) * (most + 1)) >> 32);

        buffers[left - 1].address = first;
        buffers[left - 1].length = piece;
        first += piece + 1 + draw % GAP_MAX;
        length -= piece;
    }
    buffers[0].address = first;
    buffers[0].length = length;
    return count;
}

uint32_t workload_slot_buffers(const struct stream *stream, const struct step *step, enum end end,
                               struct ferry_buffer buffers[FERRY_BUFFERS_MAX])
{
    const struct ferry_operation *operation = &step->operation;
    uint32_t length = operation->size;
    uint32_t count = end == END_SOURCE ? operation->buffers : 1;

    if (end == END_TARGET && is_received(step)) {
        length = receive_capacity(operation);
        count = operation->buffers;
    }
    return scatter(first_byte(stream, step, end), length, count,
                   operation->bits + CHOICE_CUTS + end, buffers);
}

void workload_slot_fill(const struct stream *stream, const struct step *step)
{
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    size_t done = 0;

    if (step->operation.buffers == 1) {
        ferry_payload_fill(first_byte(stream, step, END_SOURCE), step->operation.size,
                           step->operation.bits, 0);
        return;
    }
    const uint32_t count = workload_slot_buffers(stream, step, END_SOURCE, buffers);

    for (uint32_t i = 0; i < count; i++) {
        ferry_payload_fill(buffers[i].address, buffers[i].length, step->operation.bits, done);
        done += buffers[i].length;
    }
}

static struct ferry_buffer span_of(const struct ferry_buffer *buffers, uint32_t count)
{
    uint8_t *first = buffers[count - 1].address;
    const struct ferry_buffer span = {
        first, (size_t)((uint8_t *)buffers[0].address - first) + buffers[0].length, NULL};

    return span;
}

struct ferry_buffer workload_slot_span(const struct stream *stream, const struct step *step,
                                       enum end end)
{
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];

    return span_of(buffers, workload_slot_buffers(stream, step, end, buffers));
}

void workload_slot_wipe(const struct stream *stream, const struct step *step, enum end end)
{
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    const uint32_t count = workload_slot_buffers(stream, step, end, buffers);

    for (uint32_t i = 0; i < count; i++)
        memset(buffers[i].address, FERRY_GUARD_BYTE, buffers[i].length);
}

/* How many bytes, from `position` of the slot, a later step of the chain accounts for. It may have
 * taken effect already, unless a fence keeps it behind a read. */
static uint32_t overtaken(const struct stream *stream, uint32_t index, enum end end,
                          uint32_t position, const uint8_t *bytes, uint32_t length)
{
    for (index++; index != stream->drawn && stream_step(stream, index)->depth; index++) {
        const struct step *later = stream_step(stream, index);

        if (!covers(later, position) ||
            (end == END_SOURCE && later->operation.fence != FERRY_FENCE_NONE))
            continue;
        const uint32_t covered = later->start + later->operation.size - position;
        const uint32_t right = written_match(later, position, bytes, ferry_min32(length, covered));

        if (right)
            return right;
    }
    return 0;
}

/* Whether `bytes` are the target's slot, from `position` on, as it is once step `index` has taken
 * effect. */
static bool image_holds(const struct stream *stream, uint32_t index, enum end end,
                        uint32_t position, const uint8_t *bytes, uint32_t length, struct flaw *flaw)
{
    const uint32_t stop = position + length;

    while (position < stop) {
        uint32_t change = stop;
        const struct step *writer = last_writer(stream, index, position, &change);
        uint32_t right = written_match(writer, position, bytes, change - position);

        if (!right)
            right = overtaken(stream, index, end, position, bytes, change - position);
        if (!right) {
            flaw->place = bytes;
            flaw->position = (int64_t)position - stream_step(stream, index)->start;
            flaw->expected = written_byte(writer, position);
            return false;
        }
        position += right;
        bytes += right;
    }
    return true;
}

static bool payload_flaw(const struct step *step, const uint8_t *place, size_t position,
                         struct flaw *flaw)
{
    flaw->place = place;
    flaw->position = (int64_t)position;
    flaw->expected = ferry_payload_byte(step->operation.bits, position);
    return false;
}

/* With `take`, wipes what is right. */
static bool buffers_hold(const struct stream *stream, uint32_t index, enum end end,
                         const struct ferry_buffer *buffers, uint32_t count, bool take,
                         struct flaw *flaw)
{
    const struct step *step = stream_step(stream, index);
    const uint64_t key = step->operation.bits;
    /* Only a chain mixes payloads; but a later write may overtake the step that begins one. */
    const bool in_chain =
        step->depth || (index + 1 != stream->drawn && stream_step(stream, index + 1)->depth);
    const bool is_image = in_chain && (end == END_TARGET || step->operation.op == FERRY_OP_READ);
    uint32_t done = 0;

    for (uint32_t i = 0; i < count; i++) {
        uint8_t *bytes = buffers[i].address;
        const uint32_t length =
            (uint32_t)ferry_min64(buffers[i].length, step->operation.size - done);

        if (is_image) {
            if (!image_holds(stream, index, end, step->start + done, bytes, length, flaw))
                return false;
            if (take)
                memset(bytes, FERRY_GUARD_BYTE, length);
        } else {
            const size_t right = take ? ferry_payload_take(bytes, length, key, done)
                                      : ferry_payload_match(bytes, length, key, done);

            if (right < length)
                return payload_flaw(step, bytes + right, done + right, flaw);
        }
        done += length;
    }
    return true;
}

static bool slot_holds(const struct stream *stream, uint32_t index, enum end end, struct flaw *flaw)
{
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    const uint32_t count = workload_slot_buffers(stream, stream_step(stream, index), end, buffers);

    return buffers_hold(stream, index, end, buffers, count, false, flaw);
}

bool workload_slot_holds(const struct stream *stream, uint32_t index, enum end end)
{
    struct flaw flaw;

    return slot_holds(stream, index, end, &flaw);
}

static const struct stream *stream_at(const struct exchange *exchange, enum end end)
{
    return end == END_SOURCE ? &exchange->out.stream : &exchange->in.stream;
}

static bool report_flaw(struct ferry_workload *workload, struct exchange *exchange, uint32_t index,
                        enum end end, const char *occasion, const struct flaw *flaw)
{
    const struct step *step = stream_step(stream_at(exchange, end), index);
    const bool changed_source = end == END_SOURCE && step->operation.op != FERRY_OP_READ;
    const char *checker = step->depth ? "order of effects" : "payload";
    const char *place = end == END_SOURCE ? "its buffer" : "its target";

    workload_report(workload, VERDICT_CORRUPTION, changed_source ? "source buffer" : checker,
                    exchange, step, "when %s, byte %lld of %s was 0x%02x and not 0x%02x%s%s",
                    occasion, (long long)flaw->position, place, *flaw->place, flaw->expected,
                    *flaw->place == FERRY_GUARD_BYTE
                        ? ": it was not written yet, or came from a buffer already given back"
                        : "",
                    step->depth ? "; earlier operations on the connection wrote to the same bytes"
                                : "");
    return false;
}

static bool guards_hold(struct ferry_workload *workload, struct exchange *exchange,
                        const struct step *step, enum end end, struct ferry_buffer span)
{
    const uint8_t *first = (const uint8_t *)span.address - FERRY_GUARD_SIZE;
    const size_t length = span.length + (size_t)2 * FERRY_GUARD_SIZE;
    const size_t right = ferry_guard_match(first, length);
    const bool inside = right - FERRY_GUARD_SIZE < span.length;

    if (right == length)
        return true;
    if (inside && step->flags & STEP_UNTOUCHED)
        workload_report(workload, VERDICT_CORRUPTION, "forbidden write", exchange, step,
                        "byte %zu of its %s became 0x%02x, though %s", right - FERRY_GUARD_SIZE,
                        end == END_SOURCE ? "buffer" : "target", first[right],
                        step->operation.fault == FERRY_OPERATION_SHORT_RECEIVE
                            ? "the receive was too small"
                            : "the region had been deregistered");
    else
        workload_report(workload, VERDICT_CORRUPTION, "guard bytes", exchange, step,
                        "a guard byte became 0x%02x, at offset %lld from its %s, which spans %zu "
                        "bytes",
                        first[right], (long long)right - FERRY_GUARD_SIZE,
                        end == END_SOURCE ? "buffer" : "target", span.length);
    return false;
}

/* A buffer that was wiped early is judged by what it held then. */
static bool was_whole(struct ferry_workload *workload, struct exchange *exchange,
                      const struct step *step, const char *occasion)
{
    if (!(step->flags & STEP_WHOLE))
        workload_report(workload, VERDICT_CORRUPTION, "payload", exchange, step, "%s, but %s",
                        occasion,
                        step->operation.fault == FERRY_OPERATION_SHORT_RECEIVE
                            ? "its receive was too small"
                            : "its bytes were not all there when the region was deregistered");
    return step->flags & STEP_WHOLE;
}

bool workload_slot_verify(struct ferry_workload *workload, struct exchange *exchange,
                          uint32_t index, enum end end, const char *occasion)
{
    const struct stream *stream = stream_at(exchange, end);
    const struct step *step = stream_step(stream, index);
    struct flaw flaw;

    if (step->flags & STEP_UNTOUCHED)
        return was_whole(workload, exchange, step, occasion);
    return slot_holds(stream, index, end, &flaw) ||
           report_flaw(workload, exchange, index, end, occasion, &flaw);
}

__attribute__((noinline)) static bool take_chain(struct ferry_workload *workload,
                                                 struct exchange *exchange, uint32_t index)
{
    const struct stream *stream = &exchange->in.stream;
    const struct step *step = stream_step(stream, index);
    uint8_t *slot = stream->area + stream_slot_offset(stream, step->target_slot);
    uint32_t low = UINT32_MAX;
    uint32_t high = 0;
    struct flaw flaw;

    for (uint32_t back = 0; back <= step->depth; back++) {
        const struct step *member = stream_step(stream, index - back);

        low = ferry_min32(low, member->start);
        high = ferry_max32(high, member->start + member->operation.size);
    }
    const struct ferry_buffer span = {slot + low, high - low, NULL};

    if (!image_holds(stream, index, END_TARGET, low, span.address, high - low, &flaw))
        return report_flaw(workload, exchange, index, END_TARGET, "it had completed", &flaw);
    memset(span.address, FERRY_GUARD_BYTE, span.length);
    return ferry_guards_intact(span.address, span.length) ||
           guards_hold(workload, exchange, step, END_TARGET, span);
}

__attribute__((noinline)) static bool take_buffers(struct ferry_workload *workload,
                                                   struct exchange *exchange, uint32_t index,
                                                   enum end end)
{
    const struct stream *stream = stream_at(exchange, end);
    const struct step *step = stream_step(stream, index);
    struct ferry_buffer buffers[FERRY_BUFFERS_MAX];
    const uint32_t count = workload_slot_buffers(stream, step, end, buffers);
    struct flaw flaw;

    if (step->flags & STEP_UNTOUCHED) {
        if (!(step->flags & STEP_FAILED) && !was_whole(workload, exchange, step, "it completed"))
            return false;
    } else if (step->flags & STEP_FAILED &&
               (end == END_TARGET || step->operation.op == FERRY_OP_READ)) {
        workload_slot_wipe(stream, step, end);
    } else if (!buffers_hold(stream, index, end, buffers, count, true, &flaw)) {
        return report_flaw(workload, exchange, index, end, "it had completed", &flaw);
    } else if (end == END_SOURCE || !is_received(step)) {
        /* What was just wiped needs no second look, but the gaps do. */
        bool intact = true;

        for (uint32_t i = 0; i < count; i++)
            intact = intact && ferry_guards_intact(buffers[i].address, buffers[i].length);
        if (intact)
            return true;
    }
    return guards_hold(workload, exchange, step, end, span_of(buffers, count));
}

bool workload_slot_take(struct ferry_workload *workload, struct exchange *exchange, uint32_t index,
                        enum end end)
{
    const struct stream *stream = stream_at(exchange, end);
    const struct step *step = stream_step(stream, index);
    const struct ferry_operation *operation = &step->operation;

    if (operation->op <= FERRY_OP_WRITE_IMM && !(step->flags & (STEP_UNTOUCHED | STEP_FAILED)) &&
        (end == END_SOURCE ? operation->buffers == 1 : step->depth == 0) &&
        ferry_payload_take_quickly(first_byte(stream, step, end), operation->size, operation->bits))
        return true;
    if (end == END_TARGET && step->depth)
        return take_chain(workload, exchange, index);
    return take_buffers(workload, exchange, index, end);
}

bool workload_sweep(struct ferry_workload *workload, struct exchange *exchange,
                    const uint8_t *bytes, size_t length, const char *place)
{
    const size_t right = ferry_guard_match(bytes, length);

    if (right < length)
        workload_report(workload, VERDICT_CORRUPTION, "stray write", exchange, NULL,
                        "with no operation under way there, byte %zu of %s became 0x%02x", right,
                        place, bytes[right]);
    return right == length;
}

void workload_sweep_stream(struct ferry_workload *workload, struct exchange *exchange, enum end end)
{
    const struct stream *stream = stream_at(exchange, end);

    workload_sweep(workload, exchange, stream->area + stream->lead,
                   stream_size(stream) - stream->lead,
                   end == END_SOURCE ? "its own buffers" : "the peer's targets");
}
