# SPDX-License-Identifier: BSD-3-Clause
if not build_preload
    subdir_done()
endif

# Linked before rdma-core's libraries, it stands where LD_PRELOAD would put it.
test('preload',
    executable('preload_test', 'cm_test.cpp', 'verbs_test.cpp',
        link_with: rdmadev_preload,
        dependencies: [gtest_main_dep, threads, rdma_core],
        override_options: ['optimization=0'],
    ),
    protocol: 'gtest',
    suite: ['preload', 'threads'],
    timeout: 120,
)

# The tests compile it with mpicc, as a user would. This is for the linter.
executable('ring', 'ring.c',
    dependencies: dependency('ompi-c', include_type: 'system', required: false, disabler: true),
    build_by_default: false,
)

# A sanitized library cannot be loaded into a program that is not.
if get_option('b_sanitize') == 'none'
    test('api on preload', find_program('../ports/isolate'),
        args: [
            'sh', '-c', 'ip link set lo up && exec "$0" "$@"',
            rdmadev_run, api_test, '--gtest_filter=*/nic*:Nic*-Large.*:*DeathTest*',
        ],
        env: {'RDMADEV_TEST_DEVICE': 'verbs,name=rdmadev0'},
        depends: rdmadev_preload,
        protocol: 'gtest',
        suite: 'preload',
        timeout: 600,
    )
    foreach group : ['quick', 'symbols', 'roce', 'rdma-core', 'mpi', 'pyverbs']
        test('preload_' + group, find_program('programs'),
            args: [rdmadev_run, group],
            depends: rdmadev_preload,
            suite: 'preload',
            timeout: 300,
        )
    endforeach
endif
