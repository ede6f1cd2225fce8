#include "cli/reference.h"

#include <stdio.h>

#include "harness/scenario_keys.h"
#include "settings/ini/mpxyd.h"
#include "settings/table.h"

#define VALUES                                                                                   \
    "Sizes take K, M or G, with or without iB or B, all powers of 1024. Times take ns, us, ms, " \
    "s, m, h or d. Names and words ignore case. A comment begins with ; or #.\n"

static void introduce(struct ferry_page *page, const char *name, const char *summary,
                      const char *description)
{
    ferry_page_title(page, name, 5, summary);
    if (page->format == FERRY_PAGE_MAN)
        ferry_page_heading(page, "Description");
    if (page->format != FERRY_PAGE_MARKDOWN)
        ferry_page_paragraphs(page, description);
}

/* `defaults` may be NULL. */
static void add_fields(struct ferry_page *page, const char *heading, struct ferry_field_table table,
                       const void *defaults)
{
    static const char *const columns[] = {"Name", "Type", "Values", "Default", "Meaning", NULL};

    ferry_page_heading(page, heading);
    ferry_page_table(page, columns);
    for (size_t i = 0; i < table.count; i++) {
        const struct ferry_field *field = &table.fields[i];
        const char *type = page->format == FERRY_PAGE_MARKDOWN ? ferry_field_type_name(field) : "";
        struct ferry_text range = {0};
        struct ferry_text initial = {0};

        ferry_field_describe_range(field, &range);
        if (defaults && field->type != FERRY_FIELD_TEXT)
            ferry_field_format(field, defaults, &initial);
        ferry_page_row(page, (const char *[]){field->name, type, ferry_text_string(&range),
                                              ferry_text_string(&initial), field->help});
        ferry_text_free(&range);
        ferry_text_free(&initial);
    }
}

static void add_mpxyd_options(struct ferry_page *page)
{
    static const char *const columns[] = {"Option", "In ferry", NULL};
    char decision[256];

    ferry_page_heading(page, "Options of mpxyd.conf");
    ferry_page_table(page, columns);
    for (size_t i = 0; i < FERRY_MPXYD_OPTIONS; i++) {
        const struct ferry_mpxyd_option *option = &ferry_mpxyd_options[i];
        if (option->setting)
            snprintf(decision, sizeof(decision), "Sets %s%s%s.", option->setting,
                     option->remark ? ": " : "", option->remark ? option->remark : "");
        else
            snprintf(decision, sizeof(decision), "No effect: %s.", option->remark);
        ferry_page_row(page, (const char *[]){option->name, decision});
    }
}

void ferry_reference_settings(struct ferry_page *page)
{
    const struct ferry_field_table all = ferry_settings_table();
    const struct ferry_field_table core = ferry_core_settings_table();
    const struct ferry_field_table machine = {all.fields + core.count, all.count - core.count};
    struct ferry_settings defaults;

    ferry_settings_init(&defaults);
    introduce(page, "ferry-settings", "settings of ferryd, libferry and ferry",
              "A setting comes from the last of these that gives it: its default, a file, the "
              "environment (FERRY_POOL_SIZE for pool_size), a flag. `ferry config` prints each "
              "with its origin.\n"
              "A file has 'name = value' lines, or the 'name value' lines of mpxyd.conf. " VALUES);
    add_fields(page, "Settings of the proxy", core, &defaults);
    add_fields(page, "Settings of the machine", machine, &defaults);
    add_mpxyd_options(page);
}

/* The settings' own page says the rest. */
static void add_proxy_section(struct ferry_page *page)
{
    ferry_page_heading(page, "Section [proxy]");
    ferry_page_paragraphs(page, "Any setting of the proxy, as `ferry help settings` lists them. "
                                "The defaults are ferryd's.");
}

void ferry_reference_scenario(struct ferry_page *page)
{
    struct ferry_scenario defaults;
    char heading[FERRY_NAME_SIZE];

    ferry_scenario_init(&defaults);
    introduce(
        page, "ferry-scenario", "what ferry run runs, and ferry fuzz finds",
        "A scenario is an INI file. Every key has a default. A probability is 0.05 or 5%. " VALUES
        "A section [host N] takes the keys of [proxy] and [device], for that host alone. "
        "Lines of [operations], such as '7 = write from=0 to=1 size=4KiB', take the place of "
        "the pattern. Lines of [order], such as 'late.fetch.op7.0 = 40us', list the "
        "departures from in-order scheduling.");
    for (enum ferry_section section = 0; section < FERRY_SECTION_COUNT; section++) {
        snprintf(heading, sizeof(heading), "Section [%s]", ferry_section_name(section));
        if (section == FERRY_SECTION_PROXY)
            add_proxy_section(page);
        else
            add_fields(page, heading, ferry_section_keys(section),
                       ferry_section_view(&defaults, section));
    }
    add_fields(page, "Details of a line of [operations]", ferry_operation_keys(), NULL);
    ferry_scenario_free(&defaults);
}
