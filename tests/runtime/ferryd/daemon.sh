# shellcheck shell=bash
# For tests that start ferryd: on libfabric over loopback, on an emulated machine of their own.

# shellcheck source=tests/cli/expect.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../cli/expect.sh"
ferry=$program
ferryd=$(dirname "$ferry")/ferryd
export FERRY_SCIF_DIR=$scratch/machine FERRY_BUS=shim FERRY_FABRIC=ofi FERRY_PROVIDER=tcp
export FERRY_BIND_ADDRESS=127.0.0.1 FERRY_POOL_SIZE=1M FERRY_JOB_KEY=42
daemon=
trap '[[ -z $daemon ]] || kill -KILL "$daemon" || true; rm -rf "$scratch"' EXIT

# with PROGRAM FUNCTION ARGUMENT...: makes `expect` and `refused` run another program.
with() {
    program=$1 "${@:2}"
}

eventually() {
    local deadline=$((SECONDS + 20))
    until "$@" >out 2>err; do
        ((SECONDS < deadline)) || fail "waited in vain for: $*"
        sleep 0.02
    done
}

# start ARGUMENT...: in the foreground, with its standard error in `log`.
start() {
    "$ferryd" -P "$@" 2>log &
    daemon=$!
    eventually "$ferry" stat proxy.pid
}

# ends_with STATUS
ends_with() {
    local status=0
    wait "$daemon" 2>/dev/null || status=$?
    daemon=
    ((status == $1)) || fail "ferryd exited $status, not $1: $(cat log)"
}
