/* What libibverbs exports for its providers. libmlx5 and libefa import these, and perftest and
 * libfabric cannot load without them; but no device is ever theirs, so they are not called. */
#include "frontends/verbs/call.h"

FERRY_EXPORT bool verbs_allow_disassociate_destroy;

/* A provider calls these as it loads, and as it finds that a device is not its own. */
#define DOES_NOTHING(function)        \
    FERRY_EXPORT void function(void); \
    void function(void)               \
    {                                 \
    }

DOES_NOTHING(verbs_register_driver_34)
DOES_NOTHING(__verbs_log)

#define REFUSES(function)                                \
    FERRY_EXPORT int function(void);                     \
    int function(void)                                   \
    {                                                    \
        return ferry_verbs_unsupported(#function, NULL); \
    }

#define GIVES_NULL(function)                      \
    FERRY_EXPORT void *function(void);            \
    void *function(void)                          \
    {                                             \
        ferry_verbs_unsupported(#function, NULL); \
        return NULL;                              \
    }

GIVES_NULL(_verbs_init_and_alloc_context)
GIVES_NULL(verbs_open_device)
REFUSES(__ioctl_final_num_attrs)
REFUSES(execute_ioctl)
REFUSES(ibv_cmd_advise_mr)
REFUSES(ibv_cmd_alloc_dm)
REFUSES(ibv_cmd_alloc_mw)
REFUSES(ibv_cmd_alloc_pd)
REFUSES(ibv_cmd_attach_mcast)
REFUSES(ibv_cmd_close_xrcd)
REFUSES(ibv_cmd_create_ah)
REFUSES(ibv_cmd_create_counters)
REFUSES(ibv_cmd_create_cq)
REFUSES(ibv_cmd_create_cq_ex)
REFUSES(ibv_cmd_create_flow)
REFUSES(ibv_cmd_create_flow_action_esp)
REFUSES(ibv_cmd_create_qp)
REFUSES(ibv_cmd_create_qp_ex)
REFUSES(ibv_cmd_create_qp_ex2)
REFUSES(ibv_cmd_create_rwq_ind_table)
REFUSES(ibv_cmd_create_srq)
REFUSES(ibv_cmd_create_srq_ex)
REFUSES(ibv_cmd_create_wq)
REFUSES(ibv_cmd_dealloc_mw)
REFUSES(ibv_cmd_dealloc_pd)
REFUSES(ibv_cmd_dereg_mr)
REFUSES(ibv_cmd_destroy_ah)
REFUSES(ibv_cmd_destroy_counters)
REFUSES(ibv_cmd_destroy_cq)
REFUSES(ibv_cmd_destroy_flow)
REFUSES(ibv_cmd_destroy_flow_action)
REFUSES(ibv_cmd_destroy_qp)
REFUSES(ibv_cmd_destroy_rwq_ind_table)
REFUSES(ibv_cmd_destroy_srq)
REFUSES(ibv_cmd_destroy_wq)
REFUSES(ibv_cmd_detach_mcast)
REFUSES(ibv_cmd_free_dm)
REFUSES(ibv_cmd_get_context)
REFUSES(ibv_cmd_modify_cq)
REFUSES(ibv_cmd_modify_flow_action_esp)
REFUSES(ibv_cmd_modify_qp)
REFUSES(ibv_cmd_modify_qp_ex)
REFUSES(ibv_cmd_modify_srq)
REFUSES(ibv_cmd_modify_wq)
REFUSES(ibv_cmd_open_qp)
REFUSES(ibv_cmd_open_xrcd)
REFUSES(ibv_cmd_poll_cq)
REFUSES(ibv_cmd_post_recv)
REFUSES(ibv_cmd_post_send)
REFUSES(ibv_cmd_post_srq_recv)
REFUSES(ibv_cmd_query_context)
REFUSES(ibv_cmd_query_device_any)
REFUSES(ibv_cmd_query_mr)
REFUSES(ibv_cmd_query_port)
REFUSES(ibv_cmd_query_qp)
REFUSES(ibv_cmd_query_srq)
REFUSES(ibv_cmd_read_counters)
REFUSES(ibv_cmd_reg_dm_mr)
REFUSES(ibv_cmd_reg_dmabuf_mr)
REFUSES(ibv_cmd_reg_mr)
REFUSES(ibv_cmd_req_notify_cq)
REFUSES(ibv_cmd_rereg_mr)
REFUSES(ibv_cmd_resize_cq)
REFUSES(ibv_read_ibdev_sysfs_file)
REFUSES(verbs_init_cq)
REFUSES(verbs_set_ops)
REFUSES(verbs_uninit_context)
REFUSES(ibv_copy_path_rec_from_kern)
REFUSES(ibv_copy_path_rec_to_kern)
REFUSES(ibv_copy_qp_attr_from_kern)
REFUSES(ibv_copy_ah_attr_from_kern)
