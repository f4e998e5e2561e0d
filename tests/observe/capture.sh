#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: capture.sh TESTRDMA
# tshark decodes a capture of every kind of packet, and finds nothing wrong with any.
script=$(realpath "$(dirname "$0")/everything.rdma")
source "$(dirname "$0")/../testrdma/common.sh"

if ! command -v tshark >/dev/null; then
    echo "skipped: tshark is not installed"
    exit 77
fi
export WIRESHARK_CONFIG_DIR=$PWD

# shows NAME COLUMN VALUE...: the column of the decoded capture has these values and no other.
shows() {
    local seen wanted
    seen=$(cut -f "$2" decoded | grep . | sort -u | paste -sd ' ')
    wanted=$(printf '%s\n' "${@:3}" | sort -u | paste -sd ' ')
    [[ $seen == "$wanted" ]] || die "the $1 are: $seen" "and should be: $wanted"
}

# check_on ADDRESS ADDRESS KEYS TEXT...
check_on() {
    sed -e "s/SPEC0/roce,port=0,ip=$1$3/; s/SPEC1/roce,port=1,ip=$2$3/; s/PEER/$2/" "$script" >all.rdma
    run 0 --script all.rdma
    tshark -n -r all.pcap -o ip.check_checksum:TRUE -T fields \
        -e infiniband.bth.opcode -e infiniband.mad.attributeid \
        -e infiniband.aeth.syndrome.opcode -e infiniband.aeth.syndrome.error_code \
        -e _ws.malformed -e _ws.expert.message -e frame.protocols -e _ws.col.Info \
        >decoded 2>err || die "tshark failed:" "$(<err)"

    has out "captured $(wc -l <decoded) packets in $(stat -c %s all.pcap) bytes"
    # RoCEv2 sends 0 for the UDP checksum, over IPv6 too, and Wireshark remarks on that.
    if awk -F '\t' '$5 != "" || ($6 != "" && $6 != "Illegal checksum value (0)")' decoded | grep .; then
        die "tshark has complaints about those"
    fi
    if grep -vE ':(udp:infiniband|arp|icmpv6)' decoded; then
        die "tshark does not know those"
    fi
    local agreed=(192 193) naks=(1 2 3) # A report stands for a sequence NAK.
    [[ $3 != *go_back_n ]] || agreed=() naks+=(0)
    shows "opcodes" 1 {0..20} 22 23 {32..43} 100 101 "${agreed[@]}"
    # REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ and SIDR_REP.
    shows "connection manager's messages" 2 0x001{0..8}
    shows "kinds of answer" 3 0 1 3
    shows "NAKs" 4 "${naks[@]}"
    has decoded "CM: ConnectRequest" "CM: ConnectReject" "CM: ReadyToUse" "CM: DisconnectReply" "${@:4}"
}

ipv4() {
    check_on 192.0.2.1 192.0.2.2 ,recovery=go_back_n eth:ethertype:ip:udp "Who has 192.0.2.2?" "192.0.2.2 is at"
}

ipv6_on_a_vlan() {
    check_on 2001:db8::1 2001:db8::2 ,vlan=7 vlan:ethertype:ipv6:udp "Neighbor Solicitation" \
        "Neighbor Advertisement"
}

side_by_side ipv4 ipv6_on_a_vlan

# Wireshark tries RPC over RDMA on every SEND, and 4.0 fails to read one that is too short for that.
run 0 <<<$'capture start dev0 short.pcap\npost recv qp1 mr1:8 repeat 2\npost send qp0\npost send qp0 mr0:5\npoll cq0 2'
tshark -n -r short.pcap --disable-protocol rpcordma -Y 'infiniband.bth.opcode == 4 && !_ws.expert' >decoded 2>err
(($(wc -l <decoded) >= 2)) || die "short SENDs are not decoded:" "$(cat decoded err)"

run 0 <<<$'capture start dev0 "a b.pcap" snap 64 limit 1k\nstart traffic qp0 count 50\nwait traffic\ncapture stop dev0'
has out "after the limit"
run 1 <<<'capture start dev0 absent/a.pcap'
has err "cannot capture to 'absent/a.pcap': No such file or directory"
