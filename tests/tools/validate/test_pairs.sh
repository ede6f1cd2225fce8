#!/usr/bin/env bash
# Speed between nodes: each card of each pair, a card that fails, and ferry bench.
set -euo pipefail
# shellcheck source=tests/tools/validate/nodes.sh
source "$(dirname "$0")/nodes.sh"

quick=(--only pairs --pair-time 4ms --pair-size 4K --set pool_size=1M)

: "every card of three nodes is measured, and what is past a limit is measured again"
for node in 0 1 2; do
    start "$node" 3 "${quick[@]}" --max-latency 1ns \
        --rank-command "echo $node:{card} >>started; exec '$bin/ferry-rank'"
done
ends 2 1
ends 1 1
ends 0 1
[[ $(sort started | uniq -c | xargs) == '4 0:0 4 0:1 4 1:0 4 1:1 4 2:0 4 2:1' ]] ||
    fail "the ranks were on $(xargs <started)"
json '.pair_rounds == 6 and (.pairs | length == 12 and all(.measured_again and .past_limit))'

: "a card that fails spoils no other pair of its round, and is soon left out"
for node in 0 1 2; do
    start "$node" 4 "${quick[@]}" --cards 1 --rank-command "exec '$bin/ferry-rank'"
done
start 3 4 "${quick[@]}" --cards 1 --rank-command 'kill -KILL $$'
for node in 3 2 1 0; do
    ends "$node" 1
done
json '[.pairs[] | [.from, .to]] | sort == [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]]'
json '[.checks[] | select(.verdict == "finding" and (.nodes | length) == 2).nodes] == [[0, 3], [1, 3]]'
json '.checks[-1].detail | test("node 3 .* card 0 failed with 2 peers in a row")'

# bench NODE ARGUMENT...
bench() {
    "$program" bench --provider tcp --node "$1/2" --meet meeting \
        --set bind_address="127.0.0.$(($1 + 1))" "${@:2}" >"out.$1" 2>"err.$1" &
    pids[$1]=$!
}

: "ferry bench, from node 0 to node 1"
bench 1
bench 0 --route far-near --size 4K -n 20 --json
ends 1 0
[[ ! -s out ]] || fail "node 1 printed a table"
ends 0 0
json '(.nodes | length) == 2 and [.tables[].rows[].iterations] == [20, 20]'

: "the target really is on node 1, and its death is named"
bench 1
bench 0 bandwidth --size 4K --time 1h
eventually has_children "${pids[1]}" 1
has_target() {
    local half
    half=$(children "${pids[1]}" | xargs)
    [[ $half == +([0-9]) ]] && has_children "$half" 2
}
eventually has_target
kill -KILL "${pids[1]}"
ends 0 1
has err 'node 1 ('

refused 'two nodes, not 1' bench --provider tcp --meet meeting
refused 'need a real fabric' bench --node 0/2
