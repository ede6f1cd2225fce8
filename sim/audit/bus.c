/* A proxy's ranks, from their commands and its reports: whether it drops exactly those that break
 * the protocol, and whether its notices say what happened. */
#include <errno.h>
#include <string.h>

#include "sim/audit/state.h"

static struct sim_audit *audit_of(const struct ferry_bus *bus)
{
    return FERRY_CONTAINER(bus->ops, struct sim_audit, bus_ops);
}

static struct audit_rank *rank_at(struct sim_audit *audit,
                                  const struct ferry_bus_endpoint *endpoint)
{
    FERRY_LIST_EACH(node, &audit->ranks) {
        if (audit_rank_of(node)->endpoint == endpoint)
            return audit_rank_of(node);
    }

    struct audit_rank *rank = ferry_sim_note_memory(audit->world, sizeof(*rank));

    rank->endpoint = endpoint;
    ferry_list_append(&audit->ranks, &rank->node);
    return rank;
}

static uint32_t index_of(const uint32_t *items, uint32_t count, uint32_t item)
{
    uint32_t i = 0;

    while (i < count && items[i] != item)
        i++;
    return i;
}

#define HAS(array, item) (index_of((array).items, (array).count, item) < (array).count)

static void take_out(uint32_t *items, uint32_t *count, uint32_t item)
{
    const uint32_t i = index_of(items, *count, item);

    if (i < *count)
        items[i] = items[--*count];
}

struct channel_search {
    struct ferry_visitor visitor;
    uint32_t rank;
    uint32_t handle;
    bool found;
    struct ferry_channel_view view;
};

static void search_channel(struct ferry_visitor *visitor, const struct ferry_channel_view *view)
{
    struct channel_search *search = (struct channel_search *)visitor;

    if (view->rank == search->rank && view->rank_handle == search->handle) {
        search->found = true;
        search->view = *view;
    }
}

/* A post is passed over if its channel has begun to end, which only the core can know yet. */
static bool is_bad_post(const struct sim_audit *audit, const struct audit_rank *rank,
                        const struct audit_command *post)
{
    struct channel_search search = {.visitor = {.channel = search_channel},
                                    .rank = rank->endpoint->owner,
                                    .handle = post->handle};
    const struct audit_slot *slot = audit_slot_of(rank, post->handle);

    if (!audit->world->garbage || !slot || !rank->welcomed || post->handle == UINT32_MAX)
        return false;
    ferry_core_visit(audit->actor->core, &search.visitor);
    if (!search.found || strcmp(search.view.state, "open") != 0)
        return search.found && strcmp(search.view.state, "connecting") == 0;
    return slot->initiator == (post->op == FERRY_OP_RECEIVE) ||
           slot->posts.count - slot->finished == rank->welcome.queue_depth ||
           (post->flags & FERRY_COMMAND_INLINE && post->total > rank->welcome.inline_size);
}

static uint32_t message_key(uint32_t handle, bool receive)
{
    return 2 * handle + receive;
}

static bool is_out_of_turn(const struct sim_audit *audit, const struct audit_rank *rank,
                           const struct audit_command *command)
{
    const bool receive = command->type == FERRY_COMMAND_MESSAGE_RECEIVE;

    if ((command->type == FERRY_COMMAND_HELLO) == rank->greeted)
        return true;
    switch (command->type) {
    case FERRY_COMMAND_DEREGISTER:
        return !HAS(rank->regions, command->handle);
    case FERRY_COMMAND_POST:
        return is_bad_post(audit, rank, command);
    case FERRY_COMMAND_MESSAGE_SEND:
    case FERRY_COMMAND_MESSAGE_RECEIVE:
        return command->handle >= rank->welcome.message_depth ||
               HAS(rank->messages, message_key(command->handle, receive));
    /* A lack of memory would be met first. */
    case FERRY_COMMAND_REGISTER:
        return HAS(rank->regions, command->handle) && !audit->world->failed_calls &&
               !audit->world->machine.odds.allocation_failure && !audit->world->order;
    default:
        return false;
    }
}

