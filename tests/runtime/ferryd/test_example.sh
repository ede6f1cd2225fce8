#!/bin/bash
# The example, in each role and linked both ways.
set -eu
shared=$3 static=$4
# shellcheck source=tests/runtime/ferryd/daemon.sh
source "$(dirname "$0")/daemon.sh"

start --check --set same_host_shortcut=no --set inline_size=0
for role in far near host; do
    FERRY_SCIF_NODE=1 with "$shared" expect 0 "$role"
    has out "rank 1 wrote: hello from ferry"
done
FERRY_SCIF_NODE=1 with "$static" expect 0
has out "rank 1 wrote: hello from ferry"

FERRY_FABRIC=verbs FERRY_DEVICE=absent0 with "$shared" expect 0 near
has err "running as far"

kill "$daemon"
ends_with 0
! grep "still held" log
