#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../check.h"
#include "harness/scenario_file.h"
#include "harness/scenario_keys.h"
#include "os/build.h"
#include "os/memory.h"

static struct ferry_scenario scenario;
static struct ferry_text notes;
static struct ferry_error error;

static int parse_bytes(const char *bytes, size_t length, const char *set)
{
    const struct ferry_scenario_changes changes = {
        .environment = true, .sets = &set, .set_count = set != NULL, .notes = &notes};
    struct ferry_text text = {0};

    ferry_scenario_free(&scenario);
    ferry_text_clear(&notes);
    ferry_text_add_bytes(&text, bytes, length);
    const int status = ferry_scenario_parse("s.ini", &text, &changes, &scenario, &error);
    ferry_text_free(&text);
    return status;
}

static void load(const char *content, const char *set)
{
    if (parse_bytes(content, strlen(content), set))
        fail_msg("%s", error.message);
}

static void test_garbage_counts_whether_drawn_or_listed(void **state)
{
    (void)state;
    load("[order]\ngarbled.datagram.proxy0.1 = 2\nlate.wake.rank0.0 = 3\n", NULL);
    assert_false(ferry_scenario_has_garbage(&scenario));
    load("[order]\nGarbled.datagram.proxy0.1 = 3\n", NULL);
    assert_true(ferry_scenario_has_garbage(&scenario));
    load("[order]\ngarbled.command.rank0.1 = 2\n", NULL);
    assert_true(ferry_scenario_has_garbage(&scenario));
    load("[faults]\ngarbage_peers = 1\n", NULL);
    assert_true(ferry_scenario_has_garbage(&scenario));
}

static void test_the_shipped_scenario_reads_as_written(void **state)
{
    (void)state;
    ferry_scenario_free(&scenario);
    assert_int_equal(
        ferry_scenario_load(FERRY_SOURCE_DIR "/scenarios/incast.ini", NULL, &scenario, &error), 0);
    assert_int_equal(ferry_scenario_ranks(&scenario), 16);
    assert_int_equal(ferry_scenario_role_of(&scenario, 4), FERRY_ROLE_NEAR);
    assert_int_equal(scenario.proxy.pool_size, 65536);
    assert_int_equal(scenario.workload.pattern, FERRY_PATTERN_INCAST);
    assert_int_equal(scenario.workload.ops, 63 - FERRY_WORKLOAD_WRITE);
    assert_int_equal(scenario.workload.size.least, 0);
    assert_int_equal(scenario.workload.size.most, 102400);
    assert_int_equal(scenario.faults.datagram_loss, FERRY_CERTAIN / 5);
}

static void test_files_as_people_save_them_read_like_clean_ones(void **state)
{
    static const char *const files[] = {
        "\xef\xbb\xbf[proxy]\r\npool_size = 128KiB\r\nmax_reads = 3",
        "[proxy]\rpool_size=128K\rmax_reads=3\r",
        "  [ Proxy ]  ; note\n\tPOOL_SIZE\t=\t128 kb  # it's small\n\n    Max-Reads: 3 ; few\n",
        "[proxy]\npool_size = \"128 KB\" ; quoted\nmax_reads = '3'\n",
        "[proxy]\npool_size\xc2\xa0= \342\200\234128K\xe2\x80\x9d\n[run]\n[proxy]\nmax_reads = 3\n",
    };
    static const char utf16[] = "\xff\xfe[\0r\0u\0n\0]\0\n\0s\0e\0e\0d\0=\0"
                                "9\0";
    struct ferry_text text = {0};

    (void)state;
    for (size_t i = 0; i < FERRY_COUNT_OF(files); i++) {
        load(files[i], NULL);
        assert_int_equal(scenario.proxy.pool_size, 131072);
        assert_int_equal(scenario.proxy.max_reads, 3);
    }
    assert_int_equal(parse_bytes(utf16, sizeof(utf16) - 1, NULL), 0);
    assert_int_equal(scenario.run.seed, 9);

    ferry_text_printf(&text, "; %*s seed = 1\n[run]\nseed = %*s 5 ; %*s x\n", 2 << 20, "", 500, "",
                      500, "");
    load(text.bytes, NULL);
    assert_int_equal(scenario.run.seed, 5);
    ferry_text_free(&text);
}

