#!/bin/bash
# ferry fuzz and ferry shrink, on the sound core.
set -euo pipefail
# shellcheck source=tests/cli/expect.sh
source "$(dirname "$0")/../../cli/expect.sh"
unset "${!SLURM_@}"

timeless() {
    expect 0 fuzz --runs 100 --json "$@"
    jq 'del(.wall_s, .cpu_s, .sizes[].cpu_s, .seed)' out
}

expect 0 fuzz --seed 1 --runs 1000 --jobs 2
has out 'No findings'
expect 0 fuzz smallest.ini --seed 1 --runs 3 --json
json '.format == 1 and .runs == 3 and .ops == 1800 and .findings == [] and (.marks | add) > 0'
[[ ! -e ferry-findings && ! -s err ]] || fail "a clean campaign left something behind"
[[ $(timeless --seed 2) == "$(timeless --seed 2)" ]] || fail "one seed gave two campaigns"
[[ $(timeless --seed 2) != "$(timeless --seed 3)" ]] || fail "two seeds gave one campaign"

echo 'ring_entries = 5' >held.conf
FERRY_MAX_READS=3 expect 0 fuzz --seed 1 --runs 50 --config held.conf --set cluster.jobs=3 --json --junit fuzz.xml
json '.explored | [.["proxy.ring_entries", "proxy.max_reads", "cluster.jobs"][]] == [5, 5, 3, 3, 3, 3]'
json '.explored["proxy.pool_size"] | .min < .max'
json '.faults.delay.runs > 0 and (.choices["workload.op"].read > 0) and (.mark_meanings.keepalive | length > 0)'
xmllint --xpath '//testsuite[@tests=1 and @failures=0]' fuzz.xml >/dev/null
expect 0 fuzz smallest.ini --seed 1 --runs 10 --vary ring_entries,proxy.max_reads --json
json '[.explored | to_entries[] | select(.value.min != .value.max).key] - ["workload.size"] == ["proxy.ring_entries", "proxy.max_reads"]'

# Another build sets the results aside, and begins with the corpus.
expect 0 fuzz --seed 1 --runs 30 --out nightly
sed -i 's/"build": "[^"]*"/"build": "yesterday"/' nightly/campaign.json
expect 0 fuzz --seed 2 --runs 1 --out nightly --json
json '.runs == 1'
[[ $(jq .runs nightly/earlier/1/campaign.json) == 30 ]] || fail "the earlier campaign was lost"
(($(jq length nightly/corpus/sim-0-0-small.json) > 10)) || fail "the corpus was lost"

SLURM_ARRAY_JOB_ID=77 SLURM_ARRAY_TASK_ID=14 SLURM_ARRAY_TASK_MIN=10 SLURM_ARRAY_TASK_STEP=2 \
    SLURM_ARRAY_TASK_COUNT=3 expect 0 fuzz --runs 1 --out array
has out 'seed 77, shard 2/3'
expect 0 fuzz --runs 1 --shard 2/3 --out array
has out 'seed 77, shard 2/3, resuming after 1 run'

refused 'holds a campaign of the seed 77' fuzz --seed 5 --shard 2/3 --out array
refused 'expected I/N' fuzz --shard 4/3
refused 'expected I/N' fuzz --shard 0/0
refused 'jobs 0' fuzz --jobs 0
refused "did you mean 'overlap'" fuzz --until overlop
refused 'needs a SCENARIO' fuzz --vary pool_size
refused "did you mean 'pool_size'" fuzz smallest.ini --vary pool_sise
refused 'values that are held' fuzz --set pool_size=64 --set segment_size=1K
refused 'not a directory' fuzz --out array/campaign-2-of-3.json
refused 'nothing to shrink' shrink smallest.ini
refused 'missing.ini' shrink missing.ini

cat >ordered.ini <<'END'
[schedule]
policy = listed
[operations]
4 = write from=0 to=1 size=4K
[order]
late.read.op4.0 = 50000
END
expect 0 run ordered.ini --json
json '.order.reached'
echo 'late.read.op4.9 = 50000' >>ordered.ini
expect 2 run ordered.ini
has out 'NOT reached: 1 of 2 entries of [order] took effect; late.read.op4.9 matched nothing'
