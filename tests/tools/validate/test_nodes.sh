#!/usr/bin/env bash
# Nodes that are missing, die or fall silent are named.
set -euo pipefail
# shellcheck source=tests/tools/validate/nodes.sh
source "$(dirname "$0")/nodes.sh"

# Node 1 comes first, and finds the file of a job that is over.
mkdir meeting
echo 'ferry-validate 1 0000000000000001 nothing' >"meeting/.ferry-validate-$EUID-0-0"
start 1 2 pair.ini
start 0 2 pair.ini
ends 1 0
[[ ! -s out ]] || fail "a second report"
ends 0 0
json '.checks[-1].nodes == [0, 1]'
[[ -z $(ls -A meeting) ]] || fail "the meeting left a file"

start 0 3 --deadline 3s
start 1 3
start 2 4
ends 2 2
has err 'it expects 4 nodes'
ends 1 1
ends 0 1
json '[.nodes[].state] == ["ok", "ok", "missing"] and (.summary | test("node 2 was turned away"))'

start 1 2 --deadline 1s
ends 1 1
json '.nodes[0].state == "missing"'

# strike SIGNAL NODE REPORTER ARGUMENT...: while node 1 has a proxy and a rank at work.
strike() {
    local node workers
    for node in 0 1 2 3; do
        start "$node" 4 endless.ini "${@:4}"
    done
    eventually has_children "${pids[1]}" 2
    workers=$(children "${pids[1]}")
    kill "-$1" "${pids[$2]}"
    for node in 0 1 2 3; do
        ((node == $2 || node == $3)) || ends "$node" 1
    done
    ends "$3" 1
    json ".verdict == \"finding\" and [.nodes[] | select(.state == \"lost\").node] == [$2] and
          (.summary | startswith(\"node $2 \"))"
    kill -KILL "${pids[$2]}" 2>/dev/null || true
    wait "${pids[$2]}" 2>/dev/null || true
    for node in $workers; do
        eventually is_gone "$node"
    done
}

strike KILL 1 0
strike KILL 0 1
strike STOP 3 0 --deadline 4s
has out 'has not answered for 4s'
