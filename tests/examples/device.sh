#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: device.sh RPING HELLO FASTREG
# The examples' part of on_device.sh.
here=$(dirname "$(realpath "$0")") hello=$(realpath "$2") fastreg=$(realpath "$3")
source "$here/../testrdma/common.sh"

"$hello" "$RDMADEV_TEST_DEVICE" | diff "$here/hello.txt" -

if [[ $DEVICE_HAS == *" FASTREG "* ]]; then
    "$fastreg" "$RDMADEV_TEST_DEVICE" | diff "$here/fastreg.txt" -
else
    program=$fastreg run 1 "$RDMADEV_TEST_DEVICE"
    has err "has no fast registration"
fi

ours() { exec "$program" --device "$RDMADEV_TEST_DEVICE" "$@"; }
theirs() { exec stdbuf -oL rping -d "$@"; }

# pings SERVER CLIENT PORT READY: READY is what that server prints.
pings() {
    local options=(-a "$DEVICE_ADDRESS" -p "$3" -C 20 -S 5000 -vV)
    "$1" -s "${options[@]}" >"server$3" 2>&1 &
    await "server$3" "$4"
    # rdma-core's says so just before it listens.
    until [[ $1 == ours || $(rdma resource show cm_id) == *LISTEN*:$3* ]]; do
        sleep 0.05
    done
    ("$2" -c "${options[@]}") >client 2>&1 ||
        die "$2 as client of $1:" "$(tail -n 5 client "server$3" | cut -c-200)"
    wait $! || die "$1 as server of $2:" "$(tail -n 5 "server$3" | cut -c-200)"
    has client "ping data: rdma-ping-19: "
    has "server$3" "server ping data: rdma-ping-19: "
}

pings ours ours 7174 "listening on"
if [[ $DEVICE_HAS == *" NIC "* ]]; then
    pings ours theirs 7175 "listening on"
    pings theirs ours 7176 rdma_listen
fi

run 1 --device "$RDMADEV_TEST_DEVICE" -c -a "$DEVICE_ADDRESS" -p 7177
has err "cannot connect to" listen
echo "examples: passed in $SECONDS s"
