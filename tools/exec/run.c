/* The loop of a run: it answers calls, and gives the adapters the time of the real clock. */
#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/memory.h"
#include "tools/exec/allocate.h"
#include "tools/exec/children.h"
#include "tools/exec/session.h"
#include "util/bytes.h"

enum {
    EVENTS_AT_ONCE = 64,
    LATENCY_NS = 500,
    /* Time in which this process was not running does not count beyond this. Otherwise retries
     * would run out while the call that they wait for lies unread. */
    LATE_BY_AT_MOST_NS = 1000000,
    /* A timer that is nearer than this fires now: to sleep would take longer. */
    EARLY_BY_AT_MOST_NS = 20000,
};

/* How long the command has to end after a finding or a signal, and its children after it. */
#define GRACE_NS (5 * FERRY_SECOND)
#define STRAGGLERS_NS (2 * FERRY_SECOND)

struct loop {
    struct exec_session *session;
    struct exec_directory directory;
    struct exec_children children;
    int epoll;
    uint64_t clock_ns;    /* The real time when the adapters last ran. */
    uint64_t timeout_ns;  /* When the command has run out of time, */
    uint64_t deadline_ns; /* and when whatever remains is killed. */
    bool over;
};

static int watch(struct loop *loop, int descriptor, void *owner)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = owner};

    if (loop->epoll >= 0 && epoll_ctl(loop->epoll, EPOLL_CTL_ADD, descriptor, &event) == 0)
        return 0;
    return ferry_fail_errno(loop->session->error, "epoll");
}

static void admit(struct loop *loop)
{
    struct exec_session *session = loop->session;
    const int socket = accept4(loop->directory.listener, NULL, NULL, SOCK_CLOEXEC);

    if (socket >= 0)
        session->trouble = watch(loop, socket, exec_process_open(session, socket));
    else if (errno != EAGAIN && errno != ECONNABORTED)
        session->trouble = ferry_fail_errno(session->error, "cannot serve another process");
}

static void end_within(struct loop *loop, uint64_t grace_ns)
{
    loop->deadline_ns = ferry_min64(loop->deadline_ns, ferry_clock_ns() + grace_ns);
}

static void attend_children(struct loop *loop)
{
    exec_children_attend(&loop->children);
    if (loop->children.interrupted)
        end_within(loop, GRACE_NS);
    if (loop->children.command)
        return;
    loop->timeout_ns = UINT64_MAX;
    loop->over = !exec_children_remain(&loop->children);
    end_within(loop, STRAGGLERS_NS);
}

static void time_out(struct loop *loop)
{
    struct exec_process *sleeper = NULL;

    FERRY_LIST_EACH(node, &loop->session->living) {
        struct exec_process *process = FERRY_CONTAINER(node, struct exec_process, link);

        if (exec_verbs_missed_wake_up(process))
            sleeper = process;
    }
    exec_report_stall(loop->session, sleeper);
    loop->over = true;
}

/* Returns how long it may then wait. */
static uint64_t run_adapters(struct loop *loop, uint64_t waited_at_most_ns)
{
    struct ferry_sim_scheduler *scheduler = &loop->session->machine.scheduler;
    const uint64_t now_ns = ferry_clock_ns();
    const uint64_t passed_ns =
        ferry_min64(now_ns - loop->clock_ns, waited_at_most_ns + LATE_BY_AT_MOST_NS);

    loop->clock_ns = now_ns;
    ferry_sim_scheduler_run(scheduler, scheduler->now_ns + passed_ns);

    const uint64_t horizon_ns = scheduler->now_ns + EARLY_BY_AT_MOST_NS;
    uint64_t next_ns;
    while ((next_ns = ferry_sim_scheduler_next(scheduler)) <= horizon_ns)
        ferry_sim_scheduler_step(scheduler);
    exec_processes_wake(loop->session);
    return next_ns - scheduler->now_ns;
}

static int wait_for_events(const struct loop *loop, uint64_t wait_ns, struct epoll_event *events)
{
    /* Only ppoll takes nanoseconds on every kernel, and it is needed only for short waits. */
    if (wait_ns < 10 * FERRY_MILLISECOND) {
        struct pollfd ready = {.fd = loop->epoll, .events = POLLIN};

        if (ppoll(&ready, 1, &(struct timespec){.tv_nsec = (long)wait_ns}, NULL) <= 0)
            return 0;
        wait_ns = 0;
    }
    return epoll_wait(loop->epoll, events, EVENTS_AT_ONCE, (int)(wait_ns / FERRY_MILLISECOND));
}

