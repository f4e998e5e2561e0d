# SPDX-License-Identifier: BSD-3-Clause
example_tunnel = executable('tunnel', 'tunnel.c', dependencies: example_common_dep)
