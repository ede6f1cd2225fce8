/* Whole files. Failure is a negative errno, with the path and the cause in `error`. */
#ifndef FERRY_OS_FILE_H
#define FERRY_OS_FILE_H

#include <stddef.h>

#include "os/error.h"
#include "os/text.h"

/* Appends the file to `text`, which the caller frees in any case. -EFBIG past `limit` bytes. */
int ferry_file_read(const char *path, size_t limit, struct ferry_text *text,
                    struct ferry_error *error);

/* Replaces the file in one step: a reader, a crash or a full disk finds all of the old one or all
 * of the new. A device or a pipe (/dev/stdout) is written in place. -ENOMEM if `text` failed. */
int ferry_file_write(const char *path, const struct ferry_text *text, struct ferry_error *error);

/* Says before long work whether ferry_file_write is likely to be refused. Changes nothing. */
int ferry_file_check_writable(const char *path, struct ferry_error *error);

bool ferry_file_is_regular(const char *path);

/* Whether both name one regular file or socket, or would once it is made. */
bool ferry_file_same(const char *left, const char *right);

struct ferry_named_file {
    const char *name; /* For a message: "log_file", "the scenario". */
    const char *path; /* NULL if there is none. */
};

/* -EINVAL if any two are the same, as above. List those that are only read first. */
int ferry_files_check_apart(const struct ferry_named_file *files, size_t count,
                            struct ferry_error *error);

/* As mkdir -p. */
int ferry_directory_make(const char *path, struct ferry_error *error);

/* Writes every byte to a blocking descriptor, whatever signals come. Safe in a signal handler. */
int ferry_write_all(int descriptor, const char *bytes, size_t length);

#endif
