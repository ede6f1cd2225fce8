#!/usr/bin/env bash
# Four nodes under mpirun, on libfabric's tcp over loopback.
set -euo pipefail
# shellcheck source=tests/tools/validate/nodes.sh
source "$(dirname "$0")/nodes.sh"

if ! mpirun --version 2>/dev/null | grep -q 'Open MPI'; then
    echo "skipped: Open MPI's mpirun is not installed"
    exit 77
fi
mpirun=(mpirun --allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo -n 4)

# Every check runs, but briefly; test_scenarios.sh has the scenarios at full length.
timeout 250 "${mpirun[@]}" "$program" validate --json --pair-time 20ms --set workload.rounds=4 \
    --set faults.rank_crashes=0 --set faults.proxy_crashes=0 >out 2>err || fail "mpirun exited $?"
json '.verdict == "pass" and .launcher == "Open MPI" and [.nodes[].state] == ["ok", "ok", "ok", "ok"]'
json '[.checks[].part] | unique == ["conformance", "findings", "nodes", "pairs", "scenarios"]'
json '[.checks[] | select(.name == "alltoall.ini").nodes] == [[0, 1], [2, 3]]'
json '.pair_rounds == 6 and ([.pairs[] | [.from, .from_card, .to]] | unique | length) == 24'
json '[.pairs[] | select(.from != .to and .bytes_per_s > 0 and .latency_ns > 0)] | length == 24'

# mpirun ends the others soon after one dies, and exits with the status of that one.
# shellcheck disable=SC2016
"${mpirun[@]}" sh -c 'echo $$ >"pid.$OMPI_COMM_WORLD_RANK"; exec "$0" validate endless.ini' \
    "$program" >out 2>err &
pids+=($!)
eventually test -s pid.1
eventually has_children "$(<pid.1)" 2
kill -KILL "$(<pid.2)"
! wait $! || fail "mpirun passed"
grep -q '^finding: node 2 (.*) died' out || fail "node 2 is not named"
