#include "tools/shrink/shrink.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "harness/plan.h"
#include "harness/scenario_file.h"
#include "os/clock.h"
#include "os/memory.h"
#include "tools/run/finding.h"
#include "tools/shrink/cause.h"
#include "tools/shrink/edits.h"

enum {
    LISTED_MAX = 5000,       /* Operations; more stay a pattern. */
    PATTERN_CUT_ABOVE = 100, /* Below this, cutting a list is quicker. */
    RANKS_CUT_ABOVE = 4,
    LINES_MAX = 40, /* Of operations and departures. Beyond it, a pattern and a seed read better. */
    SEEDS_TRIED = 2000, /* To meet a finding again under another schedule. */
};

/* In shared memory. A search runs edit after edit in one child, which says here how far it is. */
struct shrinker {
    const struct ferry_shrink_options *options;
    const struct ferry_runner *simulator;
    struct ferry_error *error;
    int status;
    pid_t pid;
    uint64_t forked_ns; /* These two are processor time, so that a busy machine shrinks as far. */
    uint64_t deadline_ns;
    uint64_t first_run_ns; /* How long the finding took to come, unless it is an endless loop. */
    bool cut_short;
    struct ferry_finding wanted;
    struct ferry_scenario best;
    /* An edit that searches at random may not lead where the finding never went. */
    bool exploring;
    bool marks[FERRY_MARK_COUNT];

    volatile uint32_t number;
    volatile bool hit;     /* Edit `number` keeps the finding. */
    volatile bool trusted; /* No run before it in that child failed, and `trial` has its order. */
    volatile uint64_t runs;
    struct ferry_fuzz_trial trial;
};

/* Of this process, those that it has reaped, and in a search what came before. */
static uint64_t cpu_used_ns(const struct shrinker *shrinker)
{
    struct rusage own;
    struct rusage reaped;

    getrusage(RUSAGE_SELF, &own);
    getrusage(RUSAGE_CHILDREN, &reaped);

    const struct timeval parts[] = {own.ru_utime, own.ru_stime, reaped.ru_utime, reaped.ru_stime};
    uint64_t used_ns = getpid() == shrinker->pid ? 0 : shrinker->forked_ns;

    for (size_t i = 0; i < FERRY_COUNT_OF(parts); i++)
        used_ns += (uint64_t)parts[i].tv_sec * FERRY_SECOND +
                   (uint64_t)parts[i].tv_usec * FERRY_MICROSECOND;
    return used_ns;
}

static bool must_stop(const struct shrinker *shrinker)
{
    const volatile sig_atomic_t *interrupted = shrinker->options->interrupted;

    return shrinker->status || (interrupted && *interrupted) ||
           cpu_used_ns(shrinker) >= shrinker->deadline_ns;
}

static bool is_wanted(const struct shrinker *shrinker, const struct ferry_finding *finding)
{
    if (shrinker->wanted.kind == FERRY_FINDING_NONE)
        return finding->kind != FERRY_FINDING_NONE;
    return finding->kind == shrinker->wanted.kind &&
           (!shrinker->wanted.checker[0] || shrinker->options->runner->real ||
            (strcmp(finding->checker, shrinker->wanted.checker) == 0 &&
             strcmp(ferry_cause_wording(finding).text,
                    ferry_cause_wording(&shrinker->wanted).text) == 0));
}

static bool keeps_to_its_paths(struct shrinker *shrinker, const struct ferry_result *result)
{
    for (uint32_t mark = 0; mark < FERRY_MARK_COUNT; mark++) {
        if (result->marks[mark] && !shrinker->marks[mark] && shrinker->exploring)
            return false;
        shrinker->marks[mark] |= result->marks[mark] != 0;
    }
    return true;
}

/* Many edits may loop for ever, so none gets the whole of the usual limit. */
static uint64_t edit_limit(const struct shrinker *shrinker, const struct ferry_scenario *scenario)
{
    return ferry_trial_cpu_limit(scenario) / 20 + 4 * shrinker->first_run_ns;
}

static bool fails_on(struct shrinker *shrinker, const struct ferry_runner *runner,
                     const struct ferry_scenario *scenario, uint64_t limit_ns)
{
    shrinker->runs++;
    if (!shrinker->status) {
        shrinker->status = ferry_trial_run(runner, scenario, runner->real ? 0 : limit_ns,
                                           &shrinker->trial, shrinker->error);
    }
    return !shrinker->status && is_wanted(shrinker, &shrinker->trial.finding);
}

