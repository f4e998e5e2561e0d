# SPDX-License-Identifier: BSD-3-Clause
node_include = include_directories('include')
install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)

rdmadev_node_libs = both_libraries('rdmadev_node',
    'channel_node.cpp',
    'clone.cpp',
    'feed_node.cpp',
    cpp_args: library_args,
    include_directories: node_include,
    dependencies: rdmadev_dep,
    gnu_symbol_visibility: 'inlineshidden',
    link_args: '-Wl,--version-script=' + rdmadev_exports,
    link_depends: rdmadev_exports,
    version: meson.project_version(),
    install: true,
)

rdmadev_node_dep = declare_dependency(
    include_directories: node_include,
    link_with: rdmadev_node_libs.get_shared_lib(),
    dependencies: rdmadev_dep,
)
meson.override_dependency('rdmadev-node', rdmadev_node_dep)
import('pkgconfig').generate(rdmadev_node_libs,
    name: 'rdmadev-node',
    description: 'rte_graph nodes for rdmadev',
    requires: 'rdmadev',
    libraries_private: '-lstdc++',
)
