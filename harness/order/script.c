#include "harness/order/script.h"

#include <inttypes.h>
#include <string.h>

#include "core/protocol/command.h"
#include "core/protocol/names.h"
#include "harness/snapshot.h"
#include "os/text.h"

/* One search of a core's view, for what an input is about. */
struct lookup {
    struct ferry_visitor visitor;
    struct ferry_input *input;
    const struct ferry_command *command;
    uint32_t rank_id;
    uint32_t epoch;
    bool found;
};

static void see_device(struct ferry_visitor *visitor, const struct ferry_device_view *device)
{
    ((struct lookup *)visitor)->epoch = device->epoch;
}

static void see_rank(struct ferry_visitor *visitor, const struct ferry_rank_view *rank)
{
    struct lookup *lookup = (struct lookup *)visitor;

    if (rank->id == lookup->rank_id) {
        lookup->input->rank = (uint16_t)rank->label;
        lookup->found = true;
    }
}

static void see_channel(struct ferry_visitor *visitor, const struct ferry_channel_view *channel)
{
    struct lookup *lookup = (struct lookup *)visitor;
    const struct ferry_command *command = lookup->command;
    const bool answers =
        command->type == FERRY_COMMAND_ACCEPT || command->type == FERRY_COMMAND_REJECT;

    if (channel->rank != lookup->rank_id ||
        (answers ? channel->request != command->request : channel->rank_handle != command->handle))
        return;
    lookup->input->rank = (uint16_t)channel->label;
    lookup->input->peer = (uint16_t)channel->peer_label;
    lookup->input->initiator = channel->initiator;
    lookup->found = true;
}

/* A proxy goes by whichever rank of the job attached first, which is chance. */
static uint16_t first_of_job(const struct ferry_script *script, uint64_t rank)
{
    const uint64_t place = rank % script->ranks_per_host;

    return (uint16_t)(rank - place + place % script->jobs);
}

void ferry_input_from_link(const struct ferry_script *script, const struct ferry_link_view *link,
                           struct ferry_input *input)
{
    input->rank = first_of_job(script, link->label);
    input->peer =
        link->peer_embedded ? (uint16_t)link->peer_label : first_of_job(script, link->peer_label);
    input->embedded = link->peer_embedded;
    input->initiator = link->active && !link->peer_embedded;
}

static bool look_up(const struct ferry_core *core, struct lookup *lookup)
{
    if (core)
        ferry_core_visit(core, &lookup->visitor);
    return lookup->found;
}

bool ferry_departure_can_be_forced(const char *name)
{
    return ferry_string_starts_with(name, "late") && !strstr(name, ".datagram.") &&
           !strstr(name, ".drain.");
}

bool ferry_input_same_queue(const struct ferry_input *left, const struct ferry_input *right)
{
    return left->kind == right->kind && left->rank == right->rank && left->peer == right->peer &&
           left->initiator == right->initiator && left->embedded == right->embedded;
}

bool ferry_input_from_event(const struct ferry_script *script, const struct ferry_core *core,
                            const struct ferry_fabric_event *event, struct ferry_input *input)
{
    struct ferry_link_view link;

    if (event->kind == FERRY_FABRIC_WORK_DONE)
        *input = (struct ferry_input){.kind = FERRY_INPUT_WORK_DONE};
    else if (event->kind == FERRY_FABRIC_IMMEDIATE)
        *input = (struct ferry_input){.kind = FERRY_INPUT_IMMEDIATE, .value = event->immediate};
    else if (event->kind == FERRY_FABRIC_QP_CONNECTED)
        *input = (struct ferry_input){.kind = FERRY_INPUT_LINK_OPENS};
    else
        return false;
    if (event->status != FERRY_FABRIC_OK || !ferry_snapshot_link(core, event->qp_number, &link))
        return false;
    ferry_input_from_link(script, &link, input);
    return !(input->embedded && input->kind == FERRY_INPUT_LINK_OPENS);
}

