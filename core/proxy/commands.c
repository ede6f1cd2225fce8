#include "core/proxy/commands.h"

#include <errno.h>

#include "core/link/lifecycle.h"
#include "core/proxy/connect.h"
#include "core/proxy/message_queue.h"
#include "core/proxy/notice.h"
#include "core/proxy/post.h"
#include "core/proxy/region.h"

enum {
    COMMANDS_PER_TURN = 64
};

static bool deregister(struct ferry_rank *rank, uint32_t handle)
{
    if (!ferry_region_deregister(rank, handle))
        return false;
    if (rank->message_queue)
        ferry_message_queue_region_gone(rank->message_queue);
    return true;
}

/* Returns false if the rank broke the protocol. */
static bool obey(struct ferry_rank *rank, const struct ferry_command *command)
{
    if ((command->type == FERRY_COMMAND_HELLO) != (rank->job == NULL))
        return false;
    switch (command->type) {
    case FERRY_COMMAND_POST:
        return ferry_post_command(rank, command);
    case FERRY_COMMAND_HELLO:
        ferry_rank_welcome(rank, command);
        return true;
    case FERRY_COMMAND_REGISTER:
        return ferry_region_register(rank, command);
    case FERRY_COMMAND_DEREGISTER:
        return deregister(rank, command->handle);
    case FERRY_COMMAND_CONNECT:
    case FERRY_COMMAND_ACCEPT:
    case FERRY_COMMAND_REJECT:
    case FERRY_COMMAND_CLOSE:
        return ferry_connect_command(rank, command);
    default:
        return ferry_message_queue_command(rank, command);
    }
}

static void break_for_bad_command(struct ferry_rank *rank)
{
    FERRY_COUNT(rank->core, bad_commands);
    FERRY_MARK(rank->core, bad_command);
    ferry_notice_rank(rank, FERRY_NOTICE_BAD_COMMAND);
    ferry_rank_break(rank);
}

void ferry_rank_obey(struct ferry_rank *rank, const struct ferry_command *command)
{
    if (!obey(rank, command))
        break_for_bad_command(rank);
}

static void read_commands(struct ferry_rank *rank)
{
    struct ferry_core *core = rank->core;
    uint8_t bytes[FERRY_BUS_MESSAGE_MAX];
    struct ferry_command command;

    for (uint32_t turn = 0; rank->readable && !rank->answer_waits && !rank->broken; turn++) {
        if (turn == COMMANDS_PER_TURN) {
            ferry_rank_wake(rank);
            return;
        }

        const int length = core->bus->ops->receive(core->bus, rank->endpoint, bytes);

        if (length == -EAGAIN)
            rank->readable = false;
        else if (length == -ECONNRESET)
            rank->broken = true;
        else if (length < 0 || !ferry_command_decode(bytes, (uint32_t)length, &command))
            break_for_bad_command(rank);
        else
            ferry_rank_obey(rank, &command);
    }
}

/* A peer may reach an embedded core's memory in place. What it has begun is left to finish: it may
 * well be over already, with only the word of that on its way. */
static bool is_reached_in_place(const struct ferry_rank *rank,
                                const struct ferry_region_record *region)
{
    bool reached = false;

    FERRY_LIST_EACH(node, &rank->job->share.links) {
        struct ferry_link *link = FERRY_CONTAINER(node, struct ferry_link, node);

        if (ferry_mux_uses_region(link, region->handle)) {
            FERRY_MARK(rank->core, deregistered_in_use);
            ferry_link_restart_if_silent(link);
            reached = true;
        }
    }
    return reached;
}

static void report_dying_regions(struct ferry_rank *rank)
{
    FERRY_LIST_EACH(node, &rank->dying_regions) {
        struct ferry_region_record *region =
            FERRY_CONTAINER(node, struct ferry_region_record, dying_node);

        if (region->last_ticket <= rank->fenced &&
            !(region->memory && is_reached_in_place(rank, region)))
            ferry_region_report_gone(rank, region);
    }
}

static void drop(struct ferry_rank *rank)
{
    if (rank->channel_count)
        FERRY_MARK(rank->core, rank_lost_with_channels);
    ferry_notice_departure(rank);
    ferry_rank_hang_up(rank);
    ferry_message_queue_destroy(rank);
    FERRY_LIST_EACH(node, &rank->channels) {
        struct ferry_channel *channel = FERRY_CONTAINER(node, struct ferry_channel, rank_node);

        ferry_channel_fail(channel, FERRY_LINK_LOST);
        ferry_channel_wake(channel);
    }
}

void ferry_rank_destroy(struct ferry_rank *rank)
{
    struct ferry_core *core = rank->core;

    ferry_rank_hang_up(rank);
    FERRY_LIST_EACH(node, &rank->channels) {
        struct ferry_channel *channel = FERRY_CONTAINER(node, struct ferry_channel, rank_node);

        ferry_channel_leave_rank(channel);
        ferry_channel_destroy(channel);
    }
    ferry_message_queue_destroy(rank);
    ferry_regions_destroy(rank);
    ferry_table_free(&rank->slots, core->allocator);
    ferry_table_free(&rank->requests, core->allocator);
    ferry_store_free(&rank->operations, core->allocator);
    ferry_store_free(&rank->receives, core->allocator);
    if (rank->job)
        ferry_job_leave(rank->job);
    ferry_list_remove(&rank->ready_node);
    ferry_table_remove(&core->ranks, rank->id);
    FERRY_DELETE(core->allocator, rank);
}

void ferry_rank_serve(struct ferry_rank *rank)
{
    if (!rank->broken) {
        if (rank->answer_waits)
            ferry_rank_answer(rank, &rank->answer);
        read_commands(rank);
        if (!rank->blocked && !ferry_list_empty(&rank->blocked_channels))
            ferry_rank_unblock_channels(rank);
        if (!ferry_list_empty(&rank->dying_regions))
            report_dying_regions(rank);
        if (rank->message_queue)
            ferry_message_queue_report(rank->message_queue);
    }
    if (!rank->broken)
        return;
    if (rank->endpoint)
        drop(rank);
    if (!rank->channel_count)
        ferry_rank_destroy(rank);
}