static bool fails(struct shrinker *shrinker, const struct ferry_scenario *scenario)
{
    return fails_on(shrinker, shrinker->simulator, scenario, edit_limit(shrinker, scenario));
}

static bool copy(struct shrinker *shrinker, const struct ferry_scenario *scenario,
                 struct ferry_scenario *result)
{
    if (ferry_scenario_copy(scenario, result) == 0)
        return true;
    shrinker->status = ferry_fail(shrinker->error, -ENOMEM, "out of memory");
    return false;
}

static void adopt(struct shrinker *shrinker, const struct ferry_scenario *scenario)
{
    ferry_scenario_free(&shrinker->best);
    shrinker->best = *scenario;
}

/* The last trial ran the best scenario. Its departures become the order, which also drops the
 * entries that no longer match anything. */
static void list_departures(struct shrinker *shrinker)
{
    const struct ferry_fuzz_trial *trial = &shrinker->trial;
    const bool drawn = shrinker->best.schedule.policy != FERRY_POLICY_LISTED;
    struct ferry_scenario listed;
    bool whole = true;

    if (!shrinker->best.listed || trial->departure_count > FERRY_TRIAL_DEPARTURES_MAX ||
        !copy(shrinker, &shrinker->best, &listed))
        return;
    listed.schedule.policy = FERRY_POLICY_LISTED;
    listed.order_count = 0;
    for (uint32_t i = 0; i < trial->departure_count && whole; i++) {
        struct ferry_departure *departure = ferry_scenario_add_departure(&listed);

        whole = departure != NULL;
        if (departure)
            *departure = trial->departures[i];
    }
    if (whole && (!drawn || fails(shrinker, &listed)))
        adopt(shrinker, &listed);
    else
        ferry_scenario_free(&listed);
}

/* Takes over the candidate that a search stopped at. */
static bool consider(struct shrinker *shrinker, struct ferry_scenario *candidate)
{
    if (!(shrinker->hit && shrinker->trusted) && !fails(shrinker, candidate)) {
        ferry_scenario_free(candidate);
        return false;
    }
    adopt(shrinker, candidate);
    list_departures(shrinker);
    return true;
}

/* Only if this returns MADE is there a candidate to free. */
static enum ferry_edit edit(struct shrinker *shrinker, ferry_editor *editor,
                            struct ferry_scenario *candidate)
{
    if (!copy(shrinker, &shrinker->best, candidate))
        return FERRY_EDIT_ENDED;

    enum ferry_edit outcome = editor(candidate, shrinker->number);
    if (outcome == FERRY_EDIT_MADE && ferry_scenario_check(candidate, NULL))
        outcome = FERRY_EDIT_SKIPPED;
    if (outcome != FERRY_EDIT_MADE)
        ferry_scenario_free(candidate);
    return outcome;
}

static void search_in_child(struct shrinker *shrinker, ferry_editor *editor)
{
    const struct ferry_runner *simulator = shrinker->simulator;
    struct ferry_sim_options options = {.brief = true};
    bool unharmed = true;

    for (; !must_stop(shrinker); shrinker->number++) {
        struct ferry_scenario candidate;
        struct ferry_result result;
        const enum ferry_edit outcome = edit(shrinker, editor, &candidate);

        if (outcome == FERRY_EDIT_ENDED)
            return;
        if (outcome == FERRY_EDIT_SKIPPED)
            continue;
        memset(&result, 0, sizeof(result));
        shrinker->runs++;
        shrinker->trusted = unharmed && candidate.schedule.policy == FERRY_POLICY_LISTED;
        options.observer = shrinker->trusted ? ferry_trial_observer(&shrinker->trial) : NULL;
        ferry_child_limit(edit_limit(shrinker, &candidate));
        shrinker->hit = simulator->run(simulator, &candidate, &options, &result, NULL) == 0 &&
                        is_wanted(shrinker, &result.finding) &&
                        keeps_to_its_paths(shrinker, &result);
        if (shrinker->hit)
            return;
        unharmed = unharmed && ferry_result_passed(&result);
        ferry_result_free(&result);
        ferry_scenario_free(&candidate);
    }
}

/* Moves `number` on to an edit that keeps the finding. False if there is none. */
static bool search(struct shrinker *shrinker, ferry_editor *editor)
{
    struct ferry_child child;
    struct ferry_finding crash;

    for (; !must_stop(shrinker); shrinker->number++) {
        shrinker->hit = false;
        shrinker->forked_ns = cpu_used_ns(shrinker);

        const int status = ferry_child_fork(&child, shrinker->error);
        if (status) {
            shrinker->status = status;
            break;
        }
        if (child.pid == 0) {
            search_in_child(shrinker, editor);
            _exit(0);
        }
        while (ferry_child_listen(&child))
            continue;
        if (!ferry_child_reap(&child, &crash))
            return shrinker->hit;
        if (is_wanted(shrinker, &crash))
            return true;
    }
    return false;
}

