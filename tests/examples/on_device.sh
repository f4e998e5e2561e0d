#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: on_device.sh TESTRDMA RDMADEV-PERF RPING HELLO FASTREG
# Runs the tools and the examples on RDMADEV_TEST_DEVICE, a device without an ethdev port. Each
# part is given the device's address and its capabilities, with NIC or else ENGINE among them.
set -euo pipefail
tests=$(dirname "$(realpath "$0")")/..

if [[ -z ${RDMADEV_TEST_DEVICE-} ]]; then
    echo "RDMADEV_TEST_DEVICE names no device."
    exit 77
fi
shown=$("$1" --device "$RDMADEV_TEST_DEVICE" <<<$'show dev0\nshow stats dev0 zeros')
echo "$shown"
DEVICE_ADDRESS=$(sed -nE 's/.*, address ([^,]+).*/\1/p' <<<"$shown")
DEVICE_HAS=" $(sed -nE 's/^ +has: +//p' <<<"$shown" | tr '\n' ' ')"
if [[ $shown == *' engine, link '* ]]; then DEVICE_HAS+='ENGINE '; else DEVICE_HAS+='NIC '; fi
DEVICE_COUNTERS=" $(sed -nE 's/^  ([a-z_]+) +[0-9]+  .*/\1/p' <<<"$shown" | tr '\n' ' ')"
export DEVICE_ADDRESS DEVICE_HAS DEVICE_COUNTERS

failed=0
"$tests/testrdma/device.sh" "$1" || failed=1
"$tests/perf/device_test.sh" "$2" || failed=1
"$tests/examples/device.sh" "${@:3}" || failed=1
exit $failed
