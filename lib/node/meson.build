# SPDX-License-Identifier: BSD-3-Clause
node_include = include_directories('include')
install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)

# Not both_libraries(): its static one would bring the shared rdmadev into a static program.
rdmadev_node_static = static_library('rdmadev_node',
    'channel_node.cpp',
    'clone.cpp',
    'feed_node.cpp',
    cpp_args: library_args,
    override_options: library_options,
    include_directories: [plumbing_include, node_include, public_include],
    dependencies: dpdk,
    gnu_symbol_visibility: 'inlineshidden',
    pic: true,
    install: true,
)
rdmadev_node_shared = shared_library('rdmadev_node',
    link_whole: rdmadev_node_static,
    dependencies: rdmadev_dep,
    link_args: '-Wl,--version-script=' + rdmadev_exports,
    link_depends: rdmadev_exports,
    version: meson.project_version(),
    install: true,
)

rdmadev_node_dep = declare_dependency(
    include_directories: node_include,
    link_with: rdmadev_node_shared,
    dependencies: rdmadev_dep,
)
rdmadev_node_static_dep = declare_dependency(
    include_directories: node_include,
    link_with: rdmadev_node_static,
    dependencies: rdmadev_static_dep,
)
meson.override_dependency('rdmadev-node', rdmadev_node_dep, static: false)
meson.override_dependency('rdmadev-node', rdmadev_node_static_dep, static: true)
import('pkgconfig').generate(rdmadev_node_shared,
    name: 'rdmadev-node',
    description: 'rte_graph nodes for rdmadev',
    requires: 'rdmadev',
    libraries_private: '-lstdc++',
)
