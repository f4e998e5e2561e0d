# SPDX-License-Identifier: BSD-3-Clause
# The roce driver's protocol, on a scripted network in virtual time.
roce_test_needs = [test_eal_main_dep, rdmadev_internal_dep]

# Every byte of every frame goes through these, so they are worth optimising. The rest is not.
roce_network = static_library('roce_network', 'arena.cpp', 'codec.cpp', 'network.cpp',
    dependencies: roce_test_needs,
    override_options: ['optimization=1'],
)

roce_test = executable('roce_test',
    'actor.cpp', 'actor_plan.cpp', 'scenes.cpp',
    'arp_test.cpp', 'bug_kinds_test.cpp', 'icrc_test.cpp', 'keys_test.cpp', 'port_test.cpp',
    'random_test.cpp', 'reception_test.cpp', 'refusal_test.cpp', 'requester_test.cpp',
    'responder_test.cpp', 'timer_test.cpp', 'wire_test.cpp',
    link_with: roce_network,
    dependencies: roce_test_needs,
    override_options: ['optimization=0'],
)

foreach name, filter : {'roce': '-RandomTraffic.*', 'roce_random': 'RandomTraffic.*'}
    test(name, roce_test, args: '--gtest_filter=' + filter, protocol: 'gtest', timeout: 300)
endforeach
