#!/bin/bash
# Pages, traces and merged campaigns, read as files. The third argument is ferry with a broken pool.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=tests/cli/expect.sh
source "$here/../../cli/expect.sh"
broken=$3

trace() {
    [[ $(jq "$1" trace.json) == true ]] || fail "the trace does not satisfy $1"
}

# Watching does not change a run, and the trace has every operation, with both ends of every span.
expect 0 run smallest.ini --set workload.rounds=20 --json
digest=$(jq .digest out) posted=$(jq .ops.posted out)
expect 0 run smallest.ini --set workload.rounds=20 --json --report page.html --trace trace.json
json ".digest == $digest"
has page.html 'class=good>Passed: '
has page.html '<svg class=pool'
trace "[.traceEvents[] | select(.cat == \"operation\" and .ph == \"b\")] | length == $posted"
trace '[.traceEvents[] | select(.id2)] | group_by([.pid, .cat, .id2.local]) |
       all(map(.ph) == ["b", "e"] and .[0].ts <= .[1].ts)'
trace '[.traceEvents[] | select(.ph == "C")] | group_by([.pid, .name]) |
       length > 0 and all(.[0].args.bytes > 0 and .[-1].args.bytes == 0)'

# A long run's page is no longer for it.
expect 0 run smallest.ini --set workload.rounds=2000 --report page.html
has page.html 'These are the last 64 of'
(($(wc -c <page.html) < 200000)) || fail "the page of a long run is too large"

program=$broken expect 1 run "$here/overlap.ini" --report page.html --trace trace.json
has page.html '<svg id=clash'
! grep -q ">0 ns<" page.html || fail "a change of the pool has no time"
[[ $(grep -c 'slice collides' page.html) == 2 ]] || fail "not two colliding slices"
trace '.traceEvents | any(.name == "finding: live bytes reused")'

refused 'nowhere' run smallest.ini --report nowhere/page.html

# Shards merge, and what is missing, repeated, mixed or damaged is named.
for shard in 0 3; do
    expect 0 fuzz smallest.ini --seed 1 --runs 10 --jobs 1 --shard "$shard/5" --out "shard$shard"
done
runs=$(jq -s 'map(.runs) | add' shard?/campaign*.json)
expect 2 report shard0 shard3 shard0 --json
json ".runs == $runs and .shards == 2"
has report.html 'Missing shards: 1-2, 4 (of 5'
has report.html 'is counted once'
sed -i 's/"build": *"[^"]*"/"build": "another"/' shard3/campaign*.json
head -c 100 shard0/campaign-0-of-5.json >shard3/campaign-1-of-5.json
echo hello >shard0/notes.txt
expect 2 report shard0 shard3 --out merged.html
for file in out merged.html; do
    has "$file" 'Mixed builds: '
    has "$file" 'Skipped: shard3/campaign-1-of-5.json'
    has "$file" 'Skipped: shard0/notes.txt'
done
mkdir empty
refused 'no campaign' report empty
refused 'absent' report absent

program=$broken expect 1 fuzz "$here/overlap.ini" --seed 1 --runs 1 --jobs 1 --out found
expect 1 report found --json
json '.verdict == "finding" and (.groups[0].files | length) > 0'
has report.html "ferry run $(jq -r '.groups[0].files[0]' out) --report"