static void test_bad_input_names_file_line_and_cause(void **state)
{
    static const char *const cases[][2] = {
        {"", "s.ini: the file is empty"},
        {"; nothing\n", "s.ini: the file is empty but for comments"},
        {"\x7f"
         "ELF\x02",
         "s.ini:1: a binary file"},
        {"\n[clustr]\n", "s.ini:2: unknown section 'clustr'; did you mean 'cluster'?"},
        {"[cluster\n", "s.ini:1: '[cluster': a heading is"},
        {"[proxy]\npool_szie = 1\n",
         "s.ini:2: unknown key 'pool_szie' in [proxy]; did you mean 'pool_size'?"},
        {"[proxy]\nrounds = 1\n", "s.ini:2: key 'rounds' belongs in section [workload]"},
        {"hosts = 1\n", "s.ini:1: key 'hosts' belongs in section [cluster]"},
        {"[proxy]\ngid_index = 1\n", "s.ini:2: 'gid_index' is a setting of the machine"},
        {"[cluster]\nhosts 2\nrole = far\n", "s.ini:2: 'hosts 2': expected 'key = value'"},
        {"[cluster]\nhosts", "s.ini:2: 'hosts': expected"},
        {"[cluster]\nhosts =\n", "s.ini:2: hosts = : the value is missing"},
        {"[cluster]\nrole = \"far\n", "s.ini:2: a quote is not closed"},
        {"[cluster]\nhosts = 2\nHOSTS = 2\n", "s.ini:3: hosts is given twice, here and on line 2"},
        {"[cluster]\nhosts = 257\n", "s.ini:2: hosts = 257: must be from 1 to 256"},
        {"[cluster]\nhosts = 256\nranks_per_host = 129\n",
         "s.ini:3: hosts times ranks_per_host is 33024"},
        {"[cluster]\ncards_per_host = 9\n", "s.ini:2: cards_per_host = 9: must be from 1 to 8"},
        {"[cluster]\nhosts = 1\n", "s.ini:2: hosts times ranks_per_host is 1"},
        {"[cluster]\njobs = 2\n", "s.ini:2: jobs is 2"},
        {"[cluster]\nroles = far near host\n", "s.ini:2: roles lists 3"},
        {"[faults]\ndelay = 0,5\n", "s.ini:2: delay = 0,5: a comma"},
        {"[faults]\ndelay = 5\n", "s.ini:2: delay = 5: must be from 0 to 100%"},
        {"[workload]\nsize = 2G\n", "must be from 0 to 1GiB"},
        {"[workload]\nsize = 9..1\n", "runs backwards"},
        {"[workload]\nsize = 1-9\n", "two dots"},
        {"[workload]\nop = write, raed\n", "did you mean 'read'?"},
        {"[proxy]\npool_size = 1K\nsegment_size = 2K\nmax_reads = 1\n",
         "s.ini:3: segment_size is larger than pool_size"},
        {"[proxy]\nsegment_size = 1K\n[host 1]\nmax_reads = 1\npool_size = 64\n",
         "s.ini:5: on host 1: segment_size is larger"},
        {"\n[host 2]\n", "s.ini:2: there is no host 2"},
        {"[host 0]\nmtu = 0\nmtu = 0\n", "s.ini:3: mtu is given twice"},
        {"[device]\nport_mtu = 1000\n", "s.ini:2: port_mtu must be"},
        {"[run]\nformat = 2\n", "s.ini:2: format 2 is from a later ferry"},
        {"[operations]\n1 = write from=0 to=1\n", "s.ini:2: operation 1: size is missing"},
        {"[operations]\n1 = from=0 to=1\n", "begin with its kind"},
        {"[operations]\n1 = flush from=0 to=1 fense=weak\n", "did you mean 'fence'?"},
        {"[operations]\n1 = flush from=0 to=1\n2 = flush from=0 to=2\n",
         "s.ini:3: operation 2: there is no rank 2"},
        {"[operations]\n1 = flush from=0 to=1\n1 = flush from=1 to=0\n",
         "s.ini:3: the id is given twice, here and on line 2"},
        {"[order]\nlaet.a = 1\n", "s.ini:2: unknown departure 'laet'; did you mean 'late'?"},
        {"[order]\nlate.a = 1\nlate.b = 1\nlate.a = 2\n", "s.ini:4: late.a is given twice"},
    };

    (void)state;
    for (size_t i = 0; i < FERRY_COUNT_OF(cases); i++) {
        if (parse_bytes(cases[i][0], strlen(cases[i][0]), NULL) != -EINVAL)
            fail_msg("accepted: %s", cases[i][0]);
        assert_contains(error.message, cases[i][1]);
    }
}

