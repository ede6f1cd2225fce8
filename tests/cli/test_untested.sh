#!/usr/bin/env bash
# A run, a campaign or a report gets what it asked for, or is no pass.
set -euo pipefail
# shellcheck source=tests/cli/expect.sh
source "$(dirname -- "$0")/expect.sh"
unset "${!SLURM_@}"

# untested STATUS REASON ARGUMENT...
untested() {
    expect "$1" "${@:3}" --json
    json '.verdict == "untested"'
    has out "$2"
}

cat >plain.ini <<'END'
[cluster]
ranks_per_host = 2
[proxy]
pool_size = 64K
END
order=$'[order]\nlate.fetch.op3.0 = 40us'
listed=$'[schedule]\npolicy = listed'
crash=$'[faults]\nrank_crashes = 1'
finding=$'[finding]\nkind = leak'
make() {
    printf '%s\n' "${@:2}" | cat plain.ini - >"$1"
}

: "[faults] and [order] both apply, unless the policy says otherwise"
make both.ini "$order" "$crash"
expect 0 run both.ini --json
json '.ops.failed > 0 and .order.reached'
expect 0 run both.ini --set schedule.policy=bursts --json
json '.order.reached'
make off.ini "$order" "$crash" "$listed"
untested 2 'switches faults.rank_crashes off' run off.ini
untested 2 'switches faults.rank_crashes off' fuzz off.ini --runs 2

: "a finding's [faults] are only a record, but --set adds to it"
make found.ini "$order" "$crash" "$listed" "$finding"
expect 0 run found.ini --json
json '.ops.failed == 0 and .order.reached'
expect 0 run found.ini --set faults.rank_crashes=1 --json
json '.ops.failed > 0'

: "an entry that matches nothing, and a fault that finds no operation"
untested 2 'late.fetch.op3.9 matched nothing' run plain.ini --set order.late.fetch.op3.9=1us
untested 2 'crash.rank1.op999 matched nothing' run plain.ini --set order.crash.rank1.op999=1us
untested 3 '0 of 1 entries' run found.ini --set cluster.role=host
expect 0 run found.ini --set order.late.fetch.op3.9=1us

: "no operation, in every output"
make empty.ini '[operations]'
untested 2 'no operation was posted' run empty.ini --junit run.xml --report run.html --trace trace
[[ $(xmllint --xpath 'string(//failure/@type)' run.xml) == untested ]] || fail "JUnit has a pass"
has run.html 'class=bad>Untested: no operation was posted'
has trace '"untested"'
untested 2 'no operation was posted' run plain.ini --set cluster.ranks_per_host=1 \
    --set order.crash.rank1.start=0
untested 2 'no operation was posted' fuzz empty.ini --runs 2 --out hollow
untested 2 'a shard tested nothing' report hollow

: "a fault that the cluster or the workload has no place for"
for key in proxy_crashes card_losses garbage_ranks; do
    untested 2 "faults.$key is 1, and none" run plain.ini --set cluster.role=host --set "faults.$key=1"
done
untested 2 'faults.link_breaks is 1' run plain.ini --set cluster.hosts=1 --set faults.link_breaks=1
untested 2 'faults.short_receives is 1' run plain.ini --set faults.short_receives=1

: "a fault that misses by chance is aimed again, and the saved run repeats"
aimed=0
for seed in {1..12}; do
    expect 0 run plain.ini --set faults.link_breaks=1 --seed "$seed" --save "$seed.ini" --json
    grep -q '^link_break\.' "$seed.ini" || continue
    aimed=$((aimed + 1)) digest=$(jq .digest out)
    json '.ops.failed > 0'
    expect 0 run "$seed.ini" --json
    json ".digest == $digest"
done
((aimed > 0)) || fail "no seed missed, so aiming was not tried"

: "campaigns"
for shard in 0 1; do
    expect 0 fuzz plain.ini --seed 1 --runs 2 --shard "$shard/2" --out "shard$shard" --json
    json '.verdict == "pass"'
done
# As version 1 wrote it.
jq 'del(.untested)' shard1/campaign-1-of-2.json >record
cp record shard1/campaign-1-of-2.json
echo hello >shard0/notes.json
expect 0 report shard0 shard1
untested 2 'shards are missing' report shard0
has report.html 'class=bad>Untested, since shards are missing'
mkdir none
untested 2 'holds no campaign' report shard0 shard1 none
head -c 100 record >shard0/campaign.json
untested 2 'cannot be read' report shard0 shard1
rm shard0/campaign.json
sed '1s/{/{"groups": [],/' record >shard1/campaign-1-of-2.json
refused 'duplicate object key' report shard1
has err "no campaign's record can be read"
jq '.ops = 0' record >shard1/campaign-1-of-2.json
untested 2 'no operation was posted' report shard0 shard1
jq '.build = "another"' record >shard1/campaign-1-of-2.json
untested 2 'mixed builds' report shard0 shard1

"$program" fuzz plain.ini --time 90s --out cut --json >out 2>err &
until [[ -e cut/campaign.json ]]; do
    kill -0 $! || fail "the campaign ended"
    sleep 0.02
done
kill -TERM $!
status=0
wait $! || status=$?
((status == 3)) || fail "an interrupted campaign exited $status"
json '.verdict == "untested"'
untested 2 'unfinished' report cut
