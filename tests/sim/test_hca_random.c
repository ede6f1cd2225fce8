/* A program may say anything to the adapter, in any order. The adapter must neither crash nor stay
 * busy for ever, and must complete each signalled request at most once. */
#include "hca_bench.h"

enum {
    SEEDS = 300,
    STEPS = 400,
    KNOWN = 16,
};

static struct ferry_random generator;
static struct side {
    struct program *program;
    uint32_t handles[KNOWN]; /* Some are of objects that are gone. */
    uint32_t ah;
    uint32_t srq;
} sides[] = {{.program = &a}, {.program = &b}};
static bool completed[STEPS];
static uint64_t statuses; /* A bit for each that was seen. */

static uint32_t below(uint32_t bound)
{
    return ferry_random_below(&generator, bound);
}

static uint32_t mostly(uint32_t value)
{
    if (below(40))
        return value;
    return below(2) ? value + below(9) : (uint32_t)ferry_random_next(&generator) >> below(32);
}

static uint32_t handle_of(struct side *side, uint32_t usual)
{
    return below(12) ? mostly(usual) : side->handles[below(KNOWN)];
}

static uint32_t draw_pieces(const struct program *program, struct ferry_hca_piece *pieces,
                            uint32_t most)
{
    const uint32_t count = mostly(below(4) ? 1 : below(4));

    for (uint32_t i = 0; i < FERRY_HCA_PIECES_MAX; i++)
        pieces[i] = (struct ferry_hca_piece){mostly(BASE + below(MEMORY / 2)),
                                             mostly(below(4) ? most : below(most + 1)),
                                             mostly(program->region.local_key)};
    return count;
}

static void post_send(struct side *side, const struct program *peer, uint32_t step)
{
    struct ferry_hca_piece pieces[FERRY_HCA_PIECES_MAX];
    const uint32_t opcode = mostly(side->ah ? FERRY_HCA_SEND : below(FERRY_HCA_FETCH_ADD + 1));
    const struct ferry_hca_send send = {
        .id = step,
        .remote_address = mostly(BASE + 8 * below(MEMORY / 16)),
        .opcode = opcode,
        .flags = mostly(below(FERRY_HCA_INLINE) | below(4) << 16),
        .remote_key = mostly(peer->region.remote_key),
        .address_handle = handle_of(side, side->ah),
        .remote_qp = mostly(peer->number),
        .remote_qkey = mostly(QKEY),
        .piece_count = draw_pieces(side->program, pieces, opcode > FERRY_HCA_READ ? 8 : 300),
        .inline_length = mostly(0),
    };

    (void)ferry_hca_post_send(side->program->context, handle_of(side, side->program->qp), &send,
                              pieces, side->program->bytes);
}

static void post_receive(struct side *side, uint32_t step)
{
    struct ferry_hca_piece pieces[FERRY_HCA_PIECES_MAX];
    const struct ferry_hca_receive receive = {0, step, draw_pieces(side->program, pieces, 1000)};

    (void)ferry_hca_post_receive(side->program->context,
                                 handle_of(side, side->srq ? side->srq : side->program->qp),
                                 &receive, pieces);
}

static void poll_some(struct side *side)
{
    struct ferry_hca_completion completions[8];
    const int count = ferry_hca_poll(side->program->context, handle_of(side, side->program->cq), 0,
                                     completions, below(9));

    for (int i = 0; i < count; i++) {
        assert_true(completions[i].id < STEPS && !completed[completions[i].id]);
        completed[completions[i].id] = true;
        statuses |= UINT64_C(1) << completions[i].status;
    }
}

static void any_call(struct side *side)
{
    const struct program *program = side->program;
    struct ferry_hca_call drawn = {.verb = below(FERRY_HCA_VERB_COUNT + 1),
                                   .handle = side->handles[below(KNOWN)]};
    uint32_t words[sizeof(drawn.with) / sizeof(uint32_t)];

    for (size_t i = 0; i < sizeof(words) / sizeof(words[0]); i++)
        words[i] = mostly(below(8));
    memcpy(&drawn.with, words, sizeof(words));
    if (drawn.verb == FERRY_HCA_MODIFY_QP)
        drawn.with.qp.attributes.mask = mostly(FERRY_HCA_QP_STATE);
    if (drawn.verb == FERRY_HCA_CREATE_QP)
        drawn.with.qp.setup.send_cq = drawn.with.qp.setup.receive_cq = program->cq;
    if (ferry_hca_call(program->context, &drawn) == 0)
        side->handles[below(KNOWN)] = drawn.handle;
}

