# SPDX-License-Identifier: BSD-3-Clause
app_common = static_library('app_common', 'eal.cpp', 'memif_guard.cpp', 'ports.cpp', 'text.cpp',
    include_directories: [plumbing_include, public_include],
    dependencies: [dpdk, fmt],
)
# Debian's libdpdk.pc leaves out the drivers, and rte_eth_from_rings() is in one.
app_common_dep = declare_dependency(
    include_directories: ['.', plumbing_include],
    link_with: app_common,
    dependencies: [dpdk, fmt, cpp.find_library('rte_net_ring')],
)
