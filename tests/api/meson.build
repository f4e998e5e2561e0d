# SPDX-License-Identifier: BSD-3-Clause
# The conformance suite. It sees only the public headers and the shared library.
verbs_header = dependency('libibverbs', include_type: 'system').partial_dependency(
    compile_args: true, includes: true)

api_test = executable('api_test',
    'checks.cpp', 'conformance.cpp', 'testbed.cpp',
    'arguments_test.cpp', 'bug_kinds_test.cpp', 'cm_endings_test.cpp', 'cm_test.cpp',
    'counters_test.cpp', 'cq_test.cpp', 'errors_test.cpp', 'fastreg_test.cpp', 'load_test.cpp',
    'mbuf_test.cpp', 'memory_test.cpp', 'operations_test.cpp', 'pool_test.cpp', 'qp_test.cpp',
    'roce_device_test.cpp', 'roce_workers_test.cpp', 'sizes_test.cpp', 'srq_test.cpp',
    'threads_test.cpp', 'traffic_test.cpp', 'unreliable_test.cpp', 'values_test.cpp',
    'waiting_test.cpp',
    cpp_pch: test_pch,
    cpp_args: '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
    dependencies: [test_eal_main_dep, rdmadev_dep, verbs_header],
    # The work is done in the library, and optimising the tests only slows the build.
    override_options: ['optimization=0'],
)

threaded = '*Thread*:*_service'
foreach part : [
    # Name, GoogleTest filter, suites.
    ['api', '-Large*:' + threaded, []],
    ['api-threads', threaded + '-Large*', ['threads']],
    ['api-large', 'Large*', ['large']],
]
    test(part[0], api_test,
        args: '--gtest_filter=' + part[1],
        suite: part[2],
        protocol: 'gtest',
        timeout: 900,
        # A service engine takes a CPU for itself.
        is_parallel: part[0] == 'api',
    )
endforeach
