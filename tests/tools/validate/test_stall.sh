#!/usr/bin/env bash
# A stall is explained from both ends, and --hold keeps its processes.
set -euo pipefail
# shellcheck source=tests/tools/validate/nodes.sh
source "$(dirname "$0")/nodes.sh"

has_report() {
    jq -e .verdict out.0 >/dev/null 2>&1 && [[ -s out.0 ]]
}

# The target posts its receives far too late.
late=(pair.ini --set workload.op=send --set workload.late_receives=1 --set workload.late_by=1m
    --patience 3s)
explained='.checks[-1] | .run.finding.kind == "stall" and
           (.detail | test("The oldest operation is a send from rank 0 to rank 1.*\n.*receive"))'

start 0 2 "${late[@]}" --hold
start 1 2 "${late[@]}" --hold
eventually has_report
cp out.0 out
json "$explained"
json '.checks[-1].detail | test("node 1 .* ran proxy 1 and rank 1") and
      test("source  proxy 0: .*\n    target  proxy 1: ")'
json '.held | length == 4'
held=$(jq '.held[].pid' out)
for pid in $held; do
    eventually is_stopped "$pid"
done
kill -TERM "${pids[0]}"
ends 1 1
ends 0 1
for pid in $held; do
    eventually is_gone "$pid"
done

export FERRY_SCIF_DIR=$scratch/machine
"$bin/ferryd" -P 2>ferryd.log &
pids+=($!)
expect 1 validate "${late[@]}" --use-ferryd --json
json "$explained"
json '(.checks[-1].detail | test("target  the ferryd of node 0")) and .ferryd_states[0].state.pools != []'
