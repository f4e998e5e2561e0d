# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2034 # The scripts that source this use its variables.
# What the tests of the program share. The program is their first argument.
set -euo pipefail

perf=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

bandwidth=write_bw,read_bw,send_bw,atomic_bw
verbs=$bandwidth,write_lat,read_lat,send_lat,atomic_lat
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

# refuses STATUS PATTERN ARGUMENT...
refuses() {
    exits "$1" "$perf" "${@:3}"
    says err "$2"
    [[ $1 != 2 || ! -s $work/out ]] || fail "wrong arguments left something on standard output"
}