static void test_a_host_overrides_only_what_it_names(void **state)
{
    (void)state;
    load("[host 1]\nring_entries = 2\nmax_inline = 0\n[proxy]\nmax_reads = 5\n",
         "proxy.max_reads=6");
    assert_int_equal(ferry_scenario_config(&scenario, 1)->ring_entries, 2);
    assert_int_equal(ferry_scenario_config(&scenario, 1)->max_reads, 6);
    assert_int_equal(ferry_scenario_device(&scenario, 1)->max_inline, 0);
    assert_ptr_equal(ferry_scenario_config(&scenario, 0), &scenario.proxy);
}

static void test_a_scenario_that_names_no_setting_has_those_of_ferryd(void **state)
{
    const struct ferry_field_table keys = ferry_section_keys(FERRY_SECTION_PROXY);
    struct ferry_settings ferryd;

    (void)state;
    ferry_settings_init(&ferryd);
    load("[cluster]\nhosts = 3\n", NULL);
    for (size_t i = 0; i < keys.count; i++) {
        if (!ferry_field_equal(&keys.fields[i], &ferryd.core, &scenario.proxy))
            fail_msg("%s differs", keys.fields[i].name);
    }
}

static void test_files_written_for_small_defaults_still_open(void **state)
{
    (void)state;
    load("[proxy]\npacket_limit = 64\n[host 1]\npool_size = 64K\npacket_limit = 40\n", NULL);
    assert_in_range(scenario.proxy.datagram_depth, 1, 63);
    assert_in_range(ferry_scenario_config(&scenario, 1)->datagram_depth, 1, 39);
    assert_int_equal(ferry_scenario_config(&scenario, 1)->segment_size, 64 << 10);
}

static void test_a_finding_keeps_what_it_was_found_with(void **state)
{
    static const char finding[] = "[cluster]\nranks_per_host = 3\n[proxy]\nring_entries = 4\n"
                                  "[finding]\nkind = stall\n";

    (void)state;
    load(finding, NULL);
    assert_int_equal(scenario.proxy.ring_entries, 4);
    assert_int_equal(scenario.proxy.pool_size, 256 << 10);
    assert_int_equal(scenario.proxy.queue_depth, 32);
    assert_int_equal(scenario.cluster.cards_per_host, 1);
    load(finding, "order.lose_card.rank1.start=0");
    assert_int_equal(scenario.cluster.cards_per_host, 3);
}

static void load_version_1(const char *name)
{
    char path[sizeof(FERRY_SOURCE_DIR) + 128];

    snprintf(path, sizeof(path), FERRY_SOURCE_DIR "/tests/harness/scenario/version1/%s.ini", name);
    ferry_scenario_free(&scenario);
    if (ferry_scenario_load(path, NULL, &scenario, &error))
        fail_msg("%s", error.message);
}

/* These files are as that release wrote them, and are never to be edited. */
static void test_findings_of_version_1_open_whole(void **state)
{
    (void)state;
    load_version_1("retries-in-step");
    assert_int_equal(scenario.run.seed, UINT64_C(261741792876016));
    assert_int_equal(scenario.operation_count, 3);
    assert_int_equal(scenario.operations[2].size, 448);
    assert_int_equal(scenario.order_count, 2);
    assert_int_equal(ferry_scenario_config(&scenario, 0)->datagram_depth, 32);
    assert_int_equal(ferry_scenario_config(&scenario, 1)->datagram_depth, 1);
    assert_int_equal(scenario.finding.kind, FERRY_FINDING_STALL);

    load_version_1("deregistered-beside-a-closed-channel");
    assert_int_equal(ferry_scenario_role_of(&scenario, 2), FERRY_ROLE_HOST);
    assert_int_equal(scenario.workload.size.most, 197);
    assert_int_equal(scenario.faults.rank_stops, 2);
    assert_int_equal(scenario.finding.kind, FERRY_FINDING_CRASH);
}

