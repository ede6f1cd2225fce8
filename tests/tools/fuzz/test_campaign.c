/* Campaigns over stand-in runners, which misbehave in ways that the sound core does not. */
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../check.h"
#include "harness/scenario_file.h"
#include "os/clock.h"
#include "os/file.h"
#include "tools/fuzz/campaign.h"

enum vice {
    NONE,
    LEAKS,        /* In one run of four, by either of two checkers. */
    HAS_TWO_BUGS, /* In the same words: one needs a read, and a rarer one two jobs. */
    ABORTS,
    EXITS,
    TRIPS_SANITIZER,
    LOOPS,
    WAVERS,
    IS_ABSENT,
};

struct campaign_rig {
    struct ferry_runner runner;
    enum vice vice;
    struct ferry_campaign_listener listener;
    struct ferry_campaign_options options;
    struct ferry_record_reader reader;
    struct ferry_text skipped;
    char directory[64];
    bool unavailable;
    struct ferry_error error;
    struct ferry_record record;
};

static bool has_read(const struct ferry_scenario *scenario)
{
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        if (scenario->operations[i].op == FERRY_OP_READ)
            return true;
    }
    return !scenario->listed && scenario->workload.ops & FERRY_WORKLOAD_READ;
}

static int run_with_vice(const struct ferry_runner *runner, const struct ferry_scenario *scenario,
                         const struct ferry_sim_options *options, struct ferry_result *result,
                         struct ferry_error *error)
{
    static volatile uint64_t calls;
    const enum vice vice = ((const struct campaign_rig *)runner)->vice;
    const uint64_t seed = scenario->run.seed;

    (void)options;
    result->marks[0] = seed % 1000;
    result->digest = vice == WAVERS ? calls++ : seed;
    if (vice == LEAKS && seed % 4 == 0) {
        ferry_finding_report(&result->finding, FERRY_FINDING_LEAK, seed % 8 ? "a/b" : "heap",
                             "Something <leaked>.");
    }
    if (vice == HAS_TWO_BUGS && (has_read(scenario) || scenario->cluster.jobs > 1))
        ferry_finding_report(&result->finding, FERRY_FINDING_STALL, "stand-in", "Stalled at %u us.",
                             (unsigned)seed % 1000);
    if (vice == ABORTS && seed % 4 == 0)
        abort();
    if (vice == TRIPS_SANITIZER)
        (void)fputs("SUMMARY: AddressSanitizer: heap-use-after-free\n", stderr);
    if (vice == EXITS || vice == TRIPS_SANITIZER)
        _exit(1);
    if (vice == LOOPS) {
        ferry_child_limit(FERRY_MILLISECOND);
        for (;;)
            calls++;
    }
    return vice == IS_ABSENT ? ferry_fail(error, -ENODEV, "no adapter") : 0;
}

static int set_up(void **state)
{
    struct campaign_rig *rig = calloc(1, sizeof(*rig));

    assert_non_null(rig);
    ferry_string_copy(rig->directory, sizeof(rig->directory), "campaign-XXXXXX");
    assert_non_null(mkdtemp(rig->directory));
    rig->runner = (struct ferry_runner){run_with_vice, false, "sim", ""};
    rig->options = (struct ferry_campaign_options){.runner = &rig->runner,
                                                   .aim.memory = {1 << 30, 1 << 30},
                                                   .seed = 1,
                                                   .shards = 1,
                                                   .jobs = 1,
                                                   .runs = 100,
                                                   .directory = rig->directory,
                                                   .listener = &rig->listener};
    *state = rig;
    return 0;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about;
    (void)kind;
    (void)walk;
    return remove(path);
}

static int tear_down(void **state)
{
    struct campaign_rig *rig = *state;
    const int status = nftw(rig->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);

    ferry_text_free(&rig->skipped);
    free(rig);
    return status;
}

static int conduct(struct campaign_rig *rig)
{
    return ferry_campaign_run(&rig->options, &rig->record, &rig->unavailable, &rig->error);
}

static const char *path_of(const struct campaign_rig *rig, const char *name)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", rig->directory, name);
    return path;
}

static struct campaign_rig *rig_of_reader(struct ferry_record_reader *reader)
{
    return (struct campaign_rig *)((char *)reader - offsetof(struct campaign_rig, reader));
}

static void take_record(struct ferry_record_reader *reader, const char *directory,
                        const struct ferry_record *record)
{
    (void)directory;
    rig_of_reader(reader)->record = *record;
}

static void take_skipped(struct ferry_record_reader *reader, const char *why)
{
    ferry_text_printf(&rig_of_reader(reader)->skipped, "%s\n", why);
}

