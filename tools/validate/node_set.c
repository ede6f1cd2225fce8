#include "tools/validate/node_set.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/explain.h"
#include "os/clock.h"
#include "os/process.h"
#include "settings/value.h"
#include "tools/validate/agent.h"
#include "tools/validate/listener.h"

enum {
    POLLS_MAX = 1 + FERRY_CALLERS_MAX + 3 * FERRY_NODES_MAX,
    READ_SIZE = 16384,
};

int ferry_node_set_open(struct ferry_node_set *node_set, const struct ferry_validation *validation,
                        struct ferry_error *error)
{
    memset(node_set, 0, sizeof(*node_set));
    node_set->validation = validation;
    node_set->listener = ferry_rendezvous_open(validation, &node_set->rendezvous, error);
    if (node_set->listener < 0)
        return node_set->listener;
    node_set->own_agent = ferry_process_start(0, NULL);
    if (node_set->own_agent < 0)
        return ferry_fail_errno(error, "cannot start a process");
    if (node_set->own_agent == 0) {
        close(node_set->listener);
        signal(SIGINT, SIG_IGN);
        signal(SIGTERM, SIG_IGN);
        _exit((int)ferry_agent_serve(validation, &node_set->rendezvous));
    }
    node_set->nodes = calloc(validation->seat.size, sizeof(*node_set->nodes));
    node_set->report = ferry_report_new(validation->seat.launcher, validation->seat.size);
    if (!node_set->nodes || !node_set->report)
        return ferry_fail(error, -ENOMEM, "out of memory");
    node_set->size = validation->seat.size;
    return 0;
}

bool ferry_node_set_is_whole(const struct ferry_node_set *node_set)
{
    return !node_set->broken && !ferry_interruption;
}

void ferry_node_set_record(struct ferry_node_set *node_set, const char *list, json_t *value)
{
    if (node_set->size > 1)
        ferry_control_say(&node_set->nodes[1].line, "record",
                          json_pack("{ss sO}", "list", list, "value", value));
    ferry_report_record(node_set->report, list, value);
    json_decref(value);
}

/* `cause` is NULL if the node only left with all the others. */
static void lose(struct ferry_node_set *node_set, uint32_t number, const char *cause)
{
    if (cause)
        ferry_report_lose_node(node_set->report, number, "lost", cause);
    node_set->broken = true;
    ferry_control_close(&node_set->nodes[number].line);
    for (struct ferry_process *process = node_set->processes; process; process = process->next) {
        if (process->node == number && !process->ended) {
            process->ended = true;
            process->wait_status = SIGKILL;
        }
    }
}

