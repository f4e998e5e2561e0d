# SPDX-License-Identifier: BSD-3-Clause
test('node',
    executable('node_test', 'node_test.cpp',
        dependencies: [test_eal_main_dep, rdmadev_node_dep],
        override_options: ['optimization=0'],
    ),
    protocol: 'gtest',
    suite: 'threads',
    timeout: 180,
)
