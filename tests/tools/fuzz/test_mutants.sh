#!/bin/bash
# usage: test_mutants.sh SOURCE_DIRECTORY WORK_DIRECTORY
# Every mutant still applies, and every kept finding has one. A patch that does not apply, build or
# break anything is no catch, whatever it names.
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

for finding in "$source"/tests/findings/*.ini; do
    grep -qxF "Finding: $(basename "$finding" .ini)" "$source"/tests/mutants/*.patch || {
        echo "FAILED: no mutant names $finding"
        exit 1
    }
done

# edit NAME SED_SCRIPT
edit() {
    sed "$2" "$source/core/proxy/pool.c" |
        diff -u --label a/core/proxy/pool.c --label b/core/proxy/pool.c "$source/core/proxy/pool.c" - >"$1.patch" ||
        true
}
edit harmless '2i /* Nothing. */'
edit broken '2i This is not C.'
sed 's|core/proxy/pool.c|core/absent.c|' harmless.patch >stale.patch
sed "1i Finding: $(basename "$finding" .ini)" harmless.patch >same-finding.patch
sed '1i Finding: absent' harmless.patch >no-finding.patch
sed '1i Test: link' harmless.patch >same-test.patch
sed '1i Test: absent' harmless.patch >no-test.patch

status=0
"$source/ci/mutants" --work "$work" --seed 1 --runs 100 ./*.patch >out || status=$?
cat out
((status == 1))
grep -q '^harmless .*MISSED' out
grep -q '^broken .*DOES NOT BUILD' out
grep -q '^stale .*DOES NOT APPLY' out
grep -q '^same-finding .*MISSED' out
grep -q '^no-finding .*MISSED' out
grep -q '^same-test .*MISSED' out
grep -q '^no-test .*the sound core does not pass' out
grep -q '^0 of 7 caught' out
