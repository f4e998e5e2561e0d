# SPDX-License-Identifier: BSD-3-Clause
# It sees the public headers alone.
rdmadev_parts += static_library('rdmadev_channel',
    'api.cpp',
    'channel.cpp',
    'frames.cpp',
    'hub.cpp',
    'packer.cpp',
    'receiver.cpp',
    'report.cpp',
    'sender.cpp',
    cpp_args: library_args,
    override_options: library_options,
    include_directories: [plumbing_include, public_include],
    dependencies: [dpdk, fmt],
    gnu_symbol_visibility: 'inlineshidden',
)
