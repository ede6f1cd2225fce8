#!/bin/bash
# The pages as Chromium lays them out. The third argument is ferry with a broken pool.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if ! browser=$(command -v chromium || command -v chromium-browser); then
    echo "skipped: no chromium on PATH"
    exit 77
fi
# shellcheck source=tests/cli/expect.sh
source "$here/../../cli/expect.sh"

# Each name would make an element, were it not kept as text.
name='<blink>"a&b".ini'
cp "$here/overlap.ini" "$name"
program=$3 expect 1 run "$name" --report finding.html
expect 0 fuzz smallest.ini --seed 1 --runs 10 --jobs 1 --shard 0/1 --out '<blink>'
expect 0 report '<blink>' --out campaign.html
cp "$here/inspect.html" .

flags=(--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --allow-file-access-from-files
    --user-data-dir="$PWD/profile")
((EUID != 0)) || flags+=(--no-sandbox)
timeout 150 "$browser" "${flags[@]}" --dump-dom "file://$PWD/inspect.html" >out 2>err ||
    fail "chromium did not finish"
has out '<output>checked: no faults</output>'
