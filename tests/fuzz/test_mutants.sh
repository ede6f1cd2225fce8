#!/bin/bash
# usage: test_mutants.sh SOURCE_DIRECTORY WORK_DIRECTORY
# Every mutant still applies; and a patch that does not apply, build or break anything is no catch.
set -euo pipefail
source=$1 work=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

for patch in "$source"/tests/mutants/*.patch; do
    patch -d "$source" -p1 --dry-run --force --silent <"$patch" || {
        echo "FAILED: $patch no longer applies"
        exit 1
    }
done

# edit NAME SED_SCRIPT
edit() {
    sed "$2" "$source/core/pool.c" |
        diff -u --label a/core/pool.c --label b/core/pool.c "$source/core/pool.c" - >"$1.patch" ||
        true
}
edit harmless '2i /* Nothing. */'
edit broken '2i This is not C.'
sed 's|core/pool.c|core/absent.c|' harmless.patch >stale.patch

status=0
"$source/ci/mutants" --work "$work" --seed 1 --runs 100 ./*.patch >out || status=$?
cat out
((status == 1))
grep -q '^harmless .*MISSED' out
grep -q '^broken .*DOES NOT BUILD' out
grep -q '^stale .*DOES NOT APPLY' out
grep -q '^0 of 3 caught' out
