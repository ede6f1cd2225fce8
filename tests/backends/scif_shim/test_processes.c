#include "pair.h"

#include <grp.h>
#include <sys/resource.h>

enum {
    NOBODY = 65534
};

/* The child keeps the card's end, and this process the host's. */
static pid_t split(struct pair *pair)
{
    const pid_t child = fork_child();
    scif_epd_t *other = child == 0 ? &pair->host : &pair->card;

    assert_int_equal(scif_close(*other), 0);
    *other = -1;
    return child;
}

static void send_offset(scif_epd_t endpoint, off_t offset)
{
    assert_int_equal(scif_send(endpoint, &offset, sizeof(offset), SCIF_SEND_BLOCK), sizeof(offset));
}

static off_t receive_offset(scif_epd_t endpoint)
{
    off_t offset = 0;

    assert_int_equal(scif_recv(endpoint, &offset, sizeof(offset), SCIF_RECV_BLOCK), sizeof(offset));
    return offset;
}

static void await_stop(pid_t child)
{
    int status = 0;

    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_true(WIFSTOPPED(status));
}

static void test_everything_works_while_the_target_is_stopped(void **state)
{
    struct pair *pair = *state;
    uint8_t *page = map_pages(1, 1);
    int mark = 0;

    const pid_t child = split(pair);
    if (child == 0) {
        send_offset(pair->card, add_window(pair->card, page, PAGE, READ_WRITE));
        raise(SIGSTOP);
        _exit(page[0] == 2 && page[1] == 3 ? 0 : 1);
    }
    const off_t remote = receive_offset(pair->host);
    await_stop(child);
    page[0] = 2;
    const off_t local = add_window(pair->host, page, PAGE, READ_WRITE);
    assert_int_equal(scif_writeto(pair->host, local, 1, remote, 0), 0);
    assert_int_equal(scif_fence_mark(pair->host, SCIF_FENCE_INIT_PEER, &mark), 0);
    assert_int_equal(scif_fence_wait(pair->host, mark), 0);
    uint8_t *mapping = scif_mmap(NULL, PAGE, READ_WRITE, 0, pair->host, remote);
    mapping[1] = 3;
    assert_int_equal(scif_munmap(mapping, PAGE), 0);
    assert_int_equal(scif_unregister(pair->host, local, PAGE), 0);
    close_pair(pair);
    kill(child, SIGCONT);
    assert_exits_cleanly(child);
}

static void test_death_is_a_close_that_frees_ports_and_spares_mappings(void **state)
{
    struct pair *pair = *state;
    const scif_epd_t successor = open_on(1);
    uint8_t byte = 0;

    const pid_t child = split(pair);
    if (child == 0) {
        assert_int_equal(scif_bind(open_on(1), 2000), 2000);
        send_offset(pair->card, add_window(pair->card, map_pages(1, 6), PAGE, READ_WRITE));
        send_offset(pair->card, 77);
        raise(SIGSTOP);
    }
    const off_t remote = receive_offset(pair->host);
    uint8_t *mapping = scif_mmap(NULL, PAGE, READ_WRITE, 0, pair->host, remote);
    await_stop(child);
    assert_fails(scif_bind(successor, 2000), EINVAL);
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_fails(scif_vreadfrom(pair->host, &byte, 1, remote, 0), ECONNRESET);
    assert_int_equal(receive_offset(pair->host), 77);
    assert_fails(scif_recv(pair->host, &byte, 1, SCIF_RECV_BLOCK), ECONNRESET);
    assert_true(all_are(mapping, PAGE, 6));
    assert_int_equal(scif_bind(successor, 2000), 2000);
    scif_munmap(mapping, PAGE);
    scif_close(successor);
}

static void test_the_connection_lasts_as_long_as_any_duplicate(void **state)
{
    struct pair *pair = *state;
    uint8_t byte = 0;
    const off_t window = add_window(pair->card, map_pages(1, 4), PAGE, READ_WRITE);
    const int duplicate = dup(pair->card);

    assert_int_equal(scif_close(pair->card), 0);
    pair->card = -1;
    send_offset(duplicate, 5);
    assert_int_equal(receive_offset(pair->host), 5);
    assert_int_equal(scif_vreadfrom(pair->host, &byte, 1, window, SCIF_RMA_SYNC), 0);
    assert_int_equal(byte, 4);
    assert_int_equal(close(duplicate), 0);
    assert_fails(scif_vreadfrom(pair->host, &byte, 1, window, 0), ECONNRESET);
}

