#include "tools/fuzz/campaign.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/scenario_file.h"
#include "os/clock.h"
#include "os/file.h"
#include "tools/fuzz/store.h"
#include "tools/fuzz/worker.h"
#include "tools/run/finding.h"
#include "tools/shrink/cause.h"
#include "tools/shrink/shrink.h"

#define SAVE_EVERY_NS FERRY_SECOND
#define SAVE_CORPORA_EVERY_NS (60 * FERRY_SECOND)

enum {
    PROGRESS_EVERY_MS = 200,
    NEEDS_LENGTH_MAX = 256,
    GROUPS_WORDED_ALIKE_MAX = 8, /* The last takes all that the others do not. */
};

struct campaign {
    const struct ferry_campaign_options *options;
    struct ferry_record *record;
    struct ferry_error *error;
    struct ferry_record resumed; /* What the worker states' counts are added to. */
    struct ferry_finding_store store;
    struct ferry_fuzz_state *states;
    uint64_t started_ns;
    uint64_t saved_ns;
    uint64_t corpora_saved_ns;
    bool satisfied; /* It has the finding that it was to stop at. */
    bool unavailable;
    struct ferry_child workers[FERRY_CAMPAIGN_JOBS_MAX];
};

static double seconds_since(uint64_t then_ns)
{
    return (double)(ferry_clock_ns() - then_ns) / (double)FERRY_SECOND;
}

static bool interrupted(const struct campaign *campaign)
{
    return campaign->options->interrupted && *campaign->options->interrupted;
}

static void tally_untested(struct campaign *campaign)
{
    const char *reason = campaign->resumed.untested;
    bool tested = campaign->resumed.runs && !reason[0];

    for (uint32_t job = 0; job < campaign->options->jobs; job++) {
        tested |= campaign->states[job].tested;
        if (campaign->states[job].untested[0])
            reason = campaign->states[job].untested;
    }
    ferry_string_copy(campaign->record->untested, sizeof(campaign->record->untested),
                      tested ? "" : reason);
}

static void tally(struct campaign *campaign)
{
    const struct ferry_record *resumed = &campaign->resumed;
    struct ferry_record *record = campaign->record;

    record->runs = resumed->runs;
    record->runs_repeated = resumed->runs_repeated;
    record->runs_cut_short = resumed->runs_cut_short;
    record->ops = resumed->ops;
    record->cpu_s = resumed->cpu_s;
    record->explored = resumed->explored;
    memset(record->sizes, 0, sizeof(record->sizes));
    record->wall_s = resumed->wall_s + seconds_since(campaign->started_ns);
    tally_untested(campaign);
    memcpy(record->marks, resumed->marks, sizeof(record->marks));
    for (uint32_t job = 0; job < campaign->options->jobs; job++) {
        const struct ferry_fuzz_state *state = &campaign->states[job];

        record->runs += state->runs;
        record->runs_repeated += state->runs_repeated;
        record->runs_cut_short += state->runs_cut_short;
        record->ops += state->ops;
        record->cpu_s += (double)state->cpu_ns / (double)FERRY_SECOND;
        for (enum ferry_run_size size = 0; size < FERRY_RUN_SIZES; size++) {
            record->sizes[size].runs += state->sizes[size].runs;
            record->sizes[size].cpu_ns += state->sizes[size].cpu_ns;
        }
        ferry_explored_add(&record->explored, &state->explored);
        if (state->index - job > record->next_index)
            record->next_index = state->index - job;
        for (uint32_t mark = 0; mark < FERRY_MARK_COUNT; mark++)
            record->marks[mark].count += state->marks[mark];
    }
}

static int save(struct campaign *campaign)
{
    tally(campaign);
    campaign->saved_ns = ferry_clock_ns();
    return ferry_store_save(&campaign->store, campaign->record, campaign->error);
}

/* Loads or saves each worker's. One that is saved while its worker runs may hold a torn recipe,
 * which is either a scenario like any other or is passed over when it is loaded. */
