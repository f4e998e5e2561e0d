# SPDX-License-Identifier: BSD-3-Clause
public_include = include_directories('include')
rdmadev_exports = meson.current_source_dir() / 'exports.map'
install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)
rdmadev_parts = []
