#include "harness/order/script.h"

#include <inttypes.h>
#include <string.h>

#include "core/command.h"
#include "core/view.h"
#include "os/text.h"

/* Fills in the ranks of an input from the core's view. */
struct lookup {
    struct ferry_visitor visitor;
    struct ferry_input *input;
    uint32_t rank_id;
    uint32_t name; /* Of the channel: the rank's handle for a post, else its queue pair number. */
    bool found;
};

static void see_rank(struct ferry_visitor *visitor, const struct ferry_rank_view *rank)
{
    struct lookup *lookup = (struct lookup *)visitor;

    if (lookup->input->kind == FERRY_INPUT_FENCE && rank->id == lookup->rank_id) {
        lookup->input->rank = (uint16_t)rank->label;
        lookup->found = true;
    }
}

static void see_channel(struct ferry_visitor *visitor, const struct ferry_channel_view *channel)
{
    struct lookup *lookup = (struct lookup *)visitor;
    struct ferry_input *input = lookup->input;

    if (input->kind == FERRY_INPUT_FENCE)
        return;
    if (input->kind == FERRY_INPUT_POST
            ? channel->rank == lookup->rank_id && channel->rank_handle == lookup->name
            : channel->qp_number == lookup->name) {
        input->rank = (uint16_t)channel->label;
        input->peer = (uint16_t)channel->peer_label;
        input->initiator = channel->initiator;
        lookup->found = true;
    }
}

static bool look_up(const struct ferry_core *core, uint32_t rank_id, uint32_t name,
                    struct ferry_input *input)
{
    struct lookup lookup = {
        {.rank = see_rank, .channel = see_channel}, input, rank_id, name, false};

    if (core)
        ferry_core_visit(core, &lookup.visitor);
    return lookup.found;
}

bool ferry_departure_can_be_forced(const char *name)
{
    return ferry_string_starts_with(name, "late") && !strstr(name, ".datagram.") &&
           !strstr(name, ".drain.");
}

bool ferry_input_same_queue(const struct ferry_input *left, const struct ferry_input *right)
{
    return left->kind == right->kind && left->rank == right->rank && left->peer == right->peer &&
           left->initiator == right->initiator;
}

bool ferry_input_from_event(const struct ferry_core *core, const struct ferry_fabric_event *event,
                            struct ferry_input *input)
{
    if (event->kind == FERRY_FABRIC_WORK_DONE)
        *input = (struct ferry_input){.kind = FERRY_INPUT_WORK_DONE};
    else if (event->kind == FERRY_FABRIC_IMMEDIATE)
        *input = (struct ferry_input){.kind = FERRY_INPUT_IMMEDIATE, .value = event->immediate};
    else
        return false;
    return event->status == FERRY_FABRIC_OK && look_up(core, 0, event->qp_number, input);
}

bool ferry_input_from_message(const struct ferry_core *core,
                              const struct ferry_bus_endpoint *endpoint, const uint8_t *message,
                              uint32_t length, struct ferry_input *input)
{
    struct ferry_command command;

    if (!ferry_command_decode(message, length, &command) || command.type != FERRY_COMMAND_POST)
        return false;
    *input = (struct ferry_input){.kind = FERRY_INPUT_POST, .value = command.total};
    return look_up(core, endpoint->owner, command.handle, input);
}

bool ferry_input_from_fence(const struct ferry_core *core,
                            const struct ferry_bus_endpoint *endpoint, uint64_t ticket,
                            struct ferry_input *input)
{
    *input = (struct ferry_input){.kind = FERRY_INPUT_FENCE, .value = ticket};
    return look_up(core, endpoint->owner, 0, input);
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
        ferry_text_printf(text, "takes a post of %" PRIu64 " bytes", input->value);
        break;
    case FERRY_INPUT_WORK_DONE:
        ferry_text_add(text, "polls a work completion");
        break;
    case FERRY_INPUT_IMMEDIATE:
        ferry_text_printf(text, "polls the immediate 0x%" PRIx64, input->value);
        break;
    }
    ferry_text_printf(text, " on the channel from rank %u to rank %u",
                      input->initiator ? input->rank : input->peer,
                      input->initiator ? input->peer : input->rank);
}
