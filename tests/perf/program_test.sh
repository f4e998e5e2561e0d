#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Runs rdmadev-perf as a user does. Usage: program_test.sh PROGRAM GROUP [OPTIMISATION]
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"
optimisation=${3-}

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

    local bytes=write_bw,read_bw,send_bw,write_lat,send_lat
    verified $bytes --size 0,3,29,9001 --iters 40 --sge 7 --offset 61 --region-each
    holds '[.results[0:4][].sge] == [1, 3, 7, 7]'
    each '.offset == 61 and .region_each and .memory == "heap"'
    verified send_bw -c UD --srq --size 5,1000 --iters 40 --sge 16 --offset 1
    run write_bw,send_bw --size 100 --iters 3000 --buffers 1k --qps 2
    each '.buffers == 1024'
    refuses 2 'aligned bytes' atomic_bw --offset 3
    refuses 2 'more than 1G' write_bw --size 1m --buffers 2k
    refuses 2 'registered whole' write_bw --region-each --memory pool
}

test_channels() {
    local sizes=0,1,32,1500,2048,2049,4097,70001
    verified "$channels" -s $sizes -n 100 -q 3
    each '.messages == 300 and .memory == "pool" and .echo == false and .lost_messages == 0'
    verified channel_bw --echo -s $sizes -n 100 -m 1024
    each '.messages == 100 and .echo'
    holds '.mtu == 1024 and .results[0].depth == 128'
    # Messages that are longer than the window, and bursts that find no room.
    verified "$channels" --echo -s 200001 --window 32k -n 6 -q 2
    verified channel_bw --echo -s 1000 --window 32k -t 1000 -l 300 -n 2000
    verified channel_bw -b -s 13,5000 -q 2 -l 7 -t 9 -n 100
    each '.messages == 400 and .burst == 7 and .depth == 9'
    verified "$channels" --echo -s 7,5000 --loss 5% -q 2 -n 400 -t 4
    each '.messages == 800 and .dropped_packets > 0'
    verified channel_bw -s 64 -q 500 --busy-qps 300 -n 5 -u 20
    each '.messages == 1500'
    verified "${eal[@]}" "--lcores=(0-2)@($cpus)" -- "$channels" --echo -s 3001 -q 5 -n 40 -t 32 -u 18
    holds '[.results[].lcores] == [3, 1]'

    # In runs that the clock ends, beside bare.
    run --echo -s 32 -D 0.03
    holds '[.results[].test] == ["bare", "channel_bw", "channel_lat"] and .buffers_returned'
    each '.test == "bare" or .bare_ratio > 0 or .bare_p50_us > 0'
    exits 0 "$perf" channel_bw -s 100k -q 2 -D 0.03
    says out '^Connected 2 channels in'
    says out '^channel_bw +100K( +[0-9.]+){3} +[0-9.]+% +2 +- +1 +- +- +pool$'
}

test_histogram() {
    run send_lat,read_lat,channel_lat,write_bw -s 8 -n 3000 --histogram
    each '(.test | endswith("_lat")) == has("histogram")'
    # shellcheck disable=SC2016 # They are jq's.
    each '. as $r | .histogram | . == null or ((map(.count) | add) == $r.messages and
        map(.to_us)[:-1] == map(.from_us)[1:] and
        first.count > 0 and first.from_us <= $r.min_us + 1e-9 and $r.min_us < first.to_us + 1e-9 and
        last.count > 0 and last.from_us <= $r.max_us + 1e-9 and $r.max_us < last.to_us + 1e-9)'
    run send_lat -n 10
    each 'has("histogram") | not'

    exits 0 "$perf" send_lat,write_lat -n 1000 -H
    says out ' #{50}$'
    (($(grep -c '100\.0000%' "$work/out") == 2 && $(grep -c '^test ' "$work/out") == 2)) ||
        fail "not a heading and a whole histogram for each test"
}

