# shellcheck shell=bash disable=SC2154
# The rows of ci/bench, which sets `repeats` and `scratch`. Each prints "FIGURE FERRY [PEER]" for
# every sample. Counts of instructions and pages hardly vary, so they are taken once.

ferry=build/bin/ferry
probe=build/tests/bin/bench_probe
small_writes=scenarios/small-writes.ini
mebibyte=1048576

calculate() {
    jq -n "$1"
}

stop_jobs() {
    local started
    mapfile -t started < <(jobs -pr)
    ((${#started[@]} == 0)) || kill "${started[@]}"
    wait
}

# await COMMAND...: until it succeeds, as long as the last background job lives.
await() {
    local deadline=$((SECONDS + 240))
    until "$@"; do
        if ! kill -0 $! 2>/dev/null || ((SECONDS > deadline)); then
            die 3 "waited in vain for $*: $(cat "$scratch"/*.log)"
        fi
        sleep 0.2
    done
}

# alternate FIGURE OWN PEER ARGUMENT...: two functions that print a number take turns to go first.
alternate() {
    local turn own peer
    for ((turn = 0; turn < repeats; turn++)); do
        ((turn % 2)) || own=$("$2" "${@:4}")
        peer=$("$3" "${@:4}")
        ((turn % 2 == 0)) || own=$("$2" "${@:4}")
        echo "$1 $own $peer"
    done
}

# instructions NAME [CALLGRIND OPTION...] COMMAND...: its output is left in $scratch/NAME.
instructions() {
    valgrind -q --tool=callgrind --callgrind-out-file="$scratch/$1.profile" "${@:2}" >"$scratch/$1"
    sed -n 's/^totals: //p' "$scratch/$1.profile"
}

# peak_mebibytes COMMAND...: its output is left in $scratch/output.
peak_mebibytes() {
    /usr/bin/time -f %M -o "$scratch/peak" "$@" >"$scratch/output"
    calculate "$(<"$scratch/peak") / 1024"
}

# The simulator

row_sim_cost() {
    local count
    count=$(instructions run $ferry run $small_writes --json)
    echo "sim-cost $(jq "$count / .ops.completed" "$scratch/run")"
}

simulated_ops_per_s() {
    $ferry run $small_writes --json | jq '.ops.completed / .wall_s'
}

row_sim_speed() {
    local turn rate
    for ((turn = 0; turn < repeats && turn < 3; turn++)); do
        rate=$($ferry run $small_writes --fabric verbs --set workload.rounds=100 --json |
            jq '.ops.completed / .wall_s')
        echo "sim-speed $rate"
    done
}

# marginal_instructions HOSTS ROUNDS: twice so many rounds less so many, which leaves set-up out.
marginal_instructions() {
    local times counting=()
    for times in 1 2; do
        instructions $times $ferry run $small_writes --set "cluster.hosts=$1" \
            --set workload.rounds=$((times * $2)) --json >"$scratch/$times.count" &
        counting+=($!)
    done
    wait "${counting[0]}"
    wait "${counting[1]}"
    jq -s '(.[2] - .[0]) / (.[3].ops.completed - .[1].ops.completed)' "$scratch"/{1,2}{.count,}
}

row_sim_hosts() {
    local many few peak
    many=$(marginal_instructions 128 8)
    few=$(marginal_instructions 8 200) # Too long to be audited, like the other.
    peak=$(peak_mebibytes $ferry run $small_writes --set cluster.hosts=128 --set workload.rounds=16)
    printf '%s\n' "sim-hosts $many $few" "sim-hosts-memory $peak"
}

row_sim_rounds() {
    local long short
    long=$(peak_mebibytes $ferry run $small_writes --set workload.rounds=20000)
    short=$(peak_mebibytes $ferry run $small_writes --set workload.rounds=2000)
    echo "sim-rounds $long $short"
}

large_writes() {
    $ferry run scenarios/large-writes.ini --json | jq ".bytes / .wall_s / $mebibyte"
}

# copy_rate memcpy|shim PIECE WORKING_SET
copy_rate() {
    $probe "$@" 4G | jq ". / $mebibyte"
}

copy_by_memcpy() {
    copy_rate memcpy "$@"
}

# The working set is what the run holds beyond a run that moves nothing.
row_sim_large() {
    local busy idle
    busy=$(peak_mebibytes $ferry run scenarios/large-writes.ini)
    idle=$(peak_mebibytes $ferry config)
    alternate sim-large large_writes copy_by_memcpy 1M "$(calculate "$busy - $idle | round")M"
}

fuzz_rate() {
    $ferry fuzz --seed 1 --time 3s --jobs "$1" --out "$(mktemp -dp "$scratch")" --json |
        jq '.runs / .wall_s'
}

fuzz_on_one() {
    fuzz_rate 1
}

fuzz_on_two() {
    fuzz_rate 2
}

row_fuzz() {
    alternate fuzz-jobs fuzz_on_two fuzz_on_one | awk '{ print; print "fuzz", $3 }'
}

# The proxy

pool_instructions() {
    instructions pool --toggle-collect=ferry_pool_{take,release} $probe pool "$1" $mebibyte |
        jq ". / $mebibyte"
}

row_pool() {
    local many few
    many=$(pool_instructions 65536)
    few=$(pool_instructions 16)
    printf '%s\n' "pool $(calculate "[$many, $few] | max")" "pool-flat $many $few"
}

is_listening() {
    grep -qs ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6
}

# serve_and_ask COMMAND...: runs it as a server and as its client, and prints what the client does.
serve_and_ask() {
    local port
    until port=$((20000 + RANDOM % 10000)) && ! is_listening "$port"; do :; done
    timeout 120 "$@" -p "$port" >"$scratch/server.log" 2>&1 &
    await is_listening "$port"
    timeout 120 "$@" -p "$port" 127.0.0.1 2>"$scratch/client.log" ||
        die 3 "$1 failed: $(cat "$scratch"/{server,client}.log)"
    wait $!
}

# perftest COLUMN PROGRAM SIZE OPTION...
perftest() {
    serve_and_ask "$2" -d "$(rxe_device)" -x 1 -F -s "${@:3}" |
        awk -v column="$1" -v size="$3" '$1 == size { print $column }'
}

rxe_device() {
    local devices=(/sys/class/infiniband/rxe*)
    echo "${devices[0]##*/}"
}

# bandwidth ROUTE OPTION...
bandwidth() {
    $ferry bench bandwidth --size 1M --json --route "$@" |
        jq ".tables[0].rows[0].bytes_per_s / $mebibyte"
}

# These two take ROUTE PROGRAM.
rxe_bandwidth() {
    bandwidth "$1" --device "$(rxe_device)" --iterations 64 --window 16
}

perftest_bandwidth() {
    perftest 4 "$2" $mebibyte -n 64 -t 16
}

row_rxe_far() {
    alternate rxe-far rxe_bandwidth perftest_bandwidth far-far ib_read_bw
}

row_rxe_host() {
    alternate rxe-host rxe_bandwidth perftest_bandwidth host-host ib_write_bw
}

# The same command in the guest and under `ferry exec`.
row_exec() {
    local turn adapter=(-d sim0)
    [[ -v FERRY_EXEC_DIRECTORY ]] || adapter=(-d "$(rxe_device)" -x 1)
    for ((turn = 0; turn < repeats; turn++)); do
        serve_and_ask ib_write_bw "${adapter[@]}" -F -s $mebibyte -n 256 -t 16 |
            awk -v size=$mebibyte '$1 == size { print "exec", $4 }'
    done
}

exec_bandwidth() {
    on_loopback $ferry exec -- ci/bench --samples --repeats 1 exec </dev/null | cut -d' ' -f2
}

rxe_latency() {
    $ferry bench latency --device "$(rxe_device)" --route host-host --size 8 --iterations 5000 \
        --json | jq '.tables[0].rows[0].median_us'
}

perftest_latency() {
    perftest 5 ib_write_lat 8 -n 5000
}

row_rxe_latency() {
    alternate rxe-latency rxe_latency perftest_latency
}

tcp_bandwidth() {
    bandwidth "$1" --provider tcp --iterations 4000 --window 32
}

# ucx COLUMN TEST SIZE ITERATIONS OPTION...
ucx() {
    UCX_TLS=tcp UCX_NET_DEVICES=lo serve_and_ask ucx_perftest -f -t "$2" -s "$3" -n "${@:4}" |
        awk -v column="$1" -v iterations="$4" '$1 == iterations { print $column }'
}

ucx_bandwidth() {
    ucx 6 tag_bw $mebibyte 4000 -w 16 -O 32
}

row_tcp_host() {
    alternate tcp-host tcp_bandwidth ucx_bandwidth host-host
}

row_tcp_far() {
    alternate tcp-far tcp_bandwidth ucx_bandwidth far-far
}

tcp_rate() {
    $ferry bench bandwidth --provider tcp --route "$1" --size 8 --iterations 200000 --window 32 \
        --json | jq '.tables[0].rows[0].ops_per_s'
}

ucx_rate() {
    ucx 8 tag_bw 8 200000 -w 16 -O 32
}

row_tcp_rate_host() {
    alternate tcp-rate-host tcp_rate ucx_rate host-host
}

row_tcp_rate_far() {
    alternate tcp-rate-far tcp_rate ucx_rate far-far
}

tcp_latency() {
    $ferry bench latency --provider tcp --route "$1" --size 8 --iterations 20000 --json |
        jq '.tables[0].rows[0].median_us'
}

ucx_latency() {
    ucx 2 tag_lat 8 20000 -w 16
}

row_tcp_latency_host() {
    alternate tcp-latency-host tcp_latency ucx_latency host-host
}

row_tcp_latency_far() {
    alternate tcp-latency-far tcp_latency ucx_latency far-far
}

copy_by_shim() {
    copy_rate shim "$@"
}

row_shim() {
    alternate shim-cached copy_by_shim copy_by_memcpy 128K 1M
    alternate shim-large copy_by_shim copy_by_memcpy 128K 64M
}

# start_ferryd PORT OPTION...
start_ferryd() {
    rm -f "$scratch/ferryd-$1.log"
    build/bin/ferryd -P "${@:2}" --bus shim --set "scif_port=$1" 2>"$scratch/ferryd-$1.log" &
    await grep -qs "is ready" "$scratch/ferryd-$1.log"
}

# Resident KiB, but for shared mappings of exactly a pool's size.
beyond_pools() {
    awk -v pool="$($ferry config --json | jq '.pool_size / 1024')" \
        '$1 ~ /-/ { shared = $2 ~ /s/ } $1 == "Size:" { size = $2 }
         $1 == "Rss:" && !(shared && size == pool) { sum += $2 } END { print sum }' "/proc/$1/smaps"
}

running_ns() {
    cat "/proc/$1"/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f\n", sum }'
}

idle_percent() {
    local before
    before=$(running_ns "$1")
    sleep 2
    calculate "($(running_ns "$1") - $before) / 2e9 * 100"
}

# start_pair OPTION...: starts two fresh ferryds, and sets `daemon` to the second.
start_pair() {
    stop_jobs
    start_ferryd 2001 "$@"
    start_ferryd 2002 "$@"
    daemon=$!
}

# with_connections COUNT RANKS OPTION...: the ranks of each ferryd have so many in all.
with_connections() {
    start_pair "${@:3}"
    rm -f "$scratch/hold" "$scratch/ranks.log"
    mkfifo "$scratch/hold"
    FERRY_BUS=shim FERRY_SCIF_NODE=1 $probe connections 2001 2002 "$1" "$2" <>"$scratch/hold" \
        >"$scratch/ranks.log" 2>&1 &
    await grep -qs ready "$scratch/ranks.log"
}

# resident_memory ROW CONNECTIONS OPTION...
resident_memory() {
    local one many
    with_connections 1 1 "${@:3}"
    one=$(beyond_pools "$daemon")
    with_connections "$2" 1 "${@:3}"
    many=$(beyond_pools "$daemon")
    echo "$1-base $(calculate "$one / 1024")"
    echo "$1-each $(calculate "($many - $one) / ($2 - 1)")"
}

row_rxe_ferryd() {
    resident_memory rxe-ferryd 256 --device "$(rxe_device)"
    stop_jobs
}

sample_idling() {
    local turn percent
    for ((turn = 0; turn < repeats && turn < 3; turn++)); do
        percent=$(idle_percent "$daemon")
        echo "$1 $percent"
    done
}

row_ferryd() {
    resident_memory ferryd 4096 --provider tcp
    sample_idling ferryd-idle-4096
    with_connections 1 1 --provider tcp
    sample_idling ferryd-idle
    stop_jobs
}

queue_pairs() {
    $ferry stat --set scif_port=2002 device.queue_pairs
}

row_links() {
    local turn many one segments
    with_connections 60 60 --provider tcp
    many=$(queue_pairs)
    with_connections 1 1 --provider tcp
    one=$(queue_pairs)
    echo "links-qps $many $one"
    start_pair --provider tcp
    for ((turn = 0; turn < repeats; turn++)); do
        segments=$(FERRY_BUS=shim FERRY_SCIF_NODE=1 $probe turns 2001 2002 8)
        echo "links-turns $segments"
    done
    stop_jobs
}
