/* ferry-rank: one rank of a run, for a machine or a card that the conductor cannot fork on. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "harness/launch/party.h"
#include "os/build.h"

static const char usage[] =
    "usage: ferry-rank [--help | --version]\n"
    "\n"
    "Runs one rank of a scenario. ferry starts it, and speaks to it on its standard input and\n"
    "output, so any command that passes those on unchanged (ssh, say) can stand between them.\n";

int main(int argc, char **argv)
{
    struct ferry_party_setup setup = {STDIN_FILENO, -1, NULL, NULL};

    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return printf("ferry-rank %s\n", ferry_build_id) < 0;
    if (argc == 2 && strcmp(argv[1], "--help") == 0)
        return fputs(usage, stdout) < 0;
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
