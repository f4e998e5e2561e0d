# SPDX-License-Identifier: BSD-3-Clause
# Tests that use two threads also go in the suite "threads", which is run under ThreadSanitizer.
gtest_dep = dependency('gtest', include_type: 'system')
# GoogleTest's own main, for tests that need no EAL.
gtest_main_dep = dependency('gtest_main', include_type: 'system')
# For cpp_pch. It takes as long to make as it saves on three files.
test_pch = meson.current_source_dir() / 'pch/test_pch.hpp'
# Runs a command in a guest with a verbs device. Such tests go in the suite "vm".
vm_run = find_program('vm/run')
# For a test on the host that boots a guest itself, as its peer.
vm_with_tap = find_program('vm/with-tap')
vm_boot = find_program('vm/boot')
# These run a command as an ordinary user, the second with an shm address of its own.
unprivileged = find_program('support/unprivileged')
on_shm = find_program('support/on-shm')

subdir('support')
subdir('api')
subdir('install')
subdir('captures')
subdir('common')
subdir('roce')
subdir('shm')
subdir('sim')
subdir('fuzz')
subdir('observe')
subdir('node')
if build_apps
    subdir('testrdma')
endif
if build_examples
    subdir('examples')
endif
subdir('perf')
subdir('vm')
subdir('interop')
subdir('ports')
subdir('verbs')
subdir('preload')
