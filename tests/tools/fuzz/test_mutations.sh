#!/bin/bash
# usage: test_mutations.sh SOURCE_DIRECTORY
# The changes that ci/mutants --random draws from.
set -euo pipefail
source=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cat >a.c <<'END'
static const int table[] = {1, 2};

/* If a < b, or a + 1. */
int f(struct s *a, int b)
{
    int unit = g("b == 1", '"');

    FERRY_ASSERT(b != 2 &&
                 b != 3);
    if (a->x == b &&
        h(a))
        i(a,
          b);
    a->y = false;
    return 0;
}
END
awk -v seed=1 -f "$source/ci/mutations.awk" a.c | cut -f3- | diff - <(
    printf '%s\t%s\t%s\t%s\n' \
        10 10 '== becomes !=' '    if (a->x != b &&' \
        10 10 '&& becomes ||' '    if (a->x == b ||' \
        12 13 'the statement is dropped' '    ;' \
        14 14 'false becomes true' '    a->y = true;' \
        14 14 'the statement is dropped' '    ;' \
        15 15 '0 becomes (0 + 1)' '    return (0 + 1);'
)

first() {
    (cd "$source" && awk -v seed="$1" -f ci/mutations.awk core/link/*.c) | sort -n | sed -n 1,50p | cut -f2- | sort
}
[[ $(first 1) == "$(first 1)" ]]
(($(comm -12 <(first 1) <(first 2) | wc -l) < 15))
