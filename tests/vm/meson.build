# SPDX-License-Identifier: BSD-3-Clause
if have_verbs
    # It makes devices of both kinds itself, so it needs the module siw.
    test('verbs host set-ups', vm_run,
        args: [
            '--siw', '--cpus', '1',
            executable('host_setup_test', 'host_setup_test.cpp',
                dependencies: [gtest_main_dep, test_support_dep, rdmadev_dep],
                override_options: ['optimization=0'],
            ),
        ],
        suite: 'vm',
        timeout: 600,
    )
endif
