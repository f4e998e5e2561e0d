# SPDX-License-Identifier: BSD-3-Clause
rdmadev_run = executable('rdmadev-run', 'main.cpp',
    cpp_args: [
        '-DPRELOAD_LIBRARY="librdmadev_preload.so"',
        '-DPRELOAD_DIR="@0@"'.format(preload_dir),
    ],
    include_directories: preload_include,
    dependencies: [rdmadev_dep, app_common_dep],
    install: true,
    install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
