#!/bin/bash
# libferry has a versioned soname, and exports the functions of its header and nothing else.
set -euo pipefail

diff <(sed -nE 's/^FERRY_API [^(]*[ *](ferry_[a-z_]+)\(.*/\1@@FERRY_0/p' "$2" | sort) \
    <(nm -D --defined-only --with-symbol-versions "$1" | awk '$2 != "A" { print $3 }' | sort)
readelf -d "$1" | grep 'soname: \[libferry\.so\.0\]'
