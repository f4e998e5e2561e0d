#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: telemetry.sh SUBJECT
# Asks dpdk-telemetry.py about the objects that telemetry_subject.cpp describes.
# shellcheck disable=SC2016 # The dollars are jq's.
source "$(dirname "$0")/../testrdma/common.sh"

if ! command -v dpdk-telemetry.py >/dev/null; then
    echo "skipped: dpdk-telemetry.py is not installed"
    exit 77
fi
export RUNTIME_DIRECTORY=$PWD PYTHONUTF8=1

mkfifo input
"$program" <input >out 2>err &
subject=$!
exec 3>input
trap 'cat err >&2; clean_up' EXIT
until grep -q ^ready out; do
    kill -0 $subject || die "the subject has ended"
    sleep 0.05
done
read -r _ refused forgotten < <(grep ^ready out)
has out "waits for poll: it needs service" "which no service lcore is running"

# ask COMMAND...: leaves the answers in the file "answers", as an array.
ask() {
    printf '/rdmadev/%s\n' "$@" | dpdk-telemetry.py | jq -s 'map(.[])' >answers
    holds "length == $# and all(. != null)"
}

# holds FILTER...
holds() {
    local filter
    for filter; do
        jq -e "$filter" answers >/dev/null || die "not true: $filter" "$(head -c 3000 answers)"
    done
}

ask list info,0 workers,0 stats,0 worker_stats,0,1 "qp_stats,0,$refused"
holds '.[0][0] == 0' '.[2] == [0, 1]' \
    '.[1] | .driver == "roce" and .address == "192.0.2.1" and .link == "up" and .qps == 10002' \
    '.[1].capabilities | index("CAPTURE")' \
    '.[3] | .send_requests == 2 and .port_xmit_data > 0 and has("rx_icrc_encapsulated")' \
    '.[4] | .send_requests == 1 and .tx_packets == 0' '(.[3] | keys) == (.[4] | keys)' \
    '.[5] | .rnr_nak_retry_err > 0 and .out_of_buffer > 0'

ask "qp_dump,0,$refused" "qp_dump, 0, $(printf %#X "$forgotten")" "qp_dump,0,$((refused + 1))"
holds '.[0] | (.waits_for | has("rnr") and has("receive")) and .state == "RTS"' \
    '.[1].waits_for.poll | test("nobody has polled")' '.[2].waits_for | keys == ["connection"]'

# The pages hold every QP once, in order. One client asks for them all.
coproc client { PYTHONUNBUFFERED=1 dpdk-telemetry.py; }
next=0
while [[ $next != null ]]; do
    echo "/rdmadev/qps,0,$next" >&"${client[1]}"
    read -r page <&"${client[0]}"
    echo "$page"
    next=null
    [[ ! $page =~ \"next\":\ ([0-9]+) ]] || next=${BASH_REMATCH[1]}
done >pages
echo quit >&"${client[1]}"
jq -s 'map(.[])' pages >answers
holds 'all(.total == 10002)' '[.[].numbers[]] | length == 10002 and . == unique' \
    '[.[].workers[]] | add == 5001' '[.[].types[]] | length == 10002 and unique == ["RC"]' \
    '[.[].states[]] | group_by(.) | map([.[0], length]) == [["RESET", 10000], ["RTS", 2]]'

ask info info,9 list,0 stats,-1 stats,4294967296 qps,0,1,2 worker_stats,0,2 qp_dump,0,1 'stats,0,' \
    'stats,"}\\é' "stats,$(printf 'é%.0s' {1..200})"
holds 'all(keys == ["error"])' '.[0].error | test("parameters .* device_id")' \
    '.[1].error | test("no device 9")' '.[6].error | test("no worker 2")' \
    '.[7].error | test("no QP 1 ")' '.[9].error | contains("\"}\\\\??")'

# Objects that come and go are either described or said to be absent.
racing=()
for _ in {1..50}; do
    racing+=({info,stats,workers,qps}",1" "worker_stats,1,0" qp_{stats,dump}",1,"{16..19})
done
deadline=$((SECONDS + 120))
until ask "${racing[@]}" && jq -e 'any(objects | .sends) and any(objects | .error)' answers >/dev/null; do
    ((SECONDS < deadline)) || die "no QP was ever caught alive"
done
holds 'map(objects | .error // empty) | all(test("no (device|worker|QP)"))'

exec 3>&-
wait $subject || die "the subject has failed"
