# SPDX-License-Identifier: BSD-3-Clause
foreach name : ['feeding', 'keys', 'manager', 'mbufs', 'monitoring', 'objects', 'operations', 'pause', 'shared',
        'states', 'traffic', 'transports', 'workers']
    test('testrdma ' + name, testrdma, suite: 'testrdma', timeout: 120,
        args: ['--echo', '--script', files('scripts' / name + '.rdma')])
endforeach

foreach name : ['keys', 'manager', 'operations', 'shared', 'transports']
    test('testrdma ' + name + ' on a service core', testrdma, suite: 'testrdma', timeout: 120,
        args: ['--service', '--echo', '--script', files('scripts' / name + '.rdma')])
endforeach

foreach name : ['failures', 'input', 'network', 'peers', 'prompt']
    test('testrdma ' + name, find_program(name + '.sh'), suite: 'testrdma', timeout: 300,
        args: testrdma)
endforeach

test('testrdma between processes on shm', on_shm, suite: 'testrdma', timeout: 300,
    args: [files('shm.sh'), testrdma])

test('testrdma manual', find_program('manual.sh'), suite: 'testrdma', timeout: 120,
    args: [testrdma, files('../../doc/testrdma.md')])
