/* Holds what `ferry doctor --hosts` says to real ferryds under such a job. */
#include "host.h"

#include <dirent.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "backends/scif/scif_bus.h"
#include "os/descriptor_limit.h"
#include "os/file.h"

enum {
    HOSTS = 3,
    RANKS_MAX = HOSTS * 32,
    EVENTS_MAX = 64,
};

static struct host hosts[HOSTS];
static const char *fabric = "ofi";

static uint64_t number_in(const json_t *object, const char *key)
{
    assert_true(json_is_integer(json_object_get(object, key)));
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

/* The caller releases it. */
static json_t *ask_doctor(const char *host_count, const char *ranks_per_host, const char *role,
                          int status)
{
    assert_int_equal(host_run(&hosts[0], (const char *[]){FERRY, "doctor", "--fabric", fabric,
                                                          "--set=pool_size=512K", "--json",
                                                          "--hosts", host_count, "--ranks-per-host",
                                                          ranks_per_host, "--role", role, NULL}),
                     status);
    json_t *all = json_loads(host_output(&hosts[0], "out"), 0, NULL);
    json_t *fit = json_incref(json_object_get(all, "fit"));

    json_decref(all);
    return fit;
}

static uint64_t stat_number(const char *key)
{
    return strtoull(host_stat(&hosts[0], key), NULL, 10);
}

static uint64_t count_descriptors(pid_t process)
{
    char path[64];
    uint64_t count = 0;

    snprintf(path, sizeof(path), "/proc/%d/fd", process);
    DIR *directory = opendir(path);
    assert_non_null(directory);
    for (const struct dirent *entry; (entry = readdir(directory)) != NULL;)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

static uint64_t status_bytes(pid_t process, const char *label)
{
    struct ferry_text status = {0};
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/status", process);
    assert_int_equal(ferry_file_read(path, SIZE_MAX / 2, &status, NULL), 0);
    const uint64_t bytes = 1024 * strtoull(strstr(status.bytes, label) + strlen(label), NULL, 10);
    ferry_text_free(&status);
    return bytes;
}

static void connect_all(struct ferry_context **ranks, uint32_t count)
{
    struct ferry_event events[EVENTS_MAX];
    struct ferry_connection *connection;
    struct ferry_address address;
    uint32_t connected = 0;

    for (uint32_t to = 0; to < count; to++) {
        ferry_address(ranks[to], &address);
        for (uint32_t from = 0; from < to; from++)
            assert_int_equal(ferry_connect(ranks[from], &address, 1, NULL, 0, 0, &connection), 0);
    }
    for (const uint64_t began_ns = ferry_clock_ns(); connected < count * (count - 1);
         pause_since(began_ns)) {
        for (uint32_t rank = 0; rank < count; rank++) {
            const int got = ferry_poll(ranks[rank], events, EVENTS_MAX);

            for (const struct ferry_event *event = events; event < events + got; event++) {
                assert_int_not_equal(event->kind, FERRY_EVENT_DISCONNECTED);
                if (event->kind == FERRY_EVENT_CONNECT_REQUEST)
                    assert_int_equal(ferry_accept(ranks[rank], event->connection, NULL, 0, 0), 0);
                connected += event->kind == FERRY_EVENT_CONNECTED;
            }
        }
    }
}

/* A forecast is never below the real figure, and the real one is at least that share of it. */
static void assert_near(const char *what, uint64_t real, uint64_t forecast, uint64_t percent)
{
    print_message("%s: %lu, and the doctor said %lu\n", what, real, forecast);
    assert_in_range(real, forecast * percent / 100, forecast);
}

static void compare(enum ferry_role role, uint32_t ranks_per_host, const char *in_words)
{
    const struct ferry_options options = {
        .job_key = 1,
        .role = role,
        .settings = (const char *[]){"provider=tcp", "connect_timeout=1m", NULL}};
    struct ferry_context *ranks[RANKS_MAX];
    const uint32_t count = HOSTS * ranks_per_host;

    for (uint32_t i = 0; i < HOSTS; i++)
        host_start_on(&hosts[i], fabric, "log_level=error");
    for (uint32_t i = 0; i < count; i++) {
        host_enter(&hosts[i % HOSTS]);
        assert_int_equal(ferry_open(&options, &ranks[i]), 0);
        assert_int_equal(ferry_listen(ranks[i], 1), 0);
    }
    connect_all(ranks, count);

    json_t *fit = ask_doctor("3", in_words, role == FERRY_ROLE_FAR ? "far" : "near", 0);
    /* Those of near ranks are on the same adapter: two to each proxy, and one for datagrams. */
    const uint64_t others = 1 + (role == FERRY_ROLE_FAR ? 0 : ranks_per_host * (2 * HOSTS + 1));

    assert_near("queue pairs", stat_number("device.queue_pairs") + others,
                number_in(json_object_get(fit, "queue_pairs"), "needs"), 100);
    /* Some connections are made, and drop their greetings, before others have begun. */
    assert_near("allocated", stat_number("proxy.allocated_peak"), number_in(fit, "allocated"), 75);
    assert_near("descriptors", count_descriptors(hosts[0].daemon) + FERRY_SCIF_DESCRIPTORS_KEPT,
                number_in(json_object_get(fit, "descriptors"), "needs"), 75);
    assert_near("locked memory", status_bytes(hosts[0].daemon, "VmPin:"),
                number_in(json_object_get(fit, "locked_memory"), "needs"), 90);
    /* With no traffic, pools and rings are not yet resident. */
    assert_near("memory", status_bytes(hosts[0].daemon, "VmHWM:"),
                number_in(json_object_get(fit, "memory"), "needs"), 60);
    json_decref(fit);
    for (uint32_t i = 0; i < HOSTS; i++)
        kill(hosts[i].daemon, SIGKILL);
    for (uint32_t i = 0; i < count; i++)
        ferry_close(ranks[i]);
    for (uint32_t i = 0; i < HOSTS; i++)
        host_stop(&hosts[i], SIGKILL);
}

static void test_a_job_of_far_ranks_takes_what_the_doctor_said(void **state)
{
    (void)state;
    compare(FERRY_ROLE_FAR, 32, "32");
}

static void test_a_job_of_near_ranks_takes_what_the_doctor_said(void **state)
{
    (void)state;
    compare(FERRY_ROLE_NEAR, 3, "3");
}

static void test_a_job_that_does_not_fit_is_a_fault(void **state)
{
    (void)state;
    host_start(&hosts[0], "log_level=error");
    json_t *fit = ask_doctor("128", "120", "near", 1);
    assert_contains(host_output(&hosts[0], "out"), "does not fit, for want of links");
    assert_int_equal(number_in(json_object_get(fit, "links"), "needs"), 128 * 120);
    json_decref(fit);
    host_stop(&hosts[0], SIGKILL);
}

static void test_an_adapter_pins_what_the_doctor_said(void **state)
{
    (void)state;
    fabric = "verbs";
    compare(FERRY_ROLE_FAR, 2, "2");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest on_verbs[] = {
        cmocka_unit_test(test_an_adapter_pins_what_the_doctor_said),
    };
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_job_of_far_ranks_takes_what_the_doctor_said),
        cmocka_unit_test(test_a_job_of_near_ranks_takes_what_the_doctor_said),
        cmocka_unit_test(test_a_job_that_does_not_fit_is_a_fault),
    };

    ferry_limit_raise(RLIMIT_NOFILE); /* All the ranks are in this process. */
    if (argc > 1 && strcmp(argv[1], "verbs") == 0)
        return cmocka_run_group_tests(on_verbs, NULL, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
