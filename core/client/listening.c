/* The services that a rank listens to, and the requests that it turns down unseen. */
#include <errno.h>

#include "core/client/connection.h"

static uint32_t find_service(const struct ferry_client *client, uint32_t service)
{
    uint32_t i = 0;

    while (i < client->service_count && client->services[i] != service)
        i++;
    return i;
}

bool ferry_client_listens(const struct ferry_client *client, uint32_t service)
{
    return find_service(client, service) < client->service_count;
}

int ferry_client_listen(struct ferry_client *client, uint32_t service)
{
    if (ferry_client_listens(client, service))
        return -EADDRINUSE;
    if (client->service_count == FERRY_SERVICES_MAX)
        return -ENOSPC;
    client->services[client->service_count++] = service;
    return 0;
}

int ferry_client_unlisten(struct ferry_client *client, uint32_t service)
{
    const uint32_t i = find_service(client, service);

    if (i == client->service_count)
        return -ENOENT;
    client->services[i] = client->services[--client->service_count];
    return 0;
}

static bool send_refusal(struct ferry_command_queue *queue, uint32_t request,
                         enum ferry_status status, enum ferry_resource resource)
{
    struct ferry_command command = {.type = FERRY_COMMAND_REJECT,
                                    .request = request,
                                    .status = (uint8_t)status,
                                    .resource = (uint8_t)resource};

    return ferry_command_queue_send(queue, &command);
}

/* With no command queue, only frees them. */
static bool settle_refusals(struct ferry_client *client, struct ferry_command_queue *queue)
{
    FERRY_LIST_EACH(node, &client->refusals) {
        struct ferry_refusal *refusal = FERRY_CONTAINER(node, struct ferry_refusal, node);

        if (queue && !send_refusal(queue, refusal->request, refusal->status, refusal->resource))
            return false;
        ferry_list_remove(node);
        FERRY_DELETE(client->allocator, refusal);
    }
    return true;
}

static bool run_refusals(struct ferry_task *task, struct ferry_command_queue *queue)
{
    (void)task;
    return settle_refusals(queue->client, queue);
}

void ferry_refusals_free(struct ferry_client *client)
{
    settle_refusals(client, NULL);
}

/* With neither room nor memory, the request is left to time out. */
void ferry_refuse(struct ferry_client *client, uint32_t request, enum ferry_status status,
                  enum ferry_resource resource)
{
    struct ferry_refusal *refusal = send_refusal(client->in, request, status, resource)
                                        ? NULL
                                        : FERRY_NEW(client->allocator, struct ferry_refusal);

    if (!refusal)
        return;
    refusal->request = request;
    refusal->status = status;
    refusal->resource = resource;
    ferry_list_append(&client->refusals, &refusal->node);
    client->refusing.run = run_refusals;
    ferry_command_queue_add(client->in, &client->refusing);
}
