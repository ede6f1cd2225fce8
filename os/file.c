#include "os/file.h"
#include "os/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LINKS_MAX = 40 /* As in the kernel. */
};

static int read_to_end(int descriptor, size_t limit, struct ferry_text *text)
{
    char block[16384];
    size_t total = 0;

    for (;;) {
        const ssize_t length = TEMP_FAILURE_RETRY(read(descriptor, block, sizeof(block)));
        if (length < 0)
            return -errno;
        total += (size_t)length;
        if (total > limit)
            return -EFBIG;
        ferry_text_add_bytes(text, block, (size_t)length);
        if (text->failed)
            return -ENOMEM;
        if (length == 0)
            return 0;
    }
}

int ferry_file_read(const char *path, size_t limit, struct ferry_text *text,
                    struct ferry_error *error)
{
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return ferry_fail_errno(error, "%s: cannot read", path);

    const int status = read_to_end(descriptor, limit, text);
    close(descriptor);
    if (status == -EFBIG)
        return ferry_fail(error, status, "%s: larger than the limit of %zu KiB", path, limit >> 10);
    if (status)
        return ferry_fail(error, status, "%s: cannot read: %s", path, strerror(-status));
    return 0;
}

int ferry_write_all(int descriptor, const char *bytes, size_t length)
{
    while (length) {
        const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor, bytes, length));
        if (written < 0)
            return -errno;
        bytes += written;
        length -= (size_t)written;
    }
    return 0;
}

static int write_file(const char *path, int flags, const struct ferry_text *text)
{
    const int descriptor = open(path, O_WRONLY | O_CLOEXEC | flags, 0666);
    if (descriptor < 0)
        return -errno;

    int status = ferry_write_all(descriptor, text->bytes, text->length);
    if (!status && (flags & O_CREAT) && fsync(descriptor) != 0 && errno != EINVAL)
        status = -errno;
    if (close(descriptor) != 0 && !status)
        status = -errno;
    return status;
}

static int replace_file(const char *path, const struct ferry_text *text)
{
    char resolved[PATH_MAX];
    char temporary[PATH_MAX + 32];

    if (realpath(path, resolved))
        path = resolved;
    snprintf(temporary, sizeof(temporary), "%s.%ld.tmp", path, (long)getpid());
    unlink(temporary);

    int status = write_file(temporary, O_CREAT | O_EXCL, text);
    if (!status && rename(temporary, path) != 0)
        status = -errno;
    if (status)
        unlink(temporary);
    return status;
}

static bool is_standard_stream(const char *path)
{
    return ferry_string_starts_with(path, "/dev/std") || ferry_string_starts_with(path, "/dev/fd/");
}

/* /dev/stdout may lead to a regular file, which must not be swapped behind its other writers. */
static bool is_stream(const char *path)
{
    struct stat about;

    if (stat(path, &about) != 0)
        return false;
    return !S_ISREG(about.st_mode) || is_standard_stream(path);
}

int ferry_file_write(const char *path, const struct ferry_text *text, struct ferry_error *error)
{
    int status = -ENOMEM;

    if (!text->failed)
        status = is_stream(path) ? write_file(path, O_APPEND, text) : replace_file(path, text);
    return status ? ferry_fail(error, status, "%s: cannot write: %s", path, strerror(-status)) : 0;
}

int ferry_file_check_writable(const char *path, struct ferry_error *error)
{
    char copy[PATH_MAX];
    struct stat about;

    if (!path[0])
        return ferry_fail(error, -ENOENT, "a file name is empty");
    if (!ferry_string_copy(copy, sizeof(copy), path))
        errno = ENAMETOOLONG;
    else if (stat(path, &about) == 0 && S_ISDIR(about.st_mode))
        errno = EISDIR;
    else if (access(is_stream(path) ? path : dirname(copy), W_OK) == 0)
        return 0;
    return ferry_fail_errno(error, "%s: cannot write", path);
}

bool ferry_file_is_regular(const char *path)
{
    struct stat about;

    return stat(path, &about) == 0 && S_ISREG(about.st_mode);
}

/* Where a file that does not exist would be made: through any dangling links, and in the real path
 * of its directory. */
static bool find_birthplace(const char *path, char place[PATH_MAX])
{
    char name[PATH_MAX];
    char parent[PATH_MAX];
    char directory[PATH_MAX];

    if (!ferry_string_copy(place, PATH_MAX, path))
        return false;
    for (int links = 0; links < LINKS_MAX; links++) {
        const char *slash = strrchr(place, '/');
        const ssize_t length = readlink(place, name, sizeof(name) - 1);

        if (length < 0)
            ferry_string_copy(name, sizeof(name), slash ? slash + 1 : place);
        else
            name[length] = '\0';
        ferry_string_copy(parent, sizeof(parent), place);
        if (!realpath(dirname(parent), directory))
            return length < 0;
        if (name[0] == '/')
            ferry_string_copy(place, PATH_MAX, name);
        else if (snprintf(place, PATH_MAX, "%s/%s", directory, name) >= PATH_MAX)
            return false;
        if (length < 0)
            return true;
    }
    return false;
}

bool ferry_file_same(const char *left, const char *right)
{
    struct stat one;
    struct stat other;
    const bool left_exists = stat(left, &one) == 0;
    const bool right_exists = stat(right, &other) == 0;
    char places[2][PATH_MAX];

    if (left_exists || right_exists)
        return left_exists && right_exists && (S_ISREG(one.st_mode) || S_ISSOCK(one.st_mode)) &&
               one.st_dev == other.st_dev && one.st_ino == other.st_ino;
    return find_birthplace(left, places[0]) && find_birthplace(right, places[1]) &&
           strcmp(places[0], places[1]) == 0;
}

/* Several outputs may be appended to one stream. */
static bool clash(const char *left, const char *right)
{
    return left && right && ferry_file_same(left, right) &&
           !(is_standard_stream(left) && is_standard_stream(right));
}

int ferry_files_check_apart(const struct ferry_named_file *files, size_t count,
                            struct ferry_error *error)
{
    for (size_t later = 1; later < count; later++) {
        for (size_t earlier = 0; earlier < later; earlier++) {
            if (clash(files[earlier].path, files[later].path))
                return ferry_fail(error, -EINVAL,
                                  "%s %s would overwrite %s; give each a file of its own",
                                  files[later].name, files[later].path, files[earlier].name);
        }
    }
    return 0;
}

int ferry_directory_make(const char *path, struct ferry_error *error)
{
    char partial[PATH_MAX];
    struct stat about;

    if (!ferry_string_copy(partial, sizeof(partial), path))
        return ferry_fail(error, -ENAMETOOLONG, "%.200s...: the name is too long", path);
    for (size_t end = 1; end <= strlen(path); end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        partial[end] = '\0';
        if (mkdir(partial, 0777) != 0 && errno != EEXIST)
            return ferry_fail_errno(error, "%s: cannot make the directory", partial);
        partial[end] = path[end];
    }
    if (stat(path, &about) != 0 || !S_ISDIR(about.st_mode))
        return ferry_fail(error, -ENOTDIR, "%s: not a directory", path);
    return 0;
}
