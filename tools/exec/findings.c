/* Which broken rules are findings, and how they are told. */
#include <stdarg.h>
#include <string.h>

#include "tools/exec/allocate.h"
#include "tools/exec/session.h"

#define RULE_LOST_WAKE_UP "lost wake-up"
#define RULE_TIMEOUT "timeout"

/* The adapter's other rules are errors that verbs defines, and that a program may try for. */
const char *const ferry_exec_rules[] = {
    FERRY_HCA_RULE_SEND_OVERRUN,
    FERRY_HCA_RULE_RECEIVE_OVERRUN,
    FERRY_HCA_RULE_CQ_OVERRUN,
    FERRY_HCA_RULE_BAD_LOCAL_KEY,
    EXEC_RULE_BAD_REMOTE_KEY,
    FERRY_HCA_RULE_BAD_STATE_CHANGE,
    FERRY_HCA_RULE_BAD_STATE,
    FERRY_HCA_RULE_SOURCE_CHANGED,
    FERRY_HCA_RULE_UNMAPPED,
    FERRY_HCA_RULE_LEFT_BEHIND,
    FERRY_HCA_RULE_STALE_HANDLE,
    EXEC_RULE_UNACKNOWLEDGED,
    NULL,
};

static bool is_listed(const char *list, char separator, const char *word)
{
    const size_t length = strlen(word);

    for (const char *entry = list; entry; entry = strchr(entry, separator)) {
        entry += *entry == separator;
        entry += strspn(entry, " ");
        if (strncasecmp(entry, word, length) == 0 && (!entry[length] || entry[length] == separator))
            return true;
    }
    return false;
}

static bool is_finding(const char *rule)
{
    for (size_t i = 0; ferry_exec_rules[i]; i++) {
        if (strcmp(ferry_exec_rules[i], rule) == 0)
            return true;
    }
    return false;
}

void exec_note(struct exec_session *session, const char *key, const char *format, ...)
{
    char message[FERRY_MESSAGE_SIZE];
    va_list arguments;

    if (is_listed(ferry_text_string(&session->noted), '\n', key))
        return;
    ferry_text_printf(&session->noted, "%s\n", key);
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    fprintf(stderr, "ferry exec: note: %s\n", message);
}

static void record(struct exec_session *session, struct exec_process *process, uint32_t origin,
                   enum ferry_finding_kind kind, const char *rule, const char *message)
{
    struct ferry_exec_outcome *outcome = session->outcome;
    struct ferry_text callers = {0};
    struct ferry_text text = {0};

    if (outcome->finding.kind != FERRY_FINDING_NONE)
        return;
    ferry_text_printf(&text, "ferry exec: %s: %s\n  %s\n", ferry_finding_kind_names[kind], rule,
                      message);
    if (process) {
        exec_origin_describe(&session->origins, origin, &callers);

        const char *nearest = ferry_text_string(&callers);
        outcome->pid = process->pid;
        ferry_string_copy(outcome->program, sizeof(outcome->program), process->program);
        ferry_string_copy(outcome->call, sizeof(outcome->call),
                          exec_origin_call(&session->origins, origin));
        snprintf(outcome->place, sizeof(outcome->place), "%.*s", (int)strcspn(nearest, "\n"),
                 nearest);
        ferry_text_printf(&text, "  process %d (%s), in %s\n", (int)process->pid, process->program,
                          outcome->call);
        ferry_text_add_lines(&text, "    from ", nearest);
        ferry_finding_report(&outcome->finding, kind, rule, "%s: %s; process %d (%s), in %s%s%s",
                             rule, message, (int)process->pid, process->program, outcome->call,
                             *nearest ? " from " : "", outcome->place);
    } else {
        ferry_finding_report(&outcome->finding, kind, rule, "%s: %s", rule, message);
    }
    fputs(ferry_text_string(&text), stderr);
    ferry_text_free(&text);
    ferry_text_free(&callers);
}

void exec_report(struct exec_process *process, uint32_t origin, const char *rule,
                 const char *format, ...)
{
    struct exec_session *session = process->session;
    char message[FERRY_MESSAGE_SIZE / 2];
    va_list arguments;

    if (is_listed(session->options->allowed, ',', rule) ||
        is_listed(ferry_text_string(&process->allowed), ',', rule))
        return;
    /* A tag that the adapter never set. */
    if (origin >= session->origins.count)
        origin = process->origin;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    if (is_finding(rule))
        record(session, process, origin,
               strcmp(rule, FERRY_HCA_RULE_LEFT_BEHIND) == 0 ? FERRY_FINDING_LEAK
                                                             : FERRY_FINDING_MISUSE,
               rule, message);
    else
        exec_note(session, rule, "%s in %s gets an error (%s): %s",
                  exec_origin_call(&session->origins, origin), process->program, rule, message);
}

void exec_report_stall(struct exec_session *session, struct exec_process *process)
{
    if (process)
        record(session, process, process->origin, FERRY_FINDING_STALL, RULE_LOST_WAKE_UP,
               "the command ran out of time while an armed completion queue held completions that "
               "will raise no event: poll it until it is empty. This was the last call");
    else
        record(session, NULL, 0, FERRY_FINDING_STALL, RULE_TIMEOUT, "the command ran out of time");
}

static void hear_misuse(struct ferry_sim_machine *machine, struct ferry_sim_process *sim,
                        const char *rule, const char *message)
{
    struct exec_process *process = exec_process_of(sim);

    (void)machine;
    if (process->vanished)
        return;
    exec_report(process, (uint32_t)sim->tag, rule, "%s", message);
}

static bool hear_incident(struct ferry_sim_machine *machine,
                          const struct ferry_sim_incident_report *report)
{
    (void)machine;
    if (report->incident == FERRY_SIM_REMOTE_ACCESS &&
        !(report->other && exec_process_of(report->other)->vanished))
        exec_report(exec_process_of(report->process), (uint32_t)report->process->tag,
                    EXEC_RULE_BAD_REMOTE_KEY,
                    "the peer of queue pair %u refused a request: its key is not registered there, "
                    "or does not cover those bytes, or that access is not allowed",
                    report->qp_number);
    return true;
}

static void give_up(struct ferry_sim_machine *machine)
{
    (void)machine;
    exec_need(NULL);
}

void exec_watch(struct ferry_sim_watcher *watcher)
{
    *watcher = (struct ferry_sim_watcher){
        .misuse = hear_misuse, .incident = hear_incident, .exhausted = give_up};
}
