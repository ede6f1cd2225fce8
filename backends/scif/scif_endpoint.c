#include "backends/scif/scif_endpoint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "os/descriptors.h"
#include "util/assert.h"
#include "util/bytes.h"

enum {
    READ_WRITE = SCIF_PROT_READ | SCIF_PROT_WRITE,
    /* Over on return. With SCIF_RMA_SYNC the driver would also wait for the DMA that is queued. */
    BY_PROCESSOR = SCIF_RMA_USECPU,
    DOORBELLS_MAX = 4096, /* All that SCIF can hold. */
};

struct window {
    struct ferry_bus_window base;
    struct ferry_list link;
    off_t first_page;
    size_t length;
};

static struct ferry_scif_endpoint *endpoint_of(struct ferry_bus_endpoint *base)
{
    return FERRY_CONTAINER(base, struct ferry_scif_endpoint, base);
}

/* The bus's error for a libscif call that failed. Intel's header and driver differ on some. */
static int failure(struct ferry_scif_endpoint *endpoint)
{
    switch (errno) {
    case ECONNRESET:
    case ENOTCONN:
    case ENODEV:
        endpoint->gone = true;
        return -ECONNRESET;
    case EACCES:
        return -EPERM;
    case EINVAL:
        return -ENXIO;
    case EAGAIN:
    case EBUSY:
    case EINTR:
        return -ENOMEM;
    default:
        return -errno;
    }
}

static int failure_to_queue(struct ferry_scif_endpoint *endpoint)
{
    const int result = failure(endpoint);

    return result == -ENOMEM ? -EAGAIN : result;
}

static void *own_pages(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return pages == MAP_FAILED ? NULL : pages;
}

/* Copy-on-write after a fork would part the process from the pages that its window holds. */
static off_t register_own_pages(struct ferry_scif_endpoint *endpoint, void *pages, size_t size,
                                int flags)
{
    if (pages == NULL)
        return -ENOMEM;
    const off_t offset = endpoint->scif->scif_register(endpoint->descriptor, pages, size,
                                                       FERRY_SCIF_RINGS_OFFSET, READ_WRITE, flags);
    if (offset == SCIF_REGISTER_FAILED)
        return failure(endpoint);
    madvise(pages, size, MADV_DONTFORK);
    return offset;
}

static int offer_rings(struct ferry_scif_endpoint *endpoint)
{
    uint8_t greeting[FERRY_SCIF_GREETING_SIZE];

    endpoint->owns_rings = true;
    endpoint->rings = own_pages(sizeof(*endpoint->rings));
    const off_t offset =
        register_own_pages(endpoint, endpoint->rings, sizeof(*endpoint->rings), SCIF_MAP_FIXED);
    if (offset < 0)
        return (int)offset;
    endpoint->ring.in = &endpoint->rings->to_proxy;
    endpoint->ring.out = &endpoint->rings->to_rank;
    ferry_store32(greeting, FERRY_SCIF_MAGIC);
    ferry_store32(greeting + 4, FERRY_SCIF_VERSION);
    /* It fits, since nothing was sent before. */
    return endpoint->scif->scif_send(endpoint->descriptor, greeting, sizeof(greeting), 0) ==
                   (int)sizeof(greeting)
               ? 0
               : -ECONNRESET;
}

static int map_rings(struct ferry_scif_endpoint *endpoint)
{
    void *rings = endpoint->scif->scif_mmap(NULL, sizeof(*endpoint->rings), READ_WRITE, 0,
                                            endpoint->descriptor, FERRY_SCIF_RINGS_OFFSET);

    if (rings == MAP_FAILED)
        return failure(endpoint);
    endpoint->rings = rings;
    endpoint->ring.in = &endpoint->rings->to_rank;
    endpoint->ring.out = &endpoint->rings->to_proxy;
    return 0;
}

static int create(const struct ferry_scif_library *scif, scif_epd_t descriptor,
                  int (*get_rings)(struct ferry_scif_endpoint *endpoint),
                  struct ferry_scif_endpoint **created)
{
    struct ferry_scif_endpoint *endpoint = calloc(1, sizeof(*endpoint));

    if (endpoint == NULL) {
        ferry_descriptor_forget(descriptor);
        scif->scif_close(descriptor);
        return -ENOMEM;
    }
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    endpoint->scif = scif;
    endpoint->descriptor = descriptor;
    ferry_list_init(&endpoint->windows);
    endpoint->scratch = own_pages(sizeof(*endpoint->scratch));
    endpoint->scratch_offset =
        register_own_pages(endpoint, endpoint->scratch, sizeof(*endpoint->scratch), 0);
    const int result =
        endpoint->scratch_offset < 0 ? (int)endpoint->scratch_offset : get_rings(endpoint);
    if (result < 0)
        ferry_scif_endpoint_close(endpoint);
    else
        *created = endpoint;
    return result;
}

