/* Domains, and the queue pairs that outlive their user. Some adapters give a destroyed queue pair's
 * number to the next one at once, while its peer may still be sending to it. So one that was
 * connected is kept for a while, in the reset state, where it drops whatever comes. */
#include <stdlib.h>

#include "backends/verbs/objects.h"
#include "os/clock.h"

#define TIME_WAIT_NS (30 * FERRY_SECOND)
enum {
    TIME_WAIT_MAX = 256 /* Each holds a pinned send queue. */
};

int ferry_verbs_domain_create(struct ferry_fabric *base, struct ferry_domain **created)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct verbs_domain *domain = calloc(1, sizeof(*domain));

    if (!domain)
        return -ENOMEM;
    domain->pd = ibv_alloc_pd(fabric->port.context);
    if (!domain->pd) {
        free(domain);
        return -ENOMEM;
    }
    domain->references = 1;
    domain->base.number = ++fabric->domains_made;
    *created = &domain->base;
    return 0;
}

static void release_domain(struct verbs_domain *domain)
{
    if (--domain->references > 0)
        return;
    ibv_dealloc_pd(domain->pd);
    free(domain);
}

void ferry_verbs_domain_destroy(struct ferry_fabric *base, struct ferry_domain *domain)
{
    (void)base;
    release_domain(verbs_domain_of(domain));
}

static void destroy(struct verbs_qp *qp)
{
    /* On a lost device this can fail, and an event may still name the queue pair. */
    if (qp->qp && ibv_destroy_qp(qp->qp) != 0)
        qp->qp->qp_context = NULL;
    release_domain(qp->domain);
    free(qp);
}

static void end_oldest(struct verbs_fabric *fabric)
{
    fabric->time_wait_count--;
    destroy(verbs_qp_at(ferry_list_pop(&fabric->time_wait)));
}

void ferry_verbs_qp_destroy(struct ferry_fabric *base, struct ferry_qp *qp_base)
{
    struct verbs_fabric *fabric = verbs_fabric_of(base);
    struct verbs_qp *qp = verbs_qp_of(qp_base);

    ferry_list_remove(&qp->link);
    if (!qp->qp || qp->qp->state != IBV_QPS_RESET || !qp->was_connected) {
        destroy(qp);
        return;
    }
    if (fabric->time_wait_count == TIME_WAIT_MAX)
        end_oldest(fabric);
    qp->deadline_ns = ferry_clock_ns() + TIME_WAIT_NS;
    ferry_list_append(&fabric->time_wait, &qp->link);
    fabric->time_wait_count++;
}

void ferry_verbs_time_wait_expire(struct verbs_fabric *fabric)
{
    while (fabric->time_wait_count > 0 &&
           verbs_qp_at(fabric->time_wait.next)->deadline_ns <= ferry_clock_ns())
        end_oldest(fabric);
}

bool ferry_verbs_time_wait_end(struct verbs_fabric *fabric)
{
    const bool any = fabric->time_wait_count > 0;

    while (fabric->time_wait_count > 0)
        end_oldest(fabric);
    return any;
}
