#include "harness/conformance/scif_rig.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/clock.h"
#include "util/list.h"

#define NODE_VARIABLE "FERRY_SCIF_NODE"
enum {
    BACKLOG = 8,
    PAUSE_US = 50,
};

static enum ferry_scif_choice choice_of(struct ferry_bus_rig *rig)
{
    return FERRY_CONTAINER(rig, struct ferry_scif_rig, base)->choice;
}

static int listen_on_free_port(struct ferry_bus_rig *rig, struct ferry_bus **proxy,
                               struct ferry_error *error)
{
    return ferry_scif_listen(choice_of(rig), 0, BACKLOG, proxy, error);
}

static int attach(struct ferry_bus_rig *rig, struct ferry_bus *proxy, struct ferry_bus **rank,
                  struct ferry_bus_endpoint **endpoint, struct ferry_error *error)
{
    if (*rank == NULL) {
        /* The proxy has opened, so the variable was unset or 0. */
        setenv(NODE_VARIABLE, "1", 1);
        const int result = ferry_scif_dial(choice_of(rig), ferry_scif_port(proxy), rank, error);
        unsetenv(NODE_VARIABLE);
        if (result < 0)
            return result;
    }
    return ferry_scif_attach(*rank, endpoint, error);
}

static uint64_t now_ns(struct ferry_bus_rig *rig)
{
    (void)rig;
    return ferry_clock_ns();
}

static void pause_briefly(struct ferry_bus_rig *rig)
{
    (void)rig;
    usleep(PAUSE_US);
}

static bool raised(struct ferry_bus_rig *rig, struct ferry_bus *bus)
{
    struct pollfd entry = {bus->descriptor, POLLIN, 0};

    (void)rig;
    return poll(&entry, 1, 0) == 1;
}

void ferry_scif_rig_init(struct ferry_scif_rig *rig, enum ferry_scif_choice choice)
{
    *rig = (struct ferry_scif_rig){
        {listen_on_free_port, attach, now_ns, pause_briefly, raised, NULL}, choice};
}
