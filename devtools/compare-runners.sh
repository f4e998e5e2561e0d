# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # "compare" sets these, and sources this.
# How devtools/compare runs each program. A function run_NAME leaves its figures in $work/result.

# pair READY SERVER... -- CLIENT...: runs the client once the server has printed READY. The client's
# output is left in $work/client. With "endless" set, the server is then stopped.
pair() {
    local ready=$1 command=() limit=$((60 + 20 * 10#0${seconds%%.*}))
    shift
    while [[ $1 != -- ]]; do
        command+=("$1")
        shift
    done
    shift
    : >"$work/server"
    timeout $limit taskset -c "${cpus%,*}" stdbuf -oL "${command[@]}" &>"$work/server" &
    until grep -q "$ready" "$work/server"; do
        kill -0 $! 2>/dev/null || die "${command[*]} failed: $(<"$work/server")"
        sleep 0.02
    done
    timeout --foreground $limit taskset -c "${cpus#*,}" "$@" >"$work/client" 2>"$work/errors" ||
        die "$* failed: $(cat "$work/client" "$work/errors")"
    if [[ ${endless-} ]]; then
        kill $!
    fi
    wait $! || [[ ${endless-} ]] || die "${command[*]} failed: $(<"$work/server")"
}

# alone COMMAND...: likewise, for one that needs no server.
alone() {
    timeout --foreground 600 taskset -c "$cpus" "$@" >"$work/client" 2>"$work/errors" ||
        die "$* failed: $(cat "$work/client" "$work/errors")"
}

# run_perf LINK ARGUMENT...
#
#   here               one process: on ring ports, unless the arguments name a device
#   loop,KEY=VALUE...  one process, and a roce device with these keys on a port that loops back
#   service,DRIVER     one process, and that driver's engine on a service core
#   shm, memif         two processes
#   af_packet, af_xdp  two processes on the veth pair
run_perf() {
    local eal=(--no-pci --no-huge --no-shconf --no-telemetry -m 512)
    local test=("${@:2}" --seconds "$seconds" --json) listen=(--listen --port "$port")
    case $1 in
    here) alone "$perf" "${test[@]}" ;;
    loop,*)
        alone "$perf" "${eal[@]}" -l "${cpus%,*}" --vdev net_ring0 -- "${test[@]}" \
            --device "roce,port=0,mtu=4096,loopback=port,${1#*,}"
        ;;
    service,*)
        alone "$perf" "${eal[@]}" -l "$cpus" -S "${cpus#*,}" -- "${test[@]}" \
            --device "${1#*,},engine=service"
        ;;
    shm)
        pair Listening "$perf" --device shm "${listen[@]}" -- \
            "$perf" --device shm "${test[@]}" --connect "127.0.0.1:$port"
        ;;
    memif) pair Listening "$perf" "${listen[@]}" -- "$perf" "${test[@]}" --connect "192.0.2.1:$port" ;;
    af_packet | af_xdp)
        eal+=(--vdev "net_${1}0,iface=wire")
        # "pair" splits at the first "--", so the server's is spelt by a shell.
        # shellcheck disable=SC2016
        pair Listening ip netns exec "${namespaces[0]}" bash -c \
            'exec "$@" -- --device roce,port=0,ip=192.0.2.1/24 --listen' server \
            "$perf" "${eal[@]}" -l "${cpus%,*}" -- \
            ip netns exec "${namespaces[1]}" "$perf" "${eal[@]}" -l "${cpus#*,}" -- \
            --device roce,port=0,ip=192.0.2.2/24 "${test[@]}" --connect 192.0.2.1
        ;;
    *) die "perf has no link '$1'" ;;
    esac
    jq '.results[0] | .connect_ms = .connect_seconds * 1e3' "$work/client" >"$work/result"
}

# run_bench roce|shm OPERATION COUNT
run_bench() {
    alone "$build/devtools/bench/bench" "$@" "$seconds"
    tail -n 1 "$work/client" >"$work/result"
}

# The columns of a bandwidth test are size, count, peak, Gb/s and M/s. A latency test has its median
# in the fifth.
read_perftest() {
    awk '$1 ~ /^[0-9]+$/ && $2 ~ /^[0-9]+$/ {
            printf "{\"mops\": %s, \"gbps\": %s, \"p50_us\": %s}\n", $5, $1 * $5 * 8 / 1e3, $5
        }' "$work/client" >"$work/result"
}

