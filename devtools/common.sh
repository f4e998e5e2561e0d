# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What the scripts in this folder share. They source it.

# shellcheck disable=SC2034 # The scripts use these.
{
    root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
    # Debian 12's names. libdpdk-dev brings DPDK's drivers with it. Meson asks dpkg-dev where
    # libraries are installed. Without ibverbs-providers, libibverbs finds no device.
    build_packages=(g++ meson ninja-build pkgconf dpkg-dev libdpdk-dev libisal-dev libfmt-dev
        libcli11-dev nlohmann-json3-dev libibverbs-dev librdmacm-dev ibverbs-providers libpcap-dev
        lowdown)
    # Together with those, what debian/control asks for.
    debian_packages=(build-essential debhelper doxygen)
    # Linking DPDK statically takes libsystemd-dev, which its package does not ask for.
    test_packages=(gnuplot-nox dpdk-dev iperf3 iproute2 iputils-ping jq libgtest-dev libsystemd-dev
        tshark valgrind ibverbs-utils perftest python3-pyverbs rdmacm-utils libopenmpi-dev)
    install_packages=(git lintian man-db)
    fuzz_packages=(clang-19 libclang-rt-19-dev llvm-19)
    lint_packages=("${fuzz_packages[@]}" clang-format-19 clang-tidy-19 libclang-19-dev llvm-19-dev
        shellcheck)
    vm_packages=(qemu-system-x86 busybox-static cpio gcc-12 kmod libelf1 make rdmacm-utils xz-utils)

    fuzz_targets=(packets cm channel device_string)
    # With each target's files as one unit, a build is several times faster.
    unity=(-Dunity=on -Dunity_size=1000)
}

say() { echo "${0##*/}: $*" >&2; }

die() {
    say "$@"
    exit 1
}

apt_get() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120 "$@")
    ((EUID == 0)) || command=(sudo "${command[@]}")
    "${command[@]}" </dev/null >&2
}

# install_missing PACKAGE...
install_missing() {
    # On other systems the packages are the user's business, and Meson names what is missing.
    command -v apt-get >/dev/null || return 0

    local installed package missing=()
    installed=$(dpkg-query -W -f '${Package} ${db:Status-Status}\n' "$@" 2>/dev/null) || true
    for package; do
        grep -qxF "$package installed" <<<"$installed" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ((EUID != 0)) && ! command -v sudo >/dev/null; then
        die "packages are missing. As root, run: apt-get update && apt-get install ${missing[*]}"
    fi
    say "installing ${missing[*]}"
    # One unreachable source fails the update, though the others may well have all that we need.
    apt_get update || say "apt-get update failed; trying with the lists that there are"
    apt_get install -y --no-install-recommends "${missing[@]}" || die "cannot install ${missing[*]}"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    echo "$output" >&2
    return 1
}

# copy_source FOLDER: the working tree as it is, without what is built.
copy_source() {
    mkdir -p "$1"
    tar -c -C "$root" --exclude-vcs --anchored --no-wildcards-match-slash --exclude='./build*' \
        --exclude=./.cache . | tar -x --no-same-owner -C "$1"
}

# configure FOLDER OPTION...: makes a build folder, or gives an existing one these options.
configure() {
    local again=()
    [[ ! -e $1/build.ninja ]] || again=(--reconfigure)
    quietly meson setup "${again[@]}" "${@:2}" "$1" "$root"
}
