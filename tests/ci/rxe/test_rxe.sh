#!/usr/bin/env bash
# Checks what ci/rxe promises. Its guests run side by side, which is one of the promises.
# shellcheck disable=SC2016  # Single quotes hold scripts for the guest.
set -euo pipefail

rxe=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if compgen -G '/sys/class/infiniband/*/parent' >/dev/null; then
    echo "skipped: this machine has an rxe device, so ci/rxe starts no guest"
    exit 77
fi

expect() {
    [[ $2 == "$3" ]] || { printf 'FAIL %s: got %q, not %q\n' "$1" "$2" "$3" && exit 1; }
}

# Runs ci/rxe in a directory of its own, and leaves out, err and status in $work.
record() {
    local name=$1 status=0
    shift
    mkdir -p "$work/$name, it's here"
    (cd "$work/$name, it's here" && "$rxe" "$@") >"$work/$name.out" 2>"$work/$name.err" || status=$?
    echo "$status" >"$work/$name.status"
}

awkward=$'a "b" \'c\' $(d) `e` \\ * ,\n\xff='
mkdir "$work/shared"
record_ordinary() {
    echo input | AWKWARD=$awkward record ordinary --share "$work/shared" bash -c '
        printf "%s|" "$1" "$2" "$AWKWARD" "$(cat)" "$(ls /sys/class/infiniband)" >/dev/stdout
        echo complaint >&2
        echo kept >file
        echo shared >"$3/shared/file"
        echo scratch >"$3/scratch"
        sleep 1000 &
        "$0" sh -c "exit 42"' "$rxe" "$awkward" "" "$work"
}

# A slow guest can reach a short limit before its command has begun, and then gets a longer one.
record_late() {
    local limit
    for limit in 2 8 32 128; do
        record late --timeout "$limit" sh -c 'echo early; : >spoken; sleep 1000'
        [[ ! -e "$work/late, it's here/spoken" ]] || break
    done
}

# No process may hold the guest's files once ci/rxe has been killed.
kill_outright() {
    local script line
    mkdir "$work/killed"
    mkfifo "$work/killed.out"
    TMPDIR=$work/killed "$rxe" sh -c 'echo up; sleep 1000' >"$work/killed.out" &
    script=$!
    read -r -t 200 line <"$work/killed.out"
    expect "output before the end" "$line" up
    grep -qs "$work/killed/" /proc/[0-9]*/cmdline
    kill -KILL "$script"
    wait "$script" 2>/dev/null || true
    SECONDS=0
    while grep -qs "$work/kille[d]/" /proc/[0-9]*/cmdline; do
        ((SECONDS < 20)) || expect "processes after SIGKILL" some none
    done
}

"$rxe" --prepare
record_ordinary &
record_late </dev/null
wait
record panic sh -c 'echo c >/proc/sysrq-trigger' </dev/null &
kill_outright </dev/null
wait
record usage --timeout soon true

expect "output" "$(<"$work/ordinary.out")" "$awkward||$awkward|input|rxe0|"
expect "errors" "$(<"$work/ordinary.err")" complaint
expect "status" "$(<"$work/ordinary.status")" 42
expect "file in the current directory" "$(<"$work/ordinary, it's here/file")" kept
expect "file in a share" "$(<"$work/shared/file")" shared
expect "file in scratch space" "$(compgen -G "$work/scratch")" ""
expect "status after the time limit" "$(<"$work/late.status")" 124
expect "output before the time limit" "$(<"$work/late.out")" early
expect "status after a panic" "$(<"$work/panic.status")" 3
expect "kernel log" "$(grep -c 'Kernel panic' "$work/panic.err")" 1
expect "status of bad usage" "$(<"$work/usage.status")" 2
