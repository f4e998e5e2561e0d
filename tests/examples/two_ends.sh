#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: two_ends.sh KVSTORE SENSOR TUNNEL GRAPH
# Both ends of each on RDMADEV_TEST_DEVICE, which must have UC.
kvstore=$(realpath "$1") sensor=$(realpath "$2") tunnel=$(realpath "$3") graph=$(realpath "$4")
source "$(dirname "$0")/common.sh"

# says FILE PID TEXT: as await, for as long as the program lives. EAL is slow to start in a guest.
says() {
    until grep -qsF "$3" "$1" || ! kill -0 "$2" 2>/dev/null; do
        sleep 0.2
    done
    has "$1" "$3"
}

# pair SERVER CLIENT OPTION...: starts both. The client has a port that makes frames, and the server
# one that takes them.
pair() {
    local options=(-- --device "$RDMADEV_TEST_DEVICE" "${@:3}")
    rm -f server client
    "$1" "${eal[@]}" --vdev net_null0,no-rx=1 "${options[@]}" --listen >server 2>&1 &
    server=$!
    says server $server "listening on"
    local address
    address=$(sed -n 's/^listening on //p' server)
    "$2" "${eal[@]}" --vdev net_null0 "${options[@]}" --connect "$address" >client 2>&1 &
    client=$!
}

pair "$kvstore" "$kvstore" --count 50 --verbose
exits 0 $client
exits 0 $server
whole_values client 50
if [[ $RDMADEV_TEST_DEVICE == shm* ]]; then
    # Every READ: the index, the values and the torn ones.
    holds "$(counter client mapped_requests) == 1 + 50 + $(figure client torn)"
fi

pair "$sensor" "$sensor" --count 100 --rate 200
exits 0 $client
exits 0 $server
received=$(figure server received)
holds "$received > 0 && $received + $(figure server lost) == 100"

pair "$graph" "$tunnel" --lan net_null0 --timeout 30k
says client $client "is open"
kill -TERM $client
exits 0 $client
says server $server "was closed"
kill -TERM $server
exits 0 $server
holds "$(figure client into) > 0 && $(figure client into) == $(figure server 'out of')"
