/* Two programs on simulated adapters, driven through the verbs interface by hand. Their memory is
 * reached through hooks, at addresses that are not this process's. */
#ifndef FERRY_TESTS_SIM_HCA_BENCH_H
#define FERRY_TESTS_SIM_HCA_BENCH_H

#include "../check.h"
#include "sim/rig/rig.h"
#include "util/bytes.h"

enum {
    BASE = 0x100000, /* The address of a program's first byte. */
    MEMORY = 4096,
    DEPTH = 16,
    QKEY = 7,
    ALL_RIGHTS = 15,
};

extern struct ferry_sim_rig rig;
extern struct ferry_hca_profile profile; /* Of the programs that are opened next. */

extern struct program {
    struct ferry_hca_user user;
    struct ferry_hca_profile profile;
    struct ferry_hca *hca;
    struct ferry_hca_context *context;
    uint32_t pd;
    uint32_t cq;
    struct ferry_hca_registration region;
    uint32_t mr;
    uint32_t qp;
    uint32_t number;
    bool unmapped;
    uint8_t bytes[MEMORY];
} a, b;

void open_rig(uint64_t seed, const char *profile_name);
void open_program(struct program *program, uint32_t site);
/* The call must succeed. */
struct ferry_hca_call call(struct program *program, struct ferry_hca_call arguments);
int try_call(struct program *program, struct ferry_hca_call arguments);

/* Makes `program->qp`. `srq` may be 0. */
void create_qp(struct program *program, enum ferry_hca_qp_type type, uint32_t srq);
struct ferry_hca_path path_to(const struct program *peer);
/* All that `program->qp` needs to reach `peer->qp`. */
struct ferry_hca_qp_attributes attributes_for(const struct program *peer);
int modify(struct program *program, struct ferry_hca_qp_attributes attributes, uint32_t state,
           uint32_t mask);
void make_ready(struct program *program, enum ferry_hca_qp_type type,
                struct ferry_hca_qp_attributes attributes);
/* Gives `a` and `b` a queue pair each, ready to send to the other. */
void connect_programs(enum ferry_hca_qp_type type);
void pass_time(uint64_t ns);

#endif
