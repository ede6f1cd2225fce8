#!/bin/sh
# The shim has the real library's soname, and exports its functions under its version, and no more.
set -eu

expected=$(for name in accept bind close connect fence_mark fence_signal fence_wait get_fd \
    get_nodeIDs listen mmap munmap open poll readfrom recv register send unregister vreadfrom \
    vwriteto writeto; do echo "T scif_$name@@SCIF_0.0"; done)
exported=$(nm -D --defined-only --with-symbol-versions "$1" | cut -d' ' -f2- | grep -v '^A ' |
    LC_ALL=C sort)
if [ "$exported" != "$expected" ]; then
    printf 'it exports:\n%s\n' "$exported"
    exit 1
fi
readelf -d "$1" | grep 'soname: \[libscif\.so\.0\]'
