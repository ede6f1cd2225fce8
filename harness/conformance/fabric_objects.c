/* The fixture's regions, queue pairs and work. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/conformance/fabric_fixture.h"
#include "os/clock.h"
#include "os/random.h"
#include "util/bytes.h"

enum {
    READS = 4,
    LONG_TRANSFER = 1 << 20,
    PAST_SOCKET_BUFFERS = 8 << 20,
    PATTERN_PERIOD = 4093, /* A prime, so that misplaced packets show. */
};

struct fabric_region *fabric_region_in(struct fabric_side *side, struct ferry_domain *domain,
                                       uint32_t size, uint32_t access)
{
    struct fabric_region *region = &side->regions[side->region_count];
    const size_t whole = (size_t)size + FABRIC_MARGIN + FABRIC_MARGIN;
    uint8_t *block;

    FERRY_REQUIRE(side->trial, side->region_count < FABRIC_OBJECTS_MAX);
    block = malloc(whole);
    FERRY_REQUIRE(side->trial, block != NULL);
    memset(block, FABRIC_BLANK, whole);
    side->region_count++;
    region->side = side;
    region->bytes = block + FABRIC_MARGIN;
    region->size = size;
    FERRY_REQUIRE_EQUAL(side->trial,
                        side->fabric->ops->memory_register(side->fabric, domain, region->bytes,
                                                           size, access, &region->memory),
                        0);
    region->name = *region->memory;
    return region;
}

struct fabric_region *fabric_region(struct fabric_side *side, uint32_t size)
{
    return fabric_region_in(side, side->domains[0], size, FABRIC_ALL_RIGHTS);
}

void fabric_deregister(struct fabric_region *region)
{
    region->side->fabric->ops->memory_deregister(region->side->fabric, region->memory);
    region->memory = NULL;
}

struct fabric_region *fabric_fill(struct fabric_region *region, uint32_t seed)
{
    struct ferry_random random = {seed};

    for (uint32_t at = 0; at < ferry_min32(region->size, PATTERN_PERIOD); at++)
        region->bytes[at] = (uint8_t)ferry_random_below(&random, FABRIC_BLANK);
    for (uint32_t at = PATTERN_PERIOD; at < region->size; at += PATTERN_PERIOD)
        memcpy(region->bytes + at, region->bytes, ferry_min32(region->size - at, PATTERN_PERIOD));
    return region;
}

void fabric_blank(struct fabric_region *region)
{
    memset(region->bytes, FABRIC_BLANK, region->size);
}

static bool is_blank(const uint8_t *bytes, size_t length)
{
    return bytes[0] == FABRIC_BLANK && memcmp(bytes, bytes + 1, length - 1) == 0;
}

void fabric_require_only(const struct fabric_region *region, uint32_t offset,
                         const uint8_t *expected, uint32_t length)
{
    const size_t end = (size_t)offset + length;

    if (length != 0 && memcmp(region->bytes + offset, expected, length) != 0)
        FERRY_FAIL(region->side->trial, "the %u bytes at %u are wrong", length, offset);
    if (!is_blank(region->bytes - FABRIC_MARGIN, (size_t)offset + FABRIC_MARGIN) ||
        !is_blank(region->bytes + end, region->size - end + FABRIC_MARGIN))
        FERRY_FAIL(region->side->trial, "memory changed outside the %u bytes at %u", length,
                   offset);
}

void fabric_require_blank(const struct fabric_region *region)
{
    fabric_require_only(region, 0, NULL, 0);
}

/* Bytes land in any order, so this looks at a sample of them. */
void fabric_await_first_bytes(const struct fabric_region *region)
{
    struct fabric_fixture *fixture = region->side->fixture;
    const uint64_t deadline = fabric_deadline(fixture);

    for (;;) {
        for (uint32_t at = 0; at < region->size; at += region->size / 16)
            if (((const volatile uint8_t *)region->bytes)[at] != FABRIC_BLANK)
                return;
        fabric_step(fixture, deadline, "the first bytes of a transfer");
    }
}

struct fabric_end *fabric_end_in(struct fabric_side *side, struct ferry_domain *domain)
{
    struct fabric_end *end = &side->ends[side->end_count];

    FERRY_REQUIRE(side->trial, side->end_count < FABRIC_OBJECTS_MAX);
    end->side = side;
    FERRY_REQUIRE_EQUAL(
        side->trial, side->fabric->ops->qp_create(side->fabric, domain, FABRIC_DEPTH, &end->qp), 0);
    side->end_count++;
    return end;
}

struct fabric_end *fabric_end(struct fabric_side *side)
{
    return fabric_end_in(side, side->domains[0]);
}

int fabric_connect(struct fabric_end *end, const struct ferry_qp_address *peer, bool active)
{
    const struct fabric_fixture *fixture = end->side->fixture;
    const struct ferry_fabric_limits *near = &fixture->near.fabric->limits;
    const struct ferry_fabric_limits *far = &fixture->far.fabric->limits;
    const struct ferry_qp_path path = {
        .peer = *peer,
        .active = active,
        .mtu = ferry_min32(near->mtu, far->mtu),
        .reads = ferry_min32(ferry_min32(near->reads, far->reads), READS),
        .retries = fixture->retries,
        .rnr_retries = fixture->rnr_retries,
        .timeout_ns = 60 * FERRY_MILLISECOND,
        .rnr_delay_ns = FERRY_MILLISECOND,
    };

    return end->side->fabric->ops->qp_connect(end->side->fabric, end->qp, &path);
}

