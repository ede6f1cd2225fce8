#include "tools/fuzz/fit.h"

#include <math.h>
#include <string.h>

#include "core/api/fabric.h"
#include "os/memory.h"
#include "tools/fuzz/cost.h"
#include "tools/shrink/edits.h"
#include "util/bytes.h"
#include "util/timer.h"

enum {
    PASSES_MAX = 6,
    STEPS_MAX = 12, /* For one rule, in one pass. */
    REDRAWS_MAX = 24,
    COPIES_MAX = 1 + FERRY_HOSTS_MAX,
    RECEIVES_PER_LINK = 4, /* With the least window. */
    HOPS_IN_A_TIMEOUT = 200,
    TIMEOUTS_APART_MAX = 16,
    LOSSY_TIMEOUTS_APART_MAX = 4,
    PROFILE_RECEIVES = 16383, /* The fewest that any has. */
    FEW_FLOWS = 16,
    SILENCES_IN_A_TIMEOUT = 128,
    TRIES_IN_A_TIMEOUT = 64,
    HOPS_IN_A_KEEPALIVE = 16,
};

#define ALL_COPIES UINT32_MAX

struct fitter {
    struct ferry_scenario *scenario;
    const struct ferry_fit *fit;
    uint32_t copy; /* The host's settings that the rule in hand is about, or ALL_COPIES. */
    /* A key moves one way only, so that two rules cannot undo each other's work for ever. */
    struct ferry_key_set lowered;
    struct ferry_key_set raised;
};

struct rule {
    /* What is needed, over what there is: it holds at 1 or below. */
    double (*excess)(const struct fitter *fitter);
    const char *lower; /* The keys that may mend it, in order of preference. */
    const char *raise;
    bool of_each_host;
    bool raise_first; /* It is about a shortage, not about a run that is too large. */
};

static const struct ferry_config *config_of(const struct ferry_scenario *scenario, uint32_t copy)
{
    return copy ? &scenario->overrides[copy - 1].proxy : &scenario->proxy;
}

static const struct ferry_device_model *device_of(const struct ferry_scenario *scenario,
                                                  uint32_t copy)
{
    return copy ? &scenario->overrides[copy - 1].device : &scenario->device;
}

static bool has_legal_ranks(const struct ferry_scenario *scenario)
{
    const uint32_t ranks = ferry_scenario_ranks(scenario);

    return ranks >= 2 && ranks <= FERRY_RANKS_MAX;
}

static double excess_of_ranks(const struct fitter *fitter)
{
    return (double)ferry_scenario_ranks(fitter->scenario) / FERRY_RANKS_MAX;
}

static double excess_of_jobs(const struct fitter *fitter)
{
    return 2.0 * fitter->scenario->cluster.jobs / ferry_scenario_ranks(fitter->scenario);
}

static double excess_of_segment(const struct fitter *fitter)
{
    const struct ferry_config *config = config_of(fitter->scenario, fitter->copy);

    return config->segment_size / (double)config->pool_size;
}

static double excess_of_hard_share(const struct fitter *fitter)
{
    const struct ferry_config *config = config_of(fitter->scenario, fitter->copy);

    return (config->credit_hard_percent + 1.0) / config->credit_soft_percent;
}

static double excess_of_datagrams(const struct fitter *fitter)
{
    const struct ferry_config *config = config_of(fitter->scenario, fitter->copy);

    return (config->datagram_depth + 1.0) / config->packet_limit;
}

/* Without credits, only the adapter's retries keep a sender from overrunning its peer. */
static double excess_of_overruns(const struct fitter *fitter)
{
    const struct ferry_scenario *scenario = fitter->scenario;
    uint32_t without_credits = 0;
    uint32_t retries = FERRY_RETRY_FOREVER;

    for (uint32_t copy = 0; copy <= scenario->override_count; copy++) {
        without_credits += !config_of(scenario, copy)->credit_window;
        retries = ferry_min32(retries, config_of(scenario, copy)->rnr_retries);
    }
    return without_credits && retries < FERRY_RETRY_FOREVER ? 8 : 0;
}

/* What has ended may linger beside what replaces it. */
static double turnover(const struct ferry_scenario *scenario, const struct ferry_demand *demand)
{
    const struct ferry_scenario_workload *workload = &scenario->workload;

    return demand->failures > 0 || workload->rejected_connects ||
                   workload->program == FERRY_PROGRAM_CALLS
               ? 4
               : 1 + !!workload->crossed_connects;
}

