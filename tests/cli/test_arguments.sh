#!/usr/bin/env bash
# Help, and bad arguments.
set -euo pipefail
# shellcheck source=tests/cli/expect.sh
source "$(dirname -- "$0")/expect.sh"

expect 0 --version
grep -qE '^ferry [0-9.]+ \(build [0-9.]+-[0-9a-f]{12}\)$' out || fail "no version and build"
expect 0 help commands
mapfile -t commands <out
for command in "${commands[@]}"; do
    expect 0 --help
    has out "  $command "
    expect 0 "$command" --help
    has out Examples:
    expect 0 help "$command" --man
    has out ".TH ferry-$command 1"
done

refused 'expected a command'
refused "did you mean 'run'?" rnu
refused 'expected SCENARIO' run
refused "unexpected argument 'b'" run a b
refused 'did you mean --seed?' run alltoall.ini --sed 1
refused '--seed needs a value' run alltoall.ini --seed --json
refused '--seed -1: must not be negative' run alltoall.ini --seed -1
refused '--json takes no value' run alltoall.ini --json=no
refused "did you mean 'verbs'?" run alltoall.ini --fabric verb
refused '--provider goes with --fabric ofi' run alltoall.ini --fabric sim --provider tcp
refused '--bus scif goes with' run alltoall.ini --fabric sim --bus scif
refused 'expected section.key=value' run alltoall.ini --set rounds
refused "did you mean 'rounds'?" run alltoall.ini --set workload.round=1
refused 'absent.ini: cannot read' run absent.ini
refused 'cannot read: Is a directory' run .
refused 'larger than the limit' run /dev/zero
refused 'would not fit in memory' run alltoall.ini --set hosts=256 --set size=1G
refused 'absent/run.xml: cannot write' run alltoall.ini --junit absent/run.xml
refused 'would overwrite the scenario' run alltoall.ini --junit ./alltoall.ini