test_capture() {
    local file="$work/a run.pcap"
    # With one echo in flight each crosses alone, and otherwise a burst shares a packet.
    run channel_bw --echo -s 32 -n 320 -t 1 --capture "$file"
    holds '.capture.packets > 640'
    run channel_bw --echo -s 32 -n 320 --capture "$file"
    holds ".capture | .packets < 320 and .missed == 0 and .bytes == $(stat -c %s "$file")"

    run write_bw --capture "$file" --capture-limit 8k --snaplen 128
    holds '.results[0].messages == 10 and (.capture | .bytes <= 8192 and .packets > 50 and .missed > 0)'
    exits 0 "$perf" write_bw --capture "$file" --capture-limit 8k
    says out '^Captured [0-9]+ packets in .*a run.pcap\. [0-9]+ more did not fit'
    refuses 1 'missing/file.*No such file' write_bw --capture "$work/missing/file"

    needs tshark
    run -m 2048 -n 2 --capture "$file"
    each '.test != "bare" and (has("bare_ratio") | not)'
    exits 0 tshark -r "$file" -T fields -e _ws.col.Info -e _ws.malformed
    rm "$file"
    local kind
    for kind in ConnectRequest 'RC Send First' 'RC RDMA Write Only' 'RC RDMA Read Request' 'RC Fetch ?Add'; do
        says out "$kind"
    done
    ! grep -i malformed "$work/out" || fail "tshark finds packets malformed"
}

test_plot() {
    needs gnuplot
    local plot
    plot=$(dirname "$0")/../../devtools/plot
    run write_bw,channel_bw,send_lat -s 0..2k -D 0.001
    mv "$work/out" "$work/a sweep"
    # shellcheck disable=SC2016 # Nothing may expand it.
    exits 0 "$plot" --title '`id` & it'\''s <a_b>' "$work/a sweep" "$work/a sweep"
    local text
    # shellcheck disable=SC2016
    for text in write channel bare 1K 'Gb/s of payload' '`id` &amp; it.s &lt;a_b(>|&gt;)'; do
        says out ">$text<"
    done
    ! grep -E '>(send|read)<' "$work/out" || fail "a curve for a test that did not run"
    says out '^</svg>'

    # The curves follow the median: 300 M/s at 1K is 2,458 Gb/s.
    local mops
    for mops in 1 300 9000; do
        jq -n "{results: [{test: \"read_bw\", size: (8, 1024), mops: $mops}]}"
    done >"$work/runs"
    exits 0 "$plot" <"$work/runs"
    [[ $(grep -Eo '> *[0-9]+<' "$work/out" | tr -d '<> ' | sort -n | tail -1) == 2500 ]] ||
        fail "the bandwidth's axis does not end at 2500"

    exits 1 "$plot" <<<'test size Mops'
    says err 'not JSON'
    exits 1 "$plot" <<<'[]'
    says err 'not the output of rdmadev-perf'
    exits 1 "$plot" <<<'{"results": [], "error": "a cause"}'
    says err 'a run failed: a cause'
    exits 1 "$plot" <<<'{"results": [{"test": "bare", "size": 8, "mops": 1}]}'
    says err 'two sizes or more'
    [[ ! -s $work/out ]] || fail "a failed plot left something on standard output"
}

test_loss() {
    for atomic in fetch_and_add cmp_and_swap; do
        verified "$verbs" --size 7,3001 --mtu 1024 --loss 2% --qps 2 --iters 400 -A $atomic
        each '.dropped_packets > 0 and .loss == 0.02 and .recovery == "selective"'
        holds 'any(.results[]; .resent_packets > 0)'
    done
    verified "$bandwidth" --size 3001 --mtu 1024 --loss 2% --iters 400 --recovery Go-Back-N
    each '.dropped_packets > 0 and .recovery == "go-back-n"'
    exits 0 "$perf" write_bw --iters 10 --recovery go-back-n
    says out '^write_bw .* go-back-n$'
    run "$bandwidth" --size 8 --loss 0.01 --iters 2000
    each '.bare_ratio > 0 and .messages == 2000'
}

test_transports() {
    local srq
    for srq in '' --use-srq; do
        verified write_bw,send_bw,write_lat,send_lat -c UC -s 0,7,5000 -q 3 -n 100 $srq
        each '.connection == "UC" and .messages == 300 and .lost_messages == 0'
        verified send_bw,send_lat -c ud -s 0,7,4096 -q 3 -n 100 $srq
        each '.connection == "UD" and .messages == 300 and .lost_messages == 0'
    done
    verified send_bw,send_lat --srq -s 7,5000 -q 40 -n 30
    each '.srq and .messages == 1200'
    verified "bare,$bandwidth" -b -s 7,5000 -q 2 -n 100
    each '.bidirectional and .messages == 400'

    verified "$verbs" --acks Lazy -s 7,5000 -q 2 -n 40
    each '.acks == "lazy" and .messages == 80'

    # What is lost is counted apart, and a lost ping is given up.
    local type
    for type in UC UD; do
        verified send_bw,send_lat -c $type -s 1000 -n 200 --loss 10%
        each '.lost_messages > 0 and .messages + .lost_messages == 200'
        run send_bw -c $type -b -s 8 -n 1000 --loss 10%
        each '.lost_messages > 0 and .messages + .lost_messages == 2000'
        refuses 1 'none of 5 messages arrived' send_lat -c $type -n 5 --loss 1
    done
    verified write_bw,write_lat -c UC -s 3001 -m 1024 -n 200 --loss 5%
    each '.lost_messages > 0 and .messages + .lost_messages == 200'

    run -c UD -D 0.002
    holds '[.results[] | "\(.test) \(.size)"][2:] == ["send_bw 8", "send_bw 4096", "send_lat 8"]'
}

