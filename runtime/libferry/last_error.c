/* The text of each thread's latest failure. */
#include "runtime/libferry/context.h"

struct ferry_error *ferry_thread_error(void)
{
    static __thread struct ferry_error error;

    return &error;
}

const char *ferry_last_error(void)
{
    return ferry_thread_error()->message;
}