static void take_post(struct sim_audit *audit, const struct audit_rank *rank,
                      const struct audit_command *command)
{
    struct audit_slot *slot = audit_slot_of(rank, command->handle);
    const bool atomic = command->op == FERRY_OP_FETCH_ADD || command->op == FERRY_OP_COMPARE_SWAP;

    if (command->op != FERRY_OP_RECEIVE) {
        audit->posts++;
        audit->bytes_posted += atomic ? sizeof(uint64_t) : command->total;
        AUDIT_COUNT(audit, flushes, command->op == FERRY_OP_FLUSH);
        AUDIT_COUNT(audit, fences, command->fence != FERRY_FENCE_NONE);
    }
    if (command->op <= FERRY_OP_SEND && !audit->world->garbage)
        audit_equal(audit, "settings", "a rank that posts with the flag for inline",
                    command->flags & FERRY_COMMAND_INLINE,
                    command->total && command->total <= rank->welcome.inline_size);
    if (slot)
        *AUDIT_PUSH(audit, slot->posts) = (struct audit_post){
            sim_now(audit->world), slot->rings ? slot->rings->segments.count : 0,
            (uint8_t)command->op, command->fence != FERRY_FENCE_NONE};
}

static void take_command(struct sim_audit *audit, struct audit_rank *rank,
                         const struct audit_command *command)
{
    const bool receive = command->type == FERRY_COMMAND_MESSAGE_RECEIVE;
    struct audit_slot *slot;

    switch (command->type) {
    case FERRY_COMMAND_HELLO:
        rank->greeted = true;
        rank->hello = *command;
        audit_copy_name(rank->job_name, &command->blob);
        break;
    case FERRY_COMMAND_REGISTER:
        *AUDIT_PUSH(audit, rank->windows) =
            (struct audit_window){command->handle, command->window, command->total};
        break;
    case FERRY_COMMAND_DEREGISTER:
        take_out(rank->regions.items, &rank->regions.count, command->handle);
        break;
    case FERRY_COMMAND_CONNECT:
    case FERRY_COMMAND_ACCEPT:
        /* NOLINTNEXTLINE(bugprone-sizeof-expression): it is an array of pointers. */
        slot = *AUDIT_PUSH(audit, rank->slots) = ferry_sim_note_memory(audit->world, sizeof(*slot));
        slot->handle = command->handle;
        slot->initiator = command->type == FERRY_COMMAND_CONNECT;
        slot->greeting = audit_hash(&command->blob);
        break;
    case FERRY_COMMAND_POST:
        take_post(audit, rank, command);
        break;
    case FERRY_COMMAND_MESSAGE_SEND:
    case FERRY_COMMAND_MESSAGE_RECEIVE:
        *AUDIT_PUSH(audit, rank->messages) = message_key(command->handle, receive);
        audit->message_commands[receive]++;
        break;
    default:
        break;
    }
}

static int receive(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint8_t *message)
{
    struct sim_audit *audit = audit_of(bus);
    struct audit_rank *rank = rank_at(audit, endpoint);
    struct audit_command command;
    struct audit_reader reader;

    if (rank->must_go)
        audit_find(audit, FERRY_FINDING_MISUSE, "bad command taken",
                   "goes on reading a rank that has broken the protocol, or that it has refused");

    const int length = audit->bus->receive(bus, endpoint, message);

    if (length == -EAGAIN || length == -ECONNRESET)
        return length;
    rank->must_go = length < 0 ||
                    !audit_read_command(&reader, message, (uint32_t)length, &command) ||
                    is_out_of_turn(audit, rank, &command);
    AUDIT_COUNT(audit, bad_commands, rank->must_go);
    if (!rank->must_go)
        take_command(audit, rank, &command);
    return length;
}

static void close_slot(struct audit_rank *rank, const struct audit_report *report)
{
    for (uint32_t i = 0; i < rank->slots.count; i++) {
        if (rank->slots.items[i]->handle == report->handle) {
            rank->slots.items[i] = rank->slots.items[--rank->slots.count];
            break;
        }
    }
    rank->failures_reported += report->status != FERRY_DISCONNECTED;
}

/* Only a fence that has passed shows that a DMA is over. */
static void close_window(const struct sim_audit *audit, struct audit_rank *rank, uint32_t handle)
{
    struct audit_window *window = rank->windows.items;
    const struct audit_window *end = window + rank->windows.count;

    while (window < end && window->handle != handle)
        window++;
    if (window == end || audit->world->garbage)
        return;
    for (uint32_t i = rank->dmas.count;
         i-- > 0 && rank->dmas.items[i].fence >= rank->fence_passed;) {
        if (rank->dmas.items[i].offset - window->offset < window->length)
            audit_find(audit, FERRY_FINDING_MISUSE, "region in use",
                       "says that a region is gone, and a DMA on it may not be over");
    }
    *window = rank->windows.items[--rank->windows.count];
}

