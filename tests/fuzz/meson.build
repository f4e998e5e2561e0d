# SPDX-License-Identifier: BSD-3-Clause
# Only devtools/fuzz builds it, with clang. Other builds describe it for the linters.
executable('fuzz',
    'channel.cpp', 'cm.cpp', 'device_string.cpp', 'main.cpp', 'packet_scene.cpp', 'packets.cpp',
    link_with: roce_network,
    link_args: '-fsanitize=fuzzer',
    dependencies: [test_support_dep, rdmadev_internal_dep],
    override_options: ['optimization=0'],
    build_by_default: false,
)