test_many() {
    run write_bw -s 8 --qps 10000 --busy-qps 2 -t 16 -n 100
    each '.qps == 10000 and .busy_qps == 2 and .messages == 200 and .connect_seconds > 0'
    each '.bytes_per_qp > 16 * 64'
    verified send_bw -s 8 --qps 2000 -t 4 -n 4 -u 20
    each '.messages == 8000'

    local lcores=("${eal[@]}" "--lcores=(0-2)@($cpus)" --)
    verified "${lcores[@]}" "$bandwidth" -b -s 5000 -n 50 -u 18
    each '.lcores == 3 and .qps == 3 and .messages == 300'
    # Two of the workers have no queue.
    verified "${lcores[@]}" send_bw,send_lat -s 8 -n 50 -u 18 -q 7 --srq --queues 1
    holds '.lcores == 3 and [.results[].lcores] == [3, 1]'
    run "${lcores[@]}" write_bw,read_bw -s 8 -D 0.02 -u 18
    each '.mops > 0 and (has("bare_ratio") | not)'
    run "${lcores[@]}" bare,send_lat -s 8 -n 50 -u 18
    each '.lcores == 1 and (.test == "bare" or .bare_p50_us > 0)'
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
    verified "$channels" --engine service --size 13,5000 --qps 2 --iters 50 -u 18
}

test_devices() {
    local ring=("${eal[@]}" "--lcores=0@($cpus)" --vdev=net_ring0 --) spec=roce,port=net_ring0,ip=192.0.2.1
    verified "${ring[@]}" "bare,$verbs" -s 3001 -n 50 --device $spec,loopback=port
    holds '.path == "port" and .mtu == 1024'
    verified "${ring[@]}" write_bw -s 3001 -n 50 --device 'roce, port = 0, ip=192.0.2.1, loopback=port '
    holds '.path == "port"'

    # Both ends of a channel test have the same hub.
    verified "${ring[@]}" "$verbs,$channels" -s 3001 -n 50 --device roce,port=0,ip=192.0.2.1
    holds '.path == "internal"'
    run "${ring[@]}" -D 0.001 --device $spec
    each '.test != "bare" and (has("bare_ratio") | not)'
    holds '.left_out | keys == ["bare"]'
    refuses 2 'bare needs a path through a port' "${ring[@]}" bare --device $spec
    refuses 1 "more than the device's 1024" "${ring[@]}" bare --device $spec --mtu 4096
    refuses 2 'give mtu= in the SPEC' "${ring[@]}" channel_bw --device $spec --mtu 512
    refuses 1 'cannot share a port' "${ring[@]}" -d $spec -d roce,port=0,ip=192.0.2.2
    refuses 1 'needs its address' "${ring[@]}" --device roce,port=0
    refuses 1 "no port 'net_ring0'" --device $spec

    # Bare takes the form of the device's own frames.
    local other
    for other in ip=2001:db8::1 ip=192.0.2.1,vlan=7 ip=2001:db8::1,vlan=7,priority=3; do
        verified "${ring[@]}" bare -s 1,3001 -n 50 --device roce,port=0,loopback=port,$other
    done
    run "${ring[@]}" read_bw,write_lat -s 8 -n 50 --device $spec,loopback=port
    each '.bare_ratio > 0 or .bare_p50_us > 0'

    # Two ports, each of which hears only itself.
    local apart=("${eal[@]}" "--lcores=0@($cpus)" --vdev=net_ring0 --vdev=net_ring1 -- -d "$spec"
        -d "roce,port=net_ring1,ip=192.0.2.2")
    refuses 1 'cannot connect to .*ARP' "${apart[@]}" write_bw
}

