# SPDX-License-Identifier: BSD-3-Clause
subdir('common')
subdir('hello')
subdir('fastreg')
subdir('rping')
subdir('tunnel')
subdir('graph')
subdir('kvstore')
subdir('sensor')
