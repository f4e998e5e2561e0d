#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: tests/ports/isolate tunnel.sh TUNNEL GRAPH
#
#     namespace "server"                                       namespace "client"
#     lan    198.51.100.1 ──┬── wire ════ veth ════ wire ──┬── 198.51.100.2    lan
#     other   203.0.113.1 ──┘                              └── 203.0.113.2   other
#
# lan and other are taps. Those have no offloads, so the kernel gives whole frames with their
# checksums. Each scenario has namespaces of its own.
graph=$(realpath "$2")
source "$(dirname "$0")/common.sh"
tunnel=$program

skip() {
    echo "$*" >&2
    exit 77
}
command -v iperf3 >/dev/null || skip "iperf3 is not installed"
refusal=$(ip link add probe type veth 2>&1) || skip "cannot make a veth pair: $refusal"

# inside server|client COMMAND...: it takes the shell's place.
inside() { exec ip netns exec "${PWD##*/}-$1" "${@:2}"; }
at() { (inside "$@"); }

# The first "ip netns add" mounts their folder, which two must not do at once.
ip netns add first

build_network() {
    ip netns add "${PWD##*/}-server"
    ip netns add "${PWD##*/}-client"
    at server ip link add wire up type veth peer name wire netns "${PWD##*/}-client"
    at client ip link set wire up
}

declare -A process number=([server]=1 [client]=2)
declare -A role=([server]=--listen [client]=--connect=192.0.2.1)
wire=net_af_packet0,iface=wire,framecnt=1024
device=roce,port=net_af_packet0

# launch server|client PROGRAM OPTION...
launch() {
    local log=$1
    rm -f "$log"
    inside "$1" "$2" "${eal[@]}" --vdev "$wire" \
        --vdev "net_tap0,iface=lan,mac=02:00:00:00:01:0${number[$1]}" \
        --vdev "net_tap1,iface=other,mac=02:00:00:00:02:0${number[$1]}" -- \
        --device "$device,ip=192.0.2.${number[$1]}" --lan net_tap0 --other 2 \
        "${role[$1]}" "${@:3}" >"$log" 2>&1 &
    process[$1]=$!
}

# opens server|client...: for one that was launched anew, as its taps were.
opens() {
    local end
    for end; do
        await "$end" "is open"
        at "$end" ip address add "198.51.100.${number[$end]}/24" dev lan
        at "$end" ip address add "203.0.113.${number[$end]}/24" dev other
    done
}

# pings ADDRESS COUNT OPTION...: ping goes on until it has so many replies, however late they are.
# If they are those of its first requests, in order, none was lost.
pings() {
    at client ping -n -i 0.02 -w 60 -c "$2" "${@:3}" "$1" >replies || die "$(tail replies server client)"
    sed -nE 's/.* bytes from .*icmp_seq=([0-9]+) .*/\1/p' replies | sed -n "1,$2p" |
        diff - <(seq "$2") || die "ping lost, repeated or reordered some:" "$(tail replies)"
    echo "${PWD##*/}: ping $1 got all of its first $2 replies; $(grep rtt replies)"
}

# Its window keeps TCP from overflowing the tap's queue, which would drop pings too.
streams() {
    inside server iperf3 --server --one-off --forceflush >sink &
    await sink "listening"
    at client timeout 100 iperf3 --client 198.51.100.1 --bytes 16M --window 200k --json >stream ||
        die "iperf3 failed:" "$(tail stream sink server client)"
    wait $!
    holds "$(jq .end.sum_received.bytes stream) > 15 * 1024 * 1024"
    echo "${PWD##*/}: iperf3 moved $(jq '.end.sum_received.bits_per_second / 1e6 | floor' stream) Mb/s"
}

# Closing delivers every frame that either channel took.
closes() {
    kill -TERM "${process[client]}"
    exits 0 "${process[client]}"
    await server "was closed"
    kill -TERM "${process[server]}"
    exits 0 "${process[server]}"
}

# carries SERVER CLIENT
carries() {
    build_network
    launch server "$1" --loss 1% --timeout 8000
    launch client "$2" --loss 1% --timeout 8000
    opens server client
    pings 198.51.100.1 200 &
    local pinging=$!
    streams
    wait $pinging
    pings 198.51.100.1 20 -s 4000
    pings 203.0.113.1 10
    closes

    holds "$(figure client into) == $(figure server 'out of')"
    holds "$(figure server into) == $(figure client 'out of')"
    local end
    for end in server client; do
        holds "$(counter $end injected_drops) > 0 && $(counter $end retransmitted_packets) > 0"
        echo "${PWD##*/}: the $end dropped $(counter $end injected_drops) packets" \
            "and resent $(counter $end retransmitted_packets)"
    done
}

tunnels() {
    carries "$tunnel" "$tunnel"
    holds "$(figure client ordinary) >= 10 && $(figure server ordinary) >= 10"
}

graphs() {
    carries "$graph" "$graph"
    has server rdmadev_feed-tunnel rdmadev_rx-tunnel rdmadev_tx-tunnel
}

# dies VICTIM SURVIVOR PROGRAM: the survivor reports it, and takes up with a successor.
dies() {
    kill -KILL "${process[$1]}"
    exits 137 "${process[$1]}"
    await "$2" "failed: "
    has "$2" "frames are known to have arrived"
    launch "$1" "$3"
    opens "$1"
    pings 198.51.100.1 5
}

# survives SERVER CLIENT
survives() {
    build_network
    launch server "$1"
    await server "listening on 192.0.2.1:7471"
    launch client "$2"
    opens server client
    pings 198.51.100.1 5
    dies client server "$2"
    dies server client "$1"
    closes
}

tunnel_serves_graph() { survives "$tunnel" "$graph"; }
graph_serves_tunnel() { survives "$graph" "$tunnel"; }

# With the settings that doc/setups.md gives for path MTU 4096.
large_frames() {
    local wire=net_af_packet0,iface=wire,framesz=8192,blocksz=32768 device=$device,mtu=4096
    build_network
    at server ip link set wire mtu 4200
    at client ip link set wire mtu 4200
    launch server "$tunnel"
    launch client "$graph"
    opens server client
    pings 198.51.100.1 5 -s 8000
    closes
}

arguments() {
    local ring=("${eal[@]}" --vdev net_ring0 -- --device 'roce,port=0,ip=192.0.2.1' --listen)
    refuses "--lan is missing" "${ring[@]}"
    refuses "port '0' is given for two purposes" "${ring[@]}" --lan 0
    run 1 "${ring[@]}" --lan eth9
    has err "there is no port 'eth9'"
}

side_by_side tunnels graphs
side_by_side tunnel_serves_graph graph_serves_tunnel large_frames arguments