static void take_message(struct ferry_node_set *node_set, uint32_t number, const json_t *message)
{
    struct ferry_error cause;

    if (ferry_message_says(message, "leaving")) {
        const int signal_number = (int)ferry_member_count(message, "signal");

        ferry_fail(&cause, 0, "was ended by signal %d (%s)", signal_number,
                   strsignal(signal_number));
        lose(node_set, number, ferry_node_set_is_whole(node_set) ? cause.message : NULL);
        return;
    }
    for (struct ferry_process *process = node_set->processes; process; process = process->next) {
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

static void hear_node(struct ferry_node_set *node_set, uint32_t number)
{
    struct ferry_control *line = &node_set->nodes[number].line;
    struct ferry_error cause;
    json_t *message;
    int status = 0;

    while (line->open && (status = ferry_control_hear(line, &message)) == 0) {
        take_message(node_set, number, message);
        json_decref(message);
    }
    if (!status || status == -EAGAIN)
        return;
    ferry_control_explain(line, status, &cause);
    lose(node_set, number, cause.message);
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

void ferry_node_set_pump(struct ferry_node_set *node_set, bool waits)
{
    struct pollfd polls[POLLS_MAX] = {{node_set->listener, POLLIN, 0}};
    struct ferry_process *process;
    nfds_t count = 1;

    for (uint32_t i = 0; i < node_set->size; i++)
        polls[count++] = ferry_control_tend(&node_set->nodes[i].line);
    for (const struct ferry_caller *caller = node_set->callers; caller; caller = caller->next)
        polls[count++] = (struct pollfd){caller->line.channel.input, POLLIN, 0};
    for (process = node_set->processes; process && count < POLLS_MAX; process = process->next) {
        if (process->answers)
            polls[count++] = (struct pollfd){process->socket, POLLIN, 0};
    }
    if (waits)
        poll(polls, count, FERRY_CONTROL_TICK_MS);
    for (uint32_t i = 0; i < node_set->size; i++)
        hear_node(node_set, i);
    ferry_listener_answer(node_set);
    for (process = node_set->processes; process; process = process->next) {
        if (process->answers && process->socket >= 0)
            hear_process(process);
    }
}

static bool awaits_nodes(const struct ferry_node_set *node_set)
{
    for (uint32_t i = 0; i < node_set->size; i++) {
        if (!node_set->nodes[i].came)
            return true;
    }
    return false;
}

void ferry_node_set_muster(struct ferry_node_set *node_set)
{
    const uint64_t deadline_ns = node_set->validation->deadline_ns;
    const uint64_t end_ns = ferry_clock_ns() + deadline_ns;
    struct ferry_error cause;

    while (awaits_nodes(node_set) && !ferry_interruption && ferry_clock_ns() < end_ns)
        ferry_node_set_pump(node_set, true);
    for (uint32_t i = 0; i < node_set->size; i++) {
        const struct ferry_node_set_node *node = &node_set->nodes[i];

        if (node->came)
            continue;
        if (node->refusal.message[0])
            ferry_fail(&cause, 0, "was turned away: %s", node->refusal.message);
        else if (ferry_interruption)
            ferry_fail(&cause, 0, "had not come when the job was ended");
        else
            ferry_fail(&cause, 0, "did not come to %s:%u within %s%s%s",
                       node_set->rendezvous.address.host, node_set->rendezvous.address.port,
                       ferry_quantity_format(FERRY_QUANTITY_DURATION, deadline_ns).text,
                       node_set->rendezvous.file[0] ? "; it must be able to read " : "",
                       node_set->rendezvous.file);
        ferry_report_lose_node(node_set->report, i, "missing", cause.message);
        node_set->broken = true;
    }
    ferry_rendezvous_withdraw(&node_set->rendezvous);
    ferry_node_set_record(node_set, "",
                          json_pack("{sO}", "nodes", json_object_get(node_set->report, "nodes")));
}

static void forget(struct ferry_node_set *node_set, struct ferry_process *process)
{
    struct ferry_process **link = &node_set->processes;

    while (*link != process)
        link = &(*link)->next;
    *link = process->next;
    if (process->socket >= 0)
        close(process->socket);
    ferry_text_free(&process->output);
    free(process);
}

void ferry_node_set_close(struct ferry_node_set *node_set, enum ferry_exit status)
{
    /* Node 1 first: it would write a second report if a launcher ended the leader meanwhile. */
    for (uint32_t i = 1; i <= node_set->size; i++)
        ferry_control_part(&node_set->nodes[i % node_set->size].line, "end",
                           json_pack("{si}", "status", (int)status));
    while (node_set->processes)
        forget(node_set, node_set->processes);
    ferry_listener_shut(node_set);
    if (node_set->own_agent > 0) {
        kill(node_set->own_agent, SIGKILL);
        ferry_process_wait(node_set->own_agent);
    }
    json_decref(node_set->report);
    free(node_set->nodes);
}

struct ferry_process *ferry_node_set_start(struct ferry_node_set *node_set, uint32_t node,
                                           const char *work, json_t *order)
{
    const struct ferry_settings *settings = &node_set->nodes[node].settings;
    struct ferry_process *process = order ? calloc(1, sizeof(*process)) : NULL;

    if (!process || !ferry_random_secret(&process->ticket)) {
        free(process);
        json_decref(order);
        return NULL;
    }
    process->next = node_set->processes;
    process->ticket = process->ticket >> 1 | 1;
    process->node = node;
    process->socket = -1;
    process->heard_ns = ferry_clock_ns();
    node_set->processes = process;
    json_object_set_new(order, "work", json_string(work));
    json_object_set_new(order, "ticket", ferry_json_number(process->ticket));
    json_object_set_new(order, "fabric", json_integer(settings->fabric));
    json_object_set_new(order, "address", ferry_json_string(settings->bind_address));
    ferry_control_say(&node_set->nodes[node].line, "start", order);
    if (!node_set->nodes[node].line.open)
        lose(node_set, node, NULL);
    return process;
}

void ferry_node_set_signal(struct ferry_node_set *node_set, const struct ferry_process *process,
                           int signal_number)
{
    ferry_control_say(&node_set->nodes[process->node].line, "signal",
                      json_pack("{so si}", "ticket", ferry_json_number(process->ticket), "signal",
                                signal_number));
}

int ferry_node_set_reap(struct ferry_node_set *node_set, struct ferry_process *process)
{
    /* A little more than the deadline, so that a silent node is found out first. */
    const uint64_t end_ns = ferry_clock_ns() + node_set->validation->deadline_ns + FERRY_SECOND;

    while (!process->ended && ferry_node_set_is_whole(node_set) && ferry_clock_ns() < end_ns)
        ferry_node_set_pump(node_set, true);
    const int wait_status = process->ended ? process->wait_status : SIGKILL;

    if (!process->ended)
        ferry_node_set_signal(node_set, process, SIGKILL);
    forget(node_set, process);
    return wait_status;
}

struct ferry_process *ferry_node_set_ask(struct ferry_node_set *node_set, uint32_t node,
                                         const char *work, json_t *order)
{
    struct ferry_process *process = ferry_node_set_start(node_set, node, work, order);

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

json_t *ferry_node_set_collect(struct ferry_node_set *node_set, struct ferry_process *process,
                               uint64_t patience_ns)
{
    struct ferry_error error = {""};
    char time[FERRY_TIME_TEXT_MAX];

    if (!process)
        return json_pack("[{ss}]", "error", "out of memory");
    while (has_more_to_say(process) && ferry_node_set_is_whole(node_set) &&
           ferry_clock_ns() - process->heard_ns < patience_ns)
        ferry_node_set_pump(node_set, true);
    json_t *answers = parse_answers(&process->output);
    const bool silent = has_more_to_say(process);

    if (silent)
        ferry_node_set_signal(node_set, process, SIGKILL);
    const int wait_status = ferry_node_set_reap(node_set, process);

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
