# SPDX-License-Identifier: BSD-3-Clause
example_graph = executable('graph', 'graph.c', dependencies: [example_common_dep, rdmadev_node_dep])
