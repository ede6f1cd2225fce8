#include "tools/validate/listener.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/build.h"
#include "os/clock.h"
#include "util/bytes.h"

static int take_settings(const char *lines, struct ferry_settings *settings,
                         struct ferry_error *error)
{
    char *copy = strdup(lines);
    char *rest = NULL;
    int status = copy ? 0 : ferry_fail(error, -ENOMEM, "out of memory");

    ferry_settings_init(settings);
    for (const char *line = copy ? strtok_r(copy, "\n", &rest) : NULL; line && !status;
         line = strtok_r(NULL, "\n", &rest))
        status = ferry_settings_assign(settings, line, error);
    free(copy);
    return status;
}

static int check_hello(const struct ferry_node_set *node_set, const json_t *hello,
                       struct ferry_error *error)
{
    const uint64_t number = ferry_member_count(hello, "node");

    if (strcmp(ferry_member_text(hello, "build"), ferry_build_id) != 0)
        return ferry_fail(error, -EPROTO, "it runs ferry %s, and node 0 runs %s",
                          ferry_member_text(hello, "build"), ferry_build_id);
    if (ferry_member_count(hello, "size") != node_set->size || number >= node_set->size)
        return ferry_fail(error, -EPROTO, "it expects %u nodes, and node 0 expects %u",
                          (unsigned)ferry_member_count(hello, "size"), node_set->size);
    if (node_set->nodes[number].came)
        return ferry_fail(error, -EEXIST, "%s is here already", node_set->nodes[number].name);
    return take_settings(ferry_member_text(hello, "settings"), &node_set->nodes[number].settings,
                         error);
}

static void greet(struct ferry_node_set *node_set, struct ferry_control *line, const json_t *hello)
{
    const uint64_t number = ferry_member_count(hello, "node");
    struct ferry_error error;

    if (check_hello(node_set, hello, &error)) {
        if (number < node_set->size)
            node_set->nodes[number].refusal = error;
        ferry_control_part(line, "refuse",
                           json_pack("{so}", "why", ferry_json_string(error.message)));
        return;
    }
    struct ferry_node_set_node *node = &node_set->nodes[number];
    json_t *entry = ferry_report_node(node_set->report, (uint32_t)number);

    node->line = *line;
    line->open = false;
    node->came = true;
    node->cpus = (uint32_t)ferry_member_count(hello, "cpus");
    ferry_string_copy(node->host, sizeof(node->host), ferry_member_text(hello, "host"));
    snprintf(node->name, sizeof(node->name), "node %u (%s)", (unsigned)number,
             ferry_member_text(hello, "host"));
    json_object_set_new(entry, "state", json_string("ok"));
    json_object_set(entry, "host", json_object_get(hello, "host"));
    json_object_set(entry, "pid", json_object_get(hello, "pid"));
    ferry_control_say(&node->line, "welcome", NULL);
}

static void hand_over(struct ferry_node_set *node_set, struct ferry_caller *caller)
{
    for (struct ferry_process *process = node_set->processes; process; process = process->next) {
        if (process->ticket != ferry_load64(caller->ticket) || process->dialled)
            continue;
        process->dialled = true;
        process->socket = caller->line.channel.input;
        caller->line.open = false;
    }
}

/* Returns whether it is still unknown, and may yet speak. */
static bool question(struct ferry_node_set *node_set, struct ferry_caller *caller)
{
    json_t *message;
    int status;

    if (caller->length < FERRY_TICKET_SIZE) {
        const ssize_t length = read(caller->line.channel.input, caller->ticket + caller->length,
                                    FERRY_TICKET_SIZE - caller->length);

        if (length == 0 || (length < 0 && errno != EAGAIN))
            return false;
        caller->length += length > 0 ? (size_t)length : 0;
        if (caller->length < FERRY_TICKET_SIZE)
            return ferry_clock_ns() - caller->line.heard_ns < caller->line.deadline_ns;
    }
    if (ferry_load64(caller->ticket) != node_set->rendezvous.ticket) {
        hand_over(node_set, caller);
        return false;
    }
    if ((status = ferry_control_hear(&caller->line, &message)) == 0) {
        greet(node_set, &caller->line, message);
        json_decref(message);
    }
    return status == -EAGAIN;
}

static void dismiss(struct ferry_caller **link)
{
    struct ferry_caller *caller = *link;

    *link = caller->next;
    ferry_control_close(&caller->line);
    free(caller);
}

void ferry_listener_answer(struct ferry_node_set *node_set)
{
    uint32_t waiting = 0;
    int socket;

    for (uint32_t i = 0;
         i < FERRY_NODES_MAX && (socket = ferry_socket_accept(node_set->listener)) >= 0; i++) {
        struct ferry_caller *caller = calloc(1, sizeof(*caller));

        if (!caller) {
            close(socket);
            break;
        }
        ferry_control_open(&caller->line, socket, node_set->validation->deadline_ns);
        caller->next = node_set->callers;
        node_set->callers = caller;
    }
    for (struct ferry_caller **link = &node_set->callers; *link;) {
        if (question(node_set, *link) && ++waiting <= FERRY_CALLERS_MAX)
            link = &(*link)->next;
        else
            dismiss(link);
    }
}

void ferry_listener_shut(struct ferry_node_set *node_set)
{
    while (node_set->callers)
        dismiss(&node_set->callers);
    if (node_set->listener >= 0)
        close(node_set->listener);
    ferry_rendezvous_withdraw(&node_set->rendezvous);
}
