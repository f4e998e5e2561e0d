# SPDX-License-Identifier: BSD-3-Clause
example_common_dep = declare_dependency(
    include_directories: '.',
    link_with: static_library('example_common', 'command.c', 'host.c', 'site.c',
        dependencies: rdmadev_dep),
    dependencies: rdmadev_dep,
)
