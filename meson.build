# SPDX-License-Identifier: BSD-3-Clause
project('rdmadev', 'c', 'cpp',
    version: '0.1.0',
    license: 'BSD-3-Clause',
    meson_version: '>= 1.0',
    default_options: [
        'buildtype=release',
        'b_ndebug=if-release',
        'c_std=gnu11',
        'cpp_std=gnu++20',
        'warning_level=2',
        # Whatever a parent project has: its compiler may know warnings that ours did not.
        'werror=false',
    ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
    '-DALLOW_EXPERIMENTAL_API',
    '-Wshadow',
    '-Wconversion',
    '-Wno-sign-conversion',
    # Fields left out of a designated initialiser are zero, which the API relies on.
    '-Wno-missing-field-initializers',
    language: ['c', 'cpp'],
)
if get_option('b_sanitize') == 'thread'
    # ThreadSanitizer follows rte_ring only in its C11 form. It ignores fences, which here order
    # flags and publish no data.
    add_project_arguments('-DRTE_USE_C11_MEM_MODEL', cpp.get_supported_arguments('-Wno-tsan'),
        language: ['c', 'cpp'])
endif

dpdk = dependency('libdpdk', version: '>= 22.11', include_type: 'system')
fmt = dependency('fmt', include_type: 'system')
isal = dependency('libisal', include_type: 'system')
threads = dependency('threads')
rdma_core = [
    dependency('libibverbs', include_type: 'system', required: get_option('verbs')),
    dependency('librdmacm', include_type: 'system', required: get_option('verbs')),
]
have_verbs = rdma_core[0].found() and rdma_core[1].found()
driver_deps = [dpdk, fmt, isal, threads, have_verbs ? rdma_core : []]

# A switch over an enum must name every value, whether or not other warnings are errors.
library_args = ['-Werror=switch']
# Mempool caches are found through thread-local storage, and DPDK is called for every burst.
library_args += cpp.get_supported_arguments('-mtls-dialect=gnu2', '-fno-plt')
# DPDK's -march=corei7 would also tune for that CPU, and split every 256-bit load in two.
library_args += cpp.get_supported_arguments('-mtune=generic')

# As one unit, each part compiles in a fifth of the time, and its data path is inlined.
library_options = get_option('unity_library') ? ['unity=on', 'unity_size=1000'] : ['unity=off']
# g++ then takes the files for headers, where it would warn of types in anonymous namespaces.
library_args += cpp.get_supported_arguments('-Wno-subobject-linkage')

# Headers alone, for the library and for those that stand on it.
plumbing_include = include_directories('lib/plumbing')

subdir('lib/rdmadev')
subdir('drivers')
subdir('lib/channel')

rdmadev_libs = both_libraries('rdmadev',
    link_whole: rdmadev_parts,
    include_directories: public_include, # For the pkg-config file of a build that is not installed.
    dependencies: driver_deps,
    link_args: '-Wl,--version-script=' + rdmadev_exports,
    link_depends: rdmadev_exports,
    version: meson.project_version(),
    install: true,
)

# What applications see: the public headers and the shared library.
rdmadev_dep = declare_dependency(
    include_directories: public_include,
    link_with: rdmadev_libs.get_shared_lib(),
    dependencies: dpdk,
)
# For tests of the internals.
rdmadev_internal_dep = declare_dependency(
    include_directories: [core_include, drivers_include],
    link_with: rdmadev_libs.get_static_lib(),
    dependencies: driver_deps,
)
rdmadev_static_dep = declare_dependency(
    include_directories: public_include,
    link_with: rdmadev_libs.get_static_lib(),
    dependencies: dpdk,
)
meson.override_dependency('rdmadev', rdmadev_dep, static: false)
meson.override_dependency('rdmadev', rdmadev_static_dep, static: true)
import('pkgconfig').generate(rdmadev_libs,
    description: 'A poll-mode RDMA device class for DPDK',
    requires: 'libdpdk',
    libraries_private: '-lstdc++',
)

subdir('lib/node')

# A parent project gets the libraries alone, unless it asks for more.
build_programs = get_option('programs').disable_auto_if(meson.is_subproject()).allowed()
build_apps = build_programs and get_option('apps')
build_examples = build_programs and get_option('examples')
if build_apps
    subdir('app')
    subdir('devtools/bench')
endif
build_preload = build_apps and have_verbs
if build_preload
    subdir('lib/preload')
    subdir('app/run')
endif
if build_examples
    subdir('examples')
endif
subdir('doc')
if get_option('tests')
    assert(build_apps, 'The tests need the options "programs" and "apps".')
    subdir('tests')
endif