static void test_set_overrides_and_is_blamed(void **state)
{
    static const char listed[] =
        "[operations]\n4 = read from=0, to = 1 size=4 KiB\n5 = fetch_add from=1 to=0\n";
    static const char small[] = "[proxy]\npool_size = 1M\n";

    (void)state;
    load(listed, NULL);
    assert_int_equal(scenario.operations[0].size, 4096);
    assert_int_equal(scenario.operations[1].size, 8);
    load(listed, "operations.4=send from=1 to=0 size=1");
    assert_int_equal(scenario.operation_count, 2);
    assert_int_equal(scenario.operations[0].op, FERRY_OP_SEND);
    load(listed, "pool_size=100");
    assert_int_equal(scenario.proxy.segment_size, 100);
    assert_int_equal(parse_bytes(small, strlen(small), "proxy.segment_size=8M"), -EINVAL);
    assert_contains(error.message, "s.ini: --set proxy.segment_size=8M: segment_size is larger");
}

static void test_a_finding_ignores_the_environment_and_notes_its_build(void **state)
{
    (void)state;
    setenv("FERRY_MAX_READS", "7", 1);
    load("[proxy]\nmax_reads = 3\n", NULL);
    assert_int_equal(scenario.proxy.max_reads, 7);
    assert_contains(notes.bytes, "FERRY_MAX_READS");
    load("[proxy]\nmax_reads = 3\n[finding]\nkind = leak\n[run]\nbuild = 0.0.1-old\n", NULL);
    unsetenv("FERRY_MAX_READS");
    assert_int_equal(scenario.proxy.max_reads, 3);
    assert_contains(notes.bytes, "another build (0.0.1-old");
}

static void test_what_would_not_fit_in_memory_is_refused(void **state)
{
    (void)state;
    load("[cluster]\nhosts = 256\nranks_per_host = 4\n[workload]\nsize = 1G\n", NULL);
    assert_int_equal(ferry_scenario_check_memory(&scenario, UINT64_C(1) << 40, &error), -ENOMEM);
    assert_contains(error.message, "lower size or window");
    load("[workload]\npattern = pair\nsize = 1G\nrounds = 1\n", NULL);
    assert_in_range(ferry_scenario_memory(&scenario).resident, UINT64_C(2) << 30,
                    UINT64_C(3) << 30);
}

static void draw_keys(struct ferry_random *random, struct ferry_field_table keys, void *object)
{
    for (size_t i = 0; i < keys.count; i++) {
        const struct ferry_field *key = &keys.fields[i];
        if (key->type <= FERRY_FIELD_RATE && ferry_random_below(random, 2))
            ferry_field_put(key, object, ferry_random_between(random, key->least, key->most));
    }
}

static void draw_scenario(struct ferry_random *random, struct ferry_scenario *drawn)
{
    const struct ferry_finding finding = {FERRY_FINDING_OVERLAP, "a rule",
                                          " \"one\" ; two\n# three\\"};

    ferry_scenario_init(drawn);
    ferry_scenario_set_finding(drawn, &finding);
    drawn->run.seed = ferry_random_next(random);
    drawn->cluster = (struct ferry_cluster){
        256, 2, 128, FERRY_CLUSTER_MIXED, 1, ferry_random_below(random, 1025), {2, 1}};
    drawn->workload.ops = 1 + ferry_random_below(random, 63);
    drawn->workload.size = (struct ferry_size_range){3, 3 + ferry_random_below(random, 2) * 4093};
    draw_keys(random, ferry_section_keys(FERRY_SECTION_WORKLOAD), &drawn->workload);
    draw_keys(random, ferry_section_keys(FERRY_SECTION_FAULTS), &drawn->faults);
    draw_keys(random, ferry_section_keys(FERRY_SECTION_DEVICE), &drawn->device);
    drawn->device.port_mtu = 512;
    drawn->proxy.stall_timeout_ns = 0;
    ferry_scenario_override(drawn, 200)->proxy.pool_size += ferry_random_below(random, 2);
    drawn->listed = ferry_random_below(random, 2);
    for (uint32_t i = ferry_random_below(random, 4); i > 0; i--) {
        struct ferry_scenario_operation *operation = ferry_scenario_add_operation(drawn);
        struct ferry_departure *departure = ferry_scenario_add_departure(drawn);
        draw_keys(random, ferry_operation_keys(), operation);
        operation->id = i;
        operation->to = operation->from ^ 1;
        operation->op = i == 1 ? FERRY_OP_MESSAGE_SEND : FERRY_OP_COMPARE_SWAP;
        operation->fence = i == 1 ? FERRY_FENCE_AUTO : FERRY_AUTO;
        snprintf(departure->name, sizeof(departure->name), "late.request.r0-r1.%u", i);
        departure->number = ferry_random_next(random);
        drawn->schedule.policy = FERRY_POLICY_LISTED;
    }
}