static int move_corpora(struct campaign *campaign, bool saving)
{
    const struct ferry_campaign_options *options = campaign->options;
    char path[PATH_MAX];
    int status = 0;

    campaign->corpora_saved_ns = ferry_clock_ns();
    if (options->lazy || !ferry_aim_draws(&options->aim))
        return 0;
    snprintf(path, sizeof(path), "%s/" FERRY_CORPUS_DIRECTORY, options->directory);
    if (saving)
        status = ferry_directory_make(path, campaign->error);
    for (uint32_t i = 0; i < options->jobs * FERRY_CORPORA && !status; i++) {
        struct ferry_corpus *corpus =
            &campaign->states[i / FERRY_CORPORA].corpora[i % FERRY_CORPORA];

        snprintf(path, sizeof(path), "%s/" FERRY_CORPUS_DIRECTORY "/%s-%u-%u-%s.json",
                 options->directory, options->runner->real ? "real" : "sim", options->shard,
                 i / FERRY_CORPORA, ferry_run_size_names[i % FERRY_CORPORA]);
        status = saving ? ferry_corpus_save(corpus, &options->aim, path, campaign->error)
                        : ferry_corpus_load(corpus, &options->aim, path, campaign->error);
    }
    return status;
}

static void show_progress(struct campaign *campaign)
{
    struct ferry_campaign_listener *listener = campaign->options->listener;

    tally(campaign);
    if (listener && listener->progress)
        listener->progress(listener, campaign->record);
}

static int write_finding(struct campaign *campaign, struct ferry_record_finding *kept,
                         const struct ferry_scenario *scenario, const char *explanation)
{
    char path[PATH_MAX];
    int status = ferry_store_path(&campaign->store, kept->name, path, campaign->error);

    if (!status) {
        struct ferry_text text = {0};

        ferry_finding_write(scenario, explanation, path, campaign->options->runner, &text);
        status = ferry_file_write(path, &text, campaign->error);
        ferry_text_free(&text);
    }
    if (status)
        return status;
    kept->ops = ferry_finding_operations(scenario);
    snprintf(kept->summary, sizeof(kept->summary), "%.*s",
             (int)strcspn(scenario->finding.message, "\n"), scenario->finding.message);
    return save(campaign);
}

static void announce(struct campaign *campaign, const struct ferry_record_group *group,
                     const struct ferry_record_finding *kept, const struct ferry_finding *finding,
                     const char *explanation)
{
    struct ferry_campaign_listener *listener = campaign->options->listener;
    struct ferry_text story = {0};
    char path[PATH_MAX];

    if (!listener || !listener->kept || ferry_store_path(&campaign->store, kept->name, path, NULL))
        return;
    ferry_finding_tell(&story, finding, explanation, path, campaign->options->runner);
    listener->kept(listener, group, kept, ferry_text_string(&story));
    ferry_text_free(&story);
}

/* A long list only shows that shrinking got nowhere, and would part findings for no reason. */
static void note_needs(struct ferry_record_group *group, const struct ferry_scenario *shrunk)
{
    struct ferry_text needs = {0};

    ferry_cause_ingredients(shrunk, &needs);
    if (needs.length < NEEDS_LENGTH_MAX)
        ferry_string_copy(group->needs, sizeof(group->needs), ferry_text_string(&needs));
    ferry_text_free(&needs);
}

/* The finding is safe in its file already, and stays as it is if it cannot be made to repeat. */
static int shrink_kept(struct campaign *campaign, struct ferry_record_group *group,
                       struct ferry_record_finding *kept, struct ferry_scenario *scenario,
                       const char *explanation)
{
    const struct ferry_campaign_options *options = campaign->options;
    const struct ferry_shrink_options shrink = {
        .runner = options->runner,
        .time_ns = options->shrink_ns,
        .interrupted = options->interrupted,
    };
    const uint64_t started_ns = ferry_clock_ns();
    struct ferry_shrink_outcome outcome;
    int status = ferry_shrink(scenario, &shrink, &outcome, campaign->error);

    kept->shrink_s = seconds_since(started_ns);
    campaign->record->shrink_s += kept->shrink_s;
    kept->pending = status < 0 || interrupted(campaign) || options->shrink_ns == 0;
    if (!status && outcome.repeated) {
        explanation = ferry_text_string(&outcome.explanation);
        if (kept == group->kept && !kept->pending)
            note_needs(group, scenario);
        status = write_finding(campaign, kept, scenario, explanation);
    } else if (!status) {
        explanation =
            explanation[0] ? explanation : "Run alone, it passed or failed in another way.";
    }
    if (!status)
        announce(campaign, group, kept, &scenario->finding, explanation);
    ferry_text_free(&outcome.explanation);
    return status;
}

