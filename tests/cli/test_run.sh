#!/usr/bin/env bash
# ferry run, in the simulator.
set -euo pipefail
# shellcheck source=tests/cli/expect.sh
source "$(dirname -- "$0")/expect.sh"

small=(--set workload.rounds=2)

expect 0 run alltoall.ini --json --junit run.xml
json '.format == 1 and .verdict == "pass" and .fabric == "sim" and has("finding") == false'
json '.ops == {posted: 2800, completed: 2800, failed: 0} and .bytes > 0 and .wall_s > 0'
json '.counters | .pool_wraps > 0 and .pool_waits > 0 and .out_of_order_releases > 0'
[[ ! -s err ]] || fail "a plain run wrote to standard error"
[[ $(xmllint --xpath 'string(//testsuite/@failures)' run.xml) == 0 ]] || fail "the JUnit file is wrong"

expect 0 run alltoall.ini "${small[@]}" --seed 7 --json --save saved.ini
json '.seed == 7 and .ops.posted == 112'
digest=$(jq .digest out)
expect 0 run saved.ini --json
json ".digest == $digest"
expect 0 run saved.ini --json --seed 8
json ".digest != $digest"

# The environment changes a scenario, and not a finding.
FERRY_SEGMENT_SIZE=1K expect 0 run saved.ini --json
json ".digest != $digest"
has err 'FERRY_SEGMENT_SIZE in the environment'
printf '[finding]\nkind = leak\n' >>saved.ini
FERRY_SEGMENT_SIZE=1K FERRY_POOL_SIZE=junk FERRY_FABRIC=verbs expect 0 run saved.ini --json
json ".digest == $digest"

expect 0 run alltoall.ini "${small[@]}" --config mpxyd.conf --save saved.ini
has out 'pass: alltoall.ini'
has err 'has no effect'
has saved.ini 'pool_size = 64MiB'
has saved.ini 'max_reads = 24'

refused '--report ./page would overwrite --junit' run alltoall.ini --junit page --report ./page
refused 'would overwrite the settings' run alltoall.ini --config mpxyd.conf --save mpxyd.conf

echo '[cluster]' >defaults.ini
expect 0 run defaults.ini --json
json '.ops.completed == 20'

# The run ends when its terminal does, which is once the line has been seen.
exec {terminal}< <(exec script -qfc \
    "timeout --foreground 30 '$program' run small-writes.ini --set rounds=1000000000" /dev/null </dev/null)
long_run=$!
grep -q ' of 56000000000 operations completed' < <(stdbuf -o0 tr '\r' '\n' <&"$terminal") ||
    fail "a long run showed no progress on a terminal"
kill "$long_run"

expect 3 run alltoall.ini --fabric ofi --provider no-such-provider