static void assert_same(const struct ferry_scenario *left, const struct ferry_scenario *right)
{
    for (enum ferry_section section = 0; section < FERRY_SECTION_COUNT; section++) {
        const struct ferry_field_table keys = ferry_section_keys(section);
        assert_in_range(keys.count, 1, FERRY_SECTION_KEYS_MAX);
        for (size_t i = 0; i < keys.count; i++) {
            if (!ferry_field_equal(&keys.fields[i], ferry_section_view(left, section),
                                   ferry_section_view(right, section)))
                fail_msg("%s differs", keys.fields[i].name);
        }
    }
    assert_int_equal(left->listed, right->listed);
    assert_int_equal(ferry_scenario_config(left, 200)->pool_size,
                     ferry_scenario_config(right, 200)->pool_size);
    assert_int_equal(left->operation_count, right->operation_count);
    assert_int_equal(left->order_count, right->order_count);
    for (uint32_t i = 0; i < left->operation_count; i++) {
        assert_memory_equal(&left->operations[i], &right->operations[i], sizeof(*left->operations));
        assert_memory_equal(&left->order[i], &right->order[i], sizeof(*left->order));
    }
}

static void test_a_written_scenario_reads_back_the_same(void **state)
{
    struct ferry_random random = {1};
    struct ferry_text text = {0};

    (void)state;
    for (int round = 0; round < 100; round++) {
        struct ferry_scenario drawn;
        struct ferry_scenario copy;

        draw_scenario(&random, &drawn);
        assert_int_equal(ferry_scenario_copy(&drawn, &copy), 0);
        ferry_text_clear(&text);
        ferry_scenario_write(&copy, &text);
        ferry_scenario_free(&copy);
        load(text.bytes, NULL);
        assert_same(&drawn, &scenario);
        assert_string_equal(scenario.run.build, ferry_build_id);
        assert_int_equal(notes.length, 0);
        ferry_scenario_free(&drawn);
    }
    /* Defaults too, since a later build's may differ. */
    const struct ferry_field_table settings = ferry_section_keys(FERRY_SECTION_PROXY);
    for (size_t i = 0; i < settings.count; i++)
        assert_true(ferry_field_mentioned(&settings.fields[i], text.bytes));
    ferry_text_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_shipped_scenario_reads_as_written),
        cmocka_unit_test(test_files_as_people_save_them_read_like_clean_ones),
        cmocka_unit_test(test_bad_input_names_file_line_and_cause),
        cmocka_unit_test(test_a_host_overrides_only_what_it_names),
        cmocka_unit_test(test_a_scenario_that_names_no_setting_has_those_of_ferryd),
        cmocka_unit_test(test_files_written_for_small_defaults_still_open),
        cmocka_unit_test(test_a_finding_keeps_what_it_was_found_with),
        cmocka_unit_test(test_findings_of_version_1_open_whole),
        cmocka_unit_test(test_set_overrides_and_is_blamed),
        cmocka_unit_test(test_garbage_counts_whether_drawn_or_listed),
        cmocka_unit_test(test_a_finding_ignores_the_environment_and_notes_its_build),
        cmocka_unit_test(test_what_would_not_fit_in_memory_is_refused),
        cmocka_unit_test(test_a_written_scenario_reads_back_the_same),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
