/* ferry mpirun */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "tools/mpirun/launch.h"

/* Every rank would refuse these too, each with a line of its own and the MPI's complaints. */
static enum ferry_exit check_input(const struct ferry_arguments *arguments)
{
    const char *role = getenv("FERRY_ROLE");
    struct ferry_settings settings;
    struct ferry_error error;

    if (role && role[0] && strcasecmp(role, "far") != 0 && strcasecmp(role, "near") != 0 &&
        strcasecmp(role, "host") != 0)
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT,
                                  "FERRY_ROLE is '%.32s'; it must be far, near or host", role);
    if (ferry_mpi_check_arguments(arguments->operands, &error) < 0)
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT, "%s", error.message);
    return ferry_load_settings(arguments, NULL, &settings);
}

/* A key that was printed could end up in a module file, which every user reads. */
static void print_script(struct ferry_text *script, const struct ferry_words *command)
{
    ferry_text_add(script, "# The rest is for one job, and not for a module file.\n"
                           "FERRY_JOB_KEY=$(od -An -N8 -tu8 /dev/urandom | tr -d ' ')");
    for (size_t i = 0; i < command->count; i++) {
        ferry_text_add(script, " ");
        ferry_text_add_shell_word(script, command->words[i]);
    }
    puts(ferry_text_string(script));
}

static enum ferry_exit mpirun(const struct ferry_arguments *arguments)
{
    const bool dry = ferry_argument_given(arguments, "dry-run");
    const char *launcher = ferry_argument_text(arguments, "launcher");
    struct ferry_text script = {0};
    struct ferry_words command = {0};
    struct ferry_error error = {"out of memory"};
    struct ferry_mpi mpi;

    if (!dry && arguments->operand_count == 0)
        return ferry_command_fail(arguments, FERRY_EXIT_BAD_INPUT,
                                  "expected the launcher's arguments, such as -n 4 ./program");
    enum ferry_exit status = check_input(arguments);
    if (status != FERRY_EXIT_PASS)
        return status;
    status = FERRY_EXIT_UNAVAILABLE;
    if (ferry_mpi_identify(launcher ? launcher : "mpirun", &mpi, &error) == 0 &&
        ferry_mpi_prepare(mpi.kind, &script, &error) == 0 && ferry_mpi_draw_key(&error) == 0)
        ferry_mpi_command(&mpi, arguments->operands, &command);
    if (command.count > 0 && !command.failed && dry) {
        print_script(&script, &command);
        status = FERRY_EXIT_PASS;
    } else if (command.count > 0 && !command.failed) {
        execvp(command.words[0], command.words);
        ferry_fail_errno(&error, "cannot run %s", command.words[0]);
    }
    ferry_text_free(&script);
    ferry_words_free(&command);
    return status == FERRY_EXIT_PASS ? status
                                     : ferry_command_fail(arguments, status, "%s", error.message);
}

static const struct ferry_option options[] = {
    {.name = "dry-run",
     .help = "print the environment and the command for a shell, and run nothing"},
    {.name = "launcher",
     .value = "PROGRAM",
     .kind = FERRY_OPTION_TEXT,
     .help = "such as mpiexec or srun; by default the mpirun on PATH"},
    {0},
};

const struct ferry_cli_command ferry_mpirun_command = {
    .name = "ferry mpirun",
    .operands = "ARGUMENTS...",
    .summary = "start an MPI job that goes through ferry",
    .description =
        "Runs the MPI's launcher with those arguments, with ferry's libfabric provider chosen, a "
        "fresh job key, and what Open MPI, MPICH or Intel MPI needs to use it. The program is not "
        "changed or linked again. Its own options come first; the first word that is not one of "
        "them, "
        "and all after it, are the launcher's.\n"
        "FERRY_ROLE is far, near or host; far by default. Far and near ranks need a ferryd on "
        "their "
        "host. Once the launcher runs, the exit status is its own.",
    .examples = "ferry mpirun -n 120 --hostfile cards ./program\n"
                "FERRY_ROLE=host ferry mpirun --launcher srun -N 4 ./program\n"
                "ferry mpirun --dry-run",
    .options = options,
    .operands_most = FERRY_OPERANDS_ANY,
    .passes_on = true,
    .run = mpirun,
};
