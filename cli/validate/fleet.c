#include "cli/validate/fleet.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/validate/agent.h"
#include "cli/validate/door.h"
#include "harness/explain.h"
#include "os/clock.h"
#include "settings/value.h"

enum {
    POLLS_MAX = 1 + FERRY_CALLERS_MAX + 3 * FERRY_NODES_MAX,
    READ_SIZE = 16384,
};

int ferry_fleet_open(struct ferry_fleet *fleet, const struct ferry_validation *validation,
                     struct ferry_error *error)
{
    const pid_t leader = getpid();

    memset(fleet, 0, sizeof(*fleet));
    fleet->validation = validation;
    fleet->listener = ferry_meeting_open(validation, &fleet->meeting, error);
    if (fleet->listener < 0)
        return fleet->listener;
    fflush(NULL);
    fleet->own_agent = fork();
    if (fleet->own_agent < 0)
        return ferry_fail_errno(error, "cannot start a process");
    if (fleet->own_agent == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != leader)
            _exit(FERRY_EXIT_UNAVAILABLE);
        close(fleet->listener);
        signal(SIGINT, SIG_IGN);
        signal(SIGTERM, SIG_IGN);
        _exit((int)ferry_agent_serve(validation, &fleet->meeting));
    }
    fleet->nodes = calloc(validation->seat.size, sizeof(*fleet->nodes));
    fleet->report = ferry_report_new(validation->seat.launcher, validation->seat.size);
    if (!fleet->nodes || !fleet->report)
        return ferry_fail(error, -ENOMEM, "out of memory");
    fleet->size = validation->seat.size;
    return 0;
}

bool ferry_fleet_is_whole(const struct ferry_fleet *fleet)
{
    return !fleet->broken && !ferry_interruption;
}

void ferry_fleet_record(struct ferry_fleet *fleet, const char *list, json_t *value)
{
    if (fleet->size > 1)
        ferry_line_say(&fleet->nodes[1].line, "record",
                       json_pack("{ss sO}", "list", list, "value", value));
    ferry_report_record(fleet->report, list, value);
    json_decref(value);
}

/* `cause` is NULL if the node only left with all the others. */
static void lose(struct ferry_fleet *fleet, uint32_t number, const char *cause)
{
    if (cause)
        ferry_report_lose_node(fleet->report, number, "lost", cause);
    fleet->broken = true;
    ferry_line_close(&fleet->nodes[number].line);
    for (struct ferry_process *process = fleet->processes; process; process = process->next) {
        if (process->node == number && !process->ended) {
            process->ended = true;
            process->wait_status = SIGKILL;
        }
    }
}

static void take_message(struct ferry_fleet *fleet, uint32_t number, const json_t *message)
{
    struct ferry_error cause;

    if (ferry_message_says(message, "leaving")) {
        const int signal_number = (int)ferry_member_count(message, "signal");

        ferry_fail(&cause, 0, "was ended by signal %d (%s)", signal_number,
                   strsignal(signal_number));
        lose(fleet, number, ferry_fleet_is_whole(fleet) ? cause.message : NULL);
        return;
    }
    for (struct ferry_process *process = fleet->processes; process; process = process->next) {
        if (process->ticket != ferry_member_count(message, "ticket"))
            continue;
        if (ferry_message_says(message, "started")) {
            process->pid = ferry_member_count(message, "pid");
        } else if (ferry_message_says(message, "ended")) {
            process->ended = true;
            process->wait_status = (int)ferry_member_count(message, "status");
        }
    }
}

static void hear_node(struct ferry_fleet *fleet, uint32_t number)
{
    struct ferry_line *line = &fleet->nodes[number].line;
    struct ferry_error cause;
    json_t *message;
    int status = 0;

    while (line->open && (status = ferry_line_hear(line, &message)) == 0) {
        take_message(fleet, number, message);
        json_decref(message);
    }
    if (!status || status == -EAGAIN)
        return;
    ferry_line_explain(line, status, &cause);
    lose(fleet, number, cause.message);
}

