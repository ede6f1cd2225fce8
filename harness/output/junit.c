#include "harness/output/junit.h"

#include "os/clock.h"
#include "os/file.h"

static void add_attribute(struct ferry_text *text, const char *name, const char *value)
{
    ferry_text_printf(text, " %s=\"", name);
    ferry_text_add_markup(text, value ? value : "");
    ferry_text_add(text, "\"");
}

static void add_time(struct ferry_text *text, uint64_t wall_ns)
{
    ferry_text_printf(text, " time=\"%.3f\">\n", (double)wall_ns / (double)FERRY_SECOND);
}

void ferry_junit_add_property(struct ferry_junit *junit, const char *name, const char *value)
{
    ferry_text_add(&junit->properties, "      <property");
    add_attribute(&junit->properties, "name", name);
    add_attribute(&junit->properties, "value", value);
    ferry_text_add(&junit->properties, "/>\n");
}

void ferry_junit_add_case(struct ferry_junit *junit, const struct ferry_junit_case *test)
{
    struct ferry_text *text = &junit->cases;

    junit->tests++;
    junit->wall_ns += test->wall_ns;
    ferry_text_add(text, "    <testcase");
    add_attribute(text, "classname", test->group);
    add_attribute(text, "name", test->name);
    add_time(text, test->wall_ns);
    if (test->failure) {
        junit->failures++;
        ferry_text_add(text, "      <failure");
        add_attribute(text, "type", test->failure);
        add_attribute(text, "message", test->message);
        ferry_text_add(text, ">");
        ferry_text_add_markup(text, test->detail ? test->detail : "");
        ferry_text_add(text, "</failure>\n");
    } else if (test->skipped) {
        junit->skipped++;
        ferry_text_add(text, "      <skipped");
        add_attribute(text, "message", test->skipped);
        ferry_text_add(text, "/>\n");
    } else if (test->detail) {
        ferry_text_add(text, "      <system-out>");
        ferry_text_add_markup(text, test->detail);
        ferry_text_add(text, "</system-out>\n");
    }
    ferry_text_add(text, "    </testcase>\n");
}

int ferry_junit_save(struct ferry_junit *junit, const char *path, struct ferry_error *error)
{
    struct ferry_text text = {.failed = junit->properties.failed || junit->cases.failed};

    ferry_text_add(&text, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite");
    add_attribute(&text, "name", junit->name);
    ferry_text_printf(&text, " tests=\"%u\" failures=\"%u\" errors=\"0\" skipped=\"%u\"",
                      junit->tests, junit->failures, junit->skipped);
    add_time(&text, junit->wall_ns);
    if (junit->properties.length)
        ferry_text_printf(&text, "    <properties>\n%s    </properties>\n",
                          ferry_text_string(&junit->properties));
    ferry_text_printf(&text, "%s  </testsuite>\n</testsuites>\n", ferry_text_string(&junit->cases));

    const int status = ferry_file_write(path, &text, error);
    ferry_text_free(&text);
    ferry_text_free(&junit->properties);
    ferry_text_free(&junit->cases);
    return status;
}
