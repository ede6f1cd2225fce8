#!/bin/bash
# usage: test_same_digest.sh FERRY OTHER_FERRY SCENARIOS
# Two builds of the same sources give the same run, faults and garbage included.
set -euo pipefail

run() {
    "$1" run "$2" --json --seed 5 --set workload.rounds=8 --set faults.garbage_ranks=1 \
        --set faults.garbage_peers=1 --set faults.allocation_fail=1% | jq -r "$3"
}

if [[ ! -x $2 || $(run "$1" "$3/smallest.ini" .build) != $(run "$2" "$3/smallest.ini" .build) ]]; then
    echo "skipped: $2 is not a build of the same sources"
    exit 77
fi
for name in alltoall crashes incast smallest; do
    ours=$(run "$1" "$3/$name.ini" .digest)
    theirs=$(run "$2" "$3/$name.ini" .digest)
    if [[ $ours != "$theirs" ]]; then
        echo "$name.ini has digest $ours here and $theirs in $2"
        exit 1
    fi
done
