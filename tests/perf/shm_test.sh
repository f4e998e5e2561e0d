#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# What device_test.sh leaves out of the benchmark on shm.
# Usage: tests/support/on-shm shm_test.sh PROGRAM GROUP
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

device=(--device "$RDMADEV_TEST_DEVICE")
address=${RDMADEV_TEST_DEVICE#*ip=}
# A process may be kept off its CPU for long when tests run side by side.
client=("${device[@]}" --connect "$address:$port" --timeout 17)
two_lcores=("${eal[@]}" "--lcores=(0-1)@($cpus)")

test_memory() {
    listen --forever "${device[@]}"
    # The port that the listener has is not in the way of a run that has both its ends.
    exits 0 "$perf" write_bw,send_lat "${device[@]}" "${device[@]}" --port $port -n 100
    says out '^Both ends on one lcore, engine inline, .* through shared memory'
    says out '^write_bw .* mapped$'

    local memory
    for memory in mapped heap; do
        verified "$verbs" "${client[@]}" -s 13,300001 -q 2 -n 40 --memory $memory
        each ".memory == \"$memory\" and .messages == 80"
        each "if .memory == \"mapped\" and (.test | test(\"^send\") | not)
            then .mapped_requests >= .messages else .mapped_requests == 0 end"
    done
    # The loops that are measured, which --verify does not take.
    run "$verbs,$channels" "${client[@]}" -s 8 -D 0.01
    each '.mops > 0 and .memory == if .test | test("^channel") then "pool" else "mapped" end'
    stop_listener 3

    verified "${two_lcores[@]}" -- "$bandwidth,channel_bw" "${device[@]}" -b -s 5000 -n 50
    each '.lcores == 2 and .messages == 200'
    verified "${two_lcores[@]}" -S 1 -- write_bw,send_lat -s 5000 -n 20 \
        --device "$RDMADEV_TEST_DEVICE,engine=service" --memory pool
    holds '.engine == "service"'

    refuses 2 'bare needs an ethdev port' bare "${device[@]}"
    refuses 2 'needs the capability MAPPED_MEMORY' write_bw --memory mapped
    refuses 1 'reaches only other shm devices' "${two_lcores[@]}" --vdev=net_ring0 -- \
        "${device[@]}" --device roce,port=0,ip=192.0.2.1
}

test_kills() {
    listen "${device[@]}"
    kill_during listener write_bw -s 1m "${client[@]}"
    ends client 1
    says err 'write_bw at size 1M failed: '
    says err 'all buffers came back'

    listen --forever "${device[@]}"
    kill_during client send_bw -s 8 -q 4 "${client[@]}"
    kill_during client channel_bw --echo -s 1500 "${client[@]}"
    verified write_bw "${client[@]}" -s 8 -n 100
    stop_listener 3
    jq -se 'map(has("error")) == [true, true, false, false] and all(.buffers_returned)' \
        "$work/out" >/dev/null || fail "the listener did not report two failed runs and a good one"
}

"test_$2"