static void test_a_child_shares_endpoints_but_not_registered_memory(void **state)
{
    struct pair *pair = *state;
    uint8_t *page = map_pages(2, 1);
    uint8_t byte = 3;
    const off_t window = add_window(pair->card, page, 2 * PAGE, READ_WRITE);
    uint8_t *mapping = scif_mmap(NULL, PAGE, READ_WRITE, 0, pair->host, window);

    const pid_t child = fork_child();
    if (child == 0) {
        assert_fails(msync(mapping, PAGE, MS_ASYNC), ENOMEM);
        receive_offset(pair->card);
        assert_true(all_are(page, 2 * PAGE, 1));
        page[1] = 9;
        assert_int_equal(scif_vwriteto(pair->host, &byte, 1, window + 2, SCIF_RMA_SYNC), 0);
        close_pair(pair);
        _exit(0);
    }
    page[0] = 2;
    send_offset(pair->host, 0);
    assert_exits_cleanly(child);
    assert_memory_equal(page, "\2\1\3", 3);
    assert_memory_equal(mapping, page, PAGE);
    assert_int_equal(scif_events(pair->host, POLLIN | POLLOUT, 0), POLLOUT);
    scif_munmap(mapping, PAGE);
}

static void test_a_child_restarts_the_dma_thread(void **state)
{
    (void)state;
    setenv("FERRY_SCIF_SEED", "1", 1);
    struct pair pair = connect_pair(1);
    uint8_t *source = map_pages(1, 1);
    uint8_t *target = map_pages(1, 0);
    const off_t window = add_window(pair.card, target, PAGE, READ_WRITE);

    assert_int_equal(scif_vwriteto(pair.host, source, PAGE, window, 0), 0);
    const pid_t child = fork_child();
    if (child == 0) {
        assert_int_equal(scif_vwriteto(pair.host, memset(source, 2, PAGE), PAGE, window, 0), 0);
        receive_offset(pair.host);
        _exit(0);
    }
    AWAIT(all_are(target, PAGE, 2));
    send_offset(pair.card, 0);
    assert_exits_cleanly(child);
    close_pair(&pair);
}

/* Such a process has no way to the file behind anonymous shared memory, nor into its peer. */
static void test_an_unprivileged_peer_with_few_descriptors_can_do_it_all(void **state)
{
    enum {
        WINDOWS = 300
    };
    struct pair *pair = *state;
    uint8_t bytes[2] = {0, 8};

    const pid_t child = split(pair);
    if (child == 0) {
        if (geteuid() == 0)
            assert_int_equal(setgroups(0, NULL) | setgid(NOBODY) | setuid(NOBODY), 0);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}), 0);
        uint8_t *shared =
            mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        uint8_t *alias = mremap(memset(shared, 7, PAGE), 0, PAGE, MREMAP_MAYMOVE);
        for (int i = 0; i < WINDOWS; i++)
            add_window(pair->card, map_pages(1, 1), PAGE, READ_WRITE);
        send_offset(pair->card, add_window(pair->card, shared, PAGE, READ_WRITE));
        const uint8_t *theirs =
            scif_mmap(NULL, PAGE, READ_WRITE, 0, pair->card, receive_offset(pair->card));
        _exit(alias[1] == 8 && all_are(theirs, PAGE, 5) ? 0 : 1);
    }
    const off_t remote = receive_offset(pair->host);
    assert_int_equal(scif_vreadfrom(pair->host, bytes, 1, remote, SCIF_RMA_SYNC), 0);
    assert_int_equal(bytes[0], 7);
    assert_int_equal(scif_vwriteto(pair->host, bytes, 2, remote, SCIF_RMA_SYNC), 0);
    send_offset(pair->host, add_window(pair->host, map_pages(1, 5), PAGE, READ_WRITE));
    assert_exits_cleanly(child);
}

#ifndef __SANITIZE_ADDRESS__
static volatile size_t allocations;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

__attribute__((visibility("default"))) void *malloc(size_t size)
{
    allocations++;
    return __libc_malloc(size);
}

__attribute__((visibility("default"))) void *calloc(size_t nmemb, size_t size)
{
    allocations++;
    return __libc_calloc(nmemb, size);
}
#endif

/* The real call is a bare close(2), which survives a heap that the program has spoilt. */
static void test_close_allocates_nothing(void **state)
{
#ifdef __SANITIZE_ADDRESS__
    (void)state;
    print_message("the sanitizer has its own malloc\n");
    skip();
#else
    struct pair *pair = *state;
    const size_t before_register = allocations;

    add_window(pair->card, map_pages(1, 1), PAGE, READ_WRITE);
    const size_t before_close = allocations;
    assert_true(before_close > before_register);
    close_pair(pair);
    assert_int_equal(allocations, before_close);
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(test_close_allocates_nothing),
        PAIR_TEST(test_everything_works_while_the_target_is_stopped),
        PAIR_TEST(test_death_is_a_close_that_frees_ports_and_spares_mappings),
        PAIR_TEST(test_the_connection_lasts_as_long_as_any_duplicate),
        PAIR_TEST(test_a_child_shares_endpoints_but_not_registered_memory),
        PAIR_TEST(test_a_child_restarts_the_dma_thread),
        PAIR_TEST(test_an_unprivileged_peer_with_few_descriptors_can_do_it_all),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
