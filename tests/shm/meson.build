# SPDX-License-Identifier: BSD-3-Clause
# What is particular to shm. There is no EAL here, and peers are other processes where that matters.
shm_test = executable('shm_test',
    'corruption_test.cpp', 'fixture.cpp', 'mapping_test.cpp', 'peers_test.cpp', 'storm_test.cpp',
    cpp_pch: test_pch,
    dependencies: [gtest_main_dep, test_support_dep, rdmadev_dep],
    override_options: ['optimization=0'],
)
test('shm', unprivileged, args: [shm_test, '--gtest_filter=-OtherUser.*'], timeout: 300, is_parallel: false)
test('shm between users', shm_test, args: '--gtest_filter=OtherUser.*')
