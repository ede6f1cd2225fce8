#include "sim/fuzz/campaign.h"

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
#include "sim/fuzz/finding.h"
#include "sim/fuzz/lane.h"
#include "sim/fuzz/shrink.h"
#include "sim/fuzz/store.h"

#define SAVE_EVERY_NS FERRY_SECOND

enum {
    PROGRESS_EVERY_MS = 200
};

struct campaign {
    const struct ferry_campaign_options *options;
    struct ferry_record *record;
    struct ferry_error *error;
    struct ferry_record resumed; /* What the lanes' counts are added to. */
    struct ferry_store store;
    struct ferry_lane *lanes;
    uint64_t started_ns;
    uint64_t saved_ns;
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

static void tally(struct campaign *campaign)
{
    const struct ferry_record *resumed = &campaign->resumed;
    struct ferry_record *record = campaign->record;

    record->runs = resumed->runs;
    record->runs_repeated = resumed->runs_repeated;
    record->ops = resumed->ops;
    record->wall_s = resumed->wall_s + seconds_since(campaign->started_ns);
    memcpy(record->marks, resumed->marks, sizeof(record->marks));
    for (uint32_t job = 0; job < campaign->options->jobs; job++) {
        const struct ferry_lane *lane = &campaign->lanes[job];

        record->runs += lane->runs;
        record->runs_repeated += lane->runs_repeated;
        record->ops += lane->ops;
        if (lane->index - job > record->next_index)
            record->next_index = lane->index - job;
        for (uint32_t mark = 0; mark < FERRY_MARK_COUNT; mark++)
            record->marks[mark].count += lane->marks[mark];
    }
}

static int save(struct campaign *campaign)
{
    tally(campaign);
    campaign->saved_ns = ferry_clock_ns();
    return ferry_store_save(&campaign->store, campaign->record, campaign->error);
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

/* The finding is safe in its file already, and stays as it is if it cannot be made to repeat. */
static int shrink_kept(struct campaign *campaign, const struct ferry_record_group *group,
                       struct ferry_record_finding *kept, struct ferry_scenario *scenario,
                       const char *explanation)
{
    const struct ferry_campaign_options *options = campaign->options;
    const struct ferry_shrink_options shrink = {
        .runner = options->runner,
        .time_ns = options->shrink_ns,
        .same_checker = true,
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

static void name_finding(const struct ferry_finding *finding, struct ferry_record_finding *kept)
{
    char checker[48];

    ferry_string_copy(checker, sizeof(checker), finding->checker);
    for (char *letter = checker; *letter; letter++)
        *letter = isalnum((unsigned char)*letter) ? (char)tolower((unsigned char)*letter) : '-';
    snprintf(kept->name, sizeof(kept->name), "%s-%s-%" PRIu64 ".ini",
             ferry_finding_kind_names[finding->kind], checker, kept->seed);
}

static int keep(struct campaign *campaign, struct ferry_record_group *group,
                const struct ferry_lane *lane, bool shrink)
{
    const struct ferry_record *record = campaign->record;
    struct ferry_record_finding *kept = &group->kept[group->kept_count];
    struct ferry_scenario scenario;
    int status = ferry_lane_scenario(lane, campaign->options, &scenario, campaign->error);

    if (status)
        return status;
    tally(campaign);
    memset(kept, 0, sizeof(*kept));
    kept->seed = scenario.run.seed;
    kept->ops_drawn = ferry_finding_operations(&scenario);
    kept->run = record->runs;
    kept->found_s = record->wall_s > record->shrink_s ? record->wall_s - record->shrink_s : 0;
    kept->pending = true;
    name_finding(&lane->finding, kept);
    group->kept_count++;

    ferry_scenario_set_finding(&scenario, &lane->finding);
    status = write_finding(campaign, kept, &scenario, lane->explanation);
    if (!status && shrink)
        status = shrink_kept(campaign, group, kept, &scenario, lane->explanation);
    ferry_scenario_free(&scenario);
    return status;
}

static void stop_workers(struct campaign *campaign)
{
    for (uint32_t job = 0; job < campaign->options->jobs; job++)
        ferry_child_kill(&campaign->workers[job]);
}

static int take_finding(struct campaign *campaign, const struct ferry_lane *lane)
{
    const struct ferry_finding *finding = &lane->finding;
    const uint32_t until = campaign->options->until;
    struct ferry_record_group *group = ferry_record_group(
        campaign->record, ferry_finding_kind_names[finding->kind], finding->checker);

    campaign->satisfied = (until >> finding->kind) & 1;
    if (campaign->satisfied)
        stop_workers(campaign);
    if (!group) {
        return ferry_fail(campaign->error, -ENOSPC, "more than %d different findings; giving up",
                          FERRY_RECORD_GROUPS_MAX);
    }
    group->count++;
    if (group->kept_count == FERRY_RECORD_KEPT_MAX)
        return 0;
    return keep(campaign, group, lane, !until || campaign->satisfied);
}

static int start_worker(struct campaign *campaign, uint32_t job)
{
    struct ferry_lane *lane = &campaign->lanes[job];

    if (campaign->satisfied || !lane->runs_left || ferry_clock_ns() >= lane->deadline_ns)
        return 0;
    memset(&lane->finding, 0, sizeof(lane->finding));

    const int status = ferry_child_fork(&campaign->workers[job], campaign->error);
    if (status || campaign->workers[job].pid)
        return status;
    ferry_lane_work(lane, campaign->options);
    if (lane->status || lane->finding.kind != FERRY_FINDING_NONE)
        _exit(0);
    exit(0); /* Writes coverage counts, and lets a sanitizer look for leaks. */
}

static int hear_worker(struct campaign *campaign, uint32_t job)
{
    struct ferry_child *worker = &campaign->workers[job];
    struct ferry_lane *lane = &campaign->lanes[job];

    if (!worker->pid || ferry_child_listen(worker))
        return 0;
    if (ferry_child_reap(worker, &lane->finding))
        ferry_string_copy(lane->explanation, sizeof(lane->explanation), worker->output);
    if (interrupted(campaign))
        return 0;
    campaign->unavailable = lane->status != 0;
    if (lane->status)
        return ferry_fail(campaign->error, lane->status, "%s", lane->error.message);
    if (lane->finding.kind == FERRY_FINDING_NONE)
        return 0;

    const int status = take_finding(campaign, lane);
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
        struct ferry_lane *lane = &campaign->lanes[job];

        lane->seed = record->seed;
        lane->index = record->next_index + job;
        lane->runs_left =
            options->runs ? runs / options->jobs + (job < runs % options->jobs) : UINT64_MAX;
        lane->deadline_ns = options->time_ns ? campaign->started_ns + time_ns : UINT64_MAX;
    }
}

/* Puts the record's marks in this build's order, which is the one that the lanes count in. */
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

    int status = save(campaign);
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
    return save(campaign);
}

int ferry_campaign_run(const struct ferry_campaign_options *options, struct ferry_record *record,
                       bool *unavailable, struct ferry_error *error)
{
    const size_t lanes_size = options->jobs * sizeof(struct ferry_lane);
    struct campaign *campaign = calloc(1, sizeof(*campaign));
    struct ferry_lane *lanes = ferry_shared_allocate(lanes_size);
    int status = -ENOMEM;

    if (campaign && lanes) {
        campaign->options = options;
        campaign->record = record;
        campaign->error = error;
        campaign->lanes = lanes;
        status = ferry_store_open(&campaign->store, options, record, error);
    } else {
        ferry_fail(error, status, "out of memory");
    }
    if (!status) {
        status = conduct(campaign);
        ferry_store_close(&campaign->store);
    }
    *unavailable = status == -ENOMEM || campaign->unavailable;
    ferry_shared_free(lanes, lanes_size);
    free(campaign);
    return status;
}
