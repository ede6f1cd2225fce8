/* Regions. A near rank's are registered with both of its cores, under one handle. */
#include <errno.h>

#include "core/client/state.h"
#include "core/protocol/names.h"

static bool run_share(struct ferry_task *task, struct ferry_command_queue *queue)
{
    struct ferry_region_share *share = FERRY_CONTAINER(task, struct ferry_region_share, task);
    const struct ferry_region *region = share->region;
    const bool registers = share->state == FERRY_SHARE_TO_REGISTER;
    struct ferry_command command = {
        .type = registers ? FERRY_COMMAND_REGISTER : FERRY_COMMAND_DEREGISTER,
        .handle = region->handle,
        .access = region->access,
        .secret = region->secret,
        .offset = share->window,
        .start = (uintptr_t)region->start,
        .length = region->length,
    };

    if (!ferry_command_queue_send(queue, &command))
        return false;
    share->state = registers ? FERRY_SHARE_REGISTERING : FERRY_SHARE_DEREGISTERING;
    return true;
}

int ferry_client_register(struct ferry_client *client, void *address, size_t length,
                          uint32_t access, struct ferry_region **registered)
{
    struct ferry_command_queue *proxy = &client->queues[FERRY_PROXY_QUEUE];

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
    client->secret = ferry_hash_mix(client->secret, handle);
    region->secret = (uint32_t)ferry_hash_mix(client->secret, client->job_key);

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
    for (uint32_t i = 0; i < FERRY_QUEUES; i++) {
        struct ferry_region_share *share = &region->shares[i];

        if (!client->queues[i].endpoint)
            continue;
        share->task.run = run_share;
        share->region = region;
        share->window = i == FERRY_PROXY_QUEUE ? region->window->offset : (uintptr_t)address;
        share->state = FERRY_SHARE_TO_REGISTER;
        ferry_command_queue_add(&client->queues[i], &share->task);
    }
    *registered = region;
    return 0;
}

static void end_share(struct ferry_region *region, uint32_t queue_index)
{
    struct ferry_command_queue *queue = &region->client->queues[queue_index];

    region->shares[queue_index].state = FERRY_SHARE_NONE;
    ferry_list_remove(&region->shares[queue_index].task.node);
    if (queue_index != FERRY_PROXY_QUEUE)
        return;
    if (region->window && queue->endpoint)
        queue->bus->ops->window_close(queue->bus, queue->endpoint, region->window);
    region->window = NULL;
}

void ferry_client_deregister(struct ferry_client *client, struct ferry_region *region)
{
    region->leaving = true;
    for (uint32_t i = 0; i < FERRY_QUEUES; i++) {
        if (region->shares[i].state == FERRY_SHARE_TO_REGISTER)
            end_share(region, i);
        else if (region->shares[i].state == FERRY_SHARE_REGISTERED)
            ferry_command_queue_add(&client->queues[i], &region->shares[i].task);
    }
}

int ferry_region_state(const struct ferry_region *region)
{
    for (uint32_t i = 0; i < FERRY_QUEUES; i++) {
        if (region->shares[i].state != FERRY_SHARE_NONE &&
            (region->leaving || region->shares[i].state != FERRY_SHARE_REGISTERED))
            return -EINPROGRESS;
    }
    return region->leaving ? -ENOENT : region->error;
}

void ferry_region_key(const struct ferry_region *region, struct ferry_key *key)
{
    if (region && key)
        *key = region->key;
}

uint64_t ferry_region_short_key(const struct ferry_region *region)
{
    return region ? (uint64_t)region->secret << 32 | region->handle : 0;
}

void ferry_key_expand(uint64_t short_key, struct ferry_key *key)
{
    if (!key)
        return;
    *key = (struct ferry_key){{0}};
    ferry_store32(key->bytes + FERRY_KEY_REGION_AT, (uint32_t)short_key);
    ferry_store32(key->bytes + FERRY_KEY_CHECK_AT, (uint32_t)(short_key >> 32));
    ferry_store64(key->bytes + FERRY_KEY_FABRIC_KEY_AT, FERRY_KEY_SHORT);
}

void ferry_client_forget(struct ferry_client *client, struct ferry_region *region)
{
    ferry_table_remove(&client->regions, region->handle);
    FERRY_DELETE(client->allocator, region);
}

bool ferry_regions_take_report(struct ferry_command_queue *queue, const struct ferry_report *report)
{
    struct ferry_client *client = queue->client;
    struct ferry_region *region = ferry_table_find(&client->regions, report->handle);
    const uint32_t index = (uint32_t)(queue - client->queues);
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
    if (queue == client->in)
        region->key = report->key;
    if (region->leaving)
        ferry_command_queue_add(queue, &region->shares[index].task);
    return true;
}

void ferry_regions_lose_queue(struct ferry_client *client, uint32_t queue)
{
    for (uint32_t i = 0; i < client->regions.capacity; i++) {
        struct ferry_region *region = client->regions.entries[i].object;

        if (!region)
            continue;
        if (ferry_region_state(region) == -EINPROGRESS)
            region->error = -ECONNRESET;
        end_share(region, queue);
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
