#!/usr/bin/env bash
# MPI jobs through two ferryds: test_jobs.sh BIN ROLE CASE...
#
# The MPI is the one whose mpirun is on PATH. MPICC builds for it. FERRY_FABRIC and the like choose the
# fabric, by default tcp on loopback. PAUSE is how many seconds a rank computes, and PATIENCE how many a
# job may take. FERRYD names another ferryd.
set -euo pipefail

here=$(dirname -- "$(readlink -f -- "$0")")
bin=$(readlink -f -- "$1")
export FERRY_ROLE=$2
shift 2
if ! command -v mpirun >/dev/null || ! command -v "${MPICC:=mpicc}" >/dev/null; then
    echo "skipped: no MPI with its compiler is installed"
    exit 77
fi
scratch=$(mktemp -d)
cd "$scratch"
# shellcheck source=tests/frontends/provider/hosts.sh
source "$here/hosts.sh"
trap 'stop_hosts || true; rm -rf "$scratch"' EXIT
[[ -v FERRY_FABRIC ]] ||
    export FERRY_FABRIC=ofi FERRY_PROVIDER=tcp FERRY_BIND_ADDRESS=${FERRY_BIND_ADDRESS:-127.0.0.1}
export FERRY_SPIN=0 HOME=$scratch
patience=${PATIENCE:-300}

