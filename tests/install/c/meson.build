# SPDX-License-Identifier: BSD-3-Clause
# Someone else's project, which knows no C++ and is strict with its own code.
project('outside', 'c',
    default_options: ['buildtype=plain', 'c_std=gnu17', 'warning_level=3', 'werror=true'],
)
executable('messages', 'messages.c', dependencies: dependency('rdmadev', static: true))