/* Makes each of the editor's edits that keeps the finding, or only the first. True if any did. */
static bool apply(struct shrinker *shrinker, ferry_editor *editor, bool once)
{
    struct ferry_scenario candidate;
    bool progress = false;

    shrinker->number = 0;
    while (!(once && progress) && search(shrinker, editor)) {
        if (edit(shrinker, editor, &candidate) == FERRY_EDIT_MADE && consider(shrinker, &candidate))
            progress = true;
        else
            shrinker->number++;
    }
    return progress;
}

static bool apply_each(struct shrinker *shrinker, ferry_editor *const *editors, size_t count)
{
    bool progress = false;

    for (size_t i = 0; i < count; i++)
        progress |= apply(shrinker, editors[i], false);
    return progress;
}

static enum ferry_edit edit_seed(struct ferry_scenario *scenario, uint32_t number)
{
    if (number >= (scenario->schedule.policy == FERRY_POLICY_LISTED ? 1 : SEEDS_TRIED))
        return FERRY_EDIT_ENDED;
    scenario->run.seed += number;
    if (number)
        scenario->schedule.policy = number % FERRY_POLICY_LISTED;
    return FERRY_EDIT_MADE;
}

/* A list spells out each operation's details, and those that it leaves out are to be plain. */
static bool make_list(struct ferry_scenario *scenario)
{
    struct ferry_scenario_workload *workload = &scenario->workload;

    if (ferry_plan_list(scenario, LISTED_MAX))
        return false;
    workload->scatter = 1;
    workload->unaligned = workload->overlapping = workload->unsignalled = 0;
    workload->fences = workload->late_receives = 0;
    return true;
}

static void cut(struct shrinker *shrinker)
{
    static ferry_editor *const editors[] = {ferry_edit_cut_operations, ferry_edit_cut_order,
                                            ferry_edit_ranks};

    while (apply_each(shrinker, editors, FERRY_COUNT_OF(editors)))
        continue;
}

static void polish(struct shrinker *shrinker)
{
    static ferry_editor *const editors[] = {
        ferry_edit_settings, ferry_edit_operations, ferry_edit_cut_operations,
        ferry_edit_ranks,    ferry_edit_cut_order,  ferry_edit_order,
    };

    while (apply_each(shrinker, editors, FERRY_COUNT_OF(editors)))
        continue;
}

/* For a step that could use any amount of time. Returns the deadline to go back to. */
static uint64_t allow(struct shrinker *shrinker, uint64_t percent)
{
    const uint64_t deadline_ns = shrinker->deadline_ns;
    const uint64_t now_ns = cpu_used_ns(shrinker);

    if (now_ns < deadline_ns)
        shrinker->deadline_ns = now_ns + (deadline_ns - now_ns) / 100 * percent;
    return deadline_ns;
}

static void go_back(struct shrinker *shrinker, uint64_t deadline_ns)
{
    shrinker->cut_short |= must_stop(shrinker);
    shrinker->deadline_ns = deadline_ns;
}

static void explore(struct shrinker *shrinker, ferry_editor *editor, uint64_t percent)
{
    const uint64_t deadline_ns = allow(shrinker, percent);

    for (bool progress = true; progress;) {
        shrinker->exploring = true;
        progress = apply(shrinker, editor, true);
        shrinker->exploring = false;
        if (progress)
            cut(shrinker);
    }
    go_back(shrinker, deadline_ns);
}

static uint32_t count_lines(const struct ferry_scenario *scenario)
{
    return scenario->operation_count + scenario->order_count;
}

static bool is_large(const struct ferry_scenario *scenario)
{
    return ferry_finding_operations(scenario) > PATTERN_CUT_ABOVE ||
           ferry_scenario_ranks(scenario) > RANKS_CUT_ABOVE;
}

static void cut_pattern(struct shrinker *shrinker)
{
    if (count_lines(&shrinker->best) > LINES_MAX)
        apply(shrinker, ferry_edit_unlist, true);
    while (is_large(&shrinker->best) && apply(shrinker, ferry_edit_pattern, true))
        continue;
}

static void polish_pattern(struct shrinker *shrinker)
{
    static ferry_editor *const editors[] = {ferry_edit_plain_pattern, ferry_edit_settings,
                                            ferry_edit_pattern};

    while (apply_each(shrinker, editors, FERRY_COUNT_OF(editors)))
        continue;
}

