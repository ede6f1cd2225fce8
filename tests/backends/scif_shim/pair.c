#include "pair.h"

#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <time.h>

int set_up_pair(void **state)
{
    static struct pair pair;
    unsigned long machine = 0;
    char text[24];

    assert_int_equal(getrandom(&machine, sizeof(machine), 0), sizeof(machine));
    snprintf(text, sizeof(text), "%lu", machine);
    setenv("FERRY_SCIF_MACHINE", text, 1);
    pair = connect_pair(1);
    *state = &pair;
    return 0;
}

int tear_down_pair(void **state)
{
    static const char *const variables[] = {"FERRY_SCIF_SEED", "FERRY_SCIF_NODES", "FERRY_SCIF_DIR",
                                            "FERRY_SCIF_TIMEOUT_MS", "FERRY_SCIF_PRIVILEGED"};

    close_pair(*state);
    for (size_t i = 0; i < sizeof(variables) / sizeof(variables[0]); i++)
        unsetenv(variables[i]);
    return 0;
}

scif_epd_t open_on(int node)
{
    setenv("FERRY_SCIF_NODE", (const char[]){(char)('0' + node), '\0'}, 1);
    const scif_epd_t endpoint = scif_open();
    unsetenv("FERRY_SCIF_NODE");
    assert_true(endpoint >= 0);
    return endpoint;
}

scif_epd_t open_listener(int backlog, struct scif_portID *address)
{
    const scif_epd_t listener = open_on(0);
    const int port = scif_bind(listener, 0);

    assert_true(port >= SCIF_PORT_RSVD);
    assert_int_equal(scif_listen(listener, backlog), 0);
    *address = (struct scif_portID){0, (uint16_t)port};
    return listener;
}

scif_epd_t request_from(int node, struct scif_portID address)
{
    const scif_epd_t endpoint = open_on(node);

    assert_int_equal(fcntl(endpoint, F_SETFL, O_NONBLOCK), 0);
    assert_fails(scif_connect(endpoint, &address), EINPROGRESS);
    return endpoint;
}

struct pair connect_pair(int card_node)
{
    struct scif_portID address;
    struct scif_portID peer;
    const scif_epd_t listener = open_listener(1, &address);
    struct pair pair = {-1, request_from(card_node, address)};

    assert_int_equal(scif_accept(listener, &peer, &pair.host, SCIF_ACCEPT_SYNC), 0);
    assert_int_equal(scif_connect(pair.card, &address), peer.port);
    assert_int_equal(peer.node, card_node);
    assert_int_equal(fcntl(pair.card, F_SETFL, 0), 0);
    assert_int_equal(scif_close(listener), 0);
    return pair;
}

void close_pair(struct pair *pair)
{
    if (pair->host >= 0)
        assert_int_equal(scif_close(pair->host), 0);
    if (pair->card >= 0)
        assert_int_equal(scif_close(pair->card), 0);
    *pair = (struct pair){-1, -1};
}

int scif_events(scif_epd_t endpoint, int wanted, int timeout_ms)
{
    struct scif_pollepd entry = {endpoint, (short)wanted, 0};
    const int count = scif_poll(&entry, 1, timeout_ms);

    assert_int_equal(count, entry.revents != 0);
    return entry.revents;
}

int plain_events(scif_epd_t endpoint, int wanted, int timeout_ms)
{
    struct pollfd entry = {scif_get_fd(endpoint), (short)wanted, 0};

    assert_true(poll(&entry, 1, timeout_ms) >= 0);
    return entry.revents;
}

uint8_t *map_pages(size_t count, int byte)
{
    uint8_t *pages =
        mmap(NULL, count * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    assert_ptr_not_equal(pages, MAP_FAILED);
    return memset(pages, byte, count * PAGE);
}

off_t add_window(scif_epd_t endpoint, void *address, size_t length, int rights)
{
    const off_t offset = scif_register(endpoint, address, length, 0, rights, 0);

    if (offset == SCIF_REGISTER_FAILED)
        fail_msg("scif_register: %s", strerror(errno));
    return offset;
}

bool all_are(const volatile uint8_t *bytes, size_t length, int byte)
{
    for (size_t i = 0; i < length; i++) {
        if (bytes[i] != byte)
            return false;
    }
    return true;
}

uint64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void yield_since(uint64_t began_ms)
{
    assert_true(now_ms() - began_ms < DEADLINE_MS);
    sched_yield();
}

static void *run_in_background(void *argument)
{
    struct background *background = argument;

    background->id = gettid();
    background->result = background->call(background->endpoint);
    background->error = errno;
    return NULL;
}

static bool is_asleep(pid_t thread)
{
    char text[256] = "";

    snprintf(text, sizeof(text), "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(text, "r");
    const bool asleep = file && fgets(text, sizeof(text), file) && strstr(text, ") S ");
    if (file)
        fclose(file);
    return asleep;
}

void await_blocked(const struct background *background)
{
    AWAIT(is_asleep(background->id));
}

void start_blocked(struct background *background, int (*call)(scif_epd_t), scif_epd_t endpoint)
{
    *background = (struct background){.call = call, .endpoint = endpoint};
    assert_int_equal(pthread_create(&background->thread, NULL, run_in_background, background), 0);
    AWAIT(background->id != 0);
    await_blocked(background);
}

int finish(struct background *background)
{
    const struct timespec deadline = {time(NULL) + DEADLINE_MS / 1000, 0};

    assert_int_equal(pthread_timedjoin_np(background->thread, NULL, &deadline), 0);
    errno = background->error;
    return background->result;
}

pid_t fork_child(void)
{
    const pid_t child = fork();

    assert_true(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        alarm(DEADLINE_MS / 1000);
    }
    return child;
}

void assert_exits_cleanly(pid_t child)
{
    int status = -1;

    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}
