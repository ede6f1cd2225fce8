#include "os/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

FERRY_PRINTF(3, 0)
static void compose(struct ferry_error *error, const char *cause, const char *format,
                    va_list arguments)
{
    struct ferry_error composed;

    vsnprintf(composed.message, sizeof(composed.message), format, arguments);
    if (cause) {
        const size_t length = strlen(composed.message);
        if (snprintf(composed.message + length, FERRY_ERROR_SIZE - length, ": %s", cause) < 0)
            composed.message[length] = '\0';
    }
    *error = composed;
}

int ferry_fail(struct ferry_error *error, int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (error)
        compose(error, NULL, format, arguments);
    va_end(arguments);
    return code;
}

int ferry_fail_within(struct ferry_error *error, int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (error)
        compose(error, error->message, format, arguments);
    va_end(arguments);
    return code;
}

int ferry_fail_errno(struct ferry_error *error, const char *format, ...)
{
    const int number = errno ? errno : EIO;
    va_list arguments;

    va_start(arguments, format);
    if (error)
        compose(error, strerror(number), format, arguments);
    va_end(arguments);
    return -number;
}
