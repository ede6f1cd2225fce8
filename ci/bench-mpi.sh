# shellcheck shell=bash disable=SC2154
# The NetPIPE rows of ci/bench: Open MPI through ferry, beside the same on libfabric's tcp;ofi_rxm.

# netpipe SIZE ITERATIONS COMMAND...: prints microseconds one way at 8 bytes, and else MiB/s. The
# command is a launcher.
netpipe() {
    lay_out 1 NPopenmpi -l "$1" -u "$1" -p 0 -n "$2" -o "$scratch/netpipe"
    timeout 120 "${@:3}" "${layout[@]}" &>"$scratch/netpipe.log" </dev/null ||
        die 3 "NetPIPE failed: $(<"$scratch/netpipe.log")"
    # Its rate, in units of 2^20 bits a second, has more digits than its time.
    awk '{ print $1 == 8 ? $1 * 8 / $2 / 1.048576 : $2 / 8 }' "$scratch/netpipe"
}

# These two take ROLE SIZE ITERATIONS.
netpipe_on_ferry() {
    FERRY_ROLE=$1 netpipe "$2" "$3" "$ferry" mpirun
}

# Without the two settings of rxm, Debian's Open MPI aborts or hangs on larger programs.
netpipe_on_tcp() {
    FI_PROVIDER='tcp;ofi_rxm' FI_OFI_RXM_ENABLE_DYN_RBUF=0 FI_OFI_RXM_SAR_LIMIT=16384 \
        netpipe "$2" "$3" mpirun --mca pml cm --mca mtl ofi --mca btl self \
        --mca mtl_ofi_provider_include 'tcp;ofi_rxm' --mca mpi_yield_when_idle 0
}

# netpipe_row FIGURE ROLE SIZE ITERATIONS
netpipe_row() (
    bin=$root/build/bin
    # shellcheck source=tests/frontends/provider/hosts.sh
    source tests/frontends/provider/hosts.sh
    export FERRY_FABRIC=ofi FERRY_PROVIDER=tcp
    trap stop_hosts EXIT
    [[ $2 == host ]] || start_hosts --log-level warning
    alternate "$1" netpipe_on_ferry netpipe_on_tcp "${@:2}"
)

row_mpi_host() {
    netpipe_row mpi-host host "$mebibyte" 300
}

row_mpi_far() {
    netpipe_row mpi-far far "$mebibyte" 300
}

row_mpi_latency() {
    netpipe_row mpi-latency host 8 10000
}