test_output() {
    run --seconds 0.002
    holds '([.results[].test] | unique | length) == 11 and .path == "port" and .mtu == 4096'
    each '.errors == 0 and .verified == false and .mops > 0 and .dropped_packets == 0'
    each '[.burst, .depth, .signal_every, .inline_size, .memory] | all(. != null)'
    each '(.gbps - .mops * .size * 8 / 1000 | fabs) < 1e-6'
    each '(.mops - .messages / .seconds / 1e6 | fabs) < 1e-6'
    each '(.test | endswith("_bw")) == (.bare_ratio > 0 and .bare_mops > 0)'
    each '(.test | endswith("_lat")) == (0 < .p50_us and
        ([.min_us, .p50_us, .p90_us, .p99_us, .p999_us, .max_us] | . == sort))'
    each '(.test | endswith("_lat")) == (.bare_p50_us > 0 and has("added_us"))'
    each '(.test | test("^(send|write)_lat")) == (.signal_every == 16)'
    holds '.buffers_returned and .lcores == 1'
    [[ ! -s $work/err ]] || fail "standard error is not a terminal, yet it was written to"

    run Write_BW,BARE send-lat -s 4K,0x10..32 -n 10 --no-bare --memory HEAP
    holds '[.results[] | "\(.test) \(.size)"][2:4] == ["write_bw 32", "bare 4096"]'
    each 'has("bare_ratio") | not'

    exits 0 "$perf" write_bw,read_lat --size 4k --iters 10
    says out '^write_bw +4K( +[0-9.]+){3} +[0-9.]+% +1 +128 +32 +32 +0 +pool$'
    says out '^test .* p50 us +p90 us +p99 us +p99.9 us +max us +bare p50 +added'
    says out '^Connected 1 RC QP in [0-9.]+ ms'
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
            -u 8 --verify --json
        holds '(.error | contains("RETRY_EXC_ERR")) and .buffers_returned'
        each '.errors == 1 and .verified == false and .messages == 0'
    done
    for test in channel_bw channel_lat 'channel_bw --echo'; do
        # shellcheck disable=SC2086 # It may be two words.
        refuses 1 'at size 5000 failed: channel 0 of the test: .' $test -s 5000 --loss 1 -u 8 --json
        holds '.buffers_returned and .flushed_requests > 0'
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
    refuses 2 'read_bw cannot run over UC' read_bw -c UC
    refuses 2 'write_lat cannot run over UD' write_lat -c UD
    refuses 2 '--recovery is for RC' send_bw -c UD --recovery selective
    refuses 2 'give recovery=go_back_n' channel_bw --recovery go-back-n
    refuses 2 '--acks lazy is for RC' send_bw -c UC --acks lazy
    refuses 2 'not one of: rc, uc, ud' -c XRC
    refuses 2 'more than the MTU, 4096' send_bw -c UD -s 4097
    refuses 2 'more than the MTU, 1024' send_bw -c UD -s 1025 -m 1024
    refuses 2 '--bidirectional is for bandwidth tests' send_lat -b
    refuses 2 'write_bw posts none' write_bw --srq
    refuses 2 '--busy-qps 3 is more than --qps 2' write_bw -q 2 --busy-qps 3
    refuses 2 '--connect: .*nowhere' --connect nowhere
    refuses 2 'excludes' --listen --connect 192.0.2.1
    refuses 2 'requires --listen' --forever
    refuses 2 'has one --device' --listen -d a -d b
    refuses 2 'only two ends' -d a -d b -d c
    refuses 2 'excludes' --engine service --device roce
    refuses 2 '--echo is for channels, not send_bw' channel_bw,send_bw --echo
    refuses 2 '--window is for channels, not write_bw' write_bw --window 64k
    refuses 2 "--window: '4k' is not from 32768" channel_bw --window 4k
    refuses 2 'leave out --bidirectional' channel_bw --echo -b
    local option
    for option in --connection=UC --srq --signal-every=4 --inline=0 --memory=heap; do
        refuses 2 "${option%=*} is not for channel_lat" channel_lat "$option"
    done
    refuses 2 'at most 65535 mbufs in a call' channel_bw --burst 64k
    refuses 2 'channel_bw at size 1G needs [0-9]+ mbufs' channel_bw --size 1g
    refuses 2 '--histogram is for latency tests' write_bw --histogram
    refuses 2 '--capture is not for bare' bare --capture "$work/never"
    refuses 2 'requires --capture' --snaplen 128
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
