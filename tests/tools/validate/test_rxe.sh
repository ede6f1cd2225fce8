#!/usr/bin/env bash
# On soft-RoCE. Every check runs, but briefly; test_scenarios.sh has the scenarios at full length.
set -euo pipefail
# shellcheck source=tests/cli/expect.sh
source "$(dirname "$0")/../../cli/expect.sh"

"$program" validate --fabric verbs --json --set workload.rounds=4 --set faults.rank_crashes=0 \
    --set faults.proxy_crashes=0 >out 2>err || fail "ferry validate exited $?"
json '.verdict == "pass" and .emulated and .nodes[0].fabric.kind == "soft-RoCE"'
json '[.checks[].part] | unique == ["conformance", "findings", "nodes", "pairs", "scenarios"]'

expect 3 validate smallest.ini
has out 'it has no real adapter'
expect 0 validate smallest.ini --bus shim --set workload.rounds=1
has out 'verbs, chosen because an adapter is there'
