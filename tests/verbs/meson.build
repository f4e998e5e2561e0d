# SPDX-License-Identifier: BSD-3-Clause
# The verbs driver over a stand-in for rdma-core, through the public API and the shared library.
if not have_verbs
    subdir_done()
endif

rdma_core_headers = []
foreach library : rdma_core
    rdma_core_headers += library.partial_dependency(compile_args: true, includes: true)
endforeach

# A program that holds these definitions exports them, and the library finds them first.
provider_dep = declare_dependency(
    link_whole: static_library('verbs_provider',
        'provider/completions.cpp', 'provider/connections.cpp', 'provider/device.cpp',
        'provider/posting.cpp', 'provider/provider.cpp', 'provider/queues.cpp',
        dependencies: rdma_core_headers,
        override_options: ['optimization=0'],
    ),
    include_directories: '.',
    dependencies: [rdma_core_headers, threads],
)

test('verbs',
    executable('verbs_test',
        'fixture.cpp', '../api/checks.cpp', '../api/deviations.cpp', '../roce/seeds.cpp',
        'device_test.cpp', 'failures_test.cpp', 'guarantees_test.cpp', 'paths_test.cpp',
        'sweep_test.cpp', 'walk_test.cpp',
        cpp_pch: test_pch,
        dependencies: [provider_dep, test_eal_main_dep, rdmadev_dep],
        override_options: ['optimization=0'],
    ),
    protocol: 'gtest',
    timeout: 300,
)

test('verbs-threads',
    executable('verbs_threads_test', 'threads_test.cpp',
        dependencies: [provider_dep, gtest_main_dep, rdmadev_dep],
        override_options: ['optimization=0'],
    ),
    protocol: 'gtest',
    suite: 'threads',
    timeout: 120,
)

# Only a release build's count means anything. Without valgrind the script skips.
if get_option('buildtype') == 'release'
    verbs_cost = 'not-built'
    if cpp.has_header('valgrind/callgrind.h')
        verbs_cost = executable('verbs_cost', 'cost/cost.cpp', 'cost/idle.cpp',
            dependencies: [provider_dep, app_common_dep, rdmadev_dep],
        )
    endif
    test('verbs-cost', find_program('cost/count'), args: verbs_cost, timeout: 300)
endif
