/* What an operator is told of who failed and why, and how ferryd is taken out of service. */
#include "host.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/devices.h"

enum {
    KEY = 1,
    OTHER_KEY = 2,
};

/* Rank 7 of job 4711 is on mic0 of the first host, and rank 8 on mic1 of the second. */
static struct host hosts[2];
static struct test_rank ranks[2];

static int start_job(void **state)
{
    (void)state;
    setenv("SLURM_JOB_ID", "4711", 1);
    /* The level of an mpxyd.conf. */
    for (uint32_t i = 0; i < 2; i++) {
        host_start(&hosts[i], "log_level=error");
        hosts[i].card = i;
        hosts[i].label = 7 + i;
        ranks[i] = rank_open(&hosts[i], KEY);
    }
    ranks_connect(&ranks[0], &ranks[1]);
    return 0;
}

static int end_job(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < 2; i++) {
        if (ranks[i].context)
            rank_close(&ranks[i]);
        host_stop(&hosts[i], SIGKILL);
    }
    return 0;
}

static void close_rank(uint32_t index)
{
    rank_close(&ranks[index]);
    ranks[index].context = NULL;
}

FERRY_PRINTF(2, 3) static void await_one_line(const struct host *host, const char *format, ...)
{
    const uint64_t deadline_ns = ferry_clock_ns() + DEADLINE_MS * FERRY_MILLISECOND;
    char words[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(words, sizeof(words), format, arguments);
    va_end(arguments);
    AWAIT(host_logged(host, words) || ferry_clock_ns() > deadline_ns);
    if (host_count_logged(host, words) != 1)
        fail_msg("expected once '%s' in:\n%s", words, host_output(host, "log"));
}

static void test_a_job_that_ends_well_leaves_no_error(void **state)
{
    (void)state;
    assert_write_works(&ranks[0], &ranks[1], 1);
    close_rank(0);
    close_rank(1);
    for (uint32_t i = 0; i < 2; i++) {
        AWAIT(strcmp(host_stat(&hosts[i], "jobs"), "") == 0);
        assert_int_equal(host_count_logged(&hosts[i], "\n"), 1);
    }
}

static void test_stat_has_the_names_and_each_jobs_traffic(void **state)
{
    char words[128];

    (void)state;
    setenv("FERRY_JOB_NAME", "two\nlines \"\\", 1);
    struct test_rank other = rank_open(&hosts[0], OTHER_KEY);
    unsetenv("FERRY_JOB_NAME");
    assert_write_works(&ranks[0], &ranks[1], 1);
    assert_contains(host_stat(&hosts[0], "jobs.0"), "4711");
    assert_string_equal(host_stat(&hosts[0], "jobs.0.bytes_posted"), "1048576\n");
    assert_string_equal(host_stat(&hosts[1], "jobs.0.bytes_delivered"), "1048576\n");
    assert_string_equal(host_stat(&hosts[0], "jobs.1.operations"), "0\n");
    snprintf(words, sizeof(words), "job_name=4711 label=8 process=%d card=mic1", getpid());
    assert_contains(host_stat(&hosts[1], "ranks"), words);
    snprintf(words, sizeof(words), "peer_host=%s peer_address=127.0.0.1:", ferry_host_name());
    assert_contains(host_stat(&hosts[0], "links"), words);

    assert_int_equal(host_run(&hosts[0], (const char *[]){FERRY, "stat", "--prometheus", NULL}), 0);
    assert_contains(host_output(&hosts[0], "out"),
                    "\nferry_job_posted_bytes_total{adapter=\"tcp\",job_number=\"0\","
                    "job_name=\"4711\"} 1048576\n");
    assert_contains(host_output(&hosts[0], "out"), "job_name=\"two?lines \\\"\\\\\"} 0\n");
    rank_close(&other);
}

static void test_a_refused_operation_is_named_at_both_ends(void **state)
{
    const char *host = ferry_host_name();

    (void)state;
    rank_post(&ranks[0], FERRY_OP_WRITE, &ranks[1].key, MEMORY_SIZE, 8);
    await_one_line(&hosts[0],
                   "error: a connection failed: remote access error: one of its own operations "
                   "failed; here: host %s, job 0 \"4711\", label 7, process %d, card mic0; peer: "
                   "host %s, label 8, address 127.0.0.1:",
                   host, getpid(), host);
    await_one_line(&hosts[1],
                   "an operation of the peer's was refused here; here: host %s, job 0 \"4711\", "
                   "label 8, process %d, card mic1; peer: host %s, label 7",
                   host, getpid(), host);
}

static void test_a_rank_that_is_killed_is_named(void **state)
{
    (void)state;
    hosts[0].label = 9;
    const pid_t child = fork();

    if (child == 0) {
        struct test_rank doomed = rank_open(&hosts[0], KEY);
        struct ferry_event event;

        ferry_connect(doomed.context, &ranks[1].address, 1, NULL, 0, 0, &doomed.connection);
        while (ferry_wait(doomed.context, &event, 1, DEADLINE_MS) == 1)
            continue;
        _exit(1);
    }
    struct ferry_connection *asked = rank_expect(&ranks[1], FERRY_EVENT_CONNECT_REQUEST).connection;
    assert_int_equal(ferry_accept(ranks[1].context, asked, NULL, 0, 0), 0);
    rank_expect(&ranks[1], FERRY_EVENT_CONNECTED);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    await_one_line(&hosts[0],
                   "error: a rank was lost: it went without closing, with 1 connection open; here: "
                   "host %s, job 0 \"4711\", label 9, process %d, card mic0\n",
                   ferry_host_name(), child);
    rank_expect(&ranks[1], FERRY_EVENT_DISCONNECTED);
    await_one_line(&hosts[1], "a connection failed: link lost: the peer rank is gone");
    await_one_line(&hosts[1], "peer: host %s, label 9,", ferry_host_name());
}

static void test_a_lost_link_is_logged_with_its_connections(void **state)
{
    (void)state;
    kill(hosts[1].daemon, SIGKILL);
    await_one_line(&hosts[0], "error: a link failed: link lost: ");
    await_one_line(&hosts[0],
                   "with 1 connection open; here: host %s, job 0 \"4711\"; peer: host %s",
                   ferry_host_name(), ferry_host_name());
    rank_expect(&ranks[0], FERRY_EVENT_DISCONNECTED);
    await_one_line(&hosts[0], "a connection failed: link lost");
}

static void test_a_wrong_key_is_logged_once_at_both_ends(void **state)
{
    struct ferry_connection *connection;

    (void)state;
    setenv("FERRY_CONNECT_TIMEOUT", "300ms", 1);
    struct test_rank stranger = rank_open(&hosts[0], OTHER_KEY);
    unsetenv("FERRY_CONNECT_TIMEOUT");
    assert_int_equal(ferry_connect(stranger.context, &ranks[1].address, 1, NULL, 0, 0, &connection),
                     0);
    assert_int_equal(rank_expect(&stranger, FERRY_EVENT_DISCONNECTED).status, FERRY_TIMED_OUT);
    await_one_line(&hosts[0], "a connection failed: timed out: the peer had not answered");
    AWAIT(strtoul(host_stat(&hosts[1], "datagrams_wrong_key"), NULL, 10) > 1);
    await_one_line(&hosts[1],
                   "error: a peer was refused: its job key is not that of any job here; here: host "
                   "%s; peer: host %s, label 7, address 127.0.0.1:",
                   ferry_host_name(), ferry_host_name());
    rank_close(&stranger);
}

static void test_a_flood_of_refusals_is_summed_up(void **state)
{
    struct ferry_connection *connection;
    struct ferry_event event;

    (void)state;
    for (uint32_t i = 0; i < 50; i++)
        assert_int_equal(
            ferry_connect(ranks[0].context, &ranks[1].address, 99, NULL, 0, 0, &connection), 0);
    for (uint32_t ended = 0, turn = 0; ended < 50; turn++) {
        assert_true(turn < DEADLINE_MS);
        assert_int_equal(ferry_poll(ranks[1].context, &event, 1), 0);
        ended += (uint32_t)ferry_wait(ranks[0].context, &event, 1, 1);
    }
    assert_int_equal(host_count_logged(&hosts[0], "no such rank listens"), 8);
    kill(hosts[0].daemon, SIGTERM);
    await_one_line(&hosts[0],
                   "42 more in 10 s, the last of them: a connection failed: unreachable");
}

static void test_kill_says_how_many_ranks_it_ended(void **state)
{
    (void)state;
    struct test_rank other = rank_open(&hosts[0], OTHER_KEY);
    assert_int_equal(host_run(&hosts[0], (const char *[]){FERRYD, "-k", NULL}), 0);
    assert_string_equal(host_output(&hosts[0], "out"), "ferryd: stopped, and ended 2 ranks\n");
    assert_int_equal(host_count_logged(&hosts[0], "a rank was lost: this proxy is stopping"), 2);
    rank_close(&other);
}

static void test_a_drain_lets_the_running_job_finish_and_takes_no_other(void **state)
{
    const struct ferry_options new_job = {.job_key = OTHER_KEY, .label = 3};
    struct ferry_context *refused = NULL;
    int status = -1;

    (void)state;
    const pid_t drainer = host_spawn(&hosts[0], "drain", (const char *[]){FERRYD, "--drain", NULL});
    await_one_line(&hosts[0], "draining: no new job is taken; 1 rank attached");
    assert_int_equal(ferry_open(&new_job, &refused), -ECONNREFUSED);
    assert_contains(ferry_last_error(), "draining");
    await_one_line(&hosts[0], "takes no new job; here: host %s, job \"4711\", label 3, process %d",
                   ferry_host_name(), getpid());
    assert_int_equal(host_run(&hosts[0], (const char *[]){FERRY, "stat", "--health", NULL}), 1);
    assert_string_equal(host_output(&hosts[0], "out"), "ferryd unfit: it is draining\n");

    struct test_rank late = rank_open(&hosts[0], KEY);
    ranks_connect(&late, &ranks[1]);
    close_rank(0);
    assert_write_works(&late, &ranks[1], 1);
    assert_int_equal(waitpid(drainer, &status, WNOHANG), 0);
    rank_close(&late);
    AWAIT(waitpid(drainer, &status, WNOHANG) == drainer);
    assert_int_equal(status, 0);
    assert_string_equal(host_output(&hosts[0], "drain"), "ferryd: drained, and ended 0 ranks\n");

    siginfo_t end = {0};
    assert_int_equal(waitid(P_PID, (id_t)hosts[0].daemon, &end, WEXITED | WNOWAIT), 0);
    assert_true(end.si_code == CLD_EXITED && end.si_status == 0);
}

/* This process stands in for one, and would die of the signal. */
static void test_a_ferryd_too_old_to_drain_is_left_running(void **state)
{
    const struct flock whole = {.l_type = F_WRLCK};
    char setting[64];

    (void)state;
    snprintf(setting, sizeof(setting), "lock_file=%s/old.pid", hosts[0].directory);
    const int file = open(strchr(setting, '/'), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(fcntl(file, F_SETLK, &whole), 0);
    assert_int_equal(
        host_run(&hosts[0], (const char *[]){FERRYD, "--drain", "--set", setting, NULL}), 3);
    assert_contains(host_output(&hosts[0], "out"), "too old to drain");
    close(file);
}

#define WITH_JOB(test) cmocka_unit_test_setup_teardown(test, start_job, end_job)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_JOB(test_a_job_that_ends_well_leaves_no_error),
        WITH_JOB(test_stat_has_the_names_and_each_jobs_traffic),
        WITH_JOB(test_a_refused_operation_is_named_at_both_ends),
        WITH_JOB(test_a_rank_that_is_killed_is_named),
        WITH_JOB(test_a_lost_link_is_logged_with_its_connections),
        WITH_JOB(test_a_wrong_key_is_logged_once_at_both_ends),
        WITH_JOB(test_a_flood_of_refusals_is_summed_up),
        WITH_JOB(test_kill_says_how_many_ranks_it_ended),
        WITH_JOB(test_a_drain_lets_the_running_job_finish_and_takes_no_other),
        WITH_JOB(test_a_ferryd_too_old_to_drain_is_left_running),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
