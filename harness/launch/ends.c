#include "harness/launch/ends.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/explain.h"
#include "os/memory.h"
#include "util/list.h"

enum {
    CHANNELS_SHOWN = 32,
    WORDS_SIZE = 80,
};

/* The numbers and strings of a frame, in order. */
enum number {
    ID,
    PEER_ID,
    RANK,
    PEER_RANK,
    INITIATOR,
    UNFINISHED,
    OLDEST,
    AGE_NS,
    SENT,
    RECEIVED,
    CREDITS,
    NUMBER_COUNT
};

enum end_text {
    STATE,
    ROUTE,
    OLDEST_KIND,
    OUT_AWAITS,
    IN_AWAITS,
    WORDS_COUNT
};

struct ferry_end {
    char holder[WORDS_SIZE];
    uint64_t numbers[NUMBER_COUNT];
    char words[WORDS_COUNT][WORDS_SIZE];
};

struct sender {
    struct ferry_visitor visitor;
    struct ferry_control_channel *channel;
    uint64_t now_ns;
};

static void flatten(const struct ferry_channel_view *view, uint64_t age_ns, struct ferry_end *end)
{
    const uint64_t numbers[NUMBER_COUNT] = {
        [ID] = view->id,
        [PEER_ID] = view->peer_id,
        [RANK] = view->label,
        [PEER_RANK] = view->peer_label,
        [INITIATOR] = view->initiator,
        [UNFINISHED] = view->operations,
        [OLDEST] = view->oldest_operation,
        /* An age, since machines share no clock. */
        [AGE_NS] = view->operations ? age_ns : 0,
        [SENT] = view->out.head,
        [RECEIVED] = view->in.head,
        [CREDITS] = view->credits,
    };
    const char *const words[WORDS_COUNT] = {view->state, view->route, view->oldest_kind,
                                            view->out_awaits, view->in_awaits};

    memcpy(end->numbers, numbers, sizeof(numbers));
    for (size_t i = 0; i < WORDS_COUNT; i++)
        ferry_string_copy(end->words[i], WORDS_SIZE, words[i]);
}

static void send_end(struct ferry_visitor *visitor, const struct ferry_channel_view *view)
{
    const struct sender *sender = FERRY_CONTAINER(visitor, struct sender, visitor);
    struct ferry_end end;

    flatten(view, sender->now_ns - view->oldest_ns, &end);
    ferry_channel_begin(sender->channel, FERRY_FRAME_END, 0);
    for (size_t i = 0; i < NUMBER_COUNT; i++)
        ferry_channel_add_number(sender->channel, end.numbers[i]);
    for (size_t i = 0; i < WORDS_COUNT; i++)
        ferry_channel_add_string(sender->channel, end.words[i]);
}

void ferry_ends_send(struct ferry_control_channel *channel, const struct ferry_core *core,
                     uint64_t now_ns)
{
    struct sender sender = {{.channel = send_end}, channel, now_ns};

    ferry_core_visit(core, &sender.visitor);
}

static struct ferry_end *append(struct ferry_ends *ends, const char *holder)
{
    struct ferry_end *items =
        ferry_array_grow(ends->items, sizeof(*items), ends->count, &ends->capacity);

    if (!items)
        return NULL;
    ends->items = items;
    ferry_string_copy(items[ends->count].holder, WORDS_SIZE, holder);
    return &items[ends->count++];
}

void ferry_ends_add(struct ferry_ends *ends, const char *holder,
                    const struct ferry_channel_view *view, uint64_t age_ns)
{
    struct ferry_end *end = append(ends, holder);

    if (end)
        flatten(view, age_ns, end);
}

void ferry_ends_take(struct ferry_ends *ends, const char *holder, struct ferry_frame *frame)
{
    struct ferry_end *end = append(ends, holder);

    if (!end)
        return;
    for (size_t i = 0; i < NUMBER_COUNT; i++)
        end->numbers[i] = ferry_frame_number(frame);
    for (size_t i = 0; i < WORDS_COUNT; i++)
        ferry_string_copy(end->words[i], WORDS_SIZE, ferry_frame_string(frame));
}