static int shrink_pending(struct campaign *campaign, struct ferry_record_group *group)
{
    int status = 0;

    for (uint32_t i = 0; i < group->kept_count && !status && !interrupted(campaign); i++) {
        struct ferry_record_finding *kept = &group->kept[i];
        struct ferry_scenario scenario;
        char path[PATH_MAX];

        if (!kept->pending || ferry_store_path(&campaign->store, kept->name, path, NULL) ||
            ferry_scenario_load(path, NULL, &scenario, NULL))
            continue;
        status = shrink_kept(campaign, group, kept, &scenario, "");
        ferry_scenario_free(&scenario);
    }
    return status;
}

/* Among the findings that are counted as kept. */
static bool has_name(const struct ferry_record *record, const char *name)
{
    for (uint32_t i = 0; i < record->group_count; i++) {
        for (uint32_t k = 0; k < record->groups[i].kept_count; k++) {
            if (strcmp(record->groups[i].kept[k].name, name) == 0)
                return true;
        }
    }
    return false;
}

static void name_finding(const struct ferry_record *record, const struct ferry_finding *finding,
                         struct ferry_record_finding *kept)
{
    char checker[48];

    ferry_string_copy(checker, sizeof(checker), finding->checker);
    for (char *letter = checker; *letter; letter++)
        *letter = isalnum((unsigned char)*letter) ? (char)tolower((unsigned char)*letter) : '-';
    snprintf(kept->name, sizeof(kept->name), "%s-%s-%" PRIu64 ".ini",
             ferry_finding_kind_names[finding->kind], checker, kept->seed);
    /* Mutations of one scenario may share its seed. */
    if (has_name(record, kept->name)) {
        snprintf(kept->name, sizeof(kept->name), "%s-%s-%" PRIu64 "-%" PRIu64 ".ini",
                 ferry_finding_kind_names[finding->kind], checker, kept->seed, kept->run);
    }
}

static int keep(struct campaign *campaign, struct ferry_record_group *group,
                struct ferry_scenario *scenario, const char *explanation, bool shrink)
{
    const struct ferry_record *record = campaign->record;
    struct ferry_record_finding *kept = &group->kept[group->kept_count];

    tally(campaign);
    memset(kept, 0, sizeof(*kept));
    kept->seed = scenario->run.seed;
    kept->ops_drawn = ferry_finding_operations(scenario);
    kept->run = record->runs;
    kept->found_s = record->wall_s > record->shrink_s ? record->wall_s - record->shrink_s : 0;
    kept->pending = true;
    name_finding(record, &scenario->finding, kept);
    group->kept_count++;

    const int status = write_finding(campaign, kept, scenario, explanation);
    return status || !shrink ? status : shrink_kept(campaign, group, kept, scenario, explanation);
}

static void stop_workers(struct campaign *campaign)
{
    for (uint32_t job = 0; job < campaign->options->jobs; job++)
        ferry_child_kill(&campaign->workers[job]);
}

static bool is_worded_alike(const struct ferry_record_group *one,
                            const struct ferry_record_group *other)
{
    return strcmp(one->kind, other->kind) == 0 && strcmp(one->checker, other->checker) == 0 &&
           strcmp(one->cause, other->cause) == 0;
}

/* The first that is worded alike and needs nothing that the scenario lacks, or else a new one. NULL
 * if the record is full. */
