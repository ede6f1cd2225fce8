/* What libferry has for the provider: short names, the region cache, and launchers' job keys. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../runtime/ferryd/host.h"
#include "os/backing.h"

enum {
    SIZE = 256 << 10,
    PAGE = 4096,
    JOB = 77,
};

static struct host host;
static struct test_rank reader;
static struct test_rank owner;

static int start_host(void **state)
{
    (void)state;
    host_start(&host, "same_host_shortcut=no");
    return 0;
}

static int stop_host(void **state)
{
    (void)state;
    return host_stop(&host, SIGTERM);
}

static int open_ranks(void **state)
{
    (void)state;
    setenv("FERRY_REGISTRATION_CACHE", "512K", 1);
    reader = rank_open(&host, JOB);
    owner = rank_open(&host, JOB);
    ranks_connect(&reader, &owner);
    return 0;
}

static int close_ranks(void **state)
{
    (void)state;
    rank_close(&reader);
    rank_close(&owner);
    return 0;
}

static uint8_t *map_at(void *address, size_t size, int byte)
{
    uint8_t *memory = mmap(address, size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

    assert_true(memory != MAP_FAILED);
    return memset(memory, byte, size);
}

/* A failure ends the connection, so it makes another. */
static enum ferry_status transfer(enum ferry_op op, uint64_t short_key, const uint8_t *address,
                                  size_t length)
{
    struct ferry_key key;

    ferry_key_expand(short_key, &key);
    rank_post(&reader, op, &key, (uintptr_t)address, length);
    const enum ferry_status status = rank_expect(&reader, FERRY_EVENT_COMPLETION).status;

    if (status != FERRY_OK) {
        rank_expect(&reader, FERRY_EVENT_DISCONNECTED);
        rank_expect(&owner, FERRY_EVENT_DISCONNECTED);
        ranks_connect(&reader, &owner);
    }
    return status;
}

static uint64_t key_after_use(uint8_t *memory, size_t length, uint32_t access)
{
    struct ferry_region *region;

    assert_int_equal(ferry_region_acquire(owner.context, memory, length, access, &region), 0);
    const uint64_t key = ferry_region_short_key(region);
    assert_int_equal(transfer(FERRY_OP_READ, key, memory, length), FERRY_OK);
    assert_true(memcmp(reader.memory, memory, length) == 0);
    assert_int_equal(ferry_region_release(owner.context, region), 0);
    return key;
}

static void test_short_key_reaches_its_own_bytes_and_no_others(void **state)
{
    uint8_t *const start = owner.memory + 100;
    struct ferry_region *region;

    (void)state;
    assert_int_equal(ferry_register(owner.context, start, 1000, FERRY_ACCESS_REMOTE_WRITE, &region),
                     0);
    const uint64_t key = ferry_region_short_key(region);

    memset(reader.memory, 7, 1000);
    assert_int_equal(transfer(FERRY_OP_WRITE, key, start + 500, 500), FERRY_OK);
    assert_int_equal(transfer(FERRY_OP_WRITE, key, start + 501, 500), FERRY_REMOTE_ACCESS);
    assert_int_equal(transfer(FERRY_OP_WRITE, key, start - 1, 8), FERRY_REMOTE_ACCESS);
    assert_int_equal(transfer(FERRY_OP_WRITE, key, NULL, 8), FERRY_REMOTE_ACCESS);
    assert_int_equal(transfer(FERRY_OP_READ, key, start, 8), FERRY_REMOTE_ACCESS);
    assert_int_equal(transfer(FERRY_OP_WRITE, key ^ UINT64_C(1) << 40, start, 8),
                     FERRY_REMOTE_ACCESS);
    assert_int_equal(ferry_deregister(owner.context, region), 0);
    assert_int_equal(transfer(FERRY_OP_WRITE, key, start, 8), FERRY_REMOTE_ACCESS);
    for (int at = -100; at < 2000; at++)
        assert_int_equal(start[at], at >= 500 && at < 1000 ? 7 : 0);
}

static void test_ranks_that_register_alike_have_other_short_keys(void **state)
{
    (void)state;
    assert_int_not_equal(ferry_region_short_key(reader.region),
                         ferry_region_short_key(owner.region));
}

static void test_short_address_expands_unless_the_fabrics_differ(void **state)
{
    struct ferry_short_address shortened;
    struct ferry_address address;

    (void)state;
    ferry_address_shorten(&owner.address, &shortened);
    assert_int_equal(ferry_address_expand(reader.context, &shortened, &address), 0);
    assert_memory_equal(&address, &owner.address, sizeof(address));
    address.bytes[1] = 6;
    address.bytes[19] = 1;
    ferry_address_shorten(&address, &shortened);
    assert_int_equal(ferry_address_expand(reader.context, &shortened, &address), -ENETUNREACH);
}

static void test_region_is_reused_until_a_page_of_it_is_replaced(void **state)
{
    uint8_t *memory = map_at(NULL, SIZE, 1);
    const uint64_t first = key_after_use(memory, SIZE, FERRY_ACCESS_REMOTE_READ);

    (void)state;
    memset(memory, 2, SIZE);
    assert_int_equal(key_after_use(memory + 99, SIZE / 2, FERRY_ACCESS_REMOTE_READ), first);
    map_at(memory + SIZE - PAGE, PAGE, 3);
    const uint64_t second = key_after_use(memory, SIZE, FERRY_ACCESS_REMOTE_READ);
    assert_int_not_equal(second, first);

    /* Registered again by another use, the new pages are as shared as the old. */
    munmap(memory, SIZE);
    map_at(memory, SIZE, 4);
    key_after_use(memory, SIZE, FERRY_ACCESS_REMOTE_READ | FERRY_ACCESS_LOCAL_WRITE);
    assert_int_not_equal(key_after_use(memory, SIZE, FERRY_ACCESS_REMOTE_READ), second);
    munmap(memory, SIZE);
}

