# shellcheck shell=bash
# For tests that start nodes of their own, all on loopback.
# shellcheck source=tests/cli/expect.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../cli/expect.sh"

unset "${!SLURM_@}" "${!OMPI_@}" "${!PMI_@}"
export FERRY_PROVIDER=tcp FERRY_BUS=shim
# shellcheck disable=SC2034
bin=$(dirname "$program")
pids=()
touch out err
trap 'kill -KILL "${pids[@]}" 2>/dev/null || true; rm -rf "$scratch"' EXIT

cat >pair.ini <<'END'
[cluster]
hosts = 2
ranks_per_host = 1
[workload]
pattern = pair
op = write
size = 4K
rounds = 20
END
sed 's/rounds = 20/rounds = 100000000/' pair.ini >endless.ini

# start NODE SIZE ARGUMENT...: leaves its streams in out.NODE and err.NODE.
start() {
    "$program" validate --node "$1/$2" --meet meeting --set bind_address=127.0.0.1 --json "${@:3}" \
        >"out.$1" 2>"err.$1" &
    pids[$1]=$!
}

# ends NODE STATUS: and makes its streams `out` and `err`.
ends() {
    local status=0
    wait "${pids[$1]}" || status=$?
    unset "pids[$1]"
    cp "out.$1" out
    cp "err.$1" err
    ((status == $2)) || fail "node $1 exited $status, not $2"
}

eventually() {
    local end=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < end)) || fail "waited in vain for: $*"
        sleep 0.05
    done
}

children() {
    cat /proc/"$1"/task/*/children 2>/dev/null
}

# has_children PID COUNT
has_children() {
    (($(children "$1" | wc -w) >= $2))
}

state_of() {
    awk '$1 == "State:" { print $2 }' "/proc/$1/status" 2>/dev/null
}

is_stopped() {
    [[ $(state_of "$1") == T ]]
}

is_gone() {
    [[ $(state_of "$1") != [RSDT] ]]
}
