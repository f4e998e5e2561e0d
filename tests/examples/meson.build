# SPDX-License-Identifier: BSD-3-Clause
foreach name, program : {'hello': example_hello, 'fastreg': example_fastreg}
    test('example ' + name, find_program('prints.sh'), suite: 'examples',
        args: [program, files(name + '.txt')])
endforeach

test('example rping', find_program('rping.sh'), suite: 'examples', timeout: 120,
    args: example_rping)
