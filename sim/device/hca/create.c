#include <errno.h>
#include <inttypes.h>

#include "sim/device/hca/verbs.h"
#include "util/bytes.h"

enum {
    KNOWN_ACCESS = 63 | FERRY_HCA_REMOTE_IOVA,
    /* Hints that a device may ignore: huge pages, and from bit 20 on such as relaxed ordering. */
    OPTIONAL_ACCESS = 1 << 7 | 0x3ff << 20,
    KEY_GENERATIONS = (1 << (32 - HCA_KEY_SLOT_BITS)) - 1,
    BLOCK = 64,
    REQUEST_HEADER = 64,
};

static const size_t sizes[HCA_OBJECT_KINDS] = {
    [HCA_QP] = sizeof(struct hca_verbs_qp), [HCA_AH] = sizeof(struct hca_verbs_ah),
    [HCA_MR] = sizeof(struct hca_verbs_mr), [HCA_SRQ] = sizeof(struct hca_verbs_srq),
    [HCA_CQ] = sizeof(struct hca_verbs_cq), [HCA_CHANNEL] = sizeof(struct hca_verbs_channel),
    [HCA_PD] = sizeof(struct hca_verbs_pd),
};

/* The struct of that kind, or NULL if there are too many, or the odds have this call fail. */
static void *object_new(struct hca_verbs *verbs, enum hca_object_kind kind,
                        enum ferry_sim_action action, uint32_t most, struct ferry_hca_call *call)
{
    struct ferry_sim_machine *machine = verbs->context.machine;
    struct hca_object *object;

    if (verbs->counts[kind] >= most || (verbs->objects.live + 1) >> HCA_KEY_SLOT_BITS ||
        ferry_sim_call_fails(verbs->context.process, action))
        return NULL;
    object = ferry_sim_allocate(machine, sizes[kind]);
    object->kind = kind;
    object->serial = verbs->objects_made++;
    object->handle = (uint32_t)object->serial << HCA_KEY_SLOT_BITS |
                     (ferry_hca_table_add(machine, &verbs->objects, object) + 1);
    object->cookie = call->cookie;
    object->tag = call->tag;
    verbs->counts[kind]++;
    call->handle = object->handle;
    return object;
}

static const struct ferry_hca_limits *limits_of(const struct hca_verbs *verbs)
{
    return &verbs->context.hca->profile->limits;
}

static uint32_t grant(const struct ferry_hca *hca, uint32_t asked, uint32_t most)
{
    return asked && hca_has(hca, FERRY_HCA_ROUNDS_UP) ? ferry_min32(ferry_power_of_two(asked), most)
                                                      : asked;
}

/* A ring of a power of two keeps one entry empty. */
static uint32_t grant_ring(const struct ferry_hca *hca, uint32_t asked, uint32_t most)
{
    return asked - 1 < most ? grant(hca, asked + 1, most + 1) - 1 : 0;
}

uint32_t ferry_hca_cq_depth(const struct ferry_hca *hca, uint32_t asked)
{
    return grant_ring(hca, asked, hca->profile->limits.max_cqe);
}

static int create_mr(struct hca_verbs *verbs, struct hca_domain *domain,
                     struct ferry_hca_call *call)
{
    struct ferry_hca_registration *asked = &call->with.registration;
    struct ferry_hca_context *context = &verbs->context;
    const uint32_t access = asked->access & ~(uint32_t)OPTIONAL_ACCESS;
    struct hca_verbs_mr *mr;
    uint32_t slot;

