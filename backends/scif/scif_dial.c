/* A rank's way to its proxy: connect, read the greeting, map the rings. The proxy needs nothing
 * from the rank for any of it, and so cannot be held up. */
#include <fcntl.h>
#include <string.h>

#include "backends/scif/scif_bus.h"
#include "backends/scif/scif_state.h"
#include "os/clock.h"
#include "os/descriptor_limit.h"
#include "os/descriptors.h"
#include "util/bytes.h"

enum {
    RETRY_MS = 10
};

/* Starts the request, or collects its outcome. */
static int connect_to_host(struct ferry_scif_bus *bus, struct ferry_error *error)
{
    struct scif_portID host = {0, bus->port};

    bus->connected = bus->scif->scif_connect(bus->door, &host) >= 0;
    bus->connecting = !bus->connected && errno == EINPROGRESS;
    /* Once more, since the shim has a new socket after a request that failed. */
    if (bus->connected)
        return ferry_descriptor_make_private_with(bus->door, bus->scif->scif_close) < 0
                   ? ferry_fail(error, -ENOMEM, "no memory for the bus")
                   : 0;
    if (bus->connecting)
        return -EINPROGRESS;
    if (errno == ECONNREFUSED)
        return ferry_fail(error, -ECONNREFUSED,
                          "no proxy listens on SCIF port %u of the host (bus: %s); start ferryd "
                          "there, with the same scif_port%s",
                          bus->port, bus->base.name,
                          bus->scif->emulated ? " and FERRY_SCIF_DIR" : "");
    return ferry_fail_errno(error, "cannot reach SCIF port %u of the host", bus->port);
}

int ferry_scif_dial(enum ferry_scif_choice choice, uint16_t port, struct ferry_bus **bus,
                    struct ferry_error *error)
{
    int result;
    struct ferry_scif_bus *created = ferry_scif_bus_create(choice, &result, error);

    if (created == NULL)
        return result;
    created->port = port;
    fcntl(created->door, F_SETFL, fcntl(created->door, F_GETFL) | O_NONBLOCK);
    *bus = &created->base;
    return 0;
}

static int read_greeting(struct ferry_scif_bus *bus, struct ferry_error *error)
{
    const int count = bus->scif->scif_recv(bus->door, bus->greeting + bus->greeting_length,
                                           (int)(sizeof(bus->greeting) - bus->greeting_length), 0);

    if (count < 0)
        return ferry_fail(error, -ECONNRESET,
                          "the proxy on SCIF port %u hung up; it is stopping, or out of memory or "
                          "descriptors",
                          bus->port);
    bus->greeting_length += (uint32_t)count;
    if (bus->greeting_length < sizeof(bus->greeting))
        return -EINPROGRESS;
    if (ferry_load32(bus->greeting) != FERRY_SCIF_MAGIC)
        return ferry_fail(error, -EPROTO,
                          "what listens on SCIF port %u is not ferryd; check scif_port", bus->port);
    if (ferry_load32(bus->greeting + 4) == FERRY_SCIF_NO_DESCRIPTORS)
        return ferry_fail(error, -EMFILE,
                          "the proxy on SCIF port %u has too few file descriptors left for another "
                          "rank; " FERRY_DESCRIPTORS_REMEDY,
                          bus->port);
    if (ferry_load32(bus->greeting + 4) != FERRY_SCIF_VERSION)
        return ferry_fail(error, -EPROTO,
                          "the proxy has bus version %u and this rank %d; use one release for both",
                          ferry_load32(bus->greeting + 4), FERRY_SCIF_VERSION);
    return 0;
}

int ferry_scif_attach(struct ferry_bus *bus, struct ferry_bus_endpoint **proxy,
                      struct ferry_error *error)
{
    struct ferry_scif_bus *state = ferry_scif_bus_of(bus);
    struct ferry_scif_endpoint *endpoint = NULL;

    int result = state->connected ? 0 : connect_to_host(state, error);
    if (result == 0)
        result = read_greeting(state, error);
    if (result < 0)
        return result;
    result = ferry_scif_endpoint_join(state->scif, state->door, &endpoint);
    state->door = -1;
    if (result == 0)
        result = ferry_scif_bus_add(state, endpoint);
    if (result < 0)
        return ferry_fail(error, result, "cannot map the proxy's rings: %s", strerror(-result));
    endpoint->announced = true;
    *proxy = &endpoint->base;
    return 0;
}

static int await_proxy(struct ferry_scif_bus *bus, uint16_t second_port, uint64_t timeout_ns,
                       struct ferry_bus_endpoint **proxy, struct ferry_error *error)
{
    const uint64_t deadline_ns = ferry_clock_ns() + timeout_ns;
    const uint16_t first_port = bus->port;
    int result = ferry_scif_attach(&bus->base, proxy, error);

    while (result == -EINPROGRESS || result == -ECONNREFUSED) {
        struct scif_pollepd door = {bus->door, bus->connected ? SCIF_POLLIN : SCIF_POLLOUT, 0};
        const uint64_t now_ns = ferry_clock_ns();

        if (result == -EINPROGRESS) {
            if (bus->scif->scif_poll(&door, 1, ferry_clock_timeout_ms(now_ns, deadline_ns)) == 0)
                return ferry_fail(error, -ETIMEDOUT,
                                  "the proxy on SCIF port %u did not answer within attach_timeout; "
                                  "check that it is ferryd, and not stopped",
                                  bus->port);
        } else if (now_ns >= deadline_ns && bus->port == first_port) {
            break;
        } else if (second_port && bus->port == first_port) {
            bus->port = second_port;
        } else {
            bus->port = first_port;
            poll(NULL, 0, RETRY_MS);
        }
        result = ferry_scif_attach(&bus->base, proxy, error);
    }
    return result;
}

int ferry_scif_connect(enum ferry_scif_choice choice, uint16_t port, uint16_t second_port,
                       uint64_t timeout_ns, struct ferry_bus **bus,
                       struct ferry_bus_endpoint **proxy, struct ferry_error *error)
{
    struct ferry_bus *dialled = NULL;

    int result = ferry_scif_dial(choice, port, &dialled, error);
    if (dialled == NULL)
        return result;
    result = await_proxy(ferry_scif_bus_of(dialled), second_port, timeout_ns, proxy, error);
    if (result < 0)
        dialled->ops->close(dialled);
    else
        *bus = dialled;
    return result;
}
