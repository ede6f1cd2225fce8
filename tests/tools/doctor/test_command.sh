#!/usr/bin/env bash
# ferry doctor as a user runs it: on a mock MIC host, or with `rxe` as a third argument on soft-RoCE.
set -euo pipefail
# shellcheck source=tests/cli/expect.sh
source "$(dirname "$0")/../../cli/expect.sh"

if [[ ${3:-} == rxe ]]; then
    expect 0 doctor --fabric verbs --json
    json 'any(.adapters[]; .emulated and .ports[0].mtu >= 1024 and .ports[0].pkeys == [65535]
                           and any(.ports[0].gids[]; .type == "RoCE v2"))'
    expect 3 doctor --fabric verbs --set pkey=0x8123
    has out "is not in partition 0x8123"
    exit 0
fi

put() {
    mkdir -p "$(dirname "sys/$1")"
    echo "$2" >"sys/$1"
}

mkdir sys
expect 0 doctor --sysfs sys
has out "note: there is no RDMA adapter"
expect 3 doctor --sysfs sys --fabric verbs
has out "missing: there is no RDMA adapter"
expect 3 doctor --sysfs sys --fabric ofi --provider nonesuch --json
json 'any(.problems[]; .subject == "libfabric" and .severity == "missing")'
refused "is not a directory" doctor --sysfs nowhere

port=class/infiniband/mlx4_0/ports/1
put $port/state "4: ACTIVE"
put $port/link_layer InfiniBand
put $port/rate "56 Gb/sec (4X FDR)"
put $port/lid 0x2a
put $port/gids/0 fe80:0000:0000:0000:0002:c903:00a1:b2c1
put $port/gids/1 fe80:0000:0000:0000:0000:0000:0000:0000
put $port/pkeys/0 0xffff
put $port/pkeys/1 0x0000
put $port/pkeys/2 0x8001
put class/infiniband/mlx4_0/fw_ver $'2.42 "<&\xff'
put class/infiniband/mlx4_0/device/numa_node 0
put class/infiniband/scif0/ports/1/state "4: ACTIVE"
put class/mic/scif/dev 245:1
for socket in 0 1; do
    put devices/system/cpu/cpu$socket/topology/physical_package_id $socket
    put class/mic/mic$socket/state online
    put class/mic/mic$socket/device/numa_node $socket
done
for card in 0 1 2; do
    put bus/pci/devices/0000:0$card:00.0/vendor 0x8086
    put bus/pci/devices/0000:0$card:00.0/device 0x225c
done

expect 1 doctor --sysfs sys --bus shim
has out "port 1: ACTIVE, InfiniBand, 56 Gb/sec (4X FDR), LID 42"
has out "partition keys: 0xffff 0x8001"
has out "mic0: online, NUMA node 0, on the same socket as mlx4_0, role near"
has out "mic1: online, NUMA node 1, on another socket than mlx4_0, role far"
has out "fault: the PCI bus has 3 cards, and the driver knows 2"
has out "SCIF: emulated"
expect 1 doctor --sysfs sys --bus shim --json
json '.format == 1 and [.adapters[].name] == ["mlx4_0"] and .scif.emulated'
json '.adapters[0].ports[0] | .lid == 42 and (.gids | length) == 1 and .pkeys == [65535, 32769]'
json '[.cards[] | [.shares_socket, .role]] == [[true, "near"], [false, "far"]]'
json 'all(.problems[]; .message != "" and .remedy != "")'

# With an adapter on each socket, each card has its own, unless it is told otherwise.
cp -r sys/class/infiniband/mlx4_{0,1}
put class/infiniband/mlx4_1/device/numa_node 1
expect 1 doctor --sysfs sys --bus shim --json
json '[.cards[] | [.adapter, .role]] == [["mlx4_0", "near"], ["mlx4_1", "near"]]'
expect 1 doctor --sysfs sys --bus shim --json --set card_devices=mic1:mlx4_0
json '[.cards[] | [.adapter, .role]] == [["mlx4_0", "near"], ["mlx4_0", "far"]]'
expect 1 doctor --sysfs sys --bus shim --set card_devices=mic1:mlx4_7
has out "fault: card_devices names mlx4_7"

refused "needs both" doctor --hosts 2
refused "far or near" doctor --hosts 2 --ranks-per-host 2 --role host
expect 3 doctor --sysfs sys --bus shim --provider nonesuch --hosts 2 --ranks-per-host 2
has out "it is not known whether the job fits"

# Each x200 card shows its DMA engines too, which are no cards.
rm -r sys/bus/pci/devices/*
for function in 0:00.0=0x2260 0:00.1=0x2264 0:00.2=0x2264 1:00.0=0x2262 1:00.1=0x2264; do
    put "bus/pci/devices/0000:0${function%=*}/vendor" 0x8086
    put "bus/pci/devices/0000:0${function%=*}/device" "${function#*=}"
done
expect 0 doctor --sysfs sys --bus shim
