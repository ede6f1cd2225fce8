#include "cli/manual.h"

#include <stdio.h>
#include <string.h>

static void add_option(struct ferry_page *page, const struct ferry_option *option)
{
    const char letter[] = {'-', option->letter, ',', ' ', '\0'};
    char term[128];

    snprintf(term, sizeof(term), "%s--%s%s%s", option->letter ? letter : "", option->name,
             option->value ? " " : "", option->value ? option->value : "");
    ferry_page_row(page, (const char *[]){term, option->help});
}

void ferry_manual_begin(struct ferry_page *page, const struct ferry_cli_command *command)
{
    const bool daemon = strcmp(command->name, "ferryd") == 0;
    char usage[256];

    ferry_page_title(page, command->name, daemon ? 8 : 1, command->summary);
    ferry_page_heading(page, page->format == FERRY_PAGE_MAN ? "Synopsis" : "Usage");
    snprintf(usage, sizeof(usage), "%s%s%s [OPTION...]", command->name,
             command->operands ? " " : "", command->operands ? command->operands : "");
    ferry_page_code(page, usage);
    if (page->format == FERRY_PAGE_MAN)
        ferry_page_heading(page, "Description");
    ferry_page_paragraphs(page, command->description ? command->description : command->summary);
}

void ferry_manual_end(struct ferry_page *page, const struct ferry_cli_command *command)
{
    static const char *const columns[] = {"Option", "Meaning", NULL};

    ferry_page_heading(page, "Options");
    ferry_page_table(page, columns);
    for (const struct ferry_option *option = command->options; option && option->name; option++)
        add_option(page, option);
    ferry_page_row(page,
                   (const char *[]){"-h, --help", "print this help; --help-man, as a manual page"});
    ferry_page_row(page, (const char *[]){"--version", "print the version and the build"});
    if (command->examples) {
        ferry_page_heading(page, "Examples");
        ferry_page_code(page, command->examples);
    }
    ferry_page_heading(page, "Exit status");
    ferry_page_code(page, "0 pass, 1 finding, 2 bad input, 3 backend unavailable");
    if (page->format == FERRY_PAGE_MAN) {
        ferry_page_heading(page, "See also");
        ferry_page_paragraphs(page, "ferry(1), ferryd(8), ferry-scenario(5), ferry-settings(5)");
    }
}

void ferry_manual_command(struct ferry_page *page, const struct ferry_cli_command *command)
{
    ferry_manual_begin(page, command);
    ferry_manual_end(page, command);
}
