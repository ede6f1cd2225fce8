#!/usr/bin/env bash
# One machine: arguments, the reports, ranks as programs, a running ferryd, and the soak.
set -euo pipefail
# shellcheck source=tests/tools/validate/nodes.sh
source "$(dirname "$0")/nodes.sh"

refused 'real fabrics' validate --fabric sim
refused "'pears' is not" validate --only pairs,pears
refused 'needs --soak' validate --only soak
refused 'not HOST:PORT' validate --address 127.0.0.1:70000
refused 'not both' validate --address 127.0.0.1:7 --meet .
refused 'not a node' validate --node 4/4
refused 'needs the pairs' validate pair.ini --max-latency 1us
refused 'would overwrite' validate pair.ini --report pair.ini
refused 'absent.ini' validate pair.ini absent.ini

expect 3 validate pair.ini --provider absent
has out 'unavailable: doctor on node 0'
expect 3 validate pair.ini --set faults.card_losses=1
has out 'faults.card_losses cannot be injected'

cp pair.ini '<b>&.ini'
expect 1 validate '<b>&.ini' --only pairs --pair-time 10ms --max-latency 1ns --json \
    --junit report.xml --report report.html
json '.emulated and .fabric == "ofi" and .nodes[0].bus.name == "shim" and
      [.checks[].verdict] == ["pass", "pass", "finding"] and .checks[1].run.ops.completed == 20 and
      (.pairs[0] | .slow and .past_limit and .bytes_per_s > 0)'
[[ $(xmllint --xpath 'count(//testcase[failure])' report.xml) == 1 ]] || fail "JUnit has no failure"
has report.html '<table id=matrix>'
has report.html '&lt;b&gt;&amp;.ini'

# Of a far, a near and a host rank, the first two are on cards.
mixed=(pair.ini --set cluster.hosts=1 --set cluster.ranks_per_host=3 --set cluster.role=mixed)
expect 0 validate "${mixed[@]}" --rank-command "echo {rank}:{card} >>started; '$bin/ferry-rank'"
[[ $(sort started | xargs) == '0:0 1:1' ]] || fail "the ranks on cards were $(xargs <started)"
expect 0 validate pair.ini --only pairs --pair-time 10ms \
    --rank-command "echo noise; '$bin/ferry-rank' --join {join} <&-" --json
json '.pairs[0].bytes_per_s > 0'
expect 3 validate pair.ini --rank-command 'exit 9'
has out 'ended with status 9'

expect 0 validate --only soak --soak 1ms --seed 1 --json
json '.soak.runs == 1 and .soak.ops > 0'

export FERRY_SCIF_DIR=$scratch/machine
expect 3 validate pair.ini --use-ferryd --set attach_timeout=100ms
"$bin/ferryd" -P 2>ferryd.log &
pids+=($!)
expect 0 validate pair.ini crashes.ini --use-ferryd --set faults.link_breaks=0 \
    --set faults.proxy_crashes=0 --set faults.rank_crashes=0 --set workload.rounds=2
has out 'the running ferryd'
expect 0 stat counters --json
json 'add > 0'