static struct ferry_record_group *find_group(struct ferry_record *record,
                                             const struct ferry_scenario *scenario)
{
    const struct ferry_finding *finding = &scenario->finding;
    struct ferry_record_group like = {.count = 0};
    struct ferry_record_group *found = NULL;
    struct ferry_text ingredients = {0};
    uint32_t alike = 0;

    ferry_string_copy(like.kind, sizeof(like.kind), ferry_finding_kind_names[finding->kind]);
    ferry_string_copy(like.checker, sizeof(like.checker), finding->checker);
    ferry_string_copy(like.cause, sizeof(like.cause), ferry_cause_wording(finding).text);
    ferry_cause_ingredients(scenario, &ingredients);
    for (uint32_t i = 0; i < record->group_count && !found; i++) {
        struct ferry_record_group *group = &record->groups[i];

        if (is_worded_alike(group, &like) &&
            (++alike == GROUPS_WORDED_ALIKE_MAX ||
             ferry_cause_has_all(ferry_text_string(&ingredients), group->needs)))
            found = group;
    }
    ferry_text_free(&ingredients);
    return found ? found : ferry_record_group(record, &like);
}

static int take_finding(struct campaign *campaign, const struct ferry_fuzz_state *state)
{
    const uint32_t until = campaign->options->until;
    struct ferry_scenario scenario;
    int status = 0;

    campaign->satisfied = (until >> state->finding.kind) & 1;
    if (campaign->satisfied)
        stop_workers(campaign);
    if (ferry_recipe_make(&campaign->options->aim, &state->recipe, &scenario))
        return ferry_fail(campaign->error, -ENOMEM, "out of memory");
    ferry_scenario_set_finding(&scenario, &state->finding);

    struct ferry_record_group *group = find_group(campaign->record, &scenario);
    if (group) {
        group->count++;
        if (group->kept_count < FERRY_RECORD_KEPT_MAX)
            status =
                keep(campaign, group, &scenario, state->explanation, !until || campaign->satisfied);
    } else {
        status = ferry_fail(campaign->error, -ENOSPC, "more than %d different findings; giving up",
                            FERRY_RECORD_GROUPS_MAX);
    }
    ferry_scenario_free(&scenario);
    return status;
}

static int start_worker(struct campaign *campaign, uint32_t job)
{
    struct ferry_fuzz_state *state = &campaign->states[job];

    if (campaign->satisfied || !ferry_worker_may_work(state, campaign->options))
        return 0;
    memset(&state->finding, 0, sizeof(state->finding));

    const int status = ferry_child_fork(&campaign->workers[job], campaign->error);
    if (status || campaign->workers[job].pid)
        return status;
    ferry_worker_work(state, campaign->options);
    if (state->status || state->finding.kind != FERRY_FINDING_NONE)
        _exit(0);
    exit(0); /* Writes coverage counts, and lets a sanitizer look for leaks. */
}

static int hear_worker(struct campaign *campaign, uint32_t job)
{
    struct ferry_child *worker = &campaign->workers[job];
    struct ferry_fuzz_state *state = &campaign->states[job];

    if (!worker->pid || ferry_child_listen(worker))
        return 0;
    if (ferry_child_reap(worker, &state->finding))
        ferry_string_copy(state->explanation, sizeof(state->explanation), worker->output);
    if (interrupted(campaign))
        return 0;
    campaign->unavailable = state->status && state->status != -EINVAL;
    if (state->status)
        return ferry_fail(campaign->error, state->status, "%s", state->error.message);
    if (state->finding.kind == FERRY_FINDING_NONE)
        return 0;

    const int status = take_finding(campaign, state);
    return status ? status : start_worker(campaign, job);
}

