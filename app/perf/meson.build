# SPDX-License-Identifier: BSD-3-Clause
# All but the command line and the output, which tests/perf reaches through the program.
perf_core_dep = declare_dependency(
    include_directories: '.',
    link_with: static_library('perf_core',
        'bare.cpp', 'buffers.cpp', 'channel_end.cpp', 'channel_plan.cpp', 'channel_traffic.cpp',
        'client.cpp', 'control.cpp', 'credits.cpp', 'crew.cpp', 'end.cpp', 'frames.cpp', 'hub.cpp',
        'lanes.cpp', 'plan.cpp', 'protocol.cpp', 'qp_end.cpp', 'qp_traffic.cpp', 'server.cpp',
        'side.cpp', 'statistics.cpp', 'testbed.cpp', 'verify.cpp',
        dependencies: [rdmadev_dep, app_common_dep],
    ),
    dependencies: [rdmadev_dep, app_common_dep],
)

rdmadev_perf = executable('rdmadev-perf', 'command_line.cpp', 'json.cpp', 'main.cpp', 'table.cpp',
    dependencies: [
        perf_core_dep,
        dependency('CLI11', include_type: 'system'),
        dependency('nlohmann_json', include_type: 'system'),
    ],
    install: true,
    install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
