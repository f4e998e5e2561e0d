# SPDX-License-Identifier: BSD-3-Clause
# A driver sees the driver interface and common/, and no other driver.
subdir('common')
subdir('roce')
subdir('shm')
if have_verbs
    subdir('verbs')
endif

drivers_include = [include_directories('.'), common_include]
rdmadev_parts += static_library('rdmadev_registry', 'registry.cpp',
    cpp_args: '-DRDMADEV_HAVE_VERBS=@0@'.format(have_verbs.to_int()),
    include_directories: [core_include, drivers_include],
    dependencies: [dpdk, fmt],
    gnu_symbol_visibility: 'inlineshidden',
)