static uint64_t name_of(uint32_t epoch, uint32_t rank_id)
{
    return (uint64_t)epoch << 32 | rank_id;
}

/* A rank that no proxy serves has no name here. */
static uint16_t rank_at(const struct ferry_script *script, const struct ferry_address *address)
{
    const uint64_t name = name_of(ferry_address_epoch(address), ferry_address_rank(address));

    for (uint32_t rank = 0; rank < FERRY_SCRIPT_RANKS_MAX; rank++) {
        if (script->names[rank] == name)
            return (uint16_t)rank;
    }
    return UINT16_MAX;
}

bool ferry_input_from_message(struct ferry_script *script, const struct ferry_core *core,
                              const struct ferry_bus_endpoint *endpoint, const uint8_t *message,
                              uint32_t length, struct ferry_input *input)
{
    struct ferry_command command;
    struct lookup lookup = {.input = input, .command = &command, .rank_id = endpoint->owner};

    if (!ferry_command_decode(message, length, &command))
        return false;
    *input = (struct ferry_input){.kind = FERRY_INPUT_COMMAND, .value = command.type};
    switch (command.type) {
    case FERRY_COMMAND_HELLO:
        lookup.visitor.device = see_device;
        look_up(core, &lookup);
        if (command.label < FERRY_SCRIPT_RANKS_MAX)
            script->names[command.label] = name_of(lookup.epoch, endpoint->owner);
        return false;
    case FERRY_COMMAND_CONNECT:
        lookup.visitor.rank = see_rank;
        input->peer = rank_at(script, &command.peer);
        input->initiator = true;
        break;
    case FERRY_COMMAND_POST:
        *input = (struct ferry_input){.kind = FERRY_INPUT_POST, .value = command.total};
        /* fall through */
    case FERRY_COMMAND_ACCEPT:
    case FERRY_COMMAND_REJECT:
    case FERRY_COMMAND_CLOSE:
        lookup.visitor.channel = see_channel;
        break;
    default:
        return false;
    }
    return look_up(core, &lookup);
}

bool ferry_input_from_fence(const struct ferry_core *core,
                            const struct ferry_bus_endpoint *endpoint, uint64_t ticket,
                            struct ferry_input *input)
{
    struct lookup lookup = {
        .visitor = {.rank = see_rank}, .input = input, .rank_id = endpoint->owner};

    *input = (struct ferry_input){.kind = FERRY_INPUT_FENCE, .value = ticket};
    return look_up(core, &lookup);
}

void ferry_step_describe(const struct ferry_step *step, struct ferry_text *text)
{
    const struct ferry_input *input = &step->input;

    ferry_text_printf(text, "the proxy of host %u ", step->host);
    switch (input->kind) {
    case FERRY_INPUT_FENCE:
        ferry_text_printf(text, "sees fence %" PRIu64 " of rank %u pass", input->value,
                          input->rank);
        return;
    case FERRY_INPUT_POST:
    case FERRY_INPUT_COMMAND:
        if (input->kind == FERRY_INPUT_POST)
            ferry_text_printf(text, "takes a post of %" PRIu64 " bytes", input->value);
        else
            ferry_text_printf(text, "is told to %s",
                              input->value == FERRY_COMMAND_CLOSE ? "close" : "open");
        ferry_text_printf(text, " on the channel from rank %u to rank %u",
                          input->initiator ? input->rank : input->peer,
                          input->initiator ? input->peer : input->rank);
        return;
    case FERRY_INPUT_LINK_OPENS:
        ferry_text_add(text, "starts");
        break;
    case FERRY_INPUT_WORK_DONE:
        ferry_text_add(text, "polls a work completion");
        break;
    case FERRY_INPUT_IMMEDIATE:
        ferry_text_printf(text, "polls the immediate 0x%" PRIx64, input->value);
        break;
    }
    ferry_text_printf(text, " on its link to the core of rank %u", input->peer);
}
