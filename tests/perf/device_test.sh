#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The benchmark's part of ../examples/on_device.sh. Usage: device_test.sh PROGRAM
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

device=(--device "$RDMADEV_TEST_DEVICE")
# An emulated CPU may be kept from its work for long.
client=("${device[@]}" --connect "$DEVICE_ADDRESS" --port "$port" --timeout 18)

can() { [[ $DEVICE_HAS == *" $1 "* ]]; }

# The tour in one process, as a user with the usual memlock limit.
as_user=(prlimit --memlock=8388608)
((EUID != 0)) || as_user+=(setpriv --bounding-set -ipc_lock)
exits 0 "${as_user[@]}" "$perf" "${device[@]}" --verify --iters 6 --timeout 18 --port $((port + 1)) --json
left_out='"bare"'
can ATOMIC || left_out='"atomic_bw", "atomic_lat", "bare"'
if can ENGINE; then
    holds '.path == "shm" and .engine == "inline" and (has("lockable_bytes") | not)'
else
    holds '.path == "nic" and .engine == "nic" and .lockable_bytes == 3145728'
fi
holds "(.left_out | keys) == [$left_out] and
    ([.results[].test] + (.left_out | keys) | unique | length) == 11 and
    all(.results[]; .verified and .messages == 6 and (has(\"resent_packets\") | not))"

listen --forever "${device[@]}"
runs=0

# serves CHECK ARGUMENT...: a run against the listener, with this true of each result.
serves() {
    run "${client[@]}" "${@:2}"
    each ".errors == 0 and $1"
    runs=$((runs + 1))
}

serves '.verified and .messages == 120' --verify -s 1,9001 -q 2 -n 60 -t 4
# Far more SENDs than receives, which over iWARP only credits keep in step.
serves '.messages == 4000' send_bw,write_bw -b -s 64 -q 2 -n 1000 -t 8
serves '.verified and .messages == 600' channel_bw --echo --verify -s 32,3001 -q 2 -n 300 --window 32k
refuses 2 'needs the capability CAPTURE' "${device[@]}" --capture "$work/never" --port $((port + 1))
if can SRQ; then
    serves '.verified and .messages == 150' send_bw,send_lat --verify --srq -s 3001 -q 3 -n 50 -t 4
fi
for type in UC UD; do
    if can $type; then
        serves '.verified and .messages + .lost_messages == 40' --verify -c $type -s 1000 -q 2 -n 20
    else
        refuses 2 "needs the capability $type" "${device[@]}" -c $type --port $((port + 1))
    fi
done

stop_listener $runs
jq -se "length == $runs + 1 and all(.buffers_returned and (has(\"error\") | not))" "$work/out" \
    >/dev/null || fail "the listener did not report each run"
echo "rdmadev-perf: passed in $SECONDS s"
