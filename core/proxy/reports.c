#include "core/proxy/reports.h"

#include "util/assert.h"

static bool report_to_rank(struct ferry_channel *channel, struct ferry_report *report)
{
    report->handle = channel->slot;
    if (ferry_rank_report(channel->rank, report))
        return true;
    ferry_list_append(&channel->rank->blocked_channels, &channel->ready_node);
    return false;
}

static struct ferry_blob greeting_of(const struct ferry_channel *channel)
{
    return (struct ferry_blob){channel->greeting->bytes, channel->greeting->length};
}

static bool report_news(struct ferry_channel *channel)
{
    if (!channel->owes_rank_news)
        return true;

    struct ferry_report report = {.type = channel->has_slot ? FERRY_REPORT_OPENED
                                                            : FERRY_REPORT_REQUEST};

    if (channel->initiator || !channel->has_slot)
        report.greeting = greeting_of(channel);
    if (!report_to_rank(channel, &report))
        return false;
    channel->owes_rank_news = false;
    if (channel->initiator)
        ferry_channel_drop_greeting(channel);
    return true;
}

/* The initiator hears of room in batches, and at the latest when it has half its window left. */
static void return_immediate(struct ferry_target *target)
{
    target->immediates_reported++;
    if (++target->immediates_to_advertise >= FERRY_IMMEDIATE_WINDOW / 2 &&
        target->channel.state == FERRY_CHANNEL_OPEN)
        ferry_channel_send_control(&target->channel, FERRY_ENTRY_ADVERT);
}

bool ferry_target_report(struct ferry_target *target)
{
    struct ferry_channel *channel = &target->channel;
    struct ferry_report report;

    if (!report_news(channel))
        return false;
    for (;;) {
        const struct ferry_receive *receive = target->receives;
        const struct ferry_immediate *immediate =
            &target->immediates[target->immediates_reported % FERRY_IMMEDIATE_WINDOW];
        const bool is_receive = receive != target->unfilled &&
                                receive->immediates_before == target->immediates_reported;

        if (!is_receive && target->immediates_reported == target->immediates_taken)
            return true;
        report.type = is_receive ? FERRY_REPORT_RECEIVED : FERRY_REPORT_IMMEDIATE;
        report.status = is_receive ? receive->status : FERRY_OK;
        report.length = is_receive ? receive->length : immediate->length;
        report.immediate = is_receive ? receive->immediate : immediate->value;
        if (!report_to_rank(channel, &report))
            return false;
        if (is_receive)
            ferry_target_pop_receive(target);
        else
            return_immediate(target);
    }
}

static bool has_succeeded(const struct ferry_channel *channel,
                          const struct ferry_queued_op *operation)
{
    return operation && ferry_operation_is_over(operation) &&
           !ferry_channel_is_blamed(channel, operation->number);
}

/* Describes what can be reported at once, which ends with the first atomic. Returns the first
 * operation that would then not have completed. */
static struct ferry_queued_op *describe_done(const struct ferry_initiator *initiator,
                                             struct ferry_report *report)
{
    const struct ferry_channel *channel = &initiator->channel;
    struct ferry_queued_op *uncompleted = initiator->uncompleted;

    report->type = FERRY_REPORT_DONE;
    report->status = FERRY_OK;
    report->completed = report->finished = 0;
    report->value = 0;
    for (const struct ferry_queued_op *operation = channel->first;
         has_succeeded(channel, operation); operation = operation->next) {
        report->finished++;
        if (operation == uncompleted) {
            report->completed++;
            uncompleted = operation->next;
        }
        if (ferry_entry_is_atomic(operation->kind)) {
            report->value = operation->operand;
            return uncompleted;
        }
    }
    while (uncompleted && uncompleted->source_free && channel->state == FERRY_CHANNEL_OPEN &&
           !channel->blame && !initiator->wants_close) {
        FERRY_MARK(channel->job->core, completed_eagerly);
        report->completed++;
        uncompleted = uncompleted->next;
    }
    return uncompleted;
}

static bool report_done(struct ferry_initiator *initiator)
{
    struct ferry_channel *channel = &initiator->channel;
    struct ferry_report report;

    while (channel->first) {
        struct ferry_queued_op *uncompleted = describe_done(initiator, &report);

        if (!report.completed && !report.finished)
            break;
        if (!report_to_rank(channel, &report))
            return false;
        initiator->uncompleted = uncompleted;
        initiator->completed += report.completed;
        initiator->finished += report.finished;
        while (report.finished--) {
            FERRY_ASSERT(channel->first != channel->staging);
            ferry_channel_note(channel, FERRY_HISTORY_COMPLETED, channel->first->number, 0,
                               channel->first->length);
            ferry_channel_pop(channel);
        }
    }
    return true;
}

static bool report_closed(struct ferry_channel *channel)
{
    const struct ferry_initiator *initiator = ferry_initiator_of(channel);
    struct ferry_report report = {
        .type = FERRY_REPORT_CLOSED, .status = channel->status, .value = channel->resource};

    if (channel->initiator && channel->blame) {
        report.status = channel->blame;
        if (ferry_reached(channel->blamed, initiator->completed))
            report.completed = channel->blamed - initiator->completed;
    }
    if (channel->initiator && initiator->has_peer_greeting && channel->greeting)
        report.greeting = greeting_of(channel);
    return report_to_rank(channel, &report);
}

static bool report_all(struct ferry_channel *channel)
{
    return channel->initiator ? report_news(channel) && report_done(ferry_initiator_of(channel))
                              : ferry_target_report(ferry_target_of(channel));
}

static void end_if_due(struct ferry_initiator *initiator)
{
    struct ferry_channel *channel = &initiator->channel;
    const struct ferry_queued_op *operation = channel->first;

    while (has_succeeded(channel, operation) &&
           (channel->blame || operation != initiator->uncompleted))
        operation = operation->next;
    if (channel->blame && (!operation || ferry_channel_is_blamed(channel, operation->number)))
        ferry_channel_fail(channel, (enum ferry_status)channel->blame);
    /* What was reported eagerly has to arrive before the channel goes. */
    else if (initiator->wants_close &&
             (!operation || ferry_reached(operation->number, initiator->completed)))
        ferry_channel_fail(channel, FERRY_DISCONNECTED);
}

static void serve_closed(struct ferry_channel *channel)
{
    const struct ferry_rank *rank = channel->rank;

    if (rank &&
        (!rank->endpoint || !channel->has_slot || (report_all(channel) && report_closed(channel))))
        ferry_channel_leave_rank(channel);
    if (channel->mux && channel->peer_closed && !channel->uses && !channel->due)
        ferry_channel_leave_link(channel);
    if (!channel->rank && !channel->mux)
        ferry_channel_destroy(channel);
}

void ferry_channel_serve(struct ferry_channel *channel)
{
    if (channel->state < FERRY_CHANNEL_CLOSING) {
        report_all(channel);
        if (channel->initiator && (channel->blame || ferry_initiator_of(channel)->wants_close))
            end_if_due(ferry_initiator_of(channel));
        return;
    }
    if (channel->state == FERRY_CHANNEL_CLOSING)
        ferry_channel_quiesce(channel);
    if (channel->state == FERRY_CHANNEL_CLOSED)
        serve_closed(channel);
}
