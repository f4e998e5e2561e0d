# SPDX-License-Identifier: BSD-3-Clause
# Many roce devices around a switch, in virtual time.
simulator = static_library('simulator',
    'frame_pool.cpp', 'incast.cpp', 'machine.cpp', 'simulation.cpp', 'switch.cpp',
    dependencies: [test_support_dep, rdmadev_internal_dep],
    override_options: ['optimization=1'],
)

rdmadev_sim = executable('rdmadev-sim', 'main.cpp',
    link_with: simulator,
    dependencies: [test_support_dep, rdmadev_internal_dep],
    override_options: ['optimization=0'],
)

test('sim',
    executable('sim_test', 'model_test.cpp', 'party.cpp', 'scenario_test.cpp',
        link_with: [simulator, roce_model],
        dependencies: roce_test_needs,
        override_options: ['optimization=1'],
    ),
    protocol: 'gtest',
    timeout: 300,
)
