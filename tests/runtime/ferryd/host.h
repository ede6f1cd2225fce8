/* Emulated hosts with a real ferryd each, on libfabric over loopback, and ranks in this process. */
#ifndef FERRY_TESTS_RUNTIME_FERRYD_HOST_H
#define FERRY_TESTS_RUNTIME_FERRYD_HOST_H

#include <errno.h>
#include <ferry.h>
#include <stdbool.h>
#include <sys/types.h>

#include "../../check.h"
#include "os/clock.h"

enum {
    DEADLINE_MS = 20000,
    MEMORY_SIZE = 1 << 20,
    SCIF_PORT = 2068,
};

#define AWAIT(condition)                                            \
    for (const uint64_t began_ns = ferry_clock_ns(); !(condition);) \
    pause_since(began_ns)

struct host {
    char directory[32];
    pid_t daemon;
    uint32_t card;  /* That the next rank is on: 0 or 1. */
    uint64_t label; /* Likewise. */
};

struct test_rank {
    struct ferry_context *context;
    uint8_t *memory; /* MEMORY_SIZE bytes, all registered. */
    struct ferry_region *region;
    struct ferry_key key;
    struct ferry_address address;
    struct ferry_connection *connection;
};

/* `setting` is one more "name=value" for ferryd. */
void host_start(struct host *host, const char *setting);
/* The same on the fabric of that name. */
void host_start_on(struct host *host, const char *fabric, const char *setting);
/* Sends the signal, and returns ferryd's wait status. */
int host_stop(struct host *host, int signal_number);
/* What follows in this process happens on a card of `host`. */
void host_enter(const struct host *host);
bool host_logged(const struct host *host, const char *words);
unsigned host_count_logged(const struct host *host, const char *words);
void host_print_log(const struct host *host);
/* What `ferry stat KEY` prints; valid until the next call. */
const char *host_stat(const struct host *host, const char *key);
/* Starts a program on the host, with both its streams in the file `name` there. */
pid_t host_spawn(const struct host *host, const char *name, const char *const *arguments);
/* Runs one to its end, and returns its exit status. Its output is the file "out". */
int host_run(const struct host *host, const char *const *arguments);
/* Valid until the next call that reads from a host. */
const char *host_output(const struct host *host, const char *name);

void pause_since(uint64_t began_ns);

/* A far rank that listens on service 1. */
struct test_rank rank_open(const struct host *host, uint64_t job_key);
void rank_close(struct test_rank *rank);
void ranks_connect(struct test_rank *from, struct test_rank *to);
/* The next event, which must be of that kind. */
struct ferry_event rank_expect(const struct test_rank *rank, enum ferry_event_kind kind);
/* Posts `op` with the first `length` bytes of the rank's memory. */
void rank_post(const struct test_rank *rank, enum ferry_op op, const struct ferry_key *key,
               uint64_t offset, size_t length);
/* Writes all of one rank's memory to the other's, and checks that it arrived. */
void assert_write_works(const struct test_rank *from, const struct test_rank *to, int byte);

#endif
