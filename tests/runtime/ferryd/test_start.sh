#!/bin/bash
# ferryd's start: its files, its port, and devices that are late or missing.
set -eu
hello=$3
# shellcheck source=tests/runtime/ferryd/daemon.sh
source "$(dirname "$0")/daemon.sh"

: "no two of its paths may name one file"
echo "an earlier line" >old.log
ln old.log hard
ln -s new dangling
ln -s . here
echo "lock_file own.conf" >own.conf
clash() {
    with timeout refused "$1" 5 "$ferryd" -P "${@:2}"
}
clash "old.log would overwrite log_file" --log-file old.log --set lock_file=old.log
clash "would overwrite log_file" --log-file old.log --set lock_file=hard
clash "would overwrite log_file" --log-file dangling --set lock_file=here/new
clash "would overwrite log_file" --log-file machine/ferryd-2068.pid
clash "would overwrite log_file" --set lock_file=err
clash "would overwrite log_file" --log-file new --set stat_socket=new
clash "would overwrite lock_file" --set lock_file=new --set stat_socket=./new
clash "would overwrite the settings" -O own.conf
clash "would overwrite the settings" -O mpxyd.conf --log-file mpxyd.conf
[[ $(<old.log) == "an earlier line" && -s own.conf && ! -e new ]] || fail "a refusal changed a file"

: "a rank finds the port of an mpxyd.conf, unless it is given another"
FERRY_SCIF_PRIVILEGED=1 start -O mpxyd.conf --set eager_completion=yes
has log "eager_completion has no effect here: it is a rank's setting"
FERRY_SCIF_NODE=1 with "$hello" expect 0
expect 0 validate smallest.ini --use-ferryd --set workload.rounds=1 --set cluster.role=far
FERRY_SCIF_NODE=1 FERRY_SCIF_PORT=2068 FERRY_ATTACH_TIMEOUT=50ms with "$hello" expect 1
has err "no proxy listens on SCIF port 2068"
kill "$daemon"
ends_with 0

: "when its devices do not come, it says what it waited for"
with "$ferryd" expect 3 -P --fabric verbs --device absent0 --set device_timeout=1ms
grep -qE "after waiting for 1ms|no verbs backend" err || fail "it did not wait"

if ! unshare -rmn true 2>err; then
    echo "skipped from here on: no namespaces for a mock card and a late address"
    exit 77
fi

: "a host with a card, whose driver is not loaded, does not settle for the shim"
mkdir -p pci/0000:03:00.0
echo 0x8086 >pci/0000:03:00.0/vendor
echo 0x225c >pci/0000:03:00.0/device
# shellcheck disable=SC2016
carded=(-rm sh -c 'mount -t tmpfs sys /sys && mkdir -p /sys/bus/pci &&
                   cp -r pci /sys/bus/pci/devices && exec timeout 10 "$@"' sh)
FERRY_BUS=auto with unshare expect 3 "${carded[@]}" "$ferryd" -P
has err "no SCIF hardware"
FERRY_BUS=auto with unshare expect 1 "${carded[@]}" "$hello"
has err "no SCIF hardware"
with unshare expect 0 "${carded[@]}" "$hello" host

: "it waits for an address that comes late"
PATH=$PATH:/usr/sbin
unshare -rn sh -c 'ip link set lo up && exec "$@"' sh \
    "$ferryd" -P --set device_timeout=1m --set bind_address=192.0.2.7 2>log &
daemon=$!
eventually grep -q "waiting up to 1m for the devices" log
nsenter -t "$daemon" -U -n --preserve-credentials ip address add 192.0.2.7/32 dev lo
eventually grep -q "is ready" log
kill "$daemon"
ends_with 0
