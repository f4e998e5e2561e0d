# SPDX-License-Identifier: BSD-3-Clause
# The software device and the library's core from the inside. EAL is never started.
test('common',
    executable('common_test',
        'completion_ring_test.cpp',
        'keys_test.cpp',
        'publication_test.cpp',
        'rules_test.cpp',
        'sink_device.cpp',
        'timer_test.cpp', 'worker_test.cpp',
        cpp_pch: test_pch,
        override_options: ['optimization=1'],
        dependencies: [gtest_main_dep, test_support_dep, rdmadev_internal_dep],
    ),
    protocol: 'gtest',
    suite: 'threads',
    timeout: 300,
)
