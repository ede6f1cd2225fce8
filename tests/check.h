/* cmocka with the headers that it needs, and assertions that it lacks. */
#ifndef FERRY_TESTS_CHECK_H
#define FERRY_TESTS_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define assert_contains(text, part)                            \
    do {                                                       \
        if (!strstr((text), (part)))                           \
            fail_msg("expected '%s' in '%s'", (part), (text)); \
    } while (0)

#endif
