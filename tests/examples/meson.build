# SPDX-License-Identifier: BSD-3-Clause
foreach name, program : {'hello': example_hello, 'fastreg': example_fastreg}
    test('example ' + name, find_program('prints.sh'), suite: 'examples',
        args: [program, files(name + '.txt')])
endforeach

test('example rping', find_program('rping.sh'), suite: 'examples', timeout: 120,
    args: example_rping)

if have_verbs and build_apps
    # A second emulated CPU spins on the first's locks whenever the host is busy.
    on_device = ['--cpus', '1', files('on_device.sh'), testrdma, rdmadev_perf, example_hello,
        example_fastreg, example_rping]
    foreach provider, options : {'rxe': [], 'siw': ['--siw']}
        test('tools and examples on ' + provider, vm_run, args: options + on_device, suite: 'vm',
            timeout: 600)
    endforeach
endif
