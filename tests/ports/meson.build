# SPDX-License-Identifier: BSD-3-Clause
isolate = find_program('isolate')

test('ports', isolate,
    args: executable('ports_test', 'ports_test.cpp',
        dependencies: [test_eal_main_dep, rdmadev_dep],
        override_options: ['optimization=0'],
    ),
    suite: 'ports',
    timeout: 180,
)

if build_apps and build_examples
    foreach heading : ['memif', 'af_packet', 'AF_XDP']
        test('setup ' + heading, isolate,
            args: [files('setups.sh', '../../doc/setups.md'), heading, meson.project_build_root()],
            depends: [rdmadev_perf, example_rping],
            suite: 'ports',
            is_parallel: false, # Its two processes each take a CPU.
            timeout: 180,
        )
    endforeach
endif
