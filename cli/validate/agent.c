#include "cli/validate/agent.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/validate/line.h"
#include "cli/validate/work.h"
#include "os/build.h"
#include "os/clock.h"
#include "os/memory.h"
#include "settings/value.h"
#if FERRY_HAS_OFI
#include "backends/ofi/ofi_fabric.h"
#endif

enum {
    RETRY_MS = 50,
    UNDECIDED = -1,
};

struct child {
    uint64_t ticket;
    pid_t id; /* Of its process group too. */
};

struct agent {
    const struct ferry_validation *validation;
    struct ferry_meeting meeting;
    struct ferry_line line;
    sigset_t first_mask;
    bool welcomed;
    int status; /* To exit with, or UNDECIDED. */
    struct child *children;
    uint32_t child_count;
    uint32_t child_capacity;
    json_t *report; /* Node 1's copy is kept up to date. */
};

static void say_hello(struct agent *agent)
{
    const struct ferry_validation *validation = agent->validation;
    struct ferry_text settings = {0};
    char host[FERRY_HOST_SIZE] = "";
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    sched_getaffinity(0, sizeof(cpus), &cpus);
    gethostname(host, sizeof(host) - 1);
    ferry_settings_write(&validation->settings, &settings);
    ferry_line_say(&agent->line, "hello",
                   json_pack("{si si ss so si si so}", "node", (int)validation->seat.node, "size",
                             (int)validation->seat.size, "build", ferry_build_id, "host",
                             ferry_json_string(host), "pid", (int)getpid(), "cpus",
                             CPU_COUNT(&cpus), "settings",
                             ferry_json_string(ferry_text_string(&settings))));
    ferry_text_free(&settings);
}

__attribute__((noreturn)) static void become(struct agent *agent, const json_t *order, pid_t parent)
{
    setpgid(0, 0);
    /* The parent may have died before this was asked for. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(FERRY_EXIT_UNAVAILABLE);
#ifdef PR_SET_PTRACER
    if (agent->validation->holds)
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
#endif
    close(agent->line.channel.input);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGTTOU, SIG_IGN);
    sigprocmask(SIG_SETMASK, &agent->first_mask, NULL);
    exit(ferry_work_do(agent->validation, &agent->meeting.address, order));
}

static void say_ended(struct agent *agent, uint64_t ticket, int wait_status)
{
    ferry_line_say(
        &agent->line, "ended",
        json_pack("{so si}", "ticket", ferry_json_number(ticket), "status", wait_status));
}

static void start(struct agent *agent, const json_t *order)
{
    const uint64_t ticket = ferry_member_count(order, "ticket");
    const pid_t parent = getpid();
    struct child *children = ferry_array_grow(agent->children, sizeof(*children),
                                              agent->child_count, &agent->child_capacity);

#if FERRY_HAS_OFI
    /* Loading is slow, so it is done once for all. A process that fails to says why itself. */
    if (ferry_member_count(order, "fabric") == FERRY_USE_OFI &&
        !ferry_member_is(order, "work", "probe"))
        ferry_ofi_preload(agent->validation->settings.provider, NULL);
#endif
    agent->children = children ? children : agent->children;
    fflush(NULL);
    const pid_t id = children ? fork() : -1;

    if (id == 0)
        become(agent, order, parent);
    if (id < 0) {
        perror("ferry validate: cannot start a process");
        say_ended(agent, ticket, W_EXITCODE(FERRY_EXIT_UNAVAILABLE, 0));
        return;
    }
    setpgid(id, id);
    children[agent->child_count++] = (struct child){ticket, id};
    ferry_line_say(&agent->line, "started",
                   json_pack("{so si}", "ticket", ferry_json_number(ticket), "pid", (int)id));
}

static void pass_signal(const struct agent *agent, const json_t *message)
{
    for (uint32_t i = 0; i < agent->child_count; i++) {
        if (agent->children[i].ticket == ferry_member_count(message, "ticket"))
            kill(-agent->children[i].id, (int)ferry_member_count(message, "signal"));
    }
}

static void reap(struct agent *agent)
{
    for (uint32_t i = agent->child_count; i-- > 0;) {
        int wait_status;

        if (waitpid(agent->children[i].id, &wait_status, WNOHANG) <= 0)
            continue;
        say_ended(agent, agent->children[i].ticket, wait_status);
        agent->children[i] = agent->children[--agent->child_count];
    }
}