int ferry_scif_endpoint_serve(const struct ferry_scif_library *scif, scif_epd_t descriptor,
                              struct ferry_scif_endpoint **endpoint)
{
    return create(scif, descriptor, offer_rings, endpoint);
}

void ferry_scif_endpoint_refuse(const struct ferry_scif_library *scif, scif_epd_t descriptor)
{
    uint8_t greeting[FERRY_SCIF_GREETING_SIZE];

    ferry_store32(greeting, FERRY_SCIF_MAGIC);
    ferry_store32(greeting + 4, FERRY_SCIF_NO_DESCRIPTORS);
    (void)scif->scif_send(descriptor, greeting, sizeof(greeting), 0);
    scif->scif_close(descriptor);
}

int ferry_scif_endpoint_join(const struct ferry_scif_library *scif, scif_epd_t descriptor,
                             struct ferry_scif_endpoint **endpoint)
{
    return create(scif, descriptor, map_rings, endpoint);
}

void ferry_scif_endpoint_close(struct ferry_scif_endpoint *endpoint)
{
    /* A mapping would hold the endpoint open. Windows hold their pages without the addresses. */
    if (endpoint->rings && endpoint->owns_rings)
        munmap(endpoint->rings, sizeof(*endpoint->rings));
    else if (endpoint->rings)
        endpoint->scif->scif_munmap(endpoint->rings, sizeof(*endpoint->rings));
    if (endpoint->scratch)
        munmap(endpoint->scratch, sizeof(*endpoint->scratch));
    FERRY_LIST_EACH(node, &endpoint->windows) {
        struct window *window = FERRY_CONTAINER(node, struct window, link);

        /* A child that has yet to exec may hold the endpoint, and so its windows, past the close.
         */
        if (!endpoint->owns_rings)
            endpoint->scif->scif_unregister(endpoint->descriptor, window->first_page,
                                            window->length);
        free(window);
    }
    ferry_descriptor_forget(endpoint->descriptor);
    endpoint->scif->scif_close(endpoint->descriptor);
    free(endpoint);
}

/* If the stream is full, the peer has doorbells enough. */
static void ring_doorbell(struct ferry_scif_endpoint *endpoint)
{
    uint8_t doorbell = FERRY_SCIF_DOORBELL;

    if (endpoint->scif->scif_send(endpoint->descriptor, &doorbell, 1, 0) < 0)
        (void)failure(endpoint);
}

void ferry_scif_endpoint_clear_doorbells(struct ferry_scif_endpoint *endpoint)
{
    uint8_t bytes[DOORBELLS_MAX];
    const int count = endpoint->scif->scif_recv(endpoint->descriptor, bytes, sizeof(bytes), 0);

    if (count < 0)
        (void)failure(endpoint);
    for (int i = 0; i < count; i++)
        endpoint->broken |= bytes[i] != FERRY_SCIF_DOORBELL;
}

int ferry_scif_send(struct ferry_bus *bus, struct ferry_bus_endpoint *base, const uint8_t *message,
                    uint32_t length)
{
    struct ferry_scif_endpoint *endpoint = endpoint_of(base);
    bool ring_bell = false;

    (void)bus;
    if (endpoint->gone || endpoint->broken)
        return -ECONNRESET;
    const int result = ferry_scif_ring_send(&endpoint->ring, message, length, &ring_bell);
    if (ring_bell)
        ring_doorbell(endpoint);
    endpoint->broken = result == -EPROTO;
    return endpoint->broken ? -ECONNRESET : result;
}

int ferry_scif_receive(struct ferry_bus *bus, struct ferry_bus_endpoint *base, uint8_t *message)
{
    struct ferry_scif_endpoint *endpoint = endpoint_of(base);
    bool ring_bell = false;

    (void)bus;
    if (endpoint->broken)
        return -EPROTO;
    const int result = ferry_scif_ring_receive(&endpoint->ring, message, &ring_bell);
    if (ring_bell)
        ring_doorbell(endpoint);
    endpoint->broken = result == -EPROTO;
    if (result != -EAGAIN)
        return result;
    if (endpoint->gone)
        return -ECONNRESET;
    endpoint->reported = false;
    return -EAGAIN;
}

