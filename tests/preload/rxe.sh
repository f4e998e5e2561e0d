# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # "programs" sets these, and sources this.
# The group "rxe": a guest with Soft-RoCE at 192.0.2.2, whose shell is on a serial port.

# in_guest COMMAND: its output goes to guest.log.
in_guest() {
    local line
    echo "+ in the guest: $1"
    echo "{ $1; } </dev/null 2>&1; echo \"status \$?\"" >&"${guest[1]}"
    : >guest.log
    while IFS= read -r line <&"${guest[0]}" && [[ $line != 'status '* ]]; do
        echo "$line" >>guest.log
    done
    [[ $line == 'status 0' ]] || fail "in the guest: $line"
}

# guest_serves READY COMMAND: as "serve" does.
guest_serves() {
    in_guest "timeout 120 stdbuf -oL $2 &>/dev/shm/log & server=\$!; sleep 0.1
        until grep -Eq '$1' /dev/shm/log <(ss -Hlntx; rdma resource show cm_id state LISTEN); do
            kill -0 \$server || break; sleep 0.1; done"
}

# shellcheck disable=SC2016 # The guest expands it.
guest_server_ends() { in_guest 'wait $server || { cat /dev/shm/log; false; }'; }

# both_ways READY PATTERN SERVER CLIENT: the client's command ends where the address goes.
both_ways() {
    local server_command client_command
    read -ra server_command <<<"$3"
    read -ra client_command <<<"$4"
    guest_serves "$1" "$3"
    exits 0 "${roce[@]}" "${client_command[@]}" 192.0.2.2
    says client "$2"
    guest_server_ends

    serve "$1" "${roce[@]}" stdbuf -oL "${server_command[@]}"
    in_guest "timeout 120 $4 $host"
    says guest "$2"
    server_ends
}

group_rxe() {
    needs ib_write_bw rping
    # perftest talks over TCP first, for which this kernel has an address beside the device's.
    ip address add 192.0.2.10/24 dev tap0
    on_wire "tap0,$jumbo" 192.0.2.1 4096
    coproc guest { exec "$here/../vm/boot" --serial bash; }
    in_guest true

    local test host=192.0.2.10
    for test in write read send; do
        both_ways ':18515\b' "$row" "ib_${test}_bw -F -n 50 -t 8" "ib_${test}_bw -F -n 50 -t 8"
    done
    host=192.0.2.1
    both_ways 'rdma_listen$' 'rdma-ping-19:' 'rping -d -s -V -C 20' 'rping -c -Vv -C 20 -a'

    # There the program has two devices, and each is reached through verbs and through librdmacm.
    in_guest "$rdmadev_run ibv_devinfo"
    says guest 'hca_id:\s+rdmadev0'
    says guest 'hca_id:\s+rxe0'
    guest_serves ':18515\b' 'ib_send_bw -F -n 50 -t 8 -d rxe0'
    in_guest "$rdmadev_run ib_send_bw -F -n 50 -t 8 -d rxe0 127.0.0.1"
    guest_server_ends
    guest_serves ':7174\b' "$rdmadev_run rping -s -V -C 20"
    exits 0 "${roce[@]}" rping -c -V -C 20 -a 192.0.2.2
    guest_server_ends
    serve 'rdma_listen$' "${roce[@]}" stdbuf -oL rping -d -s -V -C 20
    in_guest "timeout 120 $rdmadev_run rping -c -Vv -C 20 -a 192.0.2.1"
    says guest 'rdma-ping-19:'
    server_ends

    echo exit >&"${guest[1]}"
    wait "$guest_PID"
}