    if (access & ~(uint32_t)KNOWN_ACCESS)
        return -EOPNOTSUPP;
    if ((access & (FERRY_HCA_REMOTE_WRITE | FERRY_HCA_REMOTE_ATOMIC)) &&
        !(access & FERRY_HCA_LOCAL_WRITE))
        return ferry_sim_misuse(context->process, FERRY_HCA_RULE_BAD_REGISTRATION,
                                "registered %" PRIu64 " bytes that peers may write, without the "
                                "right to write them locally",
                                asked->length);
    if (!asked->length || asked->address + asked->length < asked->address)
        return -EINVAL;
    mr = object_new(verbs, HCA_MR, FERRY_SIM_DO_REGISTER, limits_of(verbs)->max_mr, call);
    if (!mr)
        return -ENOMEM;
    mr->memory.domain = domain;
    mr->memory.iova = access & FERRY_HCA_ZERO_BASED ? 0 : asked->iova;
    mr->memory.local_iova = access & FERRY_HCA_REMOTE_IOVA ? asked->address : mr->memory.iova;
    mr->memory.address = asked->address;
    mr->memory.length = asked->length;
    mr->memory.tag = call->tag;
    mr->memory.access = access;
    slot = ferry_hca_memory_add(context, &mr->memory);
    /* No key is 0, and two processes do not have the same, which would hide a mix-up. */
    asked->remote_key =
        (1 + (context->registrations + 97 * context->process->number) % (KEY_GENERATIONS - 1))
            << HCA_KEY_SLOT_BITS |
        slot;
    asked->local_key = asked->remote_key;
    if (hca_has(context->hca, FERRY_HCA_DISTINCT_KEYS))
        asked->local_key ^= (uint32_t)KEY_GENERATIONS << HCA_KEY_SLOT_BITS;
    mr->memory.remote_key = asked->remote_key;
    mr->memory.local_key = asked->local_key;
    return 0;
}

static int create_ah(struct hca_verbs *verbs, struct hca_domain *domain,
                     struct ferry_hca_call *call)
{
    struct hca_route route;
    const int error = ferry_hca_path_check(verbs, &call->with.path, &route, &call->blocked_ns);
    struct hca_verbs_ah *ah;

    if (error)
        return error;
    ah = object_new(verbs, HCA_AH, FERRY_SIM_DO_ROUTE, limits_of(verbs)->max_ah, call);
    if (!ah)
        return -ENOMEM;
    ah->domain = domain;
    ah->route = route;
    domain->users++;
    return 0;
}

static int create_channel(struct hca_verbs *verbs, struct ferry_hca_call *call)
{
    struct hca_verbs_channel *channel =
        object_new(verbs, HCA_CHANNEL, FERRY_SIM_DO_START, UINT32_MAX, call);

    if (!channel)
        return -ENOMEM;
    ferry_list_init(&channel->events.list);
    channel->events.channel = &channel->object;
    return 0;
}

static int create_cq(struct hca_verbs *verbs, struct ferry_hca_call *call)
{
    const uint32_t depth = ferry_hca_cq_depth(verbs->context.hca, call->with.queue.depth);
    struct hca_verbs_channel *channel =
        call->handle ? ferry_hca_object_find(verbs, call->handle, HCA_CHANNEL) : NULL;
    struct hca_verbs_cq *cq;

    if (!depth || (call->handle && !channel))
        return -EINVAL;
    cq = object_new(verbs, HCA_CQ, FERRY_SIM_DO_START, limits_of(verbs)->max_cq, call);
    if (!cq)
        return -ENOMEM;
    ferry_hca_cq_init(verbs, cq);
    cq->depth = call->with.queue.depth = depth;
    cq->channel = channel;
    if (channel)
        channel->object.users++;
    return 0;
}

static int create_srq(struct hca_verbs *verbs, struct hca_domain *domain,
                      struct ferry_hca_call *call)
{
    struct ferry_hca_queue *asked = &call->with.queue;
    const struct ferry_hca_limits *limits = limits_of(verbs);
    const uint32_t depth = grant_ring(verbs->context.hca, asked->depth, limits->max_srq_wr);
    struct hca_verbs_srq *srq;

