#!/usr/bin/env bash
# Where node 0 listens, and whom it lets in. All in a network of its own, which has only loopback.
set -euo pipefail
if [[ ${3:-} != inside ]]; then
    if ! unshare -rnu true; then
        echo "skipped: no namespaces here"
        exit 77
    fi
    exec unshare -rnu "$0" "$1" "$2" inside
fi
PATH=$PATH:/usr/sbin ip link set lo up
hostname localhost
# shellcheck source=tests/tools/validate/nodes.sh
source "$(dirname "$0")/nodes.sh"

# at NODE ARGUMENT...
at() {
    "$program" validate pair.ini --node "$1/2" --address 127.0.0.1:7000 --json "${@:2}" \
        >"out.$1" 2>"err.$1" &
    pids[$1]=$!
}

for key in '' 42 1111111111111111; do
    for node in 0 1; do
        FERRY_JOB_KEY=$key refused 'needs a secret' validate pair.ini --node "$node/2" \
            --address 127.0.0.1:7000 --deadline 1s
    done
done

export FERRY_JOB_KEY=0x9c41e07b5a3df286
at 0
FERRY_JOB_KEY=0x9c41e07b5a3df287 at 1 --deadline 1s
ends 1 1
json '.nodes[0].state == "missing"'
at 1
ends 1 0
ends 0 0

for address in 0.0.0.0 0 '[::]' '[::ffff:0.0.0.0]'; do
    expect 3 validate pair.ini --address "$address:7000"
    has err 'name the one to listen on'
done
expect 3 validate pair.ini --set bind_address=0.0.0.0
has err 'name the one to listen on'

: "a job of many machines, whose node 0 knows its own name as loopback"
export SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_STEP_NUM_NODES=2
expect 3 validate pair.ini --deadline 1s
has err 'which the other machines cannot reach'
