#include <errno.h>
#include <stdio.h>

#include "sim/device/hca/verbs.h"

struct ferry_hca_context *ferry_hca_open(struct ferry_hca *hca, struct ferry_hca_user *user)
{
    struct hca_verbs *verbs = ferry_sim_allocate(hca->machine, sizeof(*verbs));

    ferry_hca_context_add(hca, &verbs->context, user->process, &ferry_hca_verbs_listener,
                          user->read_limit);
    verbs->context.user = user->read ? user : NULL;
    verbs->context.writes = &verbs->writes;
    verbs->user = user;
    ferry_list_init(&verbs->events.list);
    return &verbs->context;
}

static void report_left_behind(struct hca_verbs *verbs)
{
    const struct hca_object *oldest = NULL;
    char list[256] = "";
    int length = 0;

    for (uint32_t slot = 0; slot < verbs->objects.count; slot++) {
        const struct hca_object *object = hca_table_find(&verbs->objects, slot);

        if (object && (!oldest || object->serial < oldest->serial))
            oldest = object;
    }
    for (unsigned kind = 0; kind < HCA_OBJECT_KINDS; kind++) {
        const uint32_t count = verbs->counts[kind];

        if (count)
            length += snprintf(list + length, sizeof(list) - (size_t)length, "%s%u %s%s",
                               length ? ", " : "", count, ferry_hca_object_names[kind],
                               count == 1 ? "" : "s");
    }
    if (oldest)
        ferry_sim_misuse(hca_blame(&verbs->context, oldest->tag), FERRY_HCA_RULE_LEFT_BEHIND,
                         "closed its adapter and left behind %s", list);
}

void ferry_hca_close(struct ferry_hca_context *context, bool orderly)
{
    struct hca_verbs *verbs = hca_verbs_of(context);
    struct ferry_sim_machine *machine = context->machine;

    if (orderly)
        report_left_behind(verbs);
    for (unsigned kind = 0; kind < HCA_OBJECT_KINDS; kind++) {
        for (uint32_t slot = 0; verbs->counts[kind]; slot++) {
            struct hca_object *object = hca_table_find(&verbs->objects, slot);

            if (object && object->kind == kind)
                ferry_hca_object_destroy(verbs, object);
        }
    }
    ferry_hca_events_forget(verbs, &verbs->events, NULL);
    ferry_list_remove(&context->link);
    ferry_hca_table_free(machine, &verbs->objects);
    ferry_hca_table_free(machine, &context->memories);
    ferry_sim_free(machine, (void *)context->buckets,
                   context->bucket_count * sizeof(struct hca_memory *));
    ferry_sim_free(machine, verbs, sizeof(*verbs));
}

uint32_t ferry_hca_lost_receives(struct ferry_hca_context *context)
{
    return hca_verbs_of(context)->lost_receives;
}

static int destroy(struct hca_verbs *verbs, uint32_t handle)
{
    struct hca_object *object = hca_object_at(verbs, handle);
    uint32_t users;

    if (!object)
        return ferry_sim_misuse(verbs->context.process, FERRY_HCA_RULE_STALE_HANDLE,
                                "destroyed an object twice");
    users = object->kind == HCA_PD
                ? FERRY_CONTAINER(object, struct hca_verbs_pd, object)->domain.users
                : object->users;
    if (users) {
        ferry_sim_misuse(verbs->context.process, FERRY_HCA_RULE_IN_USE,
                         "destroyed a %s that other objects still use",
                         ferry_hca_object_names[object->kind]);
        return -EBUSY;
    }
    ferry_hca_object_destroy(verbs, object);
    return 0;
}

static int query_table(const struct ferry_hca *hca, struct ferry_hca_call *call)
{
    struct ferry_hca_entry *entry = &call->with.entry;
    const bool gid = call->verb == FERRY_HCA_QUERY_GID;
    struct ferry_hca_device device;

    ferry_hca_describe(hca, &device);
    if (entry->index >= (gid ? device.gid_count : device.pkey_count))
        return -EINVAL;
    if (gid)
        ferry_hca_gid(hca, entry);
    else
        entry->pkey = ferry_hca_pkey(hca, entry->index);
    return 0;
}

