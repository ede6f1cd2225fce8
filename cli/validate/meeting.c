#include "cli/validate/meeting.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/text.h"

#define FILE_HEAD "ferry-validate 1 "

/* With an address there is nowhere to leave a secret, so the ticket comes from what all know. */
static uint64_t common_ticket(const struct ferry_seat *seat)
{
    const char *words[] = {seat->job, getenv("FERRY_JOB_KEY")};
    uint64_t ticket = 0;

    for (size_t i = 0; i < 2 && words[i]; i++) {
        for (const char *letter = words[i]; *letter; letter++)
            ticket = ferry_random_mix(ticket + (unsigned char)*letter);
    }
    return ticket;
}

static void name_file(const struct ferry_validation *validation, struct ferry_meeting *meeting)
{
    const char *scratch = getenv("TMPDIR");
    const char *directory = validation->directory ? validation->directory : ".";

    if (!validation->directory && validation->seat.spread == FERRY_SPREAD_ONE_MACHINE)
        directory = scratch && *scratch ? scratch : "/tmp";
    snprintf(meeting->file, sizeof(meeting->file), "%s/.ferry-validate-%u-%s", directory,
             (unsigned)geteuid(), validation->seat.job);
}

static int publish(const struct ferry_meeting *meeting, struct ferry_error *error)
{
    char draft[PATH_MAX + 8];

    snprintf(draft, sizeof(draft), "%s.XXXXXX", meeting->file);
    const int file = mkstemp(draft);
    int status = file < 0 || dprintf(file, FILE_HEAD "%016" PRIx64 " %s:%u\n", meeting->ticket,
                                     meeting->address.host, meeting->address.port) < 0
                     ? -errno
                     : 0;

    if (file >= 0 && close(file) != 0 && !status)
        status = -errno;
    if (!status && rename(draft, meeting->file) != 0)
        status = -errno;
    if (!status)
        return 0;
    if (file >= 0)
        unlink(draft);
    return ferry_fail(error, status,
                      "cannot write %s: %s; give --meet a directory that all nodes share, or give "
                      "--address",
                      meeting->file, strerror(-status));
}

/* On no more of this machine's addresses than the others need. */
static int listen_for_nodes(const struct ferry_validation *validation,
                            struct ferry_socket_address *address, struct ferry_error *error)
{
    const char *chosen = validation->settings.bind_address;
    const bool local = validation->seat.spread == FERRY_SPREAD_ONE_MACHINE;
    struct ferry_socket_address bound = {"0.0.0.0", 0};
    struct ferry_socket_address name;

    if (*chosen || local || validation->seat.size == 1)
        ferry_string_copy(address->host, sizeof(address->host), *chosen ? chosen : "127.0.0.1");
    else if (gethostname(address->host, sizeof(address->host) - 1) != 0)
        return ferry_fail_errno(error, "this machine has no name");
    int listener = ferry_socket_listen(address, error);

    if (listener < 0 || ferry_socket_name(listener, false, &name))
        return listener;
    if (*chosen || validation->seat.spread != FERRY_SPREAD_MANY_MACHINES ||
        !ferry_socket_is_loopback(&name)) {
        *address = name;
        return listener;
    }
    /* Many machines know their own name as a loopback address. The others know better. */
    close(listener);
    listener = ferry_socket_listen(&bound, error);
    if (listener >= 0 && ferry_socket_name(listener, false, &bound) == 0)
        address->port = bound.port;
    return listener;
}

int ferry_meeting_open(const struct ferry_validation *validation, struct ferry_meeting *meeting,
                       struct ferry_error *error)
{
    memset(meeting, 0, sizeof(*meeting));
    if (validation->address.port) {
        meeting->address = validation->address;
        meeting->ticket = common_ticket(&validation->seat);
        return ferry_socket_listen(&meeting->address, error);
    }
    const int listener = listen_for_nodes(validation, &meeting->address, error);

    meeting->ticket = ferry_random_fresh();
    if (listener < 0 || validation->seat.size == 1)
        return listener;
    name_file(validation, meeting);
    int status = validation->directory ? ferry_directory_make(validation->directory, error) : 0;

    if (!status)
        status = publish(meeting, error);
    if (status)
        close(listener);
    return status ? status : listener;
}

void ferry_meeting_withdraw(struct ferry_meeting *meeting)
{
    if (meeting->file[0])
        unlink(meeting->file);
    meeting->file[0] = '\0';
}

static int read_file(struct ferry_meeting *meeting, struct ferry_error *error)
{
    char line[sizeof(FILE_HEAD) + FERRY_HOST_SIZE + 32] = "";
    const int file = open(meeting->file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat facts;
    char *rest;

    if (file < 0)
        return ferry_fail_errno(error, "%s", meeting->file);
    const bool own = fstat(file, &facts) == 0 && facts.st_uid == geteuid();
    const bool sound =
        own && read(file, line, sizeof(line) - 1) > 0 && ferry_string_starts_with(line, FILE_HEAD);

    close(file);
    if (!sound)
        return ferry_fail(error, -EINVAL, "%s is not %s", meeting->file,
                          own ? "what node 0 writes" : "this user's");
    line[strcspn(line, "\n")] = '\0';
    meeting->ticket = strtoull(line + strlen(FILE_HEAD), &rest, 16);
    return ferry_socket_parse(rest + (*rest == ' '), &meeting->address, error);
}

int ferry_meeting_find(const struct ferry_validation *validation, struct ferry_meeting *meeting,
                       struct ferry_error *error)
{
    memset(meeting, 0, sizeof(*meeting));
    if (!validation->address.port) {
        name_file(validation, meeting);
        return read_file(meeting, error);
    }
    meeting->address = validation->address;
    meeting->ticket = common_ticket(&validation->seat);
    return 0;
}
