#!/usr/bin/env bash
# Every checker, mutant and test that docs/promises.md names exists, and every checker is named.
set -euo pipefail
cd "$1"
status=0

complain() {
    echo "docs/promises.md: $*" >&2
    status=1
}

# The names in one column of the tables that have so many.
# shellcheck disable=SC2016
names() {
    awk -F'|' -v count="$1" -v column="$2" 'NF == count + 2 { print $(column + 1) }' docs/promises.md |
        grep -o '`[^`]*`' | tr -d '`' | sort -u
}

while read -r name; do
    grep -rqF --include='*.c' "\"$name\"" harness sim || complain "there is no checker '$name'"
done < <(names 3 2)
while read -r name; do
    [[ -f tests/mutants/$name.patch ]] || complain "there is no mutant '$name'"
done < <(names 3 3)
while read -r name; do
    grep -rqF --include='*.c' "void $name(" tests || complain "there is no test '$name'"
done < <(names 2 2)

# Those of the workloads and the auditor, but for one that is about the workload itself.
listed=$(names 3 2 && echo 'out of memory')
found=$(cat harness/workload/*.c harness/calls/*.c sim/audit/*.c | tr -s ' \n' ' ' |
    grep -oE '((VERDICT|CALLS|FERRY_FINDING)_[A-Z_]+|audit_(equal|expect)\([a-z>-]+), "[a-z ]+"' |
    cut -d'"' -f2 | sort -u)
(($(wc -l <<<"$found") > 40)) || complain "too few checkers were found in the sources"
while read -r name; do
    grep -qxF "$name" <<<"$listed" || complain "no promise has the checker '$name'"
done <<<"$found"
exit "$status"
