# shellcheck shell=bash
# For tests of the command line, which are given the program and the directory of scenarios.
# Sourcing this moves to a scratch directory that has a copy of each scenario.

program=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp "$2"/* "$scratch"
cd "$scratch" || exit 2

fail() {
    echo "FAILED at line ${BASH_LINENO[-2]}: $1" >&2
    jq -c '.checks[]? | select(.verdict == "finding") | del(.run)' out >&2 2>/dev/null || true
    tail -n 40 out err >&2
    exit 1
}

# expect STATUS ARGUMENT...: runs ferry, leaving its two streams in `out` and `err`.
expect() {
    local expected=$1 status=0
    shift
    timeout 100 "$program" "$@" >out 2>err || status=$?
    ((status == expected)) || fail "ferry $* exited $status, not $expected"
}

has() {
    grep -qF -- "$2" "$1" || fail "no '$2' in $1"
}

# refused CAUSE ARGUMENT...
refused() {
    expect 2 "${@:2}"
    has err "$1"
    [[ ! -s out ]] || fail "an error wrote to standard output"
}

json() {
    [[ $(jq "$1" out) == true ]] || fail "the JSON does not satisfy $1"
}
