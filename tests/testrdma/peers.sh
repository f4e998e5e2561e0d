#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Two processes on ports that EAL made, connected by hand. The server answers while it waits for
# its next command.
source "$(dirname "$0")/common.sh"

eal=(--no-pci --no-huge --no-shconf --no-telemetry -m 128)
memif="net_memif0,socket=$scratch/memif"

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
