#include "util/assert.h"

#include <stdlib.h>

void (*ferry_assert_hook)(const char *file, int line, const char *condition);

void ferry_assert_fail(const char *file, int line, const char *condition)
{
    if (ferry_assert_hook)
        ferry_assert_hook(file, line, condition);
    abort();
}
