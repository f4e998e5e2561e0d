#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: tests/support/on-shm shm.sh PROGRAM
# Two processes on shm, connected by QP number and by address. The server is stopped and then killed.
source "$(dirname "$0")/common.sh"

address=${RDMADEV_TEST_DEVICE#*ip=}

mkfifo server.in client.in
"$program" --device "$RDMADEV_TEST_DEVICE" --mapped <server.in >server &
server=$!
"$program" --device "$RDMADEV_TEST_DEVICE" <client.in >client &
client=$!
exec 3>server.in 4>client.in
# A stopped process would outlive the signal that common.sh sends.
trap 'kill -KILL $server 2>/dev/null || true; clean_up' EXIT

cat >&3 <<'END'
create mr plain pd0
fill mr0 text mapped
fill plain text ordinary
modify qp0 reset
listen door worker0 accept qp0
create qp manual worker0 pd0 cq0
show manual
show mr0
show plain
echo ready
END
printf 'create cq in worker0\ncreate qp manual worker0 pd0 cq0 recv-cq in\nshow manual\necho ready\n' >&4
await server ready
await client ready
has server ", mapped"

endpoint() { sed -nE 's/.* address (\S+) qpn (\S+) psn (\S+)$/\1 \2 \3/p' "$1"; }
mapfile -t memory < <(grep -oE '0x\w+@0x\w+' server)

printf 'connect remote manual %s\necho joined\n' "$(endpoint client)" >&3
await server joined
cat >&4 <<END
connect remote manual $(endpoint server) ack-timeout 18
post read manual mr0:8 ${memory[1]}
poll cq0
check memory mr0 text ordinary
check counter worker0 mapped_requests == 0
modify qp0 reset
connect address qp0 $address ack-timeout 22
post read qp0 mr0:6 ${memory[0]}
poll cq0
check memory mr0 text mapped
echo connected
END
await client connected

# Mapped memory needs no help from its owner, and other memory does.
kill -STOP $server
until grep -q '^State:.*stopped' /proc/$server/status; do
    sleep 0.02
done
cat >&4 <<END
start traffic qp0 target ${memory[0]} count 50
wait traffic timeout 60s
check counter worker0 mapped_requests >= 100
post recv manual mr0:8 id 6
post read qp0 mr0:8 ${memory[1]} id 7
sleep 50ms
check empty cq0
echo waiting
END
await client waiting

kill -KILL $server
wait $server 2>/dev/null || true
cat >&4 <<'END'
poll cm qp0 disconnected
poll cq0 id 7 status retry_exc_err
poll in id 6 status wr_flush_err
END
exec 4>&-
wait $client || die "the client failed" "$(<client)"
has client "50 messages checked"
