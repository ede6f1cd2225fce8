/* A stand-in for a device that has pinned a page before Linux 5.12. A pipe holds the pages that are
 * spliced into it in the same way on every kernel: it keeps them when a fork moves the process. */
#ifndef FERRY_TESTS_PIN_H
#define FERRY_TESTS_PIN_H

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

/* Returns the device, for pin_read. */
static inline int pin_byte(volatile uint8_t *byte)
{
    const struct iovec piece = {(void *)byte, 1};
    int ends[2];

    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    assert_int_equal(vmsplice(ends[1], &piece, 1, 0), 1);
    close(ends[1]);
    return ends[0];
}

/* The byte as the device sees it. This unpins it. */
static inline uint8_t pin_read(int device)
{
    uint8_t byte = 0;

    assert_int_equal(read(device, &byte, 1), 1);
    close(device);
    return byte;
}

/* Forks a child, which must find the byte as it is and may change it. Returns whether a device that
 * had pinned it sees what this process then writes. */
static inline bool device_follows_across_fork(volatile uint8_t *byte)
{
    const uint8_t before = ++*byte;
    const int device = pin_byte(byte);
    int status = -1;
    const pid_t child = fork();

    if (child == 0)
        _exit((*byte)-- != before);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(*byte, before);
    const uint8_t after = ++*byte;
    return pin_read(device) == after;
}

#endif