struct fabric_link fabric_join(struct fabric_end *near, struct fabric_end *far)
{
    const struct fabric_link link = {near, far};

    FERRY_REQUIRE_EQUAL(far->side->trial, fabric_connect(far, &near->qp->address, false), 0);
    FERRY_REQUIRE_EQUAL(near->side->trial, fabric_connect(near, &far->qp->address, true), 0);
    fabric_await(near->side, FERRY_FABRIC_QP_CONNECTED, near);
    fabric_await(far->side, FERRY_FABRIC_QP_CONNECTED, far);
    return link;
}

struct fabric_link fabric_link(struct fabric_fixture *fixture)
{
    struct fabric_end *near = fabric_end(&fixture->near);

    return fabric_join(near, fabric_end(&fixture->far));
}

void fabric_fail(struct fabric_end *end)
{
    end->failed = true;
    end->side->fabric->ops->qp_fail(end->side->fabric, end->qp);
}

void fabric_drain(struct fabric_end *end)
{
    fabric_fail(end);
    fabric_await(end->side, FERRY_FABRIC_QP_DRAINED, end);
}

/* Its number may come again, so what is logged under it goes too. */
void fabric_destroy(struct fabric_end *end)
{
    static const enum ferry_fabric_event_kind kinds[] = {
        FERRY_FABRIC_WORK_DONE, FERRY_FABRIC_IMMEDIATE, FERRY_FABRIC_QP_CONNECTED,
        FERRY_FABRIC_QP_BROKEN};
    struct ferry_fabric_event event;

    for (size_t i = 0; i < sizeof(kinds) / sizeof(kinds[0]); i++)
        while (fabric_take(end->side, kinds[i], end, &event))
            continue;
    end->side->fabric->ops->qp_destroy(end->side->fabric, end->qp);
    end->qp = NULL;
}

struct ferry_wr fabric_wr(enum ferry_wr_opcode opcode, uint64_t id,
                          const struct fabric_region *local, const struct fabric_region *remote,
                          uint32_t offset, uint32_t length)
{
    const struct ferry_wr wr = {
        .id = id,
        .buffer = local->bytes + offset,
        .memory = local->memory,
        .remote_address = remote->name.remote_base + offset,
        .remote_key = remote->name.remote_key,
        .length = length,
        .immediate = (uint32_t)id,
        .opcode = opcode,
        .flags = FERRY_WR_SIGNALLED,
    };

    return wr;
}

struct ferry_wr fabric_empty_wr(enum ferry_wr_opcode opcode, uint32_t id)
{
    const struct ferry_wr wr = {
        .id = id, .immediate = id, .opcode = opcode, .flags = FERRY_WR_SIGNALLED};

    return wr;
}

/* Returns how many a posting call took, having let time pass if it was none. */
static uint32_t count_taken(struct fabric_side *side, int result, uint32_t asked, uint64_t deadline)
{
    if (result == 0 || result == -EAGAIN) {
        fabric_step(side->fixture, deadline, "a post to be taken");
        return 0;
    }
    FERRY_REQUIRE(side->trial, result > 0 && (uint32_t)result <= asked);
    return (uint32_t)result;
}

int fabric_try_post(struct fabric_end *end, const struct ferry_wr *wrs, uint32_t count)
{
    struct ferry_fabric *fabric = end->side->fabric;
    const uint64_t deadline = fabric_deadline(end->side->fixture);

    for (uint32_t done = 0; done < count;) {
        const int result = fabric->ops->post(fabric, end->qp, wrs + done, count - done);

        if (result < 0 && result != -EAGAIN)
            return result;
        done += count_taken(end->side, result, count - done, deadline);
    }
    return 0;
}

void fabric_post_all(struct fabric_end *end, const struct ferry_wr *wrs, uint32_t count)
{
    FERRY_REQUIRE_EQUAL(end->side->trial, fabric_try_post(end, wrs, count), 0);
}

void fabric_post(struct fabric_end *end, struct ferry_wr wr)
{
    fabric_post_all(end, &wr, 1);
}

void fabric_post_receives(struct fabric_side *side, uint32_t count)
{
    const uint64_t deadline = fabric_deadline(side->fixture);

    while (count > 0)
        count -= count_taken(side, side->fabric->ops->post_receives(side->fabric, count), count,
                             deadline);
}

void fabric_require_working(struct fabric_link link)
{
    const struct fabric_region *source = fabric_fill(fabric_region(link.near->side, 100), 99);
    const struct fabric_region *target = fabric_region(link.far->side, 100);

    fabric_post(link.near, fabric_wr(FERRY_WR_WRITE, 99, source, target, 0, 100));
    fabric_await_success(link.near, 99);
    fabric_require_only(target, 0, source->bytes, 100);
}

uint32_t fabric_long_transfer(const struct fabric_fixture *fixture)
{
    const struct ferry_fabric *near = fixture->near.fabric;

    return ferry_min32(
        ferry_min32(near->limits.transfer_size, fixture->far.fabric->limits.transfer_size),
        strcmp(near->device, "tcp") == 0 ? PAST_SOCKET_BUFFERS : LONG_TRANSFER);
}
