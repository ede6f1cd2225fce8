/* Sources: rdma-core's providers/, Linux's drivers/infiniband/, and published output of
 * `ibv_devinfo -v` for the limits that firmware sets. A value with no source is a plausible one.
 * max_qp stops short of 2^18, and max_sge at 32, where the adapter's own tables end. */
#include "sim/device/hca/profile.h"

#include <stddef.h>
#include <strings.h>

#define MELLANOX 0x02c9
#define GIB (UINT32_C(1) << 30)

/* mlx4_modify_qp and mlx5_modify_qp clean the completion queues on a reset, as destroying does
 * (providers/mlx4/verbs.c, providers/mlx5/verbs.c). mlx4_ib_modify_qp takes the current state from
 * its own record unless it is given one (hw/mlx4/qp.c). The specification has a program
 * wait for the last receive of a queue pair in the error state. */
#define MELLANOX_HABITS                                                      \
    (FERRY_HCA_ROUNDS_UP | FERRY_HCA_FLUSHES_LATE | FERRY_HCA_RESET_PURGES | \
     FERRY_HCA_NEEDS_CUR_STATE)

/* ibv_devinfo of Connect-IB and ConnectX-5. */
#define MLX5_LIMITS                                                                       \
    {                                                                                     \
        .max_qp = 131072, .max_qp_wr = 32768, .max_sge = 30, .max_cq = 16777216,          \
        .max_cqe = 4194303, .max_mr = 16777216, .max_pd = 16777216, .max_ah = 2147483647, \
        .max_srq = 8388608, .max_srq_wr = 32767, .max_srq_sge = 31, .max_qp_rd_atom = 16, \
        .max_qp_init_rd_atom = 16,                                                        \
    }

const struct ferry_hca_profile ferry_hca_profiles[FERRY_HCA_PROFILE_COUNT] = {
    {
        .name = "strict",
        .summary = "InfiniBand, with every habit that verbs allows and no queue larger than asked",
        .limits = {.max_qp = 131072,
                   .max_qp_wr = 16384,
                   .max_sge = 16,
                   .max_cq = 65536,
                   .max_cqe = 4194303,
                   .max_mr = 524288,
                   .max_pd = 32768,
                   .max_ah = 1048576,
                   .max_srq = 65536,
                   .max_srq_wr = 32767,
                   .max_srq_sge = 16,
                   .max_qp_rd_atom = 16,
                   .max_qp_init_rd_atom = 16},
        .max_inline = 512,
        .max_message = GIB,
        .mtu = 4096,
        .habits = FERRY_HCA_FLUSHES_LATE | FERRY_HCA_RESET_PURGES | FERRY_HCA_NEEDS_CUR_STATE |
                  FERRY_HCA_REUSES_NUMBERS | FERRY_HCA_SPARSE_NUMBERS | FERRY_HCA_DISTINCT_KEYS,
    },
    {
        .name = "mlx4",
        .summary = "Mellanox ConnectX-3 on InfiniBand",
        .vendor = MELLANOX,
        .part = 4099,
        /* ibv_devinfo of a ConnectX-3 with firmware 2.33. */
        .limits = {.max_qp = 131000,
                   .max_qp_wr = 16351,
                   .max_sge = 32,
                   .max_cq = 65408,
                   .max_cqe = 4194303,
                   .max_mr = 524032,
                   .max_pd = 32764,
                   .max_ah = 2147483647,
                   .max_srq = 65472,
                   .max_srq_wr = 16383,
                   .max_srq_sge = 31,
                   .max_qp_rd_atom = 16,
                   .max_qp_init_rd_atom = 128},
        .max_inline = 912, /* create_qp_ex refuses over 1024, and headers share that room. */
        .max_message = GIB,
        .mtu = 4096,
        .habits = MELLANOX_HABITS,
    },
    {
        .name = "mlx5",
        .summary = "Mellanox ConnectX-5 on InfiniBand, without mlx5dv",
        .vendor = MELLANOX,
        .part = 4119,
        .limits = MLX5_LIMITS,
        .max_inline = 828,
        .max_message = GIB,
        .mtu = 4096,
        /* mlx5_calc_sq_size counts blocks (providers/mlx5/verbs.c). */
        .habits = MELLANOX_HABITS | FERRY_HCA_COUNTS_BLOCKS | FERRY_HCA_REUSES_NUMBERS,
    },
    {
        .name = "qib",
        .summary = "Intel True Scale on InfiniBand: no inline data",
        .vendor = 0x1175,
        .part = 0x7322,
        /* The module parameters of hw/qib/qib_verbs.c. */
        .limits = {.max_qp = 16384,
                   .max_qp_wr = 0x3fff,
                   .max_sge = 32,
                   .max_cq = 0x1ffff,
                   .max_cqe = 0x2ffff,
                   .max_mr = 65536,
                   .max_pd = 0xffff,
                   .max_ah = 0xffff,
                   .max_srq = 1024,
                   .max_srq_wr = 0x1ffff,
                   .max_srq_sge = 32,
                   .max_qp_rd_atom = 16,
                   .max_qp_init_rd_atom = 255},
        .max_inline = 0, /* rvt_create_qp writes back 0, and succeeds (sw/rdmavt/qp.c). */
        .max_message = 2 * GIB,
        .mtu = 2048,
        .habits = FERRY_HCA_GRANTS_LESS_INLINE,
    },
    {
        .name = "roce",
        .summary = "Mellanox ConnectX-5 on Ethernet with frames of 1500 bytes, without mlx5dv",
        .vendor = MELLANOX,
        .part = 4119,
        .limits = MLX5_LIMITS,
        .max_inline = 828,
        .max_message = GIB,
        .mtu = 1024,
        /* rdma_addr_find_l2_eth_by_grh waits 1 s for a neighbour (core/addr.c). */
        .habits = MELLANOX_HABITS | FERRY_HCA_COUNTS_BLOCKS | FERRY_HCA_REUSES_NUMBERS |
                  FERRY_HCA_ETHERNET,
    },
};

const struct ferry_hca_profile *ferry_hca_profile_find(const char *name)
{
    for (unsigned i = 0; i < FERRY_HCA_PROFILE_COUNT; i++) {
        if (strcasecmp(name, ferry_hca_profiles[i].name) == 0)
            return &ferry_hca_profiles[i];
    }
    return NULL;
}
