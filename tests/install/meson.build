# SPDX-License-Identifier: BSD-3-Clause
# The scripts build these outside the tree. Here they get compile commands, for clang-tidy and
# editors.
foreach name, source : {
    'consumer': 'consumer.c',
    'messages_c': 'c/messages.c',
    'messages_cpp': 'cpp/messages.cpp',
}
    executable(name, source, dependencies: rdmadev_dep, build_by_default: false)
endforeach