static int read_back(struct campaign_rig *rig)
{
    rig->reader = (struct ferry_record_reader){take_record, take_skipped, 0};
    memset(&rig->record, 0, sizeof(rig->record));
    return ferry_record_read_directory(rig->directory, &rig->reader, &rig->error);
}

static void test_three_of_each_group_are_kept_and_the_rest_counted(void **state)
{
    struct campaign_rig *rig = *state;

    rig->vice = LEAKS;
    rig->options.jobs = 3;
    assert_int_equal(conduct(rig), 0);
    assert_int_equal(read_back(rig), 1);
    assert_string_equal(ferry_text_string(&rig->skipped), "");
    assert_true(rig->record.finished);
    assert_int_equal(rig->record.runs, 100);
    assert_int_equal(rig->record.group_count, 2);
    for (uint32_t i = 0; i < 2; i++) {
        assert_int_equal(rig->record.groups[i].kept_count, 3);
        assert_in_range(rig->record.groups[i].count, 4, 30);
    }
}

static void test_a_second_bug_is_not_hidden_behind_the_first(void **state)
{
    struct campaign_rig *rig = *state;
    uint32_t causes = 0;

    rig->vice = HAS_TWO_BUGS;
    rig->options.shrink_ns = 10 * FERRY_SECOND;
    assert_int_equal(conduct(rig), 0);
    assert_int_equal(read_back(rig), 1);
    assert_int_equal(rig->record.group_count, 2);
    for (uint32_t i = 0; i < 2; i++) {
        assert_string_equal(rig->record.groups[i].cause, "Stalled at N");
        causes |= strcmp(rig->record.groups[i].needs, "read") == 0;
        causes |= strcmp(rig->record.groups[i].needs, "jobs") == 0 ? 2 : 0;
    }
    assert_int_equal(causes, 3);
}

static void test_a_crash_is_a_finding_and_the_campaign_goes_on(void **state)
{
    struct campaign_rig *rig = *state;

    rig->vice = ABORTS;
    rig->options.runs = 20;
    assert_int_equal(conduct(rig), 0);
    assert_int_equal(rig->record.runs, 20);
    assert_string_equal(rig->record.groups[0].kind, "crash");
    assert_int_equal(rig->record.groups[0].kept[0].seed % 4, 0);
}

static void expect_group(struct campaign_rig *rig, enum vice vice, const char *checker)
{
    rig->vice = vice;
    rig->options.runs = 2;
    assert_int_equal(conduct(rig), 0);
    assert_string_equal(rig->record.groups[0].checker, checker);
}

static void test_an_exit_in_the_middle_of_a_run_is_a_finding(void **state)
{
    expect_group(*state, EXITS, "exit");
}

static void test_a_sanitizers_report_is_a_finding(void **state)
{
    expect_group(*state, TRIPS_SANITIZER, "sanitizer");
}

static void test_an_endless_loop_is_a_finding(void **state)
{
    struct campaign_rig *rig = *state;

    expect_group(rig, LOOPS, "endless loop");
    assert_int_equal(rig->record.groups[0].count, 2);
}

static void test_digests_that_differ_are_a_finding(void **state)
{
    struct campaign_rig *rig = *state;

    rig->vice = WAVERS;
    rig->options.runs = 1000;
    rig->options.until = 1U << FERRY_FINDING_CRASH;
    assert_int_equal(conduct(rig), 0);
    assert_string_equal(rig->record.groups[0].checker, "determinism");
    assert_int_equal(rig->record.runs_repeated, 1);
}

static void test_an_absent_backend_is_an_error_and_no_finding(void **state)
{
    struct campaign_rig *rig = *state;

    rig->vice = IS_ABSENT;
    assert_int_equal(conduct(rig), -ENODEV);
    assert_true(rig->unavailable);
    assert_string_equal(rig->error.message, "no adapter");
}

static void test_shards_share_a_directory_and_no_runs(void **state)
{
    struct campaign_rig *rig = *state;

    rig->options.shards = 2;
    assert_int_equal(conduct(rig), 0);
    const uint64_t first = rig->record.marks[0].count;
    rig->options.shard = 1;
    assert_int_equal(conduct(rig), 0);
    assert_int_not_equal(rig->record.marks[0].count, first);
    assert_int_equal(read_back(rig), 2);
}

static void die(struct ferry_campaign_listener *listener, const struct ferry_record_group *group,
                const struct ferry_record_finding *finding, const char *story)
{
    (void)listener;
    (void)group;
    (void)finding;
    (void)story;
    raise(SIGKILL);
}

