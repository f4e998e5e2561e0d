#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: sensor.sh PROGRAM
# A sensor and its receiver, in two processes over memif. No run has more packets than the link's
# ring holds, so however slow the receiver is, only the injected losses happen.
source "$(dirname "$0")/common.sh"

# stream COUNT OPTION...
stream() {
    start server server 192.0.2.1 --listen
    local server=$!
    await server "listening on "
    start client client 192.0.2.2 --connect 192.0.2.1 --count "$@"
    exits 0 $!
    exits 0 $server
    has client "frames: $1 sent"
    received=$(figure server received) lost=$(figure server lost)
    injected=$(counter client injected_drops)
    holds "$received + $lost == $1"
}

# It goes round the ring of 256 more than once.
clean() {
    stream 400 --size 2k
    holds "$received == 400"
}

one_packet_each() {
    stream 900 --size 1000 --rate 100k --loss 0.05
    holds "$injected > 0 && $lost == $injected"
}

# A frame that loses any of its four packets is lost, and none is taken for whole.
four_packets_each() {
    stream 200 --size 4k --loss 10%
    holds "$lost > 0 && $lost <= $injected && $injected <= 4 * $lost"
}

# There is no gap, and so only the sensor's plan tells of them.
all_lost() {
    stream 10 --size 1 --loss 1
    holds "$lost == 10 && $injected == 10"
}

side_by_side clean one_packet_each four_packets_each all_lost