static int supervise(struct campaign *campaign)
{
    const uint32_t jobs = campaign->options->jobs;
    struct pollfd watched[FERRY_CAMPAIGN_JOBS_MAX];
    uint64_t shown_ns = ferry_clock_ns();
    int status = 0;

    while (!status && !interrupted(campaign)) {
        bool working = false;

        for (uint32_t job = 0; job < jobs; job++) {
            const struct ferry_child *worker = &campaign->workers[job];

            watched[job] = (struct pollfd){worker->pid ? worker->descriptor : -1, POLLIN, 0};
            working |= worker->pid != 0;
        }
        if (!working)
            break;
        if (poll(watched, jobs, PROGRESS_EVERY_MS) < 0 && errno != EINTR)
            return ferry_fail_errno(campaign->error, "cannot wait for the workers");
        for (uint32_t job = 0; job < jobs && !status; job++)
            status = watched[job].revents ? hear_worker(campaign, job) : 0;

        const uint64_t now_ns = ferry_clock_ns();
        if (now_ns - shown_ns >= PROGRESS_EVERY_MS * FERRY_MILLISECOND) {
            show_progress(campaign);
            shown_ns = now_ns;
        }
        if (!status && now_ns - campaign->saved_ns >= SAVE_EVERY_NS)
            status = save(campaign);
        if (!status && now_ns > campaign->corpora_saved_ns + SAVE_CORPORA_EVERY_NS)
            status = move_corpora(campaign, true);
    }
    return status;
}

static void share_out(struct campaign *campaign)
{
    const struct ferry_campaign_options *options = campaign->options;
    const struct ferry_record *record = campaign->record;
    const uint64_t runs_done = record->runs - record->runs_before;
    const uint64_t runs = options->runs > runs_done ? options->runs - runs_done : 0;
    const uint64_t spent_ns = (uint64_t)((record->wall_s - record->wall_before_s) * 1e9);
    const uint64_t time_ns = options->time_ns > spent_ns ? options->time_ns - spent_ns : 0;

    for (uint32_t job = 0; job < options->jobs; job++) {
        struct ferry_fuzz_state *state = &campaign->states[job];

        state->seed = record->seed;
        state->index = record->next_index + job;
        state->runs_left =
            options->runs ? runs / options->jobs + (job < runs % options->jobs) : UINT64_MAX;
        state->deadline_ns = options->time_ns ? campaign->started_ns + time_ns : UINT64_MAX;
    }
}

/* Puts the record's marks in this build's order, which is the one that the worker states count in.
 */
static void align_marks(struct campaign *campaign)
{
    struct ferry_record *record = campaign->record;

    campaign->resumed = *record;
    record->mark_count = 0;
    for (uint32_t i = 0; i < FERRY_MARK_COUNT; i++) {
        const struct ferry_record_mark *before =
            ferry_record_mark(&campaign->resumed, ferry_mark_names[i]);

        ferry_record_mark(record, ferry_mark_names[i])->count = before ? before->count : 0;
    }
    campaign->resumed = *record;
}

static int conduct(struct campaign *campaign)
{
    const struct ferry_campaign_options *options = campaign->options;
    struct ferry_record *record = campaign->record;

    campaign->started_ns = ferry_clock_ns();
    align_marks(campaign);
    share_out(campaign);

    int status = move_corpora(campaign, false);
    if (!status)
        status = save(campaign);
    if (!status)
        show_progress(campaign);
    for (uint32_t i = 0; i < record->group_count && options->shrink_ns && !status; i++)
        status = shrink_pending(campaign, &record->groups[i]);
    for (uint32_t job = 0; job < options->jobs && !status; job++)
        status = start_worker(campaign, job);
    if (!status)
        status = supervise(campaign);
    stop_workers(campaign);
    if (status)
        return status;
    record->finished = !interrupted(campaign);
    status = save(campaign);
    return status ? status : move_corpora(campaign, true);
}

int ferry_campaign_run(const struct ferry_campaign_options *options, struct ferry_record *record,
                       bool *unavailable, struct ferry_error *error)
{
    const size_t states_size = options->jobs * sizeof(struct ferry_fuzz_state);
    struct campaign *campaign = calloc(1, sizeof(*campaign));
    struct ferry_fuzz_state *states = ferry_shared_allocate(states_size);
    int status = -ENOMEM;

    if (campaign && states) {
        campaign->options = options;
        campaign->record = record;
        campaign->error = error;
        campaign->states = states;
        status = ferry_store_open(&campaign->store, options, record, error);
    } else {
        ferry_fail(error, status, "out of memory");
    }
    if (!status) {
        status = conduct(campaign);
        ferry_store_close(&campaign->store);
    }
    *unavailable = status == -ENOMEM || campaign->unavailable;
    ferry_shared_free(states, states_size);
    free(campaign);
    return status;
}