# run_perftest PROGRAM ARGUMENT...: on shm, through rdmadev-run.
run_perftest() {
    local program=("$build/app/run/rdmadev-run" "$@" -F --port "$port")
    pair Waiting "${program[@]}" -- "${program[@]}" 127.0.0.1
    read_perftest
}

# run_guest rxe0|rdmadev0 PROGRAM ARGUMENT...: both ends of one of perftest's, in an emulated guest.
run_guest() {
    local program=("${@:2}" -F --ib-dev "$1")
    [[ $1 == rxe0 ]] || program=("$build/app/run/rdmadev-run" "${program[@]}")
    # shellcheck disable=SC2016 # The guest expands it.
    alone "$root/tests/vm/run" bash -c '"$@" >/dev/null &
        until ss -Hlnt | grep -q :18515; do kill -0 $! || exit; sleep 0.1; done
        "$@" 127.0.0.1 && wait $!' guest "${program[@]}"
    read_perftest
}

# run_tcp ping-pong|throughput BYTES: the kernel's TCP on the veth pair. A ping-pong polls.
run_tcp() {
    local options=(--tcp --ip 198.51.100.1 --port $((++port)) --msg-size "$2")
    [[ $1 == throughput ]] || options+=(--nonblocked)
    endless=yes pair 'using' ip netns exec "${namespaces[0]}" sockperf server "${options[@]}" -- \
        ip netns exec "${namespaces[1]}" sockperf "$1" "${options[@]}" --time 1
    awk -v bytes="$2" '/percentile 50.000/ { printf "{\"p50_us\": %s}\n", $NF }
        /Message Rate is/ {
            printf "{\"mops\": %s, \"gbps\": %s}\n", $6 / 1e6, $6 * bytes * 8 / 1e9
        }' "$work/client" >"$work/result"
}

# run_ucx mapped|heap|tcp TEST BYTES
#
# The last is TCP on loopback. ucx_perftest has UCX allocate its buffers. By default those are System V segments, which the peer
# can map, and UCX_ALLOC_PRIO makes them the heap's. It takes a count and not a time, so a first
# run that is not reported finds the rate.
run_ucx() {
    [[ $# == 3 && $1 =~ ^(mapped|heap|tcp)$ ]] || die "ucx needs mapped, heap or tcp, a test and a size, not '$*'"
    local slowness=1
    [[ $1 != tcp ]] || slowness=10
    [[ ${ucx_rates[$*]-} ]] || time_ucx "$@" $((1 + 200000000 / ($3 + 4000) / slowness))
    time_ucx "$@" "$(jq -n "${ucx_rates[$*]} * 1e6 * (\"0$seconds\" | tonumber) | ceil")"
}

# time_ucx mapped|heap|tcp TEST BYTES COUNT
time_ucx() {
    local program=(env --unset UCX_ALLOC_PRIO 'UCX_TLS=sm,self')
    [[ $1 != heap ]] || program+=(UCX_ALLOC_PRIO=heap)
    [[ $1 != tcp ]] || program+=(UCX_TLS=tcp UCX_NET_DEVICES=lo)
    program+=("$ucx" -p "$port")
    pair Waiting "${program[@]}" -- "${program[@]}" 127.0.0.1 -t "$2" -s "$3" -n "$4" -f -v
    # The columns: count, three latencies, two bandwidths, two rates.
    jq -eR --argjson bytes "$3" 'select(test("^ *[0-9]+(,[0-9.]+){7}$")) | split(",")
        | (.[7] | tonumber / 1e6) as $mops
        | {mops: $mops, gbps: ($mops * $bytes * 8 / 1e3), p50_us: (.[1] | tonumber)}' \
        "$work/client" >"$work/result" || die "$ucx printed no figures: $(<"$work/client")"
    local rate
    rate=$(jq .mops "$work/result")
    # A latency test's rate counts both halves of a round trip.
    [[ $2 != *_lat ]] || rate="$rate / 2"
    ucx_rates[$1 $2 $3]=$rate
}
