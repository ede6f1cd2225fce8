#include "runtime/ferryd/log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "os/warning.h"

enum {
    LINE_SIZE = 2048, /* A pipe that is writable takes this much without waiting. */
    READER_PATIENCE_MS = 20,
    SECONDS_A_DAY = 86400,
};

static int descriptor = STDERR_FILENO;
static char file[PATH_MAX];
static enum ferry_log_level least_urgent = FERRY_LOG_INFO;
static uint64_t lost;

static int open_file(const char *path)
{
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0640);
}

static void log_warning(const char *message)
{
    ferry_log(FERRY_LOG_WARNING, "%s", message);
}

int ferry_log_open(const char *path, enum ferry_log_level level, struct ferry_error *error)
{
    ferry_warnings_redirect(log_warning);
    least_urgent = level;
    if (strcmp(path, "stdout") == 0)
        descriptor = STDOUT_FILENO;
    if (path[0] != '/')
        return 0;
    ferry_string_copy(file, sizeof(file), path);
    const int opened = open_file(path);
    if (opened < 0)
        return ferry_fail_errno(error, "cannot open the log %s", path);
    descriptor = opened;
    return 0;
}

void ferry_log_reopen(void)
{
    const int opened = file[0] != '\0' ? open_file(file) : -1;

    if (opened < 0)
        return;
    if (descriptor > STDERR_FILENO)
        close(descriptor);
    descriptor = opened;
}

int ferry_log_descriptor(void)
{
    return descriptor;
}

static bool try_write(const char *line, int length)
{
    struct pollfd entry = {descriptor, POLLOUT, 0};

    return poll(&entry, 1, lost ? 0 : READER_PATIENCE_MS) == 1 &&
           write(descriptor, line, (size_t)length) == length;
}

static void write_line(const char *prefix, const char *text, size_t length)
{
    const int saved_errno = errno;
    char line[LINE_SIZE];

    if (lost && try_write(line, snprintf(line, sizeof(line),
                                         "(%" PRIu64 " lines of the log were lost here)\n", lost)))
        lost = 0;
    const int shown = (int)(length < LINE_SIZE - 64 ? length : LINE_SIZE - 64);
    if (lost || !try_write(line, snprintf(line, sizeof(line), "%s%.*s\n", prefix, shown, text)))
        lost++;
    errno = saved_errno;
}

/* gmtime_r takes a lock, which a fatal signal may find held: so it is asked only on a new day. */
static void format_prefix(char *prefix, size_t size, enum ferry_log_level level)
{
    static const char *const names[] = {"error", "warning", "info", "debug"};
    static time_t day = -1;
    static struct tm date;
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    if (now.tv_sec / SECONDS_A_DAY != day) {
        day = now.tv_sec / SECONDS_A_DAY;
        gmtime_r(&now.tv_sec, &date);
    }
    const int second = (int)(now.tv_sec % SECONDS_A_DAY);
    snprintf(prefix, size, "%04d-%02d-%02dT%02d:%02d:%02d.%03dZ %s: ", date.tm_year + 1900,
             date.tm_mon + 1, date.tm_mday, second / 3600, second / 60 % 60, second % 60,
             (int)(now.tv_nsec / 1000000), names[level]);
}

void ferry_log(enum ferry_log_level level, const char *format, ...)
{
    char message[2 * LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    ferry_log_text(level, message);
}

void ferry_log_text(enum ferry_log_level level, const char *text)
{
    char prefix[128];

    if (level > least_urgent)
        return;
    format_prefix(prefix, sizeof(prefix), level);
    for (const char *line = text; *line != '\0';) {
        const size_t length = strcspn(line, "\n");

        write_line(prefix, line, length);
        line += length + (line[length] == '\n');
    }
}

void ferry_log_always(const char *format, ...)
{
    char prefix[128];
    char message[LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    format_prefix(prefix, sizeof(prefix), FERRY_LOG_INFO);
    write_line(prefix, message, strlen(message));
}

void ferry_log_detail(const char *line)
{
    write_line("    ", line, strlen(line));
}