int ferry_scif_window_open(struct ferry_bus *bus, struct ferry_bus_endpoint *base, uint8_t *start,
                           uint64_t length, bool writable, struct ferry_bus_window **opened)
{
    struct ferry_scif_endpoint *endpoint = endpoint_of(base);
    const size_t lead = (uintptr_t)start % FERRY_BUS_PAGE_SIZE;

    (void)bus;
    if (length > INT64_MAX)
        return -EFAULT;
    struct window *window = calloc(1, sizeof(*window));
    if (window == NULL)
        return -ENOMEM;
    window->length = ferry_round_up(lead + length, FERRY_BUS_PAGE_SIZE);
    window->first_page =
        endpoint->scif->scif_register(endpoint->descriptor, start - lead, window->length, 0,
                                      writable ? READ_WRITE : SCIF_PROT_READ, 0);
    if (window->first_page == SCIF_REGISTER_FAILED) {
        const int result = failure(endpoint);

        free(window);
        return result;
    }
    window->base.offset = (uint64_t)window->first_page + lead;
    ferry_list_append(&endpoint->windows, &window->link);
    *opened = &window->base;
    return 0;
}

void ferry_scif_window_close(struct ferry_bus *bus, struct ferry_bus_endpoint *base,
                             struct ferry_bus_window *opened)
{
    struct ferry_scif_endpoint *endpoint = endpoint_of(base);
    struct window *window = FERRY_CONTAINER(opened, struct window, base);

    (void)bus;
    if (endpoint->scif->scif_unregister(endpoint->descriptor, window->first_page, window->length) <
        0)
        (void)failure(endpoint);
    ferry_list_remove(&window->link);
    free(window);
}

static int transfer(const struct ferry_scif_endpoint *endpoint, enum ferry_bus_direction direction,
                    uint64_t local_offset, uint64_t peer_offset, uint32_t length, int flags)
{
    return (direction == FERRY_BUS_TO_PEER ? endpoint->scif->scif_writeto
                                           : endpoint->scif->scif_readfrom)(
        endpoint->descriptor, (off_t)local_offset, length, (off_t)peer_offset, flags);
}

int ferry_scif_dma(struct ferry_bus *bus, struct ferry_bus_endpoint *base,
                   enum ferry_bus_direction direction, uint64_t local_offset, uint64_t peer_offset,
                   uint32_t length)
{
    struct ferry_scif_endpoint *endpoint = endpoint_of(base);

    (void)bus;
    if (transfer(endpoint, direction, local_offset, peer_offset, length, 0) < 0)
        return failure_to_queue(endpoint);
    return 0;
}

int ferry_scif_fence(struct ferry_bus *bus, struct ferry_bus_endpoint *base, uint64_t ticket)
{
    struct ferry_scif_endpoint *endpoint = endpoint_of(base);
    const off_t word = endpoint->scratch_offset + (off_t)offsetof(struct ferry_scif_scratch, fence);

    (void)bus;
    if (endpoint->scif->scif_fence_signal(endpoint->descriptor, word, ticket, 0, 0,
                                          SCIF_FENCE_INIT_SELF | SCIF_SIGNAL_LOCAL) < 0)
        return failure_to_queue(endpoint);
    endpoint->fence_issued = ticket;
    return 0;
}

uint64_t ferry_scif_fenced(struct ferry_bus *bus, struct ferry_bus_endpoint *base)
{
    struct ferry_scif_endpoint *endpoint = endpoint_of(base);
    const uint64_t ticket = endpoint->scratch->fence;

    (void)bus;
    if (ticket > endpoint->fence_passed && ticket <= endpoint->fence_issued) {
        endpoint->fence_passed = ticket;
        __sync_synchronize(); /* The data is read after the word that vouches for it. */
    }
    return endpoint->fence_passed;
}

int ferry_scif_put(struct ferry_bus *bus, struct ferry_bus_endpoint *base, uint64_t peer_offset,
                   const uint8_t *bytes, uint32_t length)
{
    struct ferry_scif_endpoint *endpoint = endpoint_of(base);

    (void)bus;
    FERRY_ASSERT(length <= FERRY_BUS_COPY_MAX);
    memcpy(endpoint->scratch->copy, bytes, length);
    if (transfer(endpoint, FERRY_BUS_TO_PEER, (uint64_t)endpoint->scratch_offset, peer_offset,
                 length, BY_PROCESSOR) < 0)
        return failure(endpoint);
    return 0;
}

int ferry_scif_get(struct ferry_bus *bus, struct ferry_bus_endpoint *base, uint64_t peer_offset,
                   uint8_t *bytes, uint32_t length)
{
    struct ferry_scif_endpoint *endpoint = endpoint_of(base);

    (void)bus;
    FERRY_ASSERT(length <= FERRY_BUS_COPY_MAX);
    if (transfer(endpoint, FERRY_BUS_FROM_PEER, (uint64_t)endpoint->scratch_offset, peer_offset,
                 length, BY_PROCESSOR) < 0)
        return failure(endpoint);
    memcpy(bytes, endpoint->scratch->copy, length);
    return 0;
}
