# SPDX-License-Identifier: BSD-3-Clause
public_include = include_directories('include')
core_include = [public_include, plumbing_include, include_directories('.')]
rdmadev_exports = meson.current_source_dir() / 'exports.map'
install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)

rdmadev_parts = [
    static_library('rdmadev_core',
        'api_cm.cpp',
        'api_datagram.cpp',
        'api_datapath.cpp',
        'api_device.cpp',
        'api_memory.cpp',
        'api_monitoring.cpp',
        'api_pool.cpp',
        'api_queue.cpp',
        'cm_text.cpp',
        'counters.cpp',
        'diagnosis.cpp',
        'driver.cpp',
        'error.cpp',
        'gid.cpp',
        'log.cpp',
        'names.cpp',
        'options.cpp',
        'pool_layout.cpp',
        'pool_table.cpp',
        'qp_state.cpp',
        'request.cpp',
        'roster.cpp',
        'shared_memory.cpp',
        'telemetry.cpp',
        cpp_args: ['-DRDMADEV_VERSION="@0@"'.format(meson.project_version()), library_args],
        override_options: library_options,
        include_directories: core_include,
        dependencies: [dpdk, fmt],
        gnu_symbol_visibility: 'inlineshidden',
    ),
]
