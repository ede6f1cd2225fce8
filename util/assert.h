/* Checks of ferry's own invariants, never of input. They stay on in service. Mutants are built with
 * FERRY_ASSERTIONS=0, so that the catch is the checkers'. */
#ifndef FERRY_UTIL_ASSERT_H
#define FERRY_UTIL_ASSERT_H

#if FERRY_ASSERTIONS
#define FERRY_ASSERT(condition)                                                            \
    (__builtin_expect(!(condition), 0) ? ferry_assert_fail(__FILE__, __LINE__, #condition) \
                                       : (void)0)
#else
#define FERRY_ASSERT(condition) ((void)sizeof(!(condition)))
#endif

/* Called first when an assertion fails, if set. It may report, or leave by longjmp; if it returns,
 * the process aborts. */
extern void (*ferry_assert_hook)(const char *file, int line, const char *condition);

void ferry_assert_fail(const char *file, int line, const char *condition)
    __attribute__((noreturn, cold));

#endif
