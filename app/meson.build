# SPDX-License-Identifier: BSD-3-Clause
subdir('common')
subdir('perf')
subdir('testrdma')
