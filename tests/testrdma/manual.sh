#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: manual.sh PROGRAM MANUAL
# The manual's scripts run, and every command has help, a place in the manual and a test.
manual=$(realpath "$2")
scripts=$(realpath "$(dirname "$0")/scripts")
source "$(dirname "$0")/common.sh"

# Each "testrdma" block is a script, and a "text" block straight after it is what it prints.
awk '/^```testrdma$/ { file = "block" ++n ".rdma"; last = -1; next }
     /^```text$/ && NR == last + 2 { file = "block" n ".out"; next }
     /^```/ { last = file ~ /rdma$/ ? NR : -1; file = ""; next }
     file { print > file }' "$manual"
for block in block*.rdma; do
    run 0 --script "$block"
    if [[ -e ${block%rdma}out ]]; then
        diff "${block%rdma}out" out || die "the manual shows other output for:" "$(<"$block")"
    fi
done

run 0 <<<'?'
mapfile -t commands < <(sed -nE 's/^  ([a-z][a-z -]*[a-z])  +[A-Z].*/\1/p' out)
((${#commands[@]} > 40)) || die "the help lists only: ${commands[*]}"

run 0 < <(printf 'help %s\n' "${commands[@]}")
for command in "${commands[@]}"; do
    has out "usage: $command"
    has "$manual" "\`$command"
    [[ $command == help ]] || grep -qE "^$command( |$)" "$scripts"/* || die "no script uses '$command'"
done
has out "(default 10s)" "TIME: such as"

run 0 <<<'help post'
has out "post recv" "post invalidate"

run 0 --help
mapfile -t options < <(grep -oE -- '--[a-z]+' out)
has "$manual" "${options[@]}"
