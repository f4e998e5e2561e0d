# SPDX-License-Identifier: BSD-3-Clause
rdmadev_parts += static_library('rdmadev_shm',
    'connected_qp.cpp',
    'examine.cpp',
    'exports.cpp',
    'inlet.cpp',
    'lookout.cpp',
    'management.cpp',
    'open.cpp',
    'outlet.cpp',
    'pairing.cpp',
    'rendezvous.cpp',
    'requester_answers.cpp',
    'requester_mapped.cpp',
    'requester_send.cpp',
    'responder.cpp',
    'shm_worker.cpp',
    'socket.cpp',
    'ud_qp.cpp',
    # A vector load of fields that were just stored one by one waits for all earlier stores, and some
    # of those are to lines that the peer has.
    # Without the second, a prefetch for writing is one for reading.
    cpp_args: [library_args, cpp.get_supported_arguments('-fno-tree-slp-vectorize', '-mprfchw')],
    override_options: library_options,
    include_directories: [core_include, common_include],
    dependencies: [dpdk, fmt],
    gnu_symbol_visibility: 'inlineshidden',
)