/* Here memory and the adapter's objects run out only where a call was made to fail. */
static void judge_shortage(const struct sim_audit *audit, uint32_t status, uint32_t resource)
{
    const struct sim_world *world = audit->world;

    if (status != FERRY_NO_RESOURCES || world->garbage)
        return;
    if ((resource == FERRY_RESOURCE_MEMORY && !world->failed_allocation) ||
        (resource == FERRY_RESOURCE_DEVICE && !world->failed_calls && !world->lost_device))
        audit_find(audit, FERRY_FINDING_COMPLETION, "wrong shortage",
                   "says that it ran out of %s, and no such call has failed",
                   resource == FERRY_RESOURCE_MEMORY ? "memory" : "its adapter's objects");
}

static void take_report(struct sim_audit *audit, struct audit_rank *rank,
                        const struct audit_report *report)
{
    struct audit_slot *slot = audit_slot_of(rank, report->handle);
    const bool receive = report->type == FERRY_REPORT_MESSAGE_RECEIVED;

    audit->notifications +=
        report->type == FERRY_REPORT_IMMEDIATE || report->type == FERRY_REPORT_RECEIVED;
    switch (report->type) {
    case FERRY_REPORT_WELCOME:
        rank->welcome = *report;
        rank->welcomed = !report->status;
        rank->must_go = !rank->welcomed;
        audit_equal(audit, "bad command taken", "its refusal of a rank of another version",
                    report->status == FERRY_PROTOCOL, rank->hello.other_version);
        break;
    case FERRY_REPORT_REGISTERED:
        if (report->status)
            audit_expect(audit, "notice", "notices of a refused region", rank->regions_refused--, 1,
                         1);
        else
            *AUDIT_PUSH(audit, rank->regions) = report->handle;
        if (report->status)
            close_window(audit, rank, report->handle);
        break;
    case FERRY_REPORT_DEREGISTERED:
        close_window(audit, rank, report->handle);
        break;
    case FERRY_REPORT_OPENED:
        AUDIT_COUNT(audit, channels_opened, 1);
        if (slot)
            slot->opened = true;
        break;
    case FERRY_REPORT_DONE:
    case FERRY_REPORT_RECEIVED:
        AUDIT_COUNT(audit, operations, report->finished);
        if (slot)
            slot->finished += report->type == FERRY_REPORT_DONE ? report->finished : 1;
        break;
    case FERRY_REPORT_CLOSED:
        audit->closed_channels += slot && slot->opened && !audit->world->garbage;
        judge_shortage(audit, report->status, report->resource);
        close_slot(rank, report);
        break;
    case FERRY_REPORT_MESSAGE_SENT:
    case FERRY_REPORT_MESSAGE_RECEIVED:
        take_out(rank->messages.items, &rank->messages.count, message_key(report->handle, receive));
        AUDIT_COUNT(audit, messages_sent, !receive && !report->status);
        AUDIT_COUNT(audit, messages_received, receive && !report->status);
        if (report->status == FERRY_UNREACHABLE || report->status == FERRY_NO_RESOURCES)
            audit_equal(audit, "notice", "notices of failed messages", rank->messages_failed, true);
        break;
    default:
        break;
    }
}

static int send(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, const uint8_t *message,
                uint32_t length)
{
    struct sim_audit *audit = audit_of(bus);
    struct audit_rank *rank = rank_at(audit, endpoint);
    const int error = audit->bus->send(bus, endpoint, message, length);
    struct audit_report report;
    struct audit_reader reader;

    if (!audit_read_report(&reader, message, length, &report))
        audit_find(audit, FERRY_FINDING_MISUSE, "report", "sent a malformed report of type %u",
                   report.type);
    rank->blocked = error == -EAGAIN;
    AUDIT_MARK(audit, rank_not_reading, rank->blocked);
    if (!error)
        take_report(audit, rank, &report);
    return error;
}

/* The bus is slow between places that differ in their offset within 64 bytes. */
static int dma(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
               enum ferry_bus_direction direction, uint64_t local_offset, uint64_t peer_offset,
               uint32_t length)
{
    struct sim_audit *audit = audit_of(bus);
    const int error = audit->bus->dma(bus, endpoint, direction, local_offset, peer_offset, length);
    const bool roomy = audit->config->pool_size >= audit->config->segment_size + 64 &&
                       !ferry_core_counts(audit->actor->core)->marks[FERRY_MARK_same_host_route];

    if (audit->single_buffers && (direction == FERRY_BUS_FROM_PEER || roomy) &&
        !audit->world->garbage)
        audit_equal(audit, "alignment", "a DMA's offset within 64 bytes", local_offset % 64,
                    peer_offset % 64);
    AUDIT_COUNT(audit, bus_transfers, !error);
    AUDIT_MARK(audit, dma_refused, error == -EAGAIN);
    if (error)
        return error;

    struct audit_rank *rank = rank_at(audit, endpoint);

    if (!rank->unfenced && rank->fence_passed == rank->fence_issued)
        rank->dmas.count = 0;
    *AUDIT_PUSH(audit, rank->dmas) = (struct audit_dma){peer_offset, rank->fence_issued};
    rank->unfenced = true;
    return 0;
}

