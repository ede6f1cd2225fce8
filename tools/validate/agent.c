#include "tools/validate/agent.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/build.h"
#include "os/clock.h"
#include "os/memory.h"
#include "os/process.h"
#include "runtime/devices.h"
#include "settings/value.h"
#include "tools/validate/control.h"
#include "tools/validate/work.h"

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
    struct ferry_rendezvous rendezvous;
    struct ferry_control line;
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
    ferry_settings_export(&validation->settings, &settings);
    ferry_control_say(&agent->line, "hello",
                      json_pack("{si si ss so si si so}", "node", (int)validation->seat.node,
                                "size", (int)validation->seat.size, "build", ferry_build_id, "host",
                                ferry_json_string(host), "pid", (int)getpid(), "cpus",
                                CPU_COUNT(&cpus), "settings",
                                ferry_json_string(ferry_text_string(&settings))));
    ferry_text_free(&settings);
}

__attribute__((noreturn)) static void become(struct agent *agent, const json_t *order)
{
    setpgid(0, 0);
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
    exit(ferry_work_do(agent->validation, &agent->rendezvous.address, order));
}

static void say_ended(struct agent *agent, uint64_t ticket, int wait_status)
{
    ferry_control_say(
        &agent->line, "ended",
        json_pack("{so si}", "ticket", ferry_json_number(ticket), "status", wait_status));
}

static void start(struct agent *agent, const json_t *order)
{
    const uint64_t ticket = ferry_member_count(order, "ticket");
    struct child *children = ferry_array_grow(agent->children, sizeof(*children),
                                              agent->child_count, &agent->child_capacity);

    /* If this fails, the process says why itself. */
    if (!ferry_member_is(order, "work", "probe"))
        ferry_preload_fabric((enum ferry_fabric_choice)ferry_member_count(order, "fabric"),
                             agent->validation->settings.provider, NULL);
    agent->children = children ? children : agent->children;
    const pid_t id = children ? ferry_process_start(0, NULL) : -1;

    if (id == 0)
        become(agent, order);
    if (id < 0) {
        perror("ferry validate: cannot start a process");
        say_ended(agent, ticket, W_EXITCODE(FERRY_EXIT_UNAVAILABLE, 0));
        return;
    }
    setpgid(id, id);
    children[agent->child_count++] = (struct child){ticket, id};
    ferry_control_say(&agent->line, "started",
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

static const char *command_of(const struct agent *agent)
{
    return agent->validation->benches ? "ferry bench" : "ferry validate";
}

static void obey(struct agent *agent, const json_t *message)
{
    if (ferry_message_says(message, "welcome")) {
        agent->welcomed = true;
    } else if (ferry_message_says(message, "refuse")) {
        fprintf(stderr, "%s: node %u was turned away: %s\n", command_of(agent),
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
    const struct timespec tick = {0, FERRY_CONTROL_TICK_MS * (long)FERRY_MILLISECOND};
    int status = -EAGAIN;

    while (status == -EAGAIN && agent->status == UNDECIDED && !ferry_interruption) {
        struct pollfd ready = ferry_control_tend(&agent->line);
        json_t *message;

        ppoll(&ready, 1, &tick, &agent->first_mask);
        reap(agent);
        while (agent->status == UNDECIDED &&
               (status = ferry_control_hear(&agent->line, &message)) == 0) {
            obey(agent, message);
            json_decref(message);
        }
    }
    return status == -EAGAIN ? 0 : status;
}

/* Until the deadline it tries again: the leader may be late, and its file may be a stale one. */
static int attend(struct agent *agent, const struct ferry_rendezvous *known,
                  struct ferry_error *error)
{
    const struct ferry_validation *validation = agent->validation;
    const uint64_t end_ns = ferry_clock_ns() + validation->deadline_ns;

    if (known)
        agent->rendezvous = *known;
    while (!ferry_interruption) {
        int status = known ? 0 : ferry_rendezvous_find(validation, &agent->rendezvous, error);
        const int socket = status ? status
                                  : ferry_socket_dial(&agent->rendezvous.address,
                                                      agent->rendezvous.ticket, end_ns, error);

        if (socket >= 0) {
            ferry_control_open(&agent->line, socket, validation->deadline_ns);
            say_hello(agent);
            status = converse(agent);
            if (status)
                ferry_control_explain(&agent->line, status, error);
            if (!status || agent->welcomed)
                return status;
            ferry_control_close(&agent->line);
            ferry_fail(error, status, "what listens at %s:%u is not this job's node 0",
                       agent->rendezvous.address.host, agent->rendezvous.address.port);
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

    if (validation->seat.node != 1 || validation->benches) {
        fprintf(stderr, "%s: node %u: node 0 %s\n", command_of(agent), validation->seat.node,
                cause);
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
                                  const struct ferry_rendezvous *known)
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
        ferry_control_part(&agent.line, "leaving", json_pack("{si}", "signal", ferry_interruption));
        agent.status = FERRY_EXIT_FINDING;
    }
    ferry_control_close(&agent.line);
    json_decref(agent.report);
    free(agent.children);
    return (enum ferry_exit)agent.status;
}
