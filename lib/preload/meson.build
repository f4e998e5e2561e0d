# SPDX-License-Identifier: BSD-3-Clause
preload_dir = get_option('libdir') / 'rdmadev'
preload_include = include_directories('.')
preload_exports = meson.current_source_dir() / 'exports.map'

# Apart, since it sees the C library's headers with other macros than the rest does.
preload_paths = static_library('rdmadev_preload_paths', 'paths.cpp', pic: true)

rdmadev_preload = shared_library('rdmadev_preload',
    'adapter.cpp', 'ah.cpp', 'backend.cpp', 'cm_address.cpp', 'cm_connection.cpp',
    'cm_endpoint.cpp', 'cm_events.cpp', 'cm_kernel.cpp', 'cm_qp.cpp', 'cq.cpp', 'cq_extended.cpp',
    'device.cpp', 'device_memory.cpp', 'engine.cpp', 'event_queue.cpp', 'lock.cpp', 'memory.cpp',
    'post.cpp', 'post_extended.cpp', 'qp.cpp', 'query.cpp', 'real.cpp', 'socket_address.cpp',
    'srq.cpp', 'system.cpp', 'unsupported.cpp',
    include_directories: plumbing_include,
    link_whole: preload_paths,
    cpp_args: [library_args, '-fno-semantic-interposition'],
    dependencies: [
        rdmadev_dep, app_common_dep, threads, dependency('dl'),
        rdma_core[0].partial_dependency(compile_args: true, includes: true),
    ],
    link_args: '-Wl,--version-script=' + preload_exports,
    link_depends: preload_exports,
    override_options: library_options,
    install: true,
    install_dir: preload_dir,
    install_rpath: '$ORIGIN/..',
)