static void test_a_killed_campaign_keeps_its_findings_and_resumes(void **state)
{
    struct campaign_rig *rig = *state;
    int status;

    rig->vice = LEAKS;
    const pid_t pid = fork();
    if (pid == 0) {
        rig->listener.kept = die;
        _exit(conduct(rig));
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFSIGNALED(status));
    assert_int_equal(read_back(rig), 1);
    assert_false(rig->record.finished);
    const struct ferry_record_finding first = rig->record.groups[0].kept[0];
    assert_true(first.pending);

    rig->options.seed = 99; /* Not chosen, so the campaign keeps its own. */
    rig->options.shrink_ns = 10 * FERRY_MILLISECOND;
    assert_int_equal(conduct(rig), 0);
    assert_int_equal(rig->record.seed, 1);
    assert_int_equal(rig->record.runs, 100);
    assert_string_equal(rig->record.groups[0].kept[0].name, first.name);
    assert_false(rig->record.groups[0].kept[0].pending);
    assert_int_not_equal(rig->record.groups[0].kept[1].seed, first.seed);

    assert_int_equal(conduct(rig), 0);
    assert_int_equal(rig->record.runs, 200);
    rig->options.seed_chosen = true;
    assert_int_equal(conduct(rig), -EINVAL);
}

static void intrude(struct ferry_campaign_listener *listener, const struct ferry_record *record)
{
    struct campaign_rig *rig =
        (struct campaign_rig *)((char *)listener - offsetof(struct campaign_rig, listener));
    int status;

    (void)record;
    listener->progress = NULL;
    const pid_t pid = fork();
    if (pid == 0)
        _exit(-conduct(rig));
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(WEXITSTATUS(status), EBUSY);
}

static void test_a_directory_in_use_is_refused(void **state)
{
    struct campaign_rig *rig = *state;

    rig->listener.progress = intrude;
    assert_int_equal(conduct(rig), 0);
    assert_null(rig->listener.progress);
}

static void test_a_failed_write_is_an_error_that_damages_nothing(void **state)
{
    struct campaign_rig *rig = *state;
    struct rlimit limit;

    rig->vice = LEAKS;
    assert_int_equal(conduct(rig), 0);
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, limit.rlim_max});
    const int status = conduct(rig);
    setrlimit(RLIMIT_FSIZE, &limit);

    assert_int_equal(status, -EFBIG);
    assert_non_null(strstr(rig->error.message, "campaign.json: cannot write"));
    assert_int_equal(read_back(rig), 1);
    assert_string_equal(ferry_text_string(&rig->skipped), "");
    assert_int_equal(rig->record.runs, 100);
}

static void put_file(const struct campaign_rig *rig, const char *name, const char *content)
{
    struct ferry_text text = {0};

    ferry_text_add(&text, content);
    assert_int_equal(ferry_file_write(path_of(rig, name), &text, NULL), 0);
    ferry_text_free(&text);
}

static void test_truncated_and_foreign_files_are_named_and_skipped(void **state)
{
    struct campaign_rig *rig = *state;

    rig->vice = LEAKS;
    assert_int_equal(conduct(rig), 0);
    const struct ferry_record_finding cut = rig->record.groups[0].kept[1];
    assert_int_equal(truncate(path_of(rig, cut.name), 300), 0);
    put_file(rig, "campaign-1-of-2.json", "{\"format\": 1, \"ty");
    put_file(rig, "later.json", "{\"format\": 2, \"type\": \"ferry campaign\"}");
    put_file(rig, "hollow.json", "{\"format\": 1, \"type\": \"ferry campaign\"}");
    put_file(rig, "other.json", "[]");
    put_file(rig, "notes.txt", "hello");

    assert_int_equal(read_back(rig), 1);
    const char *const names[] = {cut.name,     "campaign-1-of-2.json", "later.json",
                                 "other.json", "hollow.json",          "notes.txt"};
    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++)
        assert_non_null(strstr(ferry_text_string(&rig->skipped), names[i]));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_three_of_each_group_are_kept_and_the_rest_counted),
        TEST(test_a_second_bug_is_not_hidden_behind_the_first),
        TEST(test_a_crash_is_a_finding_and_the_campaign_goes_on),
        TEST(test_an_exit_in_the_middle_of_a_run_is_a_finding),
        TEST(test_a_sanitizers_report_is_a_finding),
        TEST(test_an_endless_loop_is_a_finding),
        TEST(test_digests_that_differ_are_a_finding),
        TEST(test_an_absent_backend_is_an_error_and_no_finding),
        TEST(test_shards_share_a_directory_and_no_runs),
        TEST(test_a_killed_campaign_keeps_its_findings_and_resumes),
        TEST(test_a_directory_in_use_is_refused),
        TEST(test_a_failed_write_is_an_error_that_damages_nothing),
        TEST(test_truncated_and_foreign_files_are_named_and_skipped),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
