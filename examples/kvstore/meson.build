# SPDX-License-Identifier: BSD-3-Clause
example_kvstore = executable('kvstore', 'kvstore.c', dependencies: example_common_dep)
