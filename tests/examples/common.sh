# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Sourced by the tests that run an example against its peer. Their first argument is a program.
source "$(dirname "${BASH_SOURCE[0]}")/../testrdma/common.sh"

eal=(--no-pci --no-huge --no-shconf --no-telemetry -m 64)

# start NAME ROLE IP OPTION...: over memif, into the file NAME. Each folder has a link of its own.
start() {
    rm -f "$1"
    "$program" "${eal[@]}" --vdev "net_memif0,socket=$PWD/memif,role=$2" -- \
        --device "roce,port=0,ip=$3" "${@:4}" >"$1" 2>&1 &
}

# exits STATUS PID
exits() {
    local status=0
    wait "$2" 2>/dev/null || status=$?
    ((status == $1)) || die "in $PWD one exited with $status, not $1" "$(tail -n 30 server client)"
}

# refuses TEXT ARGUMENT...
refuses() {
    run 2 "${@:2}"
    has err "$1"
}

# counter FILE NAME: those that are 0 are not printed.
counter() { awk -v name="$2" '$1 == name { value = $2 } END { print value + 0 }' "$1"; }

# figure FILE WORDS: the number before those words.
figure() { grep -oE "[0-9]+ $2" "$1" | tail -n 1 | cut -d' ' -f1; }

# holds EXPRESSION: in the shell's arithmetic.
holds() { (($1)) || die "in $PWD it is not true that $1" "$(tail -n 40 server client)"; }

# whole_values FILE COUNT: kvstore printed so many values, and none mixes the words of two updates.
whole_values() {
    holds "$(grep -cE '^key [0-9]+: ([0-9]+)( \1){7}$' "$1") == $2"
}
