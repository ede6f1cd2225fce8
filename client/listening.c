/* The services that a rank listens to, and the requests that it turns down unseen. */
#include <errno.h>

#include "client/connection.h"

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

static bool send_refusal(struct ferry_lane *lane, uint32_t request, enum ferry_status status)
{
    struct ferry_command command = {
        .type = FERRY_COMMAND_REJECT, .request = request, .status = (uint8_t)status};

    return ferry_lane_send(lane, &command);
}

/* With no lane, only frees them. */
static bool settle_refusals(struct ferry_client *client, struct ferry_lane *lane)
{
    FERRY_LIST_EACH(node, &client->refusals) {
        struct ferry_refusal *refusal = FERRY_CONTAINER(node, struct ferry_refusal, node);

        if (lane && !send_refusal(lane, refusal->request, refusal->status))
            return false;
        ferry_list_remove(node);
        FERRY_DELETE(client->allocator, refusal);
    }
    return true;
}

static bool run_refusals(struct ferry_errand *errand, struct ferry_lane *lane)
{
    (void)errand;
    return settle_refusals(lane->client, lane);
}

void ferry_refusals_free(struct ferry_client *client)
{
    settle_refusals(client, NULL);
}

/* With neither room nor memory, the request is left to time out. */
void ferry_refuse(struct ferry_client *client, uint32_t request, enum ferry_status status)
{
    struct ferry_refusal *refusal = send_refusal(client->in, request, status)
                                        ? NULL
                                        : FERRY_NEW(client->allocator, struct ferry_refusal);

    if (!refusal)
        return;
    refusal->request = request;
    refusal->status = status;
    ferry_list_append(&client->refusals, &refusal->node);
    client->refusing.run = run_refusals;
    ferry_lane_queue(client->in, &client->refusing);
}
