#!/usr/bin/env bash
# A scenario runs in as much address space as its estimate asks for, and touches a good part of it.
set -euo pipefail
# shellcheck source=tests/cli/expect.sh
source "$(dirname -- "$0")/../../cli/expect.sh"

if ! (ulimit -v 40000 && "$program" --version) >/dev/null 2>&1; then
    echo "skipped: this build does not start under ulimit -v, as none with a sanitizer does"
    exit 77
fi

# fits SETTING...
fits() {
    local setting sets=() mib kib
    for setting in pool_size=64K "$@"; do
        sets+=(--set "$setting")
    done
    (ulimit -v 40000 && refused 'would not fit in memory' run cluster.ini "${sets[@]}")
    mib=$(sed -n 's/.*it needs about \([0-9]*\) MiB.*/\1/p' err)
    (ulimit -v $((mib * 1024)) && command time -o peak -f %M "$program" run cluster.ini "${sets[@]}" \
        >out 2>err) || fail "$* did not run in the $mib MiB that it asked for"
    kib=$(<peak)
    ((kib * 3 > mib * 1024)) || fail "$* asked for $mib MiB, and took only $((kib / 1024))"
}

fits hosts=2 ranks_per_host=80
fits hosts=256 ranks_per_host=4 pattern=incast
fits hosts=2 ranks_per_host=24 role=host
fits hosts=2 ranks_per_host=20 role=mixed op=send,read,atomic,message rounds=8 window=8 size=2K
fits hosts=2 ranks_per_host=2 size=4M

# A table that is hardly touched still takes address space.
(ulimit -v 1000000 && refused 'would not fit in memory' run cluster.ini --set hosts=64 \
    --set ranks_per_host=2 --set pattern=ring --set pool_size=64K --set segment_size=4K \
    --set packet_block=1 --set packet_limit=1048576)
