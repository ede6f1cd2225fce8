#!/usr/bin/env bash
# What `ferry exec` makes of examples.c, which is the third argument, built.
set -euo pipefail
sources=$(readlink -f "$(dirname "$0")")
examples=$3
# shellcheck source=tests/cli/expect.sh
source "$(dirname "$0")/../../cli/expect.sh"

# caught EXAMPLE RULE CALL [KIND]
caught() {
    local place
    place=$(cd "$sources" && grep -n "/\* $1 \*/" examples.c pair.c | cut -d: -f1,2)
    expect 1 exec --out out -- "$examples" "$1"
    json ".verdict == \"finding\" and .seed == 1 and .status == 0 and (.finding |
          .kind == \"${4-misuse}\" and .rule == \"$2\" and .call == \"$3\" and
          .process == \"exec_examples\" and (.place | endswith(\"/$place\")))"
    has err "$place"
}

caught send_overrun 'send queue overrun' ibv_post_send
caught receive_overrun 'receive queue overrun' ibv_post_recv
caught cq_overrun 'completion queue overrun' ibv_create_cq
caught local_key 'bad local key' ibv_post_send
caught remote_key 'bad remote key' ibv_post_send
caught state_change 'bad state change' ibv_modify_qp
caught early_post 'post in a bad state' ibv_post_send
caught source_changed 'source changed before completion' ibv_post_send
caught message_changed 'source changed before completion' ibv_post_send
caught long_source_changed 'source changed before completion' ibv_post_send
caught unmapped 'memory unmapped while registered' munmap
caught freed 'memory unmapped while registered' ibv_dereg_mr
caught left_behind 'objects left behind' ibv_alloc_pd leak
caught destroyed 'stale handle' ibv_post_send
caught unacknowledged 'events not acknowledged' ibv_destroy_cq

# A library that caches registrations is known by its name. It may unmap, but not then use.
cp "$examples" libmpi_stand_in
expect 0 exec -- ./libmpi_stand_in unmapped
expect 1 exec -- ./libmpi_stand_in unmapped_and_used
has err 'is used, though it has been unmapped'

expect 0 exec --allow 'bad remote key' -- "$examples" remote_key
expect 0 exec -- env FERRY_EXEC_ALLOW='stale handle, bad remote key' "$examples" remote_key
expect 1 exec --allow 'bad local key' -- "$examples" remote_key
expect 0 exec -- "$examples" exits_early
has err 'not destroyed'
expect 1 exec --all-leaks -- "$examples" exits_early
expect 0 exec --all-leaks -- "$examples" stopped_and_killed
expect 0 exec -- "$examples" probe
expect 0 exec -- "$examples" unsupported
[[ $(grep -c 'ibv_alloc_mw is not supported' err) == 1 ]] || fail "not named once"

# Order within a write.
expect 0 exec -- "$examples" last_byte
json '. == 0'
expect 0 exec --tail-first -- "$examples" last_byte
json '. > 0'

# Faults, and the same ones for the same seed.
faults=(--set faults.post_fail=10% --set faults.delay=5% --set faults.link_breaks=1)
for run in 7 7again 9; do
    expect 0 exec --seed "${run%again}" "${faults[@]}" -- "$examples" writes
    has out failed
    mv out "seed$run"
done
cmp seed7 seed7again
! cmp -s seed7 seed9 || fail "two seeds gave the same faults"
expect 0 exec --set faults.post_fail=10% -- "$examples" writes
has out refused
expect 0 exec --set faults.device_losses=1 --out result -- "$examples" writes
has out failed
has result '"device_losses": 1'
expect 2 exec --set faults.registration_fail=100% -- "$examples" writes
has err 'does not hold'
expect 0 exec -- "$examples" datagrams
json '. == 16'
expect 0 exec --set faults.datagram_loss=50% -- "$examples" datagrams
json '. < 16'
expect 0 exec --set faults.datagram_duplicate=50% -- "$examples" datagrams
json '. > 16'

# Several runs: the second and the fourth misuse verbs.
expect 1 exec --seed 5 --runs 4 --out out -- \
    sh -c "if [ -e odd ]; then rm odd; '$examples' state_change; else touch odd; fi"
json '.seed == 6 and .runs == 4 and .recurrences == 2 and .finding_seeds == [6, 8]'
has err '2 of 4 runs'

# The command's own fate.
expect 7 exec --out out -- sh -c 'exit 7'
json '.verdict == "pass" and .finding == null and .status == 7'
expect 0 exec echo --seed 3
has out '--seed 3'
expect 137 exec -- sh -c 'kill -9 $$'
expect 1 exec --timeout 300ms --out out -- sh -c 'sleep 100 & echo $! >orphan; wait'
json '.finding.kind == "stall"'
[[ ! -s orphan ]] || ! kill -0 "$(<orphan)" 2>/dev/null || fail "a process outlived the run"
refused 'cannot run ./missing' exec -- ./missing
refused 'expected strict' exec --profile mlx9 -- true
refused 'datagram_loss' exec --set faults.datagram_los=1% -- true
refused 'the rules are' exec --allow everything -- true
refused 'goes with --profile strict' exec --profile qib --tail-first -- true
