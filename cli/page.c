#include "cli/page.h"

#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "os/build.h"

enum {
    PAGE_WIDTH = 79,
    PROSE_COLUMN = 26
};

static void add_roff(struct ferry_text *text, const char *string, size_t length)
{
    ferry_text_add(text, "\\&");
    for (size_t i = 0; i < length && string[i]; i++) {
        if (string[i] == '\\')
            ferry_text_add(text, "\\e");
        else if (string[i] == '-')
            ferry_text_add(text, "\\-");
        else if (string[i] == '\'')
            ferry_text_add(text, "\\(aq");
        else
            ferry_text_add_bytes(text, &string[i], 1);
    }
}

/* Continues a line that has reached column `indent`, and ends it. */
static void add_wrapped(struct ferry_text *text, const char *string, size_t length, size_t indent)
{
    size_t column = indent;

    for (const char *end = string + length; string < end; string += strspn(string, " ")) {
        const size_t word = strcspn(string, " \n");
        if (column > indent && column + 1 + word > PAGE_WIDTH) {
            ferry_text_printf(text, "\n%*s", (int)indent, "");
            column = indent;
        }
        ferry_text_printf(text, "%s%.*s", column > indent ? " " : "", (int)word, string);
        column += word + (column > indent);
        string += word ? word : 1;
    }
    ferry_text_add(text, "\n");
}

static void separate(struct ferry_page *page)
{
    if (page->text.length)
        ferry_text_add(&page->text, "\n");
}

void ferry_page_title(struct ferry_page *page, const char *name, int section, const char *summary)
{
    char joined[64];

    if (page->format != FERRY_PAGE_MAN)
        return;
    ferry_string_copy(joined, sizeof(joined), name);
    for (char *space = strchr(joined, ' '); space; space = strchr(space, ' '))
        *space = '-';
    ferry_text_printf(&page->text, ".TH %s %d \"\" \"ferry %s\"\n.ad l\n.nh\n.SH NAME\n%s \\- ",
                      joined, section, ferry_build_version, joined);
    add_roff(&page->text, summary, SIZE_MAX);
    ferry_text_add(&page->text, "\n");
}

void ferry_page_heading(struct ferry_page *page, const char *heading)
{
    if (page->format == FERRY_PAGE_MAN) {
        ferry_text_add(&page->text, ".SH ");
        for (; *heading; heading++)
            ferry_text_printf(&page->text, "%c", toupper((unsigned char)*heading));
        ferry_text_add(&page->text, "\n");
        return;
    }
    separate(page);
    ferry_text_printf(&page->text, page->format == FERRY_PAGE_TEXT ? "%s:\n" : "### %s\n", heading);
}

void ferry_page_paragraphs(struct ferry_page *page, const char *paragraphs)
{
    for (const char *line = paragraphs; *line; line += strspn(line, "\n")) {
        const size_t length = strcspn(line, "\n");
        if (page->format == FERRY_PAGE_MAN) {
            ferry_text_add(&page->text, ".PP\n");
            add_roff(&page->text, line, length);
            ferry_text_add(&page->text, "\n");
        } else {
            separate(page);
            add_wrapped(&page->text, line, length, 0);
        }
        line += length;
    }
}

void ferry_page_code(struct ferry_page *page, const char *lines)
{
    static const char *const before[] = {"", "\n", ".PP\n.nf\n"};
    static const char *const indent[] = {"  ", "    ", ""};
    static const char *const after[] = {"", "", ".fi\n"};

    ferry_text_add(&page->text, before[page->format]);
    for (const char *line = lines; *line; line += *line == '\n') {
        const size_t length = strcspn(line, "\n");
        ferry_text_add(&page->text, indent[page->format]);
        if (page->format == FERRY_PAGE_MAN)
            add_roff(&page->text, line, length);
        else
            ferry_text_add_bytes(&page->text, line, length);
        ferry_text_add(&page->text, "\n");
        line += length;
    }
    ferry_text_add(&page->text, after[page->format]);
}

void ferry_page_table(struct ferry_page *page, const char *const *columns)
{
    page->columns = columns;
    if (page->format != FERRY_PAGE_MARKDOWN)
        return;
    ferry_text_add(&page->text, "\n|");
    for (size_t i = 0; columns[i]; i++)
        ferry_text_printf(&page->text, " %s |", columns[i]);
    ferry_text_add(&page->text, "\n|");
    for (size_t i = 0; columns[i]; i++)
        ferry_text_add(&page->text, "---|");
    ferry_text_add(&page->text, "\n");
}

static void join_prose(const struct ferry_page *page, const char *const *cells,
                       struct ferry_text *prose)
{
    size_t last = 1;

    while (page->columns[last + 1])
        last++;
    ferry_text_add(prose, cells[last]);
    for (size_t i = 1; i < last; i++) {
        if (cells[i][0])
            ferry_text_printf(prose, "%s%s: %s.", prose->length ? " " : "", page->columns[i],
                              cells[i]);
    }
}

void ferry_page_row(struct ferry_page *page, const char *const *cells)
{
    struct ferry_text *text = &page->text;
    struct ferry_text prose = {0};

    join_prose(page, cells, &prose);
    if (page->format == FERRY_PAGE_MARKDOWN) {
        ferry_text_printf(text, "| `%s` |", cells[0]);
        for (size_t i = 1; page->columns[i]; i++)
            ferry_text_printf(text, " %s |", cells[i]);
        ferry_text_add(text, "\n");
    } else if (page->format == FERRY_PAGE_MAN) {
        ferry_text_add(text, ".TP\n\\fB");
        add_roff(text, cells[0], SIZE_MAX);
        ferry_text_add(text, "\\fR\n");
        add_roff(text, ferry_text_string(&prose), SIZE_MAX);
        ferry_text_add(text, "\n");
    } else {
        const int gap = PROSE_COLUMN - 2 - (int)strlen(cells[0]);
        ferry_text_printf(text, "  %s%s%*s", cells[0], gap < 2 ? "\n" : "",
                          gap < 2 ? PROSE_COLUMN : gap, "");
        add_wrapped(text, ferry_text_string(&prose), prose.length, PROSE_COLUMN);
    }
    ferry_text_free(&prose);
}

void ferry_page_print(struct ferry_page *page)
{
    fputs(ferry_text_string(&page->text), stdout);
    ferry_text_free(&page->text);
}
