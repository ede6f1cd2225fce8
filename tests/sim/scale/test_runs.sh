#!/usr/bin/env bash
# usage: test_runs.sh FERRY SCENARIOS sim|tcp|rxe
# Whole cards of ranks, at the default settings.
set -euo pipefail
here=$(cd -- "$(dirname -- "$0")" && pwd)
# shellcheck source=tests/cli/expect.sh
source "$here/../../cli/expect.sh"

# completes OPERATIONS ARGUMENT...
completes() {
    expect 0 run "${@:2}" --json
    json ".verdict == \"pass\" and .ops == {posted: $1, completed: $1, failed: 0}"
}

case $3 in
sim)
    completes 14280 two-cards.ini
    completes 14280 two-cards.ini --set cluster.role=mixed \
        --set workload.op=write,write_imm,send,read,atomic,message
    completes 3782 "$here/sixty-two.ini"
    completes 511 "$here/incast-512.ini"
    completes 57360 cluster.ini --set cluster.hosts=2
    ;;
tcp) completes 14280 two-cards.ini --fabric ofi --provider tcp ;;
rxe) completes 992 two-cards.ini --fabric verbs --set cluster.ranks_per_host=16 ;;
*) fail "no such backend: $3" ;;
esac