    if (!depth || asked->max_sge > limits->max_srq_sge)
        return -EINVAL;
    srq = object_new(verbs, HCA_SRQ, FERRY_SIM_DO_START, limits->max_srq, call);
    if (!srq)
        return -ENOMEM;
    *asked = (struct ferry_hca_queue){depth, ferry_max32(asked->max_sge, 1), 0};
    srq->granted = *asked;
    srq->verbs = verbs;
    srq->receives.shared = true;
    srq->receives.domain = domain;
    domain->users++;
    return 0;
}

static uint64_t blocks_of(const struct ferry_hca_qp_setup *setup)
{
    const uint32_t payload =
        ferry_max32(setup->max_inline_data ? setup->max_inline_data + 4 : 0,
                    setup->max_send_sge * (uint32_t)sizeof(struct ferry_hca_piece));

    /* A header leaves room in its block for one scatter entry. */
    return setup->max_send_wr *
           (ferry_round_up(REQUEST_HEADER - sizeof(struct ferry_hca_piece) + payload, BLOCK) /
            BLOCK);
}

/* False if it is refused. */
static bool grant_capacities(const struct ferry_hca *hca, struct ferry_hca_qp_setup *setup)
{
    const struct ferry_hca_profile *profile = hca->profile;
    const struct ferry_hca_limits *limits = &profile->limits;

    if (setup->srq)
        setup->max_recv_wr = setup->max_recv_sge = 0;
    if (hca_has(hca, FERRY_HCA_GRANTS_LESS_INLINE))
        setup->max_inline_data = ferry_min32(setup->max_inline_data, profile->max_inline);
    if (ferry_max32(setup->max_send_wr, setup->max_recv_wr) > limits->max_qp_wr ||
        ferry_max32(setup->max_send_sge, setup->max_recv_sge) > limits->max_sge ||
        setup->max_inline_data > profile->max_inline ||
        (hca_has(hca, FERRY_HCA_COUNTS_BLOCKS) && blocks_of(setup) > limits->max_qp_wr))
        return false;
    setup->max_send_wr = grant(hca, setup->max_send_wr, limits->max_qp_wr);
    setup->max_recv_wr = grant(hca, setup->max_recv_wr, limits->max_qp_wr);
    return true;
}

static int create_qp(struct hca_verbs *verbs, struct hca_domain *domain,
                     struct ferry_hca_call *call)
{
    struct ferry_hca_qp_setup *setup = &call->with.qp.setup;
    const struct ferry_hca *hca = verbs->context.hca;
    struct hca_verbs_cq *send_cq;
    struct hca_verbs_cq *receive_cq;
    struct hca_verbs_srq *srq = NULL;
    struct hca_verbs_qp *qp;

    if (setup->type != FERRY_HCA_RC && setup->type != FERRY_HCA_UD)
        return -EOPNOTSUPP;
    if (!(send_cq = ferry_hca_object_find(verbs, setup->send_cq, HCA_CQ)) ||
        !(receive_cq = ferry_hca_object_find(verbs, setup->receive_cq, HCA_CQ)) ||
        (setup->srq && !(srq = ferry_hca_object_find(verbs, setup->srq, HCA_SRQ))) ||
        !grant_capacities(hca, setup))
        return -EINVAL;
    qp = object_new(verbs, HCA_QP, FERRY_SIM_DO_QP,
                    hca->qps.live < limits_of(verbs)->max_qp ? UINT32_MAX : 0, call);
    if (!qp)
        return -ENOMEM;
    qp->receives.domain = domain;
    qp->qp.domain = domain;
    qp->qp.send_cq = &send_cq->cq;
    qp->qp.receive_cq = &receive_cq->cq;
    qp->qp.receives = srq ? &srq->receives : &qp->receives;
    qp->qp.depth = setup->max_send_wr;
    qp->qp.datagrams = setup->type == FERRY_HCA_UD;
    ferry_hca_qp_add(&verbs->context, &qp->qp);
    setup->number = qp->qp.number;
    qp->granted = *setup;
    send_cq->object.users++;
    receive_cq->object.users++;
    if (srq)
        srq->object.users++;
    return 0;
}

