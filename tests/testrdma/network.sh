#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Device keys, queues, feeding and waiting, by what the console prints.
source "$(dirname "$0")/common.sh"

# between KEYS KEYS OPTION...: runs standard input with a device on each port of the pair, and
# no QP connected.
between() {
    run 0 --device "roce,port=0,$1" --device "roce,port=1,$2" "${@:3}" \
        < <(printf 'modify qp%s reset\n' 0 1 && cat)
}

# What is set on a device or a path is on the wire. No device has these addresses, so all is left.
known='192.0.2.254@02:00:00:00:00:fe;192.0.2.2@02:00:00:00:00:02'
between "ip=192.0.2.1,vlan=7,priority=3,dscp=10,gateway=192.0.2.254,neighbour=$known" \
    ip=192.0.2.2,neighbour=192.0.2.1@02:00:00:00:00:01 --fed <<'END'
create qp ud worker0 pd0 cq0 type ud
enable ud
create ah routed worker0 pd0 198.51.100.1 qpn 5
create ah marked worker0 pd0 192.0.2.9 qpn 5 mac 02:00:00:00:00:09 priority 6 traffic-class 0x68
post send ud to routed
post send ud to marked
poll frames worker1 roce
poll frames worker1 roce
show worker1
END
has out "02:00:00:00:00:fe, 192.0.2.1 to 198.51.100.1, traffic-class 0x28, vlan 7, priority 3" \
    "02:00:00:00:00:09, 192.0.2.1 to 192.0.2.9, traffic-class 0x68, vlan 7, priority 6" \
    "fed, 2 frames left"

between ip=2001:db8::1 ip=2001:db8::2 --fed <<'END'
listen server worker1 accept qp1
connect address qp0 [2001:DB8::2]:7471
start traffic qp0 count 20
wait traffic
modify qp0 sqd
modify qp0 peer 2001:db8::9 mac 02:00:00:00:00:09 flow-label 0x12345 traffic-class 4 retries 0 ack-timeout 8
modify qp0 rts
show qp0
post send qp0
poll cq0 status retry_exc_err
poll frames worker1
END
has out "listening on [2001:db8::2]:7471" "20 messages checked" "priority 0, flow-label 0x12345" \
    "2001:db8::1 to 2001:db8::9, traffic-class 0x6, flow-label 0x12345"

# ARP for an address that is shared is for the application to answer.
between ip=192.0.2.1 ip=192.0.2.2,ip_shared=yes --fed <<'END'
poll frames worker1 arp
check counter dev1 arp_replies_sent == 0
END
has out "192.0.2.1 to 192.0.2.2"

# Devices that cannot reach each other start all the same.
run 0 --device roce,port=0,ip=192.0.2.1/24 --device roce,port=1,ip=192.0.2.200/25 <<<'check state qp0 reset'

# The server's smaller MTU is agreed on.
between ip=192.0.2.1,mtu=4096 ip=192.0.2.2,mtu=512 <<<$'listen l worker1 accept qp1\nconnect address qp0 192.0.2.2\nshow qp0'
has out "mtu 512"

# A listener says which QP it chose, and a port may be given apart.
run 0 <<<$'listen s worker1 port 7000 accept qp1\nmodify qp0 reset\nconnect address qp0 192.0.2.2 port 7000'
has out "s: accepted onto qp1-1, since qp1 is taken" "192.0.2.2:7000"

run 0 --interrupts <<<$'post write qp0 mr0:8 mr1\nwait worker worker0'
has err "port 0 has no RX interrupts" "port 1 has no RX interrupts"
(($(wc -l <err) == 2)) || die "there is more on standard error:" "$(<err)"

# A ring port delivers to the queue that was sent on, where another worker has to pass it on.
run 0 --queues 3 <<'END'
show worker1-2
expect failure create worker w dev0 queue 1
expect failure create worker w dev0 rx-queue none tx-queue 3
create cq cq worker0-2
create qp qp worker0-2 pd0 cq
modify qp1 reset
connect qp qp1
start traffic qp count 50
wait traffic
check counter worker1-2 handed_off >= 50
check counter worker0 handed_off >= 1
destroy worker1-1
create worker again dev1
show again
END
has out "rx-queue 2, tx-queue 2" "worker0-1 has rx-queue 1" "no tx-queue 3" "rx-queue 1, tx-queue 1"

# recovers KIND LINE...: after these commands, that is what qp0 has.
recovers() {
    between ip=192.0.2.1 ip=192.0.2.2 < <(printf '%s\n' "${@:2}" 'show qp0' 'dump qp0')
    has out "recovery $1"
    grep -qiE "recovery +$1, timeout" out || die "the dump shows another recovery:" "$(<out)"
}
recovers selective 'connect qp0 qp1'
recovers go-back-n 'connect qp0 qp1 recovery go-back-n'
asking=('listen l worker1' 'connect address qp0 192.0.2.2 nowait')
recovers selective "${asking[@]}" 'accept l qp1' 'poll cm qp0 established'
recovers go-back-n "${asking[@]}" 'accept l qp1 recovery go-back-n' 'poll cm qp0 established'
recovers go-back-n 'expect failure connect remote qp0 192.0.2.2 17 0 recovery selective' \
    'connect remote qp0 192.0.2.2 17 0'
recovers selective 'modify qp0 init access none' \
    'modify qp0 rtr peer 192.0.2.2 mtu 1k peer-qpn 17 peer-psn 0 peer-reads 1 rnr-timer 1 recovery selective'

# With no tick to help, a timer and the link wake the sleeper, and little else does.
between ip=192.0.2.1,tick_us=1000000 ip=192.0.2.2,tick_us=1000000 <<'END'
connect qp0 qp1 ack-timeout 14 retries 1
inject loss worker0 100%
post write qp0 mr0:8 mr1
wait worker worker0
poll cq0 status retry_exc_err
set link 0 down
wait worker worker1
poll events worker0 port_err
show dev0
modify qp0 reset
connect address qp0 192.0.2.2 timeout 20ms nowait
poll cm qp0 failed cause link_down
END
has out "wake-ups: poll cq0" "wake-ups: poll events worker1" "link down" "has:    ATOMIC FASTREG" \
    "lacks:  DMABUF"
! grep -E 'after [0-9]{3,} wake-ups' out || die "the wait spins"
