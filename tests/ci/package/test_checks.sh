#!/usr/bin/env bash
# The checks for old machines, cards and calls pass what is fit, and fail what is not.
set -euo pipefail

ci=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# objects CAUSE CHECK
objects() {
    if "$ci/$2" . 2>err || ! grep -qF "$1" err; then
        echo "$2 did not object to $1" >&2
        exit 1
    fi
}

objects 'holds no programs' check-symbols
echo 'int getpid(void); int old(void) { return getpid(); }' >a.c
cc -shared -fPIC a.c -o a.so
"$ci/check-symbols" .
cc -shared -fPIC a.c -o a.so -Wl,-rpath,/somewhere
objects 'the path /somewhere' check-symbols
echo 'long getrandom(void *, long, int); long newer(void) { return getrandom(0, 0, 0); }' >a.c
cc -shared -fPIC a.c -o a.so
objects 'getrandom@GLIBC_2.25' check-symbols

printf '[{\n  "file": "%s"\n}]\n' "$PWD/a.c" >compile_commands.json
echo '__asm__ volatile("" ::: "memory");' >a.c
"$ci/check-card" .
echo '__asm__ volatile("mfence");' >a.h
objects mfence check-card

# compile NAME CODE
compile() {
    echo "$2" | cc -x c -c - -o "$1.c.o"
    printf '"directory": "%s",\n"command": "cc -o %s.c.o -c %s.c",\n' "$PWD" "$1" "$1" \
        >>compile_commands.json
}

objects 'lists no objects' check-calls
compile top 'void middle(void); void top(void) { middle(); }'
compile middle 'void bottom(void); void middle(void) { bottom(); }'
compile bottom 'void bottom(void) {}'
"$ci/check-calls" .
compile bottom 'void top(void); void bottom(void) { top(); }'
objects middle.c check-calls
