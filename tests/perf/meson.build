# SPDX-License-Identifier: BSD-3-Clause
if not build_apps
    subdir_done()
endif

test('perf_parts',
    executable('perf_parts_test', 'checker_test.cpp', 'plan_test.cpp', 'wire_test.cpp',
        dependencies: [perf_core_dep, test_eal_main_dep],
        override_options: ['optimization=0'],
    ),
    protocol: 'gtest',
    suite: 'perf',
)

perf_program_test = find_program('program_test.sh')
foreach group : [
    'verify', 'loss', 'transports', 'many', 'gigabyte', 'service', 'devices', 'output',
    'failures', 'arguments', 'channels', 'histogram', 'capture', 'plot',
]
    test('perf_' + group, perf_program_test,
        args: [rdmadev_perf, group, get_option('optimization')],
        suite: 'perf',
        timeout: 180,
    )
endforeach

foreach group : ['memory', 'kills']
    test('perf_shm_' + group, on_shm,
        args: [files('shm_test.sh'), rdmadev_perf, group],
        suite: 'perf',
        timeout: 180,
    )
endforeach

perf_pair_test = find_program('pair_test.sh')
foreach group : ['tests', 'channels', 'setups', 'lcores', 'endings', 'kills']
    test('perf_pair_' + group, perf_pair_test,
        args: [rdmadev_perf, group],
        suite: 'perf',
        timeout: 180,
    )
endforeach

if get_option('b_sanitize') == 'none'
    test('compare', find_program('compare_test.sh'),
        args: [files('../../devtools/compare'), meson.project_build_root()],
        depends: [rdmadev_bench, rdmadev_perf],
        suite: 'perf',
        timeout: 180,
    )
endif
