# SPDX-License-Identifier: BSD-3-Clause
common_include = include_directories('.')
rdmadev_parts += static_library('rdmadev_common',
    'completion_ring.cpp',
    'domain.cpp',
    'key_table.cpp',
    'memory_access.cpp',
    'post_send.cpp',
    'queue_pair.cpp',
    'recv_queue.cpp',
    'send_queue.cpp',
    'service.cpp',
    'timer.cpp',
    'worker.cpp',
    cpp_args: library_args,
    include_directories: core_include,
    dependencies: [dpdk, fmt],
    gnu_symbol_visibility: 'inlineshidden',
)