fail() {
    echo "FAILED: $current, as $FERRY_ROLE: $1" >&2
    tail -n 25 out ./*.log >&2
    exit 1
}

has() {
    grep -qE -- "$1" "${2:-out}" || fail "no '$1' in ${2:-out}"
}

built() {
    [[ -x $1 ]] || "$MPICC" -O1 "$2" -o "$1" -ldl
}

# ends_with STATUS|failure COMMAND...
ends_with() {
    local status=0
    timeout -k 10 "$patience" "${@:2}" >out 2>&1 </dev/null || status=$?
    ((status != 124)) || fail "the job hung"
    [[ $status == "$1" || ($1 == failure && $status != 0) ]] || fail "the status is $status, not $1"
}

# job STATUS RANKS_PER_HOST PROGRAM...
job() {
    lay_out "${@:2}"
    ends_with "$1" "$bin/ferry" mpirun "${layout[@]}"
}

stat_of() {
    on_host "$1" "$bin/ferry" stat "$2"
}

# A host rank has its own core, so there the program itself, or the lack of any other way, must tell.
went_through_both() {
    [[ $FERRY_ROLE != host ]] || return 0
    local a b
    a=$(stat_of a bytes_delivered) b=$(stat_of b bytes_delivered)
    ((a >= $1 && b >= $1)) || fail "the ferryds delivered only $a and $b bytes"
    echo "  ferry stat: $a and $b bytes"
}

is_empty() {
    on_host "$1" "$bin/ferry" stat --json |
        jq -e '[.ranks, .connections, .pools, .links] | map(length) | add == 0' >/dev/null
}

nothing_is_left() {
    local deadline=$((SECONDS + 60))
    until is_empty a && is_empty b; do
        ((SECONDS < deadline)) || fail "ferryd still has: $(stat_of a ranks) $(stat_of b connections)"
        sleep 0.1
    done
}

check() {
    built mpi-check "$here/../../../tools/mpirun/mpi-check.c"
    job 0 "$1" ./mpi-check --through-ferry "${@:2}"
    has 'all right'
}

case_check() {
    check 2
    went_through_both 50000000
}

case_quick() {
    check 1 unexpected remapped alltoall one-sided
    went_through_both 5000000
}

# With one receive and one operation at a time, everything waits in the provider.
case_smallest() {
    stop_hosts
    local -x FERRY_QUEUE_DEPTH=1 FERRY_INLINE_SIZE=0 FERRY_RING_ENTRIES=2 FERRY_REGISTRATION_CACHE=0
    start_hosts --check --set inject_post_fail=20% --set pool_size=16K --set segment_size=4K
    check 2 unexpected alltoall one-sided
    (($(stat_of a marks.dma_refused) > 0)) || [[ $FERRY_ROLE == host ]] || fail "no post was refused"
}

start_with_four_segments() {
    stop_hosts
    start_hosts --check --set inject_delay=10% --set pool_size=32K --set segment_size=8K
}

case_crowd() {
    start_with_four_segments
    check 16 alltoall
    went_through_both 10000000
    (($(stat_of a pool_waits) > 0)) || fail "the pool was never full"
}

# The same job must fail if FERRYD has the ring bug of 2014. It may also crash or hang, since the bytes
# that are overwritten can be MPI's own.
case_ring_bug() {
    start_with_four_segments
    built mpi-check "$here/../../../tools/mpirun/mpi-check.c"
    lay_out 16 ./mpi-check --rounds 12 alltoall
    timeout -k 10 "$patience" "$bin/ferry" mpirun "${layout[@]}" >out 2>&1 </dev/null || true
    grep -hm 3 'wrong bytes' out >seen || true
    cat ./[ab].log | grep -m 1 -A 8 'found an overlap' >>seen || true
    [[ -s seen ]] || fail "the job got no wrong bytes, and ferryd --check saw nothing"
    cut -c -160 seen | sed 's/^/  /'
    stop_hosts || true
    start_hosts
}

case_netpipe() {
    job 0 1 NPopenmpi -i -u 4194304 -n 3 -o netpipe.out
    has '3145729 bytes.*Integrity check passed'
    ! grep -i 'failed' out || fail "NetPIPE found wrong bytes"
    went_through_both 20000000
}

case_hpcc() {
    sed 's/^1000 \( *Ns\)/256 \1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
    job 0 2 hpcc
    has '^Success=1' hpccoutf.txt
    has '^MPIRandomAccess_Errors=0' hpccoutf.txt
    has '^PTRANS_residual=0' hpccoutf.txt
    has ' 1 tests completed and passed residual' hpccoutf.txt
    ! grep FAILED hpccoutf.txt || fail "a test of hpcc's failed"
    went_through_both 10000000
}

case_imb() {
    job 0 2 IMB-MPI1 -npmin 4 -msglog 0:18 -iter 3
    has 'All processes entering MPI_Finalize'
    went_through_both 50000000
}

case_compute() {
    built misbehave "$here/misbehave.c"
    job 0 2 ./misbehave compute "${PAUSE:-25}"
    ! grep ferry: out || fail "a rank complained"
}

case_abort() {
    built misbehave "$here/misbehave.c"
    job 7 2 ./misbehave abort
}

case_kill() {
    built misbehave "$here/misbehave.c"
    job failure 2 ./misbehave kill
    has 'signal 9|Killed'
}

# appears WORDS FILE
appears() {
    local deadline=$((SECONDS + patience))
    until grep -qs "$1" "$2"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

# Every rank lives on, so no launcher ends this job. The MPI may see a failed receive first.
case_lose_link() {
    built misbehave "$here/misbehave.c"
    stop_hosts
    start_hosts --set stall_timeout=2s
    rm -f out
    {
        appears 'under way' out && kill -STOP "${proxies[1]}" && appears 'a link failed' a.log
        kill -CONT "${proxies[1]}"
    } &
    job failure 2 ./misbehave loop
    has 'messages to a peer were lost|error occurred in MPI_Wait'
    grep -m 1 -E 'were lost|error occurred' out
}

case_lose_ferryd() {
    built misbehave "$here/misbehave.c"
    rm -f out
    appears 'under way' out && kill -KILL "${proxies[1]}" &
    job failure 2 ./misbehave loop 2>/dev/null
    has 'ferry: rank [23]: ferryd has gone'
    stop_hosts 2>/dev/null || true
    start_hosts
}

case_no_ferryd() {
    built misbehave "$here/misbehave.c"
    FERRY_ATTACH_TIMEOUT=100ms FERRY_SCIF_PORT=2999 job failure 1 ./misbehave compute 0
    has 'ferry: rank [01]: no proxy listens on SCIF port 2999'
}

case_other_key() {
    built misbehave "$here/misbehave.c"
    job failure 1 sh -c "FERRY_JOB_KEY=\$\$ exec ./misbehave compute 0"
    has 'ferry: rank [01]: cannot connect to a peer: it has another job key'
}

# As from a site's module file: no ferry mpirun, and no key.
case_plain() {
    built mpi-check "$here/../../../tools/mpirun/mpi-check.c"
    "$bin/ferry" mpirun --dry-run | grep '^export ' >module
    lay_out 1 ./mpi-check --through-ferry alltoall
    ends_with 0 sh -c '. ./module && exec mpirun "$@"' - "${layout[@]}"
    has 'all right'
}

for current; do
    start_hosts --check || fail "ferryd did not start"
    "case_${current//-/_}"
    nothing_is_left
    stop_hosts || fail "a ferryd did not end well"
    echo "ok      $current, as $FERRY_ROLE"
done