/* Each link needs the least window. Early ones take up to half of the queue, or of their job's
 * part. */
static double excess_of_links(const struct fitter *fitter)
{
    const struct ferry_scenario *scenario = fitter->scenario;
    const struct ferry_config *config = config_of(scenario, fitter->copy);
    const struct ferry_device_model *device = device_of(scenario, fitter->copy);
    const struct ferry_demand demand = ferry_cost_demand(scenario);
    const double needed = RECEIVES_PER_LINK * demand.links * turnover(scenario, &demand) *
                          (scenario->cluster.jobs > 1 ? 4
                           : demand.links > 1         ? 2
                                                      : 1);
    /* A core halves the largest of its queues until the completion queue holds them all. */
    const double completions = needed * 6;

    return fmax(fmax(needed / ferry_max32(config->receive_depth, RECEIVES_PER_LINK),
                     needed / (device->profile ? ferry_min32(device->max_receives, PROFILE_RECEIVES)
                                               : device->max_receives)),
                completions / device->max_completions);
}

static double excess_of_connections(const struct fitter *fitter)
{
    const struct ferry_scenario *scenario = fitter->scenario;
    const struct ferry_demand demand = ferry_cost_demand(scenario);
    const uint32_t limit = config_of(scenario, fitter->copy)->connection_limit;

    /* That program expects connections to be refused, but not messages. */
    if (scenario->workload.program == FERRY_PROGRAM_CALLS)
        return scenario->workload.ops & FERRY_WORKLOAD_MESSAGE
                   ? (double)ferry_scenario_ranks(scenario) / limit
                   : 0;
    return demand.peers * turnover(scenario, &demand) / limit;
}

static bool is_lossy(const struct ferry_scenario *scenario)
{
    return scenario->faults.datagram_loss || scenario->faults.packet_corrupt;
}

/* The worst of each setting among the hosts. */
struct extremes {
    double timeout_ns;
    double at_once; /* Ring entries in flight, or messages on the bus. */
    double budget;
    double datagrams;
    double rnr_delay_ns;
    double retrying_ns;
    double reads;         /* That a core may post, */
    double reads_at_once; /* and that its adapter then has in progress. */
    bool credits;
};

static struct extremes extremes_of(const struct ferry_scenario *scenario)
{
    struct extremes worst = {INFINITY, INFINITY, INFINITY, INFINITY, 0, 0, 0, INFINITY, true};

    for (uint32_t copy = 0; copy <= scenario->override_count; copy++) {
        const struct ferry_config *config = config_of(scenario, copy);
        const struct ferry_device_model *device = device_of(scenario, copy);
        const uint32_t depth = ferry_min32(ferry_min32(config->ring_entries, config->send_budget),
                                           ferry_min32(config->send_depth, device->max_send_depth));

        worst.timeout_ns = fmin(worst.timeout_ns, (double)config->connect_timeout_ns);
        if (config->stall_timeout_ns)
            worst.timeout_ns = fmin(worst.timeout_ns, (double)config->stall_timeout_ns);
        worst.at_once =
            fmin(worst.at_once,
                 config->credit_window ? ferry_min32(depth, config->credit_window) : depth);
        worst.at_once = fmin(worst.at_once, device->bus_queue);
        worst.budget = fmin(worst.budget, config->send_budget);
        worst.datagrams =
            fmin(worst.datagrams, ferry_min32(config->datagram_depth, device->max_datagrams));
        worst.rnr_delay_ns = fmax(worst.rnr_delay_ns, (double)config->rnr_delay_ns);
        worst.retrying_ns =
            fmax(worst.retrying_ns, (config->link_retries + 1) * (double)config->link_timeout_ns);
        worst.reads = fmax(worst.reads, ferry_min32(config->max_reads, config->ring_entries));
        worst.reads_at_once = fmin(worst.reads_at_once, device->max_qp_reads);
        worst.credits &= config->credit_window != 0;
    }
    return worst;
}

