#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: tests/ports/isolate tests/ports/setups.sh PAGE HEADING BUILD_FOLDER
#
# Runs the commands under one heading of doc/setups.md, as they are written.
set -euo pipefail

page=$(realpath "$1") heading=$2 build=$(realpath "$3")

skip() {
    echo "$*" >&2
    exit 77
}

for cpu in 0 1; do
    taskset -c $cpu true 2>/dev/null || skip "the page's commands use CPU $cpu"
done
if [[ $heading != memif ]]; then
    refusal=$(ip link add probe type veth 2>&1) || skip "cannot make a veth pair: $refusal"
fi
if [[ $heading == AF_XDP ]]; then
    grep -qE '^ +0 +0 +4294967295$' /proc/self/uid_map || skip "loading an XDP program needs root"
    grep -q '^XDP ' /proc/net/protocols || skip "this kernel has no AF_XDP sockets"
fi

cd /run
ln -s "$build" build
# net_af_xdp never frees this handle.
echo leak:xsk_umem__create >known-leaks
export LSAN_OPTIONS=${LSAN_OPTIONS-}:suppressions=/run/known-leaks
awk -v heading="## $heading" '/^## / { inside = $0 == heading }
    /^```/ { code = $0 == "```sh"; next }
    inside && code' "$page" >commands

# After a failure a server may still be waiting for its client.
bash -eo pipefail -c 'trap "jobs -p | xargs -r kill" EXIT; set -x; source commands' | tee output
grep -q '^write_bw ' output
grep -q '^ping data: rdma-ping-2: ' output
[[ ! $(ip netns list) ]] # It has cleaned up.
