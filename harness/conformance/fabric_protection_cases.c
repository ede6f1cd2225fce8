/* Keys, bounds, rights, domains and deregistration. */
#include <string.h>

#include "harness/conformance/fabric_fixture.h"

enum {
    SIZE = 256
};

/* A request to spoil, with a region that holds a pattern at its source and a blank one. */
struct attempt {
    struct fabric_region *local;
    struct fabric_region *remote;
    struct ferry_wr wr;
};

static struct attempt prepare(struct ferry_trial *trial, enum ferry_wr_opcode opcode,
                              unsigned domain, uint32_t access)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct attempt attempt;

    attempt.local = fabric_region(&fixture->near, SIZE);
    attempt.remote = fabric_region_in(&fixture->far, fixture->far.domains[domain], SIZE, access);
    fabric_fill(opcode == FERRY_WR_READ ? attempt.remote : attempt.local, 1);
    attempt.wr = fabric_wr(opcode, 1, attempt.local, attempt.remote, 0, SIZE);
    return attempt;
}

/* It must fail, move no byte, flush what follows it, and leave other connections alone. */
static void require_refusal(struct ferry_trial *trial, const struct attempt *attempt)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const struct fabric_link bystander = fabric_link(fixture);
    const struct fabric_region *innocent = fabric_region(&fixture->far, SIZE);
    const struct fabric_region *source = fabric_fill(fabric_region(&fixture->near, SIZE), 2);
    const struct ferry_wr wrs[] = {attempt->wr,
                                   fabric_wr(FERRY_WR_WRITE, 2, source, innocent, 0, SIZE)};
    enum ferry_fabric_status status;

    fabric_expect_misuse(fixture);
    fabric_post_all(link.near, wrs, 2);
    status = fabric_await_work(link.near, 1);
    FERRY_REQUIRE(trial,
                  status == FERRY_FABRIC_REMOTE_ACCESS || status == FERRY_FABRIC_UNREACHABLE);
    FERRY_REQUIRE_EQUAL(trial, fabric_await_work(link.near, 2), FERRY_FABRIC_FLUSHED);
    fabric_drain(link.near);
    fabric_drain(link.far);
    /* A write may overtake a read, even one that is then refused. */
    if (attempt->wr.opcode == FERRY_WR_READ) {
        fabric_require_blank(attempt->local);
    } else {
        fabric_require_blank(attempt->remote);
        fabric_require_blank(innocent);
    }
    fabric_require_working(bystander);
}

static const enum ferry_wr_opcode directions[] = {FERRY_WR_WRITE, FERRY_WR_READ};

static void a_wrong_key_is_refused(struct ferry_trial *trial)
{
    for (unsigned i = 0; i < 2; i++) {
        struct attempt attempt = prepare(trial, directions[i], 0, FABRIC_ALL_RIGHTS);

        attempt.wr.remote_key ^= 0x5a5a5a;
        require_refusal(trial, &attempt);
    }
}

static void a_range_one_byte_outside_its_region_is_refused(struct ferry_trial *trial)
{
    for (unsigned i = 0; i < 4; i++) {
        struct attempt attempt = prepare(trial, directions[i % 2], 0, FABRIC_ALL_RIGHTS);

        attempt.wr.remote_address += i < 2 ? 1 : UINT64_MAX;
        require_refusal(trial, &attempt);
    }
}

static void a_missing_right_is_refused(struct ferry_trial *trial)
{
    const struct attempt write =
        prepare(trial, FERRY_WR_WRITE, 0, FERRY_MEMORY_LOCAL_WRITE | FERRY_MEMORY_REMOTE_READ);
    const struct attempt read =
        prepare(trial, FERRY_WR_READ, 0, FERRY_MEMORY_LOCAL_WRITE | FERRY_MEMORY_REMOTE_WRITE);

    require_refusal(trial, &write);
    require_refusal(trial, &read);
}

static void a_key_of_another_domain_is_refused(struct ferry_trial *trial)
{
    for (unsigned i = 0; i < 2; i++) {
        const struct attempt attempt = prepare(trial, directions[i], 1, FABRIC_ALL_RIGHTS);

        require_refusal(trial, &attempt);
    }
}

