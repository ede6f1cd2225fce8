#include <stdlib.h>
#include <unistd.h>

#include "../../check.h"
#include "harness/output/verdict.h"
#include "os/file.h"

static const char awkward_name[] = "<a&\"b\">\xff.ini";
static const char replay[] = "ferry run a.ini --seed 3";

static int make_finding(void **state)
{
    static struct ferry_result result;

    result.seed = UINT64_MAX;
    result.digest = 0xab;
    ferry_result_name_backend(&result, "sim", "sim0", "sim");
    ferry_finding_report(&result.finding, FERRY_FINDING_OVERLAP, "rule", "slice %d <runs> over", 1);
    ferry_finding_report(&result.finding, FERRY_FINDING_LEAK, "echo", "an echo");
    ferry_text_add(&result.explanation, "out pool: head 63\n");
    *state = &result;
    return 0;
}

static int free_finding(void **state)
{
    ferry_result_free(*state);
    return 0;
}

static void test_text_explains_and_ends_with_the_replay(void **state)
{
    struct ferry_text text = {0};

    ferry_verdict_text(*state, "a.ini", replay, &text);
    assert_contains(text.bytes, "finding (overlap): a.ini\n");
    assert_string_equal(
        strstr(text.bytes, "slice 1"),
        "slice 1 <runs> over\n\nout pool: head 63\n\nReplay it with: ferry run a.ini --seed 3\n");
    ferry_text_free(&text);
}

static void test_json_holds_the_first_finding_and_any_name(void **state)
{
    const char *verdict = "";
    const char *name = "";
    const char *seed = "";
    const char *digest = "";
    const char *kind = "";
    const char *message = "";
    json_t *object = ferry_verdict_json(*state, awkward_name, replay);

    assert_int_equal(json_unpack(object, "{ss ss ss ss s{ss ss}}", "verdict", &verdict, "scenario",
                                 &name, "seed", &seed, "digest", &digest, "finding", "kind", &kind,
                                 "message", &message),
                     0);
    assert_string_equal(verdict, "finding");
    assert_string_equal(name, "<a&\"b\">\xef\xbf\xbd.ini");
    assert_string_equal(seed, "18446744073709551615");
    assert_string_equal(digest, "00000000000000ab");
    assert_string_equal(kind, "overlap");
    assert_contains(message, "head 63");
    assert_contains(message, replay);
    json_decref(object);
}

static void test_junit_counts_its_cases_and_escapes_them(void **state)
{
    const struct ferry_junit_case skipped = {.group = "g", .name = "n", .skipped = "no card"};
    struct ferry_junit junit = {.name = "suite"};
    struct ferry_text text = {0};
    char path[] = "/tmp/ferry-test-XXXXXX";

    assert_int_equal(close(mkstemp(path)), 0);
    ferry_verdict_junit(*state, awkward_name, replay, &junit);
    ferry_junit_add_case(&junit, &skipped);
    assert_int_equal(ferry_junit_save(&junit, path, NULL), 0);
    assert_int_equal(ferry_file_read(path, SIZE_MAX, &text, NULL), 0);
    unlink(path);
    assert_contains(text.bytes, "tests=\"2\" failures=\"1\" errors=\"0\" skipped=\"1\"");
    assert_contains(text.bytes, "name=\"&lt;a&amp;&quot;b&quot;&gt;\xef\xbf\xbd.ini\"");
    assert_contains(text.bytes, "<failure type=\"overlap\" message=\"slice 1 &lt;runs&gt; over\">");
    assert_null(strstr(text.bytes, "<runs>"));
    ferry_text_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_text_explains_and_ends_with_the_replay),
        cmocka_unit_test(test_json_holds_the_first_finding_and_any_name),
        cmocka_unit_test(test_junit_counts_its_cases_and_escapes_them),
    };

    return cmocka_run_group_tests(tests, make_finding, free_finding);
}
