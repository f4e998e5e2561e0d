# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What the scripts in this folder share. It moves them to a scratch folder, outside the checkout.

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=../../devtools/common.sh
source "$here/../../devtools/common.sh"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit

# run_messages PROGRAM DEVICE
run_messages() {
    timeout 300 "$1" --no-pci --no-huge --no-shconf --no-telemetry -m 128 --vdev=net_ring0 \
        --log-level=lib.eal:warning -- "$2"
}

# moves_data PROGRAM
moves_data() {
    run_messages "$1" roce,port=0,ip=192.0.2.1/24,loopback=port | tee output
    grep -qx '1000 messages arrived' output
}

uses_shared_library() { [[ $(readelf -d "$1") == *librdmadev.so* ]]; }

# declared_functions PREFIX: those that the headers there declare, sorted.
declared_functions() {
    cat "$1"/include/rdmadev/*.h | tr '\n' ' ' |
        grep -oP 'RDMADEV_API [^(;#]*\b\Krdmadev_\w+(?=\()' | sort
}