static void open_side(struct side *side, enum ferry_hca_qp_type type)
{
    struct program *program = side->program;
    struct ferry_hca_call queue = {.verb = FERRY_HCA_CREATE_SRQ, .with = {.queue = {DEPTH, 4, 0}}};

    open_program(program, 0);
    queue.handle = program->pd;
    side->srq = below(2) ? call(program, queue).handle : 0;
    create_qp(program, type, side->srq);

    const uint32_t handles[] = {program->pd, program->cq, program->mr, program->qp, side->srq};
    for (int i = 0; i < KNOWN; i++)
        side->handles[i] = handles[i % 5];
}

static void connect_side(struct side *side, const struct program *peer, enum ferry_hca_qp_type type)
{
    struct ferry_hca_call handle = {.verb = FERRY_HCA_CREATE_AH, .handle = side->program->pd};

    make_ready(side->program, type, attributes_for(peer));
    handle.with.path = path_to(peer);
    side->ah = type == FERRY_HCA_UD ? call(side->program, handle).handle : 0;
}

static void run(uint32_t seed)
{
    const enum ferry_hca_qp_type type = seed % 4 ? FERRY_HCA_RC : FERRY_HCA_UD;
    const bool to_self = seed % 7 == 0;

    generator.state = seed;
    memset(completed, 0, sizeof(completed));
    open_rig(seed, ferry_hca_profiles[seed % FERRY_HCA_PROFILE_COUNT].name);
    rig.machine.odds.policy = (enum ferry_sim_policy)below(4);
    rig.machine.odds.loss = rig.machine.odds.duplicate = rig.machine.odds.refusal = 50000;
    profile.habits |= below(4) * FERRY_HCA_TAIL_FIRST;
    open_side(&sides[0], type);
    open_side(&sides[1], type);
    connect_side(&sides[0], to_self ? &a : &b, type);
    connect_side(&sides[1], to_self ? &b : &a, type);
    for (uint32_t step = 0; step < STEPS; step++) {
        struct side *side = &sides[below(2)];
        const uint32_t choice = below(400);

        if (choice < 90)
            post_send(side, (side->program == &a) == to_self ? &a : &b, step);
        else if (choice < 190)
            post_receive(side, step);
        else if (choice < 290 && seed % 9)
            poll_some(side);
        else if (choice < 380)
            pass_time(below(20000));
        else if (choice < 398)
            any_call(side);
        else if (below(4))
            (void)ferry_hca_cut(side->program->hca, side->program->number, below(2));
        else if (below(2))
            side->program->unmapped = true;
        else
            ferry_hca_lose(side->program->hca);
    }
    ferry_hca_close(a.context, seed % 2);
    for (int steps = 0; ferry_sim_scheduler_step(&rig.machine.scheduler); steps++)
        assert_true(steps < 100 * STEPS);
    poll_some(&sides[1]);
    ferry_hca_close(b.context, false);
    ferry_sim_rig_close(&rig, NULL);
}

static void test_any_calls_in_any_order(void **state)
{
    static const enum ferry_hca_status expected[] = {
        FERRY_HCA_SUCCESS,          FERRY_HCA_LOCAL_LENGTH,     FERRY_HCA_LOCAL_PROTECTION,
        FERRY_HCA_FLUSHED,          FERRY_HCA_REMOTE_INVALID,   FERRY_HCA_REMOTE_ACCESS,
        FERRY_HCA_REMOTE_OPERATION, FERRY_HCA_RETRIES_EXCEEDED, FERRY_HCA_RNR_RETRIES_EXCEEDED};

    (void)state;
    for (uint32_t seed = 1; seed <= SEEDS; seed++)
        run(seed);
    for (size_t i = 0; i < sizeof(expected) / sizeof(expected[0]); i++)
        assert_true(statuses >> expected[i] & 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_any_calls_in_any_order)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
