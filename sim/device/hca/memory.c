#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "sim/device/hca/objects.h"
#include "util/bytes.h"

enum {
    PAGE_SHIFT = 12,
    BOUNCE_MIN = 65536,
};

static struct hca_memory **bucket_of(const struct ferry_hca_context *context, uint64_t page)
{
    return &context->buckets[(ferry_random_mix(page) >> 32) * context->bucket_count >> 32];
}

static void add_to_bucket(struct ferry_hca_context *context, struct hca_memory *memory)
{
    struct hca_memory **bucket = bucket_of(context, memory->address >> PAGE_SHIFT);

    memory->next_in_bucket = *bucket;
    *bucket = memory;
}

/* `memory` is in the table already. */
static void index_memory(struct ferry_hca_context *context, struct hca_memory *memory)
{
    if (context->memories.live <= context->bucket_count) {
        add_to_bucket(context, memory);
        return;
    }
    context->buckets =
        ferry_sim_grow(context->machine, context->buckets, sizeof(struct hca_memory *),
                       context->bucket_count, &context->bucket_count);
    memset((void *)context->buckets, 0, context->bucket_count * sizeof(struct hca_memory *));
    for (uint32_t slot = 0; slot < context->memories.count; slot++) {
        if (hca_table_find(&context->memories, slot))
            add_to_bucket(context, hca_table_find(&context->memories, slot));
    }
}

uint32_t ferry_hca_memory_add(struct ferry_hca_context *context, struct hca_memory *memory)
{
    const uint32_t slot = ferry_hca_table_add(context->machine, &context->memories, memory);

    memory->context = context;
    if (!context->user)
        memory->area = ferry_sim_area_of(context->process, hca_pointer(memory->address));
    memory->remote_key = (uint64_t)++context->registrations << HCA_KEY_SLOT_BITS | slot;
    memory->local_key = (uint32_t)memory->remote_key;
    index_memory(context, memory);
    if (memory->domain)
        memory->domain->users++;
    return slot;
}

void ferry_hca_memory_remove(struct hca_memory *memory)
{
    struct ferry_hca_context *context = memory->context;
    struct hca_memory **link = bucket_of(context, memory->address >> PAGE_SHIFT);

    while (*link != memory)
        link = &(*link)->next_in_bucket;
    *link = memory->next_in_bucket;
    ferry_hca_table_remove(&context->memories, memory->local_key & ((1 << HCA_KEY_SLOT_BITS) - 1));
    if (memory->domain)
        memory->domain->users--;
    memory->context = NULL;
}

bool ferry_hca_holds(const struct ferry_hca_context *context, uint64_t address, uint64_t length)
{
    const uint64_t first = address >> PAGE_SHIFT;
    const uint64_t pages = ((address + length - 1) >> PAGE_SHIFT) - first + 1;
    const bool by_page = pages < context->bucket_count;

    for (uint64_t i = 0; i < (by_page ? pages : context->bucket_count); i++) {
        const struct hca_memory *memory =
            by_page ? *bucket_of(context, first + i) : context->buckets[i];

        for (; memory; memory = memory->next_in_bucket) {
            if (memory->address - address < length)
                return true;
        }
    }
    return false;
}

static const char *fault_of(const struct hca_memory *memory, const struct hca_domain *domain,
                            const struct ferry_hca_piece *piece, uint32_t access)
{
    if (!memory || memory->local_key != piece->key)
        return "is no local key of any registration";
    if (memory->domain != domain)
        return "belongs to another protection domain";
    if (!ferry_within(piece->address - memory->local_iova, piece->length, memory->length))
        return "does not cover them";
    return access & ~memory->access ? "does not let the adapter write them" : NULL;
}

bool ferry_hca_buffer_find(struct ferry_hca_context *context, const struct hca_domain *domain,
                           const struct ferry_hca_piece *pieces, uint32_t count, uint32_t access,
                           uint64_t tag, struct hca_buffer *buffer)
{
    buffer->context = context;
    buffer->length = 0;
    buffer->count = 0;
    for (const struct ferry_hca_piece *piece = pieces; count--; piece++) {
        const struct hca_memory *memory = hca_memory_at(context, piece->key);
        const char *fault = fault_of(memory, domain, piece, access);

        if (!piece->length)
            continue;
        if (fault) {
            ferry_sim_misuse(hca_blame(context, tag), FERRY_HCA_RULE_BAD_LOCAL_KEY,
                             "posted %u bytes with the key %#x, which %s", piece->length,
                             piece->key, fault);
            return false;
        }
        buffer->extents[buffer->count++] = (struct hca_extent){
            memory, memory->address + (piece->address - memory->local_iova), piece->length};
        buffer->length += piece->length;
    }
    return true;
}

bool ferry_hca_request_buffer(struct hca_qp *qp, struct hca_request *request,
                              struct hca_buffer *buffer)
{
    const struct ferry_hca_send *send = &request->send;

