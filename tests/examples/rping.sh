#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: rping.sh PROGRAM
# Client against server, in two processes over memif.
source "$(dirname "$0")/common.sh"

# serve IP OPTION...
serve() {
    start server server "$1" -s "${@:2}"
    server=$!
    await server "listening on "
}

# connect IP OPTION...
connect() {
    start client client "$1" -c "${@:2}"
    client=$!
}

ipv4() {
    serve 192.0.2.1 -v
    has server "listening on 192.0.2.1:7174"
    connect 192.0.2.2 -a 192.0.2.1 -C 3 -S 24 -vV
    exits 0 $client
    exits 0 $server
    printf 'ping data: rdma-ping-%s\n' '0: NOPQRSTUVW' '1: OPQRSTUVWX' '2: PQRSTUVWXY' >expected
    grep 'ping data' client | diff expected -
    sed -n 's/^server //p' server | diff expected -
}

ipv6() {
    serve 2001:db8::1 -a ::0 -p 9000 -C 5 -V
    has server "listening on [2001:db8::1]:9000"
    connect 2001:db8::2 -a 2001:db8::1 -V
    exits 1 $client
    has client "[2001:db8::1]:7174" listen
    connect 2001:db8::2 -a 2001:DB8::1 -p 9000 -C 5 -S 64K -V
    exits 0 $client
    exits 0 $server
}

server_killed() {
    serve 192.0.2.1
    connect 192.0.2.2 -a 192.0.2.1 -vV
    await client rdma-ping-5:
    kill -KILL $server
    exits 137 $server
    exits 1 $client
    has client "rping: RETRY_EXC_ERR"
}

client_killed() {
    serve 192.0.2.1 -P
    connect 192.0.2.2 -a 192.0.2.1 -vV
    await client rdma-ping-5:
    kill -KILL $client
    exits 137 $client
    connect 192.0.2.2 -a 192.0.2.1 -C 5 -V
    exits 0 $client
    await server "rping: "

    # With no count, an interrupt is the orderly end.
    connect 192.0.2.2 -a 192.0.2.1 -vV
    await client rdma-ping-5:
    kill -TERM $client
    exits 0 $client
    kill -TERM $server
    exits 1 $server
    (($(grep -c '^rping: ' server) == 1)) || die "one client was lost, but:" "$(<server)"
}

arguments() {
    local device=(--device 'roce,port=0,ip=192.0.2.1')
    local ring=("${eal[@]}" --vdev net_ring0 --)
    run 0 --help
    has out "usage: rping"
    refuses "either -s or -c" "${device[@]}"
    refuses "either -s or -c" "${device[@]}" -sc
    refuses "--device is missing" -s
    refuses "needs -a" "${device[@]}" -c
    refuses "'nowhere'" "${device[@]}" -c -a nowhere
    refuses "-S is '65k'" "${device[@]}" -s -S 65k
    refuses "-C is '-1'" "${device[@]}" -s -C -1
    refuses "-p needs a value" "${device[@]}" -s -p
    refuses "-x is not an option" "${device[@]}" -xs
    refuses "--no-pci is not an option of rping; EAL's go before" --no-pci "${device[@]}" -s
    refuses "unexpected argument '5'" "${device[@]}" -s 5
    refuses "cannot listen on 192.0.2.9" "${ring[@]}" "${device[@]}" -s -a 192.0.2.9
    run 1 "${device[@]}" -s
    has err "needs EAL's options"
    run 1 "${ring[@]}" --device roce,port=7,ip=192.0.2.1 -s
    has err "no port '7'"
    run 1 "${ring[@]}" "${device[@]}" -c -a 198.51.100.1
    has err 198.51.100.1 gateway
    connect 192.0.2.2 -a 192.0.2.1
    exits 1 $client
    has client "no memif server is on its socket"
}

# They spend most of their time waiting, so they do that together.
side_by_side ipv4 ipv6 server_killed client_killed arguments
