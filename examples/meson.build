# SPDX-License-Identifier: BSD-3-Clause
subdir('hello')
subdir('fastreg')
subdir('rping')
