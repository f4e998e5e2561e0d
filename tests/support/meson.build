# SPDX-License-Identifier: BSD-3-Clause
# These link no rdmadev library: a test adds rdmadev_dep or rdmadev_internal_dep.
test_support_include = include_directories('..')
test_support_needs = [gtest_dep, app_common_dep, threads]

test_support_dep = declare_dependency(
    link_with: static_library('test_support',
        'buffer.cpp', 'counters.cpp', 'host.cpp', 'log_capture.cpp', 'pattern.cpp', 'pools.cpp',
        'printers.cpp', 'requests.cpp', 'service_core.cpp',
        cpp_pch: test_pch,
        include_directories: public_include,
        dependencies: test_support_needs,
    ),
    include_directories: test_support_include,
    dependencies: test_support_needs,
)

# The same, with a main that starts EAL.
test_eal_main_dep = declare_dependency(
    link_with: static_library('test_eal_main', 'eal_main.cpp',
        include_directories: public_include,
        dependencies: test_support_needs,
    ),
    dependencies: test_support_dep,
)

test('support',
    executable('support_test', 'support_test.cpp', dependencies: [test_eal_main_dep, rdmadev_dep]),
    protocol: 'gtest',
)
