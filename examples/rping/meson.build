# SPDX-License-Identifier: BSD-3-Clause
example_rping = executable('rping', 'rping.cpp', dependencies: example_common_dep)