/* Tiny settings are what lets few operations reach a corner, so they go back to their defaults only
 * when no more operations will go. */
static void reduce_list(struct shrinker *shrinker)
{
    explore(shrinker, ferry_edit_vary, 50);
    polish(shrinker);
    explore(shrinker, ferry_edit_lighten, 75);
    polish(shrinker);
}

/* Some faults need thousands of operations, and then a list of them says less than their pattern.
 */
static void reduce(struct shrinker *shrinker)
{
    struct ferry_scenario pattern;
    uint64_t deadline_ns = allow(shrinker, 40);

    cut_pattern(shrinker);
    go_back(shrinker, deadline_ns);
    if (!copy(shrinker, &shrinker->best, &pattern))
        return;
    deadline_ns = allow(shrinker, pattern.listed ? 100 : 40);
    /* Pingpong behaves differently as a list, and may need another schedule. */
    const bool listed = make_list(&shrinker->best) && apply(shrinker, edit_seed, true);
    if (listed)
        cut(shrinker);
    go_back(shrinker, deadline_ns);

    if (listed && (pattern.listed || shrinker->best.operation_count <= 2 * LINES_MAX)) {
        deadline_ns = allow(shrinker, pattern.listed ? 100 : 60);
        cut(shrinker);
        go_back(shrinker, deadline_ns);
        if (pattern.listed || count_lines(&shrinker->best) <= 2 * LINES_MAX)
            reduce_list(shrinker);
    }
    if (listed && (pattern.listed || count_lines(&shrinker->best) <= LINES_MAX)) {
        ferry_scenario_free(&pattern);
        return;
    }
    adopt(shrinker, &pattern);
    polish_pattern(shrinker);
}

static void take_verdict(struct shrinker *shrinker, struct ferry_scenario *scenario,
                         struct ferry_shrink_outcome *outcome)
{
    ferry_scenario_set_finding(scenario, &shrinker->trial.finding);
    ferry_text_clear(&outcome->explanation);
    ferry_text_add(&outcome->explanation, shrinker->trial.explanation);
    outcome->repeated = true;
}

static void shrink_scenario(struct shrinker *shrinker, struct ferry_scenario *scenario,
                            struct ferry_shrink_outcome *outcome)
{
    const struct ferry_runner *runner = shrinker->options->runner;
    const bool known = shrinker->wanted.kind != FERRY_FINDING_NONE;

    if (!runner->real || !known) {
        const uint64_t started_ns = ferry_clock_ns();

        if (!fails_on(shrinker, runner, scenario, ferry_trial_cpu_limit(scenario)))
            return;
        if (strcmp(shrinker->trial.finding.checker, FERRY_ENDLESS_LOOP) != 0)
            shrinker->first_run_ns = ferry_clock_ns() - started_ns;
        shrinker->wanted = shrinker->trial.finding;
        take_verdict(shrinker, scenario, outcome);
    }
    if (!shrinker->options->time_ns || (runner->real && !apply(shrinker, edit_seed, true)))
        return;
    reduce(shrinker);
    outcome->complete = !shrinker->cut_short && !must_stop(shrinker);
    if (fails_on(shrinker, runner, &shrinker->best, ferry_trial_cpu_limit(&shrinker->best))) {
        const struct ferry_scenario original = *scenario;

        *scenario = shrinker->best;
        shrinker->best = original;
        take_verdict(shrinker, scenario, outcome);
    }
}

int ferry_shrink(struct ferry_scenario *scenario, const struct ferry_shrink_options *options,
                 struct ferry_shrink_outcome *outcome, struct ferry_error *error)
{
    memset(outcome, 0, sizeof(*outcome));

    struct shrinker *shrinker = ferry_shared_allocate(sizeof(*shrinker));
    if (!shrinker)
        return ferry_fail(error, -ENOMEM, "out of memory");
    shrinker->options = options;
    shrinker->simulator = options->runner->real ? &ferry_sim_runner : options->runner;
    shrinker->error = error;
    shrinker->pid = getpid();
    shrinker->deadline_ns = cpu_used_ns(shrinker) + options->time_ns;
    shrinker->wanted.kind =
        scenario->finding.kind; /* Another build may have worded it otherwise. */
    if (copy(shrinker, scenario, &shrinker->best)) {
        shrink_scenario(shrinker, scenario, outcome);
        ferry_scenario_free(&shrinker->best);
    }
    outcome->runs = shrinker->runs;

    const int status = shrinker->status;
    ferry_shared_free(shrinker, sizeof(*shrinker));
    return status;
}
