#!/usr/bin/env bash
# What `ferry run` leaves on a machine, and what it refuses.
set -euo pipefail
# shellcheck source=tests/cli/expect.sh
source "$(dirname "$0")/../../cli/expect.sh"
tcp=(--fabric ofi --provider tcp)

# within SECONDS COMMAND...
within() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "never happened: ${*:2}"
        sleep 0.05
    done
}

has_ten_children() {
    read -ra children <"/proc/$1/task/$1/children" || true
    ((${#children[@]} == 10))
}

is_dead() {
    [[ ! -e /proc/$1 ]] || grep -qs '^State:.Z' "/proc/$1/status"
}

expect 3 run alltoall.ini "${tcp[@]}" --set faults.card_losses=1
has err "faults.card_losses cannot be injected"
expect 3 run alltoall.ini --fabric ofi --provider none-such
has err "none-such"
expect 3 run alltoall.ini --fabric verbs --device none-such
[[ -e /dev/mic/scif || -e /dev/scif ]] || expect 3 run alltoall.ini "${tcp[@]}" --bus scif

# A second run, with the same seed, passes beside the first. Killing that leaves nothing.
mkdir empty
TMPDIR=$PWD/empty "$program" run alltoall.ini "${tcp[@]}" --set workload.rounds=1000000 >first 2>&1 &
first=$!
trap 'kill -KILL "$first" 2>/dev/null || true; rm -rf "$scratch"' EXIT
children=()
within 60 has_ten_children "$first"
expect 0 run alltoall.ini "${tcp[@]}" --set workload.rounds=5
kill -STOP "${children[9]}"
kill -KILL "$first"
wait "$first" 2>/dev/null && fail "the first run ended by itself"
trap 'rm -rf "$scratch"' EXIT
for child in "${children[@]}"; do
    within 20 is_dead "$child"
done
[[ ! -s first && -z $(ls -A empty) ]] || fail "the first run said or left something: $(cat first)"
