#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Runs rdmadev-perf in two processes, over memif. Usage: pair_test.sh PROGRAM GROUP
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# A process may be kept off its CPU for long when tests run side by side.
client=(--connect "192.0.2.1:$port" --timeout 17)

test_tests() {
    listen --forever
    verified "bare,$verbs" "${client[@]}" -s 0,13,9001 -q 2 -n 40
    holds '.role == "client" and .peer == "192.0.2.1" and .mtu == 4096 and .buffers_returned'
    each '.messages == 80'
    verified "$verbs" "${client[@]}" -s 3001 -m 1024 -n 60 --loss 3% -u 13 -A cmp_and_swap
    holds '([.results[].dropped_packets] | add) > 0 and .mtu == 1024'
    each '.recovery == "selective"'
    verified "bare,$bandwidth" "${client[@]}" -b -s 70000 -n 10 --recovery go-back-n
    each '.messages == 20 and (.test == "bare" or .recovery == "go-back-n")'
    verified write_bw,send_bw,send_lat "${client[@]}" -c UC --srq -s 5000 -q 3 -n 20
    each '.messages == 60'
    verified send_bw,send_lat "${client[@]}" -c UD -s 4096 -q 3 -n 50 --loss 5% -u 10
    each '.lost_messages > 0 and .messages + .lost_messages == 150'

    run "$verbs" "${client[@]}" -s 8 -D 0.02
    each 'if .test | endswith("_bw") then .bare_ratio > 0 else .bare_p50_us > 0 and has("added_us") end'
    run write_bw "${client[@]}" -b -s 1m -D 0.02
    each '.bare_ratio > 0'
    run write_bw "${client[@]}" -s 8 -q 10000 -t 16 -n 16 --no-bare
    each '.messages == 160000 and .connect_seconds > 0 and .bytes_per_qp > 0'

    stop_listener 8
    jq -se 'length == 9 and all(has("error") | not) and all(.buffers_returned)' "$work/out" >/dev/null ||
        fail "the listener did not report each run"
}

