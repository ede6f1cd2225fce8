#!/usr/bin/env bash
# On real processes, what was not tested is no pass.
set -euo pipefail
# shellcheck source=tests/tools/validate/nodes.sh
source "$(dirname "$0")/nodes.sh"

printf '[operations]\n4 = write from=0 to=1 size=4K\n[finding]\nkind = leak\n[order]\n' >start.txt
cat start.txt - >forced.ini <<<'late.read.op4.0 = 50000'
cat start.txt - >unforced.ini <<<'lost.datagram.proxy0.0 = 1'

expect 3 run unforced.ini --fabric ofi --json
json '.verdict == "untested" and (.reason | test("order was not reached"))'
expect 3 validate forced.ini unforced.ini --json --junit report.xml --report report.html
json '.verdict == "untested" and [.checks[].verdict] == ["pass", "pass", "untested"]'
[[ $(xmllint --xpath 'string(//failure/@type)' report.xml) == untested ]] || fail "JUnit has a pass"
has report.html 'class=bad>untested: '
expect 3 validate forced.ini --rank-command "'$bin/ferry-rank'"
has out 'without --use-ferryd or --rank-command'

: "an installation whose kept findings are these"
mkdir -p own/bin own/share/ferry/findings
cp "$program" own/bin
ln -s "$bin/../lib" own/lib
cp unforced.ini own/share/ferry/findings
program=own/bin/ferry expect 3 validate --only findings
has out 'untested: findings: no finding reached its order'
cp forced.ini own/share/ferry/findings
program=own/bin/ferry expect 0 validate --only findings
has out ', 1 skipped'

refused 'pool_size would have no effect' validate --only soak --soak 1ms --set pool_size=1M
refused 'workload.rounds=1 would have no effect' validate --only soak --soak 1ms --set workload.rounds=1

if [[ -e /dev/infiniband || -e /dev/mic ]]; then
    echo "not checked: this machine has an adapter or a card, so nothing falls back"
    exit
fi
FERRY_PROVIDER='' FERRY_BUS='' expect 3 validate pair.ini
has out 'unavailable: doctor on node 0: it has no real adapter'
FERRY_PROVIDER='' FERRY_BUS='' expect 0 validate pair.ini --bus shim