int ferry_hca_object_create(struct hca_verbs *verbs, struct ferry_hca_call *call)
{
    struct hca_verbs_pd *pd;

    if (call->verb == FERRY_HCA_CREATE_PD)
        return object_new(verbs, HCA_PD, FERRY_SIM_DO_DOMAIN, limits_of(verbs)->max_pd, call)
                   ? 0
                   : -ENOMEM;
    if (call->verb == FERRY_HCA_CREATE_CHANNEL)
        return create_channel(verbs, call);
    if (call->verb == FERRY_HCA_CREATE_CQ)
        return create_cq(verbs, call);
    pd = ferry_hca_object_find(verbs, call->handle, HCA_PD);
    if (!pd)
        return -EINVAL;
    switch (call->verb) {
    case FERRY_HCA_CREATE_MR:
        return create_mr(verbs, &pd->domain, call);
    case FERRY_HCA_CREATE_AH:
        return create_ah(verbs, &pd->domain, call);
    case FERRY_HCA_CREATE_SRQ:
        return create_srq(verbs, &pd->domain, call);
    default:
        return create_qp(verbs, &pd->domain, call);
    }
}

static void destroy_qp(struct hca_verbs *verbs, struct hca_qp *qp)
{
    const uint32_t lost_receives = verbs->lost_receives;

    ferry_hca_completions_detach(verbs, qp);
    verbs->lost_receives = lost_receives;
    ferry_hca_qp_remove(qp);
    hca_verbs_cq_of(qp->send_cq)->object.users--;
    hca_verbs_cq_of(qp->receive_cq)->object.users--;
    if (qp->receives->shared)
        FERRY_CONTAINER(qp->receives, struct hca_verbs_srq, receives)->object.users--;
}

static void destroy_cq(struct hca_verbs *verbs, struct hca_verbs_cq *cq)
{
    struct ferry_sim_machine *machine = verbs->context.machine;

    while (cq->cq.first)
        ferry_sim_stock_give(&machine->completions, ferry_hca_cq_pop(cq));
    ferry_sim_timer_cancel(&machine->scheduler, &cq->timer);
    if (cq->channel) {
        ferry_hca_events_forget(verbs, &cq->channel->events, &cq->object);
        cq->channel->object.users--;
    }
}

static void destroy_srq(struct hca_verbs *verbs, struct hca_verbs_srq *srq)
{
    ferry_hca_receives_clear(verbs->context.machine, &srq->receives);
    srq->receives.domain->users--;
}

void ferry_hca_object_destroy(struct hca_verbs *verbs, struct hca_object *object)
{
    switch (object->kind) {
    case HCA_QP:
        destroy_qp(verbs, &FERRY_CONTAINER(object, struct hca_verbs_qp, object)->qp);
        break;
    case HCA_AH:
        FERRY_CONTAINER(object, struct hca_verbs_ah, object)->domain->users--;
        break;
    case HCA_MR:
        ferry_hca_memory_remove(&FERRY_CONTAINER(object, struct hca_verbs_mr, object)->memory);
        break;
    case HCA_SRQ:
        destroy_srq(verbs, FERRY_CONTAINER(object, struct hca_verbs_srq, object));
        break;
    case HCA_CQ:
        destroy_cq(verbs, FERRY_CONTAINER(object, struct hca_verbs_cq, object));
        break;
    default:
        break;
    }
    ferry_hca_events_forget(verbs, &verbs->events, object);
    ferry_hca_table_remove(&verbs->objects, (object->handle & ((1 << HCA_KEY_SLOT_BITS) - 1)) - 1);
    verbs->counts[object->kind]--;
    ferry_sim_free(verbs->context.machine, object, sizes[object->kind]);
}
