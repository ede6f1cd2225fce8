#include "hca_bench.h"

struct ferry_sim_rig rig;
struct ferry_hca_profile profile;
struct program a, b;

static uint8_t *bytes_at(struct ferry_hca_user *user, uint64_t address, uint32_t length)
{
    struct program *program = FERRY_CONTAINER(user, struct program, user);

    return !program->unmapped && ferry_within(address - BASE, length, MEMORY)
               ? program->bytes + (address - BASE)
               : NULL;
}

static bool read_bytes(struct ferry_hca_user *user, uint64_t address, uint8_t *to, uint32_t length)
{
    const uint8_t *bytes = bytes_at(user, address, length);

    return bytes && memcpy(to, bytes, length);
}

static bool write_bytes(struct ferry_hca_user *user, uint64_t address, const uint8_t *from,
                        uint32_t length)
{
    uint8_t *bytes = bytes_at(user, address, length);

    return bytes && memcpy(bytes, from, length);
}

static void readable(struct ferry_hca_user *user, uint32_t channel, uint64_t cookie, bool is)
{
    (void)user;
    (void)channel;
    (void)cookie;
    (void)is;
}

void open_rig(uint64_t seed, const char *profile_name)
{
    ferry_sim_rig_init(&rig, seed, FERRY_SIM_UNIFORM);
    profile = *ferry_hca_profile_find(profile_name);
}

int try_call(struct program *program, struct ferry_hca_call arguments)
{
    return ferry_hca_call(program->context, &arguments);
}

struct ferry_hca_call call(struct program *program, struct ferry_hca_call arguments)
{
    assert_int_equal(ferry_hca_call(program->context, &arguments), 0);
    return arguments;
}

void open_program(struct program *program, uint32_t site)
{
    const uint32_t side = program == &b;
    const struct ferry_hca_setup setup = {
        &rig.machine, &rig.ports[side], &program->profile, side, site, 0};

    *program =
        (struct program){.user = {&rig.processes[side], read_bytes, write_bytes, readable, NULL, 0},
                         .profile = profile};
    program->hca = ferry_hca_create(&setup);
    program->context = ferry_hca_open(program->hca, &program->user);
    program->pd = call(program, (struct ferry_hca_call){.verb = FERRY_HCA_CREATE_PD}).handle;
    program->cq = call(program, (struct ferry_hca_call){.verb = FERRY_HCA_CREATE_CQ,
                                                        .with = {.queue = {4 * DEPTH, 0, 0}}})
                      .handle;

    const struct ferry_hca_call registered = call(
        program,
        (struct ferry_hca_call){.tag = BASE,
                                .verb = FERRY_HCA_CREATE_MR,
                                .handle = program->pd,
                                .with = {.registration = {BASE, MEMORY, BASE, ALL_RIGHTS, 0, 0}}});
    program->mr = registered.handle;
    program->region = registered.with.registration;
}

void create_qp(struct program *program, enum ferry_hca_qp_type type, uint32_t srq)
{
    struct ferry_hca_call made = {.verb = FERRY_HCA_CREATE_QP, .handle = program->pd};

    made.with.qp.setup = (struct ferry_hca_qp_setup){
        type, program->cq, program->cq, srq, DEPTH, DEPTH, 4, 4, 0, 0, 0};
    made = call(program, made);
    program->qp = made.handle;
    program->number = made.with.qp.setup.number;
}

struct ferry_hca_path path_to(const struct program *peer)
{
    const bool ethernet = peer->profile.habits & FERRY_HCA_ETHERNET;
    struct ferry_hca_call entry = {.verb = FERRY_HCA_QUERY_GID};
    struct ferry_hca_path path = {.dlid = peer == &a ? 1 : 2,
                                  .sgid_index = ethernet ? 3 : 0,
                                  .is_global = ethernet,
                                  .port_num = FERRY_HCA_PORT};

    entry.with.entry.index = path.sgid_index;
    assert_int_equal(ferry_hca_call(peer->context, &entry), 0);
    memcpy(path.dgid, entry.with.entry.gid, sizeof(path.dgid));
    return path;
}

struct ferry_hca_qp_attributes attributes_for(const struct program *peer)
{
    return (struct ferry_hca_qp_attributes){.path_mtu = 3,
                                            .qkey = QKEY,
                                            .dest_qp_num = peer->number,
                                            .qp_access_flags = ALL_RIGHTS,
                                            .path = path_to(peer),
                                            .max_rd_atomic = 4,
                                            .max_dest_rd_atomic = 4,
                                            .min_rnr_timer = 1,
                                            .port_num = FERRY_HCA_PORT,
                                            .timeout = 5,
                                            .retry_cnt = 2,
                                            .rnr_retry = 2};
}

int modify(struct program *program, struct ferry_hca_qp_attributes attributes, uint32_t state,
           uint32_t mask)
{
    struct ferry_hca_call change = {.verb = FERRY_HCA_MODIFY_QP, .handle = program->qp};

    attributes.qp_state = state;
    attributes.mask = FERRY_HCA_QP_STATE | mask;
    change.with.qp.attributes = attributes;
    return try_call(program, change);
}

void make_ready(struct program *program, enum ferry_hca_qp_type type,
                struct ferry_hca_qp_attributes attributes)
{
    static const uint32_t masks[][3] = {
        {FERRY_HCA_QP_PKEY_INDEX | FERRY_HCA_QP_PORT | FERRY_HCA_QP_ACCESS_FLAGS,
         FERRY_HCA_QP_AV | FERRY_HCA_QP_PATH_MTU | FERRY_HCA_QP_DEST_QPN | FERRY_HCA_QP_RQ_PSN |
             FERRY_HCA_QP_MAX_DEST_RD_ATOMIC | FERRY_HCA_QP_MIN_RNR_TIMER,
         FERRY_HCA_QP_TIMEOUT | FERRY_HCA_QP_RETRY_CNT | FERRY_HCA_QP_RNR_RETRY |
             FERRY_HCA_QP_SQ_PSN | FERRY_HCA_QP_MAX_QP_RD_ATOMIC},
        {FERRY_HCA_QP_PKEY_INDEX | FERRY_HCA_QP_PORT | FERRY_HCA_QP_QKEY, 0, FERRY_HCA_QP_SQ_PSN},
    };

    for (uint32_t step = 0; step < 3; step++)
        assert_int_equal(
            modify(program, attributes, FERRY_HCA_INIT + step, masks[type == FERRY_HCA_UD][step]),
            0);
}

void connect_programs(enum ferry_hca_qp_type type)
{
    create_qp(&a, type, 0);
    create_qp(&b, type, 0);
    make_ready(&a, type, attributes_for(&b));
    make_ready(&b, type, attributes_for(&a));
}

void pass_time(uint64_t ns)
{
    ferry_sim_scheduler_run(&rig.machine.scheduler, ferry_sim_now(&rig.machine) + ns);
}
