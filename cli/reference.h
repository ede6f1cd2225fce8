/* The reference pages, from the tables of settings and scenario keys. As Markdown they are only the
 * tables, which docs/ puts after text of its own. */
#ifndef FERRY_CLI_REFERENCE_H
#define FERRY_CLI_REFERENCE_H

#include "cli/page.h"

void ferry_reference_settings(struct ferry_page *page);
void ferry_reference_scenario(struct ferry_page *page);

#endif
