/* For a backend, whose callers get only a number: a line that tells the user cause and remedy. */
#ifndef FERRY_OS_WARNING_H
#define FERRY_OS_WARNING_H

#include "os/error.h"

/* To standard error, unless the program has a log. No final newline. */
void ferry_warn(const char *format, ...) FERRY_PRINTF(1, 2);
/* Before any device is opened. */
void ferry_warnings_redirect(void (*log)(const char *message));

#endif
