# SPDX-License-Identifier: BSD-3-Clause
# The peer runs under emulation and is not under test, so it is never sanitized.
verbs_peer = executable('verbs_peer', 'verbs_peer.cpp',
    include_directories: test_support_include,
    dependencies: [dependency('libibverbs', include_type: 'system'),
                   dependency('librdmacm', include_type: 'system')],
    override_options: ['b_sanitize=none', 'optimization=1'],
)
interop_test = executable('interop_test',
    'fixture.cpp', 'guest.cpp', 'host_end.cpp', 'cm_test.cpp', 'network_test.cpp', 'rc_test.cpp',
    cpp_pch: test_pch,
    dependencies: [test_support_dep, rdmadev_dep],
    override_options: ['optimization=0'],
)
test('interop', vm_with_tap,
    args: [interop_test, vm_boot.full_path(), verbs_peer],
    env: build_examples ? {'RDMADEV_RPING': example_rping.full_path()} : {},
    depends: build_examples ? example_rping : [],
    suite: 'interop',
    is_parallel: false,
    timeout: 900,
)

mixed_load = static_library('mixed_load', 'mixed_load.cpp',
    dependencies: [test_support_dep, rdmadev_dep],
    override_options: ['optimization=0'],
)
test('soak',
    executable('soak', 'soak.cpp',
        link_with: mixed_load,
        dependencies: [test_support_dep, rdmadev_dep],
        override_options: ['optimization=0'],
    ),
    args: '3',
    timeout: 120,
)

if have_verbs
    test('roce and verbs', vm_with_tap,
        args: [
            executable('load_test', 'guest.cpp', 'load_test.cpp',
                link_with: mixed_load,
                dependencies: [test_support_dep, rdmadev_dep],
                override_options: ['optimization=0'],
            ),
            vm_boot.full_path(),
        ],
        suite: 'vm',
        timeout: 900,
    )
endif
