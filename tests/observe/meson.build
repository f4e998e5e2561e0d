# SPDX-License-Identifier: BSD-3-Clause
test('observe',
    executable('observe_test', 'observe_test.cpp',
        include_directories: test_support_include,
        link_with: roce_network,
        dependencies: [roce_test_needs, pcap],
        override_options: ['optimization=0'],
    ),
    protocol: 'gtest',
    timeout: 120,
)

test('telemetry', find_program('telemetry.sh'),
    args: executable('telemetry_subject', 'telemetry_subject.cpp',
        dependencies: [rdmadev_dep, app_common_dep],
        override_options: ['optimization=0'],
    ),
    suite: 'threads',
    timeout: 300,
    # A service engine takes a CPU for itself.
    is_parallel: false,
)

if build_apps
    test('capture in tshark', find_program('capture.sh'), args: testrdma, timeout: 300)
    test('logging', find_program('logging.sh'), args: testrdma, timeout: 120)
endif