static int fence(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint64_t ticket)
{
    struct sim_audit *audit = audit_of(bus);
    struct audit_rank *rank = rank_at(audit, endpoint);
    const int error = audit->bus->fence(bus, endpoint, ticket);

    audit_equal(audit, "needless fence", "DMA before a fence", rank->unfenced, true);
    AUDIT_COUNT(audit, bus_fences, !error);
    if (!error) {
        rank->fence_issued = ticket;
        rank->unfenced = false;
    }
    return error;
}

static uint64_t fenced(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    struct sim_audit *audit = audit_of(bus);
    struct audit_rank *rank = rank_at(audit, endpoint);
    const uint64_t ticket = audit->bus->fenced(bus, endpoint);

    audit->events += ticket > rank->fence_passed;
    return rank->fence_passed = ticket;
}

static uint32_t poll(struct ferry_bus *bus, struct ferry_bus_event *events, uint32_t capacity)
{
    const uint32_t count = audit_of(bus)->bus->poll(bus, events, capacity);

    audit_of(bus)->events += count;
    return count;
}

static void disconnect(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint)
{
    struct sim_audit *audit = audit_of(bus);
    struct audit_rank *rank = rank_at(audit, endpoint);

    if (!audit->closed && rank->greeted)
        audit_equal(audit, "notice", "notices that a rank came, or was refused",
                    (uint32_t)rank->came + rank->refused, 1);
    if (!audit->world->garbage)
        audit_expect(audit, "notice", "notices of failed channels", rank->failures_noticed,
                     rank->failures_reported, UINT32_MAX);
    if (!audit->closed)
        audit_equal(audit, "notice", "notices that a rank has gone", rank->left, rank->came);
    ferry_list_remove(&rank->node);
    audit->bus->disconnect(bus, endpoint);
}

static void judge_departure(const struct sim_audit *audit, const struct audit_rank *rank,
                            const struct ferry_notice *notice)
{
    const bool lost = notice->kind == FERRY_NOTICE_RANK_LOST;
    uint32_t initiators = 0;

    for (uint32_t i = 0; i < rank->slots.count; i++)
        initiators += rank->slots.items[i]->initiator;
    audit_equal(audit, "notice", "a departure as a loss", lost,
                notice->connections || audit->actor->recovering);
    audit_equal(audit, "notice", "the status of a departure", notice->status,
                lost ? FERRY_LINK_LOST : FERRY_OK);
    audit_equal(audit, "notice", "a cause for a departure", notice->cause[0] != '\0', lost);
    audit_equal(audit, "notice", "the connections of a rank that has gone", notice->connections,
                audit_open_initiators(audit, notice->rank));
    if (!audit->world->garbage) /* That may name one slot for two channels. */
        audit_expect(audit, "notice", "the connections of a rank that has gone",
                     notice->connections, 0, initiators);
}

static void take_rank_notice(struct sim_audit *audit, struct audit_rank *rank,
                             const struct ferry_notice *notice)
{
    if (rank->greeted && !rank->hello.other_version) {
        audit_equal(audit, "notice", "a rank's label", notice->label, rank->hello.label);
        audit_equal(audit, "notice", "a rank's process", notice->process, rank->hello.process);
        if (!audit->world->garbage)
            audit_expect_text(audit, "notice", "a rank's job", notice->job_name, rank->job_name);
    }
    audit_equal(audit, "notice", "a rank's node", notice->node, rank->endpoint->peer_node);
    rank->came |= notice->kind == FERRY_NOTICE_RANK_CAME;
    rank->refused |= notice->kind == FERRY_NOTICE_RANK_REFUSED;
    rank->regions_refused += notice->kind == FERRY_NOTICE_REGION_REFUSED;
    rank->messages_failed |= notice->kind == FERRY_NOTICE_MESSAGES_FAILED;
    rank->failures_noticed += notice->kind == FERRY_NOTICE_CHANNEL_FAILED;
    if (notice->kind == FERRY_NOTICE_RANK_LEFT || notice->kind == FERRY_NOTICE_RANK_LOST) {
        judge_departure(audit, rank, notice);
        rank->left = true;
    }
}

