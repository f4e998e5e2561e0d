# SPDX-License-Identifier: BSD-3-Clause
foreach name, program : {'hello': example_hello, 'fastreg': example_fastreg}
    test('example ' + name, find_program('prints.sh'), suite: 'examples',
        args: [program, files(name + '.txt')])
endforeach

pairs = {'rping': example_rping, 'kvstore': example_kvstore, 'sensor': example_sensor}
foreach name, program : pairs
    test('example ' + name, find_program(name + '.sh'), suite: 'examples', timeout: 120,
        args: program)
endforeach

test('examples tunnel and graph', find_program('../ports/isolate'), suite: 'examples',
    timeout: 300, args: [files('tunnel.sh'), example_tunnel, example_graph])

two_ends = [files('two_ends.sh'), example_kvstore, example_sensor, example_tunnel, example_graph]
test('examples with two ends on shm', on_shm, args: two_ends, suite: 'examples', timeout: 120)

if not build_apps
    subdir_done()
endif
on_device = [files('on_device.sh'), testrdma, rdmadev_perf, example_rping, example_hello,
    example_fastreg]
test('tools and examples on shm', on_shm, args: on_device, suite: 'examples', timeout: 300)

if have_verbs
    # A second emulated CPU spins on the first's locks whenever the host is busy.
    one_cpu = ['--cpus', '1']
    foreach provider, options : {'rxe': [], 'siw': ['--siw']}
        test('tools and examples on ' + provider, vm_run, args: options + one_cpu + on_device,
            suite: 'vm', timeout: 600)
    endforeach
    test('examples with two ends on rxe', vm_run, args: one_cpu + two_ends, suite: 'vm',
        timeout: 600)
endif
