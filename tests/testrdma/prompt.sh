#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Types at the prompt, through a pseudo-terminal.
source "$(dirname "$0")/common.sh"

start() {
    rm -f keys screen
    mkfifo keys
    # The shell outlives Ctrl-C, to report the status and the terminal's settings.
    # shellcheck disable=SC2016
    TESTRDMA=$program SHELL=/bin/sh script -qfc 'trap : INT; before=$(stty -g); "$TESTRDMA"
        echo "status $?"; [ "$before" = "$(stty -g)" ] && echo restored' /dev/null <keys >>screen &
    exec 3>keys
    await screen 'testrdma> '
}

# press KEYS TEXT...: all of TEXT must then appear.
press() {
    local text
    : >screen
    printf '%b' "$1" >&3
    shift
    for text; do
        await screen "$text"
    done
}

leave() {
    press "$1" "status 0" restored
    exec 3>&-
    wait $!
}

start
# What the banner suggests works.
press "$(sed -n 's/^    //p' screen | tr -d '\n')" "|hello" "RDMA_WRITE id 1 SUCCESS" tx_packets
press 'check counter qp1 rx_write_requests > 100 within 30s\rstop traffic\r' "messages checked"

# Commands, names, options and values complete, in any letter case.
press 'CR\tc\tlonely worker1 s\t8\rshow lo\t\r' "cq       lonely   on worker1, size 8"
press 'cre\tmr m pd0 acc\tloc\t,at\t\rshow m\r' "access local-write,atomic"
press 'expect f\tcheck cou\tqp0 retr\t> 0\r' "failed as expected: retransmitted_packets of qp0 is 0"
press 'post \t' "fetch-add" "Add to 8 bytes"
press 'write q\t\t' " qp0 " " qp1 "
press '0 mr0:8 mr1 fence ?' " unsignaled " "<Enter>"
[[ $(<screen) != *"wait for earlier READs"* ]] || die "a flag that was given is offered again"
press 'id ?' "<N>"
press '41\rpoll cq0\r' "id 41 SUCCESS"
press '\e[A\e[A\rpoll cq0\r' "id 41 SUCCESS"

press 'lis\tserver worker1 t\tuc\rpoll cm se\t?' "listening on 192.0.2.2:7471" " established "
press '\r' "server: no events"

# Mistakes and interrupted waits leave the session running.
press 'resize cq0 lots\r' "error: 'lots' is not a whole number" "usage: resize CQ SIZE"
press "echo $(printf '%0600d' 0)\r" "error: the line is longer than 511"
press 'post send qp0 mr0:1 imm 1\rpost recv qp1 mr1\rpoll cq1 2 timeout 1min\r' 'imm 0x1'
press '\003' "error: interrupted"
# This fails only when its retries have run out, while the prompt is waiting.
press 'inject loss worker0 1\rstart traffic qp0\r' "error: traffic on qp0 failed" RETRY_EXC_ERR
leave '\004'

start
press 'create mbuf m pool1\rpost recv qp1 m\rstart traffic qp1\rshow traffic\r' running
leave '\003'

start
leave 'quit\r'
