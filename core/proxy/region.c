#include "core/proxy/region.h"

#include <errno.h>

#include "core/protocol/names.h"
#include "core/proxy/notice.h"

static void free_region(struct ferry_core *core, struct ferry_region_record *region)
{
    if (region && region->memory)
        core->transport.fabric->ops->memory_deregister(core->transport.fabric, region->memory);
    FERRY_DELETE(core->allocator, region);
}

/* Peers read any source in place, so the fabric always allows reading; the core checks the right.
 */
static int give_to_fabric(struct ferry_rank *rank, struct ferry_region_record *region)
{
    struct ferry_fabric *fabric = rank->core->transport.fabric;
    uint32_t access = FERRY_MEMORY_REMOTE_READ;

    if (region->access & (FERRY_ACCESS_LOCAL_WRITE | FERRY_ACCESS_REMOTE_WRITE))
        access |= FERRY_MEMORY_LOCAL_WRITE;
    if (region->access & FERRY_ACCESS_REMOTE_WRITE)
        access |= FERRY_MEMORY_REMOTE_WRITE;
    return fabric->ops->memory_register(fabric, rank->job->share.domain,
                                        ferry_region_bytes(region, 0), region->length, access,
                                        &region->memory);
}

static void make_key(const struct ferry_rank *rank, struct ferry_region_record *region,
                     struct ferry_key *key)
{
    ferry_store32(key->bytes + FERRY_KEY_REGION_AT, region->handle);
    if (region->memory && region->access & FERRY_ACCESS_REMOTE_WRITE) {
        ferry_store64(key->bytes + FERRY_KEY_FABRIC_KEY_AT, region->memory->remote_key);
        ferry_store64(key->bytes + FERRY_KEY_FABRIC_BASE_AT, region->memory->remote_base);
        ferry_store64(key->bytes + FERRY_KEY_DIRECT_LENGTH_AT, region->length);
    }
    region->check = ferry_key_check(key, rank->address_hash);
    ferry_store32(key->bytes + FERRY_KEY_CHECK_AT, region->check);
}

bool ferry_region_register(struct ferry_rank *rank, const struct ferry_command *command)
{
    struct ferry_core *core = rank->core;
    struct ferry_report report = {.type = FERRY_REPORT_REGISTERED, .handle = command->handle};
    int error = -ENOMEM;

    if (!command->length || !ferry_within(command->offset, command->length, UINT64_MAX) ||
        !ferry_within(command->start, command->length, UINT64_MAX))
        return false;

    struct ferry_region_record *region = FERRY_NEW(core->allocator, struct ferry_region_record);

    if (region) {
        region->handle = command->handle;
        region->secret = command->secret;
        region->access = command->access;
        region->window = command->offset;
        region->start = command->start;
        region->length = command->length;
        if (!core->bus->in_process || give_to_fabric(rank, region) == 0)
            error = ferry_table_place(&rank->regions, core->allocator, region->handle, region);
    }
    if (error) {
        const enum ferry_resource resource = region && core->bus->in_process && !region->memory
                                                 ? FERRY_RESOURCE_DEVICE
                                                 : FERRY_RESOURCE_MEMORY;

        FERRY_MARK(core, region_refused);
        ferry_count_shortage(&core->transport, resource);
        ferry_notice_failure(rank, FERRY_NOTICE_REGION_REFUSED, NULL, FERRY_NO_RESOURCES, resource);
        free_region(core, region);
        report.status = FERRY_NO_RESOURCES;
    } else {
        make_key(rank, region, &report.key);
    }
    ferry_rank_answer(rank, &report);
    return error != -EEXIST;
}

bool ferry_region_deregister(struct ferry_rank *rank, uint32_t handle)
{
    struct ferry_region_record *region = ferry_table_find(&rank->regions, handle);

    if (!region)
        return false;
    ferry_table_clear(&rank->regions, handle);
    ferry_list_append(&rank->dying_regions, &region->dying_node);
    region->last_ticket = rank->fence_issued + rank->fence_wanted;
    if (region->last_ticket > rank->fenced)
        FERRY_MARK(rank->core, deregistered_under_dma);
    return true;
}

void ferry_region_report_gone(struct ferry_rank *rank, struct ferry_region_record *region)
{
    struct ferry_report report = {.type = FERRY_REPORT_DEREGISTERED, .handle = region->handle};

    /* The rank reads no report before this turn is over, and with it the fabric's access. */
    if (!ferry_rank_report(rank, &report))
        return;
    ferry_list_remove(&region->dying_node);
    free_region(rank->core, region);
}

void ferry_regions_destroy(struct ferry_rank *rank)
{
    FERRY_LIST_EACH(node, &rank->dying_regions)
        free_region(rank->core, FERRY_CONTAINER(node, struct ferry_region_record, dying_node));
    for (uint32_t i = 0; i < rank->regions.capacity; i++)
        free_region(rank->core, rank->regions.entries[i].object);
    ferry_table_free(&rank->regions, rank->core->allocator);
}

bool ferry_spans_valid(const struct ferry_rank *rank, const struct ferry_span *spans,
                       uint32_t count, uint32_t access)
{
    for (uint32_t i = 0; i < count; i++) {
        if (!ferry_region_find(rank, &spans[i], access))
            return false;
    }
    return true;
}

/* Exactly one of `into` and `from` is given. */
static bool copy(struct ferry_rank *rank, const struct ferry_span *spans, uint32_t position,
                 uint8_t *into, const uint8_t *from, uint32_t length)
{
    struct ferry_bus *bus = rank->core->bus;

    for (uint32_t done = 0; done < length;) {
        const struct ferry_span piece = ferry_spans_piece(spans, position + done, length - done);
        const struct ferry_region_record *region = ferry_region_find(rank, &piece, 0);

        if (!region)
            return false;

        const uint64_t offset = region->window + piece.offset;
        const int error =
            into ? bus->ops->get(bus, rank->endpoint, offset, into + done, piece.length)
                 : bus->ops->put(bus, rank->endpoint, offset, from + done, piece.length);

        if (error == -ECONNRESET)
            ferry_rank_break(rank);
        if (error)
            return false;
        done += piece.length;
    }
    return true;
}

bool ferry_spans_get(struct ferry_rank *rank, const struct ferry_span *spans, uint32_t position,
                     uint8_t *bytes, uint32_t length)
{
    return copy(rank, spans, position, bytes, NULL, length);
}

bool ferry_spans_put(struct ferry_rank *rank, const struct ferry_span *spans, uint32_t position,
                     const uint8_t *bytes, uint32_t length)
{
    return copy(rank, spans, position, NULL, bytes, length);
}
