#include "runtime/ferryd/places.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static int make_absolute(const char *path, struct ferry_place *place, struct ferry_error *error)
{
    char directory[PATH_MAX] = "";

    if (path[0] != '/' && getcwd(directory, sizeof(directory)) == NULL)
        return ferry_fail_errno(error, "%s", path);
    if (snprintf(place->path, sizeof(place->path), "%s%s%s", directory, path[0] == '/' ? "" : "/",
                 path) >= (int)sizeof(place->path))
        return ferry_fail(error, -ENAMETOOLONG, "%s: the path is too long", path);
    return 0;
}

int ferry_place_find(const char *chosen, uint32_t port, const char *suffix, bool create,
                     struct ferry_place *place, struct ferry_error *error)
{
    const char *directory = getenv("FERRY_SCIF_DIR");
    char own[32];
    char path[PATH_MAX + 1];
    struct stat status;

    if (chosen[0] != '\0')
        return make_absolute(chosen, place, error);
    if (directory == NULL || directory[0] == '\0') {
        snprintf(own, sizeof(own), "/tmp/ferry-%u", (unsigned)geteuid());
        directory = geteuid() == 0 ? "/var/run/ferry" : own;
    }
    if (create && mkdir(directory, 0700) != 0 && errno != EEXIST)
        return ferry_fail_errno(error, "cannot make %s", directory);
    if (directory == own && lstat(own, &status) == 0 &&
        (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH))))
        return ferry_fail(error, -EACCES, "%s is not a directory of this user's alone", own);
    snprintf(path, sizeof(path), "%s/ferryd-%u.%s", directory, port, suffix);
    return make_absolute(path, place, error);
}

int ferry_place_attach(const struct ferry_place *place, int socket, bool listening)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int directory = -1;
    int result = 0;

    /* A path that does not fit is reached through a descriptor of its directory. */
    if (!ferry_string_copy(address.sun_path, sizeof(address.sun_path), place->path)) {
        struct ferry_place parent = *place;
        char *name = strrchr(parent.path, '/');

        *name++ = '\0';
        directory = open(parent.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (directory < 0)
            return -errno;
        if (snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", directory,
                     name) >= (int)sizeof(address.sun_path))
            result = -ENAMETOOLONG;
    }
    if (result == 0 &&
        (listening ? bind(socket, (struct sockaddr *)&address, sizeof(address))
                   : connect(socket, (struct sockaddr *)&address, sizeof(address))) != 0)
        result = -errno;
    if (directory >= 0)
        close(directory);
    return result;
}
