#!/usr/bin/env bash
# ferry's own programs under `ferry exec`. After the usual two arguments: a profile, and what
# `ferry validate` is to run through two ferryds.
set -euo pipefail

# node I ARGUMENT...: a host with an adapter, a bus and a ferryd of its own.
node() {
    export FERRY_SCIF_DIR=$PWD/machine$1 FERRY_BUS=shim FERRY_FABRIC=verbs FERRY_DEVICE=sim$1
    "$bin/ferryd" -P 2>"ferryd$1.log" &
    local status=0
    "$bin/ferry" validate --use-ferryd --node "$1/2" --meet . --deadline 100s "${@:2}" || status=$?
    kill $! && wait $! && return $status
}

if [[ $1 == --inside ]]; then
    bin=$2
    node 1 "${@:3}" >/dev/null &
    (node 0 "${@:3}") && wait $!
    exit
fi

self=$(readlink -f "$0")
# shellcheck source=tests/cli/expect.sh
source "$(dirname "$0")/../../cli/expect.sh"

expect 0 exec --profile "$3" -- "$program" doctor
has out "sim0: simulated by ferry exec, profile $3"

"$program" exec --profile "$3" --adapters 2 --all-leaks --timeout 900s --out result -- \
    "$self" --inside "$(dirname "$program")" "${@:4}" >out 2>err || fail "two ferryds failed"
has out 'emulation only'
has out 'verbs sim1 (a simulated adapter)'
has out 'the running ferryd'
[[ $(jq .posted result) -gt 100 ]] || fail "nothing crossed the adapters"
grep -E '^  (pass|skipped) |^pass' out
