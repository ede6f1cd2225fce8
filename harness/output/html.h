/* One self-contained HTML page: no scripts, and nothing to fetch. Every string given here is plain
 * text. Between the calls, add markup of your own to the same text, and pass whatever came from
 * outside through ferry_text_add_markup.
 *
 * Classes of the shared style: `good`, `bad`, `warn` and `quiet` colour text; `number` aligns a
 * cell; `chips` lays a list out in a row; `scroll` lets a wide child scroll. */
#ifndef FERRY_HARNESS_OUTPUT_HTML_H
#define FERRY_HARNESS_OUTPUT_HTML_H

#include "os/error.h"
#include "os/text.h"

enum ferry_html_tone {
    FERRY_HTML_GOOD,
    FERRY_HTML_WARN,
    FERRY_HTML_BAD,
};

/* Opens the page with its title and its verdict, a sentence. `style` is more CSS, or NULL. */
void ferry_html_begin(struct ferry_text *page, const char *title, const char *style,
                      enum ferry_html_tone tone, const char *verdict);

/* A whole element. `tag` is trusted, and may have attributes: "td class=number". */
void ferry_html_element(struct ferry_text *page, const char *tag, const char *format, ...)
    FERRY_PRINTF(3, 4);

/* One entry of a <dl>. */
void ferry_html_fact(struct ferry_text *page, const char *name, const char *format, ...)
    FERRY_PRINTF(3, 4);

/* Closes the page, writes the file in one step, and frees the text in any case. */
int ferry_html_save(struct ferry_text *page, const char *path, struct ferry_error *error);

#endif
