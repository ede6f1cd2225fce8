#!/bin/bash
# usage: test_real.sh MUTANT SOUND RUNS FLAG...
# On a real fabric: the fuzzer catches align-crosses-tail, whose programs and shrunk finding are in
# the directory MUTANT; the finding fails RUNS times of RUNS; and it passes with the program SOUND.
set -euo pipefail
mutant=$1/bin/ferry finding=$1/finding.ini sound=$2 runs=$3
shift 3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# check STATUS JQ_CONDITION COMMAND...
check() {
    local status=0
    "${@:3}" --json >"$scratch/out" || status=$?
    [[ $status == "$1" && $(jq "$2" "$scratch/out") == true ]] && return
    echo "FAILED: ${*:3} exited $status, or does not satisfy $2"
    cat "$scratch/out" "$finding"
    exit 1
}

for ((run = 0; run < runs; run++)); do
    check 1 '.finding.kind == "overlap"' "$mutant" run "$finding" "$@"
done
echo "The mutant failed $runs replays of $runs, in $SECONDS s."
check 0 '.order.reached' "$sound" run "$finding" "$@"
echo "The sound core passed: $(jq -r .order.note "$scratch/out")."
check 1 'any(.findings[]; .kind == "overlap")' \
    "$mutant" fuzz --seed 1 --runs 30 --until overlap --out "$scratch/campaign" "$@"
jq -r '.findings[0] | "Fuzzing caught it in run \(.run), and kept \(.ops) operations."' "$scratch/out"
