#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Runs rdmadev-perf as a user does. Usage: program_test.sh PROGRAM GROUP [OPTIMISATION]
set -euo pipefail

perf=$1
optimisation=${3-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

bandwidth=write_bw,read_bw,send_bw,atomic_bw
verbs=$bandwidth,write_lat,read_lat,send_lat,atomic_lat
eal=(--no-pci --no-huge --no-shconf --no-telemetry -m 256)

fail() {
    cat "$work/out" "$work/err"
    echo "FAILED: $*"
    exit 1
}

# exits STATUS COMMAND...
exits() {
    local status=0
    echo "+ ${*:2}"
    "${@:2}" >"$work/out" 2>"$work/err" || status=$?
    [[ $status == "$1" ]] || fail "exit status $status, not $1"
}

run() { exits 0 "$perf" "$@" --json; }

# Standard output is one JSON object, and this is true of it.
holds() {
    jq -se "length == 1 and (.[0] | $1)" "$work/out" >/dev/null || fail "$1"
}

each() { holds "(.results | length > 0) and all(.results[]; $1)"; }

# says out|err PATTERN
says() { grep -Eq -- "$2" "$work/$1" || fail "no '$2' in std$1"; }

verified() {
    run "$@" --verify
    each '.verified and .errors == 0 and .mops > 0'
}

# refuses STATUS PATTERN ARGUMENT...
refuses() {
    exits "$1" "$perf" "${@:3}"
    says err "$2"
    [[ $1 != 2 || ! -s $work/out ]] || fail "wrong arguments left something on standard output"
}

test_verify() {
    for mtu in 256 1024 4096; do
        verified "bare,$verbs" --mtu $mtu --iters 150 \
            --size "0,1,3,29,65,$((mtu - 1)),$mtu,$((mtu + 1)),9001"
        holds ".mtu == $mtu and (.results | length) == 7 * 9 + 2"
        each '.messages == 150'
    done
    verified "$verbs" --size 5,4099 --qps 5 --iters 201 --atomic cmp_and_swap
    each '.messages == 1005 and .qps == 5'
    for memory in pool range heap; do
        verified "bare,$verbs" --size 65344 --iters 20 --memory $memory
        each ".memory == \"$memory\""
    done
    verified "bare,$verbs" --size 1048579 --iters 3
    # Intervals that divide nothing, in runs that the clock ends.
    verified "$bandwidth" --size 200 -D 0.02 --qps 3 --depth 13 --burst 5 -Q 7 --inline 256
    each '.depth == 13 and .burst == 5 and .signal_every == 7'
    holds '[.results[].inline_size] == [200, 0, 200, 0]'
}

test_loss() {
    for atomic in fetch_and_add cmp_and_swap; do
        verified "$verbs" --size 7,3001 --mtu 1024 --loss 2% --qps 2 --iters 400 -A $atomic
        each '.dropped_packets > 0 and .loss == 0.02'
        holds 'any(.results[]; .resent_packets > 0)'
    done
    run "$bandwidth" --size 8 --loss 0.01 --iters 2000
    each '.bare_ratio > 0 and .messages == 2000'
}

test_gigabyte() {
    if [[ $optimisation == 0 || $optimisation == plain ]]; then
        echo "Verifying 1 GiB takes too long in an unoptimised build."
        exit 77
    fi
    verified write_bw --size 1G --iters 1
    each '.size == 1073741824 and .messages == 1'
}

test_service() {
    verified "$verbs" --engine service --size 0,13,5000 --qps 2 --seconds 0.01
    holds '.engine == "service"'
    run "bare,$bandwidth" --engine service --size 8 --seconds 0.03
    each '.test == "bare" or .bare_ratio > 0'
}

test_devices() {
    local ring=("${eal[@]}" --vdev=net_ring0 --) spec=roce,port=net_ring0,ip=192.0.2.1
    verified "${ring[@]}" "bare,$verbs" -s 3001 -n 50 --device $spec,loopback=port
    holds '.path == "port" and .mtu == 1024'
    verified "${ring[@]}" write_bw -s 3001 -n 50 --device 'roce, port = 0, ip=192.0.2.1, loopback=port '
    holds '.path == "port"'

    verified "${ring[@]}" "$verbs" -s 3001 -n 50 --device roce,port=0,ip=192.0.2.1
    holds '.path == "internal"'
    run "${ring[@]}" -D 0.001 --device $spec
    each '.test != "bare" and (has("bare_ratio") | not)'
    refuses 1 'bare needs a path through a port' "${ring[@]}" bare --device $spec
    refuses 1 "more than the device's 1024" "${ring[@]}" bare --device $spec --mtu 4096
    refuses 1 'cannot share a port' "${ring[@]}" -d $spec -d roce,port=0,ip=192.0.2.2
    refuses 1 'needs its address' "${ring[@]}" --device roce,port=0
    refuses 1 "no port 'net_ring0'" --device $spec

    # Two ports, each of which hears only itself.
    local apart=("${eal[@]}" --vdev=net_ring0 --vdev=net_ring1 -- -d "$spec"
        -d "roce,port=net_ring1,ip=192.0.2.2")
    refuses 1 'RETRY_EXC_ERR' "${apart[@]}" write_bw --timeout 8
    refuses 1 'never arrived' "${apart[@]}" bare
}

test_output() {
    run --seconds 0.002
    holds '([.results[].test] | unique | length) == 9 and .path == "port" and .mtu == 4096'
    each '.errors == 0 and .verified == false and .mops > 0 and .dropped_packets == 0'
    each '[.burst, .depth, .signal_every, .inline_size, .memory] | all(. != null)'
    each '(.gbps - .mops * .size * 8 / 1000 | fabs) < 1e-6'
    each '(.mops - .messages / .seconds / 1e6 | fabs) < 1e-6'
    each '(.test | endswith("_bw")) == (.bare_ratio > 0 and .bare_mops > 0)'
    each '(.test | endswith("_lat")) == (0 < .p50_us and .p50_us <= .p99_us)'
    [[ ! -s $work/err ]] || fail "standard error is not a terminal, yet it was written to"

    run Write_BW,BARE send-lat -s 4K,0x10..32 -n 10 --no-bare --memory HEAP
    holds '[.results[] | "\(.test) \(.size)"][2:4] == ["write_bw 32", "bare 4096"]'
    each 'has("bare_ratio") | not'

    exits 0 "$perf" write_bw,read_lat --size 4k --iters 10
    says out '^write_bw +4K( +[0-9.]+){3} +[0-9.]+% +1 +128 +32 +32 +0 +pool$'
    says out '^test .* p50 us +p99 us'
    exits 0 script -qec "$(printf %q "$perf") send_bw --size 8 --iters 10" /dev/null
    says out 'send_bw 8: +[0-9]+% .* Mops'

    exits 0 "$perf" --help
    says out '--signal-every'
    exits 0 "$perf" --version
    says out '^rdmadev-perf [0-9]'
}

test_failures() {
    for test in ${verbs//,/ }; do
        refuses 1 "$test at size 8 failed: .* RETRY_EXC_ERR\. [A-Z]" "$test" -s 8 --loss 1 \
            --verify --json
        holds '.error | contains("RETRY_EXC_ERR")'
        each '.errors == 1 and .verified == false and .messages == 0'
    done
    refuses 1 'EAL did not start' --no-such-option -- bare --json
    holds '.results == []'
    # shellcheck disable=SC2016 # The inner shell expands it.
    exits 1 bash -c '"$0" bare -n 1 --json >/dev/full' "$perf"
    says err 'cannot write the results'

    # Ctrl-C while traffic flows, and while it waits out a timeout of hours.
    for loss in 0 1; do
        exits 130 timeout --foreground --preserve-status -s INT 2 \
            "$perf" send_bw -s 8 -D 1000 --loss $loss --timeout 31 --json
        holds '.interrupted and (has("error") | not)'
    done
}

test_arguments() {
    refuses 2 "'writ_bw' is not a test.* write_bw" writ_bw
    refuses 2 "'' is not a test" write_bw,
    refuses 2 "'--sise' is not an option" write_bw --sise 8
    refuses 2 "'-z' is not an option" write_bw -z 8
    refuses 2 'EAL options go first' --no-huge -m 256 write_bw
    refuses 2 'EAL options go first' -l 0-1 write_bw
    refuses 2 'only those go before --' write_bw -- --size 8
    refuses 2 '--size' write_bw --size
    refuses 2 "--size: '8x' is not a whole number" write_bw --size 8x
    refuses 2 "--size: '-1' is not a whole number" write_bw --size -1
    refuses 2 'more than the largest message' write_bw --size 1073741825
    refuses 2 'runs backwards' write_bw --size 1m..8
    refuses 2 'atomics act on 8 bytes' atomic_bw --size 64
    refuses 2 "--seconds: 'nan' is not a time" write_bw --seconds nan
    refuses 2 "--depth: '0' is not from 1" write_bw --depth 0
    refuses 2 "--mtu: '1500' is not 256" write_bw --mtu 1500
    refuses 2 "--loss: '2' is not a fraction" write_bw --loss 2
    refuses 2 'not one of: pool, range, heap' write_bw --memory disk
    refuses 2 'cannot be more than --depth 8' write_bw --depth 8 --signal-every 9
    refuses 2 '--memory pool holds at most' write_bw --size 1m --memory pool
    refuses 2 '--verify needs a buffer' write_bw --size 1g --qps 2 --verify
    refuses 2 '--qps times --depth' write_bw --qps 4k --depth 4k
    refuses 2 'only two ends' -d a -d b -d c
    refuses 2 'excludes' --engine service --device roce
    # Past a limit that only the device knows.
    refuses 2 ' -I: .* at most 1024 bytes inline' write_bw -I 2k -s 2k
    refuses 2 ' -t: .* at most 65536 requests' write_bw -t 128k
    refuses 2 ' --tx-depth: .* at most' write_bw --tx-depth=128k --json
    refuses 2 ' -l: .* at most' write_bw -l 128k

    run write_bw --Size 8 --ENGINE service --Iters=10 --no-bare
    holds '.engine == "service" and .results[0].size == 8'

    # The default that the help states is the one that applies.
    exits 0 "$perf" --help
    local limit
    limit=$(sed -nE 's/.*this size inline \(([0-9]+)\)/\1/p' "$work/out")
    run write_bw --size "$limit,$((limit + 1))" --iters 10 --no-bare
    holds "[.results[].inline_size] == [$limit, 0]"
}

"test_$2"
