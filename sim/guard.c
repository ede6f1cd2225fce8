#include <signal.h>
#include <string.h>
#include <sys/time.h>

#include "os/memory.h"
#include "sim/world.h"
#include "util/assert.h"

enum {
    /* Processor time that one actor may take between two events. Filling and checking a gigabyte
     * under a sanitizer fits many times over. */
    PATIENCE_S = 20,
    STACK_SIZE = 256 << 10,
};

static const int caught[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGVTALRM};

static struct {
    struct sim_world *world;
    void (*assert_hook)(const char *file, int line, const char *condition);
    bool signals;
    struct sigaction actions[FERRY_COUNT_OF(caught)];
    stack_t stack;
    uint64_t fired; /* At the watchdog's last look. */
} guard;

static const char *culprit(const struct sim_world *world)
{
    return world->running ? world->running->process.name : "the simulator";
}

/* The last directory and the name, so that the message is the same wherever it was built. */
static const char *short_path(const char *path)
{
    const char *start = path + strlen(path);

    for (int slashes = 0; start > path; start--) {
        if (start[-1] == '/' && ++slashes == 2)
            break;
    }
    return start;
}

static void assertion_failed(const char *file, int line, const char *condition)
{
    const struct sim_blame blame = {guard.world->running, false, {0, 0}, false};

    ferry_sim_find(guard.world, &blame, FERRY_FINDING_CRASH, "assertion",
                   "An assertion failed in %s, at %s:%d: %s", culprit(guard.world),
                   short_path(file), line, condition);
}

/* The signal comes from the code that it interrupts, which takes no locks; and the core's state is
 * not to be trusted, so it is not shown. */
static void signal_caught(int number)
{
    struct sim_world *world = guard.world;
    struct ferry_finding *finding = &world->result->finding;

    if (number != SIGVTALRM) {
        ferry_finding_report(finding, FERRY_FINDING_CRASH, "signal",
                             "Signal %d (%s) was raised in %s.", number, strsignal(number),
                             culprit(world));
    } else if (world->running && world->machine.scheduler.fired == guard.fired) {
        ferry_finding_report(finding, FERRY_FINDING_CRASH, "endless loop",
                             "One run of %s has taken more than %d s of processor time.",
                             culprit(world), PATIENCE_S);
    } else {
        guard.fired = world->machine.scheduler.fired;
        return;
    }
    siglongjmp(world->escape, 1);
}

void ferry_sim_guard_begin(struct sim_world *world, bool signals)
{
    static char memory[STACK_SIZE];
    const stack_t stack = {.ss_sp = memory, .ss_size = sizeof(memory)};
    const struct itimerval period = {{PATIENCE_S, 0}, {PATIENCE_S, 0}};
    struct sigaction action;

    guard.world = world;
    guard.assert_hook = ferry_assert_hook;
    guard.signals = signals;
    guard.fired = 0;
    ferry_assert_hook = assertion_failed;
    if (!signals)
        return;
    memset(&action, 0, sizeof(action));
    action.sa_handler = signal_caught;
    action.sa_flags = SA_ONSTACK | SA_RESTART;
    sigaltstack(&stack, &guard.stack);
    for (size_t i = 0; i < FERRY_COUNT_OF(caught); i++)
        sigaction(caught[i], &action, &guard.actions[i]);
    setitimer(ITIMER_VIRTUAL, &period, NULL);
}

void ferry_sim_guard_end(void)
{
    static const struct itimerval off;

    ferry_assert_hook = guard.assert_hook;
    if (!guard.signals)
        return;
    setitimer(ITIMER_VIRTUAL, &off, NULL);
    for (size_t i = 0; i < FERRY_COUNT_OF(caught); i++)
        sigaction(caught[i], &guard.actions[i], NULL);
    sigaltstack(&guard.stack, NULL);
}
