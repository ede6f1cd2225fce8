/* Two real ferryds, while ranks and then the ferryds themselves are killed in mid-transfer.
 *
 * usage: test_kills [ofi|verbs RANK_KILLS PROXY_KILLS SEED] */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/ofi/ofi_fabric.h"
#include "host.h"
#include "os/memory.h"
#include "os/random.h"
#include "traffic.h"
#include "util/bytes.h"

enum {
    VICTIMS_JOB = 101,
    SECOND_JOB = 102,
    /* They take turns, since the survivor of one may take a second or two to hear of the kill. */
    VICTIM_PAIRS = 8,
    THROUGH_BOTH = VICTIM_PAIRS + 1,
    BULK = 1 << 20,
    MIXED = 96 << 10,
    SOFT_ROCE_DIVISOR = 32, /* Of both sizes: an emulated guest is that much slower. */
    KILL_DELAY_MAX_US = 10000,
};

struct process_pair {
    const char *name;
    uint64_t job_key;
    enum ferry_role roles[2];
    unsigned hosts[2];
    pid_t processes[2];
    uint64_t killed_ns;
    struct traffic *traffic;
};

#define FAR FERRY_ROLE_FAR
#define HOST FERRY_ROLE_HOST

/* A host rank uses no ferryd, so some traffic crosses the fabric whichever is killed. */
static struct process_pair pairs[] = {
    [VICTIM_PAIRS] = {"others of the victims' job", VICTIMS_JOB, {FAR, FAR}, {0, 1}, {0}, 0, NULL},
    {"the second job, through both", SECOND_JOB, {FAR, FAR}, {1, 0}, {0}, 0, NULL},
    {"the second job, through the first", SECOND_JOB, {FAR, HOST}, {0, 1}, {0}, 0, NULL},
    {"the second job, through the second", SECOND_JOB, {HOST, FAR}, {0, 1}, {0}, 0, NULL},
};

static const char *fabric = "ofi";
static unsigned long rank_kills = 10;
static unsigned long proxy_kills = 1;
static struct ferry_random draws = {1};
static struct host hosts[2];
static uint64_t slowest_notice_ns;

static void start_pair(struct process_pair *pair)
{
    const bool bulk = pair < &pairs[VICTIM_PAIRS];
    const uint32_t divisor = strcmp(fabric, "verbs") == 0 ? SOFT_ROCE_DIVISOR : 1;

    *pair->traffic = (struct traffic){
        .name = pair->name,
        .job_key = pair->job_key,
        .seed = ferry_random_next(&draws),
        .size_min = bulk ? BULK / 2 / divisor : 1,
        .size_max = (bulk ? BULK : MIXED) / divisor,
        .window = bulk ? TRAFFIC_WINDOW_MAX : 1,
        .ends = {{.role = pair->roles[0]}, {.role = pair->roles[1]}},
    };
    for (unsigned side = 0; side < 2; side++) {
        host_enter(&hosts[pair->hosts[side]]);
        pair->processes[side] = fork();
        assert_true(pair->processes[side] >= 0);
        if (pair->processes[side] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            (void)signal(SIGSEGV, SIG_DFL);
            traffic_run(pair->traffic, side);
        }
    }
}

static void assert_running(pid_t process, const char *name)
{
    int status;

    if (waitpid(process, &status, WNOHANG) != 0)
        fail_msg("%s: a process has ended, with wait status %#x", name, status);
}

static bool has_moved(const struct process_pair *pair, unsigned side, unsigned rounds)
{
    for (unsigned i = 0; i < 2; i++) {
        if (hosts[i].daemon)
            assert_running(hosts[i].daemon, "ferryd");
        assert_running(pair->processes[i], pair->name);
    }
    return pair->traffic->ends[side].rounds != rounds;
}

