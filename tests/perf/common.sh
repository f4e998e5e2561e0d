# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2034 # The scripts that source this use its variables.
# What the tests of the program share. The program is their first argument.
set -euo pipefail

perf=$1
work=$(mktemp -d)
declare -A pids=()
trap 'kill -KILL "${pids[@]}" 2>/dev/null || true; rm -rf "$work"' EXIT

# A listener's. The default memif socket is named after it.
port=$((20000 + $$ % 40000))

bandwidth=write_bw,read_bw,send_bw,atomic_bw
verbs=$bandwidth,write_lat,read_lat,send_lat,atomic_lat
channels=channel_bw,channel_lat
cpus=$(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status)
eal=(--no-pci --no-huge --no-shconf --no-telemetry -m 256)

fail() {
    tail -n +1 "$work"/*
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

# needs PROGRAM
needs() {
    command -v "$1" >/dev/null && return
    echo "$1 is not installed."
    exit 77
}

# refuses STATUS PATTERN ARGUMENT...
refuses() {
    exits "$1" "$perf" "${@:3}"
    says err "$2"
    [[ $1 != 2 || ! -s $work/out ]] || fail "wrong arguments left something on standard output"
}

# start NAME ARGUMENT...: runs the program in the background, with NAME.out and NAME.err.
start() {
    echo "+ $perf ${*:2} &"
    # Emptied here, or awaits could read the last run's before the new process has opened them.
    : >"$work/$1.out" 2>"$work/$1.err"
    "$perf" "${@:2}" >"$work/$1.out" 2>"$work/$1.err" &
    pids[$1]=$!
}

listen() {
    start listener "$@" --listen --port $port --json
    awaits listener.err '^Listening'
}

# ends NAME STATUS: waits for it, and makes its output the one that the checks read.
ends() {
    local status=0
    wait "${pids[$1]}" 2>/dev/null || status=$?
    unset "pids[$1]"
    cp "$work/$1.out" "$work/out"
    cp "$work/$1.err" "$work/err"
    [[ $status == "$2" ]] || fail "the $1's exit status is $status, not $2"
}

# awaits FILE PATTERN [COUNT]
awaits() {
    local _
    for _ in {1..3000}; do
        (($(grep -Ec -- "$2" "$work/$1") < ${3-1})) || return 0
        sleep 0.02
    done
    fail "no '$2' in $1"
}

# kill_during NAME ARGUMENT...: kills one process of a long run.
kill_during() {
    start client "${@:2}" -D 1000
    awaits client.out '^Client on'
    sleep 0.3
    kill -KILL "${pids[$1]}"
    ends "$1" 137
}

# stop_listener RUNS: once it has served so many.
stop_listener() {
    awaits listener.err '^Listening' $(($1 + 1))
    kill -TERM "${pids[listener]}"
    ends listener 130
}