/* A timeout that healthy devices cannot meet is rightly set off. */
static double excess_of_slowness(const struct fitter *fitter)
{
    const struct ferry_scenario *scenario = fitter->scenario;
    const struct ferry_cluster *cluster = &scenario->cluster;
    const struct ferry_demand demand = ferry_cost_demand(scenario);
    const struct extremes worst = extremes_of(scenario);
    /* The connects of a crowd take turns in one ring, and each may be held back. */
    const double turns = fmax(0, demand.flows - FEW_FLOWS) / worst.at_once;
    double needed_ns = (HOPS_IN_A_TIMEOUT + 4 * demand.links + 16 * turns) * demand.hop_ns +
                       turns * 4 * FERRY_COST_DELAY_NS + 8 * demand.backlog_ns;

    /* Reads beyond the adapter's limit take a round trip each, and all else is behind them. */
    needed_ns += 4 * fmin(worst.reads, demand.operations * demand.pieces) / worst.reads_at_once *
                 demand.hop_ns;
    /* Timers have a quickest beat, so a very short timeout has too few tries to outlast loss. */
    if (is_lossy(scenario))
        needed_ns += FERRY_COST_RETRY_TICKS * FERRY_TICK_MIN_NS;
    if (!worst.credits)
        needed_ns += (16 + turns) * worst.rnr_delay_ns;
    /* A silent link to an embedded core may be restarted, so it must not be merely queueing. */
    if (cluster->role != FERRY_CLUSTER_FAR || cluster->role_count)
        needed_ns += SILENCES_IN_A_TIMEOUT * demand.links * demand.hop_ns;
    /* Work for a peer that is cut off holds the budget until its retries run out. */
    if (worst.budget < 2 * demand.links && demand.failures > 0)
        needed_ns += 2 * worst.retrying_ns;
    /* Datagrams that find no receive get through once the others' flood is over. */
    if (scenario->workload.ops & FERRY_WORKLOAD_MESSAGE && demand.flows > FEW_FLOWS) {
        needed_ns += 2 * demand.operations / cluster->hosts / worst.datagrams * demand.hop_ns;
        /* Each try at a lost one waits in line behind those of every other pair. */
        if (is_lossy(scenario))
            needed_ns += TRIES_IN_A_TIMEOUT * demand.flows / cluster->hosts / worst.datagrams *
                         (demand.hop_ns + FERRY_COST_DELAY_NS / 4.0);
    }
    return needed_ns / worst.timeout_ns;
}

/* With a keepalive always in flight, the simulator could not tell when all else has landed. */
static double excess_of_keepalives(const struct fitter *fitter)
{
    const struct ferry_scenario *scenario = fitter->scenario;
    const struct ferry_demand demand = ferry_cost_demand(scenario);

    return (HOPS_IN_A_KEEPALIVE + 2 * demand.links) * demand.hop_ns /
           (double)config_of(scenario, fitter->copy)->keepalive_ns;
}

/* A host repeats at a pace that its own timeout sets. It must outlast loss within its peer's, and a
 * sender of messages must try again before its receiver has forgotten it. */
static double excess_of_disagreement(const struct fitter *fitter)
{
    const struct ferry_scenario *scenario = fitter->scenario;
    double least = INFINITY;
    double most = 0;

    for (uint32_t copy = 0; copy <= scenario->override_count; copy++) {
        least = fmin(least, (double)config_of(scenario, copy)->connect_timeout_ns);
        most = fmax(most, (double)config_of(scenario, copy)->connect_timeout_ns);
    }
    if (is_lossy(scenario))
        return most / least / LOSSY_TIMEOUTS_APART_MAX;
    return scenario->workload.ops & FERRY_WORKLOAD_MESSAGE ? most / least / TIMEOUTS_APART_MAX : 0;
}

static double excess_of_memory(const struct fitter *fitter)
{
    const struct ferry_memory_need need = ferry_cost_memory(fitter->scenario);

    return fmax((double)need.resident / (double)fitter->fit->memory.resident,
                (double)need.mapped / (double)fitter->fit->memory.mapped);
}

static double excess_of_cost(const struct fitter *fitter)
{
    return ferry_cost_expected(fitter->scenario) / (double)fitter->fit->cost_ns;
}

#define BULK                                                                                   \
    "size window ranks_per_host hosts datagram_depth packet_block packet_limit history_depth " \
    "ring_entries queue_depth message_depth unexpected_limit pool_size jobs"
#define FAILURES                                                                            \
    "link_breaks proxy_stops rank_stops rank_crashes proxy_crashes rank_hangs card_losses " \
    "device_losses "                                                                        \
    "garbage_ranks garbage_peers deregistrations disconnects bad_keys short_receives"

