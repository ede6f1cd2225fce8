/* The verbs that the adapter lacks. Each fails as on a device without it, and is named once. */
#include "frontends/verbs/context.h"

/* No argument is looked at. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, bugprone-macro-parentheses) */

#define GIVES_NULL(type, function, name, ...) \
    type *function(__VA_ARGS__)               \
    {                                         \
        ferry_verbs_unsupported(name, NULL);  \
        return NULL;                          \
    }
#define EXPORT_NULL(type, function, ...) \
    FERRY_EXPORT GIVES_NULL(type, function, #function, __VA_ARGS__)
#define OPERATION_NULL(type, function, ...) \
    static GIVES_NULL(type, function, "ibv_" #function, __VA_ARGS__)
#define EXPORT_ERRNO(function, ...)                      \
    FERRY_EXPORT int function(__VA_ARGS__)               \
    {                                                    \
        return ferry_verbs_unsupported(#function, NULL); \
    }
#define OPERATION_ERRNO(function, ...)                          \
    static int function(__VA_ARGS__)                            \
    {                                                           \
        return ferry_verbs_unsupported("ibv_" #function, NULL); \
    }
#define EXPORT_VOID(function, ...)                \
    FERRY_EXPORT void function(__VA_ARGS__)       \
    {                                             \
        ferry_verbs_unsupported(#function, NULL); \
    }

/* clang-format off */
EXPORT_ERRNO(ibv_attach_mcast, struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
EXPORT_ERRNO(ibv_detach_mcast, struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
EXPORT_ERRNO(ibv_query_ece, struct ibv_qp *qp, struct ibv_ece *ece)
EXPORT_ERRNO(ibv_set_ece, struct ibv_qp *qp, struct ibv_ece *ece)
EXPORT_ERRNO(ibv_resolve_eth_l2_from_gid, struct ibv_context *context, struct ibv_ah_attr *attr,
             uint8_t mac[ETHERNET_LL_SIZE], uint16_t *vlan)
EXPORT_NULL(struct ibv_context, ibv_import_device, int descriptor)
EXPORT_NULL(struct ibv_pd, ibv_import_pd, struct ibv_context *context, uint32_t handle)
EXPORT_NULL(struct ibv_mr, ibv_import_mr, struct ibv_pd *pd, uint32_t handle)
EXPORT_NULL(struct ibv_dm, ibv_import_dm, struct ibv_context *context, uint32_t handle)
EXPORT_NULL(struct ibv_mr, ibv_reg_dmabuf_mr, struct ibv_pd *pd, uint64_t offset, size_t length,
            uint64_t iova, int descriptor, int access)
EXPORT_VOID(ibv_unimport_pd, struct ibv_pd *pd)
EXPORT_VOID(ibv_unimport_mr, struct ibv_mr *mr)
EXPORT_VOID(ibv_unimport_dm, struct ibv_dm *dm)

OPERATION_NULL(struct ibv_mw, alloc_mw, struct ibv_pd *pd, enum ibv_mw_type type)
OPERATION_NULL(struct ibv_mr, alloc_null_mr, struct ibv_pd *pd)
OPERATION_NULL(struct ibv_dm, alloc_dm, struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
OPERATION_NULL(struct ibv_td, alloc_td, struct ibv_context *context, struct ibv_td_init_attr *attr)
OPERATION_NULL(struct ibv_pd, alloc_parent_domain, struct ibv_context *context,
               struct ibv_parent_domain_init_attr *attr)
OPERATION_NULL(struct ibv_counters, create_counters, struct ibv_context *context,
               struct ibv_counters_init_attr *attr)
OPERATION_NULL(struct ibv_flow, create_flow, struct ibv_qp *qp, struct ibv_flow_attr *attr)
OPERATION_NULL(struct ibv_flow_action, create_flow_action_esp, struct ibv_context *context,
               struct ibv_flow_action_esp_attr *attr)
OPERATION_NULL(struct ibv_wq, create_wq, struct ibv_context *context, struct ibv_wq_init_attr *attr)
OPERATION_NULL(struct ibv_rwq_ind_table, create_rwq_ind_table, struct ibv_context *context,
               struct ibv_rwq_ind_table_init_attr *attr)
OPERATION_NULL(struct ibv_qp, open_qp, struct ibv_context *context, struct ibv_qp_open_attr *attr)
OPERATION_NULL(struct ibv_srq, create_srq_ex, struct ibv_context *context,
               struct ibv_srq_init_attr_ex *attr)
OPERATION_NULL(struct ibv_xrcd, open_xrcd, struct ibv_context *context,
               struct ibv_xrcd_init_attr *attr)
OPERATION_ERRNO(advise_mr, struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                struct ibv_sge *pieces, uint32_t count)
OPERATION_ERRNO(get_srq_num, struct ibv_srq *srq, uint32_t *number)
OPERATION_ERRNO(modify_cq, struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
OPERATION_ERRNO(modify_qp_rate_limit, struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr)
OPERATION_ERRNO(query_rt_values, struct ibv_context *context, struct ibv_values_ex *values)
/* clang-format on */

FERRY_EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address,
                              size_t length, int access)
{
    ferry_verbs_unsupported(__func__, NULL);
    return IBV_REREG_MR_ERR_INPUT; /* The region is as it was. */
}
/* NOLINTEND(misc-unused-parameters, bugprone-macro-parentheses) */

void dropin_unsupported_operations(struct verbs_context *verbs)
{
    verbs->context.ops.alloc_mw = alloc_mw;
    verbs->alloc_null_mr = alloc_null_mr;
    verbs->alloc_dm = alloc_dm;
    verbs->alloc_td = alloc_td;
    verbs->alloc_parent_domain = alloc_parent_domain;
    verbs->create_counters = create_counters;
    verbs->ibv_create_flow = create_flow;
    verbs->create_flow_action_esp = create_flow_action_esp;
    verbs->create_wq = create_wq;
    verbs->create_rwq_ind_table = create_rwq_ind_table;
    verbs->open_qp = open_qp;
    verbs->create_srq_ex = create_srq_ex;
    verbs->open_xrcd = open_xrcd;
    verbs->advise_mr = advise_mr;
    verbs->get_srq_num = get_srq_num;
    verbs->modify_cq = modify_cq;
    verbs->modify_qp_rate_limit = modify_qp_rate_limit;
    verbs->query_rt_values = query_rt_values;
}
