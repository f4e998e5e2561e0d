# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Sourced by tests whose first argument is the program.
set -euo pipefail

program=$(realpath "$1")
scratch=$(mktemp -d)
cd "$scratch"
export XDG_RUNTIME_DIR=$scratch

clean_up() {
    local job
    for job in $(jobs -p); do
        kill "$job" 2>/dev/null || true
    done
    rm -rf "$scratch"
}
trap clean_up EXIT

die() {
    printf 'FAILED: %s\n' "$@" >&2
    exit 1
}

# run STATUS ARGUMENT...: runs the program, which must exit so, into the files "out" and "err".
run() {
    local wanted=$1 status=0
    shift
    "$program" "$@" >out 2>err || status=$?
    ((status == wanted)) || die "${program##*/} $* exited with $status, not $wanted" "$(cat out err)"
}

# has FILE TEXT...
has() {
    local file=$1 text
    shift
    for text; do
        grep -qF -- "$text" "$file" || die "no '$text' in:" "$(cat "$file")"
    done
}

# await FILE TEXT: as has, for a file that is still being written.
await() {
    local deadline=$((SECONDS + 30))
    until grep -qsF -- "$2" "$1" || ((SECONDS > deadline)); do
        sleep 0.02
    done
    has "$1" "$2"
}

# side_by_side FUNCTION...: runs each in a shell and a folder of its own. All must succeed.
side_by_side() {
    local name pid pids=() failed=0
    for name; do
        (
            scratch=$scratch/$name
            mkdir "$scratch"
            cd "$scratch"
            trap clean_up EXIT
            "$name"
        ) &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do
        wait "$pid" || failed=1
    done
    return $failed
}