/* Each end of every pair that runs must finish a round that was not finished yet. */
static void await_traffic(void)
{
    unsigned rounds[FERRY_COUNT_OF(pairs)][2];

    for (size_t i = 0; i < 2 * FERRY_COUNT_OF(pairs); i++)
        rounds[i / 2][i % 2] = pairs[i / 2].traffic->ends[i % 2].rounds;
    for (size_t i = 0; i < 2 * FERRY_COUNT_OF(pairs); i++)
        if (pairs[i / 2].processes[0] && !pairs[i / 2].traffic->may_end)
            AWAIT(has_moved(&pairs[i / 2], i % 2, rounds[i / 2][i % 2]));
}

/* A rank that was not killed must hear within seconds that its connection is over, and find nothing
 * wrong. */
static void await_end(struct process_pair *pair)
{
    for (unsigned side = 0; side < 2; side++) {
        int status = -1;

        if (!pair->processes[side])
            continue;
        AWAIT(waitpid(pair->processes[side], &status, WNOHANG) != 0);
        pair->processes[side] = 0;
        assert_int_equal(status, 0);
        slowest_notice_ns =
            ferry_max64(slowest_notice_ns, pair->traffic->ends[side].ended_ns - pair->killed_ns);
        assert_true(slowest_notice_ns < DEADLINE_MS * FERRY_MILLISECOND);
    }
}

static void kill_one_end(struct process_pair *pair, unsigned side)
{
    int status = 0;

    pair->traffic->may_end = true;
    pair->killed_ns = ferry_clock_ns();
    kill(pair->processes[side], SIGKILL);
    waitpid(pair->processes[side], &status, 0);
    pair->processes[side] = 0;
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

/* Bulk is always in flight; this varies where in it the kill falls. */
static void reach_a_moment_to_kill(void)
{
    await_traffic();
    usleep((useconds_t)ferry_random_below(&draws, KILL_DELAY_MAX_US));
}

static void kill_a_rank(struct process_pair *victims)
{
    static const enum ferry_role roles[] = {FAR, FAR, FERRY_ROLE_NEAR, HOST};

    await_end(victims);
    for (unsigned side = 0; side < 2; side++)
        victims->roles[side] = roles[ferry_random_below(&draws, FERRY_COUNT_OF(roles))];
    start_pair(victims);
    reach_a_moment_to_kill();
    kill_one_end(victims, (unsigned)ferry_random_below(&draws, 2));
}

static bool crosses(const struct process_pair *pair, unsigned host)
{
    return pair->processes[0] && pair->roles[pair->hosts[0] == host ? 0 : 1] != HOST;
}

static void start_idle_pairs(void)
{
    for (size_t i = VICTIM_PAIRS; i < FERRY_COUNT_OF(pairs); i++)
        if (!pairs[i].processes[0])
            start_pair(&pairs[i]);
}

static void start_host(unsigned host)
{
    host_start_on(&hosts[host], fabric, "pool_size=8M");
}

static void kill_a_proxy(unsigned host)
{
    pairs[0].roles[0] = pairs[0].roles[1] = FAR;
    start_pair(&pairs[0]);
    reach_a_moment_to_kill();
    for (size_t i = 0; i < FERRY_COUNT_OF(pairs); i++) {
        pairs[i].killed_ns = ferry_clock_ns();
        pairs[i].traffic->may_end = crosses(&pairs[i], host);
    }
    const int status = host_stop(&hosts[host], SIGKILL);
    hosts[host].daemon = 0;
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    for (size_t i = 0; i < FERRY_COUNT_OF(pairs); i++)
        if (pairs[i].traffic->may_end)
            await_end(&pairs[i]);
    await_traffic();
    start_host(host);
    start_idle_pairs();
}

static int start_all(void **state)
{
    (void)state;
    for (unsigned host = 0; host < 2; host++)
        start_host(host);
    start_idle_pairs();
    return 0;
}

/* Each ferryd must stop in good order, and hold nothing of the dead. */
static void stop_all(void)
{
    for (size_t i = VICTIM_PAIRS; i < FERRY_COUNT_OF(pairs); i++)
        kill_one_end(&pairs[i], pairs[i].roles[0] == FAR ? 0 : 1);
    for (size_t i = 0; i < FERRY_COUNT_OF(pairs); i++)
        await_end(&pairs[i]);
    for (unsigned host = 0; host < 2; host++) {
        const int status = host_stop(&hosts[host], SIGTERM);

        hosts[host].daemon = 0;
        assert_int_equal(status, 0);
    }
    print_message("the slowest end of a connection took %.2f s\n",
                  (double)slowest_notice_ns / (double)FERRY_SECOND);
    slowest_notice_ns = 0;
}

static void test_ferryds_and_other_traffic_survive_kills_of_ranks(void **state)
{
    (void)state;
    for (unsigned long done = 0; done < rank_kills; done++)
        kill_a_rank(&pairs[done % VICTIM_PAIRS]);
    await_traffic();
    print_message(
        "%lu ranks killed; the second job checked %u rounds through both ferryds\n", rank_kills,
        pairs[THROUGH_BOTH].traffic->ends[0].rounds + pairs[THROUGH_BOTH].traffic->ends[1].rounds);
    stop_all();
}

static void test_a_ferryd_and_its_other_traffic_survive_kills_of_its_peer(void **state)
{
    (void)state;
    for (unsigned long done = 0; done < proxy_kills; done++)
        kill_a_proxy((unsigned)ferry_random_below(&draws, 2));
    await_traffic();
    print_message("%lu ferryds killed\n", proxy_kills);
    stop_all();
}

/* Only a failure leaves anything running. */
static int clean_up(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * FERRY_COUNT_OF(pairs); i++) {
        pid_t *process = &pairs[i / 2].processes[i % 2];

        if (*process && waitpid(*process, NULL, WNOHANG) == 0 && kill(*process, SIGKILL) == 0)
            waitpid(*process, NULL, 0);
        *process = 0;
    }
    for (unsigned host = 0; host < 2; host++) {
        if (hosts[host].daemon) {
            host_print_log(&hosts[host]);
            host_stop(&hosts[host], SIGKILL);
            hosts[host].daemon = 0;
        }
    }
    return 0;
}

