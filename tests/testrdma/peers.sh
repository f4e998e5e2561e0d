#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Two processes on ports that EAL made, connected by hand and then by address. The server answers
# while it waits for its next command.
source "$(dirname "$0")/common.sh"

eal=(--no-pci --no-huge --no-shconf --no-telemetry -m 128)
memif="net_memif0,socket=$PWD/memif"

mkfifo server.in client.in
"$program" "${eal[@]}" --vdev "$memif,role=server" -- \
    --device roce,port=0,ip=192.0.2.1 <server.in >server &
server=$!
exec 3>server.in
printf 'show qp0\nshow mr0\n' >&3
await server "bytes at"

"$program" "${eal[@]}" --vdev "$memif,role=client" -- \
    --device roce,port=net_memif0,ip=192.0.2.2 <client.in >client 3>&- &
client=$!
exec 4>client.in
echo 'show qp0' >&4
await client qpn

endpoint() {
    sed -nE 's/.* address (\S+) qpn (\S+) psn (\S+)$/\1 \2 \3/p' "$1"
}
memory=$(grep -oE '0x\w+@0x\w+' server)

printf 'connect remote qp0 %s\npost recv qp0 mr0+512k\necho ready\n' "$(endpoint client)" >&3
await server ready
cat >&4 <<END
connect remote qp0 $(endpoint server) ack-timeout 16
expect failure start traffic qp0
start traffic qp0 target $memory count 100
wait traffic timeout 60s
fill mr0 text "from afar"
post send qp0 mr0:9
poll cq0
END
exec 4>&-
wait $client || die "the client failed"
has client "100 messages checked"

printf 'poll cq0 size 9\ncheck memory mr0+512k text "from afar"\n' >&3
exec 3>&-
wait $server || die "the server failed"

# A server that accepts by itself outlives a client that is killed, and tells its successor apart.
"$program" "${eal[@]}" --vdev "$memif,role=server" -- \
    --device roce,port=0,ip=2001:db8::1 <server.in >server &
server=$!
exec 3>server.in
cat >&3 <<'END'
create qp ud worker0 pd0 cq0 type ud
enable ud
post recv ud mr0:100
listen datagrams worker0 accept ud
listen connections worker0 accept qp0 data hello
show mr0
END
await server "bytes at"
memory=$(grep -oE '0x\w+@0x\w+' server)
as_client=("${eal[@]}" --vdev "$memif,role=client" -- --device 'roce,port=0,ip=2001:db8::2')

"$program" "${as_client[@]}" <client.in >client 3>&- &
client=$!
exec 4>client.in
printf 'connect address qp0 2001:db8::1\nstart traffic qp0 target %s\necho busy\n' "$memory" >&4
await client busy
has client "qp0: ESTABLISHED" "data 'hello'"
await server "connections: accepted onto qp0"
kill -KILL $client
wait $client 2>/dev/null || true
exec 4>&-

cat >&3 <<'END'
poll cm qp0 established
poll cm qp0 disconnected cause stale timeout 60s
wait worker worker0 timeout 60s
poll cq0 size 44 timeout 60s
post reply ud mr0+40:4
poll cq0
poll cm qp0-1 established
poll cm qp0-1 disconnected cause peer timeout 60s
END
run 0 "${as_client[@]}" 3>&- <<END
connect address qp0 2001:db8::1 ack-timeout 16
start traffic qp0 target $memory count 50
wait traffic timeout 60s
create qp ud worker0 pd0 cq0 type ud
enable ud
lookup worker0 2001:db8::1 as echo
fill mr0 text ping
post recv ud mr0+1k:100
post send ud mr0:4 to echo unsignaled
poll cq0 opcode recv
check memory mr0+1064 text ping
expect failure set link 0 down
disconnect qp0
END
has out "50 messages checked" "from 2001:db8::1 qpn" "qp0: DISCONNECTED" "cannot set its link"
exec 3>&-
wait $server || die "the server failed" "$(<server)"

# One port that loops back, and no objects.
run 0 "${eal[@]}" --vdev net_ring0 -- --empty <<'END'
create device dev roce,port=net_ring0,ip=192.0.2.1,loopback=port
create worker w dev
create pd pd dev
create cq cq w
create qp qp w pd cq
connect qp qp
start traffic qp count 40
wait traffic
END
has out "40 messages checked"
