# SPDX-License-Identifier: BSD-3-Clause
example_rping = executable('rping', 'rping.cpp', dependencies: rdmadev_dep)
