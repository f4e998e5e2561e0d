#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# usage: compare_test.sh COMPARE BUILD
# Runs a cell of each kind that needs no peer, for an instant. It checks the table, and no speed.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"
compare=$1

exits 0 "$compare" --list SIZE-write
says out '^size-write-4097 .* write_bw -s 4097 \| bare$'
exits 1 "$compare" --list no-such-cell
says err "no cell's name holds"

(($(nproc) > 1)) || { echo 'devtools/compare needs two CPUs.' && exit 77; }
cat >"$work/cells" <<END
ring                          | mops   | >= 0      | perf here write_bw -s 8 | bare
shm                           | p50_us | >= 999999 | perf shm send_lat       | -
graph                         | mops   | -         | bench roce graph 32     | bench shm graph 32
{open,register,resize,drain}  | us     | -         | bench roce @ 3          | -
END
exits 0 "$compare" --build "$2" --cells "$work/cells" --rounds 1 --seconds 0.01
says out '^ring +M/s +[0-9.]+ .* holds, 1 of 1$'
says out '^shm +us +[0-9.]+ .* MISSED, 0 of 1$'
says out '^graph +M/s +[0-9.]*[1-9]'
says out '^drain +us +[0-9.]*[1-9]'
