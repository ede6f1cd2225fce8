/* The limit on open files. */
#ifndef FERRY_OS_DESCRIPTOR_LIMIT_H
#define FERRY_OS_DESCRIPTOR_LIMIT_H

#include <stdbool.h>
#include <sys/resource.h>

#define FERRY_DESCRIPTORS_REMEDY \
    "raise the limit with 'ulimit -n', or LimitNOFILE in the systemd unit of ferryd"

enum {
    FERRY_DESCRIPTORS_ASKED_MAX = 64
};

/* Whether `count` more could be opened now. It costs two system calls for each. */
bool ferry_descriptors_left(unsigned count);

/* Raises this process's limit on `resource`, an RLIMIT_ value, as far as it may. */
void ferry_limit_raise(unsigned resource);

/* For a caller that can pass on only a number: warns that `what` happened for
 * want of descriptors, at most once in ten seconds. */
void ferry_descriptors_warn(const char *what);

#endif