static void a_deregistered_key_is_refused(struct ferry_trial *trial)
{
    for (unsigned i = 0; i < 2; i++) {
        const struct attempt attempt = prepare(trial, directions[i], 0, FABRIC_ALL_RIGHTS);

        fabric_deregister(attempt.remote);
        require_refusal(trial, &attempt);
    }
}

static void the_least_rights_suffice(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    struct fabric_side *near = &fixture->near;
    struct fabric_side *far = &fixture->far;
    struct fabric_end *active = fabric_end_in(near, near->domains[1]);
    const struct fabric_link link = fabric_join(active, fabric_end_in(far, far->domains[1]));
    const struct fabric_region *source =
        fabric_fill(fabric_region_in(near, near->domains[1], SIZE, 0), 1);
    const struct fabric_region *target = fabric_region_in(
        far, far->domains[1], SIZE, FERRY_MEMORY_LOCAL_WRITE | FERRY_MEMORY_REMOTE_WRITE);
    const struct fabric_region *readable =
        fabric_fill(fabric_region_in(far, far->domains[1], SIZE, FERRY_MEMORY_REMOTE_READ), 2);
    const struct fabric_region *buffer =
        fabric_region_in(near, near->domains[1], SIZE, FERRY_MEMORY_LOCAL_WRITE);

    fabric_post(link.near, fabric_wr(FERRY_WR_WRITE, 1, source, target, 0, SIZE));
    fabric_post(link.near, fabric_wr(FERRY_WR_READ, 2, buffer, readable, 0, SIZE));
    fabric_await_success(link.near, 1);
    fabric_await_success(link.near, 2);
    fabric_require_only(target, 0, source->bytes, SIZE);
    fabric_require_only(buffer, 0, readable->bytes, SIZE);
}

static void memory_that_outlives_queue_pairs_mixes_with_other_memory(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    struct attempt attempts[8];
    struct ferry_wr wrs[8];

    for (uint32_t id = 0; id < 8; id++) {
        attempts[id] = prepare(trial, directions[id / 4], 0,
                               FABRIC_ALL_RIGHTS | (id % 4 == 2 ? FERRY_MEMORY_OUTLIVES_QPS : 0));
        wrs[id] = attempts[id].wr;
        wrs[id].id = id;
    }
    fabric_post_all(link.near, wrs, 8);
    for (uint32_t id = 0; id < 8; id++) {
        fabric_await_success(link.near, id);
        fabric_require_only(attempts[id].remote, 0, attempts[id].local->bytes, SIZE);
        if (id % 4 != 2)
            fabric_deregister(attempts[id].remote);
    }
    fabric_require_working(link);
}

static void an_unsignalled_failure_does_not_go_unnoticed(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    struct attempt attempt = prepare(trial, FERRY_WR_WRITE, 0, FABRIC_ALL_RIGHTS);
    const uint64_t deadline = fabric_deadline(fixture);
    struct ferry_fabric_event event;

    attempt.wr.remote_key ^= 0x5a5a5a;
    attempt.wr.flags = 0;
    fabric_expect_misuse(fixture);
    fabric_post(link.near, attempt.wr);
    while (!fabric_take(&fixture->near, FERRY_FABRIC_WORK_DONE, link.near, &event) &&
           !fabric_take(&fixture->near, FERRY_FABRIC_QP_BROKEN, link.near, &event))
        fabric_step(fixture, deadline, "a failed completion or QP_BROKEN");
    FERRY_REQUIRE(trial, event.kind == FERRY_FABRIC_QP_BROKEN || event.status != FERRY_FABRIC_OK);
}

static void deregistration_stops_a_write_that_has_begun(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const struct fabric_link bystander = fabric_link(fixture);
    const uint32_t size = fabric_long_transfer(fixture);
    const struct fabric_region *source = fabric_fill(fabric_region(&fixture->near, size), 1);
    struct fabric_region *target = fabric_region(&fixture->far, size);

    fabric_expect_misuse(fixture);
    fabric_post(link.near, fabric_wr(FERRY_WR_WRITE, 1, source, target, 0, size));
    fabric_await_first_bytes(target);
    fabric_deregister(target);
    fabric_blank(target);
    fabric_await_work(link.near, 1);
    fabric_require_blank(target);
    fabric_require_working(bystander);
}

