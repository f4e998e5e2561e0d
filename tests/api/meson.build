# SPDX-License-Identifier: BSD-3-Clause
# The conformance suite. It sees only the public headers and the shared library.
api_args = [
    '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
    '-DFEATURES_PAGE="@0@"'.format(meson.project_source_root() / 'doc/features.md'),
]
api_deps = [test_eal_main_dep, rdmadev_dep]
if have_verbs
    api_args += '-DHAVE_VERBS'
    api_deps += rdma_core[0].partial_dependency(compile_args: true, includes: true)
endif

api_test = executable('api_test',
    'checks.cpp', 'conformance.cpp', 'deviations.cpp', 'testbed.cpp',
    'arguments_test.cpp', 'bug_kinds_test.cpp', 'channel_test.cpp',
    'cm_endings_test.cpp', 'cm_test.cpp',
    'counters_test.cpp', 'cq_test.cpp', 'device_test.cpp', 'errors_test.cpp', 'fastreg_test.cpp',
    'load_test.cpp', 'mbuf_test.cpp', 'memory_test.cpp', 'operations_test.cpp', 'pool_test.cpp',
    'qp_test.cpp', 'roce_device_test.cpp', 'roce_workers_test.cpp', 'sizes_test.cpp',
    'software_test.cpp', 'srq_test.cpp', 'threads_test.cpp', 'traffic_test.cpp', 'unreliable_test.cpp',
    'values_test.cpp', 'waiting_test.cpp',
    cpp_pch: test_pch,
    cpp_args: api_args,
    dependencies: api_deps,
    # The work is done in the library, and optimising the tests only slows the build.
    override_options: ['optimization=0'],
)

threaded = '*Thread*:*_service'
elsewhere = 'Large*:Nic*:*/shm*'
foreach part : [
    # Name, GoogleTest filter, suites.
    ['api', '-' + elsewhere + ':' + threaded, []],
    ['api-threads', threaded + '-' + elsewhere, ['threads']],
    ['api-large', 'Large*:Matrix*/shm', ['large']],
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

# These are not in "threads": ThreadSanitizer cannot follow an order that passes through two mappings
# of the same memory.
foreach name, filter : {'api on shm': '*/shm:*/shm_mapped', 'api on shm engines': '*/shm_engines'}
    test(name, unprivileged,
        args: [api_test, '--gtest_filter=' + filter + '-Large*:Matrix*'],
        timeout: 900,
        is_parallel: name == 'api on shm',
    )
endforeach

if have_verbs
    on_host_only = 'Large.*:*DeathTest*'
    # Name, options of the guest, GoogleTest filter. siw has only the classic calls in any case.
    foreach provider : [
        ['rxe', [], '*/nic*:Nic*-' + on_host_only],
        ['siw', ['--siw'], '*/nic*:Nic*-*/nic_classic:' + on_host_only],
    ]
        test('api on ' + provider[0], vm_run,
            args: [provider[1], '--cpus', '1', api_test, '--gtest_filter=' + provider[2]],
            suite: 'vm',
            timeout: 900,
        )
    endforeach
endif