    if (!(send->flags & FERRY_HCA_INLINE))
        return ferry_hca_buffer_find(qp->context, qp->domain, request->pieces, send->piece_count,
                                     hca_work_is_read(&request->work) ? FERRY_HCA_LOCAL_WRITE : 0,
                                     send->tag, buffer);
    buffer->context = qp->context;
    buffer->length = send->inline_length;
    buffer->count = 1;
    buffer->extents[0] = (struct hca_extent){NULL, (uintptr_t)request->pieces, send->inline_length};
    return true;
}

bool ferry_hca_receive_buffer(struct hca_qp *qp, struct hca_buffer *buffer)
{
    const struct hca_receive *receive = qp->receiving;

    return ferry_hca_buffer_find(qp->context, qp->receives->domain, receive->pieces,
                                 receive->posted.piece_count, FERRY_HCA_LOCAL_WRITE,
                                 receive->posted.tag, buffer);
}

static uint8_t *bounce_buffer(struct ferry_sim_machine *machine, uint32_t length)
{
    if (machine->bounce_size < length || !machine->bounce) {
        ferry_sim_free(machine, machine->bounce, machine->bounce_size);
        machine->bounce_size = ferry_max32(length, BOUNCE_MIN);
        machine->bounce = ferry_sim_allocate(machine, machine->bounce_size);
    }
    return machine->bounce;
}

static void report_unmapped(const struct hca_buffer *buffer, const struct hca_extent *extent)
{
    ferry_sim_misuse(hca_blame(buffer->context, extent->memory->tag), FERRY_HCA_RULE_UNMAPPED,
                     "unmapped or protected some of the %" PRIu64
                     " bytes that it had registered, and the adapter needed them",
                     extent->memory->length);
}

/* The extent in which `offset` lies, which becomes an offset within it. */
static const struct hca_extent *seek(const struct hca_buffer *buffer, uint32_t *offset)
{
    const struct hca_extent *extent = buffer->extents;

    while (*offset >= extent->length)
        *offset -= extent++->length;
    return extent;
}

const uint8_t *ferry_hca_gather(const struct hca_buffer *buffer, uint32_t offset, uint32_t length)
{
    struct ferry_hca_user *user = buffer->context->user;
    const struct hca_extent *extent = length ? seek(buffer, &offset) : NULL;
    uint8_t *bounce;

    if (extent && length <= extent->length - offset && (!user || !extent->memory))
        return hca_pointer(extent->address + offset);
    bounce = bounce_buffer(buffer->context->machine, length);
    for (uint32_t done = 0; done < length; extent++, offset = 0) {
        const uint32_t count = ferry_min32(length - done, extent->length - offset);

        if (!user) {
            memcpy(bounce + done, hca_pointer(extent->address + offset), count);
        } else if (!user->read(user, extent->address + offset, bounce + done, count)) {
            report_unmapped(buffer, extent);
            return NULL;
        }
        done += count;
    }
    return bounce;
}

bool ferry_hca_scatter(const struct hca_buffer *buffer, uint32_t offset, const uint8_t *bytes,
                       uint32_t length)
{
    struct ferry_hca_user *user = buffer->context->user;
    struct hca_writes *writes = buffer->context->writes;
    const struct hca_extent *extent = length ? seek(buffer, &offset) : NULL;

    for (uint32_t done = 0; done < length; extent++, offset = 0) {
        const struct hca_range range = {extent->address + offset,
                                        ferry_min32(length - done, extent->length - offset)};

        if (writes)
            writes->latest[writes->count++ % HCA_WRITES_KEPT] = range;
        if (!user) {
            memmove(hca_pointer(range.address), bytes + done, range.length);
        } else if (!user->write(user, range.address, bytes + done, (uint32_t)range.length)) {
            report_unmapped(buffer, extent);
            return false;
        }
        done += (uint32_t)range.length;
    }
    return true;
}

static bool adapter_may_have_written(const struct hca_buffer *source, uint64_t since)
{
    const struct hca_writes *writes = source->context->writes;

    if (writes->count - since > HCA_WRITES_KEPT)
        return true;
    for (uint64_t number = since; number < writes->count; number++) {
        const struct hca_range *range = &writes->latest[number % HCA_WRITES_KEPT];

        for (uint32_t i = 0; i < source->count; i++) {
            if (range->address < source->extents[i].address + source->extents[i].length &&
                source->extents[i].address < range->address + range->length)
                return true;
        }
    }
    return false;
}

void ferry_hca_source_check(const struct hca_request *request, const struct hca_buffer *source,
                            const uint8_t *bytes)
{
    if (adapter_may_have_written(source, request->writes_at_post))
        return;
    if (!bytes)
        bytes = ferry_hca_gather(source, 0, (uint32_t)source->length);
    if (bytes && XXH3_64bits(bytes, source->length) != request->send.checksum)
        ferry_sim_misuse(hca_blame(source->context, request->send.tag),
                         FERRY_HCA_RULE_SOURCE_CHANGED,
                         "changed the %" PRIu64 " source bytes of work request %" PRIu64
                         " before its completion",
                         source->length, request->send.id);
}
