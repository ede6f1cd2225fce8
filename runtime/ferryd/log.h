/* ferryd's log. Writing allocates nothing, so a signal handler may do it. A line that cannot be
 * written promptly is dropped and counted: a full disk or a stuck reader never stops the proxy. */
#ifndef FERRY_RUNTIME_FERRYD_LOG_H
#define FERRY_RUNTIME_FERRYD_LOG_H

#include "settings/settings.h"

/* `path` is "stdout", "stderr" or an absolute path, which is appended to. Until then, and if this
 * fails, the log goes to standard error. */
int ferry_log_open(const char *path, enum ferry_log_level level, struct ferry_error *error);
/* After the file was rotated. */
void ferry_log_reopen(void);
int ferry_log_descriptor(void);

/* Each line of the message gets the time, in UTC, and the level. */
void ferry_log(enum ferry_log_level level, const char *format, ...) FERRY_PRINTF(2, 3);
/* The same, for a text of any length. */
void ferry_log_text(enum ferry_log_level level, const char *text);
/* At the level info, but written whatever the level: that ferryd starts, drains or stops. */
void ferry_log_always(const char *format, ...) FERRY_PRINTF(1, 2);
/* One line, indented, whatever the level. */
void ferry_log_detail(const char *line);

#endif
