#!/bin/bash
# ferry bench works. Real time is never judged; virtual time is exact, and is.
set -eu
fabric=("${@:3}")
# shellcheck source=tests/cli/expect.sh
source "$(dirname "$0")/../../cli/expect.sh"

every_route_and_operation() {
    local op
    expect 0 bench "$@" --route all --size 100..300 -n 3 --json
    json '.format == 1 and (.tables | length) == 18'
    json '[.tables[].rows | map(.bytes) == [100, 200, 300]] | all'
    json '[.tables[].rows[].iterations == 3] | all'
    json '[.tables[] | select(.test == "latency").rows[] |
           0 < .min_us and .min_us <= .median_us and .median_us <= .p99_us and
           .p99_us <= .max_us] | all'
    json '[.tables[] | select(.test == "bandwidth").rows[] |
           .bytes_per_s / .ops_per_s / .bytes | 0.999 < . and . < 1.001] | all'
    for op in write_imm send read; do
        expect 0 bench "$@" --op "$op" --size 300K -n 5 --window 2
        has out "$op latency, far to far"
        has out "MsgRate[Mpps]"
    done
    expect 0 bench "$@" --op atomic --same-host -n 40
    has out "on one host"
}

if [[ ${fabric[*]} == *verbs ]]; then
    expect 0 bench "${fabric[@]}" --route far-far --route host-host -s 200K -n 3 --json \
        --set pool_size=1M
    json '[.tables[] | .fabric == "verbs" and .rows[0].iterations == 3] == [true, true, true, true]'
    exit
fi
if ((${#fabric[@]})); then
    every_route_and_operation "${fabric[@]}" --set pool_size=1M
    expect 0 bench "${fabric[@]}" --op send -s 8 --time 5ms --set queue_depth=1 --json
    json '[.tables[] | .simulated == false and .rows[0].iterations > 0] | all'
    expect 3 bench --provider absent
    has err absent
    exit
fi

every_route_and_operation --set pool_size=1M
has out "(simulated: virtual time)"

# The slower of link and bus sets the pace.
for slow in link bus; do
    expect 0 bench bandwidth -s 1M -n 16 --window 4 "--$slow-bandwidth" 1GB/s --json
    json '.tables[0].rows[0].bytes_per_s | 0.9e9 < . and . <= 1e9'
done
expect 0 bench latency -s 8 --route host-host --link-latency 1ms --json
json '.tables[0].rows[0].median_us | 2000 <= . and . < 2100'

refused "did you mean 'latency'" bench latncy
refused "far-host" bench --route far
refused "unknown operation" bench --op poke
refused "at most 1 GiB" bench --size 2G
refused "at most 1 GiB" bench --size 8..4
refused "8 bytes" bench --op atomic --size 16
refused "queue_depth" bench --window 9 --set queue_depth=8
refused "not both" bench --provider tcp -n 1 --time 1s
refused "--fabric sim" bench --provider tcp --bus-latency 1us
refused "--link-bandwidth" bench --link-bandwidth fast
expect 3 bench --fabric verbs --device absent0