static void turn(struct loop *loop, uint64_t *wait_ns)
{
    struct exec_session *session = loop->session;
    struct epoll_event events[EVENTS_AT_ONCE];
    const uint64_t end_ns = ferry_min64(loop->timeout_ns, loop->deadline_ns);
    const uint64_t waited_ns =
        ferry_min64(ferry_min64(*wait_ns, 3600 * FERRY_SECOND), end_ns - loop->clock_ns);
    const int count = wait_for_events(loop, waited_ns, events);

    run_adapters(loop, waited_ns);
    for (int i = 0; i < count && !session->trouble; i++) {
        void *owner = events[i].data.ptr;

        if (owner == &loop->directory)
            admit(loop);
        else if (owner == &loop->children)
            attend_children(loop);
        else if (!exec_process_serve(owner))
            exec_process_close(owner);
    }
    *wait_ns = run_adapters(loop, 0);
    if (session->outcome->finding.kind != FERRY_FINDING_NONE)
        end_within(loop, GRACE_NS);
    if (loop->clock_ns >= loop->timeout_ns)
        time_out(loop);
    loop->over |= loop->clock_ns >= loop->deadline_ns;
}

static int install_adapters(struct loop *loop)
{
    struct exec_session *session = loop->session;
    const struct ferry_exec_options *options = session->options;
    struct ferry_sim_watcher watcher;
    struct ferry_sim_process self;
    int status = 0;

    exec_watch(&watcher);
    ferry_sim_machine_init(&session->machine, &session->arena, &watcher, options->seed,
                           options->adapters);
    ferry_sim_process_init(&self, &session->machine, UINT32_MAX, "ferry exec");
    for (uint32_t i = 0; i < options->adapters && !status; i++) {
        const struct ferry_hca_setup setup = {.machine = &session->machine,
                                              .port = &session->ports[i],
                                              .profile = &options->profile,
                                              .address = i};

        session->ports[i].latency_ns = LATENCY_NS;
        session->adapters[i] = ferry_hca_create(&setup);
        status = exec_directory_add_adapter(&loop->directory, i, session->adapters[i], &self,
                                            session->error);
    }
    exec_faults_init(session);
    return status;
}

static int host(struct loop *loop)
{
    struct exec_session *session = loop->session;
    const struct ferry_exec_options *options = session->options;
    uint64_t wait_ns = UINT64_MAX;

    session->trouble =
        exec_children_start(&loop->children, options->command, &loop->directory, session->error);
    if (!session->trouble)
        session->trouble = watch(loop, loop->children.signals, &loop->children);
    loop->clock_ns = ferry_clock_ns();
    loop->timeout_ns = options->timeout_ns ? loop->clock_ns + options->timeout_ns : UINT64_MAX;
    loop->deadline_ns = UINT64_MAX;
    while (!loop->over && !session->trouble)
        turn(loop, &wait_ns);

    const bool ended = !loop->children.command;
    const uint32_t killed = exec_children_end(&loop->children);
    if (ended && killed)
        exec_note(session, "stragglers", "killed %u %s that the command left running", killed,
                  killed == 1 ? "process" : "processes");
    if (!session->trouble && !session->outcome->processes)
        exec_note(session, "unused", "no process opened an adapter");
    session->outcome->status = loop->children.status;
    session->outcome->interrupted = loop->children.interrupted;
    return session->trouble;
}

int ferry_exec_run(const struct ferry_exec_options *options, struct ferry_exec_outcome *outcome,
                   struct ferry_error *error)
{
    struct exec_session *session = EXEC_NEW(struct exec_session);
    struct loop loop = {.session = session, .epoll = epoll_create1(EPOLL_CLOEXEC)};

    *outcome = (struct ferry_exec_outcome){.pid = 0};
    session->options = options;
    session->outcome = outcome;
    session->error = error;
    session->directory = &loop.directory;
    ferry_list_init(&session->living);
    ferry_list_init(&session->dead);
    ferry_list_init(&session->unmapped);
    ferry_list_init(&session->cm_bound);

    int status = exec_directory_make(&loop.directory, error);
    if (!status)
        status = watch(&loop, loop.directory.listener, &loop.directory);
    if (!status)
        status = install_adapters(&loop);
    if (!status)
        status = host(&loop);

    exec_processes_free(session);
    exec_directory_remove(&loop.directory);
    close(loop.epoll);
    exec_origins_free(&session->origins);
    ferry_table_free(&session->contexts, &ferry_system_allocator);
    ferry_table_free(&session->cm_channels, &ferry_system_allocator);
    ferry_table_free(&session->cm_ids, &ferry_system_allocator);
    ferry_text_free(&session->noted);
    ferry_arena_free(&session->arena);
    free(session);
    return status;
}