static const struct rule rules[] = {
    {excess_of_ranks, "ranks_per_host hosts", "", .of_each_host = false},
    {excess_of_jobs, "jobs", "ranks_per_host hosts", .of_each_host = false},
    {excess_of_segment, "segment_size", "pool_size", .of_each_host = true},
    {excess_of_hard_share, "credit_hard_percent", "credit_soft_percent", .of_each_host = true},
    {excess_of_datagrams, "datagram_depth", "packet_limit", .of_each_host = true},
    {excess_of_overruns, "", "rnr_retries credit_window", .of_each_host = false},
    {excess_of_memory, BULK, "", .of_each_host = false},
    {excess_of_cost,
     "rounds " BULK " late_by link_latency bus_latency stall_timeout connect_timeout keepalive "
     "link_timeout rnr_delay poll_interval " FAILURES,
     "segment_size link_bandwidth bus_bandwidth keepalive connect_timeout stall_timeout "
     "poll_interval rnr_delay",
     .of_each_host = false},
    {excess_of_links, "ranks_per_host hosts jobs", "receive_depth max_receives max_completions",
     .of_each_host = true, .raise_first = true},
    {excess_of_connections, "ranks_per_host hosts crossed_connects rejected_connects",
     "connection_limit", .of_each_host = true, .raise_first = true},
    {excess_of_slowness,
     "poll_interval link_latency bus_latency rnr_delay link_timeout window size ranks_per_host "
     "hosts",
     "connect_timeout stall_timeout link_bandwidth bus_bandwidth", .raise_first = true},
    {excess_of_disagreement, "connect_timeout", "connect_timeout", .raise_first = true},
    {excess_of_keepalives, "poll_interval link_latency bus_latency size ranks_per_host hosts",
     "keepalive link_bandwidth bus_bandwidth", .of_each_host = true, .raise_first = true},
};

/* Scales the key's values: on one host, or on those that are furthest out. False if none moved. */
static bool scale(struct fitter *fitter, const struct ferry_fuzz_key *key, double factor)
{
    struct ferry_scenario *scenario = fitter->scenario;
    const uint32_t copies = ferry_key_copies(key, scenario);
    const bool one = fitter->copy != ALL_COPIES && copies > 1;
    const uint32_t first = one ? fitter->copy : 0;
    const uint32_t end = one ? first + 1 : copies;
    const struct ferry_field *field = key->field;
    /* Of a time or a rate, 0 is no limit. */
    const bool zero_stays = field->type == FERRY_FIELD_DURATION || field->type == FERRY_FIELD_RATE;
    double furthest = factor < 1 ? 0 : INFINITY;
    bool moved = false;

    for (uint32_t copy = first; copy < end; copy++) {
        const double value = (double)ferry_key_get(key, scenario, copy);

        if (value > 0 || !zero_stays)
            furthest = factor < 1 ? fmax(furthest, value) : fmin(furthest, fmax(value, 1));
    }
    const double wanted = factor < 1 ? floor(furthest * factor) : ceil(furthest * factor);
    const uint64_t bound = (uint64_t)fmin(fmax(wanted, (double)field->least), (double)field->most);

    for (uint32_t copy = first; copy < end; copy++) {
        const uint64_t value = ferry_key_get(key, scenario, copy);

        if ((factor < 1 ? value > bound : value < bound) && (value || !zero_stays)) {
            ferry_key_put(key, scenario, copy, bound);
            moved = true;
        }
    }
    return moved;
}

/* Keeps the move if it mends the rule or goes some way to. A `tie` is kept too: where two keys are
 * equally short, neither helps alone. */
static bool try_move(struct fitter *fitter, const struct rule *rule,
                     const struct ferry_fuzz_key *key, double factor, double excess, bool tie)
{
    struct ferry_scenario *scenario = fitter->scenario;
    const uint32_t copies = ferry_key_copies(key, scenario);
    const struct ferry_size_range size = scenario->workload.size;
    const bool was_legal = has_legal_ranks(scenario);
    uint64_t before[COPIES_MAX];

    for (uint32_t copy = 0; copy < copies; copy++)
        before[copy] = ferry_key_get(key, scenario, copy);
    if (!scale(fitter, key, factor))
        return false;
    if (!was_legal || has_legal_ranks(scenario)) {
        const double after = rule->excess(fitter);

        if (after <= 1 || after < 0.9 * excess || (tie && after <= excess))
            return true;
    }
    for (uint32_t copy = 0; copy < copies; copy++)
        ferry_key_put(key, scenario, copy, before[copy]);
    scenario->workload.size = size;
    return false;
}

