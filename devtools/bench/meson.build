# SPDX-License-Identifier: BSD-3-Clause
# What devtools/compare times beside rdmadev-perf.
rdmadev_bench = executable('bench', 'control.cpp', 'graph.cpp', 'main.cpp',
    dependencies: [rdmadev_node_dep, app_common_dep],
    build_by_default: false,
)
