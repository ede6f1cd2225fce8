#include "tools/validate/work.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/launch/actor.h"
#include "os/clock.h"
#include "os/memory.h"
#include "os/text.h"

enum {
    EXIT_NOT_STARTED = 127
};

static void set_number(const char *name, uint64_t value)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, value);
    setenv(name, text, 1);
}

/* Real SCIF ignores all of these. A running ferryd's machine is the one in the environment. */
static void enter_machine(const json_t *order)
{
    if (json_object_get(order, "machine")) {
        set_number("FERRY_SCIF_MACHINE", ferry_member_count(order, "machine"));
        set_number("FERRY_SCIF_NODES", 1 + ferry_member_count(order, "cards"));
    }
    if (json_object_get(order, "seed"))
        set_number("FERRY_SCIF_SEED", ferry_member_count(order, "seed"));
    set_number("FERRY_SCIF_NODE",
               ferry_member_is(order, "work", "proxy") ? 0 : 1 + ferry_member_count(order, "card"));
}

static void expand(const char *pattern, const struct ferry_socket_address *leader,
                   const json_t *order, struct ferry_text *command)
{
    static const char *const names[] = {"{card}", "{rank}", "{host}", "{join}"};
    char values[FERRY_COUNT_OF(names)][FERRY_HOST_SIZE + 32] = {""};

    snprintf(values[0], sizeof(values[0]), "%" PRIu64, ferry_member_count(order, "card"));
    snprintf(values[1], sizeof(values[1]), "%" PRIu64, ferry_member_count(order, "rank"));
    gethostname(values[2], FERRY_HOST_SIZE);
    snprintf(values[3], sizeof(values[3]), "%s:%u/%" PRIx64, leader->host, leader->port,
             ferry_member_count(order, "ticket"));
    while (*pattern) {
        size_t i = 0;

        while (i < FERRY_COUNT_OF(names) && !ferry_string_starts_with(pattern, names[i]))
            i++;
        if (i == FERRY_COUNT_OF(names)) {
            ferry_text_add_bytes(command, pattern++, 1);
        } else {
            ferry_text_add_shell_word(command, values[i]);
            pattern += strlen(names[i]);
        }
    }
}

/* With no socket, the command's output must still stay out of the report. */
static int run_command(const char *pattern, const struct ferry_socket_address *leader,
                       const json_t *order, int socket)
{
    const int input = socket >= 0 ? socket : open("/dev/null", O_RDONLY | O_CLOEXEC);
    struct ferry_text command = {0};

    expand(pattern, leader, order, &command);
    if (!command.failed && dup2(input, STDIN_FILENO) >= 0 &&
        dup2(socket >= 0 ? socket : STDERR_FILENO, STDOUT_FILENO) >= 0)
        execl("/bin/sh", "sh", "-c", ferry_text_string(&command), (char *)NULL);
    fprintf(stderr, "ferry validate: cannot run --rank-command: %s\n", strerror(errno));
    ferry_text_free(&command);
    return EXIT_NOT_STARTED;
}

int ferry_work_do(const struct ferry_validation *validation,
                  const struct ferry_socket_address *leader, const json_t *order)
{
    const char *command = ferry_member_flag(order, "on_card") ? validation->rank_command : NULL;
    const bool proxy = ferry_member_is(order, "work", "proxy");
    const bool rank = ferry_member_is(order, "work", "rank");
    struct ferry_settings settings = validation->settings;
    struct ferry_error error;

    if (proxy || rank)
        enter_machine(order);
    if (command && strstr(command, "{join}"))
        return run_command(command, leader, order, -1);
    const int socket = ferry_socket_dial(leader, ferry_member_count(order, "ticket"),
                                         ferry_clock_ns() + validation->deadline_ns, &error);
    const struct ferry_actor_setup setup = {socket, socket, NULL, NULL, 0};

    if (socket < 0) {
        fprintf(stderr, "ferry validate: %s\n", error.message);
        return EXIT_NOT_STARTED;
    }
    fcntl(socket, F_SETFL, fcntl(socket, F_GETFL) & ~O_NONBLOCK);
    if (command)
        return run_command(command, leader, order, socket);
    if (proxy || rank)
        return proxy ? ferry_proxy_main(&setup) : ferry_rank_main(&setup);
    settings.fabric = (enum ferry_fabric_choice)ferry_member_count(order, "fabric");
    ferry_string_copy(settings.bind_address, sizeof(settings.bind_address),
                      ferry_member_text(order, "address"));
    return ferry_task_do(&settings, order, socket);
}
