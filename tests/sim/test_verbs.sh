#!/bin/bash
# usage: test_verbs.sh FERRY BACKEND_OBJECT SCENARIOS
# The verbs backend in the simulator calls nothing of the real system, and so runs the same way twice.
set -euo pipefail

pure='^(ferry_(simulated|ibv|hash|text)_.*|ferry_fail|ferry_assert_fail|mem(cmp|cpy|move|set)|bcmp'
pure+='|str(cmp|ncmp|error|len)|snprintf|inet_ntop|hton[ls]|ntoh[ls]|__.*|_GLOBAL_OFFSET_TABLE_)$'
if nm --undefined-only --portability "$2" | cut -d ' ' -f 1 | grep -Ev "$pure"; then
    echo "FAILED: the backend calls these; give each a line in sim/verbs/symbols.txt"
    exit 1
fi

# Garbage changes the addresses in ring entries, so it would show any that follow the real ones.
# Status 2 says only that some fault found nothing to break.
digest() {
    "$1" run "$2/crashes.ini" --json --set device.profile="$3" \
        --set faults.garbage_peers=2 | jq -er .digest || ((PIPESTATUS[0] == 2))
}

for profile in strict mlx4 mlx5 qib roce; do
    first=$(digest "$1" "$3" "$profile")
    if [[ $first != $(digest "$1" "$3" "$profile") ||
        $first == $(digest "$1" "$3" none) ]]; then
        echo "FAILED: $profile does not repeat, or is no different from none"
        exit 1
    fi
done
