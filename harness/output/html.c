#include "harness/output/html.h"

#include <string.h>

#include "os/build.h"
#include "os/file.h"

static const char shared_style[] =
    ":root{color-scheme:light dark;--ink:#1c2430;--quiet:#5d6877;--paper:#fff;--panel:#f4f6f9;"
    "--rule:#d9dee6;--good:#17753c;--warn:#946200;--bad:#c9252d}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e4e8ee;--quiet:#9aa5b4;--paper:#14181e;"
    "--panel:#1e242d;--rule:#38414e;--good:#5cc886;--warn:#e3b341;--bad:#ff7078}}\n"
    "body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);"
    "max-width:1040px;margin:0 auto;padding:20px 24px;overflow-wrap:anywhere}\n"
    "h1{font-size:15px;font-weight:400;color:var(--quiet);margin:0 0 8px}\n"
    "h2{font-size:18px;margin:26px 0 6px}h3{font-size:15px;margin:16px 0 4px}p{margin:6px 0}\n"
    "#verdict{font-size:18px;color:var(--ink);background:var(--panel);padding:12px 16px;"
    "border-left:5px solid var(--tone);border-radius:4px}\n"
    ".good{--tone:var(--good)}.warn{--tone:var(--warn)}.bad{--tone:var(--bad)}"
    ".quiet{--tone:var(--quiet)}.good,.warn,.bad,.quiet{color:var(--tone)}\n"
    "dl{display:flex;flex-wrap:wrap;gap:6px 28px;margin:12px 0}"
    "dt{font-size:12px;color:var(--quiet)}dd{margin:0}\n"
    "table{border-collapse:collapse;width:100%;font-size:14px;overflow-wrap:break-word}"
    "th{color:var(--quiet)}"
    "th,td{text-align:left;vertical-align:top;padding:4px 14px 4px 0;"
    "border-bottom:1px solid var(--rule)}\n"
    ".number{text-align:right;font-variant-numeric:tabular-nums}.scroll{overflow-x:auto}\n"
    "pre,code{font:13px/1.45 ui-monospace,monospace}"
    "pre{background:var(--panel);padding:10px 14px;border-radius:4px;white-space:pre-wrap}\n"
    ".chips{display:flex;flex-wrap:wrap;gap:5px;list-style:none;padding:0;font-size:13px}"
    ".chips li{background:var(--panel);padding:1px 9px;border-radius:10px}\n"
    "summary{cursor:pointer;margin:8px 0}"
    "footer{margin-top:28px;font-size:12px;color:var(--quiet)}\n";

void ferry_html_begin(struct ferry_text *page, const char *title, const char *style,
                      enum ferry_html_tone tone, const char *verdict)
{
    static const char *const verdict_tags[] = {
        [FERRY_HTML_GOOD] = "p id=verdict class=good",
        [FERRY_HTML_WARN] = "p id=verdict class=warn",
        [FERRY_HTML_BAD] = "p id=verdict class=bad",
    };

    ferry_text_add(page, "<!DOCTYPE html>\n<html lang=en>\n<head>\n<meta charset=utf-8>\n"
                         "<meta name=viewport content=\"width=device-width,initial-scale=1\">\n"
                         "<meta http-equiv=Content-Security-Policy "
                         "content=\"default-src 'none';style-src 'unsafe-inline'\">\n");
    ferry_html_element(page, "title", "%s", title);
    ferry_text_printf(page, "<style>\n%s%s</style>\n</head>\n<body>\n", shared_style,
                      style ? style : "");
    ferry_html_element(page, "h1", "%s", title);
    ferry_html_element(page, verdict_tags[tone], "%s", verdict);
}

static void add_element(struct ferry_text *page, const char *tag, const char *format,
                        va_list arguments) FERRY_PRINTF(3, 0);

static void add_element(struct ferry_text *page, const char *tag, const char *format,
                        va_list arguments)
{
    struct ferry_text content = {0};

    ferry_text_vprintf(&content, format, arguments);
    ferry_text_printf(page, "<%s>", tag);
    ferry_text_add_markup(page, ferry_text_string(&content));
    ferry_text_printf(page, "</%.*s>\n", (int)strcspn(tag, " "), tag);
    page->failed = page->failed || content.failed;
    ferry_text_free(&content);
}

void ferry_html_element(struct ferry_text *page, const char *tag, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_element(page, tag, format, arguments);
    va_end(arguments);
}

void ferry_html_fact(struct ferry_text *page, const char *name, const char *format, ...)
{
    va_list arguments;

    ferry_text_add(page, "<div>");
    ferry_html_element(page, "dt", "%s", name);
    va_start(arguments, format);
    add_element(page, "dd", format, arguments);
    va_end(arguments);
    ferry_text_add(page, "</div>");
}

int ferry_html_save(struct ferry_text *page, const char *path, struct ferry_error *error)
{
    ferry_html_element(page, "footer", "Written by ferry %s", ferry_build_id);
    ferry_text_add(page, "</body>\n</html>\n");

    const int status = ferry_file_write(path, page, error);
    ferry_text_free(page);
    return status;
}
