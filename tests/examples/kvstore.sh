#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: kvstore.sh PROGRAM
# Client against server, in two processes over memif. Also the options that the examples share.
source "$(dirname "$0")/common.sh"

serve() {
    start server server 192.0.2.1 --listen "$@"
    server=$!
    await server "listening on 192.0.2.1:"
}

# One get in 16 finds its record being written, so 500 without a torn read do not happen.
gets() {
    serve
    start client client 192.0.2.2 --connect 192.0.2.1 --count 500 --verbose
    exits 0 $!
    exits 0 $server
    whole_values client 500
    holds "$(figure client torn) > 0"
    # Update n goes to key n mod 16, and a key's value never goes back.
    awk -F '[ :]+' '$1 == "key" {
            if (($3 != 0 && $3 % 16 != $2) || $3 < last[$2]) { exit 1 }
            changes += $3 > last[$2]
            last[$2] = $3
        }
        END { exit changes < 16 }' client || die "the values are wrong:" "$(<client)"
}

lossy() {
    serve --port 9000
    start client client 192.0.2.2 --connect 192.0.2.1:9000 --count 40 --verbose --loss 10%
    exits 0 $!
    exits 0 $server
    whole_values client 40
    holds "$(counter client injected_drops) > 0"
}

server_killed() {
    serve
    start client client 192.0.2.2 --connect 192.0.2.1 --count 1000k --verbose
    await client "key "
    kill -KILL $server
    exits 1 $!
    has client "kvstore: RETRY_EXC_ERR"
}

arguments() {
    local device=(--device 'roce,port=0,ip=192.0.2.1')
    run 0 --help
    has out "usage: kvstore" --loss --verbose
    refuses "either --listen or --connect" "${device[@]}"
    refuses "either --listen or --connect" "${device[@]}" --listen --connect 192.0.2.2
    refuses "--device is missing" --listen
    refuses "'nowhere'" "${device[@]}" --connect nowhere
    refuses "--port is '65536'" "${device[@]}" --listen --port 65536
    refuses "--count is '4194304K'" "${device[@]}" --listen --count 4194304K
    refuses "--port is 'A'" "${device[@]}" --Listen --PORT=A
    refuses "--count needs a value" "${device[@]}" --listen --count
    for loss in 1.5 101% -0.1 nan '' 1x; do
        refuses "--loss is '$loss'" "${device[@]}" --listen --loss "$loss"
    done
    run 1 "${device[@]}" --listen
    has err "needs EAL's options"
}

side_by_side gets lossy server_killed arguments