static void judge_other_version(struct sim_audit *audit, const struct ferry_notice *notice)
{
    audit_expect(audit, "notice", "notices of another version", ++audit->other_versions_told, 1,
                 audit->other_versions.count);

    const struct audit_bytes *datagram =
        &audit->other_versions.items[audit->other_versions_told - 1];

    audit_equal(audit, "notice", "a peer's version", notice->version, datagram->start[0]);
    audit_equal(audit, "notice", "the address of a peer of another version",
                notice->peer &&
                    memcmp(notice->peer, datagram->start + 10, sizeof(*notice->peer)) == 0,
                datagram->length >= 58);
}

/* Where a label names the peer, the host must be that rank's. */
static void judge_peer(const struct sim_audit *audit, const struct ferry_notice *notice)
{
    const struct sim_world *world = audit->world;
    const bool about_link =
        notice->kind == FERRY_NOTICE_LINK_FAILED || notice->kind == FERRY_NOTICE_CHANNEL_FAILED;

    audit_equal(audit, "notice", "a peer in the notice of a failure",
                notice->peer != NULL || !(about_link || notice->kind == FERRY_NOTICE_WRONG_KEY),
                true);
    if (about_link)
        audit_expect(audit, "notice", "the status of a failure", notice->status,
                     FERRY_LOCAL_ACCESS - 1, FERRY_DISCONNECTED - 1);
    if (world->garbage)
        return;
    if (notice->kind == FERRY_NOTICE_LINK_FAILED &&
        (notice->status == FERRY_LINK_LOST || notice->status == FERRY_TIMED_OUT))
        audit_equal(audit, "notice", "a cause for a link's failure", notice->cause[0] != '\0',
                    true);
    /* A core whose rank has gone gives its label as 0. */
    if (!notice->has_peer_label || (!notice->peer_label && world->progress.troubles))
        return;
    audit_expect(audit, "notice", "a peer's label", notice->peer_label, 0, world->rank_count - 1);

    const struct sim_actor *peer = &world->actors[notice->peer_label];
    const char *host = ferry_sim_audit_host_name(world, peer->host);

    audit_expect_text(audit, "notice", "a peer's host", notice->peer_host, host ? host : "");
    if (notice->kind != FERRY_NOTICE_WRONG_KEY)
        audit_equal(audit, "notice", "a peer as inside its rank", notice->peer_embedded,
                    peer->role == FERRY_ROLE_HOST ||
                        (peer->role == FERRY_ROLE_NEAR &&
                         (notice->initiator || notice->kind == FERRY_NOTICE_LINK_FAILED)));
}

static void notice(struct ferry_observer *observer, const struct ferry_notice *notice)
{
    struct sim_audit *audit = FERRY_CONTAINER(observer, struct sim_audit, observer);

    audit->notices[notice->kind]++;
    if (!notice->cause || !notice->job_name || !notice->peer_host)
        audit_find(audit, FERRY_FINDING_MISUSE, "notice",
                   "gave a notice with a NULL for its words");
    FERRY_LIST_EACH(node, &audit->ranks) {
        if (notice->rank && audit_rank_of(node)->endpoint->owner == notice->rank)
            take_rank_notice(audit, audit_rank_of(node), notice);
    }
    if (!notice->rank)
        audit_equal(audit, "notice", "a label, process or node with no rank",
                    notice->label | notice->process | notice->node, 0);
    if (notice->kind == FERRY_NOTICE_WRONG_VERSION)
        judge_other_version(audit, notice);
    judge_shortage(audit, notice->status, notice->resource);
    judge_peer(audit, notice);
}

static bool admits(struct ferry_observer *observer, uint64_t job_key)
{
    (void)observer;
    (void)job_key;
    return true;
}

void audit_bus_open(struct sim_audit *audit, struct ferry_bus *bus)
{
    struct ferry_bus_ops *ops = &audit->bus_ops;

    audit->observer = (struct ferry_observer){notice, admits};
    audit->bus = bus->ops;
    *ops = *bus->ops;
    ops->send = send;
    ops->receive = receive;
    ops->dma = dma;
    ops->fence = fence;
    ops->fenced = fenced;
    ops->poll = poll;
    ops->disconnect = disconnect;
    bus->ops = ops;
}
