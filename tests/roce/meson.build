# SPDX-License-Identifier: BSD-3-Clause
# The roce driver's protocol, on a scripted network in virtual time.
roce_test_needs = [test_eal_main_dep, rdmadev_internal_dep]

# In any build, what moves many bytes is optimised and what is long to compile is not.
roce_network = static_library('roce_network',
    'codec.cpp', 'icmp.cpp', 'mad.cpp', 'negotiation.cpp', 'network.cpp', 'scenes.cpp',
    dependencies: roce_test_needs,
    override_options: ['optimization=1'],
)

test('roce',
    executable('roce_test',
        'cm_ece_test.cpp',
        'arp_test.cpp', 'bug_kinds_test.cpp', 'capture_test.cpp', 'cm_network_test.cpp',
        'cm_test.cpp', 'congestion_test.cpp', 'frames_test.cpp', 'icrc_test.cpp', 'ip_test.cpp', 'keys_test.cpp',
        'lazy_ack_test.cpp', 'port_test.cpp', 'reception_test.cpp', 'refusal_test.cpp',
        'requester_test.cpp', 'responder_test.cpp', 'selective_test.cpp',
        'timer_test.cpp', 'unreliable_test.cpp',
        'wire_test.cpp', 'workers_test.cpp',
        'flood_test.cpp', 'limits_test.cpp',
        cpp_pch: test_pch,
        link_with: roce_network,
        dependencies: [roce_test_needs, dependency('libpcap', include_type: 'system')],
        override_options: ['optimization=0'],
    ),
    env: {
        'RDMADEV_CAPTURES': meson.current_source_dir() / '../captures',
        'RDMADEV_FURTHER_CAPTURES':
            further_captures == '' ? '' : meson.project_source_root() / further_captures,
    },
    protocol: 'gtest',
    timeout: 300,
)

# The reference model of the random tests, here and in the simulator.
roce_model = static_library('roce_model',
    'actor.cpp', 'actor_plan.cpp', 'arena.cpp', 'seeds.cpp', 'stock.cpp',
    cpp_pch: test_pch,
    link_with: roce_network,
    dependencies: roce_test_needs,
    override_options: ['optimization=1'],
)

test('roce_random',
    executable('roce_random_test',
        'cm_random_test.cpp', 'random_test.cpp',
        link_with: roce_model,
        dependencies: roce_test_needs,
        override_options: ['optimization=1'],
    ),
    protocol: 'gtest',
    timeout: 300,
)
