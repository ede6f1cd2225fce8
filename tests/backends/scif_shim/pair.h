/* What the shim's tests share. They use nothing but scif.h, as somebody else's program would. */
#ifndef TESTS_SCIF_SHIM_PAIR_H
#define TESTS_SCIF_SHIM_PAIR_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <pthread.h>
#include <scif.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define PAGE ((size_t)4096)
#define READ_WRITE (SCIF_PROT_READ | SCIF_PROT_WRITE)
#define DEADLINE_MS 10000

#define assert_fails(call, code)                    \
    do {                                            \
        const intptr_t returned = (intptr_t)(call); \
        const int reported = errno;                 \
        assert_int_equal(returned, -1);             \
        assert_int_equal(reported, code);           \
    } while (0)

/* Waits, with a deadline, for something that raises no event. */
#define AWAIT(condition)                                    \
    for (const uint64_t began_ms = now_ms(); !(condition);) \
    yield_since(began_ms)

/* A test with a connected pair as its state, on a machine of its own. */
#define PAIR_TEST(function) cmocka_unit_test_setup_teardown(function, set_up_pair, tear_down_pair)

struct pair {
    scif_epd_t host; /* The accepting end, on node 0. */
    scif_epd_t card;
};

int set_up_pair(void **state);
int tear_down_pair(void **state);

scif_epd_t open_on(int node);
/* On node 0. */
scif_epd_t open_listener(int backlog, struct scif_portID *address);
/* Leaves a request pending, on an endpoint with O_NONBLOCK. */
scif_epd_t request_from(int node, struct scif_portID address);
struct pair connect_pair(int card_node);
void close_pair(struct pair *pair);

/* What scif_poll, or plain poll(2), reports within `timeout_ms`. */
int scif_events(scif_epd_t endpoint, int wanted, int timeout_ms);
int plain_events(scif_epd_t endpoint, int wanted, int timeout_ms);

uint8_t *map_pages(size_t count, int byte);
off_t add_window(scif_epd_t endpoint, void *address, size_t length, int rights);
bool all_are(const volatile uint8_t *bytes, size_t length, int byte);

uint64_t now_ms(void);
void yield_since(uint64_t began_ms);

/* A call made by a thread of its own. */
struct background {
    int (*call)(scif_epd_t endpoint);
    scif_epd_t endpoint;
    pthread_t thread;
    volatile pid_t id;
    int result;
    int error;
};

/* Returns once the thread sleeps in the kernel. */
void start_blocked(struct background *background, int (*call)(scif_epd_t), scif_epd_t endpoint);
void await_blocked(const struct background *background);
/* Returns its result, and sets errno. */
int finish(struct background *background);

/* The child dies with this process. */
pid_t fork_child(void);
void assert_exits_cleanly(pid_t child);

#endif
