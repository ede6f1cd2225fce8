/* One description, written for a terminal, as Markdown, or as a manual page. */
#ifndef FERRY_CLI_PAGE_H
#define FERRY_CLI_PAGE_H

#include <stddef.h>

#include "os/text.h"

enum ferry_page_format {
    FERRY_PAGE_TEXT,
    FERRY_PAGE_MARKDOWN,
    FERRY_PAGE_MAN,
};

/* Zero all but `format`. */
struct ferry_page {
    enum ferry_page_format format;
    struct ferry_text text;
    const char *const *columns;
};

/* Only a manual page shows its title. */
void ferry_page_title(struct ferry_page *page, const char *name, int section, const char *summary);
void ferry_page_heading(struct ferry_page *page, const char *heading);
/* One to a line. */
void ferry_page_paragraphs(struct ferry_page *page, const char *paragraphs);
void ferry_page_code(struct ferry_page *page, const char *lines);

/* `columns` ends with NULL, and is borrowed for the rows. A row's first cell is its term, and its
 * last is prose; those between are facts, which may be empty. */
void ferry_page_table(struct ferry_page *page, const char *const *columns);
void ferry_page_row(struct ferry_page *page, const char *const *cells);

/* Writes it to standard output, and frees it. */
void ferry_page_print(struct ferry_page *page);

#endif