static int call_qp(struct hca_verbs *verbs, struct ferry_hca_call *call)
{
    struct hca_verbs_qp *qp = ferry_hca_object_find(verbs, call->handle, HCA_QP);

    if (!qp)
        return -EINVAL;
    if (call->verb == FERRY_HCA_MODIFY_QP)
        return ferry_hca_qp_modify(verbs, qp, call);
    /* That is how a driver learns of a change. */
    qp->attributes.qp_state = qp->attributes.cur_qp_state = qp->qp.state;
    call->with.qp.setup = qp->granted;
    call->with.qp.attributes = qp->attributes;
    return 0;
}

static int call_cq(struct hca_verbs *verbs, struct ferry_hca_call *call)
{
    struct hca_verbs_cq *cq = ferry_hca_object_find(verbs, call->handle, HCA_CQ);
    uint32_t depth;

    if (!cq)
        return -EINVAL;
    if (call->verb == FERRY_HCA_ARM_CQ) {
        if (cq->armed != HCA_ARMED)
            cq->armed = call->with.solicited_only ? HCA_ARMED_FOR_SOLICITED : HCA_ARMED;
        return 0;
    }
    depth = ferry_hca_cq_depth(verbs->context.hca, call->with.queue.depth);
    if (!depth || depth < cq->count)
        return -EINVAL;
    cq->depth = call->with.queue.depth = depth;
    return 0;
}

static int call_srq(struct hca_verbs *verbs, struct ferry_hca_call *call)
{
    struct hca_verbs_srq *srq = ferry_hca_object_find(verbs, call->handle, HCA_SRQ);

    if (!srq)
        return -EINVAL;
    if (call->verb == FERRY_HCA_ARM_SRQ) {
        if (call->with.queue.limit > srq->granted.depth)
            return -EINVAL;
        srq->receives.limit = call->with.queue.limit;
    }
    call->with.queue = srq->granted;
    call->with.queue.limit = srq->receives.limit;
    return 0;
}

static int get_event(struct hca_verbs *verbs, struct ferry_hca_call *call)
{
    struct hca_verbs_channel *channel;

    if (!call->handle)
        return ferry_hca_event_get(verbs, &verbs->events, call);
    channel = ferry_hca_object_find(verbs, call->handle, HCA_CHANNEL);
    return channel ? ferry_hca_event_get(verbs, &channel->events, call) : -EINVAL;
}

int ferry_hca_call(struct ferry_hca_context *context, struct ferry_hca_call *call)
{
    struct hca_verbs *verbs = hca_verbs_of(context);

    hca_blame(context, call->tag);
    call->blocked_ns = 0;
    if (context->hca->lost && call->verb != FERRY_HCA_DESTROY && call->verb != FERRY_HCA_ARM_CQ &&
        call->verb != FERRY_HCA_GET_EVENT)
        return -EIO;
    switch (call->verb) {
    case FERRY_HCA_QUERY_DEVICE:
        ferry_hca_describe(context->hca, &call->with.device);
        return 0;
    case FERRY_HCA_QUERY_GID:
    case FERRY_HCA_QUERY_PKEY:
        return query_table(context->hca, call);
    case FERRY_HCA_CREATE_PD:
    case FERRY_HCA_CREATE_MR:
    case FERRY_HCA_CREATE_CHANNEL:
    case FERRY_HCA_CREATE_CQ:
    case FERRY_HCA_CREATE_SRQ:
    case FERRY_HCA_CREATE_QP:
    case FERRY_HCA_CREATE_AH:
        return ferry_hca_object_create(verbs, call);
    case FERRY_HCA_DESTROY:
        return destroy(verbs, call->handle);
    case FERRY_HCA_MODIFY_QP:
    case FERRY_HCA_QUERY_QP:
        return call_qp(verbs, call);
    case FERRY_HCA_RESIZE_CQ:
    case FERRY_HCA_ARM_CQ:
        return call_cq(verbs, call);
    case FERRY_HCA_ARM_SRQ:
    case FERRY_HCA_QUERY_SRQ:
        return call_srq(verbs, call);
    case FERRY_HCA_GET_EVENT:
        return get_event(verbs, call);
    default:
        return -EOPNOTSUPP;
    }
}
