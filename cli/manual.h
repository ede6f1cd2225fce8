/* The page of a command, from its own description. */
#ifndef FERRY_CLI_MANUAL_H
#define FERRY_CLI_MANUAL_H

#include "cli/command.h"
#include "cli/page.h"

void ferry_manual_command(struct ferry_page *page, const struct ferry_cli_command *command);

/* Its parts, for a page that has more between them. */
void ferry_manual_begin(struct ferry_page *page, const struct ferry_cli_command *command);
void ferry_manual_end(struct ferry_page *page, const struct ferry_cli_command *command);

#endif
