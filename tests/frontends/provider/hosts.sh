# shellcheck shell=bash disable=SC2154,SC2034
# Two emulated hosts with a ferryd each, for MPI jobs. The caller sets `bin`, a build's bin/, and
# `scratch`, and chooses the fabric in the environment.

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_oob_tcp_if_include=lo
export PMIX_MCA_ptl_tcp_if_include=lo FI_TCP_IFACE=lo FERRY_BUS=shim
proxies=()

# on_host a|b COMMAND...
on_host() {
    FERRY_SCIF_DIR=$scratch/$1 "${@:2}"
}

# start_hosts [FERRYD'S OPTION...]
start_hosts() {
    local host deadline=$((SECONDS + 60))
    for host in a b; do
        FERRY_SCIF_DIR=$scratch/$host "${FERRYD:-$bin/ferryd}" -P "$@" 2>"$scratch/$host.log" &
        proxies+=($!)
    done
    until on_host a "$bin/ferry" stat proxy.pid && on_host b "$bin/ferry" stat proxy.pid; do
        ((SECONDS < deadline)) || return 1
        sleep 0.05
    done &>/dev/null
}

# Fails unless both end well, with nothing still held.
stop_hosts() {
    local proxy status=0
    for proxy in "${proxies[@]}"; do
        kill "$proxy" 2>/dev/null || true
        wait "$proxy" || status=1
    done
    proxies=()
    ! grep -s 'still held' "$scratch"/[ab].log && return $status
}

# lay_out RANKS_PER_HOST PROGRAM...: sets `layout` to a launcher's arguments for both hosts' cards.
lay_out() {
    layout=(-n "$1" env FERRY_SCIF_NODE=1 "FERRY_SCIF_DIR=$scratch/a" "${@:2}" :
        -n "$1" env FERRY_SCIF_NODE=1 "FERRY_SCIF_DIR=$scratch/b" "${@:2}")
}
