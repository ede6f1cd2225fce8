/* Tagged messages: the sends and receives that a rank has posted. */
#include <errno.h>

#include "client/state.h"

enum {
    LETTER_COMMAND_MAX = 64 + FERRY_BUFFERS_MAX * FERRY_SPAN_SIZE
};

struct ferry_letter {
    struct ferry_errand errand; /* Its node also links the free ones. */
    uint64_t id;
    uint32_t length;
    uint32_t command_length;
    bool posted;
    bool sent;
    uint8_t command[LETTER_COMMAND_MAX];
};

struct ferry_letters {
    struct ferry_errand cancel;
    struct ferry_list free[2]; /* Sends, receives. */
    uint32_t depth;
    uint32_t pending;
    struct ferry_letter all[];
};

static size_t size_of(uint32_t depth)
{
    return sizeof(struct ferry_letters) + 2 * (size_t)depth * sizeof(struct ferry_letter);
}

static bool run_letter(struct ferry_errand *errand, struct ferry_lane *lane)
{
    struct ferry_letter *letter = FERRY_CONTAINER(errand, struct ferry_letter, errand);

    letter->sent = ferry_lane_send_bytes(lane, letter->command, letter->command_length);
    return letter->sent;
}

static bool run_cancel(struct ferry_errand *errand, struct ferry_lane *lane)
{
    struct ferry_command command = {.type = FERRY_COMMAND_MESSAGE_CANCEL};

    (void)errand;
    return ferry_lane_send(lane, &command);
}

static struct ferry_letters *letters_of(struct ferry_client *client)
{
    const uint32_t depth = client->in->welcome.message_depth;
    struct ferry_letters *letters = client->letters;

    if (letters)
        return letters;
    letters = client->letters = ferry_allocate_array(client->allocator, 1, size_of(depth));
    if (!letters)
        return NULL;
    letters->depth = depth;
    letters->cancel.run = run_cancel;
    ferry_list_init(&letters->free[0]);
    ferry_list_init(&letters->free[1]);
    for (uint32_t i = 0; i < 2 * depth; i++) {
        letters->all[i].errand.run = run_letter;
        ferry_list_append(&letters->free[i / depth], &letters->all[i].errand.node);
    }
    return letters;
}

static int post(struct ferry_client *client, struct ferry_command *command,
                const struct ferry_buffer *buffers, uint32_t buffer_count, uint64_t id)
{
    const bool is_receive = command->type == FERRY_COMMAND_MESSAGE_RECEIVE;
    const int error =
        client->state ? client->state
                      : ferry_buffers_to_spans(client, buffers, buffer_count, is_receive, command);

    if (error)
        return error;

    struct ferry_letters *letters = letters_of(client);
    struct ferry_list *node = letters ? ferry_list_pop(&letters->free[is_receive]) : NULL;

    if (!node)
        return letters ? -EAGAIN : -ENOMEM;

    struct ferry_letter *letter = FERRY_CONTAINER(node, struct ferry_letter, errand.node);

    command->handle = (uint32_t)(letter - letters->all) % letters->depth;
    letter->id = id;
    letter->length = command->total;
    letter->posted = true;
    letter->command_length = ferry_command_encode(command, letter->command);
    letters->pending++;
    ferry_lane_queue(client->in, &letter->errand);
    return 0;
}

int ferry_client_message_send(struct ferry_client *client, const struct ferry_address *peer,
                              uint64_t tag, const struct ferry_buffer *buffers,
                              uint32_t buffer_count, uint64_t id)
{
    struct ferry_command command = {.type = FERRY_COMMAND_MESSAGE_SEND, .tag = tag};

    if (!peer || tag == FERRY_ANY_TAG)
        return -EINVAL;
    command.peer = *peer;
    return post(client, &command, buffers, buffer_count, id);
}

int ferry_client_message_receive(struct ferry_client *client, const struct ferry_address *origin,
                                 uint64_t tag, const struct ferry_buffer *buffers,
                                 uint32_t buffer_count, uint64_t id)
{
    struct ferry_command command = {.type = FERRY_COMMAND_MESSAGE_RECEIVE, .tag = tag};

    if (origin)
        command.peer = *origin;
    else
        command.flags = FERRY_COMMAND_ANY_ORIGIN;
    return post(client, &command, buffers, buffer_count, id);
}

void ferry_client_message_cancel(struct ferry_client *client)
{
    if (!client->letters)
        return;
    ferry_list_remove(&client->letters->cancel.node); /* It has to follow every receive so far. */
    ferry_lane_queue(client->in, &client->letters->cancel);
}

static void complete(struct ferry_letters *letters, struct ferry_letter *letter,
                     enum ferry_status status, struct ferry_event *event)
{
    const bool is_receive = letter >= letters->all + letters->depth;

    *event = (struct ferry_event){
        .kind = FERRY_EVENT_COMPLETION,
        .status = status,
        .op = is_receive ? FERRY_OP_MESSAGE_RECEIVE : FERRY_OP_MESSAGE_SEND,
        .id = letter->id,
        .length = status ? 0 : letter->length,
    };
    letter->posted = false;
    letter->sent = false;
    letters->pending--;
    ferry_list_append(&letters->free[is_receive], &letter->errand.node);
}

bool ferry_letters_take_report(struct ferry_client *client, const struct ferry_report *report,
                               struct ferry_event *event, bool *told)
{
    struct ferry_letters *letters = client->letters;
    const bool is_receive = report->type == FERRY_REPORT_MESSAGE_RECEIVED;

    if (!letters || report->handle >= letters->depth)
        return false;

    struct ferry_letter *letter = &letters->all[report->handle + (is_receive ? letters->depth : 0)];

    if (!letter->sent)
        return false;
    complete(letters, letter, (enum ferry_status)report->status, event);
    if (is_receive) {
        event->length = report->length;
        event->value = report->value;
        event->origin = report->address;
    }
    *told = true;
    return true;
}

bool ferry_letters_flush_one(struct ferry_client *client, struct ferry_event *event)
{
    struct ferry_letters *letters = client->letters;

    for (uint32_t i = 0; ferry_letters_pending(client); i++) {
        if (letters->all[i].posted) {
            complete(letters, &letters->all[i], FERRY_PROXY_LOST, event);
            return true;
        }
    }
    return false;
}

uint32_t ferry_letters_pending(const struct ferry_client *client)
{
    return client->letters ? client->letters->pending : 0;
}

void ferry_letters_free(struct ferry_client *client)
{
    if (client->letters)
        ferry_release_array(client->allocator, client->letters, 1, size_of(client->letters->depth));
}
