#!/bin/bash
# usage: test_coverage.sh SOURCE_DIRECTORY
set -euo pipefail
command -v clang >/dev/null || { echo "skipped: no clang" && exit 77; }
source=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

clang -O1 -I"$source" -fsanitize-coverage=inline-8bit-counters,trace-cmp -c "$source/tests/tools/fuzz/test_coverage.c"
clang -O1 -I"$source" -DFERRY_STEERING "$source/tools/fuzz/coverage.c" test_coverage.o -lcmocka -o test
./test
