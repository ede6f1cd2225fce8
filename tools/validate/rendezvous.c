#include "tools/validate/rendezvous.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/memory.h"
#include "os/text.h"

#define FILE_HEAD "ferry-validate 1 "

enum {
    SECRET_LENGTH_MIN = 16,
    SECRET_LETTERS_MIN = 5, /* Different ones. */
};

static bool is_fit_for_a_secret(const char *key)
{
    size_t letters = 0;

    for (const char *letter = key; *letter; letter++)
        letters += strchr(key, *letter) == letter;
    return strlen(key) >= SECRET_LENGTH_MIN && letters >= SECRET_LETTERS_MIN;
}

static const char *job_key(void)
{
    const char *key = getenv("FERRY_JOB_KEY");

    return key ? key : "";
}

/* With an address there is no file to leave a ticket in, so the nodes must share a secret. */
static bool needs_secret(const struct ferry_validation *validation)
{
    return validation->address.port && validation->seat.size > 1;
}

int ferry_rendezvous_check(const struct ferry_validation *validation, struct ferry_error *error)
{
    if (!needs_secret(validation) || is_fit_for_a_secret(job_key()))
        return 0;
    return ferry_fail(error, -EINVAL,
                      "--address needs a secret that cannot be guessed, the same on all nodes: "
                      "put %d or more random characters in FERRY_JOB_KEY, as with export "
                      "FERRY_JOB_KEY=0x$(od -An -N8 -tx8 /dev/urandom | tr -d ' '); or use --meet",
                      SECRET_LENGTH_MIN);
}

static uint64_t common_ticket(const struct ferry_seat *seat)
{
    const char *words[] = {seat->job, job_key()};
    uint64_t ticket = 0;

    for (size_t i = 0; i < FERRY_COUNT_OF(words); i++) {
        for (const char *letter = words[i]; *letter; letter++)
            ticket = ferry_random_mix(ticket + (unsigned char)*letter);
    }
    return ticket;
}

static void name_file(const struct ferry_validation *validation,
                      struct ferry_rendezvous *rendezvous)
{
    const char *scratch = getenv("TMPDIR");
    const char *directory = validation->directory ? validation->directory : ".";

    if (!validation->directory && validation->seat.spread == FERRY_SPREAD_ONE_MACHINE)
        directory = scratch && *scratch ? scratch : "/tmp";
    snprintf(rendezvous->file, sizeof(rendezvous->file), "%s/.ferry-validate-%u-%s", directory,
             (unsigned)geteuid(), validation->seat.job);
}

static int publish(const struct ferry_rendezvous *rendezvous, struct ferry_error *error)
{
    char draft[PATH_MAX + 8];

    snprintf(draft, sizeof(draft), "%s.XXXXXX", rendezvous->file);
    const int file = mkstemp(draft);
    int status = file < 0 || dprintf(file, FILE_HEAD "%016" PRIx64 " %s:%u\n", rendezvous->ticket,
                                     rendezvous->address.host, rendezvous->address.port) < 0
                     ? -errno
                     : 0;

    if (file >= 0 && close(file) != 0 && !status)
        status = -errno;
    if (!status && rename(draft, rendezvous->file) != 0)
        status = -errno;
    if (!status)
        return 0;
    if (file >= 0)
        unlink(draft);
    return ferry_fail(error, status,
                      "cannot write %s: %s; give --meet a directory that all nodes share, or give "
                      "--address",
                      rendezvous->file, strerror(-status));
}

static int choose_address(const struct ferry_validation *validation,
                          struct ferry_socket_address *address, struct ferry_error *error)
{
    const char *chosen = validation->settings.bind_address;
    const bool local = validation->seat.spread == FERRY_SPREAD_ONE_MACHINE;

    if (validation->address.port)
        *address = validation->address;
    else if (*chosen || local || validation->seat.size == 1)
        ferry_string_copy(address->host, sizeof(address->host), *chosen ? chosen : "127.0.0.1");
    else if (gethostname(address->host, sizeof(address->host) - 1) != 0)
        return ferry_fail_errno(error, "this machine has no name");
    return 0;
}

/* On one address of this machine, which `address` gets in numbers. */
static int listen_for_nodes(const struct ferry_validation *validation,
                            struct ferry_socket_address *address, struct ferry_error *error)
{
    struct ferry_socket_address name;
    const int status = choose_address(validation, address, error);
    const int listener = status ? status : ferry_socket_listen(address, error);

    if (listener < 0 || ferry_socket_name(listener, false, &name))
        return listener;
    /* Many machines know their own name as a loopback address. */
    if (validation->seat.spread != FERRY_SPREAD_MANY_MACHINES || !ferry_socket_is_loopback(&name)) {
        *address = name;
        return listener;
    }
    close(listener);
    return ferry_fail(error, -EADDRNOTAVAIL,
                      "%s is %s on node 0, which the other machines cannot reach; give its address "
                      "on the cluster's network in %s",
                      address->host, name.host,
                      validation->address.port ? "--address" : "bind_address or --address");
}

int ferry_rendezvous_open(const struct ferry_validation *validation,
                          struct ferry_rendezvous *rendezvous, struct ferry_error *error)
{
    memset(rendezvous, 0, sizeof(*rendezvous));
    if (needs_secret(validation))
        rendezvous->ticket = common_ticket(&validation->seat);
    else if (!ferry_random_secret(&rendezvous->ticket))
        return ferry_fail(error, -EIO, "cannot read /dev/urandom for a ticket");
    const int listener = listen_for_nodes(validation, &rendezvous->address, error);

    if (listener < 0 || validation->address.port || validation->seat.size == 1)
        return listener;
    name_file(validation, rendezvous);
    int status = validation->directory ? ferry_directory_make(validation->directory, error) : 0;

    if (!status)
        status = publish(rendezvous, error);
    if (status)
        close(listener);
    return status ? status : listener;
}

void ferry_rendezvous_withdraw(struct ferry_rendezvous *rendezvous)
{
    if (rendezvous->file[0])
        unlink(rendezvous->file);
    rendezvous->file[0] = '\0';
}

static int read_file(struct ferry_rendezvous *rendezvous, struct ferry_error *error)
{
    char line[sizeof(FILE_HEAD) + FERRY_HOST_SIZE + 32] = "";
    const int file = open(rendezvous->file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat facts;
    char *rest;

    if (file < 0)
        return ferry_fail_errno(error, "%s", rendezvous->file);
    const bool own = fstat(file, &facts) == 0 && facts.st_uid == geteuid();
    const bool sound =
        own && read(file, line, sizeof(line) - 1) > 0 && ferry_string_starts_with(line, FILE_HEAD);

    close(file);
    if (!sound)
        return ferry_fail(error, -EINVAL, "%s is not %s", rendezvous->file,
                          own ? "what node 0 writes" : "this user's");
    line[strcspn(line, "\n")] = '\0';
    rendezvous->ticket = strtoull(line + strlen(FILE_HEAD), &rest, 16);
    return ferry_socket_parse(rest + (*rest == ' '), &rendezvous->address, error);
}

int ferry_rendezvous_find(const struct ferry_validation *validation,
                          struct ferry_rendezvous *rendezvous, struct ferry_error *error)
{
    memset(rendezvous, 0, sizeof(*rendezvous));
    if (!validation->address.port) {
        name_file(validation, rendezvous);
        return read_file(rendezvous, error);
    }
    rendezvous->address = validation->address;
    rendezvous->ticket = common_ticket(&validation->seat);
    return 0;
}
