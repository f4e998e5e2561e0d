# SPDX-License-Identifier: BSD-3-Clause
# The script "check" builds this against an installation. Here it gets a compile command, for
# clang-tidy, editors and the script "without-verbs".
executable('consumer', 'consumer.c', dependencies: rdmadev_dep, build_by_default: false)
