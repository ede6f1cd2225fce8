#!/usr/bin/env bash
# Runs other people's verbs programs, unmodified, under `ferry exec`.
#
#   programs.sh FERRY PROFILE PATTERN [OPTION...]
#
# Each case whose name matches the extended regular expression is one run, with those options.
# The pattern `all` is every case that should pass.
# shellcheck disable=SC2016
set -euo pipefail
self=$(readlink -f -- "$0")

# Name | how the server is known to listen | what the client must print | server | client.
# The client is the server's command, and this after it. GID stands for the option that RoCE needs.
cases() {
    local kind events test
    echo 'devinfo|none|PORT_ACTIVE|ibv_devinfo -v|'
    for kind in rc ud srq; do
        for events in '' -e; do
            echo "$kind-pingpong$events|tcp|100 iters|ibv_${kind}_pingpong -p PORT -n 100 -s 1000 GID-g $events|127.0.0.1"
        done
    done
    echo 'rc-pingpong-new-calls|tcp|100 iters|ibv_rc_pingpong -p PORT -n 100 -c -N GID-g|127.0.0.1'
    echo 'rping|cm|rdma-ping-19|rping -a 127.0.0.1 -p PORT -C 20 -vV ROLE|'
    echo 'rping-own-qp|cm|rdma-ping-19|rping -a 127.0.0.1 -p PORT -C 20 -vVq ROLE|'
    echo 'ucmatose|cm|return status 0|ucmatose -p PORT -c 4|-s 127.0.0.1'
    echo 'udaddy|cm|return status 0|udaddy|-s 127.0.0.1'
    for test in {send,write,read,atomic}_{bw,lat}; do
        echo "$test|tcp|^ [0-9]* *200 |ib_$test -p PORT -F -n 200 GID-x|127.0.0.1"
    done
    echo 'send_bw-ud|tcp|^ [0-9]* *200 |ib_send_bw -p PORT -F -n 200 -c UD -s 1024 GID-x|127.0.0.1'
    echo 'send_bw-srq|tcp|^ [0-9]* *400 |ib_send_bw -p PORT -F -n 200 -q 2 --use-srq GID-x|127.0.0.1'
    echo 'send_lat-e|tcp|^ [0-9]* *200 |ib_send_lat -p PORT -F -n 200 -e GID-x|127.0.0.1'
    echo 'write_bw-both-ways|tcp|^ [0-9]* *200 |ib_write_bw -p PORT -F -n 200 -b GID-x|127.0.0.1'
    echo 'write_bw-cm|cm|^ [0-9]* *200 |ib_write_bw -p PORT -F -n 200 -R|127.0.0.1'
    echo 'qperf|forever|rc_fetch_add_mr|qperf -lp PORT|127.0.0.1 -t 1 QPERF'
    echo 'qperf-cm|forever|latency|qperf -lp PORT|127.0.0.1 -t 1 -cm1 rc_lat'
    for test in put_lat am_lat; do
        echo "ucx-$test|tcp|^Final:|ucx_perftest -p PORT|127.0.0.1 -x rc_verbs -d sim0:1 -t $test -D bcopy -n 200 -w 10"
    done
    echo 'ucx-get|tcp|^Final:|ucx_perftest -p PORT|127.0.0.1 -x rc_verbs -d sim0:1 -t get -D zcopy -s 65536 -n 200 -w 10'
    echo 'ucx-tag_bw|tcp|^Final:|env UCX_TLS=rc_verbs,ud_verbs ucx_perftest -p PORT|127.0.0.1 -t tag_bw -s 100000 -n 200 -w 10'
    # For its usual 1,024 peers, rdm wants a longer completion queue than qib has.
    for kind in msg rdm dgram; do
        echo "fi_pingpong-$kind|tcp|^1k  *50 |env FI_UNIVERSE_SIZE=16 fi_pingpong -p verbs -e $kind -I 50 -S 1024 -c FI-PORT|127.0.0.1"
    done
    echo 'lost-wake-up|tcp|^ [0-9]* *200 |ib_send_bw -p PORT -F -e -n 200 -s 64 -Q 1 GID-x|127.0.0.1'
}

listening() {
    if [[ $1 == cm ]]; then
        compgen -G "$FERRY_EXEC_DIRECTORY/listening/*" >/dev/null
    else
        grep -qs ":$(printf %04X "$port") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6
    fi
}

# inside PROFILE NAME: a server and its client.
inside() {
    local ready expected command more server status=0 port=$((20000 + $$ % 10000))
    IFS='|' read -r _ ready expected command more < <(cases | grep "^$2|")
    local qperf='rc_bw rc_lat rc_rdma_read_bw rc_rdma_write_poll_lat ud_lat rc_fetch_add_mr'
    if [[ $1 == roce ]]; then
        command=${command/GID-g/-g 3} command=${command/GID-x/-x 3}
        # It addresses by LID alone, unless it uses the connection manager.
        qperf="-cm1 ${qperf/ud_lat/}"
    fi
    command=${command/GID-?/} more=${more/QPERF/$qperf}
    local serve=${command/ROLE/-s} ask=${command/ROLE/-c}
    serve=${serve/FI-/-B } ask=${ask/FI-/-P }
    if [[ $ready != none ]]; then
        ${serve/PORT/$port} &
        server=$!
        until listening "$ready"; do
            kill -0 "$server"
            sleep 0.02
        done
    fi
    # shellcheck disable=SC2086
    output=$(${ask/PORT/$port} $more) || status=$?
    echo "$output"
    [[ $ready == none ]] || [[ $ready != forever && $status == 0 ]] || kill "$server"
    [[ $ready == none || $ready == forever ]] || wait "$server"
    ((status == 0)) && grep -q "$expected" <<<"$output"
}

if [[ $1 == --inside ]]; then
    inside "$2" "$3"
    exit
fi

# The servers listen on every interface, so where it can be had they get a network with only loopback.
alone=()
! unshare -rn true 2>/dev/null ||
    alone=(unshare -rn sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' -)

failed=0
pattern=$3 leave_out=
[[ $3 != all ]] || pattern='.*' leave_out=lost-wake-up
names=$(cases | cut -d'|' -f1 | grep -xE -- "$pattern" | grep -vx "$leave_out")
for name in $names; do
    if output=$("${alone[@]}" "$1" exec --profile "$2" --timeout 90s "${@:4}" -- \
        "$self" --inside "$2" "$name" 2>&1); then
        echo "pass  $2 $name"
    else
        printf 'FAIL  %s %s\n%s\n' "$2" "$name" "$(tail -n 40 <<<"$output")"
        failed=1
    fi
done
exit $failed
