# SPDX-License-Identifier: BSD-3-Clause
# The peer runs under emulation and is not under test, so it is never sanitized.
verbs_peer = executable('verbs_peer', 'verbs_peer.cpp',
    dependencies: dependency('libibverbs', include_type: 'system'),
    override_options: ['b_sanitize=none', 'optimization=1'],
)
interop_test = executable('interop_test', 'fixture.cpp', 'guest.cpp', 'host_end.cpp', 'rxe_test.cpp',
    dependencies: [test_support_dep, rdmadev_dep],
)
test('interop', find_program('run'),
    args: [interop_test, verbs_peer],
    suite: 'interop',
    is_parallel: false,
    timeout: 900,
)