static bool read_number(const char *text, unsigned long *number)
{
    char *end;

    *number = strtoul(text, &end, 10);
    return text[0] >= '0' && text[0] <= '9' && *end == '\0';
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_ferryds_and_other_traffic_survive_kills_of_ranks,
                                        start_all, clean_up),
        cmocka_unit_test_setup_teardown(
            test_a_ferryd_and_its_other_traffic_survive_kills_of_its_peer, start_all, clean_up),
    };
    struct traffic *shared = mmap(NULL, FERRY_COUNT_OF(pairs) * sizeof(*shared),
                                  PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    unsigned long seed = 1;

    if (argc > 1 && (argc != 5 || (strcmp(argv[1], "ofi") != 0 && strcmp(argv[1], "verbs") != 0) ||
                     !read_number(argv[2], &rank_kills) || !read_number(argv[3], &proxy_kills) ||
                     !read_number(argv[4], &seed))) {
        (void)fprintf(stderr, "usage: %s [ofi|verbs RANK_KILLS PROXY_KILLS SEED]\n", argv[0]);
        return 2;
    }
    fabric = argc > 1 ? argv[1] : fabric;
    draws.state = seed;
    if (shared == MAP_FAILED || (strcmp(fabric, "ofi") == 0 && ferry_ofi_preload("tcp", NULL) != 0))
        return 3;
    for (size_t i = 0; i < VICTIM_PAIRS; i++)
        pairs[i] =
            (struct process_pair){.name = "victims", .job_key = VICTIMS_JOB, .hosts = {0, 1}};
    for (size_t i = 0; i < FERRY_COUNT_OF(pairs); i++)
        pairs[i].traffic = &shared[i];
    setenv("FERRY_FABRIC", fabric, 1);
    setenv("FERRY_PROVIDER", "tcp", 1);
    /* There are many more processes than cores. */
    setenv("FERRY_SPIN", "0", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
