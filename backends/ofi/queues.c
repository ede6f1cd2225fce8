/* Watches the descriptors of the provider's queues. */
#include <sys/epoll.h>

#include "backends/ofi/objects.h"
#include "os/descriptors.h"

static int descriptor_of(struct fid *queue)
{
    int descriptor = -1;
    const int result = ofi_error(fi_control(queue, FI_GETWAIT, &descriptor));

    return result < 0 ? result : descriptor;
}

static int watch(struct ofi_fabric *fabric, struct fid *queue, struct ferry_wait_source *source,
                 int *signal)
{
    const int descriptor = descriptor_of(queue);
    const int result = descriptor < 0 ? descriptor : ferry_ofi_adopt_queue(descriptor, signal);

    return result < 0 ? result : ferry_wait_set_add(&fabric->waits, descriptor, source);
}

int ferry_ofi_watch(struct ofi_fabric *fabric, struct fid *queue, struct ferry_wait_source *source)
{
    return watch(fabric, queue, source, &(int){-1});
}

void ferry_ofi_unwatch(struct ofi_fabric *fabric, struct fid *queue)
{
    const int descriptor = descriptor_of(queue);

    if (descriptor >= 0 && fabric->base.descriptor >= 0)
        ferry_wait_set_remove(&fabric->waits, descriptor);
    ferry_descriptor_forget(descriptor);
}

static void completions_ready(struct ferry_wait_source *source)
{
    ofi_domain_mark_busy(FERRY_CONTAINER(source, struct ofi_domain, source));
}

/* The provider sets its signal at each completion, and clears it whenever it sees it in the queue's
 * own descriptor. Watched from ours, it is cleared only by fi_trywait, and a busy domain saves two
 * system calls for each completion. */
int ferry_ofi_watch_domain(struct ofi_domain *domain)
{
    struct ofi_fabric *fabric = domain->fabric;
    int signal = -1;

    domain->source.ready = completions_ready;
    const int result = watch(fabric, &domain->cq->fid, &domain->source, &signal);

    domain->descriptor = descriptor_of(&domain->cq->fid);
    if (result == 0 && signal >= 0 && fabric->provider.has_sockets &&
        ferry_wait_set_add(&fabric->waits, signal, &domain->source) == 0) {
        domain->signal = signal;
        epoll_ctl(domain->descriptor, EPOLL_CTL_DEL, signal, NULL);
    }
    return result;
}
