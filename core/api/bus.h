/* The bus: what joins a rank on a card to the proxy on its host, in the shape of SCIF.
 *
 * One thread uses a bus, and no call waits for the peer process. Failure is a negative errno, and
 * outputs are written only on success. -ECONNRESET means that the peer is gone. -EAGAIN from a
 * DMA or fence call means "try again shortly", and promises no event.
 *
 * A proxy's bus listens, and reports each new endpoint. A rank's bus is opened with the one
 * endpoint that leads to its proxy. Whoever opened the bus closes it, after all its endpoints.
 *
 * Messages are reliable, ordered and whole. DMA is ordered with nothing: not within a transfer,
 * not between transfers, and not with messages, put or get. Only a fence shows that it is over. */
#ifndef FERRY_CORE_API_BUS_H
#define FERRY_CORE_API_BUS_H

#include <stdbool.h>
#include <stdint.h>

enum {
    FERRY_BUS_MESSAGE_MAX = 512,
    FERRY_BUS_COPY_MAX = 4096, /* Bytes in one put or get. */
    FERRY_BUS_PAGE_SIZE = 4096,
};

/* A backend's own object begins with the matching struct below. */
struct ferry_bus_endpoint {
    uint32_t owner; /* Free for the user of the endpoint. */
    uint16_t peer_node;
    uint16_t branch; /* Free for what shares one bus among several users. */
};

/* Registered memory. It covers whole pages, and both sides can reach all of them. */
struct ferry_bus_window {
    uint64_t offset; /* Names the first byte that was asked for, on that endpoint. */
};

enum ferry_bus_event_kind {
    FERRY_BUS_ACCEPTED, /* A new endpoint, which the user must close in the end. */
    /* Receive has something to return: a message, or an error such as the peer's end. Raised again
     * only after receive has returned -EAGAIN. May be spurious. */
    FERRY_BUS_READABLE,
    FERRY_BUS_WRITABLE, /* After send returned -EAGAIN: there is room again. */
};

struct ferry_bus_event {
    enum ferry_bus_event_kind kind;
    struct ferry_bus_endpoint *endpoint;
};

enum ferry_bus_direction {
    FERRY_BUS_FROM_PEER,
    FERRY_BUS_TO_PEER,
};

struct ferry_bus;

struct ferry_bus_ops {
    /* 1 to FERRY_BUS_MESSAGE_MAX bytes. Returns 0, or -EAGAIN while the peer's queue is full. */
    int (*send)(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, const uint8_t *message,
                uint32_t length);
    /* Copies one message into FERRY_BUS_MESSAGE_MAX bytes and returns its length. Else -EAGAIN,
     * -EPROTO if the peer broke the framing, or -ECONNRESET once all it sent has been read. */
    int (*receive)(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint8_t *message);

    /* Any alignment, `length` above 0, and pages may be in several windows. The peer may use the
     * offset as soon as it learns it. Unless `writable`, the memory may be read-only. */
    int (*window_open)(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint8_t *start,
                       uint64_t length, bool writable, struct ferry_bus_window **window);
    /* No DMA of either side may be using it, unless the endpoint is closed next. */
    void (*window_close)(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
                         struct ferry_bus_window *window);

    /* Queues a copy of `length` bytes, above 0, between a local and a peer's window. Every error
     * comes from the call itself: -ENXIO outside the windows, -EPERM without the right. */
    int (*dma)(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint,
               enum ferry_bus_direction direction, uint64_t local_offset, uint64_t peer_offset,
               uint32_t length);
    /* Once all DMA queued so far on the endpoint is over, `fenced` returns `ticket` or a later
     * one. It starts at 0, and tickets grow. A fence raises no event: it has to be polled. If the
     * peer is gone it may never pass, and READABLE says so. */
    int (*fence)(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint64_t ticket);
    uint64_t (*fenced)(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint);

    /* Small copies by the processor, over on return, to or from any local memory. Errors as dma,
     * but never -EAGAIN. */
    int (*put)(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint64_t peer_offset,
               const uint8_t *bytes, uint32_t length);
    int (*get)(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint, uint64_t peer_offset,
               uint8_t *bytes, uint32_t length);

    /* Frees the endpoint and the windows still open on it. On return no DMA of either side touches
     * their memory, and poll no longer names the endpoint. The peer can still read what was sent.
     */
    void (*disconnect)(struct ferry_bus *bus, struct ferry_bus_endpoint *endpoint);

    /* Returns how many events it wrote. Fewer than `capacity` means that no more were waiting. */
    uint32_t (*poll)(struct ferry_bus *bus, struct ferry_bus_event *events, uint32_t capacity);
    /* Clears `descriptor`, and makes it readable at the next new event. Events that are already
     * waiting need not raise it: poll after arming, and only then sleep. */
    void (*arm)(struct ferry_bus *bus);
    void (*close)(struct ferry_bus *bus);
};

struct ferry_bus {
    const struct ferry_bus_ops *ops;
    /* The peer is in this process and a window's offset is its address, so its memory is given to
     * the fabric as it is. True only of the bus between a rank and the core that it embeds. */
    bool in_process;
    int descriptor;   /* For the owner's poll(2); -1 in the simulator. */
    const char *name; /* "sim", "shim" or "scif". */
};

#endif
