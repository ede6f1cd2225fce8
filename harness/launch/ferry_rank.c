/* ferry-rank: one rank of a run, for a machine or a card that the coordinator cannot fork on. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/launch/actor.h"
#include "harness/launch/socket.h"
#include "os/build.h"
#include "os/clock.h"

static const char usage[] =
    "usage: ferry-rank [--help | --version | --join HOST:PORT/TICKET]\n"
    "\n"
    "Runs one rank of a scenario. ferry starts it, and speaks to it on its standard input and\n"
    "output, so any command that passes those on unchanged (ssh, say) can stand between them.\n"
    "Under a command that does not, it dials the address that `ferry validate` puts for {join}.\n";

#define JOIN_WAIT_NS (30 * FERRY_SECOND)

static int join(char *invitation)
{
    struct ferry_socket_address address;
    struct ferry_error error = {"--join takes HOST:PORT/TICKET"};
    char *slash = strrchr(invitation, '/');

    if (slash)
        *slash = '\0';
    if (!slash || ferry_socket_parse(invitation, &address, &error)) {
        (void)fprintf(stderr, "ferry-rank: %s\n", error.message);
        return FERRY_EXIT_BAD_INPUT;
    }
    const int socket = ferry_socket_dial(&address, strtoull(slash + 1, NULL, 16),
                                         ferry_clock_ns() + JOIN_WAIT_NS, &error);

    if (socket < 0) {
        (void)fprintf(stderr, "ferry-rank: %s\n", error.message);
        return FERRY_EXIT_UNAVAILABLE;
    }
    return ferry_rank_main(&(struct ferry_actor_setup){socket, socket, NULL, NULL, 0});
}

int main(int argc, char **argv)
{
    struct ferry_actor_setup setup = {STDIN_FILENO, -1, NULL, NULL, 0};

    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return printf("ferry-rank %s\n", ferry_build_id) < 0;
    if (argc == 2 && strcmp(argv[1], "--help") == 0)
        return fputs(usage, stdout) < 0;
    if (argc == 3 && strcmp(argv[1], "--join") == 0)
        return join(argv[2]);
    if (argc > 1 || isatty(STDIN_FILENO)) {
        (void)fputs(usage, stderr);
        return FERRY_EXIT_BAD_INPUT;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    /* What a library prints must not land among the frames. */
    setup.output = dup(STDOUT_FILENO);
    if (setup.output < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
        perror("ferry-rank");
        return FERRY_EXIT_UNAVAILABLE;
    }
    return ferry_rank_main(&setup);
}