static void hear_process(struct ferry_process *process)
{
    char bytes[READ_SIZE];
    ssize_t length;

    while ((length = read(process->socket, bytes, sizeof(bytes))) > 0) {
        ferry_text_add_bytes(&process->output, bytes, (size_t)length);
        process->heard_ns = ferry_clock_ns();
    }
    if (length == 0 || errno != EAGAIN) {
        close(process->socket);
        process->socket = -1;
    }
}

void ferry_fleet_pump(struct ferry_fleet *fleet, bool waits)
{
    struct pollfd polls[POLLS_MAX] = {{fleet->listener, POLLIN, 0}};
    struct ferry_process *process;
    nfds_t count = 1;

    for (uint32_t i = 0; i < fleet->size; i++)
        polls[count++] = ferry_line_tend(&fleet->nodes[i].line);
    for (const struct ferry_caller *caller = fleet->callers; caller; caller = caller->next)
        polls[count++] = (struct pollfd){caller->line.channel.input, POLLIN, 0};
    for (process = fleet->processes; process && count < POLLS_MAX; process = process->next) {
        if (process->answers)
            polls[count++] = (struct pollfd){process->socket, POLLIN, 0};
    }
    if (waits)
        poll(polls, count, FERRY_LINE_TICK_MS);
    for (uint32_t i = 0; i < fleet->size; i++)
        hear_node(fleet, i);
    ferry_door_answer(fleet);
    for (process = fleet->processes; process; process = process->next) {
        if (process->answers && process->socket >= 0)
            hear_process(process);
    }
}

static bool awaits_nodes(const struct ferry_fleet *fleet)
{
    for (uint32_t i = 0; i < fleet->size; i++) {
        if (!fleet->nodes[i].came)
            return true;
    }
    return false;
}

void ferry_fleet_muster(struct ferry_fleet *fleet)
{
    const uint64_t deadline_ns = fleet->validation->deadline_ns;
    const uint64_t end_ns = ferry_clock_ns() + deadline_ns;
    struct ferry_error cause;

    while (awaits_nodes(fleet) && !ferry_interruption && ferry_clock_ns() < end_ns)
        ferry_fleet_pump(fleet, true);
    for (uint32_t i = 0; i < fleet->size; i++) {
        const struct ferry_fleet_node *node = &fleet->nodes[i];

        if (node->came)
            continue;
        if (node->refusal.message[0])
            ferry_fail(&cause, 0, "was turned away: %s", node->refusal.message);
        else if (ferry_interruption)
            ferry_fail(&cause, 0, "had not come when the job was ended");
        else
            ferry_fail(&cause, 0, "did not come to %s:%u within %s%s%s",
                       fleet->meeting.address.host, fleet->meeting.address.port,
                       ferry_quantity_format(FERRY_QUANTITY_DURATION, deadline_ns).text,
                       fleet->meeting.file[0] ? "; it must be able to read " : "",
                       fleet->meeting.file);
        ferry_report_lose_node(fleet->report, i, "missing", cause.message);
        fleet->broken = true;
    }
    ferry_meeting_withdraw(&fleet->meeting);
    ferry_fleet_record(fleet, "",
                       json_pack("{sO}", "nodes", json_object_get(fleet->report, "nodes")));
}

static void forget(struct ferry_fleet *fleet, struct ferry_process *process)
{
    struct ferry_process **link = &fleet->processes;

    while (*link != process)
        link = &(*link)->next;
    *link = process->next;
    if (process->socket >= 0)
        close(process->socket);
    ferry_text_free(&process->output);
    free(process);
}

void ferry_fleet_close(struct ferry_fleet *fleet, enum ferry_exit status)
{
    /* Node 1 first: it would write a second report if a launcher ended the leader meanwhile. */
    for (uint32_t i = 1; i <= fleet->size; i++)
        ferry_line_part(&fleet->nodes[i % fleet->size].line, "end",
                        json_pack("{si}", "status", (int)status));
    while (fleet->processes)
        forget(fleet, fleet->processes);
    ferry_door_shut(fleet);
    if (fleet->own_agent > 0) {
        kill(fleet->own_agent, SIGKILL);
        waitpid(fleet->own_agent, NULL, 0);
    }
    json_decref(fleet->report);
    free(fleet->nodes);
}

