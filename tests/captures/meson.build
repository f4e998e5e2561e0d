# SPDX-License-Identifier: BSD-3-Clause
further_captures = get_option('captures')
test('captures',
    executable('captures_test', 'captures_test.cpp',
        dependencies: [rdmadev_internal_dep, gtest_main_dep,
                       dependency('libpcap', include_type: 'system')],
        override_options: ['optimization=0'],
    ),
    env: {
        'RDMADEV_CAPTURES': meson.current_source_dir(),
        'RDMADEV_FURTHER_CAPTURES':
            further_captures == '' ? '' : meson.project_source_root() / further_captures,
    },
    protocol: 'gtest',
)
