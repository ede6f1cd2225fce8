/* The same pieces of the same two buffers, moved by memcpy or by the shim. */
#include <ferry.h>
#include <scif.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.h"
#include "probe.h"

enum {
    SOURCE_BYTE = 0x5a
};

struct timed_copy {
    size_t piece;
    size_t size; /* Of each buffer. */
    uint64_t total;
    uint8_t *source;
    uint8_t *target;
    scif_epd_t endpoint;
};

static struct timed_copy plan(const uint64_t *numbers)
{
    const struct timed_copy copy = {
        .piece = numbers[0], .size = numbers[1] / 2 / numbers[0] * numbers[0], .total = numbers[2]};

    probe_require(copy.size > 0, "fitting two pieces in the working set");
    return copy;
}

static uint8_t *allocate(size_t size, int byte)
{
    uint8_t *buffer = ferry_alloc(size);

    probe_require(buffer != NULL, "ferry_alloc");
    return buffer ? memset(buffer, byte, size) : NULL;
}

static bool has_arrived(const struct timed_copy *copy)
{
    return copy->target[0] == SOURCE_BYTE &&
           memcmp(copy->target, copy->target + 1, copy->size - 1) == 0;
}

/* The first pass is not timed. */
static void measure(const struct timed_copy *copy,
                    void (*move)(const struct timed_copy *copy, size_t offset))
{
    uint64_t moved = 0;

    for (size_t offset = 0; offset < copy->size; offset += copy->piece)
        move(copy, offset);
    const uint64_t started_ns = ferry_clock_ns();
    for (; moved < copy->total; moved += copy->piece)
        move(copy, moved % copy->size);
    printf("%.0f\n", (double)moved * 1e9 / (double)(ferry_clock_ns() - started_ns));
}

static void move_by_memcpy(const struct timed_copy *copy, size_t offset)
{
    memcpy(copy->target + offset, copy->source + offset, copy->piece);
}

void probe_memcpy(const uint64_t *numbers)
{
    struct timed_copy copy = plan(numbers);

    copy.source = allocate(copy.size, SOURCE_BYTE);
    copy.target = allocate(copy.size, 0);
    measure(&copy, move_by_memcpy);
    probe_require(has_arrived(&copy), "the copy");
}

static void move_by_shim(const struct timed_copy *copy, size_t offset)
{
    probe_require(
        scif_writeto(copy->endpoint, (off_t)offset, copy->piece, (off_t)offset, SCIF_RMA_SYNC) == 0,
        "scif_writeto");
}

static void open_window(const struct timed_copy *copy, uint8_t *buffer)
{
    probe_require(scif_register(copy->endpoint, buffer, copy->size, 0,
                                SCIF_PROT_READ | SCIF_PROT_WRITE, SCIF_MAP_FIXED) == 0,
                  "scif_register");
}

/* Returns once the other process has come this far too. */
static void meet(const struct timed_copy *copy)
{
    char byte = 0;

    probe_require(scif_send(copy->endpoint, &byte, 1, SCIF_SEND_BLOCK) == 1 &&
                      scif_recv(copy->endpoint, &byte, 1, SCIF_RECV_BLOCK) == 1,
                  "meeting the other process");
}

__attribute__((noreturn)) static void be_card(struct timed_copy *copy, struct scif_portID host)
{
    probe_require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && setenv("FERRY_SCIF_NODE", "1", 1) == 0,
                  "becoming a card");
    copy->endpoint = scif_open();
    probe_require(scif_connect(copy->endpoint, &host) >= 0, "scif_connect");
    copy->target = allocate(copy->size, 0);
    open_window(copy, copy->target);
    meet(copy);
    meet(copy);
    exit(!has_arrived(copy));
}

void probe_shim(const uint64_t *numbers)
{
    struct timed_copy copy = plan(numbers);
    struct scif_portID peer;
    const scif_epd_t listener = scif_open();
    const int port = scif_bind(listener, 0);
    int status = 1;

    probe_require(port > 0 && scif_listen(listener, 1) == 0, "scif_listen");
    const pid_t card = fork();
    if (card == 0)
        be_card(&copy, (struct scif_portID){0, (uint16_t)port});
    probe_require(card > 0 && scif_accept(listener, &peer, &copy.endpoint, SCIF_ACCEPT_SYNC) == 0,
                  "scif_accept");
    copy.source = allocate(copy.size, SOURCE_BYTE);
    open_window(&copy, copy.source);
    meet(&copy);
    measure(&copy, move_by_shim);
    meet(&copy);
    probe_require(waitpid(card, &status, 0) == card && status == 0, "the copy");
}