/* Initiators come first, the one with the oldest operation at their head. */
static int compare_ends(const void *left, const void *right)
{
    const uint64_t *a = ((const struct ferry_end *)left)->numbers;
    const uint64_t *b = ((const struct ferry_end *)right)->numbers;

    if (a[INITIATOR] != b[INITIATOR])
        return a[INITIATOR] ? -1 : 1;
    return (a[AGE_NS] < b[AGE_NS]) - (a[AGE_NS] > b[AGE_NS]);
}

static const struct ferry_end *other_end(const struct ferry_ends *ends, const struct ferry_end *end)
{
    for (uint32_t i = 0; i < ends->count; i++) {
        const uint64_t *other = ends->items[i].numbers;

        if (other[INITIATOR] != end->numbers[INITIATOR] && other[ID] == end->numbers[PEER_ID] &&
            other[PEER_ID] == end->numbers[ID] && other[RANK] == end->numbers[PEER_RANK] &&
            other[PEER_RANK] == end->numbers[RANK])
            return &ends->items[i];
    }
    return NULL;
}

static void add_awaited(struct ferry_text *text, const struct ferry_end *end)
{
    const char *out = end->words[OUT_AWAITS];
    const char *in = end->words[IN_AWAITS];

    if (!*out && !*in)
        ferry_text_add(text, "waits for nothing");
    else
        ferry_text_printf(text, "waits for %s%s%s", out, *out && *in ? ", and for " : "", in);
}

static void add_oldest(struct ferry_text *text, const struct ferry_end *source,
                       const struct ferry_end *target)
{
    char age[FERRY_TIME_TEXT_MAX];

    ferry_text_printf(text,
                      "The oldest operation is a %s from rank %" PRIu64 " to rank %" PRIu64
                      ", number %" PRIu64 " on its connection, posted %s ago.\nIn %s it ",
                      source->words[OLDEST_KIND], source->numbers[RANK], source->numbers[PEER_RANK],
                      source->numbers[OLDEST], ferry_explain_time(age, source->numbers[AGE_NS]),
                      source->holder);
    add_awaited(text, source);
    if (target) {
        ferry_text_printf(text, ". Its other end, in %s, ", target->holder);
        add_awaited(text, target);
    } else {
        ferry_text_add(text, ". No process that answered has its other end");
    }
    ferry_text_add(text, ".\n");
}

static void add_end(struct ferry_text *text, const char *side, const struct ferry_end *end)
{
    ferry_text_printf(text, "    %s  ", side);
    if (!end) {
        ferry_text_add(text, "in no process that answered\n");
        return;
    }
    ferry_text_printf(text,
                      "%s: %s, %" PRIu64 " unfinished, %" PRIu64 " entries sent, %" PRIu64
                      " received, %" PRIu64 " credits; ",
                      end->holder, end->words[STATE], end->numbers[UNFINISHED], end->numbers[SENT],
                      end->numbers[RECEIVED], end->numbers[CREDITS]);
    add_awaited(text, end);
    ferry_text_add(text, "\n");
}

void ferry_ends_explain(struct ferry_ends *ends, struct ferry_text *text)
{
    uint32_t channels = 0;

    if (!ends->count)
        return;
    qsort(ends->items, ends->count, sizeof(*ends->items), compare_ends);
    if (ends->items->numbers[INITIATOR] && ends->items->numbers[UNFINISHED])
        add_oldest(text, ends->items, other_end(ends, ends->items));
    ferry_text_add(text, "Both ends of each connection, a direction at a time:\n");
    for (uint32_t i = 0; i < ends->count; i++) {
        const struct ferry_end *end = &ends->items[i];
        const struct ferry_end *other = other_end(ends, end);
        const bool source = end->numbers[INITIATOR];

        if ((!source && other) || ++channels > CHANNELS_SHOWN)
            continue;
        ferry_text_printf(text, "  rank %" PRIu64 " to rank %" PRIu64 ", %s\n",
                          end->numbers[source ? RANK : PEER_RANK],
                          end->numbers[source ? PEER_RANK : RANK], end->words[ROUTE]);
        add_end(text, "source", source ? end : NULL);
        add_end(text, "target", source ? other : end);
    }
    if (channels > CHANNELS_SHOWN)
        ferry_text_printf(text, "  and %u more\n", channels - CHANNELS_SHOWN);
}

void ferry_ends_free(struct ferry_ends *ends)
{
    free(ends->items);
    *ends = (struct ferry_ends){0};
}
