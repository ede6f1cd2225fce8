/* Regions. A near rank's are registered with both of its cores, under one handle. */
#include <errno.h>

#include "client/state.h"

static bool run_share(struct ferry_errand *errand, struct ferry_lane *lane)
{
    struct ferry_region_share *share = FERRY_CONTAINER(errand, struct ferry_region_share, errand);
    const struct ferry_region *region = share->region;
    const bool registers = share->state == FERRY_SHARE_TO_REGISTER;
    struct ferry_command command = {
        .type = registers ? FERRY_COMMAND_REGISTER : FERRY_COMMAND_DEREGISTER,
        .handle = region->handle,
        .access = region->access,
        .offset = share->window,
        .start = (uintptr_t)region->start,
        .length = region->length,
    };

    if (!ferry_lane_send(lane, &command))
        return false;
    share->state = registers ? FERRY_SHARE_REGISTERING : FERRY_SHARE_DEREGISTERING;
    return true;
}

int ferry_client_register(struct ferry_client *client, void *address, size_t length,
                          uint32_t access, struct ferry_region **registered)
{
    struct ferry_lane *proxy = &client->lanes[FERRY_PROXY_LANE];

    if (client->state)
        return client->state;
    if (!address || !length || length > UINTPTR_MAX - (uintptr_t)address ||
        access & ~(uint32_t)FERRY_ACCESS_ALL)
        return -EINVAL;

    struct ferry_region *region = FERRY_NEW(client->allocator, struct ferry_region);
    const uint32_t handle =
        region ? ferry_table_add(&client->regions, client->allocator, region) : 0;

    if (!handle) {
        FERRY_DELETE(client->allocator, region);
        return -ENOMEM;
    }
    region->client = client;
    region->start = address;
    region->length = length;
    region->handle = handle;
    region->access = access;

    /* The bus comes first: opening a window may move the pages, which the fabric must then pin. */
    const bool writable = access & ~(uint32_t)FERRY_ACCESS_REMOTE_READ;
    const int error = proxy->endpoint
                          ? proxy->bus->ops->window_open(proxy->bus, proxy->endpoint, address,
                                                         length, writable, &region->window)
                          : 0;

    if (error) {
        ferry_client_forget(client, region);
        return error;
    }
    for (uint32_t i = 0; i < FERRY_LANES; i++) {
        struct ferry_region_share *share = &region->shares[i];

        if (!client->lanes[i].endpoint)
            continue;
        share->errand.run = run_share;
        share->region = region;
        share->window = i == FERRY_PROXY_LANE ? region->window->offset : (uintptr_t)address;
        share->state = FERRY_SHARE_TO_REGISTER;
        ferry_lane_queue(&client->lanes[i], &share->errand);
    }
    *registered = region;
    return 0;
}

static void end_share(struct ferry_region *region, uint32_t lane_index)
{
    struct ferry_lane *lane = &region->client->lanes[lane_index];

    region->shares[lane_index].state = FERRY_SHARE_NONE;
    ferry_list_remove(&region->shares[lane_index].errand.node);
    if (lane_index != FERRY_PROXY_LANE)
        return;
    if (region->window && lane->endpoint)
        lane->bus->ops->window_close(lane->bus, lane->endpoint, region->window);
    region->window = NULL;
}

void ferry_client_deregister(struct ferry_client *client, struct ferry_region *region)
{
    region->leaving = true;
    for (uint32_t i = 0; i < FERRY_LANES; i++) {
        if (region->shares[i].state == FERRY_SHARE_TO_REGISTER)
            end_share(region, i);
        else if (region->shares[i].state == FERRY_SHARE_REGISTERED)
            ferry_lane_queue(&client->lanes[i], &region->shares[i].errand);
    }
}

int ferry_region_state(const struct ferry_region *region)
{
    for (uint32_t i = 0; i < FERRY_LANES; i++) {
        if (region->shares[i].state != FERRY_SHARE_NONE &&
            (region->leaving || region->shares[i].state != FERRY_SHARE_REGISTERED))
            return -EINPROGRESS;
    }
    return region->leaving ? -ENOENT : region->error;
}

void ferry_region_key(const struct ferry_region *region, struct ferry_key *key)
{
    *key = region->key;
}

void ferry_client_forget(struct ferry_client *client, struct ferry_region *region)
{
    ferry_table_remove(&client->regions, region->handle);
    FERRY_DELETE(client->allocator, region);
}

bool ferry_regions_take_report(struct ferry_lane *lane, const struct ferry_report *report)
{
    struct ferry_client *client = lane->client;
    struct ferry_region *region = ferry_table_find(&client->regions, report->handle);
    const uint32_t index = (uint32_t)(lane - client->lanes);
    const bool registers = report->type == FERRY_REPORT_REGISTERED;

    if (!region || region->shares[index].state !=
                       (registers ? FERRY_SHARE_REGISTERING : FERRY_SHARE_DEREGISTERING))
        return false;
    if (!registers || report->status) {
        if (registers)
            region->error = -ENOMEM;
        end_share(region, index);
        return true;
    }
    region->shares[index].state = FERRY_SHARE_REGISTERED;
    if (lane == client->in)
        region->key = report->key;
    if (region->leaving)
        ferry_lane_queue(lane, &region->shares[index].errand);
    return true;
}

void ferry_regions_lose_lane(struct ferry_client *client, uint32_t lane)
{
    for (uint32_t i = 0; i < client->regions.capacity; i++) {
        struct ferry_region *region = client->regions.entries[i].object;

        if (!region)
            continue;
        if (ferry_region_state(region) == -EINPROGRESS)
            region->error = -ECONNRESET;
        end_share(region, lane);
    }
}

void ferry_regions_free(struct ferry_client *client)
{
    for (uint32_t i = 0; i < client->regions.capacity; i++) {
        struct ferry_region *region = client->regions.entries[i].object;

        FERRY_DELETE(client->allocator, region);
    }
    ferry_table_free(&client->regions, client->allocator);
}

int ferry_buffers_to_spans(const struct ferry_client *client, const struct ferry_buffer *buffers,
                           uint32_t count, bool written, struct ferry_command *command)
{
    command->span_count = 0;
    command->total = 0;
    if (count > FERRY_BUFFERS_MAX || (count && !buffers))
        return -EINVAL;
    for (const struct ferry_buffer *buffer = buffers; count--; buffer++) {
        const struct ferry_region *region = buffer->region;

        if (!buffer->length)
            continue;
        if (buffer->length > FERRY_LENGTH_MAX - command->total)
            return -EMSGSIZE;
        if (!region || region->client != client)
            return -EINVAL;

        const uintptr_t offset = (uintptr_t)buffer->address - (uintptr_t)region->start;

        if (region->leaving || !ferry_within(offset, buffer->length, region->length))
            return -EFAULT;
        if (written && !(region->access & FERRY_ACCESS_LOCAL_WRITE))
            return -EACCES;
        command->spans[command->span_count++] =
            (struct ferry_span){region->handle, (uint32_t)buffer->length, offset};
        command->total += (uint32_t)buffer->length;
    }
    return 0;
}
