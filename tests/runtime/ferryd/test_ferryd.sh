#!/bin/bash
# ferryd and ferry stat, as an operator uses them.
set -eu
# shellcheck source=tests/runtime/ferryd/daemon.sh
source "$(dirname "$0")/daemon.sh"
ulimit -c 0

: "what cannot work is refused, with cause and remedy"
with "$ferryd" refused "did you mean 'pool_size'" --set pool_sise=1M
with "$ferryd" refused "missing.conf" -O missing.conf
with "$ferryd" refused "CPU 1023" -P --cpu 1023
with "$ferryd" expect 3 --fabric verbs --device absent0
with "$ferryd" expect 3 -P --bus scif
has err "no SCIF hardware"
has err "--bus shim"
FERRY_SCIF_PRIVILEGED=0 with "$ferryd" expect 3 -P -O mpxyd.conf
has err "SCIF port 68 needs CAP_SYS_ADMIN"
with "$ferryd" expect 3 -k
has err "no ferryd holds"
expect 3 stat
has err "no ferryd answers"
expect 3 stat --health
has out "ferryd down: no ferryd answers"
expect 0 stat --prometheus
grep -qx 'ferry_up 0' out || fail "a ferryd that is down is not shown"
refused "neither each other" stat --health --json
with "$ferryd" refused "give one" -k --drain
for devices in mic0 mic0: card0:mlx4_0 mic16:mlx4_0 mic0:a,MIC0:b 'mic0:a mic1:b'; do
    with "$ferryd" refused "card_devices: " -P --set "card_devices=$devices"
done

: "it goes to the background once it is ready, alone, and -k stops it"
export FERRY_SCIF_PRIVILEGED=1
grep -v log_file mpxyd.conf >old.conf
with "$ferryd" expect 0 -O old.conf
daemon=$(cat machine/ferryd-68.pid)
expect 0 stat proxy/pid
[[ $(cat out) == "$daemon" ]] || fail "the lock file names another process"
[[ $(stat -c %a machine/ferryd-68.sock) == 600 ]] || fail "others may use the socket"
with "$ferryd" expect 3 -O old.conf
has err "another ferryd, process $daemon"
mv machine/ferryd-68.log rotated
kill -HUP "$daemon"
eventually test -e machine/ferryd-68.log
with "$ferryd" expect 0 -k -O old.conf
daemon=
has out "stopped, and ended 0 ranks"
head -n 1 rotated | grep -q "is ready: .* fabric ofi on tcp, bus shim" || fail "the first line is missing"
has machine/ferryd-68.log "stopped"
[[ ! -e machine/ferryd-68.pid && ! -e machine/ferryd-68.sock ]] || fail "it left files behind"

: "ferry stat"
start --cpu auto
grep -qE '^Cpus_allowed_list:\s+[0-9]+$' "/proc/$daemon/status" || fail "it is not pinned"
expect 0 stat
has out "counters.pool_wraps"
expect 0 stat --json
json '.format == 1 and .proxy.bus == "shim" and .proxy.fabric == "ofi" and .pools == []'
expect 0 stat pool_waits
[[ $(cat out) == 0 ]] || fail "a single value is not bare"
expect 0 stat device --json
json '.receive_depth > 0'
expect 0 stat --health
[[ $(<out) == "ferryd ok: adapters 1, jobs 0, ranks 0, links 0" ]] || fail "it is not healthy"
mkdir -p sys/class/infiniband/tcp/ports/1
echo "1: DOWN" >sys/class/infiniband/tcp/ports/1/state
expect 1 stat --health --sysfs sys
has out "the adapter tcp has no active port"
expect 0 stat --prometheus --sysfs sys --out ferry.prom
[[ $(grep -cx 'ferry_up 1\|ferry_healthy 0' ferry.prom) == 2 ]] || fail "the metrics miss it"
refused "did you mean 'pool_wraps'" stat pool_wrasp
refused "the list has 0 items" stat pools.7
"$ferry" stat proxy.uptime_s --watch --interval 1ms | head -n 3 | sort -u >out
(($(wc -l <out) == 3)) || fail "--watch did not read anew"

: "SIGUSR1 and a fatal signal log the state, and a crash leaves no stale lock"
kill -USR1 "$daemon"
eventually grep -q '^    end$' log
has log '"receive_depth"'
kill -ABRT "$daemon"
ends_with 134
sed -n '/fatal signal SIGABRT/,$p' log >out
has out '"receive_depth"'

: "a log that cannot be written does not stop it"
start --log-file /dev/full --log-level debug
kill -USR1 "$daemon"
expect 0 stat
kill -TERM "$daemon"
ends_with 0

: "nor does a disk that is full from the start"
mkdir full
if unshare -rm mount -t tmpfs -o nr_inodes=1 full full 2>err; then
    # shellcheck disable=SC2016
    unshare -rm sh -c 'mount -t tmpfs -o nr_inodes=1 full full && exec "$0" -P --log-file full/log \
        --set lock_file=full/pid --set stat_socket=full/socket' "$ferryd" 2>log &
    daemon=$!
    eventually grep -q "is ready" log
    (($(grep -c "No space left on device; carrying on" log) == 3)) || fail "it did not warn: $(cat log)"
    kill -TERM "$daemon"
    ends_with 0
else
    echo "not checked: no mount namespace to fill a disk in"
fi

: "another user is not answered, even if the socket is opened to all"
stranger=(setpriv --reuid 65534 --regid 65534 --clear-groups ./stranger stat --socket stat.sock)
if ((EUID == 0)); then
    cp "$ferry" stranger
    chmod 755 . stranger
    FERRY_STAT_SOCKET=stat.sock start
    for mode in 600 666; do
        chmod "$mode" stat.sock
        with "${stranger[0]}" expect 3 "${stranger[@]:1}"
        has err "only ferryd's own user and root"
    done
    kill -TERM "$daemon"
    ends_with 0
else
    echo "not checked: only root can become another user"
fi

: "away from its shim, it says what it lacks"
mkdir -p away/bin
cp "$ferryd" away/bin
unset FERRY_BUS
if LD_LIBRARY_PATH='' timeout 5 away/bin/ferryd -P 2>err; (($? == 124)); then
    echo "not checked: this machine has a libscif, or a shim, installed"
else
    with away/bin/ferryd expect 3 -P
    has err "no libscif"
    has err "Intel MPSS"
fi
