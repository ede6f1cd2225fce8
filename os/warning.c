#include "os/warning.h"

#include <stdarg.h>
#include <stdio.h>

static void (*program_log)(const char *message);

void ferry_warn(const char *format, ...)
{
    char message[FERRY_ERROR_SIZE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    if (program_log)
        program_log(message);
    else
        (void)fprintf(stderr, "ferry: %s\n", message);
}

void ferry_warnings_redirect(void (*log)(const char *message))
{
    program_log = log;
}
