/* Why something failed, in words for a user: cause first, then the remedy. No final newline. */
#ifndef FERRY_OS_ERROR_H
#define FERRY_OS_ERROR_H

#define FERRY_PRINTF(format_index, first_index) \
    __attribute__((format(printf, format_index, first_index)))

enum {
    FERRY_ERROR_SIZE = 1024
};

struct ferry_error {
    char message[FERRY_ERROR_SIZE]; /* Longer ones are cut short. */
};

/* Both return `code`, so that a failure is one statement. `error` may be NULL, and an argument may
 * point into it. */
int ferry_fail(struct ferry_error *error, int code, const char *format, ...) FERRY_PRINTF(3, 4);
/* Puts "CONTEXT: " before the message that is there. */
int ferry_fail_within(struct ferry_error *error, int code, const char *format, ...)
    FERRY_PRINTF(3, 4);

/* Says "CONTEXT: " and the words for errno. Returns -errno. */
int ferry_fail_errno(struct ferry_error *error, const char *format, ...) FERRY_PRINTF(2, 3);

/* The exit status of every ferry program. */
enum ferry_exit {
    FERRY_EXIT_PASS,
    FERRY_EXIT_FINDING,
    FERRY_EXIT_BAD_INPUT,
    FERRY_EXIT_UNAVAILABLE,
};

#endif
