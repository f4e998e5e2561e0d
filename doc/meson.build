# SPDX-License-Identifier: BSD-3-Clause
docs = get_option('docs').disable_auto_if(meson.is_subproject())
if docs.disabled()
    subdir_done()
endif

doc_dir = get_option('datadir') / 'doc/rdmadev'
install_subdir('.', install_dir: doc_dir, strip_directory: true,
    exclude_files: ['Doxyfile.in', 'api.dox', 'api.sed', 'meson.build'])

if build_apps and find_program('lowdown', required: docs).found()
    man_page = find_program('../devtools/man-page')
    summaries = {
        'rdmadev-perf': 'measure the message rate, bandwidth and latency of RDMA devices',
        'testrdma': 'interactive console for RDMA devices',
    }
    if build_preload
        summaries += {'rdmadev-run': 'run a verbs program on a software RDMA device'}
    endif
    foreach tool, summary : summaries
        custom_target(
            input: tool == 'rdmadev-run' ? 'preload.md' : tool + '.md',
            output: tool + '.1',
            command: [man_page, tool, '@INPUT@', summary, meson.project_version()],
            capture: true,
            install: true,
            install_dir: get_option('mandir') / 'man1',
        )
    endforeach
endif

doxygen = find_program('doxygen', required: docs)
if doxygen.found()
    headers = []
    foreach library : ['rdmadev', 'node']
        headers += '"@0@/lib/@1@/include"'.format(meson.project_source_root(), library)
    endforeach
    doxyfile = configure_file(input: 'Doxyfile.in', output: 'Doxyfile', configuration: {
        'HEADERS': ' '.join(headers),
        'OUTPUT': meson.current_build_dir(),
        'SOURCE': meson.current_source_dir(),
        'VERSION': meson.project_version(),
        'WARN_AS_ERROR': get_option('werror') ? 'FAIL_ON_WARNINGS' : 'NO',
    })
    # Only Doxygen knows what it reads, so it runs each time, and only when asked.
    alias_target('api-reference', custom_target(
        output: 'api',
        command: [doxygen, doxyfile],
        build_always_stale: true,
        build_by_default: docs.enabled(),
        install: docs.enabled(),
        install_dir: doc_dir,
    ))
endif