static void obey(struct agent *agent, const json_t *message)
{
    if (ferry_message_says(message, "welcome")) {
        agent->welcomed = true;
    } else if (ferry_message_says(message, "refuse")) {
        fprintf(stderr, "ferry validate: node %u was turned away: %s\n",
                agent->validation->seat.node, ferry_member_text(message, "why"));
        agent->status = FERRY_EXIT_BAD_INPUT;
    } else if (ferry_message_says(message, "start")) {
        start(agent, message);
    } else if (ferry_message_says(message, "signal")) {
        pass_signal(agent, message);
    } else if (ferry_message_says(message, "record")) {
        ferry_report_record(agent->report, ferry_member_text(message, "list"),
                            json_object_get(message, "value"));
    } else if (ferry_message_says(message, "end")) {
        agent->status = (int)ferry_member_count(message, "status");
    }
}

/* Returns 0 once there is a status or an interruption, or else how the line failed. */
static int converse(struct agent *agent)
{
    const struct timespec tick = {0, FERRY_LINE_TICK_MS * (long)FERRY_MILLISECOND};
    int status = -EAGAIN;

    while (status == -EAGAIN && agent->status == UNDECIDED && !ferry_interruption) {
        struct pollfd ready = ferry_line_tend(&agent->line);
        json_t *message;

        ppoll(&ready, 1, &tick, &agent->first_mask);
        reap(agent);
        while (agent->status == UNDECIDED &&
               (status = ferry_line_hear(&agent->line, &message)) == 0) {
            obey(agent, message);
            json_decref(message);
        }
    }
    return status == -EAGAIN ? 0 : status;
}

/* Until the deadline it tries again: the leader may be late, and its file may be a stale one. */
static int attend(struct agent *agent, const struct ferry_meeting *known, struct ferry_error *error)
{
    const struct ferry_validation *validation = agent->validation;
    const uint64_t end_ns = ferry_clock_ns() + validation->deadline_ns;

    if (known)
        agent->meeting = *known;
    while (!ferry_interruption) {
        int status = known ? 0 : ferry_meeting_find(validation, &agent->meeting, error);
        const int socket = status ? status
                                  : ferry_socket_dial(&agent->meeting.address,
                                                      agent->meeting.ticket, end_ns, error);

        if (socket >= 0) {
            ferry_line_open(&agent->line, socket, validation->deadline_ns);
            say_hello(agent);
            status = converse(agent);
            if (status)
                ferry_line_explain(&agent->line, status, error);
            if (!status || agent->welcomed)
                return status;
            ferry_line_close(&agent->line);
            ferry_fail(error, status, "what listens at %s:%u is not this job's node 0",
                       agent->meeting.address.host, agent->meeting.address.port);
        }
        if (ferry_clock_ns() >= end_ns)
            return ferry_fail_within(
                error, -ETIMEDOUT, "was not found within %s",
                ferry_quantity_format(FERRY_QUANTITY_DURATION, validation->deadline_ns).text);
        poll(NULL, 0, RETRY_MS);
    }
    return 0;
}

static enum ferry_exit mourn(struct agent *agent, const char *cause)
{
    const struct ferry_validation *validation = agent->validation;

    if (validation->seat.node != 1) {
        fprintf(stderr, "ferry validate: node %u: node 0 %s\n", validation->seat.node, cause);
        /* A launcher ends all nodes when one fails, so node 1 needs a start. */
        if (validation->seat.node)
            poll(NULL, 0, 1000);
        return FERRY_EXIT_FINDING;
    }
    ferry_report_lose_node(agent->report, 0, agent->welcomed ? "lost" : "missing", cause);
    return ferry_report_publish(agent->report, &validation->outputs);
}

static void wake(int signal_number)
{
    (void)signal_number;
}

enum ferry_exit ferry_agent_serve(const struct ferry_validation *validation,
                                  const struct ferry_meeting *known)
{
    const struct sigaction on_child = {.sa_handler = wake, .sa_flags = SA_NOCLDSTOP};
    struct agent agent = {.validation = validation, .status = UNDECIDED};
    struct ferry_error error;
    sigset_t children;

    /* Blocked but for the wait, so that no end is missed. */
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, &agent.first_mask);
    sigdelset(&agent.first_mask, SIGCHLD);
    sigaction(SIGCHLD, &on_child, NULL);
    agent.report = ferry_report_new(validation->seat.launcher, validation->seat.size);
    const int status = attend(&agent, known, &error);

    for (uint32_t i = 0; i < agent.child_count; i++)
        kill(-agent.children[i].id, SIGKILL);
    if (status) {
        agent.status = (int)mourn(&agent, error.message);
    } else if (agent.status == UNDECIDED) {
        ferry_line_part(&agent.line, "leaving", json_pack("{si}", "signal", ferry_interruption));
        agent.status = FERRY_EXIT_FINDING;
    }
    ferry_line_close(&agent.line);
    json_decref(agent.report);
    free(agent.children);
    return (enum ferry_exit)agent.status;
}