static void deregistration_stops_a_read_that_has_begun(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const uint32_t size = fabric_long_transfer(fixture);
    struct fabric_region *source = fabric_fill(fabric_region(&fixture->far, size), 1);
    const struct fabric_region *buffer = fabric_region(&fixture->near, size);

    fabric_expect_misuse(fixture);
    fabric_post(link.near, fabric_wr(FERRY_WR_READ, 1, buffer, source, 0, size));
    fabric_await_first_bytes(buffer);
    fabric_deregister(source);
    memset(source->bytes, FABRIC_POISON, size);
    fabric_await_work(link.near, 1);
    FERRY_REQUIRE(trial, memchr(buffer->bytes, FABRIC_POISON, size) == NULL);
}

static void deregistration_spares_transfers_to_other_regions(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const uint32_t size = fabric_long_transfer(fixture);
    struct fabric_region *local = fabric_region(&fixture->near, size);
    struct fabric_region *remote = fabric_region(&fixture->far, size);

    for (unsigned i = 0; i < 2; i++) {
        const struct attempt finished = prepare(trial, directions[i], 0, FABRIC_ALL_RIGHTS);
        struct fabric_region *source = directions[i] == FERRY_WR_READ ? remote : local;
        struct fabric_region *target = directions[i] == FERRY_WR_READ ? local : remote;

        fabric_fill(source, i);
        fabric_blank(target);
        fabric_post(link.near, finished.wr);
        fabric_post(link.near, fabric_wr(directions[i], 2, local, remote, 0, size));
        fabric_await_success(link.near, 1);
        fabric_deregister(finished.remote);
        fabric_await_success(link.near, 2);
        fabric_require_only(target, 0, source->bytes, size);
    }
    fabric_deregister(remote);
    fabric_require_working(link);
    fabric_require_silence(&fixture->far);
}

/* Whatever the reader may send to say that it has finished is behind a long write. */
static void deregistration_after_a_read_spares_its_queue_pair(struct ferry_trial *trial)
{
    struct fabric_fixture *fixture = fabric_fixture_of(trial);
    const struct fabric_link link = fabric_link(fixture);
    const uint32_t size = fabric_long_transfer(fixture);
    const struct fabric_region *source = fabric_fill(fabric_region(&fixture->near, size), 1);
    const struct fabric_region *target = fabric_region(&fixture->far, size);
    const struct attempt finished = prepare(trial, FERRY_WR_READ, 0, FABRIC_ALL_RIGHTS);

    fabric_post(link.near, finished.wr);
    for (uint32_t id = 2; id <= 4; id++)
        fabric_post(link.near, fabric_wr(FERRY_WR_WRITE, id, source, target, 0, size));
    fabric_await_success(link.near, 1);
    fabric_deregister(finished.remote);
    for (uint32_t id = 2; id <= 4; id++)
        fabric_await_success(link.near, id);
    fabric_require_only(target, 0, source->bytes, size);
}

const struct ferry_case ferry_fabric_protection_cases[] = {
    FERRY_CASE(a_wrong_key_is_refused),
    FERRY_CASE(a_range_one_byte_outside_its_region_is_refused),
    FERRY_CASE(a_missing_right_is_refused),
    FERRY_CASE(a_key_of_another_domain_is_refused),
    FERRY_CASE(a_deregistered_key_is_refused),
    FERRY_CASE(the_least_rights_suffice),
    FERRY_CASE(memory_that_outlives_queue_pairs_mixes_with_other_memory),
    FERRY_CASE(an_unsignalled_failure_does_not_go_unnoticed),
    FERRY_CASE(deregistration_stops_a_write_that_has_begun),
    FERRY_CASE(deregistration_stops_a_read_that_has_begun),
    FERRY_CASE(deregistration_spares_transfers_to_other_regions),
    FERRY_CASE(deregistration_after_a_read_spares_its_queue_pair),
    {NULL, NULL},
};