static bool move_one(struct fitter *fitter, const struct rule *rule, bool raise, bool chosen,
                     double excess, bool tie)
{
    const char *names = raise ? rule->raise : rule->lower;
    struct ferry_key_set *this_way = raise ? &fitter->raised : &fitter->lowered;
    const struct ferry_key_set *other_way = raise ? &fitter->lowered : &fitter->raised;

    for (const struct ferry_fuzz_key *key; (key = ferry_fuzz_key_next(&names));) {
        if (fitter->fit->held->has[key->index] || other_way->has[key->index] ||
            fitter->fit->chosen.has[key->index] != chosen)
            continue;
        /* Just enough, which leaves it on the boundary; then well past that. */
        for (uint32_t times = 1; times <= 2; times++) {
            const double factor = times * excess;

            if (try_move(fitter, rule, key, raise ? factor : 1 / factor, excess, tie)) {
                this_way->has[key->index] = true;
                return true;
            }
        }
    }
    return false;
}

static bool move_any(struct fitter *fitter, const struct rule *rule, double excess)
{
    const bool raise_first = rule->raise_first;

    for (int chosen = 0; chosen < 2; chosen++) {
        if (move_one(fitter, rule, raise_first, chosen, excess, false) ||
            (raise_first && move_one(fitter, rule, true, chosen, excess, true)) ||
            move_one(fitter, rule, !raise_first, chosen, excess, false))
            return true;
    }
    return false;
}

enum outcome {
    HELD,
    MENDED,
    BROKEN,
};

static enum outcome mend(struct fitter *fitter, const struct rule *rule)
{
    for (uint32_t step = 0; step < STEPS_MAX; step++) {
        const double excess = rule->excess(fitter);

        if (excess <= 1)
            return step ? MENDED : HELD;
        if (!move_any(fitter, rule, excess))
            break;
    }
    return BROKEN;
}

static enum outcome mend_all(struct fitter *fitter)
{
    enum outcome worst = HELD;

    for (size_t i = 0; i < FERRY_COUNT_OF(rules); i++) {
        const struct rule *rule = &rules[i];

        for (uint32_t copy = 0; copy <= (rule->of_each_host ? fitter->scenario->override_count : 0);
             copy++) {
            fitter->copy = rule->of_each_host ? copy : ALL_COPIES;
            const enum outcome outcome = mend(fitter, rule);

            worst = outcome > worst ? outcome : worst;
        }
        if (rule->excess == excess_of_jobs && !has_legal_ranks(fitter->scenario))
            return BROKEN;
    }
    ferry_edit_trim_cluster(fitter->scenario);
    return worst;
}

/* For the rules that only ferry_scenario_check knows: draws anew a key that its complaint names. */
static bool redraw_culprit(struct fitter *fitter, const char *complaint,
                           struct ferry_random *random)
{
    const struct ferry_fuzz_key *culprit = NULL;
    uint32_t seen[2] = {0, 0};

    FERRY_EACH_KEY(key) {
        const bool chosen = fitter->fit->chosen.has[key->index];

        if (!fitter->fit->held->has[key->index] && !(chosen && seen[false]) &&
            ferry_field_mentioned(key->field, complaint) &&
            ferry_random_below(random, ++seen[chosen]) == 0)
            culprit = key;
    }
    if (culprit) {
        ferry_key_draw(culprit, fitter->scenario, 0, random);
        ferry_key_spread(culprit, fitter->scenario);
    }
    return culprit != NULL;
}

enum ferry_fitness ferry_fit(struct ferry_scenario *scenario, const struct ferry_fit *fit,
                             struct ferry_random *random)
{
    struct fitter fitter = {.scenario = scenario, .fit = fit};
    struct ferry_error complaint;

    for (uint32_t redraws = 0; redraws < REDRAWS_MAX; redraws++) {
        enum outcome outcome = MENDED;

        for (uint32_t pass = 0; pass < PASSES_MAX && outcome == MENDED; pass++)
            outcome = mend_all(&fitter);
        if (!ferry_scenario_check(scenario, &complaint))
            return outcome == HELD ? FERRY_FIT_WHOLLY : FERRY_FIT_LEGAL;
        if (!redraw_culprit(&fitter, complaint.message, random))
            break;
    }
    return FERRY_FIT_ILLEGAL;
}
