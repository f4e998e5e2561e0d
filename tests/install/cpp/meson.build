# SPDX-License-Identifier: BSD-3-Clause
# Someone else's project, which knows no C and is mostly written in an older C++.
project('outside', 'cpp',
    default_options: ['buildtype=plain', 'cpp_std=c++14', 'warning_level=3', 'werror=true'],
)
executable('messages', 'messages.cpp',
    # DPDK 22.11's headers draw warnings from C++20.
    dependencies: dependency('rdmadev', include_type: 'system'),
    override_options: ['cpp_std=c++20'],
)