test_channels() {
    listen --forever
    verified "$channels" "${client[@]}" -s 0,32,70001 -q 2 -n 40
    each '.messages == 80'
    verified channel_bw "${client[@]}" --echo -s 32,3001 -m 1024 -n 300 -l 2 --loss 3% -u 14
    each '.messages == 300 and .dropped_packets > 0'
    run "$channels" "${client[@]}" --echo -s 32 -D 0.03 --histogram
    each '.bare_ratio > 0 or .bare_p50_us > 0'
    local histogram
    histogram=$(jq -c '.results[1].histogram' "$work/out")
    verified "${eal[@]}" "--lcores=(0-1)@($cpus)" -- channel_bw "${client[@]}" -b -s 100 -q 3 -n 50
    each '.lcores == 2 and .messages == 300'

    # The next client comes while a hub still has the worker's events.
    kill_during client channel_bw --echo -s 1500 --no-bare --connect "192.0.2.1:$port"
    verified channel_lat "${client[@]}" -n 10
    stop_listener 6
    jq -se "all(.buffers_returned) and .[2].results[1].histogram == $histogram and
        map(has(\"error\")) == [false, false, false, false, true, false, false]" "$work/out" >/dev/null ||
        fail "the listener did not report each run"
}

test_setups() {
    # The client may come first, and the listener prints the same run.
    start client write_bw,read_lat -s 8 -n 100 --connect 192.0.2.1 --port $port -u 17 --json
    sleep 0.5
    start listener --listen --port $port
    ends client 0
    each '.messages == 100'
    ends listener 0
    says out '^Listener on one lcore, and the client at 192.0.2.2 on one lcore'
    says out '^read_lat +8 '

    # The smaller MTU holds, and bare follows the address family and the VLAN.
    listen --device roce,port=0,ip=2001:db8::1,vlan=5
    run bare,write_bw,send_lat -s 3001 -n 100 -u 17 --connect "[2001:db8::1]:$port" \
        --device roce,port=0,ip=2001:db8::2,vlan=5,mtu=4096
    holds '.mtu == 1024 and .results[1].bare_ratio > 0 and .results[2].bare_p50_us > 0'
    ends listener 0
    holds '.role == "listener" and .peer == "2001:db8::2" and (.results | length) == 3'

    listen --engine service
    run write_bw,write_lat "${client[@]}" -s 8 -n 20
    each '.bare_ratio > 0 or .bare_p50_us > 0'
    ends listener 0
}

test_lcores() {
    local memif="--vdev=net_memif0,socket=/perf-test-$$,bsize=8192" device=roce,port=0,mtu=4096
    local two=("${eal[@]}" "--lcores=(0-1)@($cpus)") three=("${eal[@]}" "--lcores=(0-2)@($cpus)")
    listen "${three[@]}" -- --forever
    verified "${two[@]}" -- "$bandwidth,send_lat,channel_bw" "${client[@]}" -s 5000 -q 7 -n 20
    holds '.lcores == 2 and .peer_lcores == 3'
    verified write_bw "${client[@]}" -b -s 8 -n 50
    each '.qps == 3 and .lcores == 1 and .messages == 300'
    verified bare "${client[@]}" -s 8 -n 50
    stop_listener 3

    listen "${two[@]}" "$memif,role=server" -- --device $device,ip=192.0.2.1 --queues 2
    run "${two[@]}" "$memif,role=client" -- write_bw,send_bw "${client[@]}" -s 8 -D 0.02 \
        --device $device,ip=192.0.2.2 --queues 2
    each '.lcores == 2 and .mops > 0'
    ends listener 0
}

test_endings() {
    # No test listens below 20000.
    start astray --connect "192.0.2.1:$((port % 10000 + 1))"

    # Each end hears why the other gave up.
    listen
    refuses 1 'RETRY_EXC_ERR' write_bw "${client[@]}" --loss 1 -u 8
    ends listener 1
    says err 'the peer gave up: .*RETRY_EXC_ERR'

    listen --device roce,port=0,ip=192.0.2.1
    refuses 1 "more than the listener's 1024" write_bw "${client[@]}" --mtu 2048
    ends listener 1

    listen "${eal[@]/#256/64}" "--lcores=0@($cpus)" -- # With little memory.
    refuses 1 'the peer gave up: cannot allocate' write_bw "${client[@]}" -s 64m --memory range -n 1
    ends listener 1

    # That holds also if the listener is kept off its CPU just then.
    for held in 0 1; do
        listen
        refuses 1 'no other server has its socket' --listen --port $port
        start client bare "${client[@]}" -s 8 -D 1000
        awaits client.out '^Client on'
        ((held == 0)) || kill -STOP "${pids[listener]}"
        kill -TERM "${pids[client]}"
        sleep $held
        ((held == 0)) || kill -CONT "${pids[listener]}"
        ends client 130
        ends listener 1
        says err 'the peer gave up: it was interrupted'
    done

    ends astray 1
    says err "no memif server appeared .* with --port $((port % 10000 + 1))"
}

test_kills() {
    listen
    kill_during listener send_bw -b -s 1m --no-bare --connect "192.0.2.1:$port"
    ends client 1
    says err 'send_bw at size 1M failed: .*RETRY_EXC_ERR\. [A-Z]'
    says err 'drained: [1-9][0-9]* requests were flushed, and all buffers came back'

    listen
    kill_during client send_bw -s 8 -q 4 --no-bare --connect "192.0.2.1:$port"
    ends listener 1
    holds '(.error | test("RETRY_EXC_ERR\\. [A-Z]")) and .buffers_returned and .flushed_requests > 0'

    # The next client comes before the listener has noticed.
    listen --forever
    kill_during client write_bw -s 8 --connect "192.0.2.1:$port"
    verified write_bw "${client[@]}" -s 8 -n 100
    stop_listener 2
    jq -se '[.[] | has("error")] == [true, false, false] and all(.buffers_returned)' "$work/out" >/dev/null ||
        fail "the listener did not report a failed run and then a good one"
}

"test_$2"
