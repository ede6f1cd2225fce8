#!/usr/bin/env bash
# The shipped scenarios as real processes. Arguments after the usual two choose the fabric.
set -euo pipefail
# shellcheck source=tests/cli/expect.sh
source "$(dirname "$0")/../../cli/expect.sh"
shift 2
fabric=("$@")

passes() {
    expect 0 run "${@:2}" "${fabric[@]}" --json
    json ".verdict == \"pass\" and .bus == \"shim\" and .fabric != \"sim\" and
          .ops.posted == .ops.completed + .ops.failed and $1"
}

passes '.ops.completed == 2800 and .counters.pool_wraps > 0 and .counters.pool_waits > 0' alltoall.ini
passes '.ops.completed == 600' smallest.ini --set cluster.role=mixed \
    --set workload.op=write,write_imm,send,read,atomic,message
passes '.ops.completed == 600' incast.ini
passes '.ops.failed > 0 and .ops.completed > 200' calls.ini --seed 2
passes '.ops.failed > 0 and .ops.completed > 1000' crashes.ini
