#!/usr/bin/env bash
# ferry config
set -euo pipefail
# shellcheck source=tests/cli/expect.sh
source "$(dirname -- "$0")/expect.sh"

expect 0 config mpxyd.conf --json
json '.pool_size == 67108864 and .segment_size == 65536 and .max_reads == 24'
json '.format == 1 and .eager_completion == false and ([.[] | objects, arrays] | length) == 0'
has err 'mpxyd.conf:8: buffer_alignment has no effect'

FERRY_MAX_READS=8 FERRY_RING_ENTRIES=4 expect 0 config mpxyd.conf --set ring_entries=32
tr -s ' ' <out >saved.conf
has saved.conf 'pool_size = 64MiB ; mpxyd.conf:6'
has saved.conf 'max_reads = 8 ; environment FERRY_MAX_READS'
has saved.conf 'ring_entries = 32 ; flag'
has saved.conf 'service_level = 0 ; default'
expect 0 config saved.conf --json --set stall_timeout=1500ms
json '.max_reads == 8 and .ring_entries == 32 and .stall_timeout == 1.5'

expect 0 config alltoall.ini --json
json '.pool_size == 131072 and .same_host_shortcut == false'
expect 0 config --json --device $'a"\xff<'
json '.device == "a\"\ufffd<"'

FERRY_POOL_SIZE=big refused 'FERRY_POOL_SIZE in the environment' config
refused 'segment_size is larger than pool_size' config --set pool_size=64
refused 'absent.conf: cannot read' config absent.conf
if "$program" config >/dev/full 2>err; then
    fail "a full disk went unnoticed"
fi
has err 'cannot write the output'