static void test_cache_keeps_to_its_limit_and_to_where_a_writable_region_starts(void **state)
{
    uint8_t *memory = owner.memory;
    const uint32_t writable = FERRY_ACCESS_REMOTE_READ | FERRY_ACCESS_REMOTE_WRITE;
    const uint64_t oldest = key_after_use(memory, SIZE, FERRY_ACCESS_REMOTE_READ);
    const uint64_t kept = key_after_use(memory + SIZE, SIZE, FERRY_ACCESS_REMOTE_READ);

    (void)state;
    key_after_use(memory + 2 * (size_t)SIZE, SIZE, FERRY_ACCESS_REMOTE_READ);
    assert_int_equal(transfer(FERRY_OP_READ, oldest, memory, 8), FERRY_REMOTE_ACCESS);
    assert_int_equal(key_after_use(memory + SIZE, SIZE, FERRY_ACCESS_REMOTE_READ), kept);
    const uint64_t whole = key_after_use(memory, PAGE, writable);
    assert_int_equal(key_after_use(memory, PAGE - 1, writable), whole);
    assert_int_not_equal(key_after_use(memory + 1, PAGE - 1, writable), whole);
}

/* Moving the pages aside holds them, as a device would. */
static void test_frames_tell_new_pages_from_old(void **state)
{
    struct ferry_backing backing;
    uint8_t *memory = map_at(NULL, SIZE, 1);
    uint8_t *aside = map_at(NULL, PAGE, 0);

    (void)state;
    ferry_backing_open(&backing, FERRY_BACKING_FRAMES);
    const uint64_t before = ferry_backing_digest(&backing, memory, SIZE);
    const uint64_t again = ferry_backing_digest(&backing, memory, SIZE);
    assert_true(mremap(memory + PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, aside) == aside);
    const uint64_t with_hole = ferry_backing_digest(&backing, memory, SIZE);
    map_at(memory + PAGE, PAGE, 1);
    const uint64_t after = ferry_backing_digest(&backing, memory, SIZE);
    ferry_backing_close(&backing);
    munmap(memory, SIZE);
    munmap(aside, PAGE);
    if (before == 0) {
        print_message("skipped: only root is told of page frames\n");
        skip();
    }
    assert_int_equal(again, before);
    assert_int_equal(with_hole, 0);
    assert_true(after != 0 && after != before);
}

static uint64_t key_with(const char *name, const char *value)
{
    uint64_t key = 0;

    setenv(name, value, 1);
    if (ferry_job_key(&key) < 0)
        fail_msg("%s", ferry_last_error());
    return key;
}

static void write_secret(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");

    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void test_job_key_follows_the_job_and_the_users_secret(void **state)
{
    char path[64];
    uint64_t key;

    (void)state;
    snprintf(path, sizeof(path), "%s/.ferry-secret", host.directory);
    unsetenv("FERRY_JOB_KEY");
    setenv("HOME", host.directory, 1);
    setenv("SLURM_JOB_ID", "12", 1);
    const uint64_t first = key_with("SLURM_STEP_ID", "3");
    assert_int_equal(key_with("SLURM_PROCID", "9"), first);
    assert_int_not_equal(key_with("SLURM_STEP_ID", "4"), first);
    /* Open MPI's own is no secret under srun. */
    setenv("SLURM_STEP_ID", "3", 1);
    assert_int_equal(key_with("OMPI_MCA_orte_precondition_transports", "0a-0b"), first);

    unlink(path);
    assert_int_not_equal(key_with("SLURM_STEP_ID", "3"), first);
    write_secret(path, "0123456789abcdef\n");
    const uint64_t plain = key_with("SLURM_STEP_ID", "3");
    write_secret(path, "\xef\xbb\xbf 0123456789ABCDEF \r\n\r\n");
    assert_int_equal(key_with("SLURM_STEP_ID", "3"), plain);
    write_secret(path, "short\n");
    assert_int_equal(ferry_job_key(&key), -EINVAL);
    chmod(path, 0644);
    assert_int_equal(ferry_job_key(&key), -EACCES);
    assert_contains(ferry_last_error(), "only you");

    const uint64_t drawn = key_with("OMPI_COMM_WORLD_SIZE", "2");
    assert_int_not_equal(key_with("OMPI_MCA_orte_precondition_transports", "0a-0c"), drawn);
    assert_int_equal(key_with("FERRY_JOB_KEY", "5"), 5);
}

#define WITH_RANKS(test) cmocka_unit_test_setup_teardown(test, open_ranks, close_ranks)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_RANKS(test_short_key_reaches_its_own_bytes_and_no_others),
        WITH_RANKS(test_ranks_that_register_alike_have_other_short_keys),
        WITH_RANKS(test_short_address_expands_unless_the_fabrics_differ),
        WITH_RANKS(test_region_is_reused_until_a_page_of_it_is_replaced),
        WITH_RANKS(test_cache_keeps_to_its_limit_and_to_where_a_writable_region_starts),
        cmocka_unit_test(test_frames_tell_new_pages_from_old),
        cmocka_unit_test(test_job_key_follows_the_job_and_the_users_secret),
    };

    return cmocka_run_group_tests(tests, start_host, stop_host);
}
