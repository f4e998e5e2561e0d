# SPDX-License-Identifier: BSD-3-Clause
example_fastreg = executable('fastreg', 'fastreg.cpp', dependencies: rdmadev_dep)