struct ferry_process *ferry_fleet_start(struct ferry_fleet *fleet, uint32_t node, const char *work,
                                        json_t *order)
{
    const struct ferry_settings *settings = &fleet->nodes[node].settings;
    struct ferry_process *process = order ? calloc(1, sizeof(*process)) : NULL;

    if (!process) {
        json_decref(order);
        return NULL;
    }
    process->next = fleet->processes;
    process->ticket = ferry_random_fresh() >> 1 | 1;
    process->node = node;
    process->socket = -1;
    process->heard_ns = ferry_clock_ns();
    fleet->processes = process;
    json_object_set_new(order, "work", json_string(work));
    json_object_set_new(order, "ticket", ferry_json_number(process->ticket));
    json_object_set_new(order, "fabric", json_integer(settings->fabric));
    json_object_set_new(order, "address", ferry_json_string(settings->bind_address));
    ferry_line_say(&fleet->nodes[node].line, "start", order);
    if (!fleet->nodes[node].line.open)
        lose(fleet, node, NULL);
    return process;
}

void ferry_fleet_signal(struct ferry_fleet *fleet, const struct ferry_process *process,
                        int signal_number)
{
    ferry_line_say(&fleet->nodes[process->node].line, "signal",
                   json_pack("{so si}", "ticket", ferry_json_number(process->ticket), "signal",
                             signal_number));
}

int ferry_fleet_reap(struct ferry_fleet *fleet, struct ferry_process *process)
{
    /* A little more than the deadline, so that a silent node is found out first. */
    const uint64_t end_ns = ferry_clock_ns() + fleet->validation->deadline_ns + FERRY_SECOND;

    while (!process->ended && ferry_fleet_is_whole(fleet) && ferry_clock_ns() < end_ns)
        ferry_fleet_pump(fleet, true);
    const int wait_status = process->ended ? process->wait_status : SIGKILL;

    if (!process->ended)
        ferry_fleet_signal(fleet, process, SIGKILL);
    forget(fleet, process);
    return wait_status;
}

struct ferry_process *ferry_fleet_ask(struct ferry_fleet *fleet, uint32_t node, const char *work,
                                      json_t *order)
{
    struct ferry_process *process = ferry_fleet_start(fleet, node, work, order);

    if (process)
        process->answers = true;
    return process;
}

/* One that ended well has dialled, though its connection may still be on its way. */
static bool has_more_to_say(const struct ferry_process *process)
{
    return process->dialled ? process->socket >= 0 : !process->ended || !process->wait_status;
}

static json_t *parse_answers(const struct ferry_text *output)
{
    json_t *answers = json_array();

    for (const char *line = ferry_text_string(output); *line;) {
        const size_t length = strcspn(line, "\n");

        json_array_append_new(answers, json_loadb(line, length, 0, NULL));
        line += length + (line[length] != '\0');
    }
    return answers;
}

json_t *ferry_fleet_collect(struct ferry_fleet *fleet, struct ferry_process *process,
                            uint64_t patience_ns)
{
    struct ferry_error error = {""};
    char time[FERRY_TIME_TEXT_MAX];

    if (!process)
        return json_pack("[{ss}]", "error", "out of memory");
    while (has_more_to_say(process) && ferry_fleet_is_whole(fleet) &&
           ferry_clock_ns() - process->heard_ns < patience_ns)
        ferry_fleet_pump(fleet, true);
    json_t *answers = parse_answers(&process->output);
    const bool silent = has_more_to_say(process);

    if (silent)
        ferry_fleet_signal(fleet, process, SIGKILL);
    const int wait_status = ferry_fleet_reap(fleet, process);

    if (silent)
        ferry_fail(&error, 0, "its process said nothing for %s",
                   ferry_explain_time(time, patience_ns));
    else if (WIFSIGNALED(wait_status))
        ferry_fail(&error, 0, "its process died of signal %d (%s)", WTERMSIG(wait_status),
                   strsignal(WTERMSIG(wait_status)));
    else if (wait_status || !json_array_size(answers))
        ferry_fail(&error, 0, "its process ended with status %d; its standard error may say why",
                   WEXITSTATUS(wait_status));
    if (error.message[0])
        json_array_append_new(answers,
                              json_pack("{so}", "error", ferry_json_string(error.message)));
    return answers;
}
