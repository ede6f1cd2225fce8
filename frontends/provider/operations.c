/* An operation waits in its flow until libferry has room, so an endpoint's depth is its own. */
#include <errno.h>

#include "frontends/provider/objects.h"

enum {
    BLOCK_OPERATIONS = 256
};

/* Registered, for the copies in its operations. */
struct operation_block {
    struct ferry_list node;
    struct provider_operation operations[BLOCK_OPERATIONS];
};

static struct provider_operation *first_of(const struct ferry_list *list)
{
    return FERRY_CONTAINER(list->next, struct provider_operation, node);
}

static bool add_block(struct provider_fabric *fabric)
{
    struct operation_block *block = ferry_alloc(sizeof(*block));
    struct ferry_region *region;

    if (!block || ferry_register(fabric->context, block, sizeof(*block), 0, &region) < 0) {
        ferry_free(block, sizeof(*block));
        return false;
    }
    ferry_list_append(&fabric->operation_blocks, &block->node);
    for (size_t i = 0; i < BLOCK_OPERATIONS; i++) {
        block->operations[i].home = region;
        ferry_list_append(&fabric->free_operations, &block->operations[i].node);
    }
    return true;
}

void provider_operations_free(struct provider_fabric *fabric)
{
    FERRY_LIST_EACH(node, &fabric->operation_blocks)
        ferry_free(FERRY_CONTAINER(node, struct operation_block, node),
                   sizeof(struct operation_block));
}

struct provider_operation *provider_operation_next(struct provider_fabric *fabric)
{
    if (ferry_list_empty(&fabric->free_operations) && !add_block(fabric))
        return NULL;
    struct provider_operation *operation = first_of(&fabric->free_operations);

    operation->endpoint = NULL;
    operation->source = NULL;
    operation->status = FERRY_OK;
    operation->overflow = 0;
    operation->reported = false;
    return operation;
}

void provider_operation_report(struct provider_cq *cq, struct provider_operation *operation)
{
    if (!operation->endpoint)
        ferry_list_remove(&operation->node);
    operation->reported = true;
    ferry_list_append(&cq->completions, &operation->completion_node);
    provider_waiter_wake(&cq->waiter);
}

void provider_operation_retire(struct provider_fabric *fabric, struct provider_operation *operation)
{
    ferry_list_remove(&operation->completion_node);
    if (!ferry_list_linked(&operation->node))
        ferry_list_prepend(&fabric->free_operations, &operation->node);
}

static struct provider_flow *flow_of(const struct provider_operation *operation)
{
    return operation->work.op == FERRY_OP_RECEIVE ? &operation->endpoint->in
                                                  : &operation->endpoint->out;
}

void provider_operation_complete(struct provider_operation *operation, enum ferry_status status)
{
    struct provider_endpoint *endpoint = operation->endpoint;
    struct provider_cq *cq = flow_of(operation)->cq;

    endpoint->lost_messages |= status != FERRY_OK && operation->work.op == FERRY_OP_SEND;
    if (operation->source)
        operation->source->writes--;
    ferry_list_remove(&operation->node);
    if (cq && !operation->reported && (operation->reports_success || status != FERRY_OK)) {
        operation->status = status;
        provider_operation_report(cq, operation);
    } else if (!ferry_list_linked(&operation->completion_node)) {
        ferry_list_prepend(&endpoint->fabric->free_operations, &operation->node);
    }
}

/* Returns false if it was turned away, and no completion will come to say that there is room. */
static bool post_waiting(struct provider_endpoint *endpoint, struct provider_flow *flow)
{
    while (flow->waiting_count > 0) {
        struct provider_operation *operation = first_of(&flow->waiting);

        if (flow->waiting_count > 1)
            operation->work.flags |= FERRY_MORE;
        const int result =
            ferry_post(endpoint->fabric->context, endpoint->connection, &operation->work);

        /* The connection's last event cancels what is left. */
        if (result == -ENOTCONN)
            return true;
        if (result == -EAGAIN)
            return flow->posted_count > 0;
        flow->waiting_count--;
        if (result < 0) {
            provider_operation_complete(operation, FERRY_LOCAL_ACCESS);
            continue;
        }
        ferry_list_remove(&operation->node);
        ferry_list_append(&flow->posted, &operation->node);
        flow->posted_count++;
    }
    return true;
}

/* The peer is told of receives in a packet of its own, so they go in batches. */
static bool is_due(const struct provider_endpoint *endpoint, const struct provider_flow *flow)
{
    return endpoint->state == PROVIDER_CONNECTED && flow->waiting_count > 0 &&
           (flow == &endpoint->out || flow->waiting_count >= flow->posted_count);
}

void provider_operations_post_due(struct provider_fabric *fabric)
{
    FERRY_LIST_EACH(node, &fabric->due) {
        struct provider_endpoint *endpoint =
            FERRY_CONTAINER(node, struct provider_endpoint, due_node);
        const bool sent =
            !is_due(endpoint, &endpoint->out) || post_waiting(endpoint, &endpoint->out);

        if ((!is_due(endpoint, &endpoint->in) || post_waiting(endpoint, &endpoint->in)) && sent)
            ferry_list_remove(node);
    }
}

void provider_operation_start(struct provider_endpoint *endpoint,
                              struct provider_operation *operation)
{
    operation->endpoint = endpoint;
    operation->work.id = (uintptr_t)operation;
    struct provider_flow *flow = flow_of(operation);

    ferry_list_remove(&operation->node);
    ferry_list_append(&flow->waiting, &operation->node);
    flow->waiting_count++;
    if (!is_due(endpoint, flow))
        return;
    /* While the peer has receives left, more can wait for the next poll, behind the caller's reply.
     */
    if ((flow == &endpoint->in && flow->posted_count > 0) || !post_waiting(endpoint, flow))
        ferry_list_append(&endpoint->fabric->due, &endpoint->due_node);
}

struct provider_operation *provider_operation_of(const struct ferry_event *completion)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (struct provider_operation *)(uintptr_t)completion->id;
}

void provider_operation_finish(const struct ferry_event *event)
{
    struct provider_operation *operation = provider_operation_of(event);
    struct provider_endpoint *endpoint = operation->endpoint;
    struct provider_flow *flow = flow_of(operation);

    if (event->op == FERRY_OP_RECEIVE) {
        operation->overflow = event->status == FERRY_TOO_LONG ? event->length : 0;
        operation->entry.len = event->status == FERRY_OK ? event->length : 0;
    }
    flow->posted_count--;
    provider_operation_complete(operation, event->status);
    if (is_due(endpoint, flow))
        ferry_list_append(&endpoint->fabric->due, &endpoint->due_node);
}

static void cancel_flow(struct provider_flow *flow)
{
    /* libferry still has these, and will name them. Only their user is told now. */
    FERRY_LIST_EACH(node, &flow->posted) {
        struct provider_operation *operation =
            FERRY_CONTAINER(node, struct provider_operation, node);

        if (flow->cq && !operation->reported) {
            operation->status = FERRY_FLUSHED;
            provider_operation_report(flow->cq, operation);
        }
    }
    for (; flow->waiting_count > 0; flow->waiting_count--)
        provider_operation_complete(first_of(&flow->waiting), FERRY_FLUSHED);
}

void provider_operations_cancel(struct provider_endpoint *endpoint)
{
    ferry_list_remove(&endpoint->due_node);
    while (!ferry_list_empty(&endpoint->pulls))
        provider_operation_complete(first_of(&endpoint->pulls), FERRY_FLUSHED);
    cancel_flow(&endpoint->out);
    cancel_flow(&endpoint->in);
}
